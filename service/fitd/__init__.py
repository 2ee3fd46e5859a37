"""fitd: curve fitting that is right in any units, and needs no start values.

    fit = fitd.fit(dose, response, model="four_pl")

`fit`, `fit_batch`, `compare` and `load` work in this process. A `Client` has the same calls, and
sends them to a service.
"""

import importlib
from typing import TYPE_CHECKING

__version__ = "0.1.0"
__all__ = [
    "Batch",
    "Client",
    "Comparison",
    "Fit",
    "FitError",
    "Model",
    "compare",
    "fit",
    "fit_batch",
    "load",
]

if TYPE_CHECKING:
    from fitd.python.client import Client
    from fitd.python.public import (
        Batch,
        Comparison,
        Fit,
        FitError,
        Model,
        compare,
        fit,
        fit_batch,
        load,
    )
else:

    def __getattr__(name: str) -> object:
        """Load a name at its first use, so that importing fitd or one of its parts is quick."""
        if name not in __all__:
            raise AttributeError(f"module 'fitd' has no attribute {name!r}")
        module = "fitd.python.client" if name == "Client" else "fitd.python.public"
        found = globals()[name] = getattr(importlib.import_module(module), name)
        return found

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
