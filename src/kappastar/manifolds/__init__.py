"""Curved spaces, with exact geodesics and parallel transport."""

from kappastar.manifolds.base import Manifold
from kappastar.manifolds.euclidean import Euclidean
from kappastar.manifolds.family import FamilyManifold
from kappastar.manifolds.hyperbolic import Hyperbolic
from kappastar.manifolds.matrices import MatrixManifold
from kappastar.manifolds.spd import SPD
from kappastar.manifolds.sphere import Sphere

__all__ = [
    "SPD",
    "Euclidean",
    "FamilyManifold",
    "Hyperbolic",
    "Manifold",
    "MatrixManifold",
    "Sphere",
]
