"""What Python's own functions, `math` and NumPy's ufuncs mean when an argument is a device value."""

from __future__ import annotations

import builtins
import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from types import FunctionType
from typing import Any

import numpy as np

from spvkit.base import dtypes
from spvkit.base.dtypes import DType, kernel_dtype
from spvkit.base.guards import is_same
from spvkit.base.promotion import float_of
from spvkit.ir import scalar_ops as ops
from spvkit.ir.core import Value
from spvkit.ir.opdef import REGISTRY, OpDef
from spvkit.lang.composites import Vector, broadcast, leaves
from spvkit.lang.element_types import element_type
from spvkit.lang.objects import Context, Intrinsic, KernelObject, describe, is_compile_time
from spvkit.lang.outside import state_of
from spvkit.lang.scalars import apply, cast, from_python, scalar_type, select
from spvkit.lang.sequences import Range, backwards, enumerated, unrolled, zipped
from spvkit.lang.state import KernelList
from spvkit.lang.texts import print_line


def _elementwise(definition: OpDef, context: Context, *operands: Any) -> Any:
    return broadcast(context, partial(apply, context, definition), *operands)


def scalar_function(definition: OpDef, doc: str = "") -> Intrinsic:
    def build(context: Context, *operands: Any) -> Any:
        if len(operands) != len(definition.operands):
            raise context.error(f"{definition.name} takes {len(definition.operands)} arguments, not {len(operands)}")
        return _elementwise(definition, context, *operands)

    # As on NumPy's ufuncs, the docstring starts with the signature.
    return Intrinsic(build, definition.name, f"{definition.name}({', '.join(definition.operands)})\n\n{doc}")


def _length(context: Context, sized: Any) -> Any:
    if isinstance(sized, Value):
        raise context.error(f"{describe(sized)} has no length")
    return sized.length(context) if isinstance(sized, KernelObject) else len(sized)


def _folded(context: Context, definition: OpDef, in_python: Callable[[Any, Any], Any], items: Any) -> Any:
    """Python numbers are combined in Python until they meet a device value, so that they keep all their digits."""
    return reduce(
        lambda a, b: in_python(a, b) if is_compile_time((a, b)) else _elementwise(definition, context, a, b), items
    )


def _extreme(definition: OpDef, context: Context, *values: Any) -> Any:
    items = unrolled(context, values[0]) if len(values) == 1 else values
    in_python = min if definition is ops.MINIMUM else max
    return in_python(items) if is_compile_time(items) else _folded(context, definition, in_python, items)


def _sum(context: Context, values: Any, start: Any = 0) -> Any:
    items = [start, *unrolled(context, values)]
    return sum(items) if is_compile_time(items) else _folded(context, ops.ADD, operator.add, items)


def _quantifier(definition: OpDef, context: Context, values: Any) -> Any:
    items = leaves(values) if isinstance(values, Vector) else unrolled(context, values)
    truths = [cast(context, value, dtypes.bool) for value in items]
    return reduce(partial(apply, context, definition), truths, definition is ops.AND)  # type: ignore[arg-type]


def _real_type(context: Context, value: Any, user: str) -> DType:
    dtype = scalar_type(context, [value], user)
    if dtype.is_complex:
        raise context.error(f"{user} does not take {dtype}; use its .real, its .imag or its abs()")
    return dtype


def _to_integer(rounding: str, context: Context, value: Any) -> Any:
    dtype = _real_type(context, value, rounding)
    if not dtype.is_float:
        return value
    return _to_real(int, context, apply(context, REGISTRY[rounding], value))


def _inexact(context: Context, value: Any) -> Any:
    if isinstance(value, Value) and (value in context.numbers.of or value.dtype.is_integer):
        return apply(context, ops.MULTIPLY, value, 1.0)
    return cast(context, value, float_of(value.dtype)) if isinstance(value, Value) else float(value)


