"""Predict, compare, plot and some options have no peer, so show how their cost grows."""

import numpy as np
import orjson

from benchmarks.clients import dumps, fitd_service, poster
from benchmarks.race import Side
from benchmarks.samples import dose_responses
from benchmarks.stress_load import FEATURES
from benchmarks.tables import cost, figure, heading, line


def _requests(run, server, points):
    x, (y,), (truth,) = dose_responses(run.random(), 1, points)
    fit = {"x": x, "y": y, "model": "four_pl"}
    reply = poster(server, "/v1/fit", dumps({**fit, "include": ["fitted_model"]}))()
    stored = {"fitted_model": orjson.loads(reply)["fitted_model"]}
    readings = truth[0] + (truth[1] - truth[0]) * np.linspace(0.1, 0.9, points)
    features = {f"Fit: {name}": request(points) for name, request in FEATURES.items()}
    documents = {
        "Predict y": ("/v1/predict", {**stored, "x": x}),
        "Predict x from y": ("/v1/predict", {**stored, "y": readings}),
        "Compare the default models": ("/v1/compare", {"x": x, "y": y}),
        "Plot as SVG": ("/v1/plot", fit),
        "Plot as PNG": ("/v1/plot?format=png", fit),
    }
    bodies = {work: (path, dumps(document)) for work, (path, document) in documents.items()}
    return bodies | {work: (request.path, request.body) for work, request in features.items()}


def growth(run):
    sizes = max(run.size(100), 16), max(run.size(10_000), 1600)
    columns = (f"{size:,} points" for size in sizes)
    heading("Growth", "Work through HTTP", *columns, "Growth")
    with fitd_service() as server:
        few, many = (_requests(run, server, size) for size in sizes)
        for work in few:
            posts = (poster(server, path, body) for path, body in (few[work], many[work]))
            times = [min(Side(work, post).turn(0.1)[1] for _ in range(3)) for post in posts]
            line(work, *map(cost, times), f"{figure(times[1] / times[0])}×")
