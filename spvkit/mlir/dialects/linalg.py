"""The linalg dialect. A named op has been given its maps and its body when it was read."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf, prod
from typing import Any

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.base.errors import ShapeError
from spvkit.ir.core import constant
from spvkit.ir.lengths import is_one, is_zero, may_be_empty, varies
from spvkit.mlir.attributes import AffineMap, IteratorType
from spvkit.mlir.dialects.registry import translates
from spvkit.mlir.dialects.scalars import MEANINGS, signed
from spvkit.mlir.ir import Block, Op, Refusal, scalar_type
from spvkit.mlir.levels.arrays import ArrayLevel, NeedsKernel, as_array, as_tensor
from spvkit.mlir.levels.indices import Index, Symbol, applied, span
from spvkit.mlir.levels.level import Level, Values
from spvkit.mlir.levels.views import Shaped, Sizes, is_memref, is_scalar, is_static, require_same, static
from spvkit.mlir.named_ops import NAMED, Body
from spvkit.tensor.primitives import SPLAT

SUMS = ("arith.addf", "arith.addi", "complex.add")
PRODUCTS = ("arith.mulf", "arith.muli", "complex.mul")
EXTREMES = tuple(f"arith.{end}{kind}" for end in ("max", "min") for kind in ("imumf", "numf", "si", "ui"))
COMMUTATIVE = (*SUMS, *PRODUCTS, *EXTREMES, "arith.andi", "arith.ori", "arith.xori")
_WINDOWED = [name for name in NAMED if "conv" in name or "pooling" in name]
_CASTING = ["linalg.contract", *(name for name in NAMED if "matmul" in name and "quantized" not in name)]


@translates("linalg.generic", "indexing_maps iterator_types doc library_call", is_grouped=True)
@translates("linalg.elementwise", "indexing_maps kind", is_grouped=True)
@translates("linalg.transpose", "permutation", is_grouped=True)
@translates("linalg.broadcast linalg.reduce", "dimensions", is_grouped=True)
@translates(_CASTING, "indexing_maps cast", is_grouped=True)
@translates("linalg.elemwise_unary linalg.elemwise_binary", "fun cast", is_grouped=True)
@translates("linalg.copy", "cast", is_grouped=True)
@translates(_WINDOWED, "strides dilations", is_grouped=True)
@translates([*NAMED, "linalg.map"], is_grouped=True)
def _structured(level: Level, op: Op, inputs: Values, outputs: Values) -> list[Any]:
    """The outputs' maps tell which loops reduce. A parallel loop that they leave out runs in order, as one may."""
    maps, iterators = op["indexing_maps"], op.get("iterator_types")
    if iterators is not None and any(own.inputs != len(iterators) for own in maps):
        raise Refusal("needs an iterator type for each dimension of its maps")
    ordered = [axis for axis, kind in enumerate(iterators or ()) if kind is IteratorType.reduction]
    return [view for view in Structured(op.region, maps, inputs, outputs, ordered).run(level) if not is_memref(view)]


@translates("linalg.index", "dim")
def _index(level: Level, op: Op) -> Index:
    return level.session.iteration[int(op["dim"])]


