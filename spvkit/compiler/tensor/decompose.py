"""Rewrites reductions, contractions and scans into the sizes that the schedules are made for.

Keeping every loop short gives work to all cores, bounds rounding error, and stays far below the number of iterations
at which some drivers cut a loop off.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from itertools import islice
from math import prod

from spvkit.base import dtypes
from spvkit.base.dtypes import DType, Number
from spvkit.compiler.tensor import patterns
from spvkit.compiler.tensor.narrowing import narrow_integers
from spvkit.ir.affine import Index, variable
from spvkit.ir.builder import Builder
from spvkit.ir.core import Function, Op, Value, constant, integer
from spvkit.ir.lengths import may_be_empty, may_exceed, nonempty, surely, typical, value_of, varies
from spvkit.ir.rewriter import Rewriter
from spvkit.ir.scalar_ops import SHIFT_LEFT, SHIFT_RIGHT
from spvkit.kernels.schedules.gpu.matmul_tiled import depth_slices
from spvkit.kernels.schedules.gpu.matvec import is_few_vectors
from spvkit.kernels.schedules.gpu.reductions import strided_chunk
from spvkit.kernels.schedules.gpu.scan import HEADROOM
from spvkit.tensor.indexed_ops import GATHER, SCAN
from spvkit.tensor.layout import Layout, contiguous, strided
from spvkit.tensor.primitives import CONTRACT, GENERATED, IOTA, MAP, REDUCE, SPLAT, VIEW, layout_of, tensor_of, view

MAX_ROW = 4096
MAX_DEPTH = 16384
"""The longest axis that one kernel reduces, and that one kernel contracts."""
_MAX_ROW_AMONG_MANY = 16384
_ENOUGH_ROWS = 64
"""So many rows give all cores work without being cut, and a softmax over them stays one kernel."""
_MIN_CHUNK = 512
_LEAST_RUN = 64
_LEAST_TILE = 16
SCAN_CHUNK = 256
_MANY_ROWS = 1024
"""Enough to keep a device busy with one row for each invocation."""
_MOST_FOLLOWED = 256


def decompose(function: Function, busy_groups: int = 0) -> Function:
    """Integers are narrowed last, since the sum of a chunk may fit 32 bits where the whole does not."""
    return narrow_integers(_Decompose(busy_groups).function(function))


class _Decompose(Rewriter):
    def __init__(self, busy_groups: int) -> None:
        """`busy_groups` is for GPUs, which fewer workgroups would leave partly idle."""
        super().__init__()
        self.busy_groups = busy_groups

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if op.definition is REDUCE and not op.attributes["chunk"]:
            combine = op.attributes["combine"]
            return [self._or_identity(_reduce(self.builder, operands[0], combine, self.busy_groups), op, combine)]
        if op.definition is CONTRACT:
            return [self._or_identity(_contract(self.builder, *operands, busy_groups=self.busy_groups), op, "add")]
        if op.definition is SCAN and not op.attributes["chunk"]:
            combine = op.attributes["combine"]
            guards_overflow = combine == "add" and operands[0].dtype.is_float
            return [_scan(self.builder, operands[0], combine, self.busy_groups, guards_overflow)]
        return super().rewrite(op, operands)

    def _or_identity(self, totals: Value, op: Op, combine: str) -> Value:
        """No kernel writes the totals of rows that have no elements."""
        builder, shape, dtype = self.builder, tensor_of(totals).shape, totals.dtype
        if not may_be_empty([length := tensor_of(op.operands[0]).shape[-1]]):
            return totals
        has_any = builder(MAP, builder(SPLAT, integer(length), shape=shape), op="cast", dtype=dtypes.bool)
        identity = builder(SPLAT, constant(dtype.identity(combine), dtype), shape=shape)
        return builder(MAP, has_any, totals, identity, op="select", dtype=dtype)


def _reduce(builder: Builder, source: Value, combine: str, busy_groups: int = 0) -> Value:
    *rows, length = tensor_of(source).shape
    if length == 0:
        return builder(SPLAT, constant(source.dtype.identity(combine), source.dtype), shape=tuple(rows))
    if length == 1:
        return view(builder, source, contiguous(tuple(rows)))
    count, usual = typical((prod(rows), length))
    if (
        (chunk := strided_chunk(count, usual, busy_groups)) < usual
        and _is_strided(source, -1)
        and may_exceed(length, chunk)
    ):
        return _reduce(builder, builder(REDUCE, source, combine=combine, chunk=chunk), combine)
    if may_exceed(length, _MAX_ROW_AMONG_MANY if count >= _ENOUGH_ROWS else MAX_ROW):
        for layout in _strided_layouts(source):
            if not varies(run := layout.shape[-1]) and _LEAST_RUN <= run <= MAX_ROW and length % run == 0:
                # Chunks that keep to one axis need no division for each element.
                totals = _reduce_runs(builder, source, layout, combine)
                return _reduce(builder, view(builder, totals, contiguous((*rows, length // run))), combine)
        chunk = min(max(1 << (usual // MAX_ROW).bit_length(), _MIN_CHUNK), MAX_ROW)
        if (busy_groups and count * usual >= 4 * busy_groups * MAX_ROW) or not surely(MAX_ROW, length):
            chunk = MAX_ROW
        return _reduce(builder, builder(REDUCE, source, combine=combine, chunk=chunk), combine)
    return builder(REDUCE, source, combine=combine, chunk=0)


def _is_strided(value: Value, axis: int) -> bool:
    """Whether a step along the axis is no step in the memory of the largest tensor that the value is computed from."""
    if extents := may_be_empty(shape := tensor_of(value).shape):
        with nonempty(extents):
            return _is_strided(value, axis)
    steps = [variable(rank, 0, length - 1) for rank, length in enumerate(shape)]
    place = reduce(Index.plus, map(Index.times, steps, contiguous(shape).strides))
    pending, addresses = [(value, place)], []
    for source, at in islice(pending, _MOST_FOLLOWED):
        if not (op := source.op) or op.definition not in (VIEW, MAP, *GENERATED):
            addresses.append(at)
        elif op.definition not in GENERATED:
            at = layout_of(op.attributes).address(at) if op.definition is VIEW else at
            pending += [(operand, at) for operand in op.operands]
    return bool(addresses) and not patterns.runs_along(patterns.largest(addresses), steps[axis])


def _reduce_runs(builder: Builder, source: Value, layout: Layout, combine: str) -> Value:
    """Along the layout's last axis. The others are walked in the order of memory, which is then read as one stream."""
    last = len(layout.shape) - 1
    order = sorted(range(last), key=lambda axis: -abs(value_of(layout.strides[axis])))
    runs = view(builder, source, contiguous(layout.shape).permuted([*order, last]))
    totals = builder(REDUCE, runs, combine=combine, chunk=0)
    return view(builder, totals, contiguous(tensor_of(totals).shape).permuted([order.index(at) for at in range(last)]))


