"""The formula parser agrees with Python's, and refuses the rest with a position."""

from random import Random

from tests.support.formula_fuzzing import check, mutated, sound


def test_random_formulas_parse_as_in_python():
    random = Random(0)
    formulas = [sound(random) for _ in range(2000)]
    assert all(map(check, formulas))
    assert 100 < sum(check(mutated(random, text)) for text in formulas) < 1900
