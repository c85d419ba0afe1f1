"""A fused kernel as plain data: a schedule, and the scalar code that is passed to it as functions.

A Recipe is cheap to make and to compare, so it is the key of the caches; IR is built only on a miss.
"""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

from spvkit.base.dtypes import DType, int32
from spvkit.base.location import Location
from spvkit.base.target import Target
from spvkit.compiler.grid import Grid
from spvkit.ir.builder import Builder
from spvkit.ir.core import Constant, Function, Value
from spvkit.ir.opdef import Effect, OpDef
from spvkit.ir.report_ops import ASSERT
from spvkit.ir.scalar_ops import AND, GREATER_EQUAL, LESS
from spvkit.ir.types import memory_type
from spvkit.lang.helpers import Func
from spvkit.lang.objects import Context, Intrinsic
from spvkit.lang.parameters import add_parameter
from spvkit.lang.scalars import cast
from spvkit.lang.tiles.lowering import lower_tiles
from spvkit.tensor.indexed_ops import CHECK
from spvkit.tensor.primitives import scalar_attributes


class Apply(NamedTuple):
    """An op of the kernel IR, or CHECK on one element. Its operands are the numbers of earlier nodes."""

    definition: OpDef
    dtype: DType
    operands: tuple[int, ...]
    attributes: tuple[tuple[str, Any], ...] = ()
    buffer: int | None = None
    """The position of the one that it accesses."""


class Literal(NamedTuple):
    dtype: DType
    bits: bytes


class Parameter(NamedTuple):
    source: str | int
    """The name of a hook's parameter, or the position of a kernel's scalar."""
    dtype: DType


class First(NamedTuple):
    """The value of its first operand. The others are evaluated for their checks."""

    dtype: DType
    operands: tuple[int, ...]


Node: TypeAlias = Apply | Literal | Parameter | First


def check_text(position: int) -> str:
    """Steps share kernels, so each step has the texts and places of its own checks."""
    return f"check {position} fails for {{}}, with the limit {{}}"


class Hook(NamedTuple):
    """A node as an argument of a schedule: a function of the named variables, or with None, the node's value."""

    node: int
    parameters: tuple[str, ...] | None = None


class Recipe(NamedTuple):
    name: str
    schedule: Func
    arguments: tuple[tuple[str, Any], ...]
    """By keyword: Python constants, hooks, and tuples of them."""
    workgroup_size: int
    groups: Grid | None
    """Given when the kernel serves one grid only."""
    buffers: tuple[tuple[str, DType], ...]
    scalars: tuple[tuple[str, DType], ...]
    nodes: tuple[Node, ...]
    by_address: bool = False

    def build(self, target: Target | None = None) -> Function:
        builder = Builder()
        size = self.workgroup_size, 1, 1
        buffers = [add_parameter(builder, name, memory_type("buffer", dtype)) for name, dtype in self.buffers]
        scalars = [add_parameter(builder, name, dtype) for name, dtype in self.scalars]
        context = Context(builder, size, bounds="unchecked", target=target)
        code = _Code(context, self.nodes, buffers, scalars, {})
        self.schedule.call(context, [], {name: code.argument(value) for name, value in self.arguments})
        attributes = {"workgroup_size": size, "is_scheduled": True} | ({"groups": self.groups} if self.groups else {})
        attributes |= lower_tiles(context, is_scheduled=True)
        attributes |= {"by_address": True} if self.by_address else {}
        return Function(self.name, builder.region, attributes, Location(__file__, 1))


class _Code(NamedTuple):
    context: Context
    nodes: tuple[Node, ...]
    buffers: list[Value]
    scalars: list[Value]
    known: dict[tuple[Any, ...], Value | None]
    """A region loads an element once, even across barriers: no schedule reads what it has stored."""

    def argument(self, given: Any) -> Any:
        if not isinstance(given, Hook):
            return getattr(given, "_make", tuple)(map(self.argument, given)) if isinstance(given, tuple) else given
        if (names := given.parameters) is None:
            value = self.evaluate(given.node, {}, {})
            return value.number if isinstance(value, Constant) and value.type is int32 else value
        return Intrinsic(lambda context, *values: self.evaluate(given.node, dict(zip(names, values, strict=True)), {}))

    def evaluate(self, number: int, variables: dict[str, Any], done: dict[int, Any]) -> Any:
        if number not in done:
            node = self.nodes[number]
            operands = [self.evaluate(operand, variables, done) for operand in getattr(node, "operands", ())]
            if isinstance(node, Apply) and node.definition.effect is not Effect.WRITE:
                if (key := (self.context.builder.region, number, *operands)) not in self.known:
                    self.known[key] = self._step(node, operands, variables)
                done[number] = self.known[key]
            else:
                done[number] = self._step(node, operands, variables)
        return done[number]

    def _step(self, node: Node, operands: list[Value], variables: dict[str, Any]) -> Value | None:
        match node:
            case Literal(dtype, bits):
                return Constant.of(dtype, bits)
            case Parameter(source, dtype):
                return self.scalars[source] if isinstance(source, int) else cast(self.context, variables[source], dtype)
            case First():
                return operands[0]
        builder, attributes = self.context.builder, dict(node.attributes)
        if node.definition is CHECK:
            value, low, high = operands
            holds = builder(AND, builder(GREATER_EQUAL, value, low), builder(LESS, value, high))
            builder.do(ASSERT, holds, value, high, **attributes)
            return value
        if node.buffer is None:
            return builder(node.definition, *operands, **scalar_attributes(node.definition, node.dtype))
        return next(iter(builder.create(node.definition, [self.buffers[node.buffer], *operands], attributes)), None)