def _strided_layouts(value: Value) -> list[Layout]:
    """If the value is a reshape of a strided view, that view with its axes merged, which is better, and as it is."""
    size = tensor_of(value).size
    while (op := value.op) and op.definition in (VIEW, MAP) and len(op.operands) == 1:
        if op.definition is VIEW and not (layout := layout_of(op.attributes)).is_contiguous:
            return [layout.merged(), layout] if layout.size == size else []
        value = op.operands[0]
    return []


def _scan(builder: Builder, source: Value, combine: str, busy_groups: int, guards_overflow: bool = False) -> Value:
    """Each chunk starts from the scanned totals of those before it, so no workgroup waits for another."""
    shape, size, dtype = tensor_of(source).shape, tensor_of(source).size, source.dtype
    if not size or shape[-1] == 1:
        return source
    rows, length = typical(prod(shape[:-1])), shape[-1]
    chunk, longest = SCAN_CHUNK, MAX_ROW if rows >= _MANY_ROWS else SCAN_CHUNK
    if busy_groups:
        # Strided rows are read well only side by side, which their chunks would not be.
        are_enough = rows >= busy_groups or (rows >= _ENOUGH_ROWS and _is_strided(source, -1))
        chunk, longest = MAX_ROW, _MAX_ROW_AMONG_MANY * (2 if are_enough else 1)
    if not (is_cut := may_exceed(length, longest)):
        chunk = longest if may_be_empty([length]) else length
    chunks = *shape[:-1], -(-length // chunk)
    starts = builder(SPLAT, constant(dtype.identity(combine), dtype), shape=chunks)
    if is_cut:
        if guards_overflow:
            totals = _running_sums(builder, source, chunk, busy_groups)
        else:
            totals = _scan(builder, builder(REDUCE, source, combine=combine, chunk=chunk), combine, busy_groups)
        count = tensor_of(totals).size
        own = view(builder, builder(IOTA, length=count), contiguous(chunks))
        zero, one = (builder(SPLAT, constant(number, dtypes.int32), shape=chunks) for number in (0, 1))
        before = builder(MAP, own, one, op="subtract", dtype=dtypes.int32)
        earlier = builder(GATHER, view(builder, totals, contiguous((count,))), before)
        column = view(builder, builder(IOTA, length=chunks[-1]), contiguous(chunks[-1:]).broadcast(chunks))
        is_first = builder(MAP, column, zero, op="equal", dtype=dtypes.bool)
        starts = builder(MAP, is_first, starts, earlier, op="select", dtype=dtype)
    return builder(SCAN, source, starts, combine=combine, chunk=chunk)


def _running_sums(builder: Builder, source: Value, chunk: int, busy_groups: int) -> Value:
    """A chunk is summed out of order, which may overflow where the running sum does not. A scaled sum cannot."""

    def apply(op: str, value: Value, number: Number | None = None, dtype: DType | None = None) -> Value:
        others = [builder(SPLAT, constant(number, value.dtype), shape=tensor_of(value).shape)] if number else []
        return builder(MAP, value, *others, op=op, dtype=dtype or value.dtype)

    # A driver would take a plain factor out of the sum.
    sums = [
        builder(REDUCE, x, combine="add", chunk=chunk)
        for x in (source, apply("native.exact_multiply", source, 1 / HEADROOM))
    ]
    if busy_groups and source.dtype is dtypes.float32:
        # A kernel stores one tensor, so one pass over the source gives both sums only as the halves of one value.
        low, high = (apply("cast", apply("bitcast", x, dtype=dtypes.uint32), dtype=dtypes.uint64) for x in sums)
        both = builder(MAP, low, apply(SHIFT_LEFT.name, high, 32), op="bitwise_or", dtype=dtypes.uint64)
        halves = (apply("cast", x, dtype=dtypes.uint32) for x in (both, apply(SHIFT_RIGHT.name, both, 32)))
        sums = [apply("bitcast", half, dtype=dtypes.float32) for half in halves]
    totals, scaled = (_scan(builder, x, "add", busy_groups) for x in sums)
    is_finite = apply("isfinite", totals, dtype=dtypes.bool)
    return builder(MAP, is_finite, totals, apply("multiply", scaled, HEADROOM), op="select", dtype=totals.dtype)


def _slices(a: Value, b: Value, busy_groups: int) -> int:
    """Of the depth, so that a GPU has enough work."""
    (batch, m, k), n = typical((tensor_of(a).shape, tensor_of(b).shape[2]))
    if not (busy_groups and is_few_vectors(m, n, k, a.dtype)):
        return depth_slices(batch, m, n, k, busy_groups)
    is_strided = _is_strided(b, 1) if m <= n else _is_strided(a, 2)
    return max(int(k // strided_chunk(batch * max(m, n), k, busy_groups)), 1) if is_strided else 1


def _contract(builder: Builder, a: Value, b: Value, *, busy_groups: int = 0) -> Value:
    (batch, m, k), n = tensor_of(a).shape, tensor_of(b).shape[2]
    if m == 1 or n == 1 or k in (0, 1) or typical(m * n) <= _LEAST_TILE or not batch:
        # Tiles would be mostly empty, or would use no loaded value twice.
        rows = view(builder, a, strided((batch, m, n, k), (m * k, k, 0, 1)))
        columns = view(builder, b, strided((batch, m, n, k), (k * n, 0, 1, n)))
        return _reduce(builder, builder(MAP, rows, columns, op="multiply", dtype=a.dtype), "add", busy_groups)
    slices = 1 if varies(k) else _slices(a, b, busy_groups)
    slices = slices if k <= slices * MAX_DEPTH else int(-(-k // MAX_DEPTH))
    if slices == 1:
        return builder(CONTRACT, a, b)
    # Equal slices of the depth become a batch, whose products are then summed.
    depth = k // slices

    def products(count: int, start: int, length: int) -> Value:
        left = view(builder, a, strided((batch, count, m, length), (m * k, length, k, 1), start))
        right = view(builder, b, strided((batch, count, length, n), (k * n, length * n, n, 1), start * n))
        stacks = contiguous((batch * count, m, length)), contiguous((batch * count, length, n))
        parts = _contract(builder, view(builder, left, stacks[0]), view(builder, right, stacks[1]))
        return _reduce(
            builder, view(builder, parts, strided((batch, m, n, count), (count * m * n, n, 1, m * n))), "add"
        )

    total = products(slices, 0, depth)
    if rest := k - slices * depth:
        total = builder(MAP, total, products(1, k - rest, rest), op="add", dtype=a.dtype)
    return total
