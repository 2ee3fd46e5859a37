"""How inner loops are compiled with Numba.

Kernels have fixed signatures. The service loads them all before its first request; the command
line loads each at its first call, since a fit needs only a few.
"""

import contextlib
import functools
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from llvmlite import binding, ir
from numba import types
from numba.core import event
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.core.runtime import _nrt_python
from numba.extending import intrinsic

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

    def declare(function: Function) -> Any:
        # Numba's cache watches only a kernel's own file, but is named after the kernel.
        function.__qualname__ += f"_{_SHARED_CODE}"
        declared = _Kernel(function, {}, {"nogil": not brief, **_options(reorder)})
        _UNLOADED[declared] = arguments
        return declared

    return declare


def load_kernels() -> None:
    """Load or compile every kernel that has been imported."""
    for declared in list(_UNLOADED):
        declared.load()


@functools.cache
def _link_runtime() -> None:
    for name, address in _nrt_python.c_helpers.items():
        binding.add_symbol(name if name.startswith("_") else f"NRT_{name}", address)


class _Entries(CompileResultCacheImpl):  # type: ignore[misc]
    def reduce(self, result: Any) -> Any:
        """Without the Python environments of the functions that a kernel calls. Only object mode
        uses those, and loading them would import Numba's code for arrays."""
        return *super().reduce(result)[:-1], ()


class _Cache(FunctionCache):  # type: ignore[misc]
    _impl_class = _Entries

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba's own first prepares all that compiling needs, which takes a fifth of a second.
        Cached code needs only the addresses of the runtime's C functions."""
        _link_runtime()
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


class _Kernel(CPUDispatcher):  # type: ignore[misc]
    """Numba's dispatcher, but it takes up its one signature only when it is needed."""

    @global_compiler_lock  # type: ignore[untyped-decorator]
    def load(self) -> None:
        if self not in _UNLOADED:
            return
        with contextlib.suppress(RuntimeError):  # No folder is writable, so compile at each start.
            self._cache = _Cache(self.py_func)
        with event.install_listener("numba:compile", _ANNOUNCER):
            self.compile(_UNLOADED[self])
        self.disable_compile()
        del _UNLOADED[self]

    def _compile_for_args(self, *_: Any) -> Any:
        """At the first call from Python. If it had to compile, that is done once for all."""
        self.load()
        if _ANNOUNCER.said:
            load_kernels()
        return self

    def get_call_template(self, *arguments: Any) -> Any:
        """When another kernel calls this one."""
        self.load()
        return super().get_call_template(*arguments)


_UNLOADED: dict[_Kernel, tuple[Any, ...]] = {}


def inner(
    reorder: bool = False, allocates: bool = False, inline: bool = False
) -> Callable[[Function], Function]:
    """Compile a function that only kernels call. Unless it makes arrays, it counts no references,
    which on a few rows would cost more than the arithmetic."""
    options = {"no_cpython_wrapper": True, "_nrt": allocates, "forceinline": inline}
    return lambda function: _Inner(function, {}, options | _options(reorder))


class _Inner(CPUDispatcher):  # type: ignore[misc]
    def get_call_template(self, arguments: Any, keywords: Any) -> Any:
        """Numba would compile it again for each constant that is passed to it."""
        return super().get_call_template(tuple(map(types.unliteral, arguments)), keywords)


def _options(reorder: bool) -> dict[str, Any]:
    # An unset `fastmath` would be inherited from whichever caller compiles first.
    fastmath = REORDER if reorder else False
    return {
        "nopython": True,
        "error_model": "numpy",
        "no_cfunc_wrapper": True,
        "fastmath": fastmath,
    }


def _checksum_of_shared_code() -> str:
    """Of the files whose functions or constants may be compiled into another file's kernel."""
    sources = (path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
    shared = (text for text in sources if b"runtime.jit" in text or b"IntEnum" in text)
    return f"{zlib.crc32(b''.join(shared)):08x}"


_SHARED_CODE = _checksum_of_shared_code()


class _Announcer(event.Listener):  # type: ignore[misc]
    """Says once that compilation is running, since it takes a while."""

    said = False

    def on_start(self, _: object) -> None:
        if not self.said:
            self.said = True
            print("fitd: compiling for this machine, once (under 30 s)...", file=sys.stderr)

    def on_end(self, _: object) -> None:
        pass


_ANNOUNCER = _Announcer()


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
