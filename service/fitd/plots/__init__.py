"""Fits as pictures. Matplotlib takes half a second to load, which only those who plot pay."""

from collections.abc import Sequence
from typing import Any

from fitd.inference.fit import Fit
from fitd.jobs.tables import Job
from fitd.plots.query import DEFAULT_WIDTH, PlotQuery
from fitd.plots.scene import scene_of
from fitd.runtime.attempts import only
from fitd.runtime.budget import Budget
from fitd.runtime.errors import FitError, TooLargeError

#: More curves than this cannot be told apart by their colours.
MOST_OVERLAID = 8
#: A plate of 384 wells, and a few controls.
MOST_DRAWN = 400


def plot(fit: Fit, query: PlotQuery) -> bytes:
    """The picture of a fit to data in memory."""
    from fitd.plots.drawing import draw

    return draw(scene_of([(None, fit)], query), query.format, query.width or DEFAULT_WIDTH)


def plot_batch(fits: Sequence[tuple[object, Fit | FitError]], query: PlotQuery) -> bytes:
    """The picture of these fits, by their ids: overlaid if they are few, or else in a grid."""
    from fitd.plots.grid import draw_grid
    from fitd.plots.overlay import draw_overlay

    scene = scene_of(fits, query)
    if len(fits) <= MOST_OVERLAID:
        return draw_overlay(scene, query.format, query.width or DEFAULT_WIDTH)
    return draw_grid(scene, query.format, query.width)


def plot_job(
    job: Job, budget: Budget, query: PlotQuery, member: int | None = None
) -> tuple[Any, bytes]:
    """Run a job, and give its reply and its picture: of only one `member`, if that is given."""
    query = query.model_copy(update={"y_name": query.y_name or job.y_name})
    check_count(job, member)
    reply, found = job.run_keeping_fits(budget)
    if member is not None and not isinstance(found, Fit):
        found = only([found[member][1]])
    return reply, plot(found, query) if isinstance(found, Fit) else plot_batch(found, query)


def check_count(job: Job, member: int | None = None) -> None:
    if member is None and isinstance(job.data, list) and len(job.data) > MOST_DRAWN:
        raise TooLargeError(
            f"A picture holds at most {MOST_DRAWN} fits, and the batch has {len(job.data):,}. "
            "Draw some of them at a time."
        )