@translates("linalg.softmax", "dimension")
def _softmax(level: Level, op: Op, x: Shaped, output: Shaped) -> list[Any]:
    rank, dtype = len(x.shape), x.dtype
    kept = [axis for axis in range(rank) if axis != range(rank).index(op["dimension"])]
    if isinstance(level, ArrayLevel) and op.results and dtype.is_float and is_static(x.shape):
        require_same(x.shape, output.shape)
        return [as_tensor(sk.nn.softmax(level.array_of(x), op["dimension"]))]
    every, row = AffineMap.picking(rank, range(rank)), AffineMap.picking(rank, kept)

    def step(build: Any, *operands: tuple[Shaped, AffineMap]) -> Any:
        body = Body([scalar_type(dtype)] * len(operands), op.location).finished(build)
        *inputs, result = (operand for operand, _ in operands)
        return Structured(body, [own for _, own in operands], inputs, [result]).run(level)[0]

    def rows(start: float) -> tuple[Shaped, AffineMap]:
        return level.splat(tuple(x.shape[axis] for axis in kept), constant(start, dtype)), row

    top = step(lambda b, x, old: b.function("max", x, old), (x, every), rows(dtype.least))
    powers = step(
        lambda b, x, top, _: b.function("exp", b.function("sub", x, top)),
        *((x, every), (top, row), (level.undefined(x.shape, dtype), every)),
    )
    total = step(lambda b, x, old: b.function("add", x, old), (powers, every), rows(0))
    result = step(lambda b, x, total, _: b.function("div", x, total), (powers, every), (total, row), (output, every))
    return [result] * len(op.results)


@dataclass
class Structured:
    """A body that runs for each point of some loops, on the elements to which maps take that point."""

    body: Block
    """Takes an element of each input and output, and yields one of each output."""
    maps: Sequence[AffineMap]
    inputs: Values
    outputs: Values
    ordered: Sequence[int] = ()
    """Loops declared not to be parallel. Through memrefs that overlap, an iteration may read an earlier one's."""

    def run(self, level: Level) -> list[Any]:
        """Gives the outputs, each as a view."""
        operands, arguments = [*self.inputs, *self.outputs], self.body.arguments
        if not len(self.maps) == len(operands) == len(arguments) or len(self.body.yields) != len(self.outputs):
            raise Refusal("needs a map and a block argument for each operand, and a yielded value for each output")
        self.uses = Counter(value for op in self.body.walk() for value in op.operands)
        self.shape = shape = _loop_sizes(self.maps, operands)
        self.output_maps = self.maps[len(self.inputs) :]
        positions = [own.positions for own in self.output_maps]
        # Then an element of an output belongs to one point of the kept loops, and to all points of the others.
        is_plain = all(
            None not in own and len(set(own)) == len(own) and set(own) == set(positions[0]) for own in positions
        )
        self.kept = [axis for axis in range(len(shape)) if all(axis in own for own in positions)]
        self.reduced = [axis for axis in range(len(shape)) if axis not in self.kept]
        sizes = [shape[axis] for axis in self.reduced]
        is_replaced = is_plain and is_static(sizes) and not may_be_empty(sizes) and 0 not in sizes
        self.targets = [
            output if is_memref(output) else level.destination(output, keeps=bool(self.uses[old]) or not is_replaced)
            for output, old in zip(self.outputs, arguments[len(self.inputs) :], strict=True)
        ]
        if any(map(is_zero, shape)):
            return self.targets
        is_recurrence = any(map(is_memref, self.outputs)) and not set(self.ordered).isdisjoint(self.kept)
        if not is_plain or not positions or is_recurrence:
            level.nest(shape, [], lambda at, point, nothing: self._point(at, point) or nothing)
        elif not self.reduced:
            level.each(shape, self._point)
        elif not self._as_arrays(level):
            level.nest(tuple(shape[axis] for axis in self.kept), [], self._accumulate)
        return self.targets

    def _elements(self, level: Level, point: Sequence[Index], operands: Values, first: int = 0) -> list[Any]:
        """An element that the body does not use is not read."""
        triples = zip(operands, self.maps[first:], self.body.arguments[first:], strict=False)
        return [
            value
            if is_scalar(value)
            else level.load(value if self.uses[name] else level.undefined((), value.dtype), applied(own, point))
            for value, own, name in triples
        ]

    def _evaluate(self, level: Level, point: Sequence[Index], old: Values, body: Block | None = None) -> Values:
        arguments, outer = [*self._elements(level, point, self.inputs), *old], level.session.iteration
        level.session.iteration = point
        try:
            return level.run(body or self.body, arguments)
        finally:
            level.session.iteration = outer

    def _old(self, level: Level, point: Sequence[Index]) -> list[Any]:
        return self._elements(level, point, self.targets, len(self.inputs))

    def _write(self, level: Level, point: Sequence[Index], values: Values) -> None:
        for target, own, value in zip(self.targets, self.output_maps, values, strict=True):
            level.write(target, applied(own, point), value)

    def _point(self, level: Level, point: Sequence[Index]) -> Any:
        self._write(level, point, self._evaluate(level, point, self._old(level, point)))

    def _accumulate(self, level: Level, outer: Sequence[Index], nothing: Values) -> Values:
        def point(inner: Sequence[Index]) -> list[Index]:
            given = dict(zip(self.kept + self.reduced, (*outer, *inner), strict=True))
            return [given[axis] for axis in range(len(given))]

        first, sizes = point([0] * len(self.reduced)), tuple(self.shape[axis] for axis in self.reduced)
        old = [
            level.load(target, applied(own, first)) for target, own in zip(self.targets, self.output_maps, strict=True)
        ]
        self._write(level, first, level.nest(sizes, old, lambda at, inner, old: self._evaluate(at, point(inner), old)))
        return nothing

    def _combiners(self) -> list[Op] | None:
        """The op that updates each output, if that is all which its old value is used for."""
        combiners = []
        for new, old in zip(self.body.yields, self.body.arguments[len(self.inputs) :], strict=True):
            op = new.op
            if not op or op not in self.body.ops or op.name not in COMMUTATIVE or old not in op.operands:
                return None
            combiners += [op] * (self.uses[new] == self.uses[old] == 1)
        return combiners if len(combiners) == len(self.outputs) else None

    def _as_arrays(self, level: Level) -> bool:
        if not isinstance(level, ArrayLevel) or not (combiners := self._combiners()):
            return False
        terms = Block(self.body.arguments, [op for op in self.body.body if op not in combiners])
        try:
            with level.vectorized(self.shape) as point:
                self._evaluate(level, point, old := self._old(level, point), terms)
                pairs = zip(combiners, self.body.arguments[len(self.inputs) :], old, strict=True)
                self._write(level, point, [self._combined(level, *pair) for pair in pairs])
        except NeedsKernel:
            return False
        return True

    def _combined(self, level: Level, op: Op, name: Any, old: Any) -> Any:
        def combine(a: Any, b: Any) -> Any:
            return MEANINGS[op.name](level, op, a, b)

        shape, term = static(self.shape), op.operands[op.operands[0] is name]
        total = None
        if op.name in SUMS and term.op in self.body.ops and term.op.name in PRODUCTS and not old.dtype.is_bool:
            a, b = (as_array(level.scalar(factor)) for factor in level.values(term.op.operands))
            total = _contracted(a, b, shape, self.reduced)
            if total is not None and _is_zeros(old):
                # A matmul starts from zero by itself.
                return total
        if total is None:
            total = reduced(level, op.name, combine, as_array(level.scalar(*level.values([term])), shape), self.reduced)
        return combine(old, total)


