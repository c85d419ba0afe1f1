"""What a `for` statement can loop over: on the device if the length is only known there, and unrolled otherwise."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial, reduce
from itertools import islice
from typing import Any

from spvkit.base.dtypes import int32, int64, uint32, uint64
from spvkit.ir import scalar_ops as ops
from spvkit.ir.core import Value
from spvkit.ir.report_ops import ASSERT
from spvkit.lang.arrays import DeviceArray
from spvkit.lang.objects import Context, KernelObject, describe, is_compile_time
from spvkit.lang.scalars import apply, cast, from_python, is_scalar, scalar_type, select
from spvkit.lang.state import KernelList

MAX_UNROLLED_ITERATIONS = 100_000
_ZERO_STEP = "the step of a range cannot be zero"
_SHORT = 64
"""A range of at most this known length is unrolled under `enumerate`, `zip` and `reversed`."""


class DeviceSequence(KernelObject):
    """What a loop on the device runs over: a length, and an item for each iteration."""

    is_never_empty = False

    def at(self, context: Context, iteration: Value) -> Any:
        raise NotImplementedError


class Range(DeviceSequence):
    """Python's `range`, with bounds that may be device values."""

    description = "a range"

    def __init__(self, context: Context, *bounds: Any) -> None:
        if not 1 <= len(bounds) <= 3:
            raise context.error(f"range takes one to three arguments, not {len(bounds)}")
        for bound in bounds:
            if not is_scalar(bound) or scalar_type(context, [bound]).category not in ("bool", "int", "uint"):
                raise context.error(f"range needs integers, not {describe(bound)}")
        # As Python's integers, the bounds and the loop's variable do not wrap at a narrow type's width.
        bounds = tuple(cast(context, b, int32) if isinstance(b, Value) and b.dtype.bits < 32 else b for b in bounds)
        self.start, self.stop, self.step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
        if self.step == 0:
            raise context.error(_ZERO_STEP)
        if isinstance(self.step, Value) and context.bounds != "unchecked":
            context.builder.do(ASSERT, apply(context, ops.NOT_EQUAL, self.step, 0), text=_ZERO_STEP, error="value")
        self.dtype = scalar_type(context, [self.start, self.stop, 0])
        if self.dtype.bits < scalar_type(context, [self.step]).bits:
            self.dtype = int64
        self.unsigned = uint64 if self.dtype.bits == 64 else uint32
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
        if self.start == 0 and self.step == 1 and self.dtype is int32:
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
        return cast(context, select(context, runs, apply(context, ops.MINIMUM, iterations, 2**31 - 1), 0), int32)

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


class _Computed(DeviceSequence):
    description = "a sequence on the device"

    def __init__(self, count: Any, item: Callable[[Value], Any]) -> None:
        self._count = count
        self._item = item
        self.is_never_empty = type(count) is int and count > 0

    def length(self, context: Context) -> Any:
        return self._count

    def at(self, context: Context, iteration: Value) -> Any:
        return self._item(iteration)


def on_device(context: Context, iterable: Any) -> DeviceSequence | None:
    if isinstance(iterable, DeviceArray):
        return _Computed(iterable.length(context), partial(iterable.item, context))
    return iterable if isinstance(iterable, DeviceSequence) else None


def _first_items(iterable: Iterable[Any]) -> list[Any]:
    return list(islice(iterable, MAX_UNROLLED_ITERATIONS + 1))


def unrolled(context: Context, iterable: Any) -> list[Any]:
    """The items of something whose length is known at compile time."""
    is_own = isinstance(iterable, KernelObject | KernelList | tuple | range)
    if isinstance(iterable, KernelObject):
        iterable = iterable.items(context)
    if not isinstance(iterable, Iterable):
        raise context.error(f"{describe(iterable)} cannot be unpacked or looped over")
    if isinstance(iterable, set | frozenset):
        raise context.error("a set has no fixed order; sort it first")
    items = _first_items(iterable) if is_own else context.outside.call(_first_items, iterable)
    context.unrolled_iterations += len(items)
    if context.unrolled_iterations > MAX_UNROLLED_ITERATIONS:
        raise context.error(
            f"the kernel unrolls more than {MAX_UNROLLED_ITERATIONS:,} iterations in all; loop over a range"
        )
    return list(map(from_python, items))


def _all_on_device(context: Context, *iterables: Any) -> list[DeviceSequence]:
    """Empty if they are to be unrolled."""
    if all(isinstance(each, Range) and each.known is not None and len(each.known) <= _SHORT for each in iterables):
        return []
    found = [sequence for each in iterables if (sequence := on_device(context, each))]
    return found if len(found) == len(iterables) else []


def enumerated(context: Context, iterable: Any, start: Any = 0) -> Any:
    def number(iteration: Any) -> Any:
        return iteration + start if type(iteration) is type(start) is int else apply(context, ops.ADD, iteration, start)

    for inner in _all_on_device(context, iterable):
        return _Computed(inner.length(context), lambda iteration: (number(iteration), inner.at(context, iteration)))  # noqa: B023
    return tuple((number(iteration), item) for iteration, item in enumerate(unrolled(context, iterable)))


def zipped(context: Context, *iterables: Any, strict: bool = False) -> Any:
    inner = _all_on_device(context, *iterables)
    if not inner:
        return tuple(zip(*(unrolled(context, each) for each in iterables), strict=strict))
    if strict:
        raise context.error("zip cannot be strict on the device; assert that the lengths are equal")
    count = reduce(partial(apply, context, ops.MINIMUM), (each.length(context) for each in inner))
    return _Computed(count, lambda iteration: tuple(each.at(context, iteration) for each in inner))


def backwards(context: Context, iterable: Any) -> Any:
    found = _all_on_device(context, iterable)
    if not found:
        return tuple(reversed(unrolled(context, iterable)))
    count = found[0].length(context)
    last = apply(context, ops.SUBTRACT, count, 1)
    return _Computed(count, lambda iteration: found[0].at(context, apply(context, ops.SUBTRACT, last, iteration)))
