"""The arith, index, math and complex dialects.

Integers wrap, which is also a right result where an overflow flag says poison. A fast-math flag is leave to be less
exact, and some are taken up.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from spvkit.base import dtypes
from spvkit.ir.core import constant
from spvkit.mlir.attributes import FastMath, IntegerPredicate, Rounding
from spvkit.mlir.dialects.registry import translates
from spvkit.mlir.dialects.scalars import ON_INDICES, allows, cut_to, elementwise, floats, signed, unsigned
from spvkit.mlir.ir import Op, Refusal
from spvkit.mlir.levels import indices
from spvkit.mlir.levels.indices import Index
from spvkit.mlir.levels.level import FALSE, TRUE, Level

_ORDERED = {"eq": "equal", "gt": "greater", "ge": "greater_equal", "lt": "less", "le": "less_equal"}
_COMPARISONS = _ORDERED | {"ne": "not_equal"}


def _magnitude(level: Level, a: Any) -> Any:
    return unsigned(level, level("abs", a))


def _quotient(level: Level, a: Any, b: Any) -> Any:
    whole = level.cast(level("floor_divide", _magnitude(level, a), _magnitude(level, b)), a.dtype)
    return level("select", level("less", level("bitwise_xor", a, b), 0), level("negative", whole), whole)


def _remainder(level: Level, a: Any, b: Any) -> Any:
    return level("subtract", a, level("multiply", _quotient(level, a, b), b))


def _ceiling(level: Level, a: Any, b: Any) -> Any:
    is_inexact = level("not_equal", level("remainder", a, b), 0)
    return level("add", level("floor_divide", a, b), level.cast(is_inexact, a.dtype))


def _leading_zeros(level: Level, a: Any) -> Any:
    for power in range((a.dtype.bits - 1).bit_length()):
        a = level("bitwise_or", a, level("bitwise_right_shift", a, 1 << power))
    return level("bit_count", level("bitwise_invert", a))


def _trailing_zeros(level: Level, a: Any) -> Any:
    return level("bit_count", level("bitwise_and", level("bitwise_invert", a), level("subtract", a, 1)))


def _if_not_negative(function: Callable[[Any, Any], Index]) -> Callable[[Index, Index], Index | None]:
    """There the signed, unsigned, floored and truncated forms of an op agree."""
    return lambda a, b: function(a, b) if min(indices.span(a)[0], indices.span(b)[0]) >= 0 else None


def _shifted(a: Index, b: Index) -> Index | None:
    return a * 2**b if isinstance(b, int) and 0 <= b < 64 else None


_OPS: list[tuple[str, str, bool, str | Callable[..., Any], Callable[..., Any] | None]] = [
    ("arith.addi index.add", "overflowFlags", True, "add", operator.add),
    ("arith.subi index.sub", "overflowFlags", True, "subtract", operator.sub),
    ("arith.muli index.mul", "overflowFlags", True, "multiply", operator.mul),
    ("arith.divsi index.divs", "isExact", True, _quotient, _if_not_negative(operator.floordiv)),
    ("arith.divui index.divu", "isExact", False, "floor_divide", _if_not_negative(operator.floordiv)),
    ("arith.floordivsi index.floordivs", "", True, "floor_divide", operator.floordiv),
    ("arith.ceildivsi index.ceildivs", "", True, _ceiling, indices.ceiling_divide),
    ("arith.ceildivui index.ceildivu", "", False, _ceiling, _if_not_negative(indices.ceiling_divide)),
    ("arith.remsi index.rems", "", True, _remainder, _if_not_negative(operator.mod)),
    ("arith.remui index.remu", "", False, "remainder", _if_not_negative(operator.mod)),
    ("arith.minsi index.mins", "", True, "minimum", indices.minimum),
    ("arith.maxsi index.maxs", "", True, "maximum", indices.maximum),
    ("arith.minui index.minu", "", False, "minimum", _if_not_negative(indices.minimum)),
    ("arith.maxui index.maxu", "", False, "maximum", _if_not_negative(indices.maximum)),
    ("arith.shli index.shl", "overflowFlags", True, "bitwise_left_shift", _shifted),
    ("arith.shrsi index.shrs", "isExact", True, "bitwise_right_shift", None),
    ("arith.shrui index.shru", "isExact", False, "bitwise_right_shift", None),
    ("math.absi", "", True, "abs", None),
    ("math.ipowi", "", True, "pow", None),
    ("math.ctpop", "", False, "bit_count", None),
    ("math.ctlz", "", False, _leading_zeros, None),
    ("math.cttz", "", False, _trailing_zeros, None),
]
"""Names, attributes, whether the operands are signed, the meaning, and the meaning on indices."""


def _integer(is_signed: bool, meaning: str | Callable[..., Any], level: Level, op: Op, *operands: Any) -> Any:
    dtype = operands[0].dtype
    if dtype.is_bool and meaning in (_leading_zeros, _trailing_zeros):
        return level("bitwise_invert", *operands)
    values = [signed(level, operand, is_signed) for operand in operands]
    return cut_to(level, level(meaning, *values) if isinstance(meaning, str) else meaning(level, *values), dtype)


for _names, _attributes, _is_signed, _meaning, _on_index in _OPS:
    elementwise(_names, _attributes)(partial(_integer, _is_signed, _meaning))
    if _on_index:
        ON_INDICES.update(dict.fromkeys(_names.split(), lambda level, op, a, b, known=_on_index: known(a, b)))


@elementwise("arith.andi arith.ori arith.xori index.and index.or index.xor")
def _bitwise(level: Level, op: Op, a: Any, b: Any) -> Any:
    return level(f"bitwise_{op.name.partition('.')[2].removesuffix('i')}", a, b)


def _predicate(op: Op) -> IntegerPredicate:
    return IntegerPredicate(op["predicate" if op.name == "arith.cmpi" else "pred"])


@elementwise("index.cmp", "pred")
@elementwise("arith.cmpi", "predicate")
def _compare_integers(level: Level, op: Op, a: Any, b: Any) -> Any:
    name = _predicate(op).name
    return level(_COMPARISONS[name[-2:]], *(signed(level, value, name[0] != "u") for value in (a, b)))


def _compare_indices(level: Level, op: Op, a: Index, b: Index) -> Any:
    name = _predicate(op).name
    if name[0] == "u" and min(indices.span(a)[0], indices.span(b)[0]) < 0:
        return None
    relation = name[-2:]
    holds = level.equal(a, b) if len(name) == 2 else level.less(*((a, b) if relation in ("lt", "ge") else (b, a)))
    return level("bitwise_invert", holds) if relation in ("ne", "le", "ge") else holds


ON_INDICES["arith.cmpi"] = ON_INDICES["index.cmp"] = _compare_indices


@elementwise("arith.trunci", "overflowFlags")
@elementwise("arith.extsi arith.extui arith.index_cast arith.index_castui index.casts index.castu")
def _resize(level: Level, op: Op, a: Any) -> Any:
    value = signed(level, a, not op.name.endswith(("ui", "castu")))
    if op.type.element is dtypes.index and value.dtype.greatest <= dtypes.int32.greatest:
        return level.cast(value, dtypes.int32)
    return cut_to(level, value, op.type.dtype)


@elementwise("arith.addui_extended")
def _add_with_carry(level: Level, op: Op, a: Any, b: Any) -> Any:
    total = _integer(False, "add", level, op, a, b)
    return [total, level("less", unsigned(level, total), unsigned(level, a))]


@elementwise("arith.mului_extended arith.mulsi_extended")
def _multiply_wide(level: Level, op: Op, a: Any, b: Any) -> Any:
    if a.dtype.is_bool:
        raise Refusal("does not take i1")
    half, x, y = a.dtype.bits // 2, unsigned(level, a), unsigned(level, b)

    def halves(value: Any) -> tuple[Any, Any]:
        return level("bitwise_right_shift", value, half), level("bitwise_and", value, (1 << half) - 1)

    (x1, x0), (y1, y0) = halves(x), halves(y)
    carry, middle = halves(level("add", level("multiply", x1, y0), halves(level("multiply", x0, y0))[0]))
    more = halves(level("add", level("multiply", x0, y1), middle))[0]
    high = level("add", level("multiply", x1, y1), level("add", carry, more))
    for sign, other in ((a, y), (b, x)) if op.name == "arith.mulsi_extended" else ():
        high = level("subtract", high, level("select", level("less", signed(level, sign), 0), other, 0))
    return [level("multiply", a, b), level.cast(high, a.dtype)]


@translates("index.sizeof")
def _size_of(level: Level, op: Op) -> int:
    return op.type.dtype.bits


_SAME = "acos acosh asin asinh atan atan2 atanh ceil copysign cos cosh erf exp expm1 floor isfinite isinf isnan log"
_SAME += " log10 log1p log2 rsqrt sin sinh sqrt tan tanh trunc"
_BASIC = {"add": "add", "sub": "subtract", "mul": "multiply", "div": "divide", "neg": "negative"}
_FUNCTIONS = {
    **{f"math.{name}": name for name in _SAME.split()},
    **{f"arith.{name}f": meaning for name, meaning in _BASIC.items()},
    **{"math.absf": "abs", "math.powf": "pow", "math.roundeven": "round"},
}
_COMPLEX = _BASIC | {"create": "complex", "re": "real", "im": "imag", "abs": "abs", "conj": "conj"}
_APPROXIMATE = ("exp", "log", "log2", "sin", "cos", "sqrt", "rsqrt")
"""The driver's own forms of these are approximations everywhere. Its tanh and pow are NaN for ordinary inputs."""
_OPPOSITES = {"eq": "ne", "ne": "eq", "gt": "le", "ge": "lt", "lt": "ge", "le": "gt", "no": "rd"}


@elementwise(" ".join(_FUNCTIONS), "fastmath")
def _function(level: Level, op: Op, *operands: Any) -> Any:
    name = _FUNCTIONS[op.name]
    is_approximate = name in _APPROXIMATE and operands[0].dtype is dtypes.float32
    if is_approximate and allows(op, FastMath.afn | FastMath.nnan | FastMath.ninf):
        name = f"native.{name}"
    return level(name, *floats(*operands))


@elementwise(" ".join(f"complex.{name}" for name in _COMPLEX), "fastmath")
def _complex(level: Level, op: Op, *operands: Any) -> Any:
    return level(_COMPLEX[op.name.removeprefix("complex.")], *operands)


@elementwise("arith.select")
def _select(level: Level, op: Op, condition: Any, a: Any, b: Any) -> Any:
    return level("select", condition, a, b)


@elementwise("arith.remf", "fastmath")
def _float_remainder(level: Level, op: Op, a: Any, b: Any) -> Any:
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
def _compare_floats(level: Level, op: Op, a: Any, b: Any) -> Any:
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
    away_from_zero = "less" if mode is Rounding.downward else "greater"
    outwards = FALSE if mode is Rounding.toward_zero else level(away_from_zero, a, 0)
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
