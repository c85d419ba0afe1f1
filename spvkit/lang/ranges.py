"""Python's `range`, with bounds that may be device values."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from spvkit.base import dtypes
from spvkit.ir import scalar_ops as ops
from spvkit.ir.core import Value
from spvkit.ir.report_ops import ASSERT
from spvkit.lang.objects import Context, KernelObject, describe, is_compile_time
from spvkit.lang.scalars import apply, cast, is_scalar, scalar_type, select

_ZERO_STEP = "the step of a range cannot be zero"


class DeviceSequence(KernelObject):
    """What a loop on the device runs over: a length, and an item for each iteration."""

    is_never_empty = False

    def at(self, context: Context, iteration: Value) -> Any:
        raise NotImplementedError


class Range(DeviceSequence):
    description = "a range"

    def __init__(self, context: Context, *bounds: Any) -> None:
        if not 1 <= len(bounds) <= 3:
            raise context.error(f"range takes one to three arguments, not {len(bounds)}")
        for bound in bounds:
            if not is_scalar(bound) or scalar_type(context, [bound]).category not in ("bool", "int", "uint"):
                raise context.error(f"range needs integers, not {describe(bound)}")
        # As Python's integers, the bounds and the loop's variable do not wrap at a narrow type's width.
        bounds = tuple(cast(context, b, dtypes.int32) if _is_narrow(b) else b for b in bounds)
        self.start, self.stop, self.step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
        if self.step == 0:
            raise context.error(_ZERO_STEP)
        if isinstance(self.step, Value) and context.bounds != "unchecked":
            context.builder.do(ASSERT, apply(context, ops.NOT_EQUAL, self.step, 0), text=_ZERO_STEP, error="value")
        self.dtype = scalar_type(context, [self.start, self.stop, 0])
        if self.dtype.bits < scalar_type(context, [self.step]).bits:
            self.dtype = dtypes.int64
        self.unsigned = dtypes.uint64 if self.dtype.bits == 64 else dtypes.uint32
        self.known = range(*bounds) if is_compile_time(bounds) else None
        self.is_never_empty = bool(self.known)

    def items(self, context: Context) -> Iterable[Any]:
        if self.known is None:
            raise context.error("a range with device bounds can only be used directly in a for statement")
        return self.known

    def length(self, context: Context) -> Any:
        """The number of iterations. A device step of zero gives none."""
        if self.known is not None:
            return len(self.known)
        start, stop = (cast(context, bound, self.dtype) for bound in (self.start, self.stop))
        if self.start == 0 and self.step == 1 and self.dtype is dtypes.int32:
            return apply(context, ops.MAXIMUM, stop, 0)
        stride: Any
        if isinstance(self.step, Value):
            rising = apply(context, ops.GREATER, self.step, 0)
            low, high = select(context, rising, start, stop), select(context, rising, stop, start)
            step = cast(context, self.step, self.unsigned)
            stride = select(context, rising, step, apply(context, ops.NEGATIVE, step))
        else:
            low, high = (start, stop) if self.step > 0 else (stop, start)
            stride = cast(context, abs(self.step), self.unsigned)
        # The distance can pass the range of a signed type, but never that of the unsigned one.
        last = cast(context, apply(context, ops.SUBTRACT, apply(context, ops.SUBTRACT, high, low), 1), self.unsigned)
        iterations = apply(context, ops.ADD, apply(context, ops.FLOOR_DIVIDE, last, stride), 1)
        runs = apply(context, ops.AND, apply(context, ops.LESS, low, high), apply(context, ops.NOT_EQUAL, stride, 0))
        return cast(context, select(context, runs, apply(context, ops.MINIMUM, iterations, 2**31 - 1), 0), dtypes.int32)

    def at(self, context: Context, iteration: Value) -> Value:
        iteration = cast(context, iteration, self.dtype)
        if self.step != 1:
            step = self.step
            if not isinstance(step, Value):
                step = (step - self.dtype.least) % (1 << self.dtype.bits) + self.dtype.least
            iteration = apply(context, ops.MULTIPLY, iteration, cast(context, step, self.dtype))
        return (
            iteration if self.start == 0 else apply(context, ops.ADD, iteration, cast(context, self.start, self.dtype))
        )


def _is_narrow(bound: Any) -> bool:
    return isinstance(bound, Value) and bound.dtype.bits < 32