def _loop_sizes(maps: Sequence[AffineMap], operands: Values) -> Sizes:
    shaped = [(own, value.shape) for own, value in zip(maps, operands, strict=True) if not is_scalar(value)]
    sizes: dict[int, Index] = {}
    for own, shape in shaped:
        for axis, size in zip(own.positions, shape, strict=True):
            if axis is not None and not isinstance(sizes.get(axis), int):
                sizes[axis] = size
    if len(sizes) != maps[0].inputs:
        raise Refusal("has a loop whose size no operand gives")
    loops = tuple(sizes[axis] for axis in range(len(sizes)))
    point = [Symbol(None, 0, size - 1).index if isinstance(size, int) else Symbol(None).index for size in loops]
    for own, shape in shaped:
        for axis, index, size in zip(own.positions, applied(own, point), shape, strict=True):
            low, high = span(index)
            is_known = isinstance(size, int) and high - low < 2**31 and (axis is not None or 0 not in loops)
            if is_known and (high + 1 != size if axis is not None else low < 0 or high >= static([size])[0]):
                shapes = " and ".join(str(shape) for _, shape in shaped)
                raise Refusal(f"has operands whose shapes {shapes} do not fit together", ShapeError)
    return loops


# Reductions at the array level, where they get the tuned schedules


