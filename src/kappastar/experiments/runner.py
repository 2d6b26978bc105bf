"""Running studies, and writing their tables, plots and records."""

import csv
import os
import platform
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, Executor
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from inspect import signature
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from kappastar.batch.executors import describe_failure
from kappastar.errors import InputError, require
from kappastar.experiments.configuration import load_configuration
from kappastar.experiments.registry import STUDIES
from kappastar.experiments.study import Measurement, Measurements, Study
from kappastar.io.output import atomic_path, check_writable
from kappastar.report.style import save_figure, styled_figure
from kappastar.results.json import strict_json
from kappastar.results.spelling import legible

_FORMAT_VERSION = 1
_PLOT_FORMATS = ("png", "svg", "pdf")
_FIGURE_INCHES = (10.0, 4.2)


@legible
@dataclass(frozen=True)
class Outcome:
    """One finished study."""

    name: str
    title: str
    table: Measurements
    summary: Mapping[str, Any]
    files: tuple[Path, ...]

    def to_dict(self) -> dict[str, Any]:
        files = [str(path) for path in self.files]
        return {"name": self.name, "summary": dict(self.summary), "files": files}

    def __str__(self) -> str:
        lines = [f"{self.name}: {self.title}"]
        for label, value in self.summary.items():
            lines.append(f"  {label}: {value:{'.4g' if isinstance(value, float) else ''}}")
        return "\n".join([*lines, "  wrote " + ", ".join(map(str, self.files))])


def reproduce(
    out: str | os.PathLike[str],
    names: str | Sequence[str] | None = None,
    *,
    config: str | os.PathLike[str] | None = None,
    executor: Executor | None = None,
    plots: bool = True,
    plot_format: str = "png",
    progress: Callable[[str, int, int], None] | None = None,
) -> list[Outcome]:
    """Run the named studies, or all, and write NAME.csv, NAME.png and NAME.json into `out`.

    `config` is a TOML file whose settings replace the shipped ones. The tasks run on `executor`,
    or in this process; the results are the same. `progress` is told the study's name, the tasks
    done and the tasks in all. `plot_format` may also be "svg" or "pdf".
    """
    studies = select(names)
    configuration = load_configuration(config)
    drawn = plot_format if plots else None
    folder = prepare(out, studies, drawn)
    outcomes = []
    for study in studies:
        settings = configuration[study.name]
        seeds = configuration["seeds"] if "rng" in signature(study.steps.measure).parameters else []
        table = _sweep(study, settings, seeds, executor, progress)
        outcomes.append(_write(study, table, folder, {"seeds": seeds, "settings": settings}, drawn))
    return outcomes


def select(names: str | Sequence[str] | None) -> list[Study]:
    wanted = [names] if isinstance(names, str) else list(names or STUDIES)
    for name in wanted:
        if name not in STUDIES:
            raise InputError(f"there is no study {name!r}. Choose from: {', '.join(STUDIES)}")
    return [STUDIES[name] for name in dict.fromkeys(wanted)]


def prepare(out: str | os.PathLike[str], studies: Sequence[Study], plot_format: str | None) -> Path:
    """Make the folder, and fail now for what would otherwise fail after the work is done."""
    if plot_format is not None:
        if plot_format not in _PLOT_FORMATS:
            raise InputError(f"plots are drawn as {', '.join(_PLOT_FORMATS)}, not {plot_format!r}")
        require("matplotlib.figure", "plot")
    folder = Path(out)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"cannot make the folder {folder}: {error.strerror}. Choose another place"
        ) from None
    for study in studies:
        for path in _files(study, folder, plot_format):
            check_writable(path)
    return folder


def _files(study: Study, folder: Path, plot_format: str | None) -> tuple[Path, ...]:
    return tuple(folder / f"{study.name}.{kind}" for kind in ("csv", "json", plot_format) if kind)


def _sweep(
    study: Study,
    settings: Mapping[str, Any],
    seeds: Sequence[int],
    executor: Executor | None,
    progress: Callable[[str, int, int], None] | None,
) -> Measurements:
    axes = {name: settings[name] for name in study.sweep} | ({"seed": seeds} if seeds else {})
    tasks = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
    run = partial(_run_task, study.steps.measure, settings)
    results: Iterator[list[Measurement]] = executor.map(run, tasks) if executor else map(run, tasks)
    rows = []
    try:
        for done, result in enumerate(results, start=1):
            rows += result
            if progress:
                progress(study.name, done, len(tasks))
    except InputError as error:
        raise InputError(f"the settings of {study.name} do not work: {error}") from None
    except BrokenExecutor as error:
        raise InputError(f"{study.name} was not finished: {describe_failure(error)}") from error
    return Measurements(rows)


def _run_task(
    measure: Callable[..., Any], settings: Mapping[str, Any], task: Measurement
) -> list[Measurement]:
    arguments = {**settings, **task}
    if "seed" in task:
        # Tasks with one seed share their random numbers, so that a curve follows one instance.
        arguments["rng"] = np.random.default_rng(arguments.pop("seed"))
    return [{**task, **_plain(row)} for row in measure(**arguments)]


def _plain(row: Measurement) -> dict[str, Any]:
    return {
        key: value.item() if isinstance(value, np.generic) else value for key, value in row.items()
    }


def _write(
    study: Study, table: Measurements, folder: Path, inputs: Measurement, plot_format: str | None
) -> Outcome:
    files = _files(study, folder, plot_format)
    with atomic_path(files[0]) as path, path.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.DictWriter(stream, list({key: None for row in table.rows for key in row}))
        writer.writeheader()
        writer.writerows(table.rows)
    summary = _plain(study.steps.summarise(table))
    record = {
        "format_version": _FORMAT_VERSION,
        "study": study.name,
        **inputs,
        "summary": summary,
        "versions": _versions(plot_format is not None),
    }
    with atomic_path(files[1]) as path:
        path.write_text(strict_json(record, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
    if plot_format:
        with styled_figure(size=_FIGURE_INCHES) as (figure, _):
            figure.clear()  # A study lays out its own panels.
            figure.suptitle(study.title)
            study.steps.draw(figure, table)
            save_figure(figure, files[2])
    return Outcome(study.name, study.title, table, summary, files)


def _versions(plots: bool) -> dict[str, str]:
    packages = ["kappastar", "numpy", "scipy", "numba", *(["matplotlib"] if plots else [])]
    blas = np.show_config(mode="dicts")["Build Dependencies"]["blas"]
    return {
        **{package: version(package) for package in packages},
        "blas": f"{blas['name']} {blas.get('version', '')}".strip(),
        "python": platform.python_version(),
        "platform": platform.platform(),
    }
