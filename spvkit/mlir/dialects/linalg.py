"""The linalg dialect. A named op has been given its maps and its body when it was read."""

from __future__ import annotations

from typing import Any

from spvkit.ir.core import constant
from spvkit.mlir.attributes import AffineMap, IteratorType
from spvkit.mlir.dialects.registry import translates
from spvkit.mlir.dialects.structured import Structured
from spvkit.mlir.ir import Op, Refusal, scalar_type
from spvkit.mlir.levels.indices import Index
from spvkit.mlir.levels.level import Level, Values
from spvkit.mlir.levels.views import Shaped, is_memref
from spvkit.mlir.named_ops import NAMED, Body

_WINDOWED = [name for name in NAMED if "conv" in name or "pooling" in name]
_CASTING = [f"linalg.{name}" for name in ("matmul", "batch_matmul", "batch_reduce_matmul", "contract")]


@translates("linalg.generic", "indexing_maps iterator_types doc library_call", is_grouped=True)
@translates("linalg.elementwise", "indexing_maps kind", is_grouped=True)
@translates("linalg.transpose", "permutation", is_grouped=True)
@translates("linalg.broadcast linalg.reduce", "dimensions", is_grouped=True)
@translates(_CASTING, "indexing_maps cast", is_grouped=True)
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
