"""Decides which tensors are stored, and so which ops share a kernel.

Each stored tensor is the root of one group. Going backwards from the results, every op learns at which indices its
users want it. It is then either computed there, inside the user's kernel, or stored for them to load.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple

from spvkit.ir import scalar_ops
from spvkit.ir.affine import Index, variable
from spvkit.ir.core import Constant, Function, Op, Value
from spvkit.ir.types import TensorType
from spvkit.tensor.primitives import CONTRACT, IOTA, MAP, REDUCE, SPLAT, UPDATE, VIEW, layout_of, tensor_of

_MAX_OPS = 120
_MAX_STAGES = 8
_MAX_INDICES = 2
"""An op wanted at more places than this in one kernel is stored, or a chain of stencils would grow without bound."""
_FREE_REPEATS = 1 << 20
"""Evaluating an op this many times too often costs about what a kernel of its own does."""
_TILE = 32
"""Roughly how many outputs of a matmul share one load."""
_MAX_PARTS = 4
"""The most stored tensors that a decode reads: values, scales, zero points, and a scale of the scales."""
_DEAR = {op.name for op in (*scalar_ops.FLOAT_FUNCTIONS, scalar_ops.POW, scalar_ops.FLOOR_DIVIDE, scalar_ops.REMAINDER)}


@dataclass(eq=False)
class Group:
    """One kernel. It has at most one contraction, or any number of reductions over the same rows."""

    root: Value
    size: int
    """The elements that it stores."""
    position: Index
    """The number of the element that an invocation works on."""
    ops: list[Op] = field(default_factory=list)
    """Last first."""
    contraction: Op | None = None
    reductions: list[Op] = field(default_factory=list)
    columns: int = 1
    """The elements stored for each reduced row: 1, or the length of the row, as in softmax."""
    loads: dict[Value, set[Index]] = field(default_factory=dict)
    """The stored tensors that it reads, and where. While fusing, also those that are not yet decided."""


class _Use(NamedTuple):
    group: Group
    place: Index
    evaluations: int


def fuse(function: Function, max_inputs: int, limits_loops: bool) -> list[Group]:
    """The groups, in an order in which they can run.

    `limits_loops` is for a driver that counts an invocation's turns: an op that loops then stays out of other loops.
    """
    return _Fusion(function, max_inputs, limits_loops).groups[::-1]


class _Fusion:
    def __init__(self, function: Function, max_inputs: int, limits_loops: bool) -> None:
        self.max_inputs = max_inputs
        self.groups: list[Group] = []
        self.uses: dict[Value, list[_Use]] = defaultdict(list)
        ops = [op for op in function.body.ops if isinstance(op.results[0].type, TensorType)]
        self.looping = {op.results[0] for op in ops if limits_loops and _loops(op)}
        self.stored = {*function.body.yields, *self.looping}
        for op in ops:
            if op.definition is UPDATE:
                self.stored.update((op.results[0], op.operands[0]))
        self.epilogues = _epilogues(ops)
        self.decodes = _decodes(ops, self.stored) - self.epilogues
        for op in reversed(ops):
            self._place(op)

    def _place(self, op: Op) -> None:
        (value,) = op.results
        uses = self.uses.pop(value, [])
        if value in self.stored or (uses and not self._fits(op, uses)):
            size = tensor_of(op.operands[1] if op.definition is UPDATE else value).size
            self.groups.append(group := Group(value, size, variable(0, 0, size - 1)))
            uses = [_Use(group, group.position, size)] if size else []
        for group in dict.fromkeys(use.group for use in uses):
            group.loads.pop(value, None)
            self._join(op, group, [use for use in uses if use.group is group])

    def _fits(self, op: Op, uses: list[_Use]) -> bool:
        """Whether the op is better computed by its users than stored."""
        if op.definition in (SPLAT, IOTA):
            return True
        groups = {use.group for use in uses}
        if len(groups) > 1 and op.results[0] not in self.decodes:
            return False
        return all(self._fits_in(op, group, [use for use in uses if use.group is group]) for group in groups)

    def _fits_in(self, op: Op, group: Group, uses: list[_Use]) -> bool:
        (value,) = op.results
        sources = {source for operand in op.operands if (source := self._source(operand))}
        if len(group.ops) >= _MAX_OPS:
            return False
        if len((group.loads.keys() - {value}) | sources) > self.max_inputs:
            return False
        if op.definition is not MAP and group.root in self.looping:
            return False
        size, places = tensor_of(value).size, {use.place for use in uses}
        columns = group.size // size
        by_row = columns * size == group.size and places == {group.position.divmod(columns)[0]}
        if op.definition is CONTRACT:
            return by_row and columns == 1 and not group.contraction and not group.reductions
        if op.definition is REDUCE:
            if not by_row or group.contraction or len(group.reductions) >= _MAX_STAGES:
                return False
            return columns == group.columns if group.reductions else columns in (1, row_length(op))
        if value in self.epilogues:
            return by_row
        if len(places) > _MAX_INDICES:
            return False
        evaluations = sum({use.place: use.evaluations for use in uses}.values())
        is_cheap = value in self.decodes or (op.attributes["op"] not in _DEAR and len(sources) <= 1)
        return is_cheap or evaluations <= _MAX_INDICES * size + _FREE_REPEATS

    def _join(self, op: Op, group: Group, uses: list[_Use]) -> None:
        """Passes the indices at which the group wants the op's result on to its operands."""
        group.ops.append(op)
        if op.definition is CONTRACT:
            group.contraction = op
            for rank, operand in enumerate(op.operands, 1):
                size = tensor_of(operand).size
                repeats = -(-tensor_of(op.results[0]).shape[3 - rank] // _TILE)
                self._want(operand, _Use(group, variable(rank, 0, size - 1), size * repeats))
        elif op.definition is REDUCE:
            group.reductions.append(op)
            group.columns = group.size // tensor_of(op.results[0]).size
            place = reduced_place(op, group.position.divmod(group.columns)[0], variable(1, 0, row_length(op) - 1))
            self._want(op.operands[0], _Use(group, place, tensor_of(op.operands[0]).size))
        elif op.definition in (VIEW, MAP, UPDATE):
            for use in dict.fromkeys(uses):
                if op.definition is VIEW:
                    use = use._replace(place=layout_of(op.attributes).address(use.place))
                for operand in op.operands[op.definition is UPDATE :]:
                    self._want(operand, use)

    def _want(self, value: Value, use: _Use) -> None:
        while (op := value.op) and op.definition is VIEW and value not in self.stored:
            value, use = op.operands[0], use._replace(place=layout_of(op.attributes).address(use.place))
        self.uses[value].append(use)
        if self._source(value):
            use.group.loads.setdefault(value, set()).add(use.place)

    def _source(self, value: Value) -> Value | None:
        """What a kernel would load to get this value, if it computed nothing but views."""
        while value.op and value not in self.stored and value.op.definition in (VIEW, SPLAT, IOTA):
            if value.op.definition is not VIEW:
                return None
            value = value.op.operands[0]
        return value


def _loops(op: Op) -> bool:
    """Whether the library's code for it may have a loop."""
    name, dtype = op.attributes.get("op"), op.results[0].dtype
    if name == "pow":
        source = op.operands[1].op
        exponent = source.operands[0] if source and source.definition is SPLAT else None
        return not dtype.is_float and not (isinstance(exponent, Constant) and exponent.number in range(5))
    return name in ("floor_divide", "remainder") and (dtype.is_float or dtype.bits == 64)


def row_length(reduction: Op) -> int:
    return int(reduction.attributes["chunk"] or tensor_of(reduction.operands[0]).shape[-1])


def reduced_place(reduction: Op, row: Index, step: Index) -> Index:
    """The element of the source that a step of a row of the reduction reads."""
    length, chunk = tensor_of(reduction.operands[0]).shape[-1], reduction.attributes["chunk"]
    if not chunk:
        return row.times(length).plus(step)
    line, part = row.divmod(-(-length // chunk))
    return line.times(length).plus(part.times(chunk)).plus(step)


def _epilogues(ops: list[Op]) -> set[Value]:
    """The values that follow element for element from the last reduction or contraction that they depend on.

    That op's kernel computes them best.
    """
    found: set[Value] = set()
    last: dict[Value, int] = {}
    for position, op in enumerate(ops):
        (value,) = op.results
        is_anchor = op.definition in (REDUCE, CONTRACT)
        last[value] = position if is_anchor else max((last.get(operand, -1) for operand in op.operands), default=-1)
        keeps_order = op.definition is MAP
        if op.definition is VIEW:
            layout = layout_of(op.attributes)
            keeps_order = layout.is_contiguous and layout.size == tensor_of(op.operands[0]).size
        if is_anchor or (
            keeps_order and any(source in found and last[source] == last[value] for source in op.operands)
        ):
            found.add(value)
    return found


def _decodes(ops: list[Op], stored: set[Value]) -> set[Value]:
    """The values that cheap ops expand from fewer bytes of a narrower type, and the steps on the way.

    Storing one would undo the saving that the narrow type is there for, so every user computes it anew.
    """
    reads: dict[Value, dict[Value, int]] = {}  # For a cheap value, how many elements it needs of each stored tensor.
    for op in ops:
        (value,) = op.results
        is_cheap = op.definition in (VIEW, SPLAT, IOTA) or (op.definition is MAP and op.attributes["op"] not in _DEAR)
        if value in stored or not is_cheap:
            continue
        most, parts = _distinct_elements(op), dict[Value, int]()
        for operand in () if op.definition is SPLAT else op.operands:
            for part, count in reads.get(operand, {operand: tensor_of(operand).size}).items():
                parts[part] = max(parts.get(part, 0), min(count, most))
        if len(parts) <= _MAX_PARTS:
            reads[value] = parts
    found: set[Value] = set()
    for value, parts in reversed(reads.items()):
        itemsize = value.dtype.itemsize
        is_smaller = (
            sum(part.dtype.itemsize * count for part, count in parts.items()) < itemsize * tensor_of(value).size
        )
        if value.op and (value in found or (is_smaller and any(part.dtype.itemsize < itemsize for part in parts))):
            found.update((value, *(operand for operand in value.op.operands if operand in reads)))
    return found


def _distinct_elements(op: Op) -> int:
    if op.definition is not VIEW:
        return tensor_of(op.results[0]).size
    layout = layout_of(op.attributes)
    return prod(length for length, stride in zip(layout.shape, layout.strides, strict=True) if stride)