def _to_real(python_type: type, context: Context, value: Any) -> Value:
    """A Python number stays one, and 64 bits are kept."""
    dtype = _real_type(context, value, python_type.__name__)
    if value in context.numbers.of:
        on_device = partial(cast, context, value, kernel_dtype(python_type))
        return context.numbers.combined(ops.MULTIPLY, python_type, (value, python_type(1)), on_device)
    if python_type is float:
        return cast(context, value, dtype if dtype is dtypes.float64 else context.numbers.default_float)
    return cast(context, value, dtypes.int32 if dtype.bits < 64 else dtype if dtype.is_integer else dtypes.int64)


def _complex(context: Context, real: Any, imag: Any = None) -> Any:
    if imag is None:
        return cast(context, real, dtypes.complex64)
    return _elementwise(REGISTRY["complex"], context, real, imag)


def _log(context: Context, value: Any, base: Any = None) -> Value:
    log = partial(apply, context, REGISTRY["log"])
    if base is None:
        return log(value)
    dtype = float_of(scalar_type(context, [value, base, 1.0], "log"))
    logarithms = (log(cast(context, number, dtype.accumulator)) for number in (value, base))
    return cast(context, apply(context, ops.DIVIDE, *logarithms), dtype)


def _fmod(context: Context, a: Any, b: Any) -> Value:
    dtype = scalar_type(context, [a, b, 1.0], "fmod")
    a, b = (cast(context, value, dtype) for value in (a, b))
    remainder = apply(context, ops.REMAINDER, apply(context, ops.ABS, a), apply(context, ops.ABS, b))
    return apply(context, REGISTRY["copysign"], remainder, a)


def _hypot(context: Context, *values: Any) -> Any:
    return _folded(context, REGISTRY["hypot"], math.hypot, values if len(values) > 1 else (*values, 0.0))


def _scaled(factor: float, context: Context, value: Any) -> Value:
    return apply(context, ops.MULTIPLY, value, factor)


def _product(context: Context, values: Any, *, start: Any = 1) -> Any:
    return _folded(context, ops.MULTIPLY, operator.mul, [start, *unrolled(context, values)])


_IMPLEMENTATIONS: dict[Any, Callable[..., Any]] = {
    len: _length,
    min: partial(_extreme, ops.MINIMUM),
    max: partial(_extreme, ops.MAXIMUM),
    sum: _sum,
    all: partial(_quantifier, ops.AND),
    any: partial(_quantifier, ops.OR),
    int: partial(_to_real, int),
    float: partial(_to_real, float),
    complex: _complex,
    bool: lambda context, value: cast(context, value, dtypes.bool),
    divmod: lambda context, a, b: (apply(context, ops.FLOOR_DIVIDE, a, b), apply(context, ops.REMAINDER, a, b)),
    round: partial(_to_integer, "round"),
    tuple: lambda context, items: tuple(unrolled(context, items)),
    list: lambda context, items: context.new_list(unrolled(context, items)),
    enumerate: enumerated,
    zip: zipped,
    reversed: backwards,
    print: print_line,
    math.floor: partial(_to_integer, "floor"),
    math.ceil: partial(_to_integer, "ceil"),
    math.trunc: partial(_to_integer, "trunc"),
    np.where: lambda context, *operands: broadcast(context, partial(select, context), *operands),
    np.clip: lambda context, x, low, high: _extreme(ops.MINIMUM, context, _extreme(ops.MAXIMUM, context, x, low), high),
    np.square: lambda context, x: _elementwise(ops.MULTIPLY, context, x, x),
    operator.add: partial(_elementwise, ops.ADD),
    operator.sub: partial(_elementwise, ops.SUBTRACT),
    operator.mul: partial(_elementwise, ops.MULTIPLY),
    operator.and_: partial(_elementwise, ops.AND),
    operator.or_: partial(_elementwise, ops.OR),
    operator.xor: partial(_elementwise, ops.XOR),
    math.log: _log,
    math.fmod: _fmod,
    math.hypot: _hypot,
    math.prod: _product,
    math.exp2: lambda context, value: apply(context, ops.POW, 2.0, value),
    math.degrees: partial(_scaled, 180 / math.pi),
    math.radians: partial(_scaled, math.pi / 180),
    math.fabs: lambda context, value: apply(context, ops.ABS, _inexact(context, value)),
    math.pow: lambda context, a, b: apply(context, ops.POW, _inexact(context, a), b),
}
_ON_DEVICE_VALUES = {
    getattr(module, name): scalar_function(REGISTRY[name])
    for module in (builtins, math, np)
    for name in (definition.name for definition in ops.KINDS)
    # That of `math` rounds the quotient to nearest, and NumPy's rounds it down.
    if hasattr(module, name) and getattr(module, name) is not math.remainder
} | {function: Intrinsic(build, function.__name__) for function, build in _IMPLEMENTATIONS.items()}

