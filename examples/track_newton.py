"""Precondition Newton's method with a metric that tracks its Hessians.

The problem is logistic regression on scikit-learn's breast cancer data (UCI; Wolberg, Mangasarian,
Street and Street), in the features' own units, along a path of falling penalties. Each Newton step
is solved by conjugate gradients, with the metric that was played before its Hessian was seen.
"""

import numpy as np
from scipy.sparse.linalg import cg
from scipy.special import expit
from sklearn.datasets import load_breast_cancer

from kappastar import online

FAMILY = "block:10"  # ten measurements: their means, their errors, and their worst values
PENALTIES = np.geomspace(1e-1, 1e-6, 12)

features, labels = load_breast_cancer(return_X_y=True)
features = features - features.mean(axis=0)
count, size = features.shape


def derivatives(weights, penalty):
    chances = expit(features @ weights)
    gradient = features.T @ (chances - labels) / count + penalty * weights
    hessian = (features.T * (chances * (1 - chances))) @ features / count
    return gradient, hessian + penalty * np.eye(size)


def solve(H, b, M):
    iterates = []
    x, _ = cg(H, b, M=M, rtol=1e-8, maxiter=1000, callback=iterates.append)
    return x, len(iterates)


tracker = online.Tracker(FAMILY, size=size)
weights, hessians, tracked, plain = np.zeros(size), [], 0, 0
for penalty in PENALTIES:
    decrement = np.inf
    while decrement > 1e-10:
        gradient, H = derivatives(weights, penalty)
        step, iterations = solve(H, gradient, tracker.metric.aspreconditioner())
        tracked += iterations
        plain += solve(H, gradient, None)[1]
        tracker.update(H)
        hessians.append(H)
        weights, decrement = weights - step, gradient @ step

print(f"{len(hessians)} Newton steps: {tracked:,} CG iterations tracked, {plain:,} plain.\n")
print(online.track(hessians, FAMILY, hindsight=False))
