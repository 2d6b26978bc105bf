"""A covariance without the spread that sampling noise adds to its eigenvalues.

The variance along a principal axis is biased, because the same draws chose the axis. So the axes
are found on most of the draws and their variances measured on the rest, in turn. Unlike shrinking
towards a diagonal, this keeps a truly narrow direction narrow, and narrow directions set κ. The
folds are runs of consecutive draws, so that autocorrelation is not mistaken for structure.
"""

import numpy as np
import scipy.linalg
from scipy.optimize import isotonic_regression

from kappastar.linalg.arrays import UNIT_ROUNDOFF, Array, symmetric_part

# More folds measure each axis better, and each costs an eigendecomposition.
_FOLDS = 5


def shrunk_covariance(draws: Array) -> Array:
    """A positive definite estimate from draws in rows, however few. Units do not matter to it."""
    scale = draws.std(axis=0, ddof=1)
    standard = (draws - draws.mean(axis=0)) / scale
    variances, axes = shrunk_spectrum(standard), principal_axes(standard)
    correlation = (axes * variances[: axes.shape[1]]) @ axes.T
    if axes.shape[1] < len(scale):
        correlation += variances[axes.shape[1] :].mean() * (np.eye(len(scale)) - axes @ axes.T)
    return symmetric_part(correlation * np.outer(scale, scale))


def shrunk_spectrum(draws: Array) -> Array:
    """The variances along the principal axes, largest first."""
    count, size = draws.shape
    squares = np.zeros(size)
    for fold in np.array_split(np.arange(count), _FOLDS):
        rest = np.delete(draws, fold, axis=0)
        centre = rest.mean(axis=0)
        axes, held = principal_axes(rest - centre), draws[fold] - centre
        along, found = held @ axes, axes.shape[1]
        squares[:found] += (along**2).sum(axis=0)
        if found < size:  # The draws cannot tell the remaining directions apart.
            squares[found:] += ((held - along @ axes.T) ** 2).sum() / (size - found)
    variances = isotonic_regression(squares / count, increasing=False).x
    return np.maximum(variances, size * UNIT_ROUNDOFF * variances[0])


def principal_axes(centred: Array) -> Array:
    """Orthonormal columns, by falling variance: all of them, or as many as the draws span."""
    count, size = centred.shape
    if count > size:
        return scipy.linalg.eigh(centred.T @ centred, driver="evd")[1][:, ::-1]
    values, vectors = scipy.linalg.eigh(centred @ centred.T, driver="evd")
    spanned = values > UNIT_ROUNDOFF**0.75 * values[-1]
    return (centred.T @ (vectors[:, spanned] / np.sqrt(values[spanned])))[:, ::-1]
