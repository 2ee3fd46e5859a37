"""Formulas with many minima are fitted with no start as well as from the true values."""

from functools import partial

import numpy as np
import pytest

from tests.support.fits import fit
from tests.support.hard_formulas import HINTS, SHAPES, cooling, is_found, spectrum


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("seed", range(3))
def test_eight_typed_peaks_or_dips(client, shape, seed):
    case = spectrum(np.random.default_rng(seed), shape, 8)
    if seed == 2:
        truth = {name: -v if name[0] in "ch" else v for name, v in case.truth.items()}
        case = case._replace(y=-case.y, truth=truth)
    assert is_found(partial(fit, client), case, {})


@pytest.mark.parametrize("hint", list(HINTS)[1:])
def test_true_hints_do_not_mislead_ten_peaks(client, hint):
    case = spectrum(np.random.default_rng(4), "Lorentzians", 10)
    assert is_found(partial(fit, client), case, HINTS[hint](case))


def test_a_decay_of_unknown_order(client):
    random = np.random.default_rng(0)
    assert all(is_found(partial(fit, client), cooling(random), {}) for _ in range(40))
