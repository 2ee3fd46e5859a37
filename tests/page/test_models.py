"""The controls of a fit, which must agree with its result."""

import json

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.page.samples import LINE, SQUARES
from tests.support.browser import (
    change,
    control,
    download,
    downloaded_rows,
    paste,
    press,
    set_roles,
    settle,
    shown_table,
    unfolded,
    values,
)


def cells(**columns):
    rows = zip(*columns.values(), strict=True)
    return ",".join(columns) + "\n" + "".join(",".join(map(str, row)) + "\n" for row in rows)


def reply(page):
    return json.loads(download(page, "reply.json"))


def test_a_pressed_model_gives_that_rows_fit(page):
    change(page, {"model.type": "logistic"})
    press(page, "Set starts")
    page.get_by_label("Fixed of").first.fill("1")
    change(page, {"penalty.type": "ridge", "penalty.lambda": "5", "loss.type": "huber"})
    change(page, {"model.type": "compare"})
    ranking = {own["model"]["type"]: own["fit"] for own in reply(page)["ranking"]}
    assert len(shown_table(page, "ranking")) > 5
    page.get_by_role("button", name="logistic", exact=True).press("Enter")
    settle(page)
    assert reply(page)["coefficients"] == ranking["logistic"]["coefficients"]
    assert control(page, "penalty.type").input_value() == ""
    expect(page.locator("#comparison")).to_be_hidden()


def test_an_automatic_choice_is_shown_even_in_the_field_that_has_the_focus(page):
    press(page, "A noisy sine")
    change(page, {"model.type": "linear"})
    page.locator("#model").press("ArrowDown")
    page.keyboard.press("Tab")
    settle(page)
    degree = control(page, "model.degree")
    expect(degree).to_be_focused()
    assert int(degree.input_value()) == len(values(page)) - 1 > 2
    page.keyboard.type("8")
    page.get_by_label("Degree slider").press("ArrowRight")
    settle(page)
    assert len(values(page)) == 10

    control(page, "penalty.type").press("ArrowDown")
    page.keyboard.press("Tab")
    settle(page)
    strength = control(page, "penalty.lambda")
    chosen = reply(page)["selection"]["lambda"]
    assert float(strength.input_value()) == pytest.approx(chosen, rel=0.01)
    strength.press("ArrowUp")
    assert float(strength.input_value()) == pytest.approx(2 * chosen, rel=0.01)
    expect(page.get_by_label("Automatic λ")).not_to_be_checked()
    loose = values(page)["x"]
    page.get_by_label("λ slider").press("End")
    settle(page)
    assert abs(values(page)["x"]) < abs(loose) / 2
    page.get_by_label("Automatic λ").check()
    settle(page)
    assert float(strength.input_value()) == pytest.approx(chosen, rel=0.01)


def drag(page, label, share):
    """With the mouse, from a slider's middle to this share of its length."""
    slider = page.get_by_label(label)
    slider.hover()
    box = slider.bounding_box()
    page.mouse.down()
    page.mouse.move(box["x"] + share * box["width"], box["y"] + box["height"] / 2, steps=3)
    page.mouse.up()
    settle(page)
    return float(slider.input_value())


def test_dragging_a_slider_sets_the_fit_and_auto_takes_it_back(page):
    press(page, "A noisy sine")
    change(page, {"model.type": "polynomial"})
    degree = drag(page, "Degree slider", 0.2)
    assert len(values(page)) == degree + 1 == int(control(page, "model.degree").input_value()) + 1

    change(page, {"model.type": "spline"})
    chosen = reply(page)
    power = drag(page, "Smoothing slider", 0.9)
    smoothing = float(control(page, "model.smoothing").input_value())
    assert smoothing == pytest.approx(10**power, rel=0.05)
    assert reply(page)["residual_norms"]["l2"] > 1.5 * chosen["residual_norms"]["l2"]
    page.get_by_label("Automatic smoothing").check()
    settle(page)
    assert reply(page) == chosen


