"""The benchmarks are too slow to run here, but a name that they import must not vanish."""

import ast

import pytest
from manual import ROOT

SCRIPTS = sorted(ROOT.glob("benchmarks/*.py"))


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.name)
def test_what_it_imports_from_us_exists(script):
    for node in ast.walk(ast.parse(script.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("kappastar"):
            exec(ast.unparse(node), {})
