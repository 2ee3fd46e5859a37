"""The rule among equally good fits."""

import numpy as np
import pytest

from tests.support.fits import answer, codes, evaluate, fit, formula, starts

X = np.geomspace(0.05, 25, 30)
ORAL = "4*ka/(V*(ka-ke))*(exp(-ke*x)-exp(-ka*x))"


def readings(text, truth, seed=0, x=X):
    curve = evaluate(text.replace("^", "**"), x=x, **truth)
    return curve + 0.002 * np.ptp(curve) * np.random.default_rng(seed).standard_normal(len(x))


def values(reply):
    return {name: parameter["value"] for name, parameter in reply["parameters"].items()}


#: Each formula with the values that the rule prefers, and whether other values mean something else.
PREFERRED = [
    (ORAL, {"ka": 1.5, "ke": 0.1, "V": 0.5}, True),
    ("ka*ke/(C*(ka-ke))*(exp(-ke*x)-exp(-ka*x))", {"ka": 1.5, "ke": 0.1, "C": 0.04}, True),
    ("F*k1/(k1-k2)*(exp(-k2*x)-exp(-k1*x))", {"F": 7, "k1": 0.2, "k2": 2}, True),
    ("a+(b-a)/(1+9*(x/c)^h)", {"a": 1, "b": 8, "c": 4, "h": 2}, True),
    (
        "bottom+(top-bottom)/(1+9*(x/ec90)^hill)",
        {"bottom": 1, "top": 8, "ec90": 4, "hill": 2},
        False,
    ),
    ("Ymin+(YMAX-Ymin)/(1+(c/x)^h)", {"Ymin": 1, "YMAX": 8, "c": 2, "h": -1.5}, False),
    ("a*exp(-p*x)+b*exp(-q*x)", {"a": 1, "p": 3, "b": 5, "q": 0.2}, False),
    ("a*exp(-k2*x)+b*exp(-k1*x)", {"a": 1, "k2": 3, "b": 5, "k1": 0.2}, False),
    ("a*exp(kSlow*x)+b*exp(kFast*x)", {"a": 1, "kSlow": -0.2, "b": 5, "kFast": -3}, False),
    ("a*exp(-x/t_fast)+b*exp(-x/t_slow)", {"a": 1, "t_fast": 0.3, "b": 5, "t_slow": 5}, False),
    ("slow*exp(-p*x)+fast*exp(-q*x)", {"slow": 1, "p": 0.2, "fast": 5, "q": 3}, False),
    ("A*(f*exp(-p*x)+(1-f)*exp(-q*x))", {"A": 5, "f": 0.3, "p": 3, "q": 0.2}, False),
    ("A*(exp(-p*x)-exp(-q*x))", {"A": 5, "p": 0.2, "q": 3}, False),
    ("A*(1-exp(-p*x))*(1-exp(-q*x))", {"A": 5, "p": 3, "q": 0.2}, False),
    ("a/(1+exp(-k*(x-m)))+c", {"a": -5, "k": 0.8, "m": 6, "c": 7}, False),
    ("a*sin(w*x+p)", {"a": 2, "w": 0.4, "p": -2}, False),
    ("x/(V*(K+x))*exp(-(x/s)^2)", {"V": 2, "K": 0.5, "s": 12}, False),
]


@pytest.mark.parametrize(("text", "truth", "is_ambiguous"), PREFERRED)
def test_like_data_sets_get_the_branch_that_the_rule_prefers(client, text, truth, is_ambiguous):
    datasets = [{"y": readings(text, truth, seed)} for seed in range(6)]
    reply = answer(client, "/v1/fit/batch", x=X, datasets=datasets, model=formula(text))
    for member in reply["results"]:
        assert values(member["fit"]) == pytest.approx(truth, rel=0.1)
        assert codes(member["fit"]) == ["ambiguous"] * is_ambiguous
        assert len(member["fit"].get("alternatives", [])) == is_ambiguous
        for other in member["fit"].get("alternatives", []):
            assert other != pytest.approx(values(member["fit"]), rel=0.1)
            curve = evaluate(text.replace("^", "**"), x=X, **other)
            np.testing.assert_allclose(curve, evaluate(member["fit"]["equation"], x=X), rtol=1e-8)


@pytest.mark.parametrize(
    ("text", "value", "other"),
    [
        ("a*exp(-x/((k-1)*(k-2)))", 4, lambda k: 3 - k),
        ("a*exp(-x*k*(1-k))", 0.8, lambda k: 1 - k),
        ("a*exp(-x/(k+1/k))", 5, lambda k: 1 / k),
        ("a*exp(-x/(k-50)^2)", 52, lambda k: 100 - k),
        ("a*x/(abs(k-1)+x)", 4, lambda k: 2 - k),
    ],
)
def test_a_second_value_of_one_parameter_is_an_alternative(client, text, value, other):
    request = {"x": X, "y": readings(text, {"a": 5, "k": value}), "model": formula(text)}
    reply = fit(client, **request)
    found = values(reply)
    assert codes(reply) == ["ambiguous"]
    assert reply["alternatives"] == [pytest.approx({"a": found["a"], "k": other(found["k"])})]
    between = (value + other(value)) / 2
    assert codes(fit(client, **request, parameters={"k": {"min": between}})) == []


def test_a_start_overrides_the_rule(client):
    y = readings(ORAL, {"ka": 1.5, "ke": 0.1, "V": 0.5})
    for given in (starts(ka=0.1, ke=1, V=0.03), starts(ka=0.1), starts(V=0.03)):
        reply = fit(client, X, y, model=formula(ORAL), parameters=given)
        assert values(reply) == pytest.approx({"ka": 0.1, "ke": 1.5, "V": 0.5 / 15}, rel=0.05)
        assert reply["alternatives"] == [pytest.approx({"ka": 1.5, "ke": 0.1, "V": 0.5}, rel=0.05)]


@pytest.mark.parametrize("rule", [{"V": {"fixed": 0.5}}, {"ke": {"max": 1}}, {"V": {"min": 0.2}}])
def test_a_bound_that_rules_out_the_other_fit_ends_the_warning(client, rule):
    y = readings(ORAL, {"ka": 1.5, "ke": 0.1, "V": 0.5})
    reply = fit(client, X, y, model=formula(ORAL), parameters=rule)
    assert (codes(reply), "alternatives" in reply) == ([], False)


@pytest.mark.parametrize(("rows", "loss"), [(5_000, "l2"), (60, "huber"), (60, "l1")])
def test_the_rule_holds_on_large_data_and_under_other_losses(client, rows, loss):
    x, truth = np.linspace(0, 25, rows), {"ka": 1.5, "ke": 0.1, "V": 0.5}
    reply = fit(client, x, readings(ORAL, truth, x=x), model=formula(ORAL), loss=loss)
    assert values(reply) == pytest.approx(truth, rel=0.05)
    assert reply["alternatives"][0]["ke"] == pytest.approx(values(reply)["ka"])


def test_typed_peaks_come_in_order_with_positive_widths(client):
    x, centres = np.linspace(0, 60, 240), [8, 17, 24, 36, 41, 52]
    text = "+".join(f"h{k}*exp(-((x-m{k})/w{k})^2)" for k in range(6))
    truth = {f"m{k}": centre for k, centre in enumerate(centres)}
    truth |= {f"h{k}": 1 + 5 * k % 4 for k in range(6)} | {
        f"w{k}": 2.5 - k % 3 / 2 for k in range(6)
    }
    reply = fit(client, x, readings(text, truth, x=x), model=formula(text))
    assert values(reply) == pytest.approx(truth, rel=0.02)
    assert codes(reply) == []
