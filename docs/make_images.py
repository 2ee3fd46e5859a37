"""Make the pictures in docs/images from a real server. Run `python -m docs.make_images`."""

import json
from pathlib import Path

import httpx
import numpy as np
from matplotlib import rcParams
from matplotlib.figure import Figure

from tests.support.browser import chromium, press, settle
from tests.support.serving import serving

IMAGES = Path(__file__).parent / "images"
EXAMPLES = Path(__file__).parents[1] / "examples"
#: By example file, the options and the other fields that draw its job in jobs.md.
JOBS = {
    "plate": ({"model": "four_pl"}, {"group_by": "Compound"}),
    "decay": ({"model": "initial*exp(-k*Seconds)+background", "loss": "poisson"}, {}),
    "spectrum": ({"model": "peaks"}, {}),
    "sensor": ({"model": "spline", "sigma": 0.0004}, {}),
}
BLUE, GREEN, RED, GREY = "#2b5c9e", "#13805b", "#d1362f", "#94a3b8"


def fit(client, x, y, grid, **options):
    body = {"x": x.tolist(), "y": y.tolist(), "predict": {"x": grid.tolist()}, **options}
    reply = client.post("/v1/fit", json=body).raise_for_status().json()
    return reply, np.array(reply["predictions"]["y"])


def norms(client):
    x = np.arange(1.0, 16.0)
    y = 2 + 0.5 * x + np.random.default_rng(1).normal(0, 0.25, len(x))
    y[12] -= 7
    figure = Figure(figsize=(7.5, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(x, y, "o", color="#0f172a", markersize=5, zorder=3)
    axes.annotate("  outlier", (x[12], y[12]), va="center")
    for loss, colour in (("l1", GREEN), ("l2", BLUE), ("linf", RED)):
        reply, line = fit(client, x, y, x, loss=loss)
        axes.plot(x, line, color=colour, label=f"{loss}: slope {reply['coefficients'][1]:.2f}")
    axes.set(xlabel="x", ylabel="y")
    axes.legend(frameon=False)
    figure.savefig(IMAGES / "norms.png")


def overfitting(client):
    x, grid = np.linspace(0, 1, 11), np.linspace(0, 1, 300)
    y = np.sin(2 * np.pi * x) + np.random.default_rng(2).normal(0, 0.25, len(x))
    truth = np.sin(2 * np.pi * grid)
    ninth = {"type": "polynomial", "degree": 9}
    panels = {
        "Degree 1: under-fitted": {"model": "linear"},
        "Degree 9: over-fitted": {"model": ninth},
        "Degree 9, automatic ridge: λ = {lambda:.2g}": {"model": ninth, "penalty": "ridge"},
        "Automatic degree: {degree}": {"model": "polynomial"},
    }
    figure = Figure(figsize=(7.5, 5.4), layout="constrained")
    grid_of_axes = figure.subplots(2, 2, sharex=True, sharey=True)
    for axes, (title, options) in zip(grid_of_axes.flat, panels.items(), strict=True):
        reply, curve = fit(client, x, y, grid, **options)
        error = np.sqrt(np.mean((curve - truth) ** 2))
        axes.plot(grid, truth, "--", color=GREY, label="sin(2πx)")
        axes.plot(grid, curve, color=BLUE, label=f"fit, RMS error {error:.2f}")
        axes.plot(x, y, "o", color="#0f172a", markersize=4)
        axes.set(title=title.format(**reply.get("selection", {})), ylim=(-1.9, 1.9))
        axes.legend(frameon=False)
    figure.savefig(IMAGES / "overfitting.png")


def jobs(client):
    for name, (options, fields) in JOBS.items():
        reply = client.post(
            "/v1/plot/file?format=png",
            files={"file": (EXAMPLES / f"{name}.csv").read_bytes()},
            data={"options": json.dumps(options), **fields},
            timeout=60,
        )
        (IMAGES / f"{name}.png").write_bytes(reply.raise_for_status().content)


def screenshot(url):
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1240, "height": 1000})
        page.goto(url)
        settle(page)
        press(page, "An assay")
        page.get_by_text("Examples", exact=True).click()
        page.mouse.move(0, 0)
        page.screenshot(path=IMAGES / "page.png", animations="disabled")


if __name__ == "__main__":
    rcParams.update({"axes.spines.top": False, "axes.spines.right": False, "savefig.dpi": 120})
    rcParams["axes.titlesize"] = 10
    with serving() as url, httpx.Client(base_url=url, trust_env=False) as client:
        norms(client)
        overfitting(client)
        jobs(client)
        screenshot(url)