_NOT_IN_KERNELS = (input, open, eval, exec, breakpoint)


def _call_in_python(context: Context, callee: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    """It runs once, however often the device would come here, so it may change only what was made here."""
    older = [
        (value, state_of(value))
        for value in (getattr(callee, "__self__", None), *arguments, *keywords.values())
        if context.outside.is_from_another_block(value)
        or (isinstance(value, KernelList) and not context.journal.is_local(value))
    ]
    result = context.outside.call(callee, *arguments, **keywords)
    for value, state in older:
        if not is_same(state_of(value), state):
            raise context.error(
                f"this changes {describe(value)} once, when the kernel is compiled, but it stands in a branch or loop "
                "on the device; move it out, or loop with sl.static_range"
            )
    return context.new_list(result) if type(result) is list else from_python(result)


def call(context: Context, callee: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    """Any call in kernel code. A Python function runs at once if all its arguments are known at compile time."""
    if isinstance(callee, KernelObject):
        return callee.call(context, arguments, keywords)
    if isinstance(callee, partial):
        given = {name: from_python(value) for name, value in callee.keywords.items()} | keywords
        return call(context, callee.func, [*map(from_python, callee.args), *arguments], given)
    if isinstance(callee, np.dtype):
        return call(context, element_type(callee), arguments, keywords)
    if not callable(callee):
        raise context.error(f"{describe(callee)} cannot be called")
    name = getattr(callee, "__name__", describe(callee))
    if callee is range:
        return Range(context, *arguments, **keywords)
    if isinstance(callee, DType) or (isinstance(callee, type) and issubclass(callee, np.generic)):
        if len(arguments) != 1 or keywords:
            raise context.error("a cast takes one argument")
        return broadcast(context, lambda value: cast(context, value, kernel_dtype(callee)), arguments[0])
    if isinstance(callee, type) and issubclass(callee, tuple) and hasattr(callee, "_fields"):
        return callee(*arguments, **keywords)
    if any(callee is refused for refused in _NOT_IN_KERNELS):
        raise context.error(f"{name}() is not supported in a kernel")
    if callee is not print and is_compile_time([*arguments, *keywords.values()]):
        return _call_in_python(context, callee, arguments, keywords)
    if callee in _ON_DEVICE_VALUES:
        return _ON_DEVICE_VALUES[callee].call(context, arguments, keywords)
    if isinstance(callee, FunctionType) and str(callee.__module__).partition(".")[0] == "spvkit":
        if getattr(np, name, None) in _ON_DEVICE_VALUES:
            # A script that imports spvkit as np may call it so.
            return call(context, getattr(np, name), arguments, keywords)
        raise context.error(f"sk.{name}() works on arrays, outside kernels; a kernel's functions are in spvkit.lang")
    if not isinstance(callee, FunctionType):
        raise context.error(f"{name}() cannot take device values")
    raise context.error(f"{name}() runs in Python and cannot take device values; mark a helper with @sl.func")
