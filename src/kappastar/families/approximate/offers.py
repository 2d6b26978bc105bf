"""Approximate Cholesky as an offer, for a graph's Laplacian."""

from functools import partial

from kappastar.families.approximate.family import ApproxCholesky
from kappastar.families.entries import signing_work
from kappastar.families.kinds import Kind
from kappastar.families.offers import Lead, Offer, Offers, Outlook, Prior, Request
from kappastar.runtime.budget import cost

# A smaller graph is factored sooner.
_LEAST_SIZE = 2_000
# Its usual iterations with hubs and without, as on a mesh; but at most a third of Jacobi's.
_WITH_HUBS, _WITHOUT, _LEAST_GAIN = 25, 42, 3
# The factor's entries over those of H, and the products with H that applying it takes.
_FILL, _APPLYING = 1.2, 1.5
# The set-up for each entry of H, in passes over a vector's, with and without misses of the cache.
_SCATTERED, _CACHED = 50, 30


def _offers(request: Request) -> Offers:
    H = request.matrix.entries
    if request.matrix.is_sparse and H.shape[0] >= _LEAST_SIZE and _FILL * H.nnz <= request.storage:
        yield Lead(signing_work(request.matrix), partial(_by_couplings, request))


def _by_couplings(request: Request, outlook: Outlook) -> Offers:
    matrix, H = request.matrix, request.matrix.entries
    if matrix.couplings.signed.is_laplacian:
        work = (
            cost(numbers=(_SCATTERED if matrix.couplings.is_scattered else _CACHED) * H.nnz),
            _APPLYING * request.product,
        )
        usual = _WITH_HUBS if matrix.couplings.has_hubs else _WITHOUT
        prior = Prior(min(usual, outlook.jacobi / _LEAST_GAIN))
        build = partial(ApproxCholesky(matrix.size).fit, matrix, request.seed, request.budget)
        yield Offer(ApproxCholesky.kind, _FILL * H.nnz, *work, prior, build, is_sure=True)


KINDS = (Kind(ApproxCholesky, _offers),)
