"""Float ops of arith, math and complex. A fast-math flag is leave to be less exact, and some are taken up."""

from __future__ import annotations

import math
from typing import Any

from spvkit.base import dtypes
from spvkit.ir.core import constant
from spvkit.mlir.attributes import FastMath, Rounding
from spvkit.mlir.dialects.scalars import allows, cut_to, elementwise, floats, signed
from spvkit.mlir.ir import Op
from spvkit.mlir.levels.level import FALSE, TRUE, Level

_SAME = "acos acosh asin asinh atan atan2 atanh ceil copysign cos cosh erf exp expm1 floor isfinite isinf isnan log"
_SAME += " log10 log1p log2 rsqrt sin sinh sqrt tan tanh trunc"
_BASIC = {"add": "add", "sub": "subtract", "mul": "multiply", "div": "divide", "neg": "negative"}
_FUNCTIONS = {
    **{f"math.{name}": name for name in _SAME.split()},
    **{f"arith.{name}f": meaning for name, meaning in _BASIC.items()},
    **{"math.absf": "abs", "math.powf": "pow", "math.roundeven": "round"},
}
_COMPLEX = {
    f"complex.{name}": meaning
    for name, meaning in {
        **_BASIC,
        "create": "complex",
        "re": "real",
        "im": "imag",
        "abs": "abs",
        "conj": "conj",
    }.items()
}
_APPROXIMATE = ("exp", "log", "log2", "sin", "cos", "sqrt", "rsqrt")
"""The driver's own forms of these are approximations everywhere. Its tanh and pow are NaN for ordinary inputs."""
_ORDERED = {"eq": "equal", "gt": "greater", "ge": "greater_equal", "lt": "less", "le": "less_equal"}
_OPPOSITES = {"eq": "ne", "ne": "eq", "gt": "le", "ge": "lt", "lt": "ge", "le": "gt", "no": "rd"}


@elementwise(" ".join(_FUNCTIONS), "fastmath")
def _function(level: Level, op: Op, *operands: Any) -> Any:
    name = _FUNCTIONS[op.name]
    is_approximate = name in _APPROXIMATE and operands[0].dtype is dtypes.float32
    if is_approximate and allows(op, FastMath.afn | FastMath.nnan | FastMath.ninf):
        name = f"native.{name}"
    return level(name, *floats(*operands))


@elementwise(" ".join(_COMPLEX), "fastmath")
def _complex(level: Level, op: Op, *operands: Any) -> Any:
    return level(_COMPLEX[op.name], *operands)


@elementwise("arith.select")
def _select(level: Level, op: Op, condition: Any, a: Any, b: Any) -> Any:
    return level("select", condition, a, b)


@elementwise("arith.remf", "fastmath")
def _remainder(level: Level, op: Op, a: Any, b: Any) -> Any:
    return level("copysign", level("remainder", level("abs", a), level("abs", b)), *floats(a))


@elementwise("arith.maximumf arith.minimumf arith.maxnumf arith.minnumf", "fastmath")
def _extreme(level: Level, op: Op, a: Any, b: Any) -> Any:
    is_maximum = "max" in op.name
    result = level("maximum" if is_maximum else "minimum", *floats(a, b))
    if op.name.endswith("numf"):
        if allows(op, FastMath.nnan):
            return result
        return level("select", level("isnan", a), b, level("select", level("isnan", b), a, result))
    if allows(op, FastMath.nsz):
        return result
    by_sign = level("select", level("signbit", a), *((b, a) if is_maximum else (a, b)))
    return level("select", level("equal", a, b), by_sign, result)


def _ordered(level: Level, relation: str, a: Any, b: Any) -> Any:
    if relation == "rd":
        return level("bitwise_invert", level("bitwise_or", level("isnan", a), level("isnan", b)))
    if relation == "ne":
        return level("bitwise_or", level("less", a, b), level("greater", a, b))
    return level(_ORDERED[relation], a, b)


@elementwise("arith.cmpf", "predicate fastmath")
def _compare(level: Level, op: Op, a: Any, b: Any) -> Any:
    name = op["predicate"].name
    if name in ("true", "false"):
        return TRUE if name == "true" else FALSE
    if name[0] == "o":
        return _ordered(level, name[1:], *floats(a, b))
    return level("bitwise_invert", _ordered(level, _OPPOSITES[name[1:]], *floats(a, b)))


