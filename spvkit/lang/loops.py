"""Loops on the device. What the body assigns is carried from turn to turn.

The carried slots and their types start as a guess. The body is compiled again until it agrees with the guess.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

from spvkit.base import dtypes
from spvkit.base.dtypes import DType
from spvkit.base.errors import CompileError, DTypeError, OutOfRangeError
from spvkit.ir.control_ops import FOR, WHILE
from spvkit.ir.core import Region, Value
from spvkit.lang.branches import same
from spvkit.lang.objects import Context, describe
from spvkit.lang.scalars import cast, is_scalar, scalar_type
from spvkit.lang.state import IRRELEVANT, Changes, Slot, Unusable

_Form: TypeAlias = Any
"""A DType, or a tuple or list of forms."""

_MAX_ATTEMPTS = 64
_LOOP_LOCAL = Unusable("is assigned only inside a loop, and may have no value here; give it one before the loop")


class Loop:
    def __init__(self, context: Context, assigned: Iterable[Slot], kept: Collection[Slot]) -> None:
        """`assigned` is the guess. Those of `kept` that the body is first to assign stay usable after the loop."""
        self.context = context
        self.kept = kept
        self.carried = {slot: self._form(slot, slot.value) for slot in assigned if _is_data(slot.value)}

    def counted(self, count: Value, body: Callable[[Value], None]) -> None:
        region, changes = self._settle([dtypes.int32], body)
        self._finish(self.context.builder.create(FOR, [count, *self._current()], {}, [region]), changes)

    def conditional(self, test: Callable[[], Any], body: Callable[[], None]) -> None:
        region, changes = self._settle([], body)
        with self.context.builder.inside(self._region([])) as header, self.context.journal.undone() as tested:
            self._bind(header.arguments)
            header.yields = [cast(self.context, test(), dtypes.bool)]
        if tested.keys() - self.carried.keys():
            raise self.context.error("the condition of a while loop cannot change a list")
        self._finish(self.context.builder.create(WHILE, self._current(), {}, [header, region]), changes)

    def _settle(self, leading: list[DType], body: Callable[..., None]) -> tuple[Region, Changes]:
        for attempt in range(_MAX_ATTEMPTS):
            region = self._region(leading)
            try:
                with self.context.builder.inside(region), self.context.journal.undone() as changes:
                    self._bind(region.arguments[len(leading) :])
                    body(*region.arguments[: len(leading)])
            except CompileError as error:
                # A Python int was guessed to be int32. If the body mixes it with uint32, let the body choose.
                typed = {slot: form for slot, form in self.carried.items() if type(slot.value) is not int}
                if attempt or typed == self.carried or not isinstance(error.__cause__, DTypeError | OutOfRangeError):
                    raise
                self.carried = typed
                continue
            revised = self._revised(changes)
            if revised == self.carried:
                with self.context.builder.inside(region):
                    region.yields = self._flatten(changes.__getitem__)
                return region, changes
            self.carried = revised
        raise self.context.error("the types of this loop's variables never settle; cast them")

    def _revised(self, changes: Changes) -> dict[Slot, _Form]:
        revised = dict(self.carried)
        for slot, last in changes.items():
            first = slot.value
            if isinstance(first, Unusable):
                if (first is IRRELEVANT or slot in self.kept) and _is_data(last):
                    revised[slot] = self._form(slot, last)
            elif slot in self.carried or not same(first, last):
                revised[slot] = self._form(slot, first, last)
        return revised

    def _form(self, slot: Slot, *values: Any) -> _Form:
        """The form that holds each of the values."""
        model = values[0]
        if isinstance(values[-1], Unusable):
            raise self.context.error(f"at the end of this loop's body, {slot} {values[-1].reason}")
        if all(map(is_scalar, values)):
            try:
                return scalar_type(self.context, values)
            except DTypeError as problem:
                raise self.context.error(f"{slot} changes its type in this loop: {problem.message}") from problem
        if isinstance(model, tuple | list) and all(type(v) is type(model) and len(v) == len(model) for v in values):
            forms = [self._form(slot, *items) for items in zip(*values, strict=True)]
            return tuple(forms) if isinstance(model, tuple) else forms
        raise self.context.error(
            f"{slot} is {describe(model)} before this loop and {describe(values[-1])} after a turn; only numbers, "
            "and tuples and lists of them, can change in a loop on the device (sl.static_range unrolls)"
        )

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

        def build(form: _Form) -> Any:
            if isinstance(form, DType):
                return next(remaining)
            return (tuple if isinstance(form, tuple) else self.context.new_list)(map(build, form))

        for slot, form in self.carried.items():
            self.context.journal.write(slot.holder, slot.key, build(form))

    def _finish(self, results: Sequence[Value], changes: Changes) -> None:
        self._bind(results)
        for slot in changes:
            if isinstance(slot.value, Unusable) and slot.value is not IRRELEVANT:
                self.context.journal.write(slot.holder, slot.key, _LOOP_LOCAL)


def _is_data(value: Any) -> bool:
    return all(map(_is_data, value)) if isinstance(value, tuple | list) else is_scalar(value)


def _leaves(form: _Form, value: Any) -> Iterator[tuple[DType, Any]]:
    """Each scalar of the value with its type; zeros where there is no value yet."""
    missing = isinstance(value, Unusable)
    if isinstance(form, DType):
        yield form, 0 if missing else value
    else:
        for position, part in enumerate(form):
            yield from _leaves(part, value if missing else value[position])
