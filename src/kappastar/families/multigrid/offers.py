"""Multigrid as an offer, wherever the couplings of a sparse H say that it should work."""

import math
from functools import partial

import numpy as np

from kappastar.families.entries import signing_work
from kappastar.families.kinds import Kind
from kappastar.families.multigrid.family import Cycle, Multigrid, may_be_system, near_null_by_node
from kappastar.families.offers import Lead, Offer, Offers, Outlook, Prior, Request
from kappastar.linalg.arrays import Array
from kappastar.runtime.budget import cost

# A smaller matrix has hardly a second level.
_LEAST_SIZE = 2_000
# Pairs keep their rate up to these shares of positive couplings and of negative row sums.
_MOST_POSITIVE, _MOST_DEFICIT = 0.4, 0.02
# Their usual iterations on meshes; but at most a third of Jacobi's.
_PAIRS_ITERATIONS, _LEAST_GAIN = 20, 3
# Past this many times a mesh's storage the graph is an expander, whose coarse levels are no
# sparser, and a cycle costs several times its forecast.
_MOST_STORAGE = 2
# In products with H: the set-up and a cycle, for pairs and for each vector of smoothed aggregation.
_PAIRS_SET_UP, _PAIRS_CYCLE, _SET_UP_BY_VECTOR, _SMOOTHED_CYCLE = 20, 3, 12, 1.5
# On solids: with all rigid motions, and with translations alone.
_ALL_MODES, _TRANSLATIONS = Prior(12, 1 / 80), Prior(5, 1 / 16)
# Finding the unknowns to a node.
_BLOCKS_WORK = cost(calls=60)


def _offers(request: Request) -> Offers:
    H = request.matrix.entries
    if request.matrix.is_sparse and H.shape[0] >= _LEAST_SIZE and H.nnz / 2 < request.storage:
        yield Lead(signing_work(request.matrix), partial(_by_couplings, request))


def _by_couplings(request: Request, outlook: Outlook) -> Offers:
    matrix, couplings = request.matrix, request.matrix.couplings.signed
    if matrix.near_null is not None:
        yield from _by_nodes(request, outlook)
    elif may_be_system(couplings):
        yield Lead(_BLOCKS_WORK, partial(_by_nodes, request))
    else:
        yield from _pairs(request, outlook)


def _by_nodes(request: Request, outlook: Outlook) -> Offers:
    matrix, H = request.matrix, request.matrix.entries
    vectors = near_null_by_node(H, matrix.near_null, matrix.couplings.signed)
    if vectors is None:
        yield from _pairs(request, outlook)
    elif not matrix.couplings.signed.has_hubs:  # which would make the coarse matrices dense
        product = request.product
        work = _SET_UP_BY_VECTOR * vectors.shape[2] * product, _SMOOTHED_CYCLE * product
        prior = _TRANSLATIONS if matrix.near_null is None else _ALL_MODES
        yield Offer(Multigrid.kind, H.nnz, *work, prior, partial(_built, request, vectors))


def _pairs(request: Request, outlook: Outlook) -> Offers:
    matrix, couplings = request.matrix, request.matrix.couplings.signed
    suits = couplings.positive_share < _MOST_POSITIVE and couplings.deficit < _MOST_DEFICIT
    if (suits or matrix.near_null is not None) and not couplings.has_hubs:
        work = _PAIRS_SET_UP * request.product, _PAIRS_CYCLE * request.product
        prior = Prior(min(_PAIRS_ITERATIONS, outlook.jacobi / _LEAST_GAIN))
        is_sure = couplings.is_laplacian and matrix.near_null is None
        storage = 0.6 * matrix.entries.nnz + 2 * matrix.size
        build = partial(_built, request, None, _MOST_STORAGE * storage)
        yield Offer(Multigrid.kind, storage, *work, prior, build, is_sure=is_sure)


def _built(request: Request, by_node: Array | None, most_storage: float = math.inf) -> Cycle | None:
    matrix = request.matrix
    try:
        cycle = Cycle(matrix.entries, matrix.couplings, matrix.near_null, by_node, request.budget)
    except np.linalg.LinAlgError:
        request.check_definite()
        return None
    return cycle if cycle.is_complete and cycle.storage <= most_storage else None


KINDS = (Kind(Multigrid, _offers),)
