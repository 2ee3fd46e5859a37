"""Predict, compare and plot have no peer, so show how their cost grows."""

import numpy as np
import orjson

from benchmarks.clients import dumps, fitd_service, poster
from benchmarks.race import Side
from benchmarks.samples import dose_responses
from benchmarks.tables import cost, figure, heading, line


def _requests(run, server, points):
    x, (y,), (truth,) = dose_responses(run.random(), 1, points)
    fit = {"x": x, "y": y, "model": "four_pl"}
    reply = poster(server, "/v1/fit", dumps({**fit, "include": ["fitted_model"]}))()
    stored = {"fitted_model": orjson.loads(reply)["fitted_model"]}
    readings = truth[0] + (truth[1] - truth[0]) * np.linspace(0.1, 0.9, points)
    return {
        "Predict y": ("/v1/predict", {**stored, "x": x}),
        "Predict x from y": ("/v1/predict", {**stored, "y": readings}),
        "Compare the default models": ("/v1/compare", {"x": x, "y": y}),
        "Plot as SVG": ("/v1/plot", fit),
        "Plot as PNG": ("/v1/plot?format=png", fit),
    }


def growth(run):
    sizes = max(run.size(100), 16), max(run.size(10_000), 1600)
    columns = (f"{size:,} points" for size in sizes)
    heading("Growth", "Work on a dose-response curve, through HTTP", *columns, "Growth")
    with fitd_service() as server:
        few, many = (_requests(run, server, size) for size in sizes)
        for work in few:
            posts = (poster(server, path, dumps(body)) for path, body in (few[work], many[work]))
            times = [min(Side(work, post).turn(0.1)[1] for _ in range(3)) for post in posts]
            line(work, *map(cost, times), f"{figure(times[1] / times[0])}×")
