"""Online learning under constraints on curved spaces, without projections, and tracking."""

from kappastar.online.conditional_gradient import FrankWolfeResult, frank_wolfe
from kappastar.online.domains.ball import Ball
from kappastar.online.domains.base import Cut, Domain, WalledDomain
from kappastar.online.domains.condition import ConditionCap
from kappastar.online.domains.custom import ConstrainedDomain, OracleDomain
from kappastar.online.domains.intersection import Intersection
from kappastar.online.domains.loewner import LoewnerInterval
from kappastar.online.domains.membership import MembershipDomain
from kappastar.online.domains.polytope import Polytope
from kappastar.online.learners.bandits import OnePointBandit, TwoPointBandit
from kappastar.online.learners.base import LearnerWarning
from kappastar.online.learners.blocks import LinearOracleLearner
from kappastar.online.learners.descent import (
    InfeasibleGradientDescent,
    ProjectedGradientDescent,
    SeparationLearner,
)
from kappastar.online.learners.drift import DriftLearner
from kappastar.online.losses import Loss, condition_loss, distance_loss, squared_distance_loss
from kappastar.online.minimise import Minimum
from kappastar.online.projections import (
    Projection,
    linear_oracle_projection,
    separation_projection,
)
from kappastar.online.regret import (
    Regret,
    Run,
    adaptive_regret,
    best_fixed_point,
    play,
    static_regret,
)
from kappastar.online.tracking.estimator import OnlineCovariance
from kappastar.online.tracking.report import TrackReport, track
from kappastar.online.tracking.tracker import Tracker

__all__ = [
    "Ball",
    "ConditionCap",
    "ConstrainedDomain",
    "Cut",
    "Domain",
    "DriftLearner",
    "FrankWolfeResult",
    "InfeasibleGradientDescent",
    "Intersection",
    "LearnerWarning",
    "LinearOracleLearner",
    "LoewnerInterval",
    "Loss",
    "MembershipDomain",
    "Minimum",
    "OnePointBandit",
    "OnlineCovariance",
    "OracleDomain",
    "Polytope",
    "ProjectedGradientDescent",
    "Projection",
    "Regret",
    "Run",
    "SeparationLearner",
    "TrackReport",
    "Tracker",
    "TwoPointBandit",
    "WalledDomain",
    "adaptive_regret",
    "best_fixed_point",
    "condition_loss",
    "distance_loss",
    "frank_wolfe",
    "linear_oracle_projection",
    "play",
    "separation_projection",
    "squared_distance_loss",
    "static_regret",
    "track",
]
