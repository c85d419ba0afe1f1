"""What the transformations share: each goes through a region's ops, and adds new ones to the active trace."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.base.location import UNKNOWN
from spvkit.ir.core import Op, Region, Value
from spvkit.ir.rewriter import Rewriter
from spvkit.ir.types import Type
from spvkit.tensor.dependencies import dependents
from spvkit.tensor.opaque_ops import LAUNCHES, SCAN_LOOP, outer_tensors


class Interpreter(Rewriter):
    def __init__(self) -> None:
        self.trace = tracing.current()
        super().__init__(self.trace.builder)

    def copy(self, op: Op) -> None:
        with self.at(op):
            results = self.rewrite(op, list(map(self.current, op.operands)))
        self.replaced.update(zip(op.results, results, strict=True))

    @contextmanager
    def at(self, op: Op) -> Iterator[None]:
        """What is added has the op's line. The ops of a decomposition have none, and keep their composite's."""
        outer = self.trace.location
        self.trace.location = outer if op.location == UNKNOWN else op.location
        self.trace.located_builder()
        try:
            yield
        finally:
            self.trace.location = outer

    def unchanged(self, op: Op, operands: Sequence[Value]) -> Sequence[Value]:
        return self.trace.create(op.definition, operands, op.attributes, list(map(self.copy_of, op.regions)))

    def copy_of(self, region: Region) -> Region:
        rewriter = Rewriter(self.builder)
        rewriter.replaced = self.replaced
        return rewriter.region(region)

    def traced(self, types: Iterable[Type], body: Callable[..., Iterable[Value]]) -> Region:
        """A region whose arguments the function is called with, and which yields what it gives."""
        with self.trace.inside(Region(list(map(Value, types)))) as region:
            region.yields = list(body(*region.arguments))
        return region

    def scan(self, like: Op, operands: Sequence[Value], body: Region, **changes: Any) -> Sequence[Value]:
        return self.trace.create(SCAN_LOOP, operands, {**like.attributes, **changes}, [body])


def reached_in_loop(
    body: Region, carried: int, flags: Iterable[bool], outer: Any, passes: Callable[[Value], bool] = lambda value: True
) -> list[bool]:
    """For each argument: whether one that is flagged, or a value in `outer`, reaches it in some iteration."""
    sources = {argument for argument, flag in zip(body.arguments, flags, strict=True) if flag}
    sources.update(value for value in outer_tensors(body) if value in outer)
    while True:
        found = dependents(body, sources, passes)
        more = {old for old, new in zip(body.arguments[:carried], body.yields, strict=False) if new in found}
        if more <= sources:
            return [argument in sources for argument in body.arguments]
        sources |= more


def as_values(results: Any) -> list[Any]:
    """From what a rule gives: an array, None, or a sequence of those."""
    listed = [results] if results is None or isinstance(results, Array) else results
    return [None if result is None else tracing.tensor(result) for result in listed]


def name_of(op: Op) -> str:
    """For a message."""
    if op.definition in LAUNCHES:
        return f"the kernel {op.attributes['kernel'].function.name}"
    return str(op.attributes.get("op", op.definition.name))


def types_of(values: Iterable[Value]) -> list[Type]:
    return [value.type for value in values]


def is_inexact(value: Value) -> bool:
    return value.dtype.part.is_float
