"""The examples in the README, the manual and examples/ are run.

The blocks of one page run in order, in one namespace and one empty folder, so a command can use
a file that an earlier block wrote. A `kappastar` command is left out if it needs a file of the
reader's own, or is one of the slow ones. A script that has a `--quick` flag is given it.
"""

import re
import runpy
import shlex
import sys
from pathlib import Path
from types import ModuleType

import pytest

from kappastar.cli import main

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SCRIPTS = sorted(ROOT.glob("examples/*.py"))

BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^(?:\$ )?(?:\S*/bin/)?kappastar (.*)", re.MULTILINE)
FILE_NAME = re.compile(r".*\.[a-z]\w*|.*/.*")
OUTPUT_OPTIONS = {"--out", "--metric", "--report", "--csv", "--inv-metric", "--plot"}
SLOW_WORDS = {"reproduce", "--scheduler"}


def commands(block):
    """The arguments of each `kappastar` line, up to any pipe or redirection."""
    for line in COMMAND.findall(block.replace("\\\n", " ")):
        yield shlex.split(re.split(r" [|>]", line)[0], comments=True)


def can_run(arguments):
    inputs = [
        word
        for before, word in zip(["", *arguments], arguments, strict=False)
        if FILE_NAME.fullmatch(word) and before not in OUTPUT_OPTIONS
    ]
    return all(Path(name).exists() for name in inputs) and SLOW_WORDS.isdisjoint(arguments)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, monkeypatch):
    text = page.read_text(encoding="utf-8")
    module = ModuleType("manual")
    monkeypatch.setitem(sys.modules, module.__name__, module)  # dataclasses look for it there
    for block in BLOCK.finditer(text):
        language, source = block.groups()
        if language == "python":
            lines_above = "\n" * text.count("\n", 0, block.start(2))  # for true line numbers
            exec(compile(lines_above + source, page, "exec"), vars(module))
        elif language in ("console", "sh", "bash"):
            for arguments in commands(source):
                if can_run(arguments):
                    assert main(arguments) == 0, arguments


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text(encoding="utf-8")))
    targets = re.findall(r"\]\(([^)#:\s]+)(?:#[^)]*)?\)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.name)
def test_example(script, monkeypatch, capsys):
    flags = ["--quick"] if "--quick" in script.read_text(encoding="utf-8") else []
    monkeypatch.setattr(sys, "argv", [str(script), *flags])
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out
