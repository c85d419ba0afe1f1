"""The affine dialect."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

from spvkit.mlir.dialects.control import either, parallel, sequential
from spvkit.mlir.dialects.memrefs import COMBINERS, store
from spvkit.mlir.dialects.registry import translates
from spvkit.mlir.dialects.scalars import combined, identity
from spvkit.mlir.dialects.shapes import mixed
from spvkit.mlir.dialects.vectors import load_vector, store_vector
from spvkit.mlir.ir import Op, split
from spvkit.mlir.levels.indices import Index, applied, flattened, maximum, minimum, unflattened
from spvkit.mlir.levels.level import Level, Values
from spvkit.mlir.levels.views import View


@translates("affine.apply affine.min affine.max", "map")
def _apply(level: Level, op: Op, *operands: Index) -> Index:
    return reduce(maximum if op.name == "affine.max" else minimum, applied(op["map"], operands))


@translates("affine.load affine.vector_load", "map")
def _load(level: Level, op: Op, memref: View, *operands: Index) -> Any:
    indices = applied(op["map"], operands)
    if op.type.kind == "scalar":
        return level.load(memref, level.inside(indices, memref.shape))
    return load_vector(level, op, memref, *indices)


@translates("affine.store affine.vector_store", "map")
def _store(level: Level, op: Op, value: Any, memref: View, *operands: Index) -> None:
    (store if op.name == "affine.store" else store_vector)(level, op, value, memref, *applied(op["map"], operands))


@translates("affine.if", "condition")
def _if(level: Level, op: Op, *operands: Index) -> list[Any]:
    tests = zip(applied(op["condition"].map, operands), op["condition"].is_equality, strict=True)
    holds = level.all([level.equal(e, 0) if is_zero else level.less(-1, e) for e, is_zero in tests])
    return either(level, holds, op.regions)


@translates("affine.for", "lowerBoundMap upperBoundMap step", is_grouped=True)
def _for(level: Level, op: Op, lower: Sequence[Index], upper: Sequence[Index], carried: Values) -> list[Any]:
    start = reduce(maximum, applied(op["lowerBoundMap"], lower))
    stop = reduce(minimum, applied(op["upperBoundMap"], upper))
    return sequential(level, op.region, start, stop, op["step"], carried)


@translates("affine.parallel", "reductions lowerBoundsMap lowerBoundsGroups upperBoundsMap upperBoundsGroups steps")
def _parallel(level: Level, op: Op, *operands: Index) -> list[Any]:
    def ends(side: str, extreme: Any, inputs: Sequence[Index]) -> tuple[Index, ...]:
        groups = split(applied(op[f"{side}BoundsMap"], inputs), op[f"{side}BoundsGroups"])
        return tuple(reduce(extreme, group) for group in groups)

    count, kinds = op["lowerBoundsMap"].inputs, op["reductions"]
    bounds = ends("lower", maximum, operands[:count]), ends("upper", minimum, operands[count:]), op["steps"]
    first = [identity(COMBINERS[kind], result.type) for kind, result in zip(kinds, op.results, strict=True)]
    combiners = [(COMBINERS[kind], partial(combined, name=COMBINERS[kind])) for kind in kinds]
    return list(parallel(level, op.region, bounds, first, combiners))


def _basis(op: Op, operands: Sequence[Index], rank: int) -> list[Index]:
    """The outermost size may be left out."""
    return [1, *mixed(op["static_basis"], operands)][-rank:] if rank else []


@translates("affine.delinearize_index", "static_basis")
def _delinearize(level: Level, op: Op, position: Index, *sizes: Index) -> list[Any]:
    return unflattened(position, _basis(op, sizes, len(op.results)))


@translates("affine.linearize_index", "static_basis disjoint", is_grouped=True)
def _linearize(level: Level, op: Op, indices: Sequence[Index], sizes: Sequence[Index]) -> Index:
    return flattened(indices, _basis(op, sizes, len(indices)))
