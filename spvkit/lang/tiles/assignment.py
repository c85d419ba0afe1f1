"""Decides the layouts in which each tile is held.

Going forwards, loads, products and reductions suggest a layout to what is computed from them. Going backwards from the
stores, each tile then learns in which layouts it is wanted. Elementwise work is simply done in each. The result of a
product or a reduction has one home, and reaches any other layout through shared memory.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from enum import IntEnum
from math import prod
from typing import NamedTuple

from spvkit.base import dtypes
from spvkit.base.dtypes import DType
from spvkit.ir.control_ops import FOR, IF
from spvkit.ir.conversion_ops import CAST
from spvkit.ir.core import Op, Region, Value, constant
from spvkit.ir.matrix_ops import MATRIX_ARITHMETIC
from spvkit.ir.memory_ops import LOAD, WIDE, is_at_address, may_fault
from spvkit.ir.opdef import Effect
from spvkit.lang.objects import Context
from spvkit.lang.tiles import layouts
from spvkit.lang.tiles.layouts import Layout
from spvkit.lang.tiles.ops import ARANGE, DOT, ITEM, MAP, REDUCE, TILE_OPS, TRANSPOSE, Shape, reads
from spvkit.lang.tiles.values import only_op


class Claim(IntEnum):
    """How much is lost if a tile is not in the layout that is suggested for it."""

    NONE = 0
    LOADED = 1
    FROM_MATRICES = 2
    IN_REGISTERS = 3
    IN_MATRICES = 4


class Suggestion(NamedTuple):
    claim: Claim = Claim.NONE
    layout: Layout = Layout()


class Carried(NamedTuple):
    """One result of a branch or loop, with the arguments that stand for it inside, and the values that it is given."""

    defined: list[Value]
    given: list[Value]


class Factor(NamedTuple):
    """An operand of a product, as it is put in shared memory."""

    value: Value
    layout: Layout
    """From which it is written."""
    extents: Shape
    """For matrix units, in whole blocks."""
    depth_axis: int
    is_packed: bool
    """As matrix units load it. Otherwise it has the accumulator's type, and a line for each step of the depth."""


def carried_by(op: Op) -> Iterator[Carried]:
    for at, result in enumerate(op.results):
        if op.definition is IF:
            yield Carried([result], [arm.yields[at] for arm in op.regions])
        else:
            arguments = [region.arguments[at + (op.definition is FOR)] for region in op.regions]
            yield Carried([result, *arguments], [op.operands[at + (op.definition is FOR)], op.regions[-1].yields[at]])


