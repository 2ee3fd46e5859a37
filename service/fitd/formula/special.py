"""SciPy's special functions, for compiled loops.

`scipy.special.cython_special` exports them as C functions. A kernel calls each by a symbol's name,
which importing this module binds to the function's address. The machine code then holds no
address, so Numba can cache it.
"""

import math
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.extending import get_cython_function_address, intrinsic
from scipy import LowLevelCallable
from scipy.special import cython_special

from fitd.runtime.jit import FLOAT, inner

_ROOT_PI = math.sqrt(math.pi)
#: The argument of a negative number, on the side of ω's branch cut that gives W's principal branch.
_BELOW_CUT = math.nextafter(math.pi, 0)
#: Beyond this argument, the exact slope of erfcx is the difference of two nearly equal numbers, and
#: two terms of its asymptotic series are nearer: both err by about 1e-10 here.
_ERFCX_TAIL = 500.0


def _symbol(name: str, is_complex: bool) -> str:
    """Bind a symbol to SciPy's function. Cython exports a variant for each type of number, under a
    name that ends with the function's. Each takes a last argument of Cython's own, which is 0."""
    for exported in cython_special.__pyx_capi__:
        if exported.removeprefix("__pyx_fuse_").lstrip("0123456789") != name:
            continue
        signature = LowLevelCallable.from_cython(cython_special, exported).signature
        if ("complex" in signature) == is_complex and "float" not in signature:
            address = get_cython_function_address(cython_special.__name__, exported)
            binding.add_symbol(f"fitd_{name}", address)
            return f"fitd_{name}"
    raise ImportError(f"scipy.special.cython_special does not export {name}.")


def _real(name: str, arguments: int = 1) -> Any:
    signature = FLOAT(*[FLOAT] * arguments, types.intc)
    return types.ExternalFunction(_symbol(name, is_complex=False), signature)


def _complex(name: str) -> Any:
    """`ExternalFunction` cannot return a complex number, so this writes out the call. The number
    goes both ways as a pair of doubles, as on Linux and macOS."""
    symbol = _symbol(name, is_complex=True)

    def call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pair, zero = arguments[0].type, ir.IntType(32)(0)
        function = builder.module.globals.get(symbol) or ir.Function(
            builder.module, ir.FunctionType(pair, [pair, zero.type]), symbol
        )
        return builder.call(function, [arguments[0], zero])

    return intrinsic(lambda context, z: (types.complex128(types.complex128), call))


_erfc = _real("erfc")
_erfcx = _real("erfcx")
_gamma = _real("gamma")
_digamma = _real("psi")
_j0 = _real("j0")
_j1 = _real("j1")
_voigt = _real("voigt_profile", arguments=3)
_stdtr = _real("stdtr", arguments=2)
_fdtrc = _real("fdtrc", arguments=3)
_chdtrc = _real("chdtrc", arguments=2)
_wright_omega = _complex("wrightomega")


@inner()
def erfc(x: float) -> float:
    return _erfc(x, 0)


@inner()
def erfcx(x: float) -> float:
    return _erfcx(x, 0)


@inner()
def erfcx_slope(x: float) -> float:
    if x > _ERFCX_TAIL:
        return (1.5 / (x * x) - 1) / (_ROOT_PI * x * x)
    return 2 * x * erfcx(x) - 2 / _ROOT_PI


@inner()
def exp_erfc(u: float, v: float) -> float:
    """exp(u) · erfc(v), also where the first overflows and the second underflows."""
    return math.exp(u - v * v) * erfcx(v) if v > 0 else math.exp(u) * erfc(v)


@inner()
def gamma(x: float) -> float:
    return _gamma(x, 0)


@inner()
def digamma(x: float) -> float:
    return _digamma(x, 0)


@inner()
def j0(x: float) -> float:
    return _j0(x, 0)


@inner()
def j1(x: float) -> float:
    return _j1(x, 0)


@inner()
def j1_slope(x: float) -> float:
    return j0(x) - j1(x) / x if x != 0 else 0.5


@inner()
def lambertw(x: float) -> float:
    """The real principal branch, for x ≥ −1/e. SciPy exports it to C only as Wright's ω, for which
    W(x) = ω(log x)."""
    if x == 0:
        return x
    if not x >= -1 / math.e:
        return math.nan
    return _wright_omega(complex(math.log(abs(x)), _BELOW_CUT if x < 0 else 0.0)).real


@inner()
def voigt(x: float, sigma: float, gamma: float) -> float:
    return _voigt(x, sigma, gamma, 0) if sigma >= 0 and gamma >= 0 else math.nan


@inner()
def stdtr(degrees: float, t: float) -> float:
    """The lower tail of Student's t."""
    return _stdtr(degrees, t, 0)


@inner()
def fdtrc(between: float, within: float, f: float) -> float:
    """The upper tail of F."""
    return _fdtrc(between, within, f, 0)


@inner()
def chdtrc(degrees: float, chi_square: float) -> float:
    """The upper tail of χ²."""
    return _chdtrc(degrees, chi_square, 0)
