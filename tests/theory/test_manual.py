import inspect
import re
from pathlib import Path

from kappastar import theory

PAGE = (Path(__file__).parents[2] / "docs" / "theory.md").read_text(encoding="utf-8")
TABLE = PAGE.partition("## Where each result is")[2].partition("\n## ")[0]


def test_the_table_names_every_function():
    functions = {name for name in theory.__all__ if inspect.isfunction(getattr(theory, name))}
    assert functions == set(re.findall(r"`([a-z_0-9]+)[`(]", TABLE))


def test_the_table_has_every_numbered_result():
    counts = {"Theorem": 9, "Proposition": 17, "Corollary": 5, "Definition": 2, "Remark": 5}
    for kind, count in counts.items():
        listed = " ".join(re.findall(rf"{kind}s? (\d+(?: and \d+)?)", TABLE))
        assert set(map(int, re.findall(r"\d+", listed))) == set(range(1, count + 1))