def test_the_losses_are_those_that_the_service_lists(page, client):
    listed = [loss["title"] for loss in client.get("/v1/models").json()["losses"]]
    assert control(page, "loss.type").locator("option").all_inner_texts() == listed
    for loss, fields in (("bisquare", 1), ("l1", 0)):
        change(page, {"loss.type": loss})
        expect(page.locator("[name='loss.tuning']:not([hidden] *)")).to_have_count(fields)


def test_gradient_descent_converges_at_the_advised_rate_and_is_charted(page):
    paste(page, LINE.replace("7", "7.5"))
    expect(page.locator("#convergence")).to_be_hidden()
    change(page, {"method.type": "gradient_descent", "method.learning_rate": "10"})
    expect(control(page, "method.learning_rate")).to_have_attribute("aria-invalid", "true")
    press(page, "Apply")
    assert 0 < float(control(page, "method.learning_rate").input_value()) < 1
    expect(page.locator("#status")).to_contain_text("Converged")
    assert values(page) == pytest.approx({"intercept": 1, "Time": 2.05}, rel=1e-3)

    change(page, {"method.max_iterations": "20"})
    page.get_by_text("Convergence", exact=True).click()
    expect(page.locator("#history text").last).to_have_text("Above the lowest")
    assert {"0", "20", "Iteration"} <= set(page.locator("#history text").all_text_contents())
    press(page, "Apply “Method: Automatic”")
    expect(page.locator("#status")).to_contain_text("Solved")


def test_more_options_cannot_repeat_a_key_or_overrule_a_control(page):
    for text, cause in (
        ('{"parameters": {"bottom": {"fixed": 0}}, "parameters": {}}', "more than once"),
        ('{"loss": "l1"}', "more than once"),
        ('{"level": 1}', "level"),
        ("{“include”: []}", "JSON"),
    ):
        change(page, {"options": text})
        expect(page.locator("#failure")).to_contain_text(cause)
        expect(page.locator("#picture")).to_have_attribute("inert", "")
    change(page, {"options": "", "loss.type": "quantile", "loss.tau": "2"})
    expect(page.locator("#failure")).to_contain_text("Quantile τ should be less than 1")
    change(page, {"loss.type": "l2", "options": '{"include": ["covariance"]}'})
    assert len(reply(page)["covariance"]) == 4


def test_the_parameters_table_holds_starts_bounds_and_fixed_values(page):
    press(page, "Set starts")
    page.get_by_label("Max of hill").fill("1,2")
    page.get_by_label("Start of ec50").fill("1")
    page.get_by_label("Fixed of bottom").press("2")
    settle(page)
    page.keyboard.type(".5")
    settle(page)
    assert (values(page)["bottom"], values(page)["hill"]) == (2.5, 1.2)
    press(page, "No max for hill")
    assert values(page)["hill"] > 1.2
    page.get_by_label("Min of top").fill("1,500")
    settle(page)
    expect(page.locator("#failure")).to_contain_text("Min of top needs a number")
    press(page, "Show where")
    expect(page.get_by_label("Min of top")).to_be_focused()
    press(page, "Clear starts")
    assert values(page)["bottom"] != 2.5

    press(page, "Hide starts")
    change(page, {"range.1": "0.3"})
    press(page, "Fix or bound a parameter")
    expect(page.get_by_label("Start of bottom")).to_be_focused()


def test_a_formulas_parameters_are_listed_though_it_fails(page):
    paste(page, SQUARES, {"model.type": "formula", "model.formula": "k*t^2 + log(c-1-c)"})
    expect(page.locator("#failure .error")).to_be_visible()
    press(page, "Set starts")
    page.get_by_label("Fixed of c").fill("3")
    # The rule goes with its parameter.
    change(page, {"model.formula": "k*t^2"})
    assert values(page) == pytest.approx({"k": 1}, abs=0.01)
    assert len(page.inner_text("#equation")) < 20
    press(page, "Copy with all digits")
    assert page.evaluate("() => navigator.clipboard.readText()") == reply(page)["equation"]


