"""NumPyro's NUTS, with a structured metric that is chosen and fitted during warm-up."""

from kappastar.errors import require

require("numpyro", "numpyro")

from kappastar.numpyro.adapted import Adapted  # noqa: E402
from kappastar.numpyro.nuts import NUTS  # noqa: E402
from kappastar.numpyro.trouble import ChainWarning  # noqa: E402

__all__ = ["NUTS", "Adapted", "ChainWarning"]
