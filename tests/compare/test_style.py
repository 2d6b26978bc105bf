import pytest

from kappastar.report.style import BLUE, literal, save_figure, styled_figure

matplotlib = pytest.importorskip("matplotlib")


def test_the_style_stays_inside_its_block_and_names_stay_text(tmp_path):
    before = matplotlib.rcParams["axes.grid"]
    with styled_figure() as (figure, axes):
        (line,) = axes.plot([1, 2])
        axes.set_title(literal(r"$\not_tex{$"))
    save_figure(figure, tmp_path / "plot.png", dpi=30)
    assert line.get_color() == BLUE
    assert matplotlib.rcParams["axes.grid"] == before
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
