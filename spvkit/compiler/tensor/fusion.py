"""Decides which tensors are stored, and so which ops share a kernel.

Each stored tensor is the root of one group. Going backwards from the results, every op learns at which indices its
users want it. It is then either computed there, inside the user's kernel, or stored for them to load.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from operator import mul
from typing import NamedTuple

from spvkit.compiler.tensor import traits
from spvkit.ir.affine import Division, Index, variable
from spvkit.ir.core import Op, Region, Value
from spvkit.ir.lengths import may_be_empty, may_exceed, nonempty, surely, typical, value_of
from spvkit.ir.opdef import OpDef
from spvkit.ir.types import Shape, TensorType
from spvkit.tensor.indexed_ops import CHECK, GATHER, SCAN, SCATTER
from spvkit.tensor.layout import contiguous, strided
from spvkit.tensor.opaque_ops import ITEM, OPAQUE, base_of, inputs_of
from spvkit.tensor.primitives import (
    ATTEND,
    CONTRACT,
    CONTRACT_PACKED,
    CONTRACTIONS,
    IOTA,
    MAP,
    REDUCE,
    UPDATE,
    VIEW,
    layout_of,
    tensor_of,
    viewed_tensor,
)

_MAX_OPS = 120
_MAX_STAGES = 8
_MAX_ITERATIONS = 60_000
"""Of all the loops over one row. Some drivers cut an invocation off at 65,535."""
_MAX_INDICES = 2
"""An op wanted at more places than this in one kernel is stored, or a chain of stencils would grow without bound."""
_FREE_REPEATS = 1 << 20
"""Evaluating an op this many times too often costs about what a kernel of its own does."""
_TILE = 32
"""Roughly how many outputs of a matmul share one load."""
_ROOTS = (UPDATE, SCATTER, SCAN)
"""These decide how their kernel stores."""
_FIRST_UNKNOWN = 3
"""The ranks below it are those of an invocation's own variables."""


class Piece(NamedTuple):
    """A box of a group's rows, or of a contraction's results."""

    whole: Shape
    start: Shape
    shape: Shape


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
    piece: Piece | None = None
    """Set if the kernel does only that much. `size` is then the piece's own."""

    def located(self, row: Index) -> Index:
        """The number among all rows of the one that has this number in the kernel."""
        if not self.piece:
            return row
        strides = contiguous(self.piece.whole).strides
        return strided(self.piece.shape, strides, sum(map(mul, self.piece.start, strides))).address(row)

    def rooted_in(self, *definitions: OpDef) -> Op | None:
        return self.root.op if self.root.op and self.root.op.definition in definitions else None


class _Use(NamedTuple):
    group: Group
    place: Index
    evaluations: int


def fuse(
    region: Region,
    results: Iterable[Value],
    bindings: int,
    pages: Callable[[Value], int],
    limits_loops: bool,
    stores_narrow: bool = False,
) -> list[Group | Op]:
    """The groups and the opaque ops, in an order in which they can run.

    A kernel has `bindings`, of which a tensor takes as many as it has `pages`. `limits_loops` is for a driver that
    counts an invocation's iterations: an op that loops then stays out of other loops. If it `stores_narrow`, memory
    lies on the narrow side of a cast, which on a GPU halves the traffic and keeps a product on the matrix units.
    """
    return _Fusion(region, results, bindings, pages, limits_loops, stores_narrow).runs[::-1]


