import json
from html.parser import HTMLParser

import numpy as np
import pytest
import scipy.sparse
from support import random_spd

import kappastar as ks
from kappastar.cli import main
from kappastar.families import FamilyMetric, Scalar
from kappastar.io import gallery
from kappastar.linalg.matrix import described_matrix
from kappastar.report.page import write_report
from kappastar.report.recipe import recipe
from kappastar.report.spectrum import spectrum_curve
from kappastar.report.svg import Axis


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


def test_the_page_stands_alone_leads_with_the_advice_and_keeps_names_as_text(tmp_path):
    H, name = gallery.fibre_sheet(3), "<script>'{{1}}</script>"
    result = ks.compare(H, ["diagonal", "block:2"], candidates={name: H}, name=name, max_rank=3)
    write_report(result, tmp_path / "page.html", loading=f"load({name!r})")
    page = Page(tmp_path / "page.html")
    assert page.text.index(result.findings[0]) < page.text.index("CG time")
    assert page.tags.count("figure") == 4
    assert name in page.text
    assert "script" not in page.tags
    assert not {"src", "href"} & {key for key, _ in page.attributes}
    drawn = [value for key, value in page.attributes if key in ("points", "cx", "cy")]
    coordinates = np.array(" ".join(drawn).replace(",", " ").split(), dtype=float)
    assert ((coordinates >= 0) & (coordinates <= 400)).all()


@pytest.mark.parametrize(("coupling", "winner"), [(0, "variances"), (9, "full")])
def test_the_page_for_draws_has_code_that_gives_the_winner(
    rng, tmp_path, monkeypatch, coupling, winner
):
    monkeypatch.chdir(tmp_path)
    np.save("<b>.npy", rng.standard_normal((200, 3)) + coupling * rng.standard_normal((200, 1)))
    line = "compare --draws <b>.npy --report page.html --inv-metric winner.json"
    assert main(line.split()) == 0
    page = Page(tmp_path / "page.html")
    assert f"{winner} ← use" in page.text
    exec(page.text.partition("Use it")[2].partition("How to read")[0].strip(), {})
    assert (tmp_path / "metric.json").read_text() == (tmp_path / "winner.json").read_text()


@pytest.mark.parametrize("H", [np.eye(1), np.diag([1e-10, 1, 1e10])])
def test_degenerate_figures_still_draw(tmp_path, H):
    write_report(ks.compare(H, max_iterations=1), tmp_path / "page.html")
    assert Page(tmp_path / "page.html").tags.count("figure") == 3


@pytest.mark.parametrize("options", [{}, {"gram": True, "shift": 0.5}, {"triangle": True}])
def test_the_code_solves_the_system_that_was_compared(rng, options):
    full, b = random_spd(rng, 6), rng.standard_normal(6)
    given = np.tril(full) if "triangle" in options else full
    expected = full @ full + 0.5 * np.eye(6) if "gram" in options else full
    result = ks.compare(given, ["scalar", "block:2"], **options)
    for row in (result[0], result[1], result[1].baseline):
        namespace = {"given": given, "b": b}
        exec(recipe(result, row, "given"), namespace)
        assert expected @ namespace["x"] == pytest.approx(b, abs=1e-6)


def solved_by_the_code(result, row, given, b):
    namespace = {"given": given, "b": b}
    exec(recipe(result, row, "given"), namespace)
    return np.array([namespace["x"], namespace["x_by_cg"]])


@pytest.mark.parametrize("form", [np.array, np.ndarray.tolist, scipy.sparse.dok_array])
@pytest.mark.parametrize(
    "given", [np.array([[100, 30], [30 + 1e-14, 100]]), np.int8([[100, 0], [30, 100]])]
)
def test_the_code_mirrors_only_a_lone_triangle_in_any_container(form, given):
    result = ks.compare(form(given), "diagonal", triangle=True, shift=1)
    assert solved_by_the_code(result, result[0], form(given), [131.0, 131]) == pytest.approx(1)


def test_the_code_gives_pyamg_double_precision():
    pytest.importorskip("pyamg")
    H = gallery.diffusion(8).astype(np.float32)
    result, b = ks.compare(H), H @ np.ones(64)
    assert solved_by_the_code(result, result["PyAMG"], H, b) == pytest.approx(1, rel=1e-4)


def test_numpy_scalars_as_options_reach_json_and_the_code_as_plain_numbers():
    H, options = np.diag([1.0, 2]), {"tol": np.float32(0.5), "seed": np.int64(2)}
    result = ks.compare(H, "diagonal", **options)
    assert {name: json.loads(json.dumps(result.to_dict()))[name] for name in options} == options
    assert "seed=2, tol=0.5)" in recipe(result, result[0], None)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_the_code_forms_the_normal_equations_in_double_precision(rng, dtype):
    A, b = (30 * rng.standard_normal((40, 4))).astype(dtype), rng.standard_normal(4)
    result, namespace = ks.compare(A, "scalar", gram=True), {"given": A, "b": b}
    exec(recipe(result, result[0], "given"), namespace)
    assert A.T @ (A @ namespace["x"]) == pytest.approx(b, rel=1e-8)


def test_the_estimated_spectrum_follows_the_true_one():
    matrix = described_matrix(scipy.sparse.diags_array(np.linspace(0.1, 10, 4000)))
    identity = FamilyMetric.from_factors(Scalar(4000), 1.0)
    fractions, values = spectrum_curve(matrix, identity, 100)
    assert values == pytest.approx(0.01 + 0.99 * fractions, abs=0.02)


@pytest.mark.parametrize("values", [[1], [3, 4], [0.02, 7e4], [1e-9, 1e30]])
def test_an_axis_has_a_few_distinct_ticks_within_it(values):
    axis = Axis.covering("", values, log=True)
    ticks = axis.ticks()
    assert 2 <= len({label for _, label in ticks}) == len(ticks) <= 7
    assert all(0 <= axis.fraction(value) <= 1 for value in [*values, *(t for t, _ in ticks)])
