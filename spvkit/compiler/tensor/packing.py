"""Chooses the layouts of large contractions, for a driver that loads by address.

One operand is copied into panels: for a few neighbouring rows or columns, all the depth in one stream. The kernel then
runs at up to twice the rate. The other is fastest if it lies along the depth, and is transposed where that pays.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from spvkit.base.target import Target
from spvkit.compiler.tensor import traits
from spvkit.compiler.tensor.scalar_code import SMALL_PRODUCT
from spvkit.ir.builder import Builder
from spvkit.ir.core import Function, Op, Value
from spvkit.ir.lengths import typical
from spvkit.ir.rewriter import Rewriter
from spvkit.kernels.schedules.heuristics import heuristics_for
from spvkit.kernels.schedules.work import ceil_divide
from spvkit.tensor.indexed_ops import GATHER
from spvkit.tensor.layout import contiguous, strided
from spvkit.tensor.primitives import CONTRACT, GENERATED, IOTA, MAP, VIEW, layout_of, tensor_of, view, viewed_tensor

_VECTORS = 2
"""The vectors across a panel."""
_ACROSS = 0.4, 1.0
"""The share of time that reading across the depth adds, for a matrix that stays in the cache and one that does not."""
_FEW_ROWS = 24
"""B is as good as packed if its columns lie side by side, and it stays in the nearest cache or meets this few rows."""
_REUSE_TO_TRANSPOSE = 256
"""An operand that meets so many rows or columns repays a transposing copy."""
_SHALLOW = 32
"""Up to this depth the stores take most of the time, and panels let a lane store its two columns as one."""


def pack_operands(function: Function, target: Target, is_dynamic: bool) -> Function:
    ops = [op for op in function.body.walk() if op.definition in (CONTRACT, MAP, VIEW, *GENERATED)]
    if not any(op.definition is CONTRACT for op in ops):
        return function
    return _Packing(target, is_dynamic, traits.decodes(ops, set()) - traits.epilogues(ops)).function(function)


class _Packing(Rewriter):
    def __init__(self, target: Target, is_dynamic: bool, decodes: set[Value]) -> None:
        super().__init__()
        assert target.subgroup_size
        self.lanes, self.page_bytes = target.subgroup_size, target.page_bytes
        self.device, self.is_dynamic, self.decodes = heuristics_for(target), is_dynamic, decodes

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if op.definition is not CONTRACT or (side := self._side(*op.operands)) is None:
            return super().rewrite(op, operands)
        vectors = min(ceil_divide(typical(tensor_of(op.results[0]).shape[1 + side]), self.lanes), _VECTORS)
        operands[side] = _in_panels(self.builder, operands[side], side, vectors, self.lanes)
        if self._is_worth_transposing(op, 1 - side):
            operands[1 - side] = _along_depth(self.builder, operands[1 - side], 1 - side)
        return [self.builder(CONTRACT, *operands, packed=side, panel=vectors * self.lanes)]

    def _is_worth_transposing(self, op: Op, side: int) -> bool:
        """Whether to copy the operand that is not packed too, as in `x.T @ y`, where both lie across the depth."""
        operand, reuse = op.operands[side], tensor_of(op.results[0]).shape[2 - side]
        is_plain = typical(tensor_of(operand).size) <= typical(tensor_of(viewed_tensor(operand)).size)
        is_large = (
            prod(typical(tensor_of(operand).shape[1:])) > self.device.near_cache
            and typical(reuse) >= _REUSE_TO_TRANSPOSE
        )
        return is_plain and is_large and bool(_across(operand, 2 - side, self.device.last_cache))

    def _side(self, a: Value, b: Value) -> int | None:
        """The operand to pack, if any."""
        (batches, m, k), n = typical((tensor_of(a).shape, tensor_of(b).shape[2]))
        sources, device = (viewed_tensor(a), viewed_tensor(b)), self.device
        has_windows = typical(tensor_of(b).size) > typical(tensor_of(sources[1]).size)
        across_a, across_b = _across(a, 2, device.last_cache), _across(b, 1, device.last_cache) * (not has_windows)
        costs = device.pack_cost * m + m * n * across_b, device.pack_cost * n + m * n * across_a
        # Windows need divisions for each element, which are expensive where the sizes are push constants.
        side = int(costs[1] <= costs[0] or (self.is_dynamic and has_windows))
        reuse = m if side else n
        least = SMALL_PRODUCT if self.is_dynamic else device.least_for_packing
        if reuse < device.pack_reuse or batches * m * n * k < least:
            return None
        has_vectors = across_b and n >= _VECTORS * self.lanes
        if has_vectors and (k * n <= device.near_cache and k > _SHALLOW if side else m <= _FEW_ROWS):
            return None
        packed = tensor_of((a, b)[side])
        sizes = (
            packed.size + _VECTORS * self.lanes * (packed.size // packed.shape[1 + side]),
            *(tensor_of(x).size for x in sources),
        )
        is_plain = a.dtype.itemsize == 4 and self.decodes.isdisjoint(sources)
        return side if is_plain and all(4 * size <= self.page_bytes for size in sizes) else None


def _across(operand: Value, depth_axis: int, cache: int) -> float:
    shape, op = tensor_of(operand).shape, operand.op
    layout = layout_of(op.attributes) if op and op.definition is VIEW else contiguous(shape)
    return 0 if layout.strides[depth_axis] == 1 else _ACROSS[typical(shape[1] * shape[2]) > cache]


def _along_depth(builder: Builder, operand: Value, side: int) -> Value:
    """The same matrices, as a view of a gather whose last axis is the depth."""
    axes = (0, 2, 1) if side else (0, 1, 2)
    order = contiguous(tuple(tensor_of(operand).shape[axis] for axis in axes))
    positions = (
        view(
            builder, builder(IOTA, length=order.shape[axis]), strided(order.shape, [int(at == axis) for at in range(3)])
        )
        for axis in axes
    )
    return view(builder, builder(GATHER, operand, *positions), order.permuted(axes))


def _in_panels(builder: Builder, operand: Value, side: int, vectors: int, lanes: int) -> Value:
    """The same matrices, as views of a gather in the order of the panels. The last panel repeats its last line.

    Each lane gets `vectors` neighbours, so at each depth a panel has the first of every lane's, then the second.
    """
    batches, *sizes = tensor_of(operand).shape
    count, depth = sizes if side == 0 else sizes[::-1]
    panels = ceil_divide(count, vectors * lanes)
    order, padded = contiguous((batches, panels, depth, vectors, lanes)), panels * vectors * lanes

    def counting(length: int, *strides: int) -> Value:
        return view(builder, builder(IOTA, length=length), strided(order.shape, strides))

    place = counting(padded, 0, vectors * lanes, 0, 1, vectors), counting(depth, 0, 0, 1, 0, 0)
    stored = builder(GATHER, operand, counting(batches, 1, 0, 0, 0, 0), *(place if side == 0 else place[::-1]))
    lines = view(builder, stored, order.permuted((0, 1, 4, 3, 2)))
    strides = (depth, 1) if side == 0 else (1, depth)
    return view(builder, lines, strided((batches, *sizes), (padded * depth, *strides)))
