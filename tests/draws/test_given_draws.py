"""Draws in the forms that people hold, the checks before advice, and the order of exports."""

import json
import pickle
import warnings
from collections import namedtuple

import numpy as np
import pytest
import scipy.signal
from support import kappa, random_spd

import kappastar as ks
from kappastar.cli import main
from kappastar.draws.mixing import mixing
from kappastar.errors import InputError
from kappastar.io import read_draws

SHAPES = {"mu": (12,), "draw": (), "B": (2, 3)}
SCALES = {
    name: 2.0 ** (start + np.arange(np.prod(shape, dtype=int)).reshape(shape))
    for (name, shape), start in zip(SHAPES.items(), (0, 12, 13), strict=True)
}


@pytest.fixture(scope="module")
def arviz():
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # its daily news
        return pytest.importorskip("arviz")


@pytest.fixture
def sites(rng):
    """Each element is told by its standard deviation, a power of two."""
    return {
        name: scale * rng.standard_normal((2, 150, *scale.shape)) for name, scale in SCALES.items()
    }


def powers(variances):
    return np.round(np.log2(variances) / 2).astype(int).tolist()


def check_orders(table):
    (key, entries), *_ = table.for_numpyro()["inverse_mass_matrix"].items()
    assert (key[0], key[2], table.chains) == ("B", "mu", 2)
    assert powers(entries) == [*range(13, 19), 12, *range(12)]
    assert powers(table.for_blackjax()["inverse_mass_matrix"]) == powers(entries)
    declared = ["mu", key[1], "B"]
    assert powers(table.for_cmdstanpy(declared, arrays=["B"])["inv_metric"]) == list(range(19))
    by_columns = table.for_cmdstanpy(declared, arrays=[])["inv_metric"]
    assert powers(by_columns) == [*range(13), 13, 16, 14, 17, 15, 18]


def test_a_dict_or_an_npz_of_sites(sites, tmp_path):
    check_orders(ks.compare_draws(sites, []))
    flat = {name: np.concatenate(array) for name, array in sites.items()}
    check_orders(ks.compare_draws(flat, [], chains=2))
    np.savez(tmp_path / "sites.npz", **sites, seed=7)
    table = ks.compare_draws(pickle.loads(pickle.dumps(read_draws(tmp_path / "sites.npz"))), [])
    check_orders(table)
    assert "'seed'" in table.remarks[0]
    with pytest.raises(InputError, match="whether Stan holds B by rows or by columns"):
        table.for_cmdstanpy()


