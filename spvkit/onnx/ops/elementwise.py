"""Functions of each element, and changes of its type."""

from __future__ import annotations

import math
from functools import reduce
from typing import Any

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.numpy.checks import require
from spvkit.base.dtypes import DType
from spvkit.base.errors import BadValueError
from spvkit.base.promotion import promote
from spvkit.onnx.registry import chosen, op
from spvkit.onnx.tensors import element_type
from spvkit.onnx.values import (
    MAX_KNOWN,
    Value,
    converted,
    dtype_of,
    known,
    namespace,
    on_device,
    rounds_once,
    setting,
    widened,
)
from spvkit.spirv.text import printable
from spvkit.tensor.shapes import broadcast_shapes

_SAME_NAMES = "Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Exp Expm1 IsNaN Log Log1p Sin Sinh Tan Tanh"
_FOLDING = {
    **{name: name.lower() for name in ("Abs", "Add", "Ceil", "Floor", "Reciprocal", "Round", "Sign", "Sqrt", "Where")},
    **{name: name.lower() for name in ("Equal", "Greater", "Less")},
    **{name: f"logical_{name.lower()}" for name in ("And", "Not", "Or", "Xor")},
    **{f"Bitwise{name}": f"bitwise_{name.lower()}" for name in ("And", "Or", "Xor")},
    "BitwiseNot": "bitwise_invert",
    "GreaterOrEqual": "greater_equal",
    "LessOrEqual": "less_equal",
    "Mul": "multiply",
    "Neg": "negative",
    "Sub": "subtract",
}
_MANTISSA_BITS = 23
_ROUNDING_OFFSETS = {"up": (1 << _MANTISSA_BITS) - 1, "nearest": 1 << _MANTISSA_BITS - 1, "down": 0}
_NAN_EXPONENT = 255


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
    """A bound that is left out is the end of the type's finite range, so it still clips an infinity."""
    xp, dtype = namespace(x), dtype_of(x)
    least, greatest = (sk.finfo(dtype).min, sk.finfo(dtype).max) if dtype.is_float else (dtype.least, dtype.greatest)
    low, high = (
        xp.asarray(end, dtype=dtype) if given is None else given for given, end in ((min, least), (max, greatest))
    )
    return xp.minimum(xp.maximum(x, low), high)


@op("Dropout")
def dropout(x: Array, ratio: Any = 0.5, training_mode: bool = False, *, seed: int = 0) -> list[Array]:
    if training_mode and known(ratio).item():
        raise BadValueError("dropping at random, for training, is not supported")
    return [x, sk.ones(x.shape, sk.bool)]


def cast_to(x: Value, dtype: DType, saturate: int = 1, round_mode: str = "up") -> Value:
    if dtype_of(x) is dtype or (dtype.in_numpy and dtype_of(x).in_numpy):
        return converted(x, dtype)
    if dtype is sk.float8_e8m0fnu:
        return _power_of_two(on_device(x), saturate, round_mode)
    return sk.astype(on_device(x), dtype, saturate=bool(saturate) and dtype.is_float and dtype.bits == 8)


def _power_of_two(x: Array, saturate: int, round_mode: str) -> Array:
    """The type is float32's exponent field, and the mantissa's carry rounds it."""
    bits = sk.bitcast(converted(x, sk.float32), sk.uint32) & 0x7FFFFFFF
    exponent = (bits + chosen(_ROUNDING_OFFSETS, round_mode, "the round_mode")) >> _MANTISSA_BITS
    exponent = sk.where(bits <= 1 << _MANTISSA_BITS - 1, 0, sk.minimum(exponent, _NAN_EXPONENT - bool(saturate)))
    is_nan = bits > _NAN_EXPONENT << _MANTISSA_BITS
    return sk.bitcast(sk.where(is_nan, _NAN_EXPONENT, exponent).astype(sk.uint8), sk.float8_e8m0fnu)


@op("Cast")
def cast(x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    return cast_to(x, element_type(to), saturate, round_mode)


@op("CastLike")
def cast_like(x: Value, target: Any, *, saturate: int = 1, round_mode: str = "up") -> Value:
    return cast_to(x, dtype_of(target), saturate, round_mode)


@op("BitCast")
def bit_cast(x: Array, *, to: int) -> Array:
    dtype = element_type(to)
    if x.dtype.is_bool or dtype.is_bool:
        # A bool is a byte of 0 or 1.
        return sk.bitcast(x.astype(sk.uint8), dtype) if not dtype.is_bool else x.astype(sk.bool)
    return sk.bitcast(x, dtype)


# Activations. Those that are not here are expanded from their definitions.


@op("Relu")
def relu(x: Value) -> Value:
    return namespace(x).maximum(x, 0)


@op("LeakyRelu")
def leaky_relu(x: Array, *, alpha: float = 0.01) -> Array:
    return sk.where(x < 0, x * alpha, x)


@op("PRelu")
def parametric_relu(x: Array, slope: Array) -> Array:
    return sk.where(x < 0, x * slope, x)


@op("Gelu", "com.microsoft.Gelu")
def gelu(x: Array, *, approximate: str = "none") -> Array:
    return sk.nn.gelu(x, approximate=approximate)


@op("Elu")
def elu(x: Array, *, alpha: float = 1.0) -> Array:
    return sk.nn.elu(x, alpha)


def hard_sigmoid(x: Array, *, alpha: float = 0.2, beta: float = 0.5) -> Array:
    return sk.clip(alpha * x + beta, 0, 1)


def hard_swish(x: Array) -> Array:
    return x * hard_sigmoid(x, alpha=1 / 6)


op("HardSigmoid")(rounds_once(hard_sigmoid))
op("HardSwish")(rounds_once(hard_swish))
op("Softplus")(rounds_once(lambda x: sk.logaddexp(x, 0.0)))
op("Sigmoid")(lambda x: sk.nn.sigmoid(x))

ACTIVATIONS: dict[str, Any] = {
    "affine": lambda x, alpha=1.0, beta=0.0: alpha * x + beta,
    "clip": lambda x, low, high: sk.minimum(sk.maximum(x, low), high),
    "elu": elu,
    "hardsigmoid": hard_sigmoid,
    "hardswish": hard_swish,
    "leakyrelu": leaky_relu,
    "parametricsoftplus": lambda x, alpha, beta: alpha * sk.logaddexp(beta * x, 0.0),
    "relu": relu,
    "scaledtanh": lambda x, alpha=1.0, beta=1.0: alpha * sk.tanh(beta * x),
    "selu": lambda x, alpha=1.6732632, gamma=1.050701: gamma * sk.nn.elu(x, alpha),
    "sigmoid": lambda x: sk.nn.sigmoid(x),
    "softplus": lambda x: sk.logaddexp(x, 0.0),
    "softsign": lambda x: sk.nn.softsign(x),
    "tanh": lambda x: sk.tanh(x),
    "thresholdedrelu": lambda x, alpha=1.0: sk.where(x > alpha, x, 0),
}
"""Those that a recurrent or a fused op can name, in lower case."""
