"""Arguments and options that several commands share.

Options that go together are the fields of a dataclass, which a command takes as one parameter.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from functools import cached_property, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

if TYPE_CHECKING:
    from kappastar.io.read import MatrixReader

FORMATS = "Matrix Market, Harwell-Boeing, .npy, .npz, .mat, CSV or plain text"
FAMILIES = (
    "scalar, diagonal, full, block:3, block:2,3,4, kron:10x64, kron-diag:10x64, cluster:16, "
    "sparse:8, incomplete, cholesky, lowrank:5, or any of them with +lowrank:5; multigrid or "
    "approx-cholesky"
)

MatrixFile = Annotated[Path, Argument(metavar="FILE", help=f"The matrix H: {FORMATS}.")]
MatrixFiles = Annotated[
    list[Path],
    Argument(
        metavar="FILE",
        help=f"The matrix H: {FORMATS}. Several files, or a stack in one, share one metric.",
    ),
]
Family = Annotated[str, Option("--family", metavar="SPEC", help=f"The kind of metric: {FAMILIES}.")]
Key = Annotated[
    str | None,
    Option("--key", metavar="NAME", help="Which matrix to read, if the file holds several."),
]
Header = Annotated[
    bool | None,
    Option("--header/--no-header", help="Numbers in a table's first row are labels, or are data."),
]
Index = Annotated[
    bool | None,
    Option("--index/--no-index", help="Numbers in a table's first column are labels, or are data."),
]
Gram = Annotated[bool, Option("--gram", help="The file holds a rectangular A; work on AᵀA.")]
Shift = Annotated[float, Option("--shift", metavar="X", help="Add X·I to the matrix.")]
Triangle = Annotated[
    bool, Option("--triangle", help="The file holds one triangle of the matrix; mirror it.")
]
Tol = Annotated[float, Option("--tol", metavar="T", help="Stop when upper/lower − 1 is below T.")]
TimeLimit = Annotated[
    float | None,
    Option("--time-limit", metavar="S", help="Stop after S seconds, with the best answer so far."),
]
NoProof = Annotated[
    bool,
    Option("--no-proof", help="Skip the proof's factorisations; the upper end may be an estimate."),
]
NullSpace = Annotated[
    str | None,
    Option(
        "--nullspace",
        metavar="auto|constant|FILE",
        help="For a singular matrix: find its null space, take the constants on each connected "
        "component, or read a basis as columns. κ is then that of the nonzero spectrum.",
    ),
]
Seed = Annotated[int, Option("--seed", metavar="N", min=0, help="Seed of the random numbers.")]
Json = Annotated[bool, Option("--json", help="Print one JSON document and nothing else.")]
Scheduler = Annotated[
    str | None, Option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")
]


@dataclass(frozen=True)
class Reading:
    """Which numbers in FILE are the matrix."""

    key: Key = None
    header: Header = None
    index: Index = None

    @property
    def reading(self) -> dict[str, Any]:
        """The keywords of `read_matrix` or `read_draws`."""
        return {"key": self.key, "header": self.header, "index": self.index}

    def new_reader(self, gram: bool) -> "MatrixReader":
        from kappastar.io.read import MatrixReader

        return MatrixReader(gram, **self.reading)


@dataclass(frozen=True)
class Source(Reading):
    """And how H is made from them."""

    gram: Gram = False
    shift: Shift = 0.0
    triangle: Triangle = False

    @property
    def form(self) -> dict[str, Any]:
        return {"gram": self.gram, "shift": self.shift, "triangle": self.triangle}

    @cached_property
    def reader(self) -> "MatrixReader":
        """Once it has read H, the command's other files are read beside it."""
        return self.new_reader(self.gram)


@dataclass(frozen=True)
class Problem(Source):
    """And H's null space, if it is singular."""

    nullspace: NullSpace = None

    @property
    def basis_file(self) -> Path | None:
        option = self.nullspace
        return None if option is None or option.lower() in ("auto", "constant") else Path(option)

    def keywords(self) -> dict[str, Any]:
        """Those of `best` and its kin. A null space's basis is read now, after H."""
        from kappastar.io.vectors import read_basis

        file = self.basis_file
        nullspace = self.nullspace if file is None else read_basis(file, self.reader)
        return self.form | {"nullspace": nullspace}


@dataclass(frozen=True)
class Search:
    """When a search for κ* stops, and whether a proof follows."""

    tol: Tol = 1e-2
    time_limit: TimeLimit = None
    no_proof: NoProof = False
    seed: Seed = 0

    def keywords(self) -> dict[str, Any]:
        limits = {"tol": self.tol, "time_limit": self.time_limit}
        return limits | {"prove": not self.no_proof, "seed": self.seed}


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """The command as Typer must see it: with a dataclass's fields in place of the dataclass."""
    groups: dict[str, Any] = {}
    flat: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
            flat += inspect.signature(groups[name]).parameters.values()
        else:
            flat.append(parameter)

    @wraps(command)
    def run(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{field.name: given.pop(field.name) for field in fields(group)})
        command(**given)

    signature = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in flat])
    run.__signature__ = signature  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in flat}
    return run
