"""Vector ops that read and write memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from spvkit.mlir.dialects.memrefs import HINTS
from spvkit.mlir.dialects.registry import translates
from spvkit.mlir.dialects.tensors import as_index
from spvkit.mlir.ir import Op, Refusal
from spvkit.mlir.levels.indices import Index, flattened, highest, unflattened
from spvkit.mlir.levels.kernel import is_memref, is_scalar
from spvkit.mlir.levels.level import Level
from spvkit.mlir.levels.scalar_level import TRUE, Values
from spvkit.mlir.levels.views import Shaped, Sizes, View

Lane = Callable[[Level, Sequence[Index]], tuple[Sequence[Index], Any]]
"""From the indices of a vector's element to its indices in memory, and whether it takes part."""


def _read(level: Level, op: Op, source: Shaped, lane: Lane, otherwise: Any = None) -> Shaped:
    def element(at: Level, indices: Sequence[Index]) -> Any:
        place, is_active = lane(at, indices)
        value = at.load(source, place, is_active)
        if is_active is TRUE:
            return value
        return at(
            "select", is_active, value, at.scalar(otherwise) if is_scalar(otherwise) else at.load(otherwise, indices)
        )

    return level.generate(op.type.static_shape, op.type.dtype, element)


def _write(level: Level, vector: Shaped, target: Any, lane: Lane, in_order: bool = False) -> list[Any]:
    view = target if is_memref(target) else level.destination(target)

    def element(at: Level, indices: Sequence[Index]) -> None:
        if in_order:
            at.require_order()
        place, is_active = lane(at, indices)
        at.write(view, place, at.load(vector, indices), is_active)

    level.each(vector.shape, element)
    return [] if is_memref(target) else [view]


def _contiguous(start: Sequence[Index], mask: Shaped | None = None) -> Lane:
    def lane(at: Level, indices: Sequence[Index]) -> tuple[Sequence[Index], Any]:
        steps = [*[0] * (len(start) - len(indices)), *indices]
        return [a + b for a, b in zip(start, steps, strict=True)], at.load(mask, indices) if mask else TRUE

    return lane


def _transfer(op: Op, shape: Sizes, start: Sequence[Index], masks: Values) -> Lane:
    """A mask has an axis for each of the memory's that the vector moves along, in the memory's order."""
    axes, results = op["permutation_map"].positions, op["permutation_map"].results
    in_bounds = op.get("in_bounds") or [False] * len(axes)
    if any(axis is None and result != 0 for axis, result in zip(axes, results, strict=True)):
        raise Refusal("needs a permutation map of dimensions and zeros")

    def lane(at: Level, indices: Sequence[Index]) -> tuple[Sequence[Index], Any]:
        moves = {axis: index for axis, index in zip(axes, indices, strict=True) if axis is not None}
        place = [first + moves.get(axis, 0) for axis, first in enumerate(start)]
        checked = [axis for axis, is_sure in zip(axes, in_bounds, strict=True) if axis is not None and not is_sure]
        tests = [test for axis in checked for test in (at.less(-1, place[axis]), at.less(place[axis], shape[axis]))]
        own = [moves[axis] for axis in sorted(moves)]
        return place, at.all([*tests, *(at.load(mask, own or [0] * len(mask.shape)) for mask in masks)])

    return lane


@translates("vector.transfer_read", "permutation_map in_bounds", is_grouped=True)
def transfer_read(level: Level, op: Op, source: Values, start: Values, padding: Values, masks: Values) -> Shaped:
    return _read(level, op, source[0], _transfer(op, source[0].shape, start, masks), padding[0])


@translates("vector.transfer_write", "permutation_map in_bounds", is_grouped=True)
def transfer_write(level: Level, op: Op, vector: Values, target: Values, start: Values, masks: Values) -> list[Any]:
    return _write(level, vector[0], target[0], _transfer(op, target[0].shape, start, masks))


def _running_on(memref: View, start: Sequence[Index], shape: Sizes) -> View:
    """A vector that passes the end of a row goes on in memory, as it does in upstream's lowering."""
    if not (shape and start) or highest(start[-1] + shape[-1] - memref.shape[-1]) <= 0:
        return memref
    return memref.strided(memref.start, memref.shape, memref.strides)


@translates("vector.load", HINTS)
def load_vector(level: Level, op: Op, memref: View, *start: Index) -> Shaped:
    return _read(level, op, _running_on(memref, start, op.type.static_shape), _contiguous(start))


@translates("vector.store", HINTS)
def store_vector(level: Level, op: Op, vector: Shaped, memref: View, *start: Index) -> None:
    _write(level, vector, _running_on(memref, start, vector.shape), _contiguous(start))


@translates("vector.maskedload", "alignment")
def _masked_load(level: Level, op: Op, memref: View, *operands: Any) -> Shaped:
    *start, mask, otherwise = operands
    return _read(level, op, _running_on(memref, start, mask.shape), _contiguous(start, mask), otherwise)


@translates("vector.maskedstore", "alignment")
def _masked_store(level: Level, op: Op, memref: View, *operands: Any) -> None:
    *start, mask, vector = operands
    _write(level, vector, _running_on(memref, start, mask.shape), _contiguous(start, mask))


def _indexed(base: Shaped, start: Sequence[Index], offsets: Shaped, mask: Shaped) -> Lane:
    """An offset counts elements, and may go past the end of a row."""

    def lane(at: Level, indices: Sequence[Index]) -> tuple[Sequence[Index], Any]:
        position = flattened(start, base.shape) + as_index(at, at.load(offsets, indices))
        return unflattened(position, base.shape), at.load(mask, indices)

    return lane


@translates("vector.gather", "alignment")
def _gather(level: Level, op: Op, base: Shaped, *operands: Any) -> Shaped:
    *start, offsets, mask, otherwise = operands
    return _read(level, op, base, _indexed(base, start, offsets, mask), otherwise)


@translates("vector.scatter", "alignment")
def _scatter(level: Level, op: Op, base: Shaped, *operands: Any) -> list[Any]:
    *start, offsets, mask, vector = operands
    return _write(level, vector, base, _indexed(base, start, offsets, mask), in_order=True)
