"""Algebraic identities of scalar ops. Each holds for every input: NaN, infinity and signed zero included."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from spvkit.base import dtypes
from spvkit.ir.core import Attributes, Constant, Value, constant
from spvkit.ir.opdef import REGISTRY

if TYPE_CHECKING:
    from spvkit.ir.builder import Builder


def _is(value: Value, number: float) -> bool:
    return isinstance(value, Constant) and value.number == number


def _all_ones(value: Value) -> bool:
    return _is(value, -1 if value.dtype.category == "int" else value.dtype.greatest)


def _producer(value: Value, name: str) -> Sequence[Value]:
    return value.op.operands if value.op and value.op.definition.name == name else ()


def add(builder: Builder, operands: Sequence[Value], attributes: Attributes) -> Value | None:
    a, b = operands
    if not a.dtype.is_integer:  # -0.0 + 0.0 is not -0.0
        return None
    return b if _is(a, 0) else a if _is(b, 0) else None


def subtract(builder: Builder, operands: Sequence[Value], attributes: Attributes) -> Value | None:
    return operands[0] if operands[0].dtype.is_integer and _is(operands[1], 0) else None


def multiply(builder: Builder, operands: Sequence[Value], attributes: Attributes) -> Value | None:
    for a, b in (operands, operands[::-1]):
        if _is(b, 1) and not b.dtype.is_complex:
            return a
        if _is(b, -1) and b.dtype.is_float:  # A driver would do this itself, and then cancel -x + x even for NaN.
            return builder(REGISTRY["negative"], a)
        if _is(b, 0) and b.dtype.is_integer:
            return b
    return None


def divide(builder: Builder, operands: Sequence[Value], attributes: Attributes) -> Value | None:
    return operands[0] if _is(operands[1], 1) and not operands[1].dtype.is_complex else None


def _power_of_two(value: Value) -> int | None:
    if isinstance(value, Constant) and value.dtype.is_integer and value.number > 0 and value.number.bit_count() == 1:
        return int(value.number.bit_length() - 1)
    return None


def floor_divide(builder: Builder, operands: Sequence[Value], attributes: Attributes) -> Value | None:
    a, b = operands
    shift = _power_of_two(b)
    return None if shift is None else builder(REGISTRY["native.shift_right"], a, constant(shift, a.dtype))


def remainder(builder: Builder, operands: Sequence[Value], attributes: Attributes) -> Value | None:
    a, b = operands
    shift = _power_of_two(b)
    return None if shift is None else builder(REGISTRY["bitwise_and"], a, constant((1 << shift) - 1, a.dtype))


def power(builder: Builder, operands: Sequence[Value], attributes: Attributes) -> Value | None:
    """Small whole exponents become products, as close to the true result as the general method."""
    base, exponent = operands
    if not any(_is(exponent, whole) for whole in range(5 if base.dtype.accumulator is base.dtype else 3)):
        return None
    assert isinstance(exponent, Constant)
    result: Value = base if exponent.number else constant(1, base.dtype)
    for _ in range(int(exponent.number.real) - 1):
        result = builder(REGISTRY["multiply"], result, base)
    return result


def shift(builder: Builder, operands: Sequence[Value], attributes: Attributes) -> Value | None:
    return operands[0] if _is(operands[1], 0) or _is(operands[0], 0) else None


def shift_left(builder: Builder, operands: Sequence[Value], attributes: Attributes) -> Value | None:
    """A field that goes back to where it was taken from. With `bitwise_or`, this undoes the unpacking of a word."""
    (field, mask), distance = _masked(operands[0]), operands[1]
    if (
        mask
        and isinstance(distance, Constant)
        and (source := _producer(field, "native.shift_right"))[1:] == (distance,)
    ):
        return builder(
            REGISTRY["bitwise_and"], source[0], constant(mask << distance.number % 32 & 0xFFFFFFFF, field.dtype)
        )
    return shift(builder, operands, attributes)


def _masked(value: Value) -> tuple[Value, int]:
    """The word and the mask, if it is some bits of a word; otherwise a mask of 0."""
    word, mask = _producer(value, "bitwise_and") or (value, None)
    return word, mask.number if isinstance(mask, Constant) and value.type is dtypes.uint32 else 0


def multiply_high(builder: Builder, operands: Sequence[Value], attributes: Attributes) -> Value | None:
    for a, b in (operands, operands[::-1]):
        if _is(b, 0) or _is(b, 1):
            return constant(0, a.dtype)
        if shift := _power_of_two(b):
            return builder(REGISTRY["native.shift_right"], a, constant(32 - shift, a.dtype))
    return None


def less(builder: Builder, operands: Sequence[Value], attributes: Attributes) -> Value | None:
    a, b = operands
    never = a is b or (a.dtype.is_integer and (_is(b, b.dtype.least) or _is(a, a.dtype.greatest)))
    return constant(False, dtypes.bool) if never else None


def bitwise_and(builder: Builder, operands: Sequence[Value], attributes: Attributes) -> Value | None:
    for a, b in (operands, operands[::-1]):
        if _is(a, 0) or _all_ones(b) or a is b:
            return a
    return None


def bitwise_or(builder: Builder, operands: Sequence[Value], attributes: Attributes) -> Value | None:
    for a, b in (operands, operands[::-1]):
        if _is(b, 0) or _all_ones(a) or a is b:
            return a
    (word, mask), (other, more) = map(_masked, operands)
    if mask and more and word is other:
        return builder(REGISTRY["bitwise_and"], word, constant(mask | more, word.dtype))
    return None


def bitwise_invert(builder: Builder, operands: Sequence[Value], attributes: Attributes) -> Value | None:
    return next(iter(_producer(operands[0], "bitwise_invert")), None)


def select(builder: Builder, operands: Sequence[Value], attributes: Attributes) -> Value | None:
    condition, a, b = operands
    if isinstance(condition, Constant):
        return a if condition.number else b
    if a is b:
        return a
    if opposite := _producer(condition, "bitwise_invert"):
        return builder(REGISTRY["select"], opposite[0], b, a)
    if a.type is dtypes.bool:
        if _is(b, False) or b is condition:
            return builder(REGISTRY["bitwise_and"], condition, a)
        if _is(a, True) or a is condition:
            return builder(REGISTRY["bitwise_or"], condition, b)
        if _is(a, False):
            return builder(REGISTRY["bitwise_and"], builder(REGISTRY["bitwise_invert"], condition), b)
    return None


def convert(builder: Builder, operands: Sequence[Value], attributes: Attributes) -> Value | None:
    (value,) = operands
    if value.type is attributes["to"]:
        return value
    to, middle = attributes["to"], value.dtype
    keeps_bits = to.is_integer and middle.is_integer and middle.bits >= to.bits
    source = _producer(value, "cast") or (_producer(value, "bitcast") if keeps_bits else ())
    is_round_trip = source and source[0].type is to and (keeps_bits or middle is source[0].dtype.accumulator)
    return source[0] if is_round_trip else None


def bitcast(builder: Builder, operands: Sequence[Value], attributes: Attributes) -> Value | None:
    (value,), to = operands, attributes["to"]
    if value.type is to or (to.is_integer and value.dtype.is_integer):
        return convert(builder, operands, attributes)
    return None


def extract(builder: Builder, operands: Sequence[Value], attributes: Attributes) -> Value | None:
    parts = _producer(operands[0], "vector")
    return parts[attributes["lane"]] if parts else None


def word(builder: Builder, operands: Sequence[Value], attributes: Attributes) -> Value | None:
    (value,), index = operands, attributes["index"]
    if isinstance(value, Constant):
        return Constant.of(dtypes.uint32, value.bits[4 * index :][:4])
    words = _producer(value, "native.from_words")
    if words and value.dtype.bits in (8, 16) and not value.dtype.is_bool:
        return builder(REGISTRY["bitwise_and"], words[0], constant((1 << value.dtype.bits) - 1, dtypes.uint32))
    return words[index] if words and value.dtype.bits >= 32 else None


def from_words(builder: Builder, operands: Sequence[Value], attributes: Attributes) -> Value | None:
    wholes = [_producer(part, "native.word") for part in operands]
    in_order = all(
        whole and part.op and part.op.attributes["index"] == k
        for k, (part, whole) in enumerate(zip(operands, wholes, strict=True))
    )
    return wholes[0][0] if in_order and len(set(wholes)) == 1 and wholes[0][0].type is attributes["to"] else None
