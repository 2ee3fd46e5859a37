"""What a joint fit of many small members warns of."""

import re

import numpy as np
import pytest

from tests.support.fits import codes, formula
from tests.support.joint_fits import four_pl, joint, simulate

DOSES = np.geomspace(1 / 8, 8, 6)


def _deaths(client, members, trials, seed):
    random = np.random.default_rng(seed)
    chances = 1 / (1 + (2 ** random.uniform(-1, 1, (members, 1)) / DOSES) ** 1.5)
    datasets = [{"x": DOSES, "y": y, "trials": trials} for y in random.binomial(trials, chances)]
    options = {"model": formula("1/(1+(ld50/x)^h)"), "loss": "binomial", "intervals": "wald"}
    return joint(client, datasets, ["h"], **options)["joint"]


def test_the_bias_that_is_named_is_the_one_that_simulation_shows(client):
    fits = [_deaths(client, 500, 10, seed) for seed in range(12)]
    seen = np.mean([found["parameters"]["h"]["value"] for found in fits]) - 1.5
    for found in fits:
        (warning,) = (own for own in found["warnings"] if own["code"] == "intervals_approximate")
        named = re.search(r"shared h too high by about ([\d.]+),", warning["message"])[1]
        assert float(named) == pytest.approx(seen, 0.35)


def test_members_with_many_trials_leave_no_bias_to_speak_of(client):
    assert "intervals_approximate" not in codes(_deaths(client, 100, 500, 0))


def test_the_false_alarms_of_many_members_are_not_the_joint_fits(client):
    midpoints = 10 ** np.random.default_rng(1).uniform(-1, 1, 10_000)
    table = [[0.05, 0.95, ec50, 1.2] for ec50 in midpoints]
    datasets = simulate(four_pl, [np.geomspace(0.01, 100, 8)] * len(table), table, 0.03)
    reply = joint(client, datasets, ["bottom", "top", "hill"], model="four_pl", intervals="wald")
    warned = sum("correlated_residuals" in codes(own["fit"]) for own in reply["results"])
    assert warned > 20
    assert "correlated_residuals" not in codes(reply["joint"])
