"""The geometry of structured preconditioning: closed forms, projections, proxies and accounting.

These functions evaluate formulas in floating point, on dense matrices. For bounds that allow for
rounding, use `kappastar.best` and `kappastar.reach`. Numbered results are those of "Restricted
Dynamic Geometric Complexity: Certificates for Structured Preconditioning"; see docs/theory.md.
"""

from kappastar.theory.accounting import LengthBounds, account, length_bounds
from kappastar.theory.diagonal import (
    aligned_distance,
    diagonal_distance_2x2,
    diagonal_interval_2x2,
    diagonal_threshold_2x2,
)
from kappastar.theory.distances import (
    distance,
    full_distance,
    full_endpoint,
    log_spectrum,
    path_length,
    speed,
)
from kappastar.theory.duality import DualPair, check_dual_pair, dual_pair
from kappastar.theory.flow import Flow, gradient_flow
from kappastar.theory.kronecker import (
    DoubleCentring,
    FixedBasis,
    double_centring,
    fixed_basis_threshold,
    kronecker_log_spectrum,
    kronecker_spectral_distance,
    partial_traces,
)
from kappastar.theory.lowrank import lowrank_distance, lowrank_thresholds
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
from kappastar.theory.sign_flips import SignFlip, sign_flip
from kappastar.theory.witnesses import (
    BlockJacobi,
    Candidate,
    Sandwich,
    block_jacobi_bounds,
    check_candidate,
    sandwich,
)

__all__ = [
    "Accounting",
    "BlockJacobi",
    "Candidate",
    "Diagnostics",
    "DoubleCentring",
    "DualPair",
    "FixedBasis",
    "Flow",
    "LengthBounds",
    "Lengths",
    "Projection",
    "Ratio",
    "Sandwich",
    "SelfConditioned",
    "SignFlip",
    "StochasticBound",
    "account",
    "aligned_distance",
    "block_jacobi_bounds",
    "check_candidate",
    "check_dual_pair",
    "diagnose",
    "diagonal_distance_2x2",
    "diagonal_interval_2x2",
    "diagonal_threshold_2x2",
    "distance",
    "double_centring",
    "dual_pair",
    "fixed_basis_threshold",
    "full_distance",
    "full_endpoint",
    "gaussian_error",
    "gaussian_sample_size",
    "gradient_flow",
    "kronecker_log_spectrum",
    "kronecker_spectral_distance",
    "length_bounds",
    "length_ratios",
    "loewner_error",
    "log_mismatch",
    "log_projection",
    "log_spectrum",
    "lowrank_distance",
    "lowrank_thresholds",
    "partial_traces",
    "path_length",
    "project",
    "project_self_conditioned",
    "projection_residual",
    "proxy_inflation",
    "proxy_target",
    "run_length",
    "sandwich",
    "self_conditioned_distance",
    "sign_flip",
    "speed",
    "stochastic_bound",
]
