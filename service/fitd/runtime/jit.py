"""How inner loops are compiled with Numba.

A `kernel` is called from Python, has one signature, and is cached on disk. An `inner` function is
compiled into the kernels that call it. The service loads every kernel before its first request.
Elsewhere each is loaded at its first call, since a fit needs only a few.

Kernels check no bounds unless NUMBA_BOUNDSCHECK=1, so they begin with `check_shapes`.
"""

import contextlib
import functools
import inspect
import os
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba import types
from numba.core import event
from numba.extending import intrinsic, lower_builtin, register_jitable, type_callable, typeof_impl

from fitd.runtime import kernel_cache

Function = TypeVar("Function", bound=Callable[..., Any])

FLOAT, INT, BOOL = types.float64, types.int64, types.boolean
#: Lets sums be vectorised. It leaves infinities and NaN alone, but is not for exact arithmetic.
REORDER = {"reassoc", "contract", "nsz"}


def read(dimensions: int, element: Any = FLOAT, layout: str = "C") -> Any:
    """An array argument that the kernel does not change. Layout "A" takes any strides."""
    return types.Array(element, dimensions, layout, readonly=True)


def write(dimensions: int, element: Any = FLOAT) -> Any:
    """A contiguous array argument that the kernel changes."""
    return types.Array(element, dimensions, "C")


def kernel(
    *arguments: Any, reorder: bool = False, brief: bool = False
) -> Callable[[Function], Function]:
    """Compile a function that Python calls, for these argument types. A `brief` one keeps the GIL,
    since another thread that took it would be slow to give it back."""
    options = _options(reorder) | {"nogil": not brief}

    def declare(function: Function) -> Function:
        _KERNELS.append(_Kernel(function, arguments, options))
        return cast(Function, _KERNELS[-1])

    return declare


def inner(
    reorder: bool = False, allocates: bool = False, inline: bool = False
) -> Callable[[Function], Function]:
    """Let kernels call a function. Unless it `allocates` arrays, it counts no references, which on
    a few rows would cost more than the arithmetic. From Python it runs uncompiled."""
    return register_jitable(**_options(reorder), _nrt=allocates, forceinline=inline)


@register_jitable(_nrt=False)  # type: ignore[untyped-decorator]
def check_shapes(agree: bool) -> None:
    """For a kernel to call first, since a wrong shape would make it read or write astray."""
    if not agree:
        raise ValueError("The shapes of a kernel's arrays do not agree.")


def load_kernels() -> None:
    """Load or compile every kernel that has been imported."""
    for declared in _KERNELS:
        declared.load()


def _options(reorder: bool) -> dict[str, Any]:
    # An unset `fastmath` would be inherited from whichever caller compiles first.
    fastmath = REORDER if reorder else False
    return {"error_model": "numpy", "fastmath": fastmath, "no_cfunc_wrapper": True}


class _Kernel:
    """A function that is compiled, or read from the cache, when it is first needed."""

    def __init__(
        self, function: Callable[..., Any], arguments: tuple[Any, ...], options: dict[str, Any]
    ) -> None:
        functools.update_wrapper(self, function)
        self._function, self._arguments, self._options = function, arguments, options
        self._compiled: Callable[..., Any] | None = None
        # Taken now, since the files may be edited while this process runs.
        self._source_key = kernel_cache.source_key(inspect.getfile(function))

    def __call__(self, *arguments: Any) -> Any:
        return (self._compiled or self.load())(*arguments)

    def __reduce__(self) -> str:
        """It pickles by name, as a function does."""
        return self._function.__name__

    def load(self) -> Callable[..., Any]:
        with _LOADING:
            if self._compiled is None:
                with event.install_listener("numba:compile", _Announcer()):
                    self._compiled = self._through_cache() or self._compile(cache=False)
            return self._compiled

    def _compile(self, cache: bool) -> Callable[..., Any]:
        return numba.njit(self._arguments, cache=cache, **self._options)(self._function)

    def _through_cache(self) -> Callable[..., Any] | None:
        """`None` if there is nowhere to write, or the disk is full."""
        checks = "-checked" if numba.config.BOUNDSCHECK else ""
        name = f"{self._function.__name__}-{self._source_key}{checks}"
        if folder := kernel_cache.open_folder(name, _CHOSEN_CACHE):
            with contextlib.suppress(OSError), _caching_in(folder):
                compiled = self._compile(cache=True)
                kernel_cache.seal(folder)
                return compiled
        return None


_KERNELS: list[_Kernel] = []
#: Re-entrant, since compiling a kernel loads those that it calls.
_LOADING = threading.RLock()
#: NUMBA_CACHE_DIR, if it is set.
_CHOSEN_CACHE = numba.config.CACHE_DIR and os.path.abspath(numba.config.CACHE_DIR)

# One kernel can call another.
typeof_impl.register(_Kernel, lambda called, _: numba.typeof(called.load()))


@contextlib.contextmanager
def _caching_in(folder: Path) -> Iterator[None]:
    """Numba has one setting for the whole process, so the caller's is put back."""
    before = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(folder)
    try:
        yield
    finally:
        numba.config.CACHE_DIR = before


class _Announcer(event.Listener):  # type: ignore[misc]
    """Says that compilation is running, since it takes a while."""

    def on_start(self, _: object) -> None:
        _announce()

    def on_end(self, _: object) -> None:
        pass


@functools.cache
def _announce() -> None:
    print("fitd: compiling for this machine. Later runs will not wait for this.", file=sys.stderr)


def _fma(context: Any, a: Any, b: Any, c: Any) -> Any:
    return FLOAT(FLOAT, FLOAT, FLOAT), lambda _, builder, __, values: builder.fma(*values)


#: a·b + c with one rounding.
fma: Callable[[float, float, float], float] = intrinsic(_fma)


def _larger(context: Any, a: Any, b: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        double = values[0].type
        signature = ir.FunctionType(double, [double, double])
        return builder.call(
            builder.module.declare_intrinsic("llvm.maximum", [double], signature), values
        )

    return FLOAT(FLOAT, FLOAT), generate


#: The larger of two numbers. A loop vectorises with this, and does not with Python's `max`.
larger: Callable[[float, float], float] = intrinsic(_larger)


def short_loops() -> None:
    """Say that this function's loops take only a few turns, as those over a curve's parameters do.

    They are then neither unrolled nor vectorised, which would take longer to set up than to run,
    and far longer to compile. It also covers what is inlined into the function.
    """


def _optimise_for_size(context: Any, builder: Any, _: Any, __: Any) -> Any:
    builder.function.attributes.add("optsize")
    return context.get_dummy_value()


type_callable(short_loops)(lambda _: lambda: types.none)
lower_builtin(short_loops)(_optimise_for_size)
