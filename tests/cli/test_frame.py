"""What all commands share: start-up, exit statuses and printing."""

import io
import json
import math
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import kappastar as ks
from kappastar import cli
from kappastar.cli import progress, terminal
from kappastar.errors import InputError, MissingExtraError
from kappastar.runtime.budget import Progress

MANUAL = Path(__file__).parents[2] / "docs" / "commands.md"


def test_help_loads_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "kappastar", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "typer" in loaded
    assert loaded.isdisjoint({"numpy", "scipy", "numba", "matplotlib", "torch"})
    assert all(name in process.stdout for name in cli.COMMANDS)


@pytest.mark.parametrize("name", cli.COMMANDS)
def test_the_manual_has_every_flag(kappastar, name):
    outcome = kappastar(f"{name} --help")
    assert outcome.status == 0
    flags = set(re.findall(r"^  (--[a-z-]+)", outcome.out, re.MULTILINE))
    assert "--json" in flags
    section = MANUAL.read_text(encoding="utf-8").split(f"\n## {name}\n")[1].split("\n## ")[0]
    assert flags <= set(re.findall(r"--[a-z-]+", section))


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
        (OSError(28, "No space left"), 2, "error: [Errno 28] No space left"),
        (RecursionError(), 2, "error: an input is nested too deeply"),
        (EOFError(), 2, ""),
        (SystemExit(1), 2, ""),
        (ZeroDivisionError(), 3, "Traceback"),
        (GeneratorExit(), 3, "Traceback"),
    ],
)
def test_exit_statuses(kappastar, monkeypatch, error, status, message):
    def fail(*args, **kwargs):
        raise error

    monkeypatch.setattr("kappastar.io.read.MatrixReader.read_all", fail)
    outcome = kappastar("best H.mtx --family diagonal --json")
    assert (outcome.status, outcome.out) == (status, "")
    assert outcome.err.startswith(message)


def test_a_closed_pipe_is_not_a_failed_proof(kappastar, monkeypatch):
    np.save("H.npy", np.eye(2))
    kappastar("best H.npy --family full --out p.npz")
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        assert cli.main(["verify", "H.npy", "p.npz"]) == 0


def test_an_answer_that_cannot_be_written_is_an_error(monkeypatch, tmp_path):
    (tmp_path / "answer").touch()
    with (tmp_path / "answer").open() as read_only, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", read_only)
        with pytest.raises(InputError, match="cannot write the answer"):
            terminal.print_json({})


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
    assert sys.stdout.buffer.getvalue().endswith(b"kappa\n")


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
