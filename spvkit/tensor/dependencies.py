"""What values of the logical IR depend on."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from spvkit.ir.core import Op, Region, Value
from spvkit.tensor.opaque_ops import outer_tensors


def used_by(op: Op) -> list[Value]:
    """Its operands, and the tensors from outside that its regions use."""
    return [*op.operands, *(value for region in op.regions for value in outer_tensors(region))]


def ops_behind(values: Iterable[Value], is_given: Callable[[Value], bool]) -> Iterator[Op]:
    """The ops that make the values from those that are given, each after the ops that it uses."""
    seen: set[Op] = set()
    pending: list[Value | Op] = [*reversed(list(values))]
    while pending:
        if isinstance(item := pending.pop(), Op):
            yield item
        elif item.op and item.op not in seen and not is_given(item):
            seen.add(item.op)
            pending += item.op, *used_by(item.op)[::-1]


def dependents(
    region: Region, sources: Iterable[Value], passes: Callable[[Value], bool] = lambda value: True
) -> set[Value]:
    """The sources, and the results of the region's ops that they reach, through values that `passes` accepts."""
    found = set(sources)
    for op in region.ops:
        if not found.isdisjoint(used_by(op)):
            found.update(filter(passes, op.results))
    return found
