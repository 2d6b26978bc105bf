"""Audits of PyTorch optimisers: is the family the limit, or the estimate?"""

from kappastar.errors import require

require("torch", "torch")

# ruff: noqa: E402
from kappastar.torch.adapters import optimizer_metric
from kappastar.torch.auditing import audit
from kappastar.torch.brackets import Bracket, Conditioning
from kappastar.torch.gains import Gains, Trial
from kappastar.torch.kfac import kfac_metrics
from kappastar.torch.operators import curvature
from kappastar.torch.recorder import Recorder, Snapshot
from kappastar.torch.results import Audit
from kappastar.torch.rows import AuditRow

__all__ = [
    "Audit",
    "AuditRow",
    "Bracket",
    "Conditioning",
    "Gains",
    "Recorder",
    "Snapshot",
    "Trial",
    "audit",
    "curvature",
    "kfac_metrics",
    "optimizer_metric",
]
