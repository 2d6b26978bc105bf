"""The paper's definitions, computed directly on dense matrices and without the library."""

import numpy as np
import scipy.linalg
from support import random_spd

# Specs for size 6, each with a way to draw a member.
MEMBERS = {
    "scalar": lambda rng: rng.uniform(1, 9) * np.eye(6),
    "diagonal": lambda rng: np.diag(rng.uniform(1, 9, 6)),
    "block:2,4": lambda rng: scipy.linalg.block_diag(random_spd(rng, 2, 5), random_spd(rng, 4, 7)),
    "kron:2x3": lambda rng: np.kron(random_spd(rng, 2, 4), random_spd(rng, 3, 6)),
    "kron-diag:2x3": lambda rng: np.diag(np.kron(rng.uniform(1, 4, 2), rng.uniform(1, 4, 3))),
    "full": lambda rng: random_spd(rng, 6, 20),
}


def apply(function, A):
    values, vectors = np.linalg.eigh(A)
    return (vectors * function(values)) @ vectors.T


def whitened(M, G):
    inverse_root = apply(lambda values: values**-0.5, G)
    return inverse_root @ M @ inverse_root


def distance(A, B):
    return np.linalg.norm(np.log(scipy.linalg.eigvalsh(A, B)))


def moved(G, Z):
    """G^½ exp(Z) G^½."""
    root = apply(np.sqrt, G)
    return root @ apply(np.exp, Z) @ root


def symmetric(rng, size):
    A = rng.standard_normal((size, size))
    return (A + A.T) / 2


def orthogonal(rng, size):
    return np.linalg.qr(rng.standard_normal((size, size)))[0]


def log_space(spec):
    """An orthonormal basis of L, as a stack of matrices, from the logarithms of random members."""
    rng = np.random.default_rng(1)
    logs = [apply(np.log, MEMBERS[spec](rng) * rng.uniform(1, 9)) for _ in range(30)]
    if spec == "block:2,4":
        logs.append(np.diag([1.0, 1, 0, 0, 0, 0]))
    return scipy.linalg.orth(np.reshape(logs, (-1, 36)).T, rcond=1e-9).T.reshape(-1, 6, 6)


def onto(basis, Z):
    return np.tensordot(np.tensordot(basis, Z), basis, 1)


def in_basis(Y, U, V):
    """The matrix with eigenvectors U ⊗ V and the log-spectrum Y."""
    basis = np.kron(U, V)
    return (basis * np.exp(Y).ravel()) @ basis.T
