"""The advice on rows that are made up, so that no test depends on a clock."""

import pytest

from kappastar.comparison.advice import sentences, winner
from kappastar.comparison.cg import CGRun
from kappastar.comparison.rows import Row
from kappastar.families import Diagonal
from kappastar.results.rounding import rounded


def advice(rows):
    return " ".join(sentences(rows))


def row(name, role, bracket, steps, seconds, *, proved=(True, True), stop="converged", **more):
    return Row(
        name=name,
        role=role,
        status="converged",
        family=None if role == "candidate" else Diagonal(10),
        storage=10,
        lower=bracket[0],
        upper=bracket[1],
        lower_proved=proved[0],
        upper_proved=proved[1],
        cg=CGRun(stop, steps, seconds, 1e-9),
        **more,
    )


def diagonal(bracket, steps, seconds, *, jacobi=(), **more):
    usual = row("Jacobi", "baseline", (99.9, 100.0), 100, 1.0, **dict(jacobi))
    return row("diagonal", "best", bracket, steps, seconds, baseline=usual, **more)


def test_nothing_to_gain_is_said_plainly_and_rounded_against_us():
    text = advice([diagonal((99.0, 99.5), 99, 0.5)])
    assert text.startswith("Use Jacobi: CG took 100 iterations")
    assert "No diagonal scaling lowers the κ of Jacobi by more than 1.1% (proved)." in text


def test_a_lower_kappa_does_not_win_when_cg_is_slower():
    text = advice([diagonal((49.9, 50.0), 120, 1.2)])
    assert text.startswith("Use Jacobi")
    assert "by at least 1.99 (proved), but CG took 120 iterations against 100" in text


def test_a_search_is_advised_with_the_solves_that_repay_it():
    found = diagonal((9.9, 10.0), 30, 0.5)
    found = Row(**vars(found) | {"seconds": 20.0})
    assert winner([found]) is found
    assert "about 40 solves repay; for fewer, use Jacobi" in advice([found])


@pytest.mark.parametrize(
    "found",
    [
        diagonal((99.0, 99.5), 99, 1.0, proved=(False, True)),
        diagonal((99.0, 99.5), 99, 1.0, jacobi={"proved": (True, False)}),
        diagonal((9.9, 10.0), 30, 0.3, proved=(True, False)),
        diagonal((9.9, 10.0), 30, 0.3, jacobi={"proved": (False, True)}),
    ],
)
def test_a_claim_that_rests_on_an_estimate_is_not_called_proved(found):
    assert "proved" not in advice([found])


def test_a_wide_bracket_is_not_read_as_nothing_to_gain():
    assert "by more than 10 (proved)" in advice([diagonal((10.0, 100.0), 100, 1.0)])


def test_a_candidate_wins_on_time_but_never_without_converging():
    rows = [diagonal((99.0, 99.5), 99, 1.0), row("amg", "candidate", (1, 2), 8, 0.2)]
    assert winner(rows).name == "amg"
    rows[1] = row("amg", "candidate", (1, 2), 8, 0.2, stop="breakdown")
    assert winner(rows).name == "Jacobi"


def test_a_candidate_is_set_against_the_bound_of_the_family():
    rows = [diagonal((50.0, 50.5), 70, 0.7), row("amg", "candidate", (1, 2), 8, 0.2)]
    assert "No diagonal scaling gets below the κ of your candidate “amg” (proved)." in advice(rows)
    rows[1] = row("mine", "candidate", (51, 52), 70, 0.7, proved=(False, False))
    assert "“mine” by more than 4.1% (estimated)" in advice(rows)


def test_a_search_that_was_cut_short_is_not_called_the_best():
    text = advice([diagonal((2.0, 10.0), 30, 0.3)])
    assert text.startswith("Use the diagonal scaling found")
    assert "best" not in text


@pytest.mark.parametrize(("seconds", "might_have_won"), [(0.2, True), (3.0, False)])
def test_a_run_stopped_by_the_clock_has_lost_only_if_it_was_already_slower(seconds, might_have_won):
    rows = [diagonal((9.9, 10.0), 20, seconds, stop="time_limit")]
    assert ("might have won" in advice(rows)) == might_have_won


def test_with_no_converged_run_there_is_no_winner():
    rows = [diagonal((9.9, 10.0), 100, 1.0, stop="capped", jacobi={"stop": "capped"})]
    assert winner(rows) is None
    assert advice(rows).startswith("No run of CG reached the tolerance")


@pytest.mark.parametrize(
    ("value", "down", "up"), [(1.0, "1", "1"), (0.1234, "0.12", "0.13"), (9951, "9,900", "10,000")]
)
def test_rounding_keeps_its_direction(value, down, up):
    assert (rounded(value, -1), rounded(value, 1)) == (down, up)
