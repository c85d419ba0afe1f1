"""Python's `range`, with bounds that may be device values."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from spvkit.base import dtypes
from spvkit.ir import scalar_ops as ops
from spvkit.ir.core import Value
from spvkit.lang.objects import Context, KernelObject, describe, is_compile_time
from spvkit.lang.scalars import apply, cast, is_scalar, scalar_type, select


class DeviceSequence(KernelObject):
    """What a loop on the device runs over: a length, and an item for each turn."""

    is_never_empty = False

    def at(self, context: Context, turn: Value) -> Any:
        raise NotImplementedError


class Range(DeviceSequence):
    description = "a range"

    def __init__(self, context: Context, *bounds: Any) -> None:
        if not 1 <= len(bounds) <= 3:
            raise context.error(f"range takes one to three arguments, not {len(bounds)}")
        for bound in bounds:
            if not is_scalar(bound) or scalar_type(context, [bound]).is_float:
                raise context.error(f"range needs integers, not {describe(bound)}")
        self.start, self.stop, self.step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
        if self.step == 0:
            raise context.error("the step of a range cannot be zero")
        self.dtype = scalar_type(context, [self.start, self.stop, 0])
        self.known = range(*bounds) if is_compile_time(bounds) else None
        self.is_never_empty = bool(self.known)

    def items(self, context: Context) -> Iterable[Any]:
        if self.known is None:
            raise context.error("a range with device bounds can only be used directly in a for statement")
        return self.known

    def length(self, context: Context) -> Any:
        """The number of turns. A device step of zero gives none."""
        if self.known is not None:
            return len(self.known)
        low: Any
        high: Any
        stride: Any
        if isinstance(self.step, Value):
            rising = apply(context, ops.GREATER, self.step, 0)
            low, high = select(context, rising, self.start, self.stop), select(context, rising, self.stop, self.start)
            stride = cast(context, apply(context, ops.ABS, self.step), dtypes.uint32)
        else:
            low, high = (self.start, self.stop) if self.step > 0 else (self.stop, self.start)
            stride = abs(self.step)
        if low == 0 and stride == 1 and self.dtype is dtypes.int32:
            return apply(context, ops.MAXIMUM, high, 0)
        # The distance can pass int32's range, but never uint32's.
        last = apply(context, ops.SUBTRACT, apply(context, ops.SUBTRACT, high, low), 1)
        turns = apply(context, ops.ADD, apply(context, ops.FLOOR_DIVIDE, cast(context, last, dtypes.uint32), stride), 1)
        runs = apply(context, ops.AND, apply(context, ops.LESS, low, high), apply(context, ops.NOT_EQUAL, stride, 0))
        return cast(context, select(context, runs, apply(context, ops.MINIMUM, turns, 2**31 - 1), 0), dtypes.int32)

    def at(self, context: Context, turn: Value) -> Value:
        if self.step != 1:
            step = cast(context, self.step, dtypes.int32)
            turn = apply(context, ops.MULTIPLY, turn, step)
        turn = cast(context, turn, self.dtype)
        return turn if self.start == 0 else apply(context, ops.ADD, turn, self.start)
