"""What `import fitd` offers for work in this process."""

from fitd.python.calls import Calls
from fitd.python.local import IN_PROCESS
from fitd.python.results import Batch, Comparison, Fit, Model
from fitd.runtime.errors import FitError

__all__ = ["Batch", "Comparison", "Fit", "FitError", "Model", "compare", "fit", "fit_batch", "load"]

_CALLS = Calls(IN_PROCESS)

fit = _CALLS.fit
fit_batch = _CALLS.fit_batch
compare = _CALLS.compare
load = _CALLS.load