@pytest.mark.parametrize(
    "form",
    [
        lambda az, data: data,
        lambda az, data: data.to_datatree(),
        lambda az, data: data.to_datatree()["posterior"],
        lambda az, data: data.posterior.transpose("mu_dim_0", "draw", ...),
        lambda az, data: az.extract(data, rng=1),
        lambda az, data: data.to_dataframe(),
        lambda az, data: data.to_dataframe(groups="posterior").sort_values("draw", kind="stable"),
        lambda az, data: data.to_dataframe(include_index=False),
        lambda az, data: data.to_dataframe(include_coords=False).set_index(["chain", "draw"]),
    ],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning:arviz")  # its own use of pandas
def test_whatever_arviz_gives(arviz, sites, form):
    sites["c"] = sites.pop("draw")
    data = arviz.from_dict(sites, log_likelihood={"y": sites["mu"]})
    check_orders(ks.compare_draws(form(arviz, data), []))


def test_a_frame_sorted_as_text_is_put_in_order_with_its_gradients(rng):
    names = sorted(f"mu[{i}]" for i in range(12))
    scales = np.array([2.0 ** int(name[3:-1]) for name in names])
    draws = scales * rng.standard_normal((100, 12))
    table = ks.compare_draws(draws, "diagonal", names=names, gradients=-draws / scales**2)
    assert table.names == tuple(f"mu[{i}]" for i in range(12))
    assert powers(table["diagonal"].metric.factors) == list(range(12))


@pytest.mark.parametrize(
    "coordinates",
    [
        (0.0, 0.25, 0.5, 0.75),
        ("New York", "North Dakota", "New Mexico"),
        ("Paris, TX", "Lyon, FR", "Paris, FR"),
        (2030, 2010, 2020),
    ],
)
def test_coordinates_in_names_keep_their_order(rng, coordinates):
    order = list(range(len(coordinates)))
    draws = np.exp2(order) * rng.standard_normal((300, len(order)))
    table = ks.compare_draws(draws, [], names=[f"x[{label}]" for label in coordinates])
    assert powers(table.for_blackjax()["inverse_mass_matrix"]) == order
    assert powers(table.for_cmdstanpy()["inv_metric"]) == order


def test_columns_that_only_count_are_no_sites(rng, tmp_path):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(2.0 ** np.arange(12) * rng.standard_normal((300, 12)))
    frame.to_csv(tmp_path / "draws.csv")
    for draws in frame, read_draws(tmp_path / "draws.csv"):
        entries = ks.compare_draws(draws, []).for_blackjax()["inverse_mass_matrix"]
        assert powers(entries) == list(range(12))
    sites = {str(number): frame[number] for number in frame}
    by_text = ks.compare_draws(sites, []).for_blackjax()["inverse_mass_matrix"]
    assert powers(by_text) == [0, 1, 10, 11, *range(2, 10)]


def test_numbered_names_are_not_guessed_to_be_sites(rng, tmp_path):
    np.save(tmp_path / "draws.npy", 2.0 ** np.arange(12) * rng.standard_normal((300, 12)))
    values, names = read_draws(tmp_path / "draws.npy")
    with pytest.raises(InputError, match="x1 to x12 may number a vector"):
        ks.compare_draws(values, [], names=names).for_blackjax()
    for draws, names_given, order in (
        (values, None, range(12)),
        (values[:, :9], names[:9], range(9)),
        (dict(zip(names, values.T, strict=True)), None, [0, 9, 10, 11, *range(1, 9)]),
    ):
        table = ks.compare_draws(draws, [], names=names_given)
        assert powers(table.for_blackjax()["inverse_mass_matrix"]) == list(order)


@pytest.mark.parametrize("shape", [(300,), (300, 2)])
@pytest.mark.parametrize("key", ["b[{}]".format, "b.{}".format, int])
def test_a_dicts_keys_are_its_sites_whatever_they_look_like(rng, key, shape):
    draws = {key(i): 2.0**i * rng.standard_normal(shape) for i in reversed(range(12))}
    table = ks.compare_draws(draws, [])
    expected = powers(np.hstack([draws[name].var(axis=0) for name in sorted(draws)]))
    assert powers(table.for_blackjax()["inverse_mass_matrix"]) == expected
    assert powers(table.for_numpyro()["inverse_mass_matrix"][tuple(sorted(draws))]) == expected


def test_a_named_tuples_fields_are_no_chains(rng):
    a, b = rng.standard_normal((2, 60, 3))
    for draws in namedtuple("Position", "a b")(a, b), {"layer": {"a": a, "b": b}}:
        with pytest.raises(InputError, match="ravel_pytree"):
            ks.compare_draws(draws)


def test_a_frame_for_each_chain_keeps_its_names(rng):
    pandas = pytest.importorskip("pandas")
    first, second = (
        pandas.DataFrame([1, 4, 1] * rng.standard_normal((count, 3)), columns=["lp__", "b", "a"])
        for count in (100, 150)
    )
    table = ks.compare_draws([first, second], [])
    assert (table.names, table.chains) == (("b", "a"), 2)
    assert powers(table.for_blackjax()["inverse_mass_matrix"]) == [0, 2]
    with pytest.raises(InputError, match="different columns"):
        ks.compare_draws([first, second[["lp__", "a", "b"]]], [])


@pytest.mark.parametrize("keys", ["ba", "qp"])
def test_gradients_of_renamed_draws_may_have_either_names(rng, keys):
    a, b = rng.standard_normal((2, 60)) * [[1], [8]]
    gradients = dict(zip(keys, (-b / 64, -a), strict=True))
    table = ks.compare_draws({"a": a, "b": b}, "diagonal", gradients=gradients, names=["p", "q"])
    assert kappa(np.diag([1, 64]), table["diagonal"].metric.toarray()) == pytest.approx(1)


def test_shapes_that_could_be_read_two_ways_are_asked_about(rng):
    wide = {"beta": rng.standard_normal((50, 60))}
    with pytest.raises(InputError, match="chains=50 or chains=1"):
        ks.compare_draws(wide)
    assert len(ks.compare_draws(wide, [], chains=1).names) == 60
    assert ks.compare_draws(wide, [], chains=50).names == ("beta",)


def test_gradients_are_matched_by_name_and_find_a_kronecker_product(rng):
    covariance = np.kron(random_spd(rng, 8, 100), random_spd(rng, 9, 100))
    B = rng.multivariate_normal(np.zeros(72), covariance, 60)
    draws = {"a": rng.standard_normal(60), "B": B.reshape(60, 8, 9)}
    gradients = {"B": -np.linalg.solve(covariance, B.T).T.reshape(60, 8, 9), "a": -draws["a"]}
    table = ks.compare_draws(draws, gradients=gradients)
    assert "kron:8x9" in table.winner.name
    assert kappa(covariance, table.winner.metric.toarray()[1:, 1:]) < 1.1
    assert (
        "no fit from gradients" in ks.compare_draws(draws, "sparse:2", gradients=gradients)[1].error
    )


def test_r_hat_and_effective_size_agree_with_arviz(arviz, rng):
    chains = scipy.signal.lfilter([1], [1, -0.8], rng.standard_normal((4, 500, 4)), axis=1)
    chains[0, :, 1] += 2
    chains[1, :, 2] *= 4
    chains[..., 3] = scipy.signal.lfilter([1], [1, 0.3], rng.standard_normal((4, 500)))
    found, dataset = mixing(list(chains)), arviz.convert_to_dataset(chains)
    assert found.r_hat == pytest.approx(arviz.rhat(dataset).x.values)
    assert found.effective == pytest.approx(arviz.ess(dataset).x.values, rel=0.05)


def test_unmixed_chains_are_flagged_whatever_their_order(rng):
    chains = rng.standard_normal((4, 200, 3))
    assert not ks.compare_draws(chains, "full").cautions
    chains[:2, :, 1] += 5
    first, second = (
        ks.compare_draws(chains[order], "full") for order in ([0, 1, 2, 3], [2, 0, 3, 1])
    )
    assert "have not mixed" in first.advice
    assert "for 'x2'." in first.advice
    assert str(first) == str(second)
    assert (first["full"].metric.toarray() == second["full"].metric.toarray()).all()


@pytest.mark.parametrize(
    "constrain", [np.square, np.abs, lambda x: -abs(x), lambda x: np.tanh(2 + x)]
)
def test_draws_that_crowd_against_a_limit_are_refused(rng, constrain):
    draws = {"a": rng.standard_normal(1000), "b": constrain(rng.standard_normal(1000))}
    with pytest.raises(InputError, match="'b' crowd against"):
        ks.compare_draws(draws, [])
    assert ks.compare_draws(draws, [], unconstrained=True).names == ("a", "b")


def test_the_steep_tail_of_a_log_scale_is_no_limit(rng):
    scales = np.geomspace(0.1, 1.5, 60)
    assert ks.compare_draws(np.log(abs(scales * rng.standard_normal((1000, 60)))), []).draws == 1000


def test_likely_constraints_are_named(rng):
    normal = rng.standard_normal((4, 2000))
    draws = {"sigma_y": 3 + normal[0] / 9, "k": np.exp(normal[1] / 4), "mean": 9 + normal[2]}
    table = ks.compare_draws(draws | {"log_sigma": 9 + normal[3]}, [])
    assert table.cautions[0].startswith("'sigma_y', 'k' is always positive")


def test_gradients_of_other_draws_are_refused(rng):
    draws = rng.standard_normal((1000, 3))
    assert not ks.compare_draws(draws, [], gradients=draws).cautions
    constrained = np.c_[draws[:, :2], np.exp(3 + draws[:, 2] / 5)]
    with pytest.raises(InputError, match="gradients of 'x3' do not belong"):
        ks.compare_draws(constrained, [], gradients=-draws)
    with pytest.raises(InputError, match="do not belong"):
        ks.compare_draws(draws, [], gradients=-draws[::-1])
    with pytest.raises(InputError, match="1,000 gradients of 2"):
        ks.compare_draws(draws, [], gradients=draws[:, :2])


def test_the_gain_is_a_range_that_heavy_tails_open_downwards(rng):
    covariance = np.eye(6) + 100
    draws, values = (
        rng.multivariate_normal(np.zeros(6), covariance, 2000),
        np.r_[601, [1] * 5] / 101,
    )
    steps = (values.max() ** 2 * np.sum(values**-2) / 6) ** 0.25
    low, high = ks.compare_draws(draws, "full").gain
    assert steps / 4 < low < steps < high < 4 * steps
    heavy = ks.compare_draws(draws / np.sqrt(rng.chisquare(4, (2000, 1))), "full")
    assert "far from Gaussian" in heavy.advice
    assert heavy.gain[0] == 1


def stan_file(path, columns, variances=None, method="sample"):
    lines = [f"# method = {method}", "#     num_warmup = 1000 (Default)", ",".join(columns)]
    if variances:
        lines += ["# Adaptation terminated", "# Step size = 0.4"]
        lines += ["# Diagonal elements of inverse mass matrix:", f"# {str(variances)[1:-1]}"]
    rows = [",".join(f"{x:.8g}" for x in row) for row in zip(*columns.values(), strict=True)]
    path.write_text("\n".join([*lines, *rows, "# "]))
    return path


def test_stans_own_metric_gives_constrained_draws_away(rng, tmp_path):
    mu, log_s, extra = rng.standard_normal((3, 200)) * [[1], [0.1], [1]]
    columns = {"lp__": mu, "mu": mu, "s": 50 * np.exp(log_s)}

    def compared(columns, variances):
        return ks.compare_draws(read_draws(stan_file(tmp_path / "a.csv", columns, variances)), [])

    with pytest.raises(InputError, match=r"3 columns, but Stan's own metric .* for 2 parameters"):
        compared(columns | {"y_rep": extra}, [1, 0.01])
    with pytest.raises(InputError, match="variance of 's' is far"):
        compared(columns, [1, 0.01])
    assert compared(columns, [1.2, 20]).names == ("mu", "s")
    assert compared(columns, [1.2, 20, 3]).names == ("mu", "s")  # a column was cut out


@pytest.mark.parametrize("method", ["optimize", "variational", "pathfinder"])
def test_stans_other_methods_are_refused_by_name(tmp_path, method):
    with pytest.raises(InputError, match=f"output of Stan's `{method}`"):
        read_draws(stan_file(tmp_path / "a.csv", {"lp__": [0], "mu": [1.5]}, method=method))


def test_variational_output_is_known_without_its_comments(rng):
    with pytest.raises(InputError, match="`variational`"):
        ks.compare_draws(rng.standard_normal((99, 2)), names=["log_g__", "mu"])


def test_a_diagnostic_file_gives_its_gradients_and_divergences(rng, tmp_path, capsys):
    covariance = random_spd(rng, 30, 1e4)
    draws = rng.multivariate_normal(np.zeros(30), covariance, 100)
    blocks = {"": draws, "p_": draws, "g_": np.linalg.solve(covariance, draws.T).T}
    columns = {"divergent__": np.arange(100) < 3} | {
        f"{prefix}b.{i + 1}": block[:, i] for prefix, block in blocks.items() for i in range(30)
    }
    file, out = stan_file(tmp_path / "d.csv", columns), tmp_path / "metric.json"
    line = ["compare", "--draws", str(file), "--family", "full", "--inv-metric", str(out), "--json"]
    assert main(line) == 0
    assert "3 divergent transitions" in json.loads(capsys.readouterr().out)["advice"]
    assert kappa(covariance, np.array(json.loads(out.read_text())["inv_metric"])) < 1.05
