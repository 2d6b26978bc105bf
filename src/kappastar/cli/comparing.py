"""What comparing preconditioners and comparing mass matrices share on the command line."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from kappastar.cli.progress import solver_progress
from kappastar.cli.terminal import note, show
from kappastar.errors import Interrupted


def loading_code(reader: str, source: object, keywords: dict[str, Any]) -> str:
    """The Python expression that reads what the command read."""
    said = {name: value for name, value in keywords.items() if value is not None}
    given = [f"{name}={value!r}" for name, value in said.items() if value or name != "gram"]
    return f"ks.io.{reader}({', '.join([repr(source), *given])})"


def save_report(result: Any, path: Path | None, loading: str) -> None:
    if path:
        from kappastar.report import write_report

        write_report(result, path, loading=loading)
        note(f"Wrote {path}.")


def run_and_show(comparing: Callable[..., Any], as_json: bool) -> Any:
    """Print the result of `comparing(progress=…)`, or the rows that it had at Ctrl-C."""
    try:
        with solver_progress("comparing") as progress:
            result = comparing(progress=progress)
    except Interrupted as interruption:
        if interruption.result is None:
            note("Interrupted before there was any answer.")
        else:
            show(interruption.result, as_json=as_json)
        raise
    show(result, as_json=as_json)
    return result