@elementwise("arith.truncf", "roundingmode fastmath")
@elementwise("arith.extf", "fastmath")
def _convert(level: Level, op: Op, a: Any) -> Any:
    to, mode = op.type.dtype, op.get("roundingmode", Rounding.to_nearest_even)
    nearest = level.cast(floats(a)[0], to)
    if mode is Rounding.to_nearest_even:
        return nearest
    # The two values between which it lies, by magnitude. Past the greatest finite one there may be nothing.
    size, near = level("abs", a), level("abs", level("saturating_cast", a, to=to))
    below = level("select", level("greater", level.cast(near, a.dtype), size), level("nextafter", near, 0), near)
    above = level("nextafter", below, to.greatest)
    low, high = (level.cast(end, a.dtype) for end in (below, above))
    if mode is Rounding.to_nearest_away:
        is_tie = level("equal", level("subtract", size, low), level("subtract", high, size))
        return level("select", is_tie, level("copysign", above, nearest), nearest)
    outwards = (
        FALSE if mode is Rounding.toward_zero else level("less" if mode is Rounding.downward else "greater", a, 0)
    )
    chosen = level("select", level.all([outwards, level("less", low, size)]), above, below)
    return level("select", level("isfinite", a), level("copysign", chosen, level("saturating_cast", a, to=to)), nearest)


@elementwise("arith.sitofp arith.uitofp")
def _from_integer(level: Level, op: Op, a: Any) -> Any:
    return level.cast(signed(level, a, op.name == "arith.sitofp"), op.type.dtype)


@elementwise("arith.fptosi arith.fptoui")
def _to_integer(level: Level, op: Op, a: Any) -> Any:
    between = signed(level, constant(0, op.type.dtype), op.name == "arith.fptosi").dtype
    return cut_to(level, level.cast(floats(a)[0], between), op.type.dtype)


@elementwise("arith.bitcast tensor.bitcast")
def _bitcast(level: Level, op: Op, a: Any) -> Any:
    return a if a.dtype is op.type.dtype else level("bitcast", a, to=op.type.dtype)


@elementwise("vector.fma")
@elementwise("math.fma", "fastmath")
def _fma(level: Level, op: Op, *operands: Any) -> Any:
    """A driver may round its own twice, which only vector.fma allows. In float64 a narrower product is exact."""
    if op.name == "vector.fma" or allows(op, FastMath.afn) or operands[0].dtype is dtypes.float64:
        return level("fma", *operands)
    a, b, c = (level.cast(operand, dtypes.float64) for operand in floats(*operands))
    return level.cast(level("add", level("multiply", a, b), c), operands[0].dtype)


@elementwise("math.round", "fastmath")
def _round(level: Level, op: Op, a: Any) -> Any:
    whole = level("trunc", a)
    is_up = level("greater_equal", level("abs", level("subtract", a, whole)), 0.5)
    return level("select", is_up, level("add", whole, level("copysign", 1, a)), whole)


@elementwise("math.exp2", "fastmath")
def _exp2(level: Level, op: Op, a: Any) -> Any:
    return level("pow", 2, *floats(a))


@elementwise("math.sincos", "fastmath")
def _sine_and_cosine(level: Level, op: Op, a: Any) -> Any:
    return [level("sin", a), level("cos", a)]


@elementwise("math.clampf", "fastmath")
def _clamp(level: Level, op: Op, a: Any, low: Any, high: Any) -> Any:
    return level("maximum", level("minimum", *floats(a, high)), low)


@elementwise("math.isnormal", "fastmath")
def _is_normal(level: Level, op: Op, a: Any) -> Any:
    least = 2.0 ** (1 - floats(a)[0].dtype.format.bias)
    return level.all([level("isfinite", a), level("greater_equal", level("abs", a), least)])


@elementwise("math.fpowi", "fastmath")
def _integer_power(level: Level, op: Op, a: Any, power: Any) -> Any:
    """A large power loses its parity as a float."""
    wide = level.cast(a, a.dtype.accumulator)
    size = level("pow", level("abs", wide), level.cast(signed(level, power), wide.dtype))
    return level.cast(level("select", cut_to(level, power, dtypes.bool), level("copysign", size, wide), size), a.dtype)


@elementwise("math.cbrt", "fastmath")
def _cube_root(level: Level, op: Op, a: Any) -> Any:
    """A step of Newton's method mends the error of a third as an exponent."""
    size = level("abs", level.cast(a, a.dtype.accumulator))
    root = level("pow", size, 1 / 3)
    step = level("divide", level("subtract", level("divide", size, level("multiply", root, root)), root), 3)
    root = level("select", level("isfinite", step), level("add", root, step), root)
    return level("copysign", level.cast(root, a.dtype), a)


@elementwise("math.erfc", "fastmath")
def _erfc(level: Level, op: Op, a: Any) -> Any:
    """Where 1 - erf would cancel, Laplace's continued fraction."""
    x = tail = level.cast(a, a.dtype.accumulator)
    start, depth = (2.0, 48) if x.dtype is dtypes.float64 else (1.0, 40)
    for term in range(depth, 0, -1):
        tail = level("add", x, level("divide", term / 2, tail))
    far = level("divide", level("exp", level("negative", level("multiply", x, x))), tail)
    far = level("multiply", far, 1 / math.sqrt(math.pi))
    return level.cast(level("select", level("greater", x, start), far, level("subtract", 1, level("erf", x))), a.dtype)
