"""The row that fits a spectrum in process."""

from functools import partial

import lmfit
import numpy as np

from benchmarks.race import agree, in_process, race, threaded

_COUNT = 10


def _lorentzians(values, x):
    heights, centres, widths = np.reshape(values[:-2], (-1, 3)).T[:, :, None]
    peaks = heights / (1 + (2 / widths * (x - centres)) ** 2)
    return peaks.sum(axis=0) + values[-2] + values[-1] * x


def _by_function(x, y, truth):
    """All the peaks in one NumPy expression, which is lmfit at its quickest."""
    start = lmfit.create_params(**{f"p{k}": value for k, value in enumerate(truth)})

    def residuals(params):
        return _lorentzians([own.value for own in params.values()], x) - y

    return partial(lmfit.minimize, residuals, start)


def _by_models(x, y, truth):
    """A sum of lmfit's own models, as its manual builds a spectrum."""
    model = lmfit.models.LinearModel()
    values = {"intercept": truth[-2], "slope": truth[-1]}
    for k, (height, centre, width) in enumerate(truth[:-2].reshape(-1, 3)):
        model += lmfit.models.LorentzianModel(prefix=f"p{k}_")
        own = {"amplitude": height * width * np.pi / 2, "center": centre, "sigma": width / 2}
        values |= {f"p{k}_{name}": value for name, value in own.items()}
    return partial(model.fit, y, model.make_params(**values), x=x)


def peaks(run):
    random, x = run.random(), np.linspace(0, 100, max(run.size(900), 200))
    centres = np.linspace(8, 92, _COUNT) + random.uniform(-2, 2, _COUNT)
    table = np.column_stack(
        [random.uniform(2, 10, _COUNT), centres, random.uniform(1.5, 4, _COUNT)]
    )
    truth = np.append(table, [1, 0.01])
    y = _lorentzians(truth, x) + 0.05 * random.standard_normal(len(x))
    ours = in_process(x, y, model={"type": "peaks", "shape": "lorentzian", "count": _COUNT})
    for name, peer in {"lmfit's models": _by_models, "lmfit.minimize": _by_function}.items():
        yield race(
            f"{_COUNT} Lorentzians on {len(x):,} points",
            2,
            ours,
            threaded({name: peer(x, y, truth)}),
            lambda fit, theirs: agree(fit.statistics.rss, theirs.chisqr, 1e-6),
        )
