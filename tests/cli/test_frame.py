"""What all commands share: start-up, exit statuses and printing."""

import io
import json
import math
import subprocess
import sys

import numpy as np
import pytest

import kappastar as ks
from kappastar import cli
from kappastar.cli import progress, terminal
from kappastar.errors import InputError, MissingExtraError
from kappastar.solvers.monitor import Progress


def test_help_loads_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "kappastar", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "typer" in loaded
    assert loaded.isdisjoint({"numpy", "scipy", "numba", "matplotlib", "torch"})
    assert all(name in process.stdout for name in cli.COMMANDS)


@pytest.mark.parametrize("name", cli.COMMANDS)
def test_each_command_has_help(kappastar, name):
    outcome = kappastar(f"{name} --help")
    assert outcome.status == 0
    assert "--json" in outcome.out


def test_version(kappastar):
    assert kappastar("--version").out.startswith("kappastar 0.")


@pytest.mark.parametrize("line", ["bets", "best", "best H.mtx", "best H.mtx --family full --tol x"])
def test_bad_usage(kappastar, line):
    status, out, err = kappastar(line)
    assert (status, out) == (2, "")
    assert "Usage" in err


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (InputError("the cause"), 2, "error: the cause\n"),
        (MissingExtraError("install it"), 2, "error: install it\n"),
        (MemoryError(), 2, "error: out of memory."),
        (ks.ProofError("it fails"), 1, "not proved: it fails\n"),
        (KeyboardInterrupt(), 130, ""),
    ],
)
def test_exit_statuses(kappastar, monkeypatch, error, status, message):
    def fail(*args, **kwargs):
        raise error

    monkeypatch.setattr("kappastar.io.read_matrix", fail)
    outcome = kappastar("best H.mtx --family diagonal --json")
    assert (outcome.status, outcome.out) == (status, "")
    assert outcome.err.startswith(message)


def test_json_is_strict(capsys):
    terminal.print_json({"a": [math.inf, np.float64("-inf")], "b": {"c": (math.nan, None, 0.1)}})
    document = json.loads(capsys.readouterr().out)
    assert document == {"a": ["inf", "-inf"], "b": {"c": [None, None, 0.1]}}


def test_a_name_cannot_drive_the_terminal(kappastar):
    name = "[bold]\x1b]0;x\x07\u202e.mtx"
    assert r"[bold]\x1b]0;x\x07\u202e.mtx" in kappastar("best --family full", name).err
    for line in "", "best H.mtx --family full", "best H.mtx --family full --tol":
        assert "\x1b" not in kappastar(line, name).err


def test_an_ascii_terminal_still_gets_the_answer(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding="ascii"))
    assert cli.main(["reach", "--help"]) == 0
    terminal.say("κ")
    assert sys.stdout.buffer.getvalue().endswith(b"\\u03ba\n")


def test_progress_in_a_terminal_keeps_markup_as_text(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "100")
    with progress.solver_progress("[/x]") as report:
        report(Progress("solving", 3, 1.5, 2.5, 0.1))
        print("answer")
    out, err = capsys.readouterr()
    assert out == "answer\n"
    assert "[/x]: solving, step 3, between 1.5 and 2.5" in err


def test_progress_in_a_log_is_rare(monkeypatch, capsys):
    clock = [0.0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: clock[0])
    with progress.status_line("starting") as update:
        for clock[0] in range(40):
            update(f"at {clock[0]}")
    assert capsys.readouterr() == ("", "at 15\nat 30\n")
