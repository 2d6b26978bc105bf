"""NumPyro's NUTS, with a structured metric that is chosen and fitted during warm-up."""

from kappastar.errors import require

require("numpyro", "numpyro")

from kappastar.numpyro.nuts import NUTS, Adapted  # noqa: E402

__all__ = ["NUTS", "Adapted"]
