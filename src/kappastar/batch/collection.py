"""`compare` over many files, on any executor."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future, as_completed
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from kappastar.analysis.search import Limits
from kappastar.batch.executors import describe_failure, open_executor, workers_for
from kappastar.batch.ledger import Ledger
from kappastar.comparison.cg import DEFAULT_CAP
from kappastar.comparison.compare import compare
from kappastar.comparison.rows import Row
from kappastar.errors import InputError
from kappastar.families import parse_family
from kappastar.io.contents import FilePath, warn_of
from kappastar.io.read import MatrixReader
from kappastar.results.spelling import legible
from kappastar.results.tables import plain
from kappastar.solving.requests import check_rtol, checked_solves, checked_storage


@legible
@dataclass(frozen=True)
class FileOutcome:
    """One file's comparison as plain data, or the reason why there is none."""

    file: str
    comparison: dict[str, Any] | None = field(default=None, repr=False)
    """As `Comparison.to_dict` gives it."""
    table: str | None = field(default=None, repr=False)
    error: str | None = None
    resumed: bool = False
    """Whether an earlier run did the work."""
    shape: Sequence[int] | None = None
    """Of the matrix in the file."""
    doubts: Sequence[str] = field(default=(), repr=False)
    """Where the file could be read in another way. Each is also a warning."""

    @property
    def summary(self) -> str:
        """One line: the file, and the first sentence of its advice or else its error."""
        text = self.comparison["advice"].partition(". ")[0] if self.comparison else self.error
        return plain(f"{self.file}: {text}")

    def to_dict(self) -> dict[str, Any]:
        return {"file": self.file, "error": self.error, "resumed": self.resumed} | (
            self.comparison or {}
        )

    def __str__(self) -> str:
        return self.table or self.summary


def compare_files(
    paths: Iterable[FilePath] | FilePath,
    families: Sequence[str] | str | None = None,
    *,
    out: FilePath | None = None,
    executor: Executor | None = None,
    key: str | None = None,
    header: bool | None = None,
    index: bool | None = None,
    rtol: float = 1e-8,
    max_iterations: int = DEFAULT_CAP,
    max_rank: int | None = None,
    solves: int = 1,
    storage: float | None = None,
    tol: float = 1e-2,
    time_limit: float | None = None,
    prove: bool = True,
    seed: int = 0,
    gram: bool = False,
    shift: float = 0.0,
    triangle: bool = False,
    progress: Callable[[FileOutcome], None] | None = None,
) -> list[FileOutcome]:
    """Run `compare` on each file. A bad file gets an outcome with an `error`, and stops nothing.

    out: a CSV file, which gets each file's rows as it finishes. A second run with the same `out`
        skips the files that are done and have not changed.
    executor: any `concurrent.futures.Executor` whose workers can read the files. By default,
        local processes, for which a script needs the `if __name__ == "__main__"` guard.
    progress: called with each outcome as it arrives. The list returned is in the order given.

    The other options are those of `compare` and `io.read_matrix`. `time_limit` is for each file.
    """
    Limits(tol, time_limit, seed)  # Refuses bad values now, not once for each file.
    check_rtol(rtol)
    if families is not None:
        families = [families] if isinstance(families, str) else [str(spec) for spec in families]
    settings: dict[str, Any] = {"families": families, "key": key, "max_rank": max_rank}
    settings |= {"header": header, "index": index}
    settings |= {"gram": gram, "shift": shift, "triangle": triangle}
    settings |= {"rtol": rtol, "max_iterations": max_iterations}
    settings |= {"tol": tol, "time_limit": time_limit, "seed": seed}
    goal: dict[str, Any] = {"solves": checked_solves(solves), "prove": prove}
    goal["storage"] = checked_storage(storage)
    # A journal from before these options has none of them, which reads as None.
    usual = {"solves": 1, "storage": math.inf, "prove": True}
    changed = {name: None if value == usual[name] else value for name, value in goal.items()}
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    files = {os.path.realpath(path): os.fspath(path) for path in given}
    stamps = {location: _stamp(location) for location in files}
    ledger = None if out is None else Ledger(Path(out), settings | changed)

    def report(outcome: FileOutcome) -> None:
        warn_of(outcome.doubts, outcome.file)
        if progress:
            progress(outcome)

    outcomes: dict[str, FileOutcome] = {}
    if ledger:
        for location in files:
            if stored := ledger.finished(location, stamps[location]):
                outcomes[location] = replace(FileOutcome(**stored), resumed=True)
                report(outcomes[location])
        ledger.begin(redone=files.keys() - outcomes.keys())
    waiting = {location: file for location, file in files.items() if location not in outcomes}
    with ExitStack() as stack:
        executor = executor or stack.enter_context(open_executor(workers=workers_for(len(waiting))))
        # Dask would take a keyword such as `key` for its own, so they are bound beforehand.
        work = partial(_compare_file, **settings, **goal)
        jobs = {executor.submit(work, *file): file for file in waiting.items()}
        for job in jobs:
            stack.callback(job.cancel)
        for location, outcome in _as_they_finish(jobs):
            outcomes[location] = outcome
            if ledger:
                ledger.record(location, stamps[location], asdict(outcome))
            report(outcome)
    return [outcomes[location] for location in files]


def _stamp(location: str) -> list[int] | None:
    """What changes when a file does. None if only the workers can see it."""
    try:
        status = Path(location).stat()
    except OSError:
        return None
    return [status.st_size, status.st_mtime_ns]


def _as_they_finish(
    jobs: Mapping[Future[FileOutcome], tuple[str, str]],
) -> Iterator[tuple[str, FileOutcome]]:
    for job in as_completed(jobs):
        location, file = jobs[job]
        try:
            outcome = job.result()
        except InputError as error:
            outcome = FileOutcome(file, error=str(error).removeprefix(f"cannot use {location}: "))
        except Exception as error:  # Whatever went wrong, the other files must still be done.
            outcome = FileOutcome(file, error=describe_failure(error))
        yield location, outcome


def _compare_file(
    location: str,
    file: str,
    *,
    families: list[str] | None,
    key: str | None,
    header: bool | None,
    index: bool | None,
    **options: Any,
) -> FileOutcome:
    H, doubts = MatrixReader(options["gram"], key, header, index).load(location)
    misfits = list(_misfits(families or [], H.shape[1]))
    if families and misfits:
        families = [spec for spec in families if spec not in {row.name for row in misfits}]
        if not families:
            raise InputError(misfits[0].error)
    comparison = compare(H, families, name=file, **options)
    comparison = replace(comparison, rows=(*comparison.rows, *misfits))
    return FileOutcome(file, comparison.to_dict(), str(comparison), shape=H.shape, doubts=doubts)


def _misfits(specs: Sequence[str], size: int) -> Iterator[Row]:
    """One list of families serves files of many sizes, so one that does not fit is no error."""
    for spec in specs:
        try:
            parse_family(spec, size)
        except InputError as error:
            yield Row(name=spec, role="best", status="refused", error=str(error))
