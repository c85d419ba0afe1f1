"""Turns ops on tiles into each invocation's own code, in place.

An element is computed when it is first needed, so a long chain of elementwise ops keeps few registers. Loads stay where
they are written. A factor that a loop carries goes to shared memory as the iteration starts, which frees its registers
for the next one's loads, and those overlap with the product.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial, reduce
from itertools import groupby, product
from math import prod
from typing import Any, NamedTuple

from spvkit.base import dtypes
from spvkit.base.dtypes import DType, int32, uint32
from spvkit.base.errors import CompileError
from spvkit.base.target import Target
from spvkit.ir import matrix_ops
from spvkit.ir import scalar_ops as ops
from spvkit.ir.control_ops import FOR, IF
from spvkit.ir.conversion_ops import CAST, FROM_WORDS, WORD
from spvkit.ir.core import Constant, Function, Op, Region, Value, constant
from spvkit.ir.memory_ops import LOAD, STORE, WIDE
from spvkit.ir.opdef import REGISTRY, OpDef
from spvkit.ir.parallel_ops import ID, SUBGROUP_SHUFFLE
from spvkit.ir.rewriter import Rewriter
from spvkit.ir.types import Type, matrix_type
from spvkit.lang.divergence import Uniformity
from spvkit.lang.helpers import Func
from spvkit.lang.intrinsics import local_index
from spvkit.lang.library.workgroups import workgroup_reduce
from spvkit.lang.objects import Context
from spvkit.lang.tiles.assignment import Assignment, Claim, Factor, carried_by
from spvkit.lang.tiles.layouts import Axis, Layout, Slot
from spvkit.lang.tiles.memory import Buffer, SharedMemory
from spvkit.lang.tiles.ops import ARANGE, DOT, ITEM, MAP, REDUCE, TILE_OPS, TRANSPOSE, Shape, reads
from spvkit.lang.tiles.values import only_op

_TRUE = constant(True, dtypes.bool)
_LONGEST_CHAIN = 32
"""Of ops that wait to be computed. It bounds the recursion."""
_NEAR_LINES = 8
_RADIX = 8
"""The partial results that an invocation combines in one pass through shared memory."""
_UNROLLED_PRODUCTS, _UNROLLED_IN_SOFTWARE = 2048, 128
_UNROLLED_STEPS, _UNROLLED_IF_CROWDED = 16, 4
"""A driver may gather all the loads of an unrolled product at its start, and spill them."""


class Stored(NamedTuple):
    """A tile, or a piece of one, in shared memory."""

    buffer: Buffer
    strides: Shape
    """In words. Along the axis of a packed factor it is 1, for each word."""


def lower_tiles(context: Context, is_scheduled: bool = False) -> dict[str, bool]:
    """Gives attributes for the kernel. A schedule never reads what it writes, so its accesses need no order."""
    if not context.has_tiles:
        return {}
    lowering = _Lowering(context, is_scheduled)
    lowering.region(context.body)
    context.body.ops[:0] = lowering.start.ops
    lowering.memory.finish(context.body, lowering.target.max_shared_bytes)
    return {"has_tiles": True}


@Func
def _require_everyone(invocations: int) -> None:
    present = workgroup_reduce(1)
    assert present == invocations, f"a tile needs the whole workgroup, but only {present} reach it"


class _Uniformity(Uniformity):
    """Finds the ops on tiles that part of the workgroup may miss, and refuses numbers that differ within it."""

    def __init__(self, context: Context) -> None:
        super().__init__(Function("", Region(), {"workgroup_size": context.workgroup_size}))
        self.divergent: set[Op] = set()
        known = -1
        while known < (known := len(self.varying)):
            self._visit(context.body, is_divergent=False)
        for op in context.body.walk():
            if op.definition in TILE_OPS and op not in self.divergent and not op.location.is_internal:
                body = op.attributes.get("body") or Region()
                used = [*op.operands, *body.yields, *(x for inner in body.walk() for x in inner.operands)]
                if value := next(filter(self.varying.__contains__, used), None):
                    raise CompileError(
                        f"a tile belongs to the whole workgroup, but {value.name or 'an operand'} may differ between "
                        "its invocations; use sl.group_id and sl.arange in place of an invocation's own id",
                        op.location,
                    )

    def _varies(self, op: Op, is_divergent: bool) -> bool:
        if op.definition in TILE_OPS and is_divergent:
            self.divergent.add(op)
        return op.definition not in TILE_OPS and super()._varies(op, is_divergent)


class _Lowering:
    def __init__(self, context: Context, is_scheduled: bool) -> None:
        self.context, self.builder, self.is_scheduled = context, context.builder, is_scheduled
        self.target = context.target or Target("any")
        self.plan = Assignment(context)
        self.divergent = _Uniformity(context).divergent
        self.held: dict[tuple[Value, Layout], dict[Slot, Value]] = defaultdict(dict)
        self.staged: dict[Factor, Stored] = {}
        self.chains: dict[Value, int] = defaultdict(int)
        self.origins: dict[tuple[int, int], Value] = {}
        tile_ops = [op for op in context.body.walk() if op.definition in (DOT, REDUCE)]
        self.shuffles = bool(self.plan.lanes) and "shuffle" in self.target.subgroup_operations
        has_matrices = any(op.definition is DOT and self.plan.block(op) for op in tile_ops)
        # Not every GPU's compiler makes vector accesses of its own accord.
        self.memory = SharedMemory(self.builder, self.target.kind in ("discrete", "integrated") and not has_matrices)
        with self.builder.inside(Region()) as self.start:
            if has_matrices or (self.shuffles and any(op.definition is REDUCE for op in tile_ops)):
                # The remainders change nothing, but tell the simplifier the ranges.
                lanes, subgroups = self.plan.lanes, prod(context.workgroup_size) // self.plan.lanes
                subgroup = self.index(ops.REMAINDER, self.builder(ID, kind="subgroup_id", axis=0), subgroups)
                self.lane = self.index(ops.REMAINDER, self.builder(ID, kind="subgroup_lane", axis=0), lanes)
                self.number = self.linear((subgroup, lanes), (self.lane, 1))
            else:
                self.number = local_index.call(context, [], {})

    # Places

    def index(self, definition: OpDef, *operands: Any) -> Value:
        return self.builder(definition, *(x if isinstance(x, Value) else constant(x, int32) for x in operands))

    def linear(self, *terms: tuple[Any, Any]) -> Value:
        products = [x if factor == 1 else self.index(ops.MULTIPLY, x, factor) for x, factor in terms if factor]
        return reduce(partial(self.index, ops.ADD), products)

    def digit(self, stride: int, among: int) -> Value:
        if (stride, among) not in self.origins:
            with self.builder.inside(self.start):
                quotient = self.index(ops.FLOOR_DIVIDE, self.number, stride)
                self.origins[stride, among] = self.index(ops.REMAINDER, quotient, among)
        return self.origins[stride, among]

    def position(self, axis: Axis, slot: int, clamps: bool = False) -> Value:
        found = self.linear((self.digit(axis.stride, axis.among), axis.run), (axis.offset(slot), 1))
        return self.index(ops.MINIMUM, found, axis.length - 1) if clamps and _may_overrun(axis, slot) else found

    def exists(self, axis: Axis, slot: int) -> Value:
        return self.index(ops.LESS, self.position(axis, slot), axis.length) if _may_overrun(axis, slot) else _TRUE

    def owns(self, layout: Layout) -> Value:
        used = sum((axis.among - 1) * axis.stride for axis in layout.axes) + (self.plan.lanes - 1) * bool(layout.block)
        if used == prod(self.context.workgroup_size) - 1:
            return _TRUE
        return self.index(ops.EQUAL, self.index(ops.AND, self.number, ~used), 0)

    def conjunction(self, conditions: Iterable[Value]) -> Value:
        distinct = [condition for condition in dict.fromkeys(conditions) if condition is not _TRUE]
        return reduce(partial(self.builder, ops.AND), distinct or [_TRUE])

    def branch(self, condition: Value, *arms: Callable[[], Sequence[Value] | None]) -> Sequence[Value]:
        if condition is _TRUE:
            return arms[0]() or ()
        regions = Region(), Region()
        for region, arm in zip(regions, arms, strict=False):
            with self.builder.inside(region):
                region.yields = list(arm() or ())
        return self.builder.create(IF, [condition], {}, regions)

    # Statements

    def region(self, region: Region, finish: Callable[[], list[Value]] | None = None) -> None:
        written, region.ops = region.ops, []
        with self.builder.inside(region):
            for op in written:
                self.builder.location = op.location
                if op.definition in TILE_OPS:
                    self.tile_op(op)
                elif op.regions:
                    self.control_flow(op)
                elif any(operand in self.plan.shapes for operand in op.operands):
                    raise self.context.error("this takes numbers, not tiles; sl.map applies it to each element")
                else:
                    region.ops.append(op)
            if finish:
                region.yields = finish()

    def tile_op(self, op: Op) -> None:
        plan, is_store = self.plan, self.plan.is_store(op)
        if op in self.divergent and (is_store or op.definition in (DOT, REDUCE)):
            _require_everyone.call(self.context, [prod(self.context.workgroup_size)], {})
        if is_store:
            self.store(op, plan.of_store(op))
        elif op.definition is ITEM:
            self.item(op)
        elif wanted := plan.wanted[value := op.results[0]]:
            self.chains[value] = 1 + max((self.chains[operand] for operand in op.operands), default=0)
            if op.definition in (DOT, REDUCE):
                (home,) = (layout for layout, source in wanted.items() if source == layout)
                self.held[value, home] = (self.dot if op.definition is DOT else self.reduction)(op, home)
            elif op.definition is MAP and reads(op.attributes["body"]):
                if not self.is_scheduled:
                    self.memory.announce(None, writes=False)
                # An epilogue loads as it goes.
                if not self.is_scheduled or plan.claim(value) <= Claim.LOADED:
                    self.force(value)
            if self.chains[value] > _LONGEST_CHAIN:
                self.force(value)
            self.defined(value)

    def force(self, value: Value) -> None:
        self.chains[value] = 0
        for layout, source in self.plan.wanted[value].items():
            if source == layout:
                self.elements(value, layout)

    def defined(self, value: Value) -> None:
        """Brings it to its other layouts."""
        for layout, source in sorted(self.plan.wanted[value].items(), key=lambda pair: bool(pair[0].block)):
            if source != layout:
                self.held[value, layout] = self.converted(value, source, layout)

    def stage_early(self, value: Value) -> None:
        for factor in self.plan.factors[value]:
            self.stage(factor)

    def control_flow(self, op: Op) -> None:
        """In place of a tile, it carries the invocation's part in each layout that the tile is made in."""
        plan, inner = self.plan, [each for region in op.regions for each in region.walk()]
        regions = [*op.regions, *(region for each in inner for region in each.regions)]
        own = {value for each in inner for value in each.results} | {v for each in regions for v in each.arguments}
        for value in (*(v for each in inner for v in each.operands), *(v for each in regions for v in each.yields)):
            if value in plan.shapes and value not in own:
                self.force(value)
                self.stage_early(value)
        carried, is_loop, counted = list(carried_by(op)), op.definition is not IF, int(op.definition is FOR)
        tiles = [each for each in carried if each.defined[0] in plan.shapes]
        numbers = [each for each in carried if each.defined[0] not in plan.shapes]
        parts = [(each, a) for each in tiles for a, b in plan.wanted[each.defined[0]].items() if a == b]
        types = [_carried_types(each.defined[0].dtype, layout) for each, layout in parts]

        def given(at: int) -> list[Value]:
            packed = (self.packed(self.elements(each.given[at], layout), layout) for each, layout in parts)
            return [*(each.given[at] for each in numbers), *(word for words in packed for word in words)]

        def define(at: int, by: Op | None = None) -> list[Value]:
            values = [each.defined[at] for each in numbers]
            for (each, layout), own_types in zip(parts, types, strict=True):
                values += (words := [Value(type, by) for type in own_types])
                elements = self.unpacked(words, each.defined[at].dtype, layout)
                self.held[each.defined[at], layout] = dict(zip(_in_order(layout), elements, strict=True))
            for each in tiles:
                self.defined(each.defined[at])
                if at:
                    self.stage_early(each.defined[at])
            return values

        if is_loop:
            op.operands = *op.operands[:counted], *given(0)
        for at, region in enumerate(op.regions):
            with self.builder.inside(Region()) as entry:
                region.arguments[counted:] = define(1 + at) if is_loop else []
            is_test = is_loop and region is not op.regions[-1]
            self.region(region, None if is_test else partial(given, is_loop or at))
            region.ops[:0] = entry.ops
        self.builder.region.ops.append(op)
        op.results = tuple(define(0, op))

    # Elements

    def elements(self, value: Value, layout: Layout) -> list[Value]:
        return [self.element(value, layout, slot) for slot in _in_order(layout)]

    def element(self, value: Value, layout: Layout, slot: Slot) -> Value:
        """That of the value as it is broadcast to the layout."""
        if value not in self.plan.shapes:
            return self.filled(value, layout)
        shape = self.plan.shapes[value]
        layout, slot = layout.of_operand(shape), (slot[0] * (shape[0] > 1), slot[1] * (shape[1] > 1))
        held, op = self.held[value, layout], value.op
        if slot in held:
            return held[slot]
        assert op
        if op.definition is ARANGE:
            held[slot] = self.position(layout.columns, slot[1], clamps=True)
        elif op.definition is TRANSPOSE:
            held[slot] = self.element(op.operands[0], layout.transposed(), slot[::-1])
        elif layout.block and self.plan.shapes.keys().isdisjoint(op.operands):
            held.update(dict.fromkeys(layout.slots, self.filled(self.mapped(op, Layout(), [(0, 0)])[0], layout)))
        elif layout.block and self.plan.is_arithmetic(value):
            definition, operands = only_op(value)
            matrices = [self.element(operand, layout, slot) for operand in operands]
            held[slot] = self.builder(matrix_ops.MATRIX_COMBINE, *matrices, combine=definition and definition.name)
        elif layout.block:
            held[slot] = self.mapped_matrix(op, layout, slot)
        else:
            held.update(zip(vector := layout.vector(slot), self.mapped(op, layout, vector), strict=True))
        return held[slot]

    def filled(self, number: Value, layout: Layout) -> Value:
        if not layout.block:
            return number
        return self.builder(matrix_ops.MATRIX_FILL, self.widened(number), rows=layout.block[0], columns=layout.block[1])

    def widened(self, number: Value) -> Value:
        return self.builder(CAST, number, to=number.dtype.accumulator)

    def mapped_matrix(self, op: Op, layout: Layout, slot: Slot) -> Value:
        """Operands that follow from positions are computed inside the function."""
        inputs = [operand for operand in dict.fromkeys(op.operands) if not self.plan.is_formula(operand)]
        sides = zip(layout.axes, slot, layout.block or (), strict=True)
        corner = [self.linear((self.position(axis, at), unit)) for axis, at, unit in sides]

        def function(row: Value, column: Value, *elements: Value) -> Value:
            place = tuple(
                map(partial(self.index, ops.ADD), corner, (column, row) if layout.is_flipped else (row, column))
            )
            known = {(x, place): self.builder(CAST, each, to=x.dtype) for x, each in zip(inputs, elements, strict=True)}
            return self.widened(self.formula(op.results[0], place, known))

        matrices = [self.element(operand, layout, slot) for operand in inputs]
        return self.with_function(
            matrix_ops.MATRIX_MAP, matrices, [int32, int32, *(x.dtype for x in matrices)], function
        )

    def formula(self, value: Value, place: tuple[Value, ...], known: dict[Any, Value]) -> Value:
        if value in self.plan.shapes and (value, place) not in known:
            op, (row, column) = value.op, place
            assert op
            if op.definition is ARANGE:
                known[value, place] = column if self.plan.shapes[value][1] > 1 else constant(0, int32)
            elif op.definition is TRANSPOSE:
                known[value, place] = self.formula(op.operands[0], (column, row), known)
            else:
                mask, default, *inputs = (self.formula(operand, place, known) for operand in op.operands)
                run = partial(Rewriter(self.builder).inline, op.attributes["body"], inputs)
                (known[value, place],) = self.branch(mask, run, [default].copy)
        return known.get((value, place), value)

    def with_function(
        self, definition: OpDef, operands: list[Value], types: list[DType], function: Callable[..., Value]
    ) -> Value:
        with self.builder.inside(Region(list(map(Value, types)))) as body:
            body.yields = [function(*body.arguments)]
        return self.builder.create(definition, operands, {}, [body])[0]

    def mapped(self, op: Op, layout: Layout, vector: list[Slot], guards: Sequence[Value] = ()) -> Sequence[Value]:
        """Where the mask holds for a whole vector, its accesses stand together and can become one."""
        operands = [[self.element(operand, layout, slot) for operand in op.operands] for slot in vector]
        masks = [self.conjunction([own[0], *guards[at : at + 1]]) for at, own in enumerate(operands)]
        body, location = op.attributes["body"], self.builder.location

        def run(own: list[Value]) -> list[Value]:
            return Rewriter(self.builder).inline(body, own[2:])

        def run_all() -> list[Value]:
            return [result for own in operands for result in run(own)]

        def run_each() -> list[Value]:
            if len(set(masks)) == 1:
                return [own[1] for own in operands if op.results]
            arms = ((partial(run, own), own[1 : 1 + len(op.results)].copy) for own in operands)
            return [result for mask, pair in zip(masks, arms, strict=True) for result in self.branch(mask, *pair)]

        results: Sequence[Value]
        if (holds := self.conjunction(masks)) is _TRUE or not op.results:
            results = self.branch(holds, run_all, run_each)
        else:
            words = self.branch(holds, lambda: self.packed(run_all(), layout), lambda: self.packed(run_each(), layout))
            results = self.unpacked(words, op.results[0].dtype, layout)
        self.builder.location = location
        return results

    def store(self, op: Op, layout: Layout) -> None:
        if not self.is_scheduled:
            self.memory.announce(None, writes=True)
        owns = self.owns(layout)
        for vector in layout.vectors():
            guards = [self.conjunction([owns, *map(self.exists, layout.axes, slot)]) for slot in vector]
            self.mapped(op, layout, vector, guards)

    def item(self, op: Op) -> None:
        """It passes through shared memory, so that a branch on it is known to keep the workgroup together."""
        (number,) = self.converted(op.operands[0], Layout(), Layout()).values()
        op.definition, op.operands, op.attributes = CAST, (number,), {"to": number.dtype}
        self.builder.region.ops.append(op)

    # Narrow elements travel as the words that they were loaded in

    def packed(self, values: Sequence[Value], layout: Layout) -> list[Value]:
        if (count := _per_word(values[0].dtype, layout)) == 1:
            return list(values)

        def word(parts: Sequence[Value]) -> Value:
            bits = [self.builder(WORD, part, index=0) for part in parts]
            shifts = [constant(at * 32 // count, uint32) for at in range(count)]
            return reduce(
                partial(self.builder, ops.OR), map(partial(self.builder, ops.NATIVE_SHIFT_LEFT), bits, shifts)
            )

        return [word(values[at : at + count]) for at in range(0, len(values), count)]

    def unpacked(self, words: Sequence[Value], dtype: DType, layout: Layout) -> Sequence[Value]:
        if _per_word(dtype, layout) == 1:
            return words
        values: list[Value] = []
        for word in words:
            bits = [self.builder(ops.NATIVE_SHIFT_RIGHT, word, constant(at, uint32)) for at in range(0, 32, dtype.bits)]
            values += (self.builder(FROM_WORDS, part, to=dtype) for part in bits)
        return values

    # Shared memory

    def allocate(self, extents: Shape, along: int, dtype: DType) -> Stored:
        """The padding puts neighbouring lines in different banks, and keeps the 16 bytes' alignment of each."""
        lines, words = extents[1 - along], extents[along] * dtype.words
        stride = (-(-words // WIDE) + 1) * WIDE if lines > 1 else 0
        strides = (stride, dtype.words) if along else (dtype.words, stride)
        return Stored(self.memory.allocate(max(lines * stride, words)), strides)

    def address(self, stored: Stored, *positions: Any) -> Value:
        return self.linear((stored.buffer.base, 1), *zip(positions, stored.strides, strict=True))

    def write(self, address: Value, value: Value) -> None:
        for at in range(value.dtype.words):
            word = value if value.dtype is uint32 else self.builder(WORD, value, index=at)
            self.builder.do(STORE, self.memory.words, self.index(ops.ADD, address, at) if at else address, word)

    def read(self, address: Value, dtype: DType) -> Value:
        places = [self.index(ops.ADD, address, at) if at else address for at in range(dtype.words)]
        return self.builder(FROM_WORDS, *(self.builder(LOAD, self.memory.words, at) for at in places), to=dtype)

    def converted(self, value: Value, source: Layout, target: Layout) -> dict[Slot, Value]:
        held, shape = dict(zip(_in_order(source), self.elements(value, source), strict=True)), self.plan.shapes[value]
        if target.block:
            held = {slot: self.widened(element) for slot, element in held.items()}
        if source.is_flipped or target.is_flipped:
            found = _flipped(self.passed(_flipped(held), shape[::-1], source.transposed(), target.transposed()))
        else:
            found = self.passed(held, shape, source, target)
        return {slot: self.builder(CAST, x, to=value.dtype) for slot, x in found.items()} if source.block else found

    def passed(self, held: dict[Slot, Value], shape: Shape, source: Layout, target: Layout) -> dict[Slot, Value]:
        """Through shared memory. A large tile passes in pieces, and each slot is in the same for all invocations."""
        dtype, units = held[0, 0].dtype, [each.block or (1, 1) for each in (source, target)]
        # A broadcast axis has a stride of 0, and its one line serves a whole matrix.
        extents = [max(source.covered[at], target.covered[at]) if shape[at] > 1 or source.block else 1 for at in (0, 1)]
        for at in (0, 1):
            period = max(source.axes[at].period * units[0][at], target.axes[at].period * units[1][at])
            while 4 * prod(extents) * dtype.words > self.target.max_shared_bytes // 2 and extents[at] > period:
                extents[at] = -(-extents[at] // (2 * period)) * period
        along, found = int(extents[1] > 1), {}

        def in_piece(layout: Layout, corner: Sequence[int], clamps: bool) -> Iterator[tuple[Slot, Value]]:
            for slot in _in_order(layout):
                sides = list(zip(layout.axes, slot, layout.block or (1, 1), corner, shape, strict=True))
                # What is read past the tile's end is its last element, which may be in an earlier piece.
                starts = [
                    (min(a.offset(at) * unit, n - 1) if clamps else a.offset(at) * unit) for a, at, unit, _, n in sides
                ]
                if all(0 <= start - low < size for start, low, size in zip(starts, corner, extents, strict=True)):
                    places = [
                        self.linear((self.position(axis, at, clamps and unit == 1), unit), (-low, 1))
                        for axis, at, unit, low, _ in sides
                    ]
                    yield slot, self.address(stored, *places)

        def write(corner: Sequence[int]) -> None:
            for slot, address in in_piece(source, corner, clamps=False):
                if source.block:
                    self.builder.do(matrix_ops.MATRIX_STORE, self.memory.words, address, held[slot], stride=stride)
                else:
                    self.write(address, held[slot])

        for corner in product(*(range(0, shape[at], extents[at]) for at in (0, 1))):
            stored = self.allocate((extents[0], extents[1]), along, dtype)
            stride = stored.strides[1 - along]
            self.memory.announce(stored.buffer, writes=True)
            self.branch(self.owns(source), partial(write, corner))
            self.memory.announce(stored.buffer, writes=False)
            for slot, address in in_piece(target, corner, clamps=True):
                if target.block:
                    found[slot] = self.matrix(address, dtype, target.block, "accumulator", stride, not along)
                else:
                    found[slot] = self.read(address, dtype)
        return found

    def matrix(self, address: Value, dtype: DType, shape: Shape, use: str, stride: int, by_columns: bool) -> Value:
        attributes = {"dtype": dtype, "rows": shape[0], "columns": shape[1], "use": use, "stride": stride}
        return self.builder(matrix_ops.MATRIX_LOAD, self.memory.words, address, **attributes, by_columns=by_columns)

    def stage(self, factor: Factor) -> None:
        if factor in self.staged:
            return
        value, layout, extents, depth_axis, is_packed = factor
        along, count = (layout.vector_axis, 4 // value.dtype.itemsize) if is_packed else (1 - depth_axis, 1)
        slots, held = _in_order(layout), self.elements(value, layout)
        if is_packed:
            # Matrix units multiply whole blocks, so the depth's padding must be zeros.
            tests = [self.exists(layout.axes[depth_axis], slot[depth_axis]) for slot in slots]
            zero = Constant.zero(value.dtype)
            held = [x if c is _TRUE else self.builder(ops.SELECT, c, x, zero) for c, x in zip(tests, held, strict=True)]
            held = self.packed(held, layout)
        else:
            held = list(map(self.widened, held))
        divisors = (1, count) if along else (count, 1)
        stored = self.allocate((extents[0] // divisors[0], extents[1] // divisors[1]), along, held[0].dtype)
        axes = [axis._replace(length=extent) for axis, extent in zip(layout.axes, extents, strict=True)]

        def write(words: Iterable[tuple[Slot, Value]]) -> None:
            for slot, word in words:
                places = map(partial(self.index, ops.FLOOR_DIVIDE), map(self.position, axes, slot), divisors)
                self.write(self.address(stored, *places), word)

        def write_all() -> None:
            words = zip(slots[::count], held, strict=True)
            for inside, some in groupby(words, lambda word: self.conjunction(map(self.exists, axes, word[0]))):
                self.branch(inside, partial(write, list(some)))

        self.memory.announce(stored.buffer, writes=True)
        self.branch(self.owns(layout), write_all)
        self.staged[factor] = stored

    # Reductions and products

    def reduction(self, op: Op, home: Layout) -> dict[Slot, Value]:
        (source,), along, combine = op.operands, op.attributes["axis"], partial(self.builder, op.attributes["combine"])
        if home.block:
            return {slot: self.reduced_matrix(source, slot[0], combine) for slot in home.slots}
        layout = self.plan.in_registers(source)
        axis, totals = layout.axes[along], []
        for kept in home.slots:
            line = [self.element(source, layout, (kept[0], at) if along else (at, kept[1])) for at in range(axis.slots)]
            for at in range(axis.slots) if op.attributes["combine"] is ops.ADD else ():
                if (exists := self.exists(axis, at)) is not _TRUE:
                    line[at] = self.builder(ops.SELECT, exists, line[at], Constant.zero(source.dtype))
            totals.append(_tree(combine, line))
        stride, end = axis.stride, axis.stride * axis.among
        while stride < end:
            if self.shuffles and stride < self.plan.lanes:
                partner, radix = self.index(ops.XOR, self.lane, stride), 2
                totals = [combine(total, self.builder(SUBGROUP_SHUFFLE, total, partner)) for total in totals]
            else:
                radix = min(end // stride, _RADIX)
                totals = [_tree(combine, line) for line in self.exchanged(totals, stride, radix)]
            stride *= radix
        return dict(zip(home.slots, totals, strict=True))

    def reduced_matrix(self, source: Value, row: int, combine: Callable[[Value, Value], Value]) -> Value:
        def pair(*matrices: Value) -> Value:
            types = [int32, int32, source.dtype, source.dtype]
            return self.with_function(matrix_ops.MATRIX_MAP, [*matrices], types, lambda i, j, a, b: combine(a, b))

        layout = self.plan.suggested(source)
        total = _tree(pair, [self.element(source, layout, (row, at)) for at in range(layout.columns.slots)])
        return self.with_function(matrix_ops.MATRIX_REDUCE_ROWS, [total], [source.dtype] * 2, combine)

    def exchanged(self, values: list[Value], stride: int, radix: int) -> Iterator[list[Value]]:
        """Each value of all the invocations that differ from this one in one digit of their number."""
        count, dtype = self.plan.invocations, values[0].dtype
        everyone = Layout(columns=Axis(count, count))
        own = self.position(everyone.columns, 0)
        first = self.linear((own, 1), (self.digit(stride, radix), -stride))
        step = max(self.target.max_shared_bytes // (16 * count * dtype.words), 1)

        def write(some: list[Value]) -> None:
            for at, value in enumerate(some):
                self.write(self.address(stored, at, own), value)

        for some in (values[at : at + step] for at in range(0, len(values), step)):
            stored = self.allocate((len(some), count), 1, dtype)
            self.memory.announce(stored.buffer, writes=True)
            self.branch(self.owns(everyone), partial(write, some))
            self.memory.announce(stored.buffer, writes=False)
            for at in range(len(some)):
                others = (self.index(ops.ADD, first, digit * stride) for digit in range(radix))
                yield [self.read(self.address(stored, at, other), dtype) for other in others]

    def factor_element(self, factor: Factor, axis: Axis, slot: int, depth: Any) -> Value:
        stored, dtype, order = self.staged[factor], factor.value.dtype.accumulator, 1 if factor.depth_axis else -1
        if self.target.driver != "turnip" or isinstance(depth, Value) or axis.run < WIDE or axis.covered > axis.length:
            return self.read(self.address(stored, *(self.position(axis, slot, clamps=True), depth)[::order]), dtype)
        # Its loads have short offsets. A maximum that changes nothing keeps it from adding to one far base for each.
        near = self.address(stored, *(self.position(axis, 0), depth - depth % _NEAR_LINES)[::order])
        base = self.index(REGISTRY["native.maximum"], self.index(ops.FLOOR_DIVIDE, near, WIDE), 0)
        offset = axis.offset(slot) * dtype.words + depth % _NEAR_LINES * stored.strides[factor.depth_axis]
        return self.read(self.linear((base, WIDE), (offset, 1)), dtype)

    def factor_matrix(self, factor: Factor, side: int, block: Sequence[int], position: Value, depth: int) -> Value:
        stored, dtype, along = self.staged[factor], factor.value.dtype, factor.layout.vector_axis
        places = [position, depth] if factor.depth_axis else [depth, position]
        places[along] = self.index(ops.FLOOR_DIVIDE, places[along], 4 // dtype.itemsize)
        shape = (block[2], block[1]) if side else (block[0], block[2])
        by_columns = side == (along == factor.depth_axis)
        return self.matrix(
            self.address(stored, *places), dtype, shape, "ab"[side], stored.strides[1 - along], by_columns
        )

    def dot(self, op: Op, home: Layout) -> dict[Slot, Value]:
        factors = [self.plan.factor(op, side) for side in (0, 1)]
        accumulators = {slot: self.element(op.operands[2], home, slot) for slot in home.slots}
        first = self.plan.takes_matrices(op)
        for factor in factors[bool(first) :]:
            self.stage(factor)
        for factor in factors[bool(first) :]:
            self.memory.announce(self.staged[factor].buffer, writes=False)
        block, dtype, builder = self.plan.block(op), op.results[0].dtype, self.builder

        def load(side: int, slot: int, depth: Any) -> Value:
            if not block:
                return self.factor_element(factors[side], home.axes[side], slot, depth)
            if first and not side:
                held = self.element(op.operands[0], first, (slot, depth // block[2]))
                return builder(matrix_ops.MATRIX_AS_FACTOR, held, to=op.operands[0].dtype)
            position = self.linear((self.position(home.axes[side], slot, clamps=True), block[side]))
            return self.factor_matrix(factors[side], side, block, position, depth)

        def multiply_add(a: Value, b: Value, accumulator: Value) -> Value:
            if block or dtype.is_float:
                return builder(matrix_ops.MATRIX_MULTIPLY_ADD if block else ops.FMA, a, b, accumulator)
            return builder(ops.ADD, builder(ops.MULTIPLY, a, b), accumulator)

        def step(totals: dict[Slot, Value], depth: Any) -> dict[Slot, Value]:
            rights, lefts = ([load(side, at, depth) for at in range(home.axes[side].slots)] for side in (1, 0))
            return {(i, j): multiply_add(lefts[i], rights[j], total) for (i, j), total in totals.items()}

        depth = op.attributes["depth"]
        if block:
            return reduce(step, range(0, depth, block[2]), accumulators)
        # An op on a wide type is long, and a software driver compiles slowly.
        most = dtype.is_basic * (_UNROLLED_IN_SOFTWARE if self.target.kind == "software" else _UNROLLED_PRODUCTS)
        is_crowded = self.target.registers <= 128 and len(self.plan.products) > 1
        steps = _UNROLLED_IF_CROWDED if is_crowded else _UNROLLED_STEPS
        unroll = max(n for n in range(1, steps + 1) if depth % n == 0 and (n == 1 or n * len(accumulators) <= most))
        if unroll == depth:
            return reduce(step, range(depth), accumulators)
        with builder.inside(Region([Value(int32), *(Value(dtype) for _ in accumulators)])) as body:
            depths = [self.linear((body.arguments[0], unroll), (at, 1)) for at in range(unroll)]
            body.yields = list(reduce(step, depths, dict(zip(accumulators, body.arguments[1:], strict=True))).values())
        results = builder.create(FOR, [constant(depth // unroll, int32), *accumulators.values()], {}, [body])
        return dict(zip(accumulators, results, strict=True))


def _flipped(held: dict[Slot, Value]) -> dict[Slot, Value]:
    return {(column, row): value for (row, column), value in held.items()}


def _may_overrun(axis: Axis, slot: int) -> bool:
    return axis.offset(slot) + axis.period - axis.run >= axis.length


def _in_order(layout: Layout) -> list[Slot]:
    return [slot for vector in layout.vectors() for slot in vector]


def _per_word(dtype: DType, layout: Layout) -> int:
    count = 32 // dtype.bits if dtype.bits in (8, 16) and not dtype.is_bool else 1
    return count if layout.axes[layout.vector_axis].run >= count else 1


def _carried_types(dtype: DType, layout: Layout) -> list[Type]:
    count = _per_word(dtype, layout)
    held = (
        matrix_type(dtype.accumulator, *layout.block, "accumulator") if layout.block else uint32 if count > 1 else dtype
    )
    return [held] * (len(layout.slots) // count)


def _tree(combine: Callable[[Value, Value], Value], values: Sequence[Value]) -> Value:
    half = len(values) // 2
    return combine(_tree(combine, values[:half]), _tree(combine, values[half:])) if half else values[0]
