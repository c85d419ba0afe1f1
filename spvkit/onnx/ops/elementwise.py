"""Functions of each element."""

from __future__ import annotations

import math
from functools import reduce
from typing import Any

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.numpy.checks import require
from spvkit.base.errors import BadValueError
from spvkit.base.promotion import promote
from spvkit.onnx.registry import chosen, op
from spvkit.onnx.values import MAX_KNOWN, Value, converted, dtype_of, known, namespace, on_device, setting, widened
from spvkit.spirv.text import printable
from spvkit.tensor.shapes import broadcast_shapes

_SAME_NAMES = "Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Exp Expm1 IsNaN Log Log1p Sin Sinh Tan Tanh"
_FOLDING = {
    "Abs": "abs",
    "Add": "add",
    "And": "logical_and",
    "BitwiseAnd": "bitwise_and",
    "BitwiseNot": "bitwise_invert",
    "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor",
    "Ceil": "ceil",
    "Equal": "equal",
    "Floor": "floor",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "Mul": "multiply",
    "Neg": "negative",
    "Not": "logical_not",
    "Or": "logical_or",
    "Reciprocal": "reciprocal",
    "Round": "round",
    "Sign": "sign",
    "Sqrt": "sqrt",
    "Sub": "subtract",
    "Where": "where",
    "Xor": "logical_xor",
}


def _on_device(name: str) -> None:
    @op(name)
    def apply(x: Array) -> Array:
        result: Array = getattr(sk, name.lower())(x)
        return result if result.dtype.is_bool else converted(result, x.dtype)


def _folding(name: str, function: str) -> None:
    @op(name)
    def apply(*operands: Value) -> Value:
        return getattr(namespace(operands[0]), function)(*operands)


def _variadic(name: str, function: str) -> None:
    @op(name)
    def apply(*operands: Value) -> Value:
        if math.prod(broadcast_shapes(x.shape for x in operands)) > MAX_KNOWN:
            operands = tuple(map(on_device, operands))
        total = reduce(getattr(namespace(operands[0]), function), map(widened, operands))
        return converted(total, dtype_of(operands[0]))


for _name in _SAME_NAMES.split():
    _on_device(_name)
for _name, _function in _FOLDING.items():
    _folding(_name, _function)
for _name, _function in {"Max": "maximum", "Min": "minimum", "Sum": "add"}.items():
    _variadic(_name, _function)


@op("Mean")
def mean(*operands: Array) -> Value:
    return converted(reduce(sk.add, map(widened, operands)) / len(operands), operands[0].dtype)


def _check_divisor(b: Value) -> None:
    """As in onnxruntime, an integer 0 is a fault. A trial's values mean nothing."""
    if not (shared := setting.get()).is_trial:
        place = f"{printable(shared.node)}: " if isinstance(b, Array) else ""
        require(b != 0, f"{place}an integer is divided by zero")


@op("Div")
def divide(a: Value, b: Value) -> Value:
    """Integers are truncated."""
    if not dtype_of(a).is_integer:
        return a / b
    _check_divisor(b)
    quotient = a // b
    if dtype_of(a).category == "uint":
        return quotient
    return namespace(a).where((quotient < 0) & (quotient * b != a), quotient + 1, quotient)


@op("Mod")
def modulo(a: Value, b: Value, *, fmod: int = 0) -> Value:
    xp = namespace(a)
    if not fmod:
        if dtype_of(a).is_integer:
            _check_divisor(b)
        return a % b
    return a - divide(a, b) * b if dtype_of(a).is_integer else xp.copysign(xp.abs(a) % xp.abs(b), a)


@op("Pow")
def power(x: Value, y: Value) -> Value:
    base, exponent = dtype_of(x), dtype_of(y)
    if exponent.is_integer and not base.is_integer:
        # The exponent keeps its type, since a float may not have its last bit, which decides the sign.
        return converted(namespace(x).pow(widened(x), y), base)
    if exponent.is_integer and not isinstance(y, Array) and (y < 0).any():
        # NumPy would refuse these.
        x, y = on_device(x), on_device(y)
    # In float32 a whole power could fall just short of its integer.
    common = base if exponent.is_integer else sk.float64 if base.is_integer else promote(base, exponent)
    return converted(namespace(x).pow(converted(x, common), converted(y, common)), base)


@op("BitShift")
def bit_shift(x: Array, y: Array, *, direction: str) -> Array:
    return chosen({"LEFT": sk.bitwise_left_shift, "RIGHT": sk.bitwise_right_shift}, direction, "the direction")(x, y)


@op("IsInf")
def is_inf(x: Array, *, detect_negative: int = 1, detect_positive: int = 1) -> Array:
    return sk.isinf(x) & sk.where(widened(x) < 0, bool(detect_negative), bool(detect_positive))


@op("Clip")
def clip(x: Value, min: Value | None = None, max: Value | None = None) -> Value:
    raised = x if min is None else namespace(x).maximum(x, min)
    return raised if max is None else namespace(x).minimum(raised, max)


@op("Dropout")
def dropout(x: Array, ratio: Any = 0.5, training_mode: bool = False, *, seed: int = 0) -> list[Array]:
    if training_mode and known(ratio).item():
        raise BadValueError("dropping at random, for training, is not supported")
    return [x, sk.ones(x.shape, sk.bool)]
