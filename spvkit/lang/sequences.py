"""What a `for` statement can loop over: on the device if the length is only known there, and unrolled otherwise."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial, reduce
from itertools import islice
from typing import Any

from spvkit.ir import scalar_ops as ops
from spvkit.ir.core import Value
from spvkit.lang.arrays import DeviceArray
from spvkit.lang.objects import Context, KernelObject, describe
from spvkit.lang.ranges import DeviceSequence, Range
from spvkit.lang.scalars import apply, from_python
from spvkit.lang.state import KernelList

MAX_UNROLLED_ITERATIONS = 100_000
_SHORT = 64
"""A range of at most this known length is unrolled under `enumerate`, `zip` and `reversed`."""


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
