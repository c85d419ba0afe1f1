"""What tensors and memrefs share: sizes, slices and reshapes. None of these copies a memref."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from spvkit.base.errors import IndexingError, ShapeError
from spvkit.mlir.dialects.registry import translates
from spvkit.mlir.ir import Op, Refusal, Type
from spvkit.mlir.levels.indices import Index, flattened, product, unflattened
from spvkit.mlir.levels.level import Level
from spvkit.mlir.levels.views import Formula, Shaped, Sizes, View, is_static, require_same, static

SLICE = "static_offsets static_sizes static_strides"


def mixed(known: Sequence[int | None], operands: Sequence[Index]) -> Sizes:
    if known.count(None) != len(operands):
        raise Refusal(f"has {len(operands)} operands for {known.count(None)} dynamic entries")
    given = iter(operands)
    return tuple(next(given) if entry is None else entry for entry in known)


def slice_of(op: Op, *operands: Sequence[Index]) -> list[Sizes]:
    return [mixed(op[name], group) for name, group in zip(SLICE.split(), operands, strict=True)]


def _kept_axes(op: Op, type: Type) -> list[int]:
    """A slice may leave out axes whose size is the number 1."""
    wanted, kept = list(type.shape or ()), []
    for axis, size in enumerate(op["static_sizes"]):
        if wanted and wanted[0] == size:
            kept.append(axis)
            del wanted[0]
        elif size != 1:
            raise Refusal(f"has sizes that do not make a {type}")
    return kept


def sliced(level: Level, view: View, op: Op, type: Type, offsets: Sizes, sizes: Sizes, strides: Sizes) -> View:
    for axis, (start, size, stride, length) in enumerate(zip(offsets, sizes, strides, view.shape, strict=True)):
        if is_static((start, size, stride, length)) and size:
            first, last, most = static((start, start + (size - 1) * stride, length))
            if not (0 <= first < most and 0 <= last < most):
                raise Refusal(f"reaches from {first} to {last} along axis {axis}, whose size is {most}", IndexingError)
        elif view != view.entire and size != 0:
            # Each access is held to its store, which is larger than this view.
            for end in (start, start + (size - 1) * stride):
                level.inside([0] * axis + [end], (*[1] * axis, length), level.less(0, size))
    return view.sliced(offsets, sizes, strides).picked(_kept_axes(op, type))


@translates("tensor.extract_slice memref.subview", SLICE, is_grouped=True)
def _slice(level: Level, op: Op, source: list[Shaped], *operands: Sequence[Index]) -> Shaped:
    (whole,), (offsets, sizes, strides) = source, slice_of(op, *operands)
    if isinstance(whole, Formula) and whole.is_uniform:
        return replace(whole, shape=tuple(sizes[axis] for axis in _kept_axes(op, op.type)))
    return sliced(level, level.stored(whole), op, op.type, offsets, sizes, strides)


@translates("tensor.dim memref.dim")
def _dimension(level: Level, op: Op, source: Shaped, axis: Index) -> Any:
    if isinstance(axis, int):
        return source.shape[range(len(source.shape)).index(axis)]
    sizes = enumerate(map(level.scalar, source.shape))
    return reduce(lambda rest, pair: level("select", level.equal(axis, pair[0]), pair[1], rest), sizes, level.scalar(0))


@translates("tensor.rank memref.rank")
def _rank(level: Level, op: Op, source: Shaped) -> int:
    return len(source.shape)


@translates("memref.assume_alignment", "alignment")
@translates("tensor.cast memref.cast memref.memory_space_cast")
def _same(level: Level, op: Op, source: Shaped) -> Shaped:
    """The type may tell a size that only the device knew."""
    require_same(source.shape, declared := op.type.shape or source.shape)
    pairs = zip(source.shape, declared, strict=True)
    return replace(source, shape=tuple(own if known is None else known for own, known in pairs))


@translates("memref.distinct_objects")
def _distinct(level: Level, op: Op, *memrefs: View) -> list[Any]:
    return list(memrefs)


def require_count(source: Shaped, shape: Sizes) -> None:
    counts = product(source.shape), product(shape)
    if is_static(counts) and counts[0] != counts[1]:
        raise Refusal(f"cannot give the shape {source.shape} the shape {shape}", ShapeError)


def reshaped(level: Level, source: Shaped, shape: Sizes) -> Shaped:
    """Any reshape of a value."""
    require_count(source, shape)
    if isinstance(source, Formula) and source.is_uniform:
        return replace(source, shape=shape)
    if is_static((*source.shape, *shape)):
        copy = level.copy(source)
        return copy.reshaped(shape, ()) or copy
    return level.generate(
        shape, source.dtype, lambda at, indices: at.load(source, unflattened(flattened(indices, shape), source.shape))
    )


def _regrouped(level: Level, op: Op, source: Shaped, shape: Sizes) -> Shaped:
    require_count(source, shape)
    view = source.reshaped(shape, op["reassociation"]) if isinstance(source, View) else None
    if view is None and op.type.kind == "memref":
        raise Refusal("needs axes that are contiguous")
    return view or reshaped(level, source, shape)


@translates("tensor.collapse_shape memref.collapse_shape", "reassociation")
def _collapse(level: Level, op: Op, source: Shaped) -> Shaped:
    shape = tuple(product(source.shape[axis] for axis in group) for group in op["reassociation"])
    return _regrouped(level, op, source, shape)


def _inferred(op: Op, source: Shaped) -> Sizes:
    """Before MLIR 19 an expansion lists no sizes, and each of its groups has at most one that is dynamic."""
    shape: list[Any] = list(op.type.shape or ())
    for group, whole in zip(op["reassociation"], source.shape, strict=True):
        known = product(shape[axis] for axis in group if shape[axis] is not None)
        shape = [whole // known if size is None and axis in group else size for axis, size in enumerate(shape)]
    return tuple(shape)


@translates("tensor.expand_shape memref.expand_shape", "reassociation static_output_shape")
def _expand(level: Level, op: Op, source: Shaped, *sizes: Index) -> Shaped:
    shape = mixed(op["static_output_shape"], sizes) if "static_output_shape" in op.attributes else _inferred(op, source)
    require_same([product(shape[axis] for axis in group) for group in op["reassociation"]], source.shape)
    return _regrouped(level, op, source, shape)


@translates("tensor.reshape memref.reshape")
def _reshape(level: Level, op: Op, source: Shaped, sizes: Shaped) -> Shaped:
    declared = op.type.shape or (None,) * static(sizes.shape)[0]
    shape = tuple(_size(level, sizes, axis) if size is None else size for axis, size in enumerate(declared))
    if op.type.kind == "tensor" or isinstance(source, Formula):
        return reshaped(level, source, shape)
    require_count(source, shape)
    return source.strided(source.start, shape, tuple(product(shape[axis + 1 :]) for axis in range(len(shape))))


def _size(level: Level, sizes: Shaped, axis: int) -> Index:
    known = sizes.store.known if isinstance(sizes, View) and sizes == sizes.entire else None
    size = level.load(sizes, [axis]) if known is None else known[axis]
    if isinstance(size, np.integer):
        return int(size)
    return level.index(level.cast(size, level.scalar(0).dtype) if hasattr(size, "dtype") else size)