class _Fusion:
    def __init__(
        self,
        region: Region,
        results: Iterable[Value],
        bindings: int,
        pages: Callable[[Value], int],
        limits_loops: bool,
        stores_narrow: bool,
    ) -> None:
        self.bindings, self.pages, self.stores_narrow = bindings, pages, stores_narrow
        self.runs: list[Group | Op] = []
        self.uses: dict[Value, list[_Use]] = defaultdict(list)
        self.unknowns: dict[tuple[Value, Index], int] = {}
        """The rank of the variable that stands for each element that is used as an index."""
        ops = [op for op in region.ops if op.definition not in (*OPAQUE, ITEM)]
        self.looping = {op.results[0] for op in ops if limits_loops and traits.may_loop(op)}
        self.stored = {*results, *self.looping}
        for op in region.ops:
            if op.definition in OPAQUE:
                self.stored.update(inputs_of(op))
            elif op.definition in _ROOTS:
                self.stored.update(filter(None, (op.results[0], base_of(op.results[0]))))
            elif op.definition in (REDUCE, CONTRACT) and may_be_empty(tensor_of(op.operands[0]).shape[-1:]):
                # With nothing to combine its kernel does not run, but those of its users must.
                self.stored.add(op.results[0])
            elif op.definition is CONTRACT_PACKED:
                self.stored.update(map(_in_order, op.operands))
            elif "packed" in op.attributes:
                self.stored.update(map(viewed_tensor, op.operands))
        self.formulas = traits.formulas(ops, self.stored)
        self.epilogues = traits.epilogues(ops)
        self.decodes = traits.decodes(ops, self.stored) - self.epilogues
        for op in reversed(region.ops):
            if op.definition in OPAQUE:
                self.runs.append(op)
            elif op.definition is not ITEM:
                self._place(op)

    def _place(self, op: Op) -> None:
        (value,) = op.results
        uses = self.uses.pop(value, [])
        # A check is of every element, even if its users want only some.
        is_partial = op.definition is CHECK and not any(_spans(use, tensor_of(value).size) for use in uses)
        if value in self.stored or is_partial or (uses and not self._fits(op, uses)):
            size = tensor_of(op.operands[1] if op.definition in (UPDATE, SCATTER) else value).size
            self.runs.append(group := Group(value, size, variable(0, 0, size - 1)))
            uses = [_Use(group, group.position, size)] if size else []
        for group in dict.fromkeys(use.group for use in uses):
            group.loads.pop(value, None)
            with nonempty(extents_of(op, *group.ops[:1])):
                self._join(op, group, [use for use in uses if use.group is group])

    def _fits(self, op: Op, uses: list[_Use]) -> bool:
        """Whether the op is better computed by its users than stored."""
        if op.results[0] in self.formulas or (self.stores_narrow and traits.bytes_added(op) > 0):
            return True
        groups = dict.fromkeys(use.group for use in uses)
        if len(groups) > 1 and op.results[0] not in self.decodes:
            return False
        for group in groups:
            with nonempty(extents_of(op, group.ops[0])):
                if not self._fits_in(op, group, [use for use in uses if use.group is group]):
                    return False
        return True

    def _fits_in(self, op: Op, group: Group, uses: list[_Use]) -> bool:
        (value,) = op.results
        sources = {source for operand in op.operands if (source := self._source(operand))}
        if sum(map(traits.length, group.ops)) >= _MAX_OPS:
            return False
        if sum(map(self.pages, (group.loads.keys() - {value}) | sources | {group.root})) > self.bindings:
            return False
        if op.definition is not MAP and group.root in self.looping:
            return False
        if op.definition in (*CONTRACTIONS, REDUCE) and group.rooted_in(SCATTER, SCAN):
            return False
        size, places = tensor_of(value).size, {use.place for use in uses}
        columns = group.size // size
        by_row = columns * size == group.size and places == {group.position.divmod(columns)[0]}
        if op.definition in CONTRACTIONS:
            return by_row and columns == 1 and not group.contraction and not group.reductions
        if op.definition is REDUCE:
            if not by_row or group.contraction or len(group.reductions) >= _MAX_STAGES:
                return False
            if may_exceed(sum(map(row_length, (op, *group.reductions))) + columns, _MAX_ITERATIONS):
                return False
            return columns == group.columns if group.reductions else columns in (1, row_length(op))
        if value in self.epilogues:
            return by_row
        if len(places) > _MAX_INDICES:
            return False
        evaluations = sum({use.place: use.evaluations for use in uses}.values())
        is_cheap = value in self.decodes or (op.attributes.get("op") not in traits.EXPENSIVE and len(sources) <= 1)
        if self.stores_narrow and traits.bytes_added(op) < 0 and value not in self.decodes:
            is_cheap = all(not source.op or source in self.stored for source in sources)
        return is_cheap or typical(evaluations) <= _MAX_INDICES * typical(size) + _FREE_REPEATS

    def _join(self, op: Op, group: Group, uses: list[_Use]) -> None:
        """Passes the indices at which the group wants the op's result on to its operands."""
        group.ops.append(op)
        if op.definition is CONTRACT:
            group.contraction = op
            for rank, operand in enumerate(op.operands, 1):
                size = tensor_of(operand).size
                repeats = -(-tensor_of(op.results[0]).shape[3 - rank] // _TILE)
                self._want(operand, _Use(group, variable(rank, 0, size - 1), size * repeats))
        elif op.definition is CONTRACT_PACKED:
            group.contraction = op
            for operand in op.operands:
                self._want(operand, _Use(group, variable(1, 0, tensor_of(operand).size - 1), group.size))
        elif op.definition is ATTEND:
            group.contraction, repeats = op, -(-tensor_of(op.operands[0]).shape[2] // _TILE)
            for at, operand in enumerate(op.operands):
                size = tensor_of(operand).size
                self._want(operand, _Use(group, variable(1, 0, size - 1), size * (repeats if at in (1, 2) else 1)))
        elif op.definition is REDUCE:
            group.reductions.append(op)
            group.columns = group.size // tensor_of(op.results[0]).size
            place = reduced_place(op, group.position.divmod(group.columns)[0], variable(1, 0, row_length(op) - 1))
            self._want(op.operands[0], _Use(group, place, tensor_of(op.operands[0]).size))
        elif op.definition is GATHER:
            for use in dict.fromkeys(uses):
                self._join_gather(op, use)
        elif op.definition is SCAN:
            source, *starts = op.operands
            self._want(source, uses[0])
            for start in starts:
                size = tensor_of(start).size
                self._want(start, _Use(group, variable(1, 0, size - 1), size))
        elif op.definition in (VIEW, MAP, CHECK, UPDATE, SCATTER):
            for use in dict.fromkeys(uses):
                if op.definition is VIEW:
                    use = use._replace(place=layout_of(op.attributes).address(use.place))
                for operand in op.operands[op.definition in (UPDATE, SCATTER) :]:
                    self._want(operand, use)

    def _join_gather(self, op: Op, use: _Use) -> None:
        def unknown(index: Value, length: int) -> Index:
            self._want(index, use)
            rank = self.unknowns.setdefault((index, use.place), _FIRST_UNKNOWN + len(self.unknowns))
            return variable(rank, 0, length - 1)

        self._want(op.operands[0], use._replace(place=gathered_place(op, use.place, unknown)))

    def _want(self, value: Value, use: _Use) -> None:
        while (op := value.op) and op.definition is VIEW and value not in self.stored:
            value, use = op.operands[0], use._replace(place=layout_of(op.attributes).address(use.place))
        self.uses[value].append(use)
        if self._source(value):
            use.group.loads.setdefault(value, set()).add(use.place)

    def _source(self, value: Value) -> Value | None:
        """What a kernel would load to get this value, if it computed nothing but views."""
        while value.op and value.op.definition is VIEW and value not in self.stored:
            value = value.op.operands[0]
        return None if value in self.formulas else value


def extents_of(*ops: Op) -> Shape:
    """The lengths of all that they read and make. A kernel that has these ops runs only if none is 0."""
    pending, found = [value for op in ops for value in (*op.results, *op.operands)], list[int]()
    for value in pending:
        if isinstance(value.type, TensorType):
            found += value.type.shape
            pending += value.op.operands if value.op and value.op.definition is VIEW else ()
    return tuple(found)


def _in_order(value: Value) -> Value:
    """What is under those of its views that keep the order of the elements."""
    while value.op and value.op.definition is VIEW and layout_of(value.op.attributes).is_contiguous:
        value = value.op.operands[0]
    return value


def _spans(use: _Use, size: int) -> bool:
    return surely(size, use.evaluations) and (use.place.low, use.place.high) == (0, size - 1) and _is_dense(use.place)


def _is_dense(index: Index) -> bool:
    """Whether it takes every value between its ends: no stride skips one, and no data chooses among them."""
    reached = 0
    for atom, factor in sorted(index.terms, key=lambda term: abs(value_of(term[1]))):
        if isinstance(atom, Division):
            is_short = atom.is_remainder and not surely(atom.divisor - 1, atom.dividend.high - atom.dividend.low)
            has_gaps = is_short or not _is_dense(atom.dividend)
        else:
            has_gaps = atom.rank >= _FIRST_UNKNOWN
        if has_gaps or not surely(abs(factor), reached + 1):
            return False
        reached += abs(factor) * (atom.high - atom.low)
    return True


def gathered_place(gather: Op, place: Index, unknown: Callable[[Value, int], Index]) -> Index:
    """The element of the source that a gather reads. `unknown` stands for an index that must be computed."""
    source, *indices = gather.operands
    total = Index()
    for index, length in zip(indices, tensor_of(source).shape, strict=True):
        value, position = index, place
        while (op := value.op) and op.definition is VIEW:
            value, position = op.operands[0], layout_of(op.attributes).address(position)
        is_known = (
            value.op and value.op.definition is IOTA and surely(0, position.low) and surely(position.high + 1, length)
        )
        total = total.times(length).plus(Index() if length == 1 else position if is_known else unknown(index, length))
    return total


def row_length(reduction: Op) -> int:
    chunk: int = reduction.attributes["chunk"]
    return chunk or tensor_of(reduction.operands[0]).shape[-1]


def reduced_place(
    reduction: Op, row: Index, step: Index, bounded: Callable[[Index, int], Index] = lambda index, extent: index
) -> Index:
    """The element of the source that a step of a row of the reduction reads. No step passes the end of its line."""
    length, chunk = tensor_of(reduction.operands[0]).shape[-1], reduction.attributes["chunk"]
    if not chunk:
        return row.times(length).plus(step)
    line, part = row.divmod(-(-length // chunk))
    return line.times(length).plus(bounded(part.times(chunk).plus(step), length))
