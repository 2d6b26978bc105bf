"""Matrix files and built-in examples."""

from kappastar.io import gallery
from kappastar.io.output import atomic_path, check_writable

__all__ = ["atomic_path", "check_writable", "gallery"]