T = np.arange(1.0, 13.0)
Y = np.array([3, 5, 8, 7, 12, 11, 17, 15, 22, 19, 27, 24])
RIDGE = {"penalty.type": "ridge", "penalty.lambda": "2", "penalty.standardize": False}
NET = {"penalty.type": "elastic_net", "penalty.l1_ratio": "0.2"}
DESCENT = {"type": "gradient_descent", "tolerance": 0.01, "initial": "random", "seed": 4}
#: Controls, and the request that they stand for.
SETTINGS = [
    ({"weights": "1/y^2", "range.0": "2"}, {"weights": "1/y^2", "range": [2, None]}),
    (
        {"sigma": "2", "x_sigma": "0.3", "range.1": "9", "intervals": "wald", "confidence": "99"},
        {"sigma": 2, "x_sigma": 0.3, "range": [None, 9], "intervals": "wald", "confidence": 0.99},
    ),
    ({"loss.type": "poisson"}, {"loss": "poisson"}),
    ({"loss.type": "binomial", "trials": "40"}, {"loss": "binomial", "trials": 40}),
    ({"loss.type": "quantile", "loss.tau": "0.8"}, {"loss": {"type": "quantile", "tau": 0.8}}),
    (
        {"loss.type": "huber", "loss.tuning": "1", "loss.scale": "0.5"},
        {"loss": {"type": "huber", "tuning": 1, "scale": 0.5}},
    ),
    (
        {**RIDGE, "penalty.penalize_intercept": True},
        {"penalty": {"type": "ridge", "lambda": 2, "penalize_intercept": True}},
    ),
    (
        {**NET, "penalty.folds": "3", "penalty.seed": "5"},
        {"penalty": {"type": "elastic_net", "l1_ratio": 0.2, "folds": 3, "seed": 5}},
    ),
    (
        {f"method.{key}": str(value) for key, value in {**DESCENT, "batch_size": 4}.items()},
        {"method": {**DESCENT, "batch_size": 4}},
    ),
    (
        {"model.type": "polynomial", "model.max_degree": "2", "standard_errors": "hc3"},
        {"model": {"type": "polynomial", "max_degree": 2}, "standard_errors": "hc3"},
    ),
    (
        {"model.type": "spline", "model.smoothing": "0.01", "model.monotone": "increasing"},
        {"model": {"type": "spline", "smoothing": 0.01, "monotone": "increasing"}},
    ),
]


def test_each_control_gives_the_fit_of_its_field(page, client):
    paste(page, cells(t=T, y=Y))
    for fields, options in SETTINGS:
        change(page, fields)
        body = {"x": {"t": T.tolist()}, "y": Y.tolist(), "include": ["history"], **options}
        expected = client.post("/v1/fit", json=body).raise_for_status().json()
        found = reply(page)
        assert found.pop("columns")["y"] == "y"
        # A file's warnings name rows in another way.
        assert {**found, "warnings": []} == {**expected, "warnings": []}, fields
        page.evaluate("""async () => {
            const {change, state} = await import("./static/state.js");
            change(() => (state.fields = {"model.type": "linear"}));
        }""")


def test_columns_can_be_weights_errors_in_x_or_trials(page):
    paste(page, cells(t=T, y=Y, a=30 + T, b=T / 50))
    set_roles(page, {2: "y", 3: "weights", 4: ""})
    assert values(page)["t"] == pytest.approx(np.polyfit(T, Y, 1, w=np.sqrt(30 + T))[0], rel=1e-5)
    set_roles(page, {3: "sigma", 4: "x_sigma"})
    assert reply(page)["columns"]["x_sigma"] == "b"
    set_roles(page, {3: "trials", 4: ""})
    press(page, "Apply")
    assert control(page, "loss.type").input_value() == "binomial"
    assert reply(page)["columns"]["trials"] == "a"


