"""A joint fit takes the form of its curve, and the origin of x, that its members call for."""

import numpy as np
import pytest

from tests.support.fits import formula, refusal
from tests.support.joint_fits import DOSES, Dense, decay, joint, simulate, table_of
from tests.support.truths import FUNCTIONS

MINUTES = 60.0 * np.arange(20)


def _logistic(x, a, c, k, x0):
    return a / (1 + np.exp(-k * (x - x0))) + c


def _falls_to_one_level(seed):
    truth = np.array([[height, 2, -1.5, 5] for height in (6.0, 10.0, 14.0)])
    return simulate(_logistic, [np.linspace(0, 10, 25)] * 3, truth, 0.1, seed), truth


@pytest.mark.parametrize("seed", range(3))
def test_a_formula_shares_whichever_plateau_the_members_have_in_common(client, seed):
    datasets, truth = _falls_to_one_level(seed)
    reply = joint(client, datasets, ["c"], model=formula("a/(1+exp(-k*(x-x0)))+c"))
    least = 2 * Dense(_logistic, datasets, [1], 4).fit(truth).cost
    assert reply["joint"]["objective"] == pytest.approx(least, 1e-8)


def test_names_say_which_plateau_is_to_be_shared(client):
    datasets, _ = _falls_to_one_level(0)
    model = formula("bottom+(top-bottom)/(1+exp(-k*(x-x0)))")
    found = joint(client, datasets, ["top"], model=model)["joint"]
    assert found["parameters"]["top"]["value"] > 8
    assert found["tests"]["top"]["p_value"] < 1e-9


@pytest.mark.parametrize("seed", [0, 20, 25, 28])
def test_five_pl_takes_its_asymmetry_at_the_end_that_suits_all(client, seed):
    truth = np.array([[5, top, c, 1.1, 1.1] for top, c in ((60, 1), (100, 3), (140, 8))])
    datasets = simulate(FUNCTIONS["five_pl"], [DOSES] * 3, truth, 3.0, seed)
    reply = joint(client, datasets, ["bottom", "hill"], model="five_pl", intervals="wald")
    with np.errstate(invalid="ignore"):  # SciPy may try a negative c on its way.
        least = 2 * Dense(FUNCTIONS["five_pl"], datasets, [0, 3], 5).fit(truth).cost
    assert reply["joint"]["objective"] <= least * (1 + 1e-6)


def test_amplitudes_are_compared_at_one_time(client):
    on_one_curve = simulate(decay, [MINUTES, MINUTES + 300], [[50, 20, 1 / 400]] * 2, 0.2)
    options = {"model": "exponential", "derived": {"ratio": "a[m1]/a[m0]"}}
    near = joint(client, on_one_curve, ["b", "c"], **options)
    stamped = [own | {"x": own["x"] + 1.7e9} for own in on_one_curve]
    far = joint(client, stamped, ["b", "c"], **options)
    np.testing.assert_allclose(table_of(far), table_of(near), 1e-6)
    assert far["joint"]["derived"]["ratio"]["value"] == pytest.approx(1, 0.03)


def test_members_a_year_apart_have_origins_of_their_own_or_are_refused(client):
    first, second = simulate(decay, [MINUTES] * 2, [[50, 20, 1 / 400]] * 2, 0.2)
    datasets = [first | {"x": MINUTES + 1.7e9}, second | {"x": MINUTES + 1.73e9}]
    apart = joint(client, datasets, ["b"], model="exponential")
    np.testing.assert_allclose(table_of(apart)[:, 0], 50, 0.02)
    detail = refusal(client, "/v1/fit/batch", datasets=datasets, shared=["a"], model="exponential")
    assert detail.startswith('In data set "m1"') and "Subtract" in detail


@pytest.mark.parametrize("shared", [["mu"], []])
def test_a_members_peak_may_not_become_a_spike_on_an_outlier(client, shared):
    truth = [[height, 4, 0.8, 1] for height in (10, 6, 8)]
    datasets = simulate(FUNCTIONS["gaussian"], [np.linspace(0, 10, 15)] * 3, truth, 0.2, seed=1)
    datasets[1]["y"][6] += 100
    request = {"datasets": datasets, "shared": shared, "model": "gaussian"}
    detail = refusal(client, "/v1/fit/batch", loss="huber", **request)
    assert detail.startswith('In data set "m1": x[6]') and "bisquare" in detail
    resisted = joint(client, loss="bisquare", **request)
    np.testing.assert_allclose(table_of(resisted), truth, 0.2)
