"""The wheels of NumPy and SciPy each bundle a BLAS, and idle threads of one slow the other.

A loop that alternates between them should do its large products in one, and quieten the other.
"""

import re
from contextlib import AbstractContextManager
from functools import cache
from typing import Literal

import scipy.linalg  # noqa: F401  (a BLAS must be loaded before it can be found)
from threadpoolctl import ThreadpoolController


def quiet_blas(package: Literal["numpy", "scipy"]) -> AbstractContextManager[object]:
    """Hold the BLAS that this package bundles, if it has its own, to one thread."""
    return _bundled(package).limit(limits=1)


@cache
def _bundled(package: str) -> ThreadpoolController:
    controller = ThreadpoolController()
    paths = [library.filepath for library in controller.lib_controllers]
    folder = re.compile(rf"{package}(\.libs|.\.dylibs)")
    return controller.select(filepath=[path for path in paths if folder.search(path)])
