"""A plan's branches and loops, as a manifest has them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from spvkit.api.programs.saved.fields import Field
from spvkit.api.programs.saved.values import MAX_DEPTH
from spvkit.base.errors import BadValueError
from spvkit.compiler.tensor.plan import Branch, Flow, Loop


def encode_flow(flow: Flow, depth: int = 0) -> list[Any]:
    if depth == MAX_DEPTH:
        raise BadValueError(f"a saved program's branches and loops can be nested at most {MAX_DEPTH} deep")

    def item(part: int | Branch | Loop) -> Any:
        if isinstance(part, int):
            return part
        if isinstance(part, Branch):
            return {"if": part.truth, "then": inner(part.then), "else": inner(part.otherwise)}
        return {"test": inner(part.test), "while": part.truth, "do": inner(part.body), "swap": part.swaps}

    def inner(part: Flow) -> list[Any]:
        return encode_flow(part, depth + 1)

    return list(map(item, flow))


class FlowReader:
    """`sizes` has the bytes of every slot, and `temporaries` those of the slots that may change places."""

    def __init__(self, steps: int, sizes: Sequence[int], temporaries: Mapping[int, int]) -> None:
        self._steps, self._sizes, self._temporaries = steps, sizes, temporaries
        self._next = 0

    def read(self, field: Field) -> Flow:
        flow = self._flow(field, 0)
        if self._next != self._steps:
            field.refuse(f"leaves out dispatch {self._next}")
        return flow

    def _flow(self, field: Field, depth: int) -> Flow:
        if depth == MAX_DEPTH:
            field.refuse(f"is nested more than the limit of {MAX_DEPTH} deep")
        return tuple(self._item(item, depth + 1) for item in field.items())

    def _item(self, field: Field, depth: int) -> int | Branch | Loop:
        if not isinstance(field.value, dict):
            if field.position(self._steps, "dispatches") != self._next:
                field.refuse(f"must be {self._next}: each dispatch stands once, in order")
            self._next += 1
            return self._next - 1
        if field.has("if"):
            arms = self._flow(field.get("then"), depth), self._flow(field.get("else"), depth)
            return Branch(self._truth(field.get("if")), *arms)
        test, body = self._flow(field.get("test"), depth), self._flow(field.get("do"), depth)
        return Loop(test, self._truth(field.get("while")), body, tuple(map(self._swap, field.get("swap").items())))

    def _truth(self, field: Field) -> int:
        slot = field.position(len(self._sizes), "buffers")
        if not self._sizes[slot]:
            field.refuse("names an empty buffer")
        return slot

    def _swap(self, field: Field) -> tuple[int, int]:
        a, b = (item.position(len(self._sizes), "buffers") for item in field.items(2))
        if self._temporaries.get(a, -1) != self._temporaries.get(b):
            field.refuse("must name two temporaries of one size")
        return a, b
