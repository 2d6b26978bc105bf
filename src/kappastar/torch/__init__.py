"""Audits of PyTorch optimisers: is the family the limit, or the estimate?"""

from kappastar.errors import require

require("torch", "torch")

from kappastar.torch.adapters import optimizer_metric  # noqa: E402
from kappastar.torch.kfac import kfac_metrics  # noqa: E402
from kappastar.torch.operators import curvature  # noqa: E402

__all__ = ["curvature", "kfac_metrics", "optimizer_metric"]
