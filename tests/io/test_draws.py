import numpy as np
import pytest
import scipy.io

from kappastar.errors import InputError
from kappastar.io import read_draws

CMDSTAN = """\
# model = schools
#     save_warmup = 1
lp__,accept_stat__,divergent__,mu,theta.1
-99,0.1,1,50,60
# Adaptation terminated
# Diagonal elements of inverse mass matrix:
# 1.5, 2.5
-7.5,0.9,0,1.5,-2
-7.25,0.8,0,2.5,1e-3
#
#  Elapsed Time: 0.01 seconds (Warm-up)
"""
KEPT = [[1.5, -2], [2.5, 1e-3]]


def test_cmdstan_without_its_comments_warm_up_and_own_columns(write):
    draws, names = read_draws(write(CMDSTAN))
    assert draws.tolist() == KEPT
    assert names == ("mu", "theta.1")


@pytest.mark.parametrize(
    "header",
    [
        '"lp__","accept_stat__","divergent__","mu","theta.1"',
        "LP__,ACCEPT_STAT__,DIVERGENT__,MU,THETA.1",
        "accept_stat__,lp__,divergent__,mu,theta.1",
    ],
)
def test_warm_up_is_left_out_however_the_header_is_written(write, header):
    text = CMDSTAN.replace("lp__,accept_stat__,divergent__,mu,theta.1", header)
    text = text.replace("-99,0.1,1,50,60", "-99,0.1,1,5e+1,60\n-inf,nan,1,50,60")
    assert read_draws(write(text)).values.tolist() == KEPT


def test_chains_in_several_files_or_joined_in_one(write):
    other = CMDSTAN.replace("1.5,-2", "3,4")
    expected = [*KEPT, [3, 4], KEPT[1]]
    assert read_draws([write(CMDSTAN, "1.csv"), write(other, "2.csv")]).values.tolist() == expected
    assert read_draws(write(CMDSTAN + other)).values.tolist() == expected
    one_header = CMDSTAN + other.replace("lp__,accept_stat__,divergent__,mu,theta.1\n", "")
    assert read_draws(write(one_header)).values.tolist() == expected


@pytest.mark.parametrize(
    "text",
    [
        "lp__,mu,tau,p_mu,p_tau,g_mu,g_tau\n0,1.5,-2,9,9,9,9\n0,2.5,1e-3,9,9,9,9\n",
        '"","mu","tau",".chain",".draw"\n"1",1.5,-2,1,1\n"2",2.5,1e-3,1,2\n',
        "chain,draw,mu,tau\n0,0,1.5,-2\n0,1,2.5,1e-3\n",
        ",mu,tau\n0,1.5,-2\n1,2.5,1e-3\n",
        "step,mu,tau\n1,1.5,-2\n2,2.5,1e-3\n",
    ],
)
def test_only_parameters_are_kept(write, text):
    draws, names = read_draws(write(text))
    assert (draws.tolist(), names) == (KEPT, ("mu", "tau"))


def test_arrays(tmp_path, rng):
    chains = rng.standard_normal((4, 10, 2))
    for array in chains, chains.reshape(40, 2):
        np.save(tmp_path / "draws.npy", array)
        draws, names = read_draws(tmp_path / "draws.npy")
        assert np.array_equal(draws, np.concatenate(chains))
        assert names == ("x1", "x2")


def test_refusals(write):
    with pytest.raises(InputError, match="different columns"):
        read_draws([write(CMDSTAN, "1.csv"), write(CMDSTAN.replace("mu", "nu"), "2.csv")])
    with pytest.raises(InputError, match="draw 2 of 'mu' is nan"):
        read_draws(write(CMDSTAN.replace("0,2.5", "0,nan")))
    with pytest.raises(InputError, match="line 9 has 3 values"):
        read_draws(write(CMDSTAN[: CMDSTAN.index(",2.5,1e-3")]))
    with pytest.raises(InputError, match="only the sampler's own columns"):
        read_draws(write("lp__,energy__\n1.5,2.5\n"))
    with pytest.raises(InputError, match="no file"):
        read_draws([])


def diagnostic_file(settings, count):
    """Stan marks the end of warm-up in its usual output, but not here."""
    comments = "".join(f"#     {setting}\n" for setting in settings.split(";"))
    draws = "".join(f"-1.5,{number}.5,9,9\n" for number in range(count))
    return f"{comments}lp__,mu,p_mu,g_mu\n{draws}# \n#  Elapsed Time: 1 seconds\n"


@pytest.mark.parametrize(
    ("settings", "first"),
    [
        ("num_samples = 3;num_warmup = 2;save_warmup = 1;thin = 1 (Default)", 2),
        ("num_samples = 4;num_warmup = 5;save_warmup = true;thin = 2", 3),
        ("iter=5;warmup=1;save_warmup=1", 1),
        ("num_samples = 5;num_warmup = 2;save_warmup = false (Default)", 0),
        ("num_samples = 5;num_warmup = 2;save_warmup = 1", 0),
    ],
)
def test_unmarked_warm_up_is_counted_from_the_settings(write, settings, first):
    text, expected = diagnostic_file(settings, 5), [number + 0.5 for number in range(first, 5)]
    assert read_draws(write(text)).values.ravel().tolist() == expected
    assert read_draws(write(text + text)).values.ravel().tolist() == 2 * expected


def test_a_chain_that_never_left_warm_up_is_refused(write):
    with pytest.raises(InputError, match="within its 1,000 warm-up"):
        read_draws(write(diagnostic_file("num_warmup = 1000;save_warmup = 1", 5)))


def test_a_parameter_beside_a_matrix_of_draws_is_not_dropped_unseen(rng, tmp_path):
    beta, path = rng.standard_normal((50, 3)), tmp_path / "draws.mat"
    scipy.io.savemat(path, {"beta": beta, "seed": 1, "sigma": rng.standard_normal(50)})
    with pytest.raises(InputError, match=r"several arrays: 'beta' .*'sigma'"):
        read_draws(path)
    np.testing.assert_array_equal(read_draws(path, key="beta").values, beta)
