"""The stock service: what a team would write in an afternoon."""

import numpy as np
from fastapi import FastAPI
from pydantic import BaseModel
from scipy.optimize import curve_fit

app = FastAPI()


class Line(BaseModel):
    x: list[float]
    y: list[float]


class Plane(BaseModel):
    x: list[list[float]]
    y: list[float]


class Curve(Line):
    start: list[float]


def four_pl(x, bottom, top, ec50, hill):
    return bottom + (top - bottom) / (1 + (ec50 / x) ** hill)


def _reply(coefficients, residuals):
    sizes = np.abs(residuals)
    norms = {"l1": sizes.sum(), "l2": np.sqrt(sizes @ sizes), "linf": sizes.max()}
    return {"coefficients": coefficients.tolist(), "residual_norms": norms}


def _least_squares(request):
    y = np.array(request.y)
    design = np.column_stack([np.ones(len(y)), np.array(request.x)])
    coefficients = np.linalg.lstsq(design, y)[0]
    return _reply(coefficients, y - design @ coefficients)


@app.post("/line")
def line(request: Line):
    return _least_squares(request)


@app.post("/plane")
def plane(request: Plane):
    return _least_squares(request)


@app.post("/curve")
def curve(request: Curve):
    x, y = np.array(request.x), np.array(request.y)
    coefficients = curve_fit(four_pl, x, y, request.start, check_finite=False)[0]
    return _reply(coefficients, y - four_pl(x, *coefficients))
