"""Pictures of batches and of uploads, and logarithmic axes."""

import numpy as np
import pytest

import fitd
from tests.support.pictures import Picture
from tests.support.sample_files import refused, text, upload

# Matplotlib warns of a glyph that it has to draw as a box, and of limits that it cannot use.
pytestmark = pytest.mark.filterwarnings("error::UserWarning")

X = [1, 2, 4, 8, 16]
Y = np.array([1.1, 1.9, 4.2, 7.9, 16.1])
PATH = "/v1/plot/batch"


def batch(count, scale=lambda index: 1 + index / 50, x=X):
    datasets = [{"id": f"_well {k}", "y": (scale(k) * Y).tolist()} for k in range(count - 1)]
    return {"x": x, "datasets": [*datasets, {"id": "$bad$", "y": [1]}]}


def test_a_few_fits_are_overlaid(client):
    picture = Picture(client, batch(3, lambda index: 1 + index), PATH)
    first, second = picture.markers("data-0"), picture.markers("data-1")
    assert (first[:, 0] == second[:, 0]).all() and (first[:, 1] > second[:, 1]).all()
    assert {"_well 0", "_well 1", "$bad$ (no fit)", "Residual"} <= set(picture.texts)


def test_a_plate_is_a_grid_of_twelve_by_eight(client):
    picture = Picture(client, batch(96), PATH)
    first_points = picture.markers("data")[:: len(X)]
    assert len(first_points) == len(picture.part("curves").findall("{*}path")) == 95
    assert len(np.unique(first_points[:, 0].round(1))) == 12
    assert {"_well 0", "_well 94", "$bad$", "no fit"} <= set(picture.texts)


@pytest.mark.parametrize("x", [X, [f"2024-01-{day:02}" for day in X], [1e9 + day for day in X]])
def test_panels_of_unlike_size_have_their_own_ranges(client, x):
    picture = Picture(client, batch(10, lambda index: 1e30**index, x), PATH, width=320)
    heights = np.ptp(picture.markers("data")[:, 1].reshape(9, -1), axis=1)
    assert heights.min() > 0.9 * heights.max()
    assert any("ranges differ" in line for line in picture.texts)


def test_a_batch_that_cannot_be_drawn(client):
    assert "no fit to draw" in refused(client.post(PATH, json=batch(1)))
    assert "at most 400" in refused(client.post(PATH, json=batch(401)), 413)


def test_an_upload_and_python_draw_what_the_request_does(client):
    content = "dose,a,b\n" + "".join(f"{x},{y},{2 * y}\n" for x, y in zip(X, Y, strict=True))
    datasets = [{"id": "a", "y": Y.tolist()}, {"id": "b", "y": (2 * Y).tolist()}]
    expected = client.post(PATH, json={"x": {"dose": X}, "datasets": datasets}).content
    assert upload(client, content, "/v1/plot/file", x="dose", y="*").content == expected
    assert fitd.fit_batch(x={"dose": X}, datasets=datasets).plot().content == expected
    assert b"Response against Dose" in upload(client, text(), "/v1/plot/file").content


@pytest.mark.parametrize("count", [None, 3, 12])
def test_log_scales_space_a_geometric_series_evenly(client, count):
    geometric = {"x": X, "y": [3**k for k in range(5)]}
    body = geometric if count is None else {"datasets": [geometric] * count}
    body = body | {"model": {"type": "formula", "formula": "a*x^b"}}
    picture = Picture(client, body, PATH if count else "/v1/plot", x_scale="log", y_scale="log")
    steps = np.diff(picture.markers("data-0" if count == 3 else "data")[:5], axis=0)
    assert steps == pytest.approx(np.tile(steps[0], (4, 1)), rel=1e-3)


def test_a_dose_axis_can_be_made_linear(client):
    body = {"x": [1, 2, 3, 4, 5, 6, 7], "y": [1, 2, 5, 10, 14, 16, 17], "model": "four_pl"}
    steps = np.diff(Picture(client, body, x_scale="linear").markers("data")[:, 0])
    assert steps == pytest.approx(steps[0], rel=1e-3)


def test_points_off_a_log_scale_are_counted(client):
    body = {"x": [100, 101, 102, 103], "y": [-1, 0, 1.1, 1.9]}
    picture = Picture(client, body, x_scale="log", y_scale="log")
    assert len(picture.markers("data")) == 2
    assert "Warning: 2 off the log scale" in picture.texts


@pytest.mark.parametrize(
    ("body", "query", "cause"),
    [
        ({"x": [1, 2, 3], "y": [-1, -2, -4]}, "y_scale=log", "No point is positive"),
        ({"x": [0, -1, -2], "y": [1, 2, 4]}, "x_scale=log", "No point is positive"),
        ({"x": ["2024-01-01", "2024-01-02"], "y": [1, 2]}, "x_scale=log", "Dates"),
        (
            {
                "x": [1, 2],
                "y": [1.7e308, 1.7e308],
                "parameters": {"intercept": {"fixed": -1.7e308}, "x": {"fixed": 0}},
            },
            "",
            "overflow",
        ),
    ],
)
def test_no_point_to_draw_is_a_refusal(client, body, query, cause):
    assert cause in refused(client.post(f"/v1/plot?{query}", json=body))
