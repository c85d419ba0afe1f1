"""Atomic operations on buffers, shared arrays and images. Each gives the old value, and orders no other access."""

from __future__ import annotations

from typing import Any

from spvkit.base import dtypes
from spvkit.base.dtypes import DType
from spvkit.ir import memory_ops
from spvkit.ir.conversion_ops import BITCAST
from spvkit.ir.opdef import REGISTRY
from spvkit.lang.arrays import DeviceArray
from spvkit.lang.helpers import Func
from spvkit.lang.images import DeviceImage
from spvkit.lang.intrinsics import bitcast
from spvkit.lang.objects import Context, Intrinsic, describe
from spvkit.lang.python_builtins import scalar_function
from spvkit.lang.record_arrays import RecordArray
from spvkit.lang.scalars import assignable

_ON_WORDS = ("add", "bitwise_and", "bitwise_or", "bitwise_xor", "exchange")
"""These do the same to an int32 as to its bits."""


def _window(context: Context, name: str, array: Any, index: Any, takes_floats: bool) -> DeviceArray:
    if not isinstance(array, DeviceArray) or getattr(array.memory.type, "space", "") == "local":
        raise context.error(f"{name} needs a buffer or a shared array, then an index, not {describe(array)}")
    window = array.indexed(context, index)
    dtype = window.base_type
    if window.shape:
        raise context.error(f"{name} needs one index for each axis of {array.description}, in a tuple")
    if not isinstance(dtype, DType) or not (dtype.is_integer or (dtype.is_float and takes_floats)):
        raise context.error(f"{name} does not take an array of {dtype}")
    if isinstance(window, RecordArray) and not dtype.is_basic:
        raise context.error(f"{name} takes a struct's field only if it is int32, uint32 or float32, not {dtype}")
    if isinstance(window, RecordArray) and not window.aligned:
        raise context.error(f"{name} needs a field at a multiple of 4 bytes; make the dtype with align=True")
    return window


def _on_field(context: Context, field: RecordArray, operation: Intrinsic, *values: Any) -> Any:
    """Runs an atomic of uint32 on the bits of a struct's field."""
    typed = [assignable(context, value, field.base_type, f"this field of {field.description}") for value in values]
    bits = [context.builder(BITCAST, value, to=dtypes.uint32) for value in typed]
    old = operation.call(context, [field.word(context), (), *bits], {})
    return context.builder(BITCAST, old, to=field.base_type)


def _atomic(name: str, kind: str) -> Intrinsic:
    def build(context: Context, array: Any, index: Any, value: Any) -> Any:
        if isinstance(array, DeviceImage):
            return array.atomic(context, name, index, value, kind=kind)
        window = _window(context, name, array, index, kind in memory_ops.FLOAT_ATOMIC_KINDS)
        if not isinstance(window, RecordArray):
            return context.builder(memory_ops.ATOMIC, *window.operands(context, value), kind=kind, **window.hints)
        dtype = window.base_type
        if kind == "exchange" or dtype is dtypes.uint32 or (dtype.is_integer and kind in _ON_WORDS):
            return _on_field(context, window, atomic, value)
        operand = assignable(context, value, dtype, f"this field of {window.description}")
        return update.call(context, [window.word(context), (), scalar_function(REGISTRY[kind]), operand], {})

    stored = "value" if kind == "exchange" else f"{kind}(array[index], value)"
    atomic = Intrinsic(build, name, f"Stores `{stored}` in `array[index]` atomically, and gives the old value.")
    return atomic


atomic_add = _atomic("atomic_add", "add")
atomic_min = _atomic("atomic_min", "minimum")
atomic_max = _atomic("atomic_max", "maximum")
atomic_and = _atomic("atomic_and", "bitwise_and")
atomic_or = _atomic("atomic_or", "bitwise_or")
atomic_xor = _atomic("atomic_xor", "bitwise_xor")
atomic_exchange = _atomic("atomic_exchange", "exchange")


@Intrinsic
def atomic_compare_exchange(context: Context, array: Any, index: Any, expected: Any, value: Any) -> Any:
    """Stores the value if the element has the bits of `expected`."""
    if isinstance(array, DeviceImage):
        return array.atomic(context, "atomic_compare_exchange", index, expected, value)
    window = _window(context, "atomic_compare_exchange", array, index, True)
    if isinstance(window, RecordArray):
        return _on_field(context, window, atomic_compare_exchange, expected, value)
    return context.builder(memory_ops.COMPARE_EXCHANGE, *window.operands(context, expected, value), **window.hints)


@Func
def update(words: Any, index: Any, combine: Any, value: Any) -> Any:
    """Combines the value into a word that holds its type. Bits are compared, so that a NaN ends the loop too."""
    seen = atomic_or(words, index, 0)
    while True:
        old = bitcast(seen, value.dtype)
        wanted = bitcast(combine(old, value), dtypes.uint32)
        found = atomic_compare_exchange(words, index, seen, wanted)
        if found == seen:
            return old
        seen = found


# Fields of a struct that do not fill one word. `first` and `last` are the words of their first and last bytes.


@Func
def load_bytes(first: Any, last: Any, offset: Any, size: int) -> Any:
    shift = 8 * (offset & 3)
    if size == 1:
        return first[()] >> shift & 0xFF
    return first[()] >> shift | last[()] << 32 - shift


@Func
def store_bytes(first: Any, last: Any, offset: Any, size: int, bits: Any) -> None:
    # Atomic, because other invocations may be writing the words' other bytes.
    shift, mask = 8 * (offset & 3), dtypes.uint32((1 << 8 * size) - 1)
    atomic_and(first, (), ~(mask << shift))
    atomic_or(first, (), bits << shift)
    if size > 1 and shift != 0:
        atomic_and(last, (), ~(mask >> 32 - shift))
        atomic_or(last, (), bits >> 32 - shift)
