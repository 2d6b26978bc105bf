"""What the exp(L) families offer: no preconditioner, Jacobi, blocks and Kronecker products."""

import math
from functools import partial

import numpy as np

from kappastar.families.exp.composite import DirectSum, Kronecker
from kappastar.families.exp.shapes import block_size, kronecker_shape, looking_cost
from kappastar.families.exp.simple import Blocks, Diagonal, Full, Scalar
from kappastar.families.family import Metric
from kappastar.families.kinds import Kind
from kappastar.families.offers import LARGE, Lead, Offer, Offers, Outlook, Prior, Request
from kappastar.runtime.budget import cost, finished

# Sweeps of partial traces, or for an operator the products, that a Kronecker baseline takes.
_KRONECKER_SWEEPS, _PROBING_PRODUCTS = 3, 60
# A sparse H seldom is a Kronecker product.
_SPARSE_CHANCE = 0.15
# Forecasts from a few rows or one product may be out by this factor.
_DOUBT = 3.0
# Tried where the pattern suggests nothing: small enough to cost little more than a diagonal.
_PLAIN_BLOCK = 4
# Past this size, or this many numbers stored for each unknown, a Kronecker search is no first look.
_LARGEST_KRONECKER, _KRONECKER_STORAGE = 1_000, 5


def _none(request: Request) -> Offers:
    """It stands in for Jacobi where that is not known or does not fit."""
    size = request.matrix.size
    if request.matrix.diagonal is None or size > request.storage:
        yield Offer("scalar", 1, 0.0, _scaling_cost(size), Prior(slope=1), Scalar(size).unit)


def _jacobi(request: Request) -> Offers:
    matrix, family = request.matrix, Diagonal(request.matrix.size)
    if matrix.diagonal is None:
        yield Lead(request.product, partial(_scaling_from_products, request))
        return
    build = partial(family.fit, matrix)
    yield Offer(family.spec, matrix.size, 0.0, _scaling_cost(matrix.size), Prior(slope=1), build)


def _scaling_from_products(request: Request, _: Outlook) -> Offers:
    """For an operator with no diagonal: the scaling that evens out its rows."""
    matrix, family = request.matrix, Diagonal(request.matrix.size)

    def build() -> Metric:
        return finished(family.first_guess(matrix, request.rng, request.budget))

    # Entry i of Hz is the norm of row i times a Gaussian, whose logarithm has the variance π²/8.
    image = abs(matrix @ request.rng.standard_normal(matrix.size))
    spread = math.sqrt(max(0.0, np.log(image[image > 0]).var() - math.pi**2 / 8))
    prior = Prior(slope=min(1.0, 2 * math.exp(-2 * spread)), doubt=_DOUBT)
    set_up = _PROBING_PRODUCTS * request.product
    yield Offer(family.spec, family.storage, set_up, _scaling_cost(family.size), prior, build)


def _scaling_cost(size: int) -> float:
    return cost(calls=0.1, entries=size)


def _kronecker(request: Request) -> Offers:
    matrix = request.matrix
    chance = _SPARSE_CHANCE if matrix.is_sparse and matrix.size <= request.storage else 1.0
    yield Lead(looking_cost(matrix), partial(_product_seen, request), chance)


def _product_seen(request: Request, outlook: Outlook) -> Offers:
    """The Kronecker product whose shape the rows of H show."""
    matrix, size = request.matrix, request.matrix.size
    shape = kronecker_shape(matrix, request.storage, request.rng, outlook.allowance)
    if shape is None:
        return
    family, sides = Kronecker(shape.rows, shape.columns), shape.rows + shape.columns
    apply = cost(calls=1, flops=4 * size * sides)
    set_up = cost(calls=60, flops=8 * _KRONECKER_SWEEPS * (shape.rows**3 + shape.columns**3))
    if matrix.is_operator:
        set_up += min(size, 10 * _PROBING_PRODUCTS) * (request.product + apply)
    else:
        set_up += cost(numbers=12 * matrix.entries.nnz if matrix.is_sparse else 1.5 * size**2)
    expected = outlook.jacobi ** (0.4 + 0.8 * shape.misfit)
    if matrix.diagonal is not None:
        # The shape was seen on a unit diagonal, but a product undoes only a product of scalings.
        logs = np.log(matrix.diagonal).reshape(shape.rows, shape.columns)
        spread = np.std(logs - logs.mean(0) - logs.mean(1, keepdims=True))
        expected *= math.exp(2 * min(spread, math.log(size)))
    build = partial(family.baseline, matrix, request.seed, request.budget)
    yield Offer(family.spec, family.storage, set_up, apply, Prior(expected, doubt=_DOUBT), build)


def _blocks_to_show(request: Request) -> list[str]:
    """The blocks that the pattern shows, or else plain ones."""
    matrix = request.matrix
    block = block_size(matrix.entries) if matrix.is_sparse else None
    if not block and not matrix.is_operator and matrix.size <= LARGE:
        block = _PLAIN_BLOCK
    fits = block and matrix.size >= 2 * block and matrix.size * (block + 1) <= 2 * request.storage
    return [f"block:{block}"] if fits else []


def _product_to_show(request: Request) -> list[str]:
    """The two factors that the rows of a small dense matrix show, if any."""
    matrix, size = request.matrix, request.matrix.size
    if matrix.is_sparse or matrix.is_operator or size > _LARGEST_KRONECKER:
        return []
    storage = min(_KRONECKER_STORAGE * size, size**2 / 16, request.storage)
    shape = kronecker_shape(matrix, storage, np.random.default_rng(0))
    return [] if shape is None else [f"kron:{shape.rows}x{shape.columns}"]


KINDS = (
    Kind(Scalar, _none, first_look=lambda request: ["scalar"] * (request.matrix.size <= LARGE)),
    Kind(Diagonal, _jacobi, first_look=lambda _: ["diagonal"]),
    Kind(Full),
    Kind(Blocks, first_look=_blocks_to_show),
    Kind(Kronecker, _kronecker, first_look=_product_to_show, offered_as="kron"),
    Kind(DirectSum),
)
