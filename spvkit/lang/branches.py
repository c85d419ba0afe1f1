"""A branch on a device condition: both arms are compiled, and what they assign is merged."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from spvkit.base.errors import DTypeError, OutOfRangeError
from spvkit.ir.control_ops import IF
from spvkit.ir.core import Region, Value
from spvkit.lang.composites import parts_of, rebuilt, structure
from spvkit.lang.objects import Context, KernelObject, describe
from spvkit.lang.scalars import cast, is_number, is_scalar, scalar_type
from spvkit.lang.state import IRRELEVANT, SKIPPING, UNASSIGNED, Changes, KernelList, Slot, Unusable, Variables

_Recipe: TypeAlias = Callable[[Sequence[Value]], Any]
"""Makes a merged value from the results of the `if`."""

_PARTLY_ASSIGNED = Unusable("is not assigned on every path to here; give it a value before the branch")


def branch(context: Context, condition: bool | Value, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """Gives the value of the arm that runs."""
    if not isinstance(condition, Value):
        return then() if condition else otherwise()
    merger = _Merger(context)
    values, changes = [], []
    for region, arm in zip(merger.regions, (then, otherwise), strict=True):
        with context.builder.inside(region), context.journal.undone() as changed:
            values.append(arm())
        changes.append(changed)
    slots = {slot: merger.merge(*(_after(slot, arm) for arm in changes)) for slot in changes[0] | changes[1]}
    value = merger.merge(*values)
    results = context.builder.create(IF, [condition], {}, merger.regions)
    for slot, recipe in slots.items():
        context.journal.write(slot.holder, slot.key, recipe(results))
    if isinstance(merged := value(results), Unusable):
        raise context.error(f"this expression {merged.reason}")
    return merged


def same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and (is_number(a) or isinstance(a, str)) and repr(a) == repr(b))


def _after(slot: Slot, changes: Changes) -> Any:
    value = changes.get(slot, slot.value)
    has_left = isinstance(slot.holder, Variables) and changes.get(Slot(slot.holder, SKIPPING)) is True
    return IRRELEVANT if has_left and isinstance(value, Unusable) else value


def _fixed(value: Any) -> _Recipe:
    return lambda results: value


class _Merger:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.started = context.journal.now
        self.regions = Region(), Region()

    def merge(self, a: Any, b: Any) -> _Recipe:
        if same(a, b):
            return _fixed(a)
        relevant = [value for value in (a, b) if value is not IRRELEVANT]
        for value in relevant:
            if isinstance(value, Unusable):
                return _fixed(_PARTLY_ASSIGNED if value is UNASSIGNED else value)
        first = relevant[0]
        if structure(first) is not None:
            if all(structure(value) == structure(first) for value in relevant):
                return self._sequence(first, a, b)
        elif len(relevant) == 1 and not isinstance(first, Value):
            if not isinstance(first, KernelObject) or callable(first):
                return _fixed(first)
            return _fixed(Unusable("is made after a conditional exit from its block; make it before"))
        elif all(map(is_scalar, relevant)):
            return self._scalar(relevant, a, b)
        return _fixed(Unusable(f"is {describe(a)} on one path and {describe(b)} on the other"))

    def _sequence(self, model: Any, a: Any, b: Any) -> _Recipe:
        sides = ([IRRELEVANT] * len(parts_of(model)) if side is IRRELEVANT else parts_of(side) for side in (a, b))
        recipes = list(map(self.merge, *sides))

        def build(results: Sequence[Value]) -> Any:
            parts = [recipe(results) for recipe in recipes]
            if unusable := next((part for part in parts if isinstance(part, Unusable)), None):
                return unusable
            merged = rebuilt(self.context, model, parts)
            if all(isinstance(side, KernelList) and side.born <= self.started for side in (a, b)):
                merged.stands_for_others = True
            return merged

        return build

    def _scalar(self, relevant: list[Any], a: Any, b: Any) -> _Recipe:
        yields = []
        try:
            dtype = scalar_type(self.context, relevant)
            for region, value in zip(self.regions, (a, b), strict=True):
                with self.context.builder.inside(region):
                    yields.append(cast(self.context, 0 if value is IRRELEVANT else value, dtype))
        except (DTypeError, OutOfRangeError) as problem:
            return _fixed(Unusable(f"has different types on two paths: {problem.message}"))
        position = len(self.regions[0].yields)
        for region, value in zip(self.regions, yields, strict=True):
            region.yields.append(value)
        return lambda results: results[position]