def reduced(level: Level, name: str, combine: Callable[[Any, Any], Any], x: Array, axes: Sequence[int]) -> Array:
    """Keeps the axes, with a size of 1. `name` is that of the op which `combine` applies, if it is only one."""
    over: dict[str, Any] = {"axis": tuple(axes), "keepdims": True}
    if x.dtype.is_bool and name in ("arith.andi", "arith.ori"):
        return (sk.all if name == "arith.andi" else sk.any)(x, **over)
    if name in SUMS + PRODUCTS and not x.dtype.is_bool:
        return (sk.sum if name in SUMS else sk.prod)(x, dtype=x.dtype, **over)
    if name not in EXTREMES or x.dtype.is_bool:
        return _by_halves(combine, x, axes)
    extreme, never = (sk.max, -inf) if "max" in name else (sk.min, inf)
    if name.endswith("numf"):
        result = extreme(sk.where(sk.isnan(x), min(max(never, x.dtype.least), x.dtype.greatest), x), **over)
        return sk.where(sk.all(sk.isnan(x), **over), float("nan"), result)
    ordered = x if name.endswith("f") else signed(level, x, name.endswith("si"))
    return as_array(level.cast(extreme(ordered, **over), x.dtype))


def _by_halves(combine: Callable[[Any, Any], Any], x: Array, axes: Sequence[int]) -> Array:
    """Neighbours are combined, so the order of the elements is kept."""
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    rows = sk.moveaxis(x, tuple(axes), tuple(range(-len(axes), 0))).reshape(prod(shape), -1)
    tail = None
    while (length := rows.shape[1]) > 1:
        if length % 2:
            tail = rows[:, -1:] if tail is None else combine(rows[:, -1:], tail)
        rows = as_array(combine(rows[:, : length - 1 : 2], rows[:, 1::2]), (prod(shape), length // 2))
    return as_array(rows if tail is None else combine(rows, tail), rows.shape).reshape(shape)


def _is_zeros(x: Any) -> bool:
    op = tracing.tensor(as_array(x)).op
    return bool(op and op.definition is SPLAT and op.operands[0] is constant(0, x.dtype))


def _contracted(a: Array, b: Array, shape: Sequence[int], axes: Sequence[int]) -> Array | None:
    """The sum of a * b over the axes, as a matmul. None if it is no more than a reduction."""
    a, b = (x.reshape((1,) * (len(shape) - x.ndim) + x.shape) for x in (a, b))
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    rows, columns = (
        [axis for axis in kept if is_one(y.shape[axis]) and (varies(x.shape[axis]) or x.shape[axis] > 1)]
        for x, y in ((a, b), (b, a))
    )
    if not (rows or columns) or any(not a.shape[axis] == b.shape[axis] == shape[axis] for axis in axes):
        return None
    if rows and columns and rows[-1] > columns[-1]:
        a, b, rows, columns = b, a, columns, rows
    batch = [axis for axis in kept if axis not in rows + columns]

    def stacked(x: Array, *groups: Sequence[int]) -> Array:
        order = [axis for group in groups for axis in group]
        return sk.permute_dims(x, order).reshape([prod(x.shape[axis] for axis in group) for group in groups[:3]])

    product = sk.matmul(stacked(a, batch, rows, axes, columns), stacked(b, batch, axes, columns, rows))
    order = [*batch, *rows, *columns, *axes]
    sizes = [1 if axis in axes else (b if is_one(a.shape[axis]) else a).shape[axis] for axis in order]
    return sk.permute_dims(product.reshape(sizes), [order.index(axis) for axis in range(len(shape))])
