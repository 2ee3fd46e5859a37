"""The shapes that peaks can have, and the formula of a sum of them."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fitd.formula.binding import Formula, bind
from fitd.runtime.arrays import Floats

#: The first columns of a table of peaks, which has a row for each. Its shape's own follow.
HEIGHT, CENTRE = 0, 1

#: A Gaussian's full width at half maximum, in standard deviations.
FWHM_IN_SIGMAS = math.sqrt(8 * math.log(2))


@dataclass(frozen=True, eq=False)
class Shape:
    """In its formulas, # stands for the peak's number, and {offset} for x less its centre."""

    name: str
    #: The curve of a peak of height 1.
    profile: str
    #: The area under that.
    area: str
    #: Its parameters after the height and the centre: those in the units of x, then any share.
    widths: tuple[str, ...] = ("fwhm",)
    shares: tuple[str, ...] = ()
    #: Those parameters for a typical peak whose full width at half maximum is 1.
    typical: tuple[float, ...] = (1.0,)
    #: The least that a search lets the `widths` be, for such a peak.
    least_widths: tuple[float, ...] = (1.0,)
    #: The name of a like shape that is quicker to evaluate, if there is one.
    quicker: str | None = None
    #: The full width at half maximum, from the `widths`.
    fwhm_from: Callable[..., Floats] = np.asarray

    @property
    def parameters(self) -> tuple[str, ...]:
        return ("height", "center", *self.widths, *self.shares)

    @property
    def stand_in(self) -> "Shape":
        return SHAPES[self.quicker or self.name]

    @property
    def width_columns(self) -> slice:
        return slice(CENTRE + 1, CENTRE + 1 + len(self.widths))

    def fwhm(self, peaks: Floats) -> Floats:
        return self.fwhm_from(*peaks[:, self.width_columns].T)

    def typical_peaks(self, heights: Floats, centres: Floats, fwhm: Floats) -> Floats:
        peaks = np.empty((len(heights), len(self.parameters)))
        peaks[:, HEIGHT], peaks[:, CENTRE], peaks[:, CENTRE + 1 :] = heights, centres, self.typical
        peaks[:, self.width_columns] *= fwhm[:, None]
        return peaks


def _voigt_fwhm(sigma: Floats, gamma: Floats) -> Floats:
    """Olivero and Longbothum's (1977) approximation."""
    return 1.0692 * gamma + np.hypot(0.9308 * gamma, FWHM_IN_SIGMAS * sigma)


_GAUSSIAN, _GAUSSIAN_AREA = "exp(-4*log(2)*({offset}/fwhm#)**2)", "sqrt(pi/log(2))/2"
_LORENTZIAN, _LORENTZIAN_AREA = "(1+4*({offset}/fwhm#)**2)**-1", "pi/2"

SHAPES = {
    shape.name: shape
    for shape in (
        Shape("gaussian", _GAUSSIAN, f"fwhm#*{_GAUSSIAN_AREA}"),
        Shape("lorentzian", _LORENTZIAN, f"fwhm#*{_LORENTZIAN_AREA}"),
        Shape(
            "pseudo_voigt",
            f"(eta#*{_LORENTZIAN}+(1-eta#)*{_GAUSSIAN})",
            f"fwhm#*(eta#*{_LORENTZIAN_AREA}+(1-eta#)*{_GAUSSIAN_AREA})",
            shares=("eta",),
            typical=(1.0, 0.5),
        ),
        Shape(
            "voigt",
            "voigt({offset},sigma#,gamma#)/voigt(0,sigma#,gamma#)",
            "1/voigt(0,sigma#,gamma#)",
            widths=("sigma", "gamma"),
            typical=(0.3, 0.24),
            # At σ = 0 the curve has no slope by σ, so a solver could not leave.
            least_widths=(0.3, 0.0),
            quicker="pseudo_voigt",
            fwhm_from=_voigt_fwhm,
        ),
    )
}


def parameter_names(shape: Shape, count: int, terms: int) -> tuple[str, ...]:
    """Of so many peaks, on a background of so many terms."""
    peaks = (f"{name}{number}" for number in range(1, count + 1) for name in shape.parameters)
    return (*peaks, *(f"background{power}" for power in range(terms)))


@functools.lru_cache(256)
def spectrum_formula(shape: Shape, count: int, terms: int, origin: float = 0.0) -> Formula:
    """Where its x is measured from an `origin`, the centres still are measured from zero."""
    centre = f"(center#{-origin:+})" if origin else "center#"
    peak = f"height#*{shape.profile}".format(offset=f"(x-{centre})")
    parts = [peak.replace("#", str(number)) for number in range(1, count + 1)]
    powers = ["", "*x", *(f"*x**{power}" for power in range(2, terms))]
    parts += [f"background{power}{powers[power]}" for power in range(terms)]
    return bind(" + ".join(parts), ("x",), parameter_names(shape, count, terms))
