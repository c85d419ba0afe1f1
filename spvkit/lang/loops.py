"""Loops on the device. What the body assigns is carried from iteration to iteration.

The carried slots and their types start as a guess. The body is compiled again until it agrees with the guess.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import repeat
from typing import Any, TypeAlias

from spvkit.base import dtypes
from spvkit.base.dtypes import DType
from spvkit.base.errors import CompileError, DTypeError
from spvkit.ir.control_ops import FOR, WHILE
from spvkit.ir.core import Region, Value
from spvkit.lang.branches import same
from spvkit.lang.composites import leaves, map_leaves, parts_of, rebuilt, structure
from spvkit.lang.objects import Context, describe
from spvkit.lang.scalars import cast, is_scalar, scalar_type
from spvkit.lang.state import IRRELEVANT, UNASSIGNED, Changes, Slot, Unusable, Variables

_Form: TypeAlias = Any
"""A value with a DType in place of each scalar."""

_MAX_ATTEMPTS = 64
_LOOP_LOCAL = Unusable("is assigned only inside a loop, and may have no value here; give it one before the loop")


class Loop:
    def __init__(self, context: Context, assigned: Iterable[Slot], kept: Collection[Slot]) -> None:
        """`assigned` is the guess. Those of `kept` that the body is first to assign stay usable after the loop."""
        self.context = context
        self.kept = kept
        self.carried = {slot: self._form(slot.value) for slot in assigned if _is_data(slot.value)}

    def counted(self, count: Value, body: Callable[[Value], None]) -> None:
        region, changes = self._settle([dtypes.int32], body)
        self._finish(self.context.builder.create(FOR, [count, *self._current()], {}, [region]), changes)

    def conditional(self, test: Callable[[], Any], body: Callable[[], None]) -> None:
        region, changes = self._settle([], body)
        with self.context.builder.inside(self._region([])) as header, self.context.journal.undone():
            self._bind(header.arguments)
            with self.context.journal.undone() as tested:
                header.yields = [cast(self.context, test(), dtypes.bool)]
        if tested:
            self._rotated(test, body)
        else:
            self._finish(self.context.builder.create(WHILE, self._current(), {}, [header, region]), changes)

    def _rotated(self, test: Callable[[], Any], body: Callable[[], None]) -> None:
        """A loop's header can change nothing, so a test that does runs before the loop and after each iteration."""
        context = self.context
        goes_on = Slot(Variables(context.journal.now), "the condition")

        def run_test() -> None:
            context.journal.write(goes_on.holder, goes_on.key, cast(context, test(), dtypes.bool))

        def iteration() -> None:
            body()
            run_test()

        run_test()
        Loop(context, [*self.carried, goes_on], self.kept).conditional(lambda: goes_on.value, iteration)

    def _settle(self, leading: list[DType], body: Callable[..., None]) -> tuple[Region, Changes]:
        first_error: CompileError | None = None
        for attempt in range(_MAX_ATTEMPTS):
            region = self._region(leading)
            # A Python int is guessed to be an int32. If that fails, the body may want a uint32: let it choose.
            typed = {slot: form for slot, form in self.carried.items() if type(slot.value) is not int}
            may_guess_again = not attempt and len(typed) < len(self.carried)
            try:
                with self.context.builder.inside(region), self.context.journal.undone() as changes:
                    self._bind(region.arguments[len(leading) :])
                    body(*region.arguments[: len(leading)])
            except CompileError as error:
                self.context.step()  # No other guess helps a kernel that has grown too long.
                if not may_guess_again:
                    if first_error:
                        raise first_error from first_error.__cause__
                    raise
                first_error, self.carried = error, typed
                continue
            if may_guess_again and any(isinstance(changes[slot], Unusable) for slot in self.carried.keys() - typed):
                self.carried = typed
            elif self._revise(changes):
                first_error = None
            else:
                with self.context.builder.inside(region):
                    region.yields = self._flatten(changes.__getitem__)
                return region, changes
        raise self.context.error("the types of this loop's variables never settle; cast them")

    def _revise(self, changes: Changes) -> bool:
        """Fits the guess to what the body did, and tells whether that changed it."""
        revised = False
        for slot, last in changes.items():
            first = slot.value
            if isinstance(first, Unusable):
                if not ((first is IRRELEVANT or slot in self.kept) and _is_data(last)):
                    if self.carried.pop(slot, None) is not None:
                        self.kept, revised = set(self.kept) - {slot}, True
                    continue
                form = self._form(last)
            elif slot in self.carried or not same(first, last):
                form = self._form(first, last)
            else:
                continue
            if isinstance(form, Unusable):
                if not isinstance(slot.holder, Variables):
                    raise self.context.error(f"{slot} {form.reason}")
                # Only an error if it is read: the name may just be used again for something else.
                self.context.journal.write(slot.holder, slot.key, form)
                self.carried.pop(slot, None)
                revised = True
            elif slot not in self.carried or leaves(form) != leaves(self.carried[slot]):
                self.carried[slot], revised = form, True
        return revised

    def _form(self, *values: Any) -> _Form | Unusable:
        """The form that holds each of the values."""
        first, last = values[0], values[-1]
        if isinstance(last, Unusable):
            return last
        if all(map(is_scalar, values)):
            try:
                return scalar_type(self.context, values)
            except DTypeError as problem:
                return Unusable(f"changes its type in a loop: {problem.message}")
        if structure(first) is None or structure(first) != structure(last):
            return Unusable(
                f"is {describe(first)} before a loop and {describe(last)} after an iteration; a loop on the device can "
                "change only numbers, in a structure that stays the same (sl.static_range unrolls)"
            )
        forms = list(map(self._form, *map(parts_of, values)))
        return next((form for form in forms if isinstance(form, Unusable)), None) or rebuilt(self.context, first, forms)

    def _region(self, leading: list[DType]) -> Region:
        arguments = [Value(dtype) for dtype in leading]
        for slot, form in self.carried.items():
            name = slot.key if isinstance(slot.key, str) and slot.key.isidentifier() else ""
            arguments += [Value(dtype, name=name) for dtype, _ in _leaves(form, IRRELEVANT)]
        return Region(arguments)

    def _current(self) -> list[Value]:
        return self._flatten(lambda slot: slot.value)

    def _flatten(self, read: Callable[[Slot], Any]) -> list[Value]:
        return [
            cast(self.context, leaf, dtype)
            for slot, form in self.carried.items()
            for dtype, leaf in _leaves(form, read(slot))
        ]

    def _bind(self, values: Sequence[Value]) -> None:
        remaining = iter(values)
        for slot, form in self.carried.items():
            self.context.journal.write(slot.holder, slot.key, map_leaves(self.context, lambda _: next(remaining), form))

    def _finish(self, results: Sequence[Value], changes: Changes) -> None:
        self._bind(results)
        for slot in changes:
            if slot.value is UNASSIGNED:
                self.context.journal.write(slot.holder, slot.key, _LOOP_LOCAL)


def _is_data(value: Any) -> bool:
    return all(map(is_scalar, leaves(value)))


def _leaves(form: _Form, value: Any) -> Iterator[tuple[DType, Any]]:
    """Each scalar of the value with its type; zeros where there is no value yet."""
    return zip(leaves(form), repeat(0) if isinstance(value, Unusable) else leaves(value), strict=False)
