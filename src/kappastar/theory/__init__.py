"""The geometry of structured preconditioning: closed forms, projections, proxies and accounting.

These functions evaluate formulas in floating point, on dense matrices. For bounds that allow for
rounding, use `kappastar.best` and `kappastar.reach`. Numbered results are those of "Restricted
Dynamic Geometric Complexity: Certificates for Structured Preconditioning"; see docs/theory.md.
"""

from kappastar.theory.accounting import account
from kappastar.theory.distances import (
    distance,
    full_distance,
    full_endpoint,
    log_spectrum,
    path_length,
    speed,
)
from kappastar.theory.flow import Flow, gradient_flow
from kappastar.theory.nearest import (
    Projection,
    log_mismatch,
    log_projection,
    project,
    projection_residual,
)
from kappastar.theory.proxy import (
    StochasticBound,
    gaussian_error,
    gaussian_sample_size,
    loewner_error,
    proxy_inflation,
    proxy_target,
    run_length,
    stochastic_bound,
)
from kappastar.theory.ratios import Accounting, Lengths, Ratio, length_ratios
from kappastar.theory.self_conditioned import (
    Diagnostics,
    SelfConditioned,
    diagnose,
    project_self_conditioned,
    self_conditioned_distance,
)

__all__ = [
    "Accounting",
    "Diagnostics",
    "Flow",
    "Lengths",
    "Projection",
    "Ratio",
    "SelfConditioned",
    "StochasticBound",
    "account",
    "diagnose",
    "distance",
    "full_distance",
    "full_endpoint",
    "gaussian_error",
    "gaussian_sample_size",
    "gradient_flow",
    "length_ratios",
    "loewner_error",
    "log_mismatch",
    "log_projection",
    "log_spectrum",
    "path_length",
    "project",
    "project_self_conditioned",
    "projection_residual",
    "proxy_inflation",
    "proxy_target",
    "run_length",
    "self_conditioned_distance",
    "speed",
    "stochastic_bound",
]
