"""The command line.

So that `--help` is quick, no module here imports NumPy when it loads: a command imports what
it needs when it runs.
"""

import importlib
import sys
import traceback
from collections.abc import Sequence
from typing import Annotated

import typer

import kappastar as ks
from kappastar.cli.options import with_groups
from kappastar.cli.process import command_surroundings, leave_threads_behind
from kappastar.cli.terminal import note
from kappastar.errors import InputError, MissingExtraError, NotConverged

__all__ = ["main"]

# Each is a function of that name in the module of that name. `--help` keeps this order.
COMMANDS = ("solve", "compare", "best", "verify", "reach", "track", "mend", "reproduce")

PROOF_FAILED = 1
BAD_INPUT = 2
INTERNAL_ERROR = 3
NOT_CONVERGED = 4
INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, by default this process's own, and return its exit status."""
    with command_surroundings():
        status = _run(arguments)
    if status == INTERRUPTED and arguments is None:
        leave_threads_behind(status)
    return status


def _run(arguments: Sequence[str] | None) -> int:
    try:
        _application()(args=arguments, prog_name="kappastar")
    except SystemExit as stop:
        # Typer exits with 1 for a closed pipe or an end of file, but that status is a proof's.
        return INTERRUPTED if stop.code == INTERRUPTED else BAD_INPUT if stop.code else 0
    except KeyboardInterrupt:
        return INTERRUPTED
    except (InputError, MissingExtraError, OSError) as error:
        note(f"error: {error}")
        return BAD_INPUT
    except NotConverged as error:
        note(f"not converged: {error}")
        return NOT_CONVERGED
    except MemoryError as error:
        cause = f" ({error})" if str(error) else ""
        note(f"error: out of memory{cause}. Try a smaller family, a looser --tol, or more memory.")
        return BAD_INPUT
    except RecursionError:
        note("error: an input is nested too deeply. Check that it is the right file or spec.")
        return BAD_INPUT
    except BaseException as error:
        # The checker's module is asked for only if it is loaded: a broken install may be the error.
        checker = sys.modules.get("kappastar.checker")
        if checker and isinstance(error, checker.ProofError):
            note(f"not proved: {error}")
            return PROOF_FAILED
        for line in traceback.format_exc().splitlines():
            note(line)
        note("error: this is a fault in kappastar or its install. Please report the lines above.")
        return INTERNAL_ERROR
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
        command = getattr(importlib.import_module(f"{__name__}.{name}"), name)
        application.command(name)(with_groups(command))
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
    """Solve with a symmetric positive definite matrix, find its best preconditioner of a given
    kind, and prove that none of that kind does better.

    Start with `kappastar compare`, which runs a built-in example.
    """
