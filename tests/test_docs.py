"""The examples in the README, the manual and examples/ are run, and the pages' links followed.

A script that has a `--quick` flag is given it.
"""

import re
import runpy
import sys

import pytest
from manual import BLOCK, ROOT, examples, pages, run_examples

PAGES = pages(ROOT)
SCRIPTS = sorted(ROOT.glob("examples/*.py"))


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, monkeypatch):
    run_examples(page.name, examples(page), monkeypatch)


def prose(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    text = re.sub(r"`[^`\n]*`", "", prose(page))
    for link in re.findall(r"\]\(([^):\s]+)\)", text):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    assert list(broken_links(page)) == []


def test_a_broken_link_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    links = ["#a-or-b", "page.md#a-or-b", "#a", "page.md#b", "other.md"]
    page.write_text("## `A` or B?\n" + " ".join(f"[text]({link})" for link in links))
    assert list(broken_links(page)) == links[2:]


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.name)
def test_example(script, monkeypatch, capsys):
    flags = ["--quick"] if "--quick" in script.read_text(encoding="utf-8") else []
    monkeypatch.setattr(sys, "argv", [str(script), *flags])
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out
