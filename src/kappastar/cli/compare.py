"""`kappastar compare`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import kappastar as ks
from kappastar.cli import BAD_INPUT, options
from kappastar.cli.outputs import answer, check_outputs
from kappastar.cli.progress import solver_progress, status_line
from kappastar.cli.terminal import note, print_json, say, show_shape
from kappastar.errors import InputError

DEFAULT_RTOL, DEFAULT_CAP = 1e-8, 10_000


def compare(
    files: Annotated[
        list[Path] | None,
        Argument(metavar="FILE", help=f"The matrix H, or several: {options.FORMATS}."),
    ] = None,
    *,
    families: Annotated[
        list[str] | None,
        Option(
            "--family", metavar="SPEC", help=f"A family to try; repeatable: {options.FAMILIES}."
        ),
    ] = None,
    candidates: Annotated[
        list[Path] | None,
        Option("--candidate", metavar="G_FILE", help="Your own metric G ≈ H; repeatable."),
    ] = None,
    rhs: Annotated[
        Path | None, Option("--rhs", metavar="FILE", help="CG's right-hand side; else random.")
    ] = None,
    rtol: Annotated[
        float, Option("--rtol", metavar="R", help="The relative residual at which CG stops.")
    ] = DEFAULT_RTOL,
    max_iterations: Annotated[
        int, Option("--max-iterations", metavar="N", min=1, help="The cap on CG's iterations.")
    ] = DEFAULT_CAP,
    max_rank: Annotated[
        int | None, Option("--max-rank", metavar="R", min=1, help="Show κ against rank, up to R.")
    ] = None,
    solves: Annotated[
        int, Option("--solves", metavar="N", min=1, help="Advise on set-up and this many solves.")
    ] = 1,
    storage: Annotated[
        float | None,
        Option("--storage", metavar="M", help="Advise only what stores at most M numbers."),
    ] = None,
    report: Annotated[
        Path | None, Option("--report", metavar="OUT.html", help="Write a page to share.")
    ] = None,
    search: options.Search,
    problem: options.Problem,
    draws: Annotated[
        bool, Option("--draws", help="The files hold a sampler's draws; compare mass matrices.")
    ] = False,
    inv_metric: Annotated[
        Path | None,
        Option("--inv-metric", metavar="OUT.json", help="With --draws: save the winner for Stan."),
    ] = None,
    out: Annotated[
        Path | None,
        Option("--out", metavar="OUT.csv", help="Add each file's rows to this; a rerun resumes."),
    ] = None,
    workers: Annotated[
        int | None, Option("--workers", metavar="N", min=1, help="Processes, for several files.")
    ] = None,
    scheduler: options.Scheduler = None,
    as_json: options.Json = False,
) -> None:
    """Compare kinds of preconditioner, and say which to use.

    For each family: its storage, the κ of its usual baseline, a bracket for the best κ that it can
    reach, and the times of set-up and of CG. With no FILE, it runs a built-in example.
    """
    files, candidates = files or [], candidates or []
    check_outputs([report, inv_metric, out], inputs=[*files, *candidates, rhs, problem.basis_file])
    for_one = {"candidate": candidates, "rhs": rhs, "nullspace": problem.nullspace}
    for_many = {"out": out, "workers": workers, "scheduler": scheduler}
    settings = search.keywords() | {"families": families}

    if draws:
        for_cg = {"rtol": rtol != DEFAULT_RTOL, "max_iterations": max_iterations != DEFAULT_CAP}
        for_cg |= {"solves": solves != 1, "storage": storage is not None}
        for_cg |= {"max_rank": max_rank is not None, "no_proof": not settings.pop("prove")}
        given = problem.form | for_one | for_many | for_cg
        _refuse(given, "has no meaning with --draws; leave it out")
        _compare_draws(files, problem.reading, settings, inv_metric, report, as_json)
        return
    _refuse({"inv_metric": inv_metric}, "is for a sampler's draws; add --draws")
    settings |= {"rtol": rtol, "max_iterations": max_iterations, "max_rank": max_rank}
    settings |= {"solves": solves, "storage": storage}
    if len(files) > 1 or out or scheduler:
        reason = "is for one matrix; give one FILE, without --out or --scheduler"
        _refuse(for_one | {"report": report}, reason)
        settings |= problem.form | problem.reading | {"out": out}
        _compare_files(files, settings, workers, scheduler, as_json)
    else:
        file = files[0] if files else None
        _compare_one(file, problem, candidates, rhs, settings, report, as_json)


def _refuse(given: dict[str, Any], reason: str) -> None:
    for name, value in given.items():
        if value:
            raise InputError(f"--{name.replace('_', '-')} {reason}.")


def _compare_one(
    file: Path | None,
    problem: options.Problem,
    candidates: list[Path],
    rhs: Path | None,
    settings: dict[str, Any],
    report: Path | None,
    as_json: bool,
) -> None:
    from kappastar.io import gallery, read_metric, read_vector

    if file is None:
        _refuse(problem.reading, "says how to read a file; give the FILE too")
        H, name, loading = gallery.example(), "the built-in example", "ks.io.gallery.example()"
    else:
        H, name = problem.reader.read(file), file.name
        loading = _loading(
            "read_matrix", str(file), problem.reading | {"gram": problem.gram or None}
        )
    distinct = len({path.name for path in candidates}) == len(candidates)
    beside = problem.reader if file else None
    metrics = {
        path.name if distinct else str(path): read_metric(path, beside=beside)
        for path in candidates
    }
    vector = None if rhs is None else read_vector(rhs, beside=beside)
    run = partial(ks.compare, H, candidates=metrics, rhs=vector, name=name, **problem.keywords())
    result = answer(partial(run, **settings), solver_progress("comparing"), as_json)
    if file is not None:
        show_shape(file, H.shape, as_json)
    _save_report(result, report, loading)


def _compare_draws(
    files: list[Path],
    reading: dict[str, Any],
    settings: dict[str, Any],
    out: Path | None,
    report: Path | None,
    as_json: bool,
) -> None:
    from kappastar.draws.result import stan_arguments
    from kappastar.io import read_draws

    draws = read_draws(files, **reading)
    run = partial(ks.compare_draws, draws, **settings)
    result = answer(run, solver_progress("comparing"), as_json)
    source = files[0] if len(files) == 1 else f"{len(files)} files"
    show_shape(source, draws.values.shape, as_json, "draws × parameters")
    if out:
        result.save_inv_metric(out)
        note(f"Wrote {out}. In CmdStan, use: {stan_arguments(result.winner, out)}")
    _save_report(result, report, _loading("read_draws", list(map(str, files)), reading))


def _loading(reader: str, source: object, keywords: dict[str, Any]) -> str:
    """The Python expression that reads what the command read."""
    given = [f"{name}={value!r}" for name, value in keywords.items() if value is not None]
    return f"ks.io.{reader}({', '.join([repr(source), *given])})"


def _save_report(result: Any, path: Path | None, loading: str) -> None:
    if path:
        from kappastar.report.page import write_report

        write_report(result, path, loading=loading)
        note(f"Wrote {path}.")


def _compare_files(
    files: list[Path],
    settings: dict[str, Any],
    workers: int | None,
    scheduler: str | None,
    as_json: bool,
) -> None:
    from kappastar.batch.executors import open_executor, workers_for

    if not files:
        raise InputError("--out and --scheduler are for a collection. Give one FILE or more.")
    if scheduler is None:
        workers = min(workers, len(files)) if workers else workers_for(len(files))
    out, done = settings["out"], []
    try:
        with (
            open_executor(workers=workers, scheduler=scheduler) as executor,
            status_line(f"0 of {len(files)} files done") as update,
        ):

            def arrived(outcome: "ks.FileOutcome") -> None:
                done.append(outcome)
                update(f"{len(done)} of {len(files)} files done")
                if outcome.shape and not outcome.resumed:
                    show_shape(outcome.file, outcome.shape, as_json)
                if outcome.error:
                    note(f"error: {outcome}")
                elif not as_json and not outcome.resumed:
                    say(outcome.summary if out else f"{outcome}\n")

            done = ks.compare_files(files, executor=executor, progress=arrived, **settings)
    except KeyboardInterrupt:
        note("Interrupted. Run the same command to resume." if out else "Interrupted.")
        if as_json:
            print_json({"files": [outcome.to_dict() for outcome in done]})
        raise
    if as_json:
        print_json({"files": [outcome.to_dict() for outcome in done]})
    failed, resumed = sum(bool(o.error) for o in done), sum(o.resumed for o in done)
    note(f"{len(done) - failed - resumed} compared, {resumed} done earlier, {failed} failed.")
    if failed:
        raise Exit(BAD_INPUT)
