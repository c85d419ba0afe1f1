"""The rules of maps. Ties, and points that have no derivative, follow JAX."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.numpy.elementwise import from_parts
from spvkit.base.dtypes import DType
from spvkit.ir.core import Constant
from spvkit.tensor.indexed_ops import CHECK, SORT
from spvkit.tensor.primitives import MAP, SPLAT
from spvkit.tensor.transform_ops import BARRIER, NO_DERIVATIVE, REQUIRE_CONSTANT, SCALE, STOP_GRADIENT, SURROGATE
from spvkit.transforms.registry import (
    Arrays,
    Linear,
    Tangents,
    accumulate,
    apply,
    batch_rule,
    jvp_rule,
    no_derivative,
    scaled,
    summed,
    transpose_rule,
)


def _power_by_base(a: Array, b: Array, y: Array) -> Any:
    op = tracing.tensor(b).op
    if op and op.definition is SPLAT and isinstance(known := op.operands[0], Constant):
        return known.number * (a if known.number == 2 else a ** (known.number - 1)) if known.number else 0
    return b * a ** sk.where((a == 0) & (b == 0), 0, b - 1)


def _share_of_sum(a: Array, b: Array, y: Array) -> Array:
    return sk.nn.sigmoid(sk.where(sk.isinf(a) & (a == b), 0, a - b))


def _unless_zero(a: Array, divisor: Array) -> Any:
    return a / sk.where(divisor == 0, 1, divisor)


_PARTIALS: dict[str, tuple[Callable[..., Any] | None, ...]] = {
    **dict.fromkeys(("multiply", "native.exact_multiply"), (lambda a, b, y: b, lambda a, b, y: a)),
    "divide": (lambda a, b, y: 1 / b, lambda a, b, y: -y / b),
    "fma": (lambda a, b, c, y: b, lambda a, b, c, y: a, lambda a, b, c, y: 1),
    "pow": (_power_by_base, lambda a, b, y: y * sk.log(sk.where(a == 0, 1, a))),
    "remainder": (lambda a, b, y: 1, lambda a, b, y: -(a // b)),
    "nextafter": (lambda a, b, y: 1, None),
    "copysign": (lambda a, b, y: sk.where(sk.signbit(a) == sk.signbit(b), 1, -1), None),
    "atan2": (lambda a, b, y: b / (a * a + b * b), lambda a, b, y: -a / (a * a + b * b)),
    "hypot": (lambda a, b, y: sk.where(y == 0, 0.5, a / y), lambda a, b, y: sk.where(y == 0, 0.5, b / y)),
    "logaddexp": (_share_of_sum, lambda a, b, y: _share_of_sum(b, a, y)),
    "sqrt": (lambda x, y: 0.5 / y,),
    "rsqrt": (lambda x, y: -0.5 * y / x,),
    "exp": (lambda x, y: y,),
    "expm1": (lambda x, y: y + 1,),
    "log": (lambda x, y: 1 / x,),
    "log1p": (lambda x, y: 1 / (1 + x),),
    "log2": (lambda x, y: math.log2(math.e) / x,),
    "log10": (lambda x, y: math.log10(math.e) / x,),
    "sin": (lambda x, y: sk.cos(x),),
    "cos": (lambda x, y: -sk.sin(x),),
    "tan": (lambda x, y: 1 + y * y,),
    "asin": (lambda x, y: 1 / sk.sqrt((1 - x) * (1 + x)),),
    "acos": (lambda x, y: -1 / sk.sqrt((1 - x) * (1 + x)),),
    "atan": (lambda x, y: 1 / (1 + x * x),),
    "sinh": (lambda x, y: sk.cosh(x),),
    "cosh": (lambda x, y: sk.sinh(x),),
    "tanh": (lambda x, y: (1 - y) * (1 + y),),
    "asinh": (lambda x, y: 1 / (sk.sqrt(1 + x * x) if x.dtype.is_complex else sk.hypot(x, 1)),),
    "acosh": (lambda x, y: 1 / (sk.sqrt(x - 1) * sk.sqrt(x + 1)),),
    "atanh": (lambda x, y: 1 / ((1 - x) * (1 + x)),),
    "erf": (lambda x, y: 2 / math.sqrt(math.pi) * sk.exp(-x * x),),
    **dict.fromkeys(("floor", "ceil", "trunc", "round"), (None,)),
    "floor_divide": (None, None),
}
"""For each operand, the partial derivative as a function of the operands and the result. None is zero."""


@jvp_rule(*_PARTIALS)
def _chain(x: Arrays, t: Tangents, y: Arrays, op: str, dtype: DType) -> Any:
    pairs = zip(_PARTIALS[op], t, strict=True)
    return summed(*(scaled(own, partial(*x, *y)) for partial, own in pairs if partial and own is not None))


@jvp_rule("add", "subtract", "native.exact_add", "native.exact_subtract")
def _sum(x: Arrays, t: Tangents, y: Arrays, op: str, dtype: DType) -> Any:
    return summed(t[0], t[1] if op.endswith("add") or t[1] is None else -t[1])


@jvp_rule("maximum", "minimum")
def _extreme(x: Arrays, t: Tangents, y: Arrays, **_: Any) -> Any:
    """A tie gives half to each."""
    share = sk.where(x[0] == x[1], sk.full((), 0.5, y[0].dtype), 1)
    return summed(*(sk.where(a == y[0], own * share, 0) for a, own in zip(x, t, strict=True) if own is not None))


@jvp_rule("abs")
def _abs(x: Arrays, t: Tangents, y: Arrays, **_: Any) -> Array:
    if x[0].dtype.is_complex:
        return scaled(t[0], _unless_zero(sk.conj(x[0]), y[0])).real
    return scaled(t[0], sk.where(x[0] >= 0, 1, -1))


@jvp_rule("sign")
def _sign(x: Arrays, t: Tangents, y: Arrays, **_: Any) -> Array | None:
    """A complex number's turns with it."""
    if not x[0].dtype.is_complex:
        return None
    return scaled(sk.astype(scaled(t[0], sk.conj(y[0])).imag, y[0].dtype), 1j * _unless_zero(y[0], abs(x[0])))


