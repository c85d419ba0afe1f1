"""Ops on each element."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import spvkit as sk
from spvkit import nn, special
from spvkit.api.array.array import Array
from spvkit.torch.table import Promotion, rule, typed, widened

_Function = Callable[..., Any]
_SAME_NAMES = """acos acosh asin asinh atan atanh cos cosh erf exp exp2 expm1 log log10 log1p log2 reciprocal sin
    sinc sinh sqrt tan tanh"""
_UNARY: dict[str, _Function] = {
    **{name: getattr(sk, name) for name in _SAME_NAMES.split()},
    **{name: getattr(nn, name) for name in ("relu", "silu", "mish", "hardsigmoid", "hardswish")},
    **{name: getattr(special, name) for name in ("erfc", "erfinv", "digamma", "i0")},
    **{
        f"special_{name}": getattr(special, name) for name in ("erfcx", "i0e", "i1", "i1e", "ndtri", "log_ndtr", "entr")
    },
    **{f"special_bessel_{name}": getattr(special, name) for name in ("j0", "j1", "y0", "y1")},
    **{f"special_modified_bessel_{name}": getattr(special, name) for name in ("i0", "i1", "k0", "k1")},
    "special_scaled_modified_bessel_k0": special.k0e,
    "special_scaled_modified_bessel_k1": special.k1e,
    "special_spherical_bessel_j0": lambda x: special.spherical_jn(0, x),
    "lgamma": special.gammaln,
    "sigmoid": lambda x: 1 / (1 + sk.exp(-x)) if x.dtype.is_complex else nn.sigmoid(x),
    "rsqrt": lambda x: 1 / sk.sqrt(x) if x.dtype.is_complex else sk.rsqrt(x),
    "neg": sk.negative,
    "bitwise_not": sk.bitwise_invert,
    "ceil": sk.ceil,
    "floor": sk.floor,
    "trunc": sk.trunc,
    "round.default": sk.round,
    "_conj_physical": sk.conj,
    "sign": lambda x: x if x.dtype.is_bool else sk.where(sk.isnan(x), 0, sk.sign(x)),
}
_IN_THEIR_OWN_TYPE: dict[str, _Function] = {
    "abs": sk.abs,
    "angle": lambda x: sk.angle(x) if x.dtype.is_complex else sk.where(sk.isnan(x), x, sk.where(x < 0, sk.pi, 0.0)),
    "isnan": sk.isnan,
    "isinf": sk.isinf,
    "signbit": lambda x: sk.signbit(x) if x.dtype.is_float else x < 0,
    "logical_not": sk.logical_not,
}
_BINARY: dict[str, _Function] = {
    **{name: getattr(sk, name) for name in ("atan2", "copysign", "fmax", "fmin", "fmod", "gcd", "hypot", "lcm")},
    **{name: getattr(sk, name) for name in ("maximum", "minimum", "remainder", "floor_divide", "logaddexp")},
    **{name: getattr(sk, name) for name in ("bitwise_and", "bitwise_or", "bitwise_xor")},
    "mul": sk.multiply,
    "pow.Tensor_Tensor pow.Scalar": sk.pow,
    "bitwise_left_shift __lshift__": sk.bitwise_left_shift,
    "bitwise_right_shift __rshift__": sk.bitwise_right_shift,
    "clamp_min": sk.maximum,
    "clamp_max": sk.minimum,
    "igamma": special.gammainc,
    "igammac": special.gammaincc,
    "special_zeta": special.zeta,
    "polar": lambda length, angle: length * sk.exp(1j * angle),
}
_IN_THEIR_COMMON_TYPE: dict[str, _Function] = {
    **{name: getattr(sk, name) for name in ("logical_and", "logical_or", "logical_xor", "nextafter")},
    "eq": sk.equal,
    "ne": sk.not_equal,
    "lt": sk.less,
    "le": sk.less_equal,
    "gt": sk.greater,
    "ge": sk.greater_equal,
}


def _enter(functions: dict[str, _Function], promotion: Promotion | None, operands: int) -> None:
    def by_name(function: _Function) -> _Function:
        return (lambda x: function(x)) if operands == 1 else (lambda x, y: function(x, y))

    for names, function in functions.items():
        rule(names, promotion, takes_numbers=True)(by_name(function))


_enter(_UNARY, "result", 1)
_enter(_IN_THEIR_OWN_TYPE, None, 1)
_enter(_BINARY, "result", 2)
_enter(_IN_THEIR_COMMON_TYPE, "common", 2)


def scaled(x: Array, factor: Any) -> Array:
    return x if factor == 1 else x * typed(factor, x.dtype)


@rule("add", "result", takes_numbers=True)
def _add(x: Array, y: Array, alpha: Any) -> Array:
    return x + scaled(y, alpha)


@rule("sub", "result", takes_numbers=True)
def _subtract(x: Array, y: Array, alpha: Any) -> Array:
    return x - scaled(y, alpha)


@rule("rsub", "result", takes_numbers=True)
def _subtract_from(x: Array, y: Array, alpha: Any) -> Array:
    return y - scaled(x, alpha)


@rule("div", "result", takes_numbers=True)
def _divide(x: Array, y: Array, rounding_mode: str | None = None) -> Array:
    if rounding_mode == "trunc":
        return sk.trunc(x / y) if x.dtype.is_float else (x - sk.fmod(x, y)) // y
    return x // y if rounding_mode else x / y


@rule("addcmul", "result", takes_numbers=True)
def _add_product(x: Array, tensor1: Array, tensor2: Array, value: Array) -> Array:
    return x + value * tensor1 * tensor2


@rule("addcdiv", "result", takes_numbers=True)
def _add_quotient(x: Array, tensor1: Array, tensor2: Array, value: Array) -> Array:
    return x + value * tensor1 / tensor2


@rule("lerp", "result", takes_numbers=True)
def _lerp(x: Array, end: Array, weight: Array) -> Array:
    """From the nearer end, so that both are exact."""
    return sk.where(abs(weight) < 0.5, x + weight * (end - x), end - (end - x) * (1 - weight))


@rule("pow.Tensor_Scalar")
def _power(x: Array, exponent: Any, out: Any) -> Array:
    x = widened(typed(x, out.dtype))
    if exponent in (0.5, -0.5):
        return sk.sqrt(x) if exponent > 0 else _UNARY["rsqrt"](x)
    return x * x if exponent == 2 else x * x * x if exponent == 3 else x**exponent


@rule("clamp", "result", takes_numbers=True)
def _clamp(x: Array, min: Array | None, max: Array | None) -> Array:
    x = x if min is None else sk.maximum(x, min)
    return x if max is None else sk.minimum(x, max)


@rule("where.self")
def _where(condition: Array, self: Array, other: Array, out: Any) -> Array:
    return sk.where(condition, typed(self, out.dtype), typed(other, out.dtype))


@rule("masked_fill", takes_numbers=True)
def _masked_fill(x: Array, mask: Array, value: Any) -> Array:
    return sk.where(mask, typed(value, x.dtype), x)


@rule("round.decimals", "result")
def _round(x: Array, decimals: int) -> Array:
    return sk.round(x, decimals)


@rule("complex")
def _complex(x: Array, y: Array, out: Any) -> Array:
    return sk.stack(sk.broadcast_arrays(x, y), axis=-1).view(out.dtype)


@rule("frexp")
def _frexp(x: Array) -> Any:
    return sk.frexp(x)


@rule("polygamma", "result")
def _polygamma(n: int, y: Array) -> Any:
    return special.polygamma(n, y)


@rule("gelu", "result")
def _gelu(x: Array, approximate: str) -> Array:
    return nn.gelu(x, approximate)


@rule("hardshrink_backward softshrink_backward", "result")
def _shrink_backward(x: Array, y: Array, lambd: Array) -> Array:
    return sk.where(abs(y) <= lambd, 0, x)


def _polynomial(name: str, first: _Function, following: _Function, is_shifted: bool = False) -> None:
    """Of the degree `n`, by its recurrence: `following` takes x, k and the polynomials of degree k and k - 1."""

    @rule(f"special_{name}", "result")
    def evaluate(x: Array, y: Array) -> Array:
        x, degree = sk.broadcast_arrays(2 * x - 1 if is_shifted else x, sk.trunc(y))
        highest = sk.max(sk.where(sk.isfinite(degree), degree, 0), initial=0)

        def step(state: Any) -> Any:
            k, before, now = state
            return k + 1, now, sk.where(k < degree, following(x, k, now, before), now)

        start = sk.ones((), x.dtype), sk.ones_like(x), sk.copy(first(x))
        last = sk.while_loop(lambda state: state[0] < highest, step, start)[2]
        return sk.where(degree < 0, 0, sk.where(degree == 0, 1, last))


_CHEBYSHEV: dict[str, _Function] = {
    "t": lambda x: x,
    "u": lambda x: 2 * x,
    "v": lambda x: 2 * x - 1,
    "w": lambda x: 2 * x + 1,
}
for _kind, _first in _CHEBYSHEV.items():
    for _prefix in ("", "shifted_"):
        _polynomial(f"{_prefix}chebyshev_polynomial_{_kind}", _first, lambda x, k, p, q: 2 * x * p - q, bool(_prefix))
_polynomial("hermite_polynomial_h", lambda x: 2 * x, lambda x, k, p, q: 2 * x * p - 2 * k * q)
_polynomial("hermite_polynomial_he", lambda x: x, lambda x, k, p, q: x * p - k * q)
_polynomial("laguerre_polynomial_l", lambda x: 1 - x, lambda x, k, p, q: ((2 * k + 1 - x) * p - k * q) / (k + 1))
_polynomial("legendre_polynomial_p", lambda x: x, lambda x, k, p, q: ((2 * k + 1) * x * p - k * q) / (k + 1))