def test_the_spectrum_gives_its_peaks_and_their_areas(page):
    press(page, "A spectrum")
    assert control(page, "model.count").input_value() == "3"
    assert values(page)["center2"] == pytest.approx(540, abs=1)
    assert list(values(page, "derived")) == ["area1", "area2", "area3"]
    expect(page.locator("#derived")).to_be_visible()
    dip = {"model.count": "1", "model.direction": True}
    change(page, {**dip, "model.shape": "lorentzian", "model.background": "0"})
    assert list(values(page)) == ["height1", "center1", "fwhm1", "background0"]
    assert values(page)["height1"] < 0


def test_a_warning_has_a_button_that_applies_its_remedy(page):
    t = np.arange(30)
    paste(page, cells(t=t, y=2 * t + np.sin(t * t) / 10 + 9 * (t == 28)))
    expect(page.locator(".warning")).to_contain_text("Row 30")
    press(page, "Apply “Loss: Bisquare”")
    assert values(page)["t"] == pytest.approx(2, abs=0.01)
    expect(page.locator(".warning")).to_have_count(0)

    paste(page, cells(t=t, y=t * t + np.sin(t * t)), {"loss.type": "l2"})
    press(page, "Compare all models")
    expect(page.locator("#comparison")).to_be_visible()


def test_derived_quantities_and_readings(page):
    paste(page, LINE)
    press(page, "Add a formula")
    page.keyboard.type("root")
    page.keyboard.press("Tab")
    page.keyboard.type("-intercept/Time")
    change(page, {"predict.y": "4\n21"})
    assert values(page, "derived") == pytest.approx({"root": -0.5})
    assert values(page, "readings", "x") == pytest.approx({"4": 1.5, "21": 10})
    assert shown_table(page, "readings")["21"]["Note"] == "above the data"
    assert [row["status"] for row in downloaded_rows(page, "readings.csv")] == ["inside", "above"]
    press(page, "Remove quantity 1")
    change(page, {"find": "y", "predict.x": "2,5"})
    assert values(page, "readings", "y") == pytest.approx({"2.5": 6})
    expect(unfolded(page.locator("#derived"))).to_be_hidden()


def test_dates_and_narrow_intervals_keep_their_digits(page):
    paste(page, "Day,v\n" + "".join(f"2024-01-0{day},{day}\n" for day in range(1, 5)))
    change(page, {"predict.y": "2.5"})
    assert shown_table(page, "readings")["2.5"]["x"] == "2024-01-02 12:00:00"
    paste(page, cells(t=T, y=2020 + T + (-1) ** T / 1000))
    low, high = map(float, shown_table(page, "parameters")["intercept"]["95% interval"].split("to"))
    assert 2019.99 < low < 2020 < high < 2020.01


def test_an_equally_good_fit_is_a_button_away(page):
    y = 5 * (np.exp(-T / 9) - np.exp(-T)) + np.sin(T * T) / 100
    formula = "f*(exp(-ke*t)-exp(-ka*t))*ka/(ka-ke)"
    paste(page, cells(t=T, y=y), {"model.type": "formula", "model.formula": formula})
    first = values(page)
    press(page, "Show alternative 1")
    assert (values(page)["ka"], values(page)["ke"]) == pytest.approx((first["ke"], first["ka"]))


def test_a_late_reply_does_not_overwrite_a_newer_one(page):
    paste(page, SQUARES)
    # The first fit's reply arrives after the second's, as if it were too late to cancel it.
    page.evaluate("""() => {
        const fetchNow = window.fetch;
        window.fetch = async (path, options) => {
            window.fetch = fetchNow;
            const response = await fetchNow(path, { ...options, signal: null });
            await new Promise((resolve) => (window.release = resolve));
            return response;
        };
    }""")
    page.select_option("#model", "exponential")
    page.wait_for_function("() => Boolean(window.release)")
    change(page, {"model.type": "polynomial", "model.degree": "2"})
    page.evaluate("() => window.release()")
    page.wait_for_timeout(300)
    assert list(values(page)) == ["intercept", "t", "t^2"]
