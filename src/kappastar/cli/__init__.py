"""The command line.

So that `--help` is quick, no module here imports NumPy when it loads: a command imports what
it needs when it runs.
"""

import importlib
import io
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

import kappastar as ks
from kappastar.cli.terminal import note
from kappastar.errors import InputError, MissingExtraError

__all__ = ["main"]

# Each is a function of that name in the module of that name. `--help` keeps this order.
COMMANDS: list[str] = [
    "compare",
    "best",
    "verify",
    "reach",
    "track",
    # commands
    "reproduce",
]

PROOF_FAILED = 1
BAD_INPUT = 2


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. Typer turns Ctrl-C into 130."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A terminal that cannot show κ should still get the answer.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _application()(args=arguments, prog_name="kappastar")
    except SystemExit as stop:
        return int(stop.code or 0)
    except (InputError, MissingExtraError) as error:
        note(f"error: {error}")
        return BAD_INPUT
    except MemoryError as error:
        cause = f" ({error})" if str(error) else ""
        note(f"error: out of memory{cause}. Try a smaller family, a looser --tol, or more memory.")
        return BAD_INPUT
    except ks.ProofError as error:
        note(f"not proved: {error}")
        return PROOF_FAILED
    return 0


def _application() -> typer.Typer:
    application = typer.Typer(
        add_completion=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    application.callback()(_kappastar)
    for name in COMMANDS:
        application.command(name)(getattr(importlib.import_module(f"{__name__}.{name}"), name))
    return application


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"kappastar {ks.__version__}")
        raise typer.Exit


def _kappastar(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Find the best preconditioner of a given kind for a symmetric positive definite matrix, and
    prove that none of that kind does better.

    Start with `kappastar compare`, which runs a built-in example.
    """