@jvp_rule("saturating_cast")
def _saturate(x: Arrays, t: Tangents, y: Arrays, op: str, dtype: DType) -> Array:
    return sk.astype(
        sk.where(abs(sk.astype(x[0], x[0].dtype.accumulator)) <= float(sk.finfo(dtype).max), t[0], 0), dtype
    )


@transpose_rule("cast", "real")
def _cast(cotangent: Array, x: Linear, **_: Any) -> None:
    x.add(cotangent)


@transpose_rule("negative", "conj")
def _own_transpose(cotangent: Array, x: Linear, **attributes: Any) -> None:
    x.add(apply(MAP, cotangent, **attributes))


@transpose_rule("add", "subtract")
def _terms(cotangent: Array, a: Any, b: Any, op: str, dtype: DType) -> None:
    accumulate(a, cotangent)
    accumulate(b, cotangent if op == "add" else -cotangent)


@transpose_rule("imag")
def _imag(cotangent: Array, x: Linear, **_: Any) -> None:
    x.add(from_parts(sk.zeros_like(cotangent), -cotangent))


@transpose_rule("complex")
def _parts(cotangent: Array, real: Any, imaginary: Any, **_: Any) -> None:
    accumulate(real, cotangent.real)
    accumulate(imaginary, -cotangent.imag)


@transpose_rule("select")
def _select(cotangent: Array, condition: Array, a: Any, b: Any, **_: Any) -> None:
    accumulate(a, sk.where(condition, cotangent, 0))
    accumulate(b, sk.where(condition, 0, cotangent))


@transpose_rule(SCALE)
def _scaled(cotangent: Array, tangent: Any, factor: Any) -> Any:
    if not isinstance(tangent, Linear):
        # In a second derivative the zero that must stay is the known operand.
        cotangent = sk.where((tangent == 0) & ~sk.isfinite(cotangent), 0, cotangent)
    return _product(cotangent, tangent, factor)


@transpose_rule("multiply")
def _product(cotangent: Array, a: Any, b: Any, **_: Any) -> Any:
    linear, factor = (a, b) if isinstance(a, Linear) else (b, a)
    return NotImplemented if isinstance(factor, Linear) else linear.add(scaled(cotangent, factor))


@transpose_rule("divide")
def _quotient(cotangent: Array, a: Any, b: Any, **_: Any) -> Any:
    return NotImplemented if isinstance(b, Linear) else a.add(scaled(cotangent, 1 / b))


@jvp_rule(SCALE)
def _scale(x: Arrays, t: Tangents, y: Arrays) -> Any:
    return summed(None if t[0] is None else scaled(t[0], x[1]), None if t[1] is None else scaled(x[0], t[1]))


@jvp_rule(SURROGATE, BARRIER)
def _last(x: Arrays, t: Tangents, y: Arrays) -> Any:
    return t[-1]


@transpose_rule(SURROGATE, BARRIER)
def _to_last(cotangent: Array, *operands: Any) -> None:
    accumulate(operands[-1], cotangent)


@jvp_rule(NO_DERIVATIVE)
def _still_unknown(x: Arrays, t: Tangents, y: Arrays, text: str) -> Array:
    return no_derivative(y[0], text, *(own for own in t if own is not None))


@transpose_rule(NO_DERIVATIVE)
def _unknown(cotangent: Array, *operands: Any, text: str) -> None:
    for operand in operands:
        accumulate(operand, no_derivative(sk.zeros(operand.shape, operand.dtype), text, cotangent))


for _op in (MAP, SCALE, SURROGATE, BARRIER, STOP_GRADIENT, NO_DERIVATIVE, REQUIRE_CONSTANT, CHECK, SORT, "array.least"):
    batch_rule(_op)(lambda *operands, _op=_op, **attributes: apply(_op, *operands, **attributes))
