"""Integer ops of arith, index and math. They wrap, which is also a right result where an overflow flag says poison."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from spvkit.base import dtypes
from spvkit.mlir.attributes import IntegerPredicate
from spvkit.mlir.dialects.registry import translates
from spvkit.mlir.dialects.scalars import ON_INDICES, cut_to, elementwise, signed, unsigned
from spvkit.mlir.ir import Op, Refusal
from spvkit.mlir.levels import indices
from spvkit.mlir.levels.indices import Index
from spvkit.mlir.levels.level import Level

_COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}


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


def _on_indices(function: Callable[..., Any], level: Level, op: Op, *operands: Index) -> Any:
    return function(*operands)


for _names, _attributes, _is_signed, _meaning, _function in _OPS:
    elementwise(_names, _attributes)(partial(_integer, _is_signed, _meaning))
    ON_INDICES.update(dict.fromkeys(_names.split() if _function else (), partial(_on_indices, _function)))  # type: ignore[arg-type]


@elementwise("arith.andi arith.ori arith.xori index.and index.or index.xor")
def _bitwise(level: Level, op: Op, a: Any, b: Any) -> Any:
    return level(f"bitwise_{op.name.partition('.')[2].removesuffix('i')}", a, b)


def _predicate(op: Op) -> IntegerPredicate:
    return IntegerPredicate(op["predicate" if op.name == "arith.cmpi" else "pred"])


@elementwise("index.cmp", "pred")
@elementwise("arith.cmpi", "predicate")
def _compare(level: Level, op: Op, a: Any, b: Any) -> Any:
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
