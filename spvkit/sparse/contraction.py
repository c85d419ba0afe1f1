"""The one sum behind products, sums along axes, MTTKRP and `to_dense`:

result[kept indices, column] = the sum of value * factors[axis][index along axis, column] * ..., over the entries
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from math import prod
from typing import Any

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.array.composite import composite
from spvkit.api.numpy.gathering import gather
from spvkit.api.numpy.ranges import iota
from spvkit.api.numpy.scattering import scatter
from spvkit.base.dtypes import DType
from spvkit.ir.opdef import require
from spvkit.ir.types import TensorType, tensor_type
from spvkit.kernels.merge_path import Digit, Factor, factors_of
from spvkit.sparse.levels import Tree
from spvkit.sparse.steps import BEYOND, below, ranks, take
from spvkit.tensor.formats import Level
from spvkit.tensor.indexed_ops import ATOMIC_TYPES
from spvkit.tensor.shapes import MAX_INDEX, int32_size


def contract(tree: Tree, factors: Mapping[int, Array], kept: Sequence[int], dtype: DType) -> Array:
    """The factors are equally wide matrices, for axes that are not kept. With none there is one column."""
    columns = next((factor.shape[1] for factor in factors.values()), 1)
    shape = int32_size((*(tree.description.shape[axis] for axis in kept), columns))
    if not prod(shape) or not tree.capacities[-1] or 0 in tree.description.shape:
        return sk.zeros(shape, dtype)
    wide = summed_in(dtype)
    if _has_segments(tree, kept):
        sums = _by_segments(tree, factors, wide)
    elif len(kept) == 1 and wide not in ATOMIC_TYPES:
        sums = _by_sorting(tree, factors, kept[0], wide)
    else:
        sums = _by_scattering(tree, factors, kept, sk.zeros(shape, wide))
    return sk.astype(sums, dtype)


def _tile_depth(tree: Tree) -> int:
    """Where the tile starts: the dense levels at the bottom, but never level 0."""
    return max(tree.coordinates, default=0) + 1


def _has_segments(tree: Tree, kept: Sequence[int]) -> bool:
    """Whether the entries of each sum lie together, under one coordinate of level 0."""
    top, *middle = tree.levels[: _tile_depth(tree)]
    is_sorted = 0 not in tree.coordinates or tree.description.is_canonical
    return is_sorted and list(kept) == [top.axis] and all(level.axis != top.axis for level in middle)


def _products(
    tree: Tree, factors: Mapping[int, Array], indices: Mapping[int, Array], span: Array, dtype: DType
) -> Array:
    products = sk.astype(tree.values[: tree.capacities[-1], None], dtype, copy=False)
    for axis, factor in factors.items():
        products = products * sk.astype(gather(factor, indices[axis][:, None], span), dtype, copy=False)
    return products


def _by_segments(tree: Tree, factors: Mapping[int, Array], dtype: DType) -> Array:
    depth, values = _tile_depth(tree), tree.values[: tree.capacities[-1]]
    tile, axis = tree.levels[depth:], tree.levels[0].axis
    summed = [level for level in tile if level.axis != axis]
    tiling = {"tile": _size(summed)}
    for at, level in enumerate(tile):
        if level.axis == axis:
            tiling |= {"layers": level.size, "layer_stride": _size(tile[at + 1 :])}

    def digits(axis: int) -> tuple[Digit, ...]:
        along = [(at, level) for at, level in enumerate(summed) if level.axis == axis]
        return tuple(Digit(_size(summed[at + 1 :]), level.size, level.step) for at, level in along)

    indices, starts = tree.indices(factors, depth), tree.first_descendants(depth)
    read = [Factor(matrix, indices.get(axis), digits(axis)) for axis, matrix in factors.items()]
    return segment_sums(values, starts * _size(summed) if summed else starts, dtype, read, **tiling)


def _size(levels: Sequence[Level]) -> int:
    return prod(level.size for level in levels)


def _by_sorting(tree: Tree, factors: Mapping[int, Array], kept: int, dtype: DType) -> Array:
    """Scattering without atomics would sort a product for each entry and column. This sorts only the entries."""
    entries = tree.entries()
    places = sk.where(entries.used, entries.indices[kept], BEYOND)
    order = sk.argsort(places, stable=True)
    starts = ranks([take(places, order)], tree.description.shape[kept] + 1)
    read = [Factor(matrix, take(entries.indices[axis], order), ()) for axis, matrix in factors.items()]
    return segment_sums(take(entries.values, order), starts, dtype, read)


def _by_scattering(tree: Tree, factors: Mapping[int, Array], kept: Sequence[int], sums: Array) -> Array:
    capacity, indices = tree.capacities[-1], tree.indices([*kept, *factors], len(tree.levels))
    used = below(tree.counts[-1], capacity)
    places = [sk.where(used, indices[axis], BEYOND)[:, None] for axis in kept]
    for span in column_spans(capacity, sums.shape[-1]):
        sums = scatter(sums, (*places, span), _products(tree, factors, indices, span, sums.dtype), "add")
    return sums


def segment_sums(
    values: Array,
    starts: Array,
    dtype: DType,
    factors: Sequence[Factor] = (),
    tile: int = 1,
    layers: int = 1,
    layer_stride: int = 1,
) -> Array:
    """A row for each segment and layer, with a column for each of the factors'. No array may be empty.

    `Walk` says what a tile and its layers are.
    """
    arrays = [array for factor in factors for array in (factor.matrix, factor.indices) if array is not None]
    indexed = tuple(int(factor.indices is not None) for factor in factors)
    digits = tuple(n for at, factor in enumerate(factors) for digit in factor.digits for n in (at, *digit))
    tiling = {"tile": tile, "layers": layers, "layer_stride": layer_stride}
    return _segment_sums(values, starts, *arrays, dtype=dtype, indexed=indexed, digits=digits, **tiling)


def _result(values: TensorType, starts: TensorType, *arrays: TensorType, dtype: DType, **given: Any) -> TensorType:
    factors, layers = list(factors_of(arrays, given["indexed"], given["digits"])), given["layers"]
    ((columns,),) = {factor.matrix.shape[1:] for factor in factors} or {(1,)}
    lists = [starts, *(factor.indices for factor in factors if factor.indices)]
    require(all(x.element is sk.int32 and len(x.shape) == 1 for x in lists), "needs vectors of int32")
    require(starts.size > 1 and all(x.size for x in (values, *arrays)), "takes no empty array")
    require(min(layers, given["tile"], given["layer_stride"]) > 0, "needs a tile that is not empty")
    require(not values.size % (layers * given["layer_stride"]), "needs whole tiles")
    require(all(x.size * given["tile"] * layers >= values.size for x in lists[1:]), "needs an index for each tile")
    return tensor_type(dtype, ((starts.size - 1) * layers, columns))


@composite("sparse.segment_sums", _result)
def _segment_sums(
    values: Array,
    starts: Array,
    *arrays: Array,
    dtype: DType,
    indexed: tuple[int, ...],
    digits: tuple[int, ...],
    tile: int,
    layers: int,
    layer_stride: int,
) -> Array:
    """The composite behind sparse products. This decomposition is for more factors than the kernel can bind."""
    entries, columns = iota(len(values) // layers)[:, None, None], arrays[0].shape[1] if arrays else 1
    layer = iota(layers)[:, None]
    own = gather(values, (entries // layer_stride * layers + layer) * layer_stride + entries % layer_stride)

    def products(span: Array) -> Array:
        result = sk.astype(own, dtype)
        for matrix, indices, along in factors_of(arrays, indexed, digits):
            row = sk.zeros_like(entries) if indices is None else gather(indices, entries // tile)
            row += sum(entries // digit.stride % digit.size * digit.step for digit in along)
            result = result * sk.astype(gather(matrix, row, span), dtype)
        return result

    if arrays and columns == 1:
        return segment_sums(products(iota(1)).reshape(-1), starts, dtype, layers=layers)
    segment = ranks([starts[1:]], len(entries), counts_ties=True)[:, None, None]
    sums = sk.zeros((len(starts) - 1, layers, columns), dtype)
    for span in column_spans(len(values), columns):
        sums = scatter(sums, (segment, layer, span), products(span), "add")
    return sums.reshape(-1, columns)


def column_spans(entries: int, columns: int) -> Iterator[Array]:
    """The columns, in as few parts as let a value for each entry and column be numbered."""
    most = max(MAX_INDEX // entries, 1)
    return (first + iota(min(most, columns - first)) for first in range(0, columns, most))


def summed_in(dtype: DType) -> DType:
    return sk.int32 if dtype.is_bool else dtype.accumulator
