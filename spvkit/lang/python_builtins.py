"""What Python's own functions, `math` and NumPy's ufuncs mean when an argument is a device value."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable, Iterable
from functools import partial, reduce
from itertools import islice
from typing import Any

import numpy as np

from spvkit.base import dtypes
from spvkit.base.dtypes import DType, as_dtype
from spvkit.ir import scalar_ops as ops
from spvkit.ir.core import Value
from spvkit.ir.opdef import REGISTRY, OpDef
from spvkit.lang.objects import Context, Intrinsic, KernelObject, describe, is_compile_time
from spvkit.lang.ranges import Range
from spvkit.lang.scalars import apply, cast, from_python, scalar_type

MAX_UNROLLED_TURNS = 100_000


def unrolled(context: Context, iterable: Any) -> list[Any]:
    """The items of something whose length is known at compile time."""
    if isinstance(iterable, KernelObject):
        iterable = iterable.items(context)
    if not isinstance(iterable, Iterable):
        raise context.error(f"{describe(iterable)} cannot be unpacked or looped over")
    items = list(islice(iterable, MAX_UNROLLED_TURNS + 1))
    context.unrolled_turns += len(items)
    if context.unrolled_turns > MAX_UNROLLED_TURNS:
        raise context.error(f"the kernel unrolls more than {MAX_UNROLLED_TURNS:,} turns in all; loop over a range")
    return list(map(from_python, items))


def scalar_function(definition: OpDef) -> Intrinsic:
    def build(context: Context, *operands: Any) -> Value:
        if len(operands) != len(definition.operands):
            raise context.error(f"{definition.name} takes {len(definition.operands)} arguments, not {len(operands)}")
        return apply(context, definition, *operands)

    return Intrinsic(build, definition.name)


def _length(context: Context, sized: Any) -> Any:
    if isinstance(sized, Value):
        raise context.error(f"{describe(sized)} has no length")
    return sized.length(context) if isinstance(sized, KernelObject) else len(sized)


def _extreme(definition: OpDef, context: Context, *values: Any) -> Any:
    items = unrolled(context, values[0]) if len(values) == 1 else values
    if is_compile_time(items):
        return (min if definition is ops.MINIMUM else max)(items)
    return reduce(partial(apply, context, definition), items)


def _sum(context: Context, values: Any, start: Any = 0) -> Any:
    items = [start, *unrolled(context, values)]
    return sum(items) if is_compile_time(items) else reduce(partial(apply, context, ops.ADD), items)


def _quantifier(definition: OpDef, context: Context, values: Any) -> Any:
    truths = [cast(context, value, dtypes.bool) for value in unrolled(context, values)]
    return reduce(partial(apply, context, definition), truths, definition is ops.AND)  # type: ignore[arg-type]


def _to_integer(rounding: str, context: Context, value: Any) -> Any:
    if not scalar_type(context, [value], rounding).is_float:
        return value
    return cast(context, apply(context, REGISTRY[rounding], value), dtypes.int32)


def _int(context: Context, value: Any) -> Value:
    return cast(context, value, dtypes.int32)


def _log(context: Context, value: Any, base: Any = None) -> Value:
    log = partial(apply, context, REGISTRY["log"])
    return log(value) if base is None else apply(context, ops.DIVIDE, log(value), log(base))


def _on_sequences(function: Callable[..., Any], context: Context, *sequences: Any, **keywords: Any) -> Any:
    return tuple(function(*(unrolled(context, sequence) for sequence in sequences), **keywords))


_IMPLEMENTATIONS: dict[Any, Callable[..., Any]] = {
    len: _length,
    min: partial(_extreme, ops.MINIMUM),
    max: partial(_extreme, ops.MAXIMUM),
    sum: _sum,
    all: partial(_quantifier, ops.AND),
    any: partial(_quantifier, ops.OR),
    int: _int,
    float: lambda context, value: cast(context, value, dtypes.float32),
    bool: lambda context, value: cast(context, value, dtypes.bool),
    divmod: lambda context, a, b: (apply(context, ops.FLOOR_DIVIDE, a, b), apply(context, ops.REMAINDER, a, b)),
    round: partial(_to_integer, "round"),
    tuple: lambda context, items: tuple(unrolled(context, items)),
    list: lambda context, items: context.new_list(unrolled(context, items)),
    enumerate: lambda context, items, start=0: tuple(enumerate(unrolled(context, items), start)),
    zip: partial(_on_sequences, zip),
    reversed: partial(_on_sequences, reversed),
    math.floor: partial(_to_integer, "floor"),
    math.ceil: partial(_to_integer, "ceil"),
    math.trunc: partial(_to_integer, "trunc"),
    math.log: _log,
    math.fabs: lambda context, value: apply(context, ops.ABS, cast(context, value, dtypes.float32)),
    math.pow: lambda context, a, b: apply(context, ops.POW, cast(context, a, dtypes.float32), b),
}
_ON_DEVICE_VALUES = {
    getattr(module, name): scalar_function(REGISTRY[name])
    for module in (builtins, math, np)
    for name in (definition.name for definition in ops.KINDS)
    if hasattr(module, name)
} | {function: Intrinsic(build, function.__name__) for function, build in _IMPLEMENTATIONS.items()}

_NOT_IN_KERNELS = (print, input, open, eval, exec, breakpoint)


def call(context: Context, callee: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    """Any call in kernel code. A Python function runs at once if all its arguments are known at compile time."""
    if isinstance(callee, KernelObject):
        return callee.call(context, arguments, keywords)
    if not callable(callee):
        raise context.error(f"{describe(callee)} cannot be called")
    name = getattr(callee, "__name__", describe(callee))
    if callee is range:
        return Range(context, *arguments, **keywords)
    if isinstance(callee, DType) or (isinstance(callee, type) and issubclass(callee, np.generic)):
        if len(arguments) != 1 or keywords:
            raise context.error("a cast takes one argument")
        return cast(context, arguments[0], as_dtype(callee))
    if any(callee is refused for refused in _NOT_IN_KERNELS):
        raise context.error(f"{name}() is not supported in a kernel")
    if is_compile_time([*arguments, *keywords.values()]):
        result = callee(*arguments, **keywords)
        return context.new_list(result) if type(result) is list else from_python(result)
    if callee in _ON_DEVICE_VALUES:
        return _ON_DEVICE_VALUES[callee].call(context, arguments, keywords)
    raise context.error(f"{name}() runs in Python and cannot take device values; mark a helper with @sl.func")
