"""A lot's arrays and screens say what its estimates would, one by one."""

import numpy as np
import pytest

import fitd
from fitd.estimation.lot import Lot
from fitd.inference import summary
from fitd.inference.identifiability import may_be_poorly_determined, poorly_determined

DOSE = np.repeat(np.geomspace(0.01, 1000, 8), 2)


@pytest.fixture
def summarised(monkeypatch):
    """Each lot that is summarised, with its covariances."""
    seen, warnings_for = [], summary.warnings_for

    def spy(lot, covariances):
        seen.append((lot, covariances))
        return warnings_for(lot, covariances)

    monkeypatch.setattr(summary, "warnings_for", spy)
    return seen


def plate(midpoints, noises, dose=DOSE):
    curves = 10 + 90 * dose / (dose + midpoints[:, None])
    return curves + noises[:, None] * np.random.default_rng(4).standard_normal(curves.shape)


def test_a_joint_fit_gives_the_arrays_that_its_members_would(summarised):
    noises = np.array([0.01, 1.0, 5.0])
    y = plate(np.array([1.0, 5.0, 20.0]), noises) * [[1], [40], [0.1]]
    sigma = noises[:, None] * np.linspace(1, 2, len(DOSE))
    fitd.fit_batch(DOSE, y, model="four_pl", sigma=sigma, shared=["hill"])
    ((given, _),) = summarised
    gathered = Lot.of(given.estimates)
    assert given.facts.tolist() == gathered.facts.tolist()
    for name in ("values", "unit_errors", "unit_roots"):
        np.testing.assert_array_equal(getattr(given, name), getattr(gathered, name))
    (stack, params), (own_stack, own_params) = given.curves, gathered.curves
    np.testing.assert_array_equal(params, own_params)
    for name in ("x", "y", "weights", "units"):
        np.testing.assert_array_equal(getattr(stack, name), getattr(own_stack, name))


@pytest.mark.parametrize("lowest", [0.01, 0.0])
def test_the_screen_marks_every_fit_that_is_poorly_determined(summarised, lowest):
    dose = np.where(DOSE[0] == DOSE, lowest, DOSE)
    y = plate(np.geomspace(1e-3, 1e4, 24), np.tile([0.1, 2.0, 15.0], 8), dose)
    fitd.fit_batch(dose, y, model="four_pl", intervals="wald")
    marks, due = [], []
    for lot, covariances in summarised:
        marks += may_be_poorly_determined(lot, lot.first.model, covariances.levels).tolist()
        for estimate, own in zip(lot.estimates, covariances.each, strict=True):
            due.append(poorly_determined(estimate, estimate.problem.model, own.noise) is not None)
    assert len(marks) == len(y) and 0 < sum(due) < len(y)
    assert all(mark for mark, is_due in zip(marks, due, strict=True) if is_due)
    assert not lowest or not all(marks)
