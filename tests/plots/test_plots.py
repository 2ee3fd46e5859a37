"""Pictures of fits, read back from their SVG."""

import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from fitd import plots
from fitd.data.dataset import Columns, Dataset
from fitd.driver import fit_one
from fitd.plots.query import PlotQuery
from fitd.problem.spec import FitSpec
from fitd.runtime.budget import Budget
from tests.support.pictures import Picture

# Matplotlib warns of a glyph that it has to draw as a box.
pytestmark = pytest.mark.filterwarnings("error::UserWarning")

X = np.arange(1.0, 21.0)
NOISE = np.resize([0.3, -0.2, 0.1, -0.3, 0.2], 20)
LINE = {"x": X.tolist(), "y": (2 * X + NOISE).tolist()}


def test_shows_points_curve_band_residuals_and_the_outlier(client):
    y = 2 * X + NOISE
    y[7] += 15
    picture = Picture(client, {"x": {"Time": LINE["x"]}, "y": y.tolist()}, y_name="Level")
    assert len(picture.markers("data")) == len(picture.markers("residuals")) == 19
    (outlier,) = picture.markers("outlying-data")
    assert picture.markers("data")[6, 0] < outlier[0] < picture.markers("data")[7, 0]
    assert picture.part("band") is not None
    assert {"Time", "Level", "Residual", "Outlier", "95% confidence"} <= set(picture.texts)


@pytest.mark.parametrize(
    ("x", "unit"),
    [(X, 1), (X * 1e-12, 1e-12), (X * 1e200, 1e200), (X * 1e-300, 1e-300), (X + 1.7e12, 1e9)],
)
def test_the_curve_runs_through_exact_data_in_any_units(client, x, unit):
    body = {"x": x.tolist(), "y": (unit * 2 * X).tolist()}
    picture = Picture(client, body)
    points = picture.markers("data")
    assert np.interp(points[:, 0], *picture.curve().T) == pytest.approx(points[:, 1], abs=0.5)
    assert (np.ptp(points, axis=0) > 150).all()


def test_doses_are_on_a_log_axis_that_keeps_zero(client):
    dose = np.array([0, 0.001, 0.01, 0.1, 1, 10, 100])
    y = 100 * dose / (dose + 0.3) + NOISE[:7]
    picture = Picture(client, {"x": dose.tolist(), "y": y.tolist(), "model": "four_pl"})
    steps = np.diff(picture.markers("data")[:, 0])
    assert steps[1:] == pytest.approx([steps[1]] * 5, abs=0.01)
    assert steps[0] > 20
    assert "0 0.001 0.01 0.1 1 10 100" in " ".join(picture.texts)


def test_dates_are_on_a_date_axis(client):
    days = [f"2026-{month:02}-15" for month in range(1, 11)]
    assert "Jul" in Picture(client, {"x": days, "y": LINE["y"][:10]}).texts


def test_several_columns_give_observed_against_fitted(client):
    picture = Picture(client, {**LINE, "x": {"a": LINE["x"], "b": (X % 3).tolist()}}, y_name="Cost")
    assert {"Fitted Cost", "Observed = fitted"} <= set(picture.texts)


def test_rows_that_were_not_fitted_are_not_drawn(client):
    body = {**LINE, "x": [None, *X[1:]], "weights": [1] * 19 + [0], "missing": "drop"}
    picture = Picture(client, body)
    assert len(picture.markers("data")) == 18
    assert "Warning: rows dropped" in picture.texts


@pytest.mark.parametrize(
    "body",
    [
        {"x": [1, 2], "y": [0, 0]},
        {"x": [3, 3, 3], "y": [1, 2, 3]},
        {"x": ["0001-01-01", "5000-01-01", "9999-12-31"], "y": [1, 3, 2]},
        {**LINE, "sigma": [0.3] * 20},
        {**LINE, "loss": "l1"},
        {**LINE, "loss": "linf"},
        {**LINE, "loss": "bisquare"},
        {**LINE, "model": "polynomial", "penalty": "lasso"},
        {**LINE, "model": {"type": "formula", "formula": "a/(x-10.5) + b*sqrt(x-1)"}},
    ],
)
def test_awkward_fits_are_drawn(client, body):
    assert len(Picture(client, body).markers("data")) > 1


@pytest.mark.parametrize("name", ["<script>", "$x$", r"$\frac$", "温度", "Temp (°C)", "온도 --> &"])
def test_names_stay_text_and_have_glyphs(client, name):
    picture = Picture(client, {**LINE, "x": {name: LINE["x"]}}, y_name=name)
    assert picture.root.find("{*}title").text.startswith(f"{name} against {name}")
    assert picture.root.find(".//{*}script") is None
    # As mathematics, "$x$" would be one glyph.
    label = picture.part("matplotlib.axis_3").findall("{*}g")[-1]
    assert len(label.findall(".//{*}use")) == len(name)


def test_png_is_twice_the_width_asked_for(client):
    response = client.post("/v1/plot?format=png&width=400", json=LINE)
    assert response.headers["content-type"] == "image/png"
    assert Image.open(io.BytesIO(response.content)).width == 800


@pytest.mark.parametrize(("query", "named"), [("format=gif", "'png'"), ("width=99999", "1600")])
def test_a_bad_query_is_refused(client, query, named):
    response = client.post(f"/v1/plot?{query}", json=LINE)
    assert response.status_code == 422
    assert named in response.json()["detail"]


def test_a_million_points_make_a_small_picture():
    random = np.random.default_rng(0)
    x = random.uniform(size=1_000_000)
    data = Dataset(Columns(("x",), x[:, None]), x + random.standard_t(3, len(x)))
    assert len(plots.plot(fit_one(FitSpec(), data, Budget()), PlotQuery())) < 300_000


def test_pictures_drawn_at_once_are_the_same(client):
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda _: client.post("/v1/plot", json=LINE), range(4)))
    assert replies[0].status_code == 200
    assert len({reply.content for reply in replies}) == 1
