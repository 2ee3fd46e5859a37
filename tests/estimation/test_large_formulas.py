"""Formulas as large as the limits allow keep to the deadline. Work is counted, and never timed."""

import numpy as np
import pytest

from fitd.estimation.curves import moves, symmetry
from fitd.estimation.curves.passes import Passes
from fitd.estimation.curves.search import Search
from fitd.formula.binding import bind
from fitd.runtime.budget import GRACE_SECONDS, Deadline
from fitd.runtime.errors import OutOfTimeError
from fitd.solvers.nonlinear import stacked
from fitd.solvers.nonlinear.jacobian import Stack, unconstrained
from fitd.solvers.solution import Control
from tests.support.fits import fit, refusal, starts

X = np.linspace(0, 100, 120)
Y = 5 + np.random.default_rng(0).normal(size=len(X))


def sum_of(term, count):
    return "+".join(term.replace("#", str(k)) for k in range(count))


def counted(monkeypatch, owner, name, before=lambda *arguments: None):
    calls, original = [], getattr(owner, name)

    def call(*arguments):
        calls.append(arguments)
        before(*arguments)
        return original(*arguments)

    monkeypatch.setattr(owner, name, call)
    return calls


def stack_for(formula, fits):
    size, ones = len(formula.names), np.ones((fits, len(X)))
    x, units = (ones * X)[:, :, None].copy(), np.ones((fits, 2))
    return Stack(formula.program, x, ones * Y, ones, units, unconstrained(size, fits))


def test_sorting_like_terms_ends_at_the_deadline(monkeypatch):
    formula, deadline = bind(sum_of("exp(-k#*x)", 12), ("x",)), Deadline()
    stack, rates = stack_for(formula, 1), np.geomspace(1, 0.01, 12)[None]
    ordered = symmetry.preferred_form(formula, stack, rates, None, deadline)
    assert ordered == pytest.approx(rates[:, ::-1])
    steps = counted(monkeypatch, symmetry, "follow", lambda *_: deadline.cancel())
    symmetry.preferred_form(formula, stack, rates, None, deadline)
    assert len(steps) == 1


def test_very_many_like_terms_are_still_sorted():
    formula = bind(sum_of("sin(k#*x)", 40), ("x",))
    rates = np.linspace(0.1, 2, 40)
    mixed = rates[np.r_[39, 1:39, 0]][None]
    ordered = symmetry.preferred_form(formula, stack_for(formula, 1), mixed, None, Deadline())
    assert ordered[0] == pytest.approx(rates)


def test_symmetries_that_were_cut_short_are_sought_again(monkeypatch):
    formula, deadline = bind(sum_of("exp(-q#*x)", 3), ("x",)), Deadline()
    trials = counted(monkeypatch, moves, "follow", lambda *_: deadline.cancel())
    assert (moves.symmetries(formula, (), deadline), len(trials)) == ((), 1)
    assert len(moves.symmetries(formula, (), Deadline())) == 3


def test_steps_are_not_placed_after_the_deadline(client, monkeypatch):
    counted(monkeypatch, Search, "run", lambda search, _: search.control.deadline.restart(0))
    passes = counted(monkeypatch, Passes, "remember")
    x = np.linspace(0, 100, 2400)
    reply = fit(client, x, Y.repeat(20), model=sum_of("where(x<t#,a#,0)", 20))
    assert reply["stop_reason"] == "time_limit"
    assert len(passes) < 20


def test_a_tall_stack_is_given_up_once_the_grace_is_over(monkeypatch):
    formula, deadline = bind(sum_of("exp(-k#*x)", 99), ("x",)), Deadline()
    calls = counted(
        monkeypatch, stacked, "minimise_stack", lambda *_: deadline.restart(-GRACE_SECONDS)
    )
    arguments = stack_for(formula, 1000), np.ones((1000, 1, 99)), formula.linear
    with pytest.raises(OutOfTimeError):
        stacked.minimise(*arguments, Control(deadline, 0))
    assert sum(len(x) for _, x, *_ in calls) < 100


def test_derived_formulas_are_bounded_together(client):
    long = "*".join(f"sin(a+{k})" for k in range(150))
    derived = {"long": long} | {f"d{k}": f"long+{k}" for k in range(99)}
    request = {"x": X, "y": Y, "model": "a*x", "parameters": starts(a=1), "derived": derived}
    assert "Ask for fewer" in refusal(client, **request)
