import json

import numpy as np
import pytest
import scipy.signal
from support import kappa, random_spd

import kappastar as ks
from kappastar.cli import main
from kappastar.draws.shrinkage import shrunk_covariance
from kappastar.errors import InputError, Interrupted


def sample(rng, covariance, count):
    return rng.standard_normal((count, len(covariance))) @ np.linalg.cholesky(covariance).T


@pytest.mark.parametrize(
    ("count", "size", "memory"), [(1000, 200, 0), (1000, 50, 0.9), (60, 100, 0), (100, 3, 0)]
)
def test_isotropic_draws_keep_their_variances(rng, count, size, memory):
    draws = scipy.signal.lfilter([1], [1, -memory], rng.standard_normal((count, size)), axis=0)
    assert ks.compare_draws(draws, ["full"]).winner.name == "variances"


def test_one_long_direction_gets_a_low_rank(rng):
    scales = np.geomspace(1e-3, 1e3, 24)
    covariance = (np.eye(24) + 5 * np.ones((24, 24))) * np.outer(scales, scales)
    result = ks.compare_draws(sample(rng, covariance, 2000).reshape(4, 500, 24))
    assert result.winner.name == "diagonal+lowrank:1"
    assert kappa(covariance, result.winner.metric.toarray()) < 2.5
    assert result["variances"].held_out == pytest.approx(1 + 5 * 24, rel=0.25)


def test_general_correlation_gets_a_dense_metric_at_the_scale_of_the_covariance(rng, tmp_path):
    covariance = random_spd(rng, 8, 1e4)
    result = ks.compare_draws(sample(rng, covariance, 4000))
    result.save_inv_metric(tmp_path / "metric.json")
    saved = np.array(json.loads((tmp_path / "metric.json").read_text())["inv_metric"])
    assert result.advice.startswith("Use a dense metric")
    assert (saved == saved.T).all()
    assert scipy.linalg.eigvalsh(covariance, saved) == pytest.approx(1, rel=0.2)


def test_halves_that_disagree_weaken_the_advice(rng):
    draws = rng.standard_normal((400, 4))
    assert "disagree" not in ks.compare_draws(draws, "full").advice
    draws[200:, 0] *= 5
    assert "disagree" in ks.compare_draws(draws, "full").advice


def test_rejected_proposals_and_the_samplers_columns_are_no_obstacle(rng):
    draws = np.c_[np.ones(300), rng.standard_normal((100, 3)).repeat(3, axis=0)]
    assert ks.compare_draws(draws, [], names=["stepsize__", *"abc"]).names == tuple("abc")


def test_the_advice_admits_what_was_not_tried(rng):
    result = ks.compare_draws(rng.standard_normal((100, 3)), "full", time_limit=0)
    assert "no figure for full" in result.advice


def test_shrinkage_removes_noise_but_keeps_a_narrow_direction(rng):
    covariance = np.eye(60)
    covariance[0, 1] = covariance[1, 0] = 1 - 1e-6
    draws = sample(rng, covariance, 300)
    assert kappa(covariance, shrunk_covariance(draws)) < 0.6 * kappa(covariance, np.cov(draws.T))


def test_the_command_reads_cmdstan_chains_and_writes_stans_metric(rng, tmp_path, capsys):
    chains = rng.standard_normal((2, 200, 2)) * [1, 30]
    files = [tmp_path / "chain1.csv", tmp_path / "chain2.csv"]
    for file, chain in zip(files, chains, strict=True):
        lines = [f"-1,0.9,{a},{b}" for a, b in chain]
        file.write_text("\n".join(["# model = m", "lp__,accept_stat__,mu,tau", *lines, "# end"]))
    out = tmp_path / "metric.json"
    assert main(["compare", "--draws", *map(str, files), "--inv-metric", str(out), "--json"]) == 0
    document = json.loads(capsys.readouterr().out)
    assert (document["names"], document["winner"]["stan_metric"]) == (["mu", "tau"], "diag_e")
    variances = chains.reshape(-1, 2).var(axis=0, ddof=1)
    assert json.loads(out.read_text())["inv_metric"] == pytest.approx(variances)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda X: X.T, "transpose"),
        (lambda X: X * [1, 0, 1], "'x2' never changes"),
        (lambda X: np.c_[X, X[:, 0] - 2 * X[:, 2]].round(6), "'x1', 'x3', 'x4' are linearly dep"),
        (lambda X: X * [1, np.nan, 1], "NaN"),
        (lambda X: [X, X[1:]], "differ in length"),
        (lambda X: [X, X[::-1], X], "copies of earlier ones"),
        (lambda X: np.c_[X, np.arange(100) % 25], "'x4' holds only whole numbers"),
        (lambda X: "chain.csv", "read_draws"),
    ],
)
def test_bad_draws_are_named(rng, spoil, message):
    with pytest.raises(InputError, match=message):
        ks.compare_draws(spoil(rng.standard_normal((100, 3))))


def test_ctrl_c_leaves_advice_on_the_rows_so_far(rng):
    def progress(step):
        if step.stage == "fitting full":
            raise KeyboardInterrupt

    with pytest.raises(Interrupted) as caught:
        ks.compare_draws(rng.standard_normal((100, 3)), ["diagonal", "full"], progress=progress)
    table = caught.value.result
    assert [row.name for row in table] == ["variances", "diagonal"]
    assert "interrupted" in table.advice