class Assignment:
    def __init__(self, context: Context) -> None:
        target, ops = context.target, list(context.body.walk())
        self.invocations = 1 << prod(context.workgroup_size).bit_length() - 1
        """Any more only repeat the work of others."""
        has_subgroups = target and target.has_whole_subgroups(context.workgroup_size[0]) and not context.diverges
        self.lanes = (target.subgroup_size or 0) if target and has_subgroups else 0
        self._target = target
        self._has_matrix2 = bool(target and target.uses_cooperative_matrix2)
        self.products = [op for op in ops if op.definition is DOT]
        self._carried = {v: each for op in ops if op.regions for each in carried_by(op) for v in each.defined}
        self.shapes: dict[Value, Shape] = {}
        self._reduced: set[Shape] = set()
        self._formulas: set[Value] = set()
        self._suggested: dict[Value, Suggestion] = defaultdict(Suggestion)
        self._suggest(context.body)  # This first pass finds the shapes.
        self._suggested.clear()
        # A loop's argument hears of what the body yields only on the next pass.
        for _ in range(1 + min(sum(op.definition is not IF for op in ops if op.regions), 3)):
            self._suggest(context.body)
        self.wanted: dict[Value, dict[Layout, Layout]] = defaultdict(dict)
        """Each layout, and the one in which the tile is made on the way there."""
        self.factors: dict[Value, dict[Factor, None]] = defaultdict(dict)
        pending = [need for op in ops if op.definition is ITEM or self.is_store(op) for need in self._needs(op)]
        while pending:
            value, layout = pending.pop()
            if value in self.shapes and layout not in self.wanted[value]:
                source = self.wanted[value][layout] = self._source(value, layout)
                pending += [(value, source)] if source != layout else self._made_from(value, layout)

    @staticmethod
    def is_store(op: Op) -> bool:
        return op.definition is MAP and not op.results

    def block(self, product: Op) -> tuple[int, int, int] | None:
        """Of the matrix units that it runs on."""
        # A single row or column could be taken for the larger tile that it is padded to, and then not be broadcast.
        is_matrix = self.lanes and min(product.attributes["shape"]) > 1
        return self._target.matrix_block(product.operands[0].dtype.name) if self._target and is_matrix else None

    def is_formula(self, value: Value) -> bool:
        """Whether each element follows from its position alone."""
        return value not in self.shapes or value in self._formulas

    def is_arithmetic(self, value: Value) -> bool:
        """Whether any matrix units can compute it."""
        return only_op(value)[0] in MATRIX_ARITHMETIC and value.dtype is value.dtype.accumulator

    def takes_matrices(self, product: Op) -> Layout | None:
        """The layout of its first factor, if that goes straight from accumulators into the product."""
        (claim, layout), own = self._suggested[product.operands[0]], self.suggested(product.results[0])
        is_alike = claim is Claim.IN_MATRICES and self._has_whole_rows(product.operands[0]) and layout.rows == own.rows
        return layout if is_alike and own.block and self.block(product) == (*own.block, own.block[1]) else None

    def claim(self, value: Value) -> Claim:
        return self._suggested[value].claim

    def suggested(self, value: Value) -> Layout:
        return self._suggested[value].layout

    def in_registers(self, value: Value) -> Layout:
        """The best layout that is not in matrices."""
        (claim, layout), shape = self._suggested[value], self.shapes[value]
        if claim and not layout.block:
            return layout
        if layout.block and shape in self._reduced:
            return layouts.by_rows(shape, self.invocations)
        return self._coalesced(shape, value.dtype)

    def of_store(self, op: Op) -> Layout:
        claim, layout = self._strongest(op)
        is_kept = claim in (Claim.LOADED, Claim.IN_REGISTERS)
        shape = op.attributes["shape"]
        stored = [x.dtype for x in op.operands[2:] if self.shapes[x] == shape]
        return (
            layout if is_kept else self._coalesced(shape, min(stored, key=lambda x: x.itemsize, default=dtypes.int32))
        )

    def factor(self, product: Op, side: int) -> Factor:
        value, is_transposed = product.operands[side], False
        while value.op and value.op.definition is TRANSPOSE:
            value, is_transposed = value.op.operands[0], not is_transposed
        layout, depth_axis, shape = self.in_registers(value), int(side == is_transposed), self.shapes[value]
        if not (block := self.block(product)):
            return Factor(value, layout, shape, depth_axis, False)
        units, per_word = (block[side], block[2])[:: 1 if depth_axis else -1], 4 // value.dtype.itemsize
        padded = -(-shape[0] // units[0]) * units[0], -(-shape[1] // units[1]) * units[1]
        if layout.axes[layout.vector_axis].run < per_word or any(map(int.__lt__, layout.covered, padded)):
            rows, columns = layouts.coalesced(padded, self.invocations, WIDE * per_word, per_word).axes
            layout = Layout(rows._replace(length=shape[0]), columns._replace(length=shape[1]))
        return Factor(value, layout, padded, depth_axis, True)

    # Forwards

    def _suggest(self, region: Region) -> None:
        for op in region.ops:
            self._formulas.difference_update(op.results)
            if op.definition is CAST and op.operands[0] in self.shapes:
                _as_map(op, self.shapes[op.operands[0]])
            if op.definition is REDUCE and op.attributes["axis"]:
                self._reduced.add(self.shapes[op.operands[0]])
            if op.definition in TILE_OPS and op.definition is not ITEM and op.results:
                self.shapes[op.results[0]] = op.attributes["shape"]
                is_pure = (
                    op.definition is MAP
                    and not reads(body := op.attributes["body"])
                    and all(map(_is_quiet, body.walk()))
                )
                if (is_pure or op.definition in (ARANGE, TRANSPOSE)) and all(map(self.is_formula, op.operands)):
                    self._formulas.add(op.results[0])
                self._suggested[op.results[0]] = self._suggestion(op)
            for inner in op.regions:
                self._carry(op)
                self._suggest(inner)
                self._carry(op)

    def _carry(self, op: Op) -> None:
        for defined, given in carried_by(op):
            if tiles := [value for value in given if value in self.shapes]:
                options = [self._suggested[value] for value in tiles[::-1]]
                best = max(options, key=lambda each: each.claim)
                # What one path has taken out of matrices does not go back. A loop's first value counts for less.
                for each in options if op.definition is IF else options[:1]:
                    best = each if each.claim in (Claim.FROM_MATRICES, Claim.IN_REGISTERS) else best
                self.shapes.update(dict.fromkeys(defined, self.shapes[tiles[0]]))
                self._suggested.update(dict.fromkeys(defined, best))

    def _suggestion(self, op: Op) -> Suggestion:
        shape = op.attributes["shape"]
        if op.definition is DOT:
            if block := self.block(op):
                keeps_rows = self._has_matrix2 and any(shape[0] == reduced[0] for reduced in self._reduced)
                layout = layouts.in_matrices(shape, block[:2], self.invocations, self.lanes, keeps_rows)
                return Suggestion(Claim.IN_MATRICES, layout)
            alike = [each.attributes for each in self.products if each.attributes["shape"][0] == shape[0]]
            others = [(each["shape"][1], each["depth"]) for each in alike]
            return Suggestion(Claim.IN_REGISTERS, layouts.for_products(*shape, others, self.invocations))  # type: ignore[call-arg]
        if op.definition is ARANGE:
            return Suggestion()
        if op.definition is REDUCE and op.attributes["axis"] and self._has_whole_rows(op.operands[0]):
            return Suggestion(Claim.IN_MATRICES, self.suggested(op.operands[0]).of_operand(shape))
        if op.definition is REDUCE:
            return Suggestion(Claim.IN_REGISTERS, self.in_registers(op.operands[0]).of_operand(shape))
        if op.definition is TRANSPOSE:
            claim, layout = self._suggested[op.operands[0]] if 1 in shape else self._outside_matrices(op.operands[0])
            return Suggestion(claim, layout.transposed())
        is_arithmetic = self.is_arithmetic(op.results[0])
        operands = only_op(op.results[0])[1] if is_arithmetic else [x for x in op.operands if not self.is_formula(x)]
        if all(self.shapes.get(x) != (1, 1) for x in operands) and (is_arithmetic or self._maps_matrices(op)):
            for operand in operands:
                if self.claim(operand) is Claim.IN_MATRICES and self.shapes[operand] == shape:
                    return self._suggested[operand]
        best = self._strongest(op)
        if best.claim or not reads(op.attributes["body"]):
            return best
        return Suggestion(Claim.LOADED, self._coalesced(shape, op.results[0].dtype))

    def _has_whole_rows(self, value: Value) -> bool:
        """Whether NV_cooperative_matrix2 can work along its rows: each is in one subgroup, with no padding."""
        layout = self.suggested(value)
        is_whole = layout.block and not layout.is_flipped and layout.columns.among == 1
        return self._has_matrix2 and _fits_matrices(value) and bool(is_whole) and layout.covered == self.shapes[value]

    def _maps_matrices(self, op: Op) -> bool:
        """Whether NV_cooperative_matrix2 can call it on each element. It may do so twice, and reports no fault."""
        if not self._has_matrix2 or not _fits_matrices(op.results[0]):
            return False
        inputs = [x for x in op.operands if x in self.shapes and not self.is_formula(x)]
        padded = (
            x
            for x in inputs
            if any(n not in (1, m) for n, m in zip(self.shapes[x], self.suggested(x).covered, strict=True))
        )
        has_padding = any(self.claim(x) is Claim.IN_MATRICES for x in padded)
        return (
            all(map(_fits_matrices, inputs)) and not has_padding and all(map(_is_quiet, op.attributes["body"].walk()))
        )

    def _coalesced(self, shape: Shape, dtype: DType) -> Layout:
        return layouts.coalesced(shape, self.invocations, max(16 // dtype.itemsize, 1))

    def _strongest(self, op: Op) -> Suggestion:
        whole = (self._outside_matrices(x) for x in op.operands if self.shapes.get(x) == op.attributes["shape"])
        return max(whole, key=lambda each: each.claim, default=Suggestion())

    def _outside_matrices(self, value: Value) -> Suggestion:
        found = self._suggested[value]
        return Suggestion(Claim.FROM_MATRICES, self.in_registers(value)) if found.layout.block else found

    # Backwards

    def _source(self, value: Value, layout: Layout) -> Layout:
        claim, suggested = self._suggested[value]
        definition = value.op and value.op.definition
        has_home = definition in (DOT, REDUCE) or (value in self._carried and claim > Claim.LOADED)
        if not layout.block:
            return suggested if has_home else layout
        is_filled = value.op and definition is MAP and self.shapes.keys().isdisjoint(value.op.operands)
        return layout if is_filled or layout == suggested else self.in_registers(value)

    def _made_from(self, value: Value, layout: Layout) -> list[tuple[Value, Layout]]:
        if carried := self._carried.get(value):
            return [(each, layout) for each in (*carried.defined, *carried.given)]
        assert value.op
        return list(self._needs(value.op, layout))

    def _needs(self, op: Op, layout: Layout | None = None) -> Iterator[tuple[Value, Layout]]:
        """The operands that the op needs, to make its result in this layout."""
        layout = self.of_store(op) if self.is_store(op) else layout or Layout()
        operands = op.operands
        if op.definition is TRANSPOSE:
            layout = layout.transposed()
        elif op.definition is REDUCE:
            layout = self.suggested(operands[0]) if layout.block else self.in_registers(operands[0])
        elif op.definition is MAP and layout.block and self.is_arithmetic(op.results[0]):
            operands = tuple(only_op(op.results[0])[1])
        elif op.definition is MAP and layout.block:
            operands = tuple(x for x in operands if not self.is_formula(x))
        elif op.definition is DOT:
            if first := self.takes_matrices(op):
                yield operands[0], first
            for side in (0, 1)[bool(first) :]:
                factor = self.factor(op, side)
                self.factors[factor.value][factor] = None
                yield factor.value, factor.layout
            operands = operands[2:]
        yield from ((x, layout.of_operand(self.shapes[x])) for x in operands if x in self.shapes)


def _fits_matrices(value: Value) -> bool:
    """Narrow floats are held in float32 there."""
    return value.dtype.accumulator is dtypes.float32


def _is_quiet(op: Op) -> bool:
    is_plain_load = op.definition is LOAD and not may_fault(op) and not is_at_address(op.operands[0])
    return is_plain_load or op.definition is IF or op.definition.effect in (Effect.NONE, Effect.PARTIAL)


def _as_map(cast: Op, shape: Shape) -> None:
    """A branch or a loop casts what it carries, taking it for a number."""
    body, true = Region([Value(cast.operands[0].type)]), constant(True, dtypes.bool)
    body.ops.append(Op(CAST, body.arguments, cast.attributes, (), [cast.results[0].type], cast.location))
    body.yields = list(body.ops[0].results)
    cast.definition, cast.operands, cast.attributes = MAP, (true, true, *cast.operands), {"shape": shape, "body": body}
