"""The FILE... argument of `best` and `verify`: one matrix, or several that share a metric."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from kappastar.cli.options import FORMATS
from kappastar.cli.terminal import show_shape

MatrixFiles = Annotated[
    list[Path],
    Argument(
        metavar="FILE",
        help=f"The matrix H: {FORMATS}. Several files, or a stack in one, share one metric.",
    ),
]


class Matrices:
    def __init__(
        self,
        files: list[Path],
        key: str | None,
        gram: bool,
        header: bool | None,
        index: bool | None,
    ) -> None:
        from kappastar.io.contents import Labelling
        from kappastar.io.several import read_matrices
        from kappastar.linalg.several import Named

        self.H: Any = read_matrices(files, key, gram, Labelling(header, index))
        self._names: Sequence[object]
        matrices, self._names = self.H if isinstance(self.H, Named) else ([self.H], files)
        self._shapes = [matrix.shape for matrix in matrices]
        self.size: int = self._shapes[0][1]

    def show_shapes(self, as_json: bool) -> None:
        """On one line if they are all the same."""
        names, shapes = self._names, self._shapes
        if len(names) > 1 and len(set(shapes)) == 1:
            show_shape(f"each of {len(names):,} matrices", shapes[0], as_json)
            return
        for name, shape in zip(names, shapes, strict=True):
            show_shape(name, shape, as_json)
