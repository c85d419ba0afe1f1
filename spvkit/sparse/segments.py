"""The composite behind sparse products: sums over segments of the entries, each times a row of some matrices."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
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
from spvkit.kernels.sparse.segments import Factor, factors_of
from spvkit.sparse.steps import ranks
from spvkit.tensor.shapes import MAX_ELEMENTS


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
    (columns,) = {factor.matrix.shape[1:] for factor in factors} or {(1,)}
    lists = [starts, *(factor.indices for factor in factors if factor.indices)]
    require(all(x.element is sk.int32 and len(x.shape) == 1 for x in lists), "needs vectors of int32")
    require(starts.size > 1 and all(x.size for x in (values, *arrays)), "takes no empty array")
    require(min(layers, given["tile"], given["layer_stride"]) > 0, "needs a tile that is not empty")
    require(not values.size % (layers * given["layer_stride"]), "needs whole tiles")
    require(all(x.size * given["tile"] * layers >= values.size for x in lists[1:]), "needs an index for each tile")
    return tensor_type(dtype, ((starts.size - 1) * layers, *columns))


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
    """For more factors than the kernel can bind."""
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
    most = max(MAX_ELEMENTS // entries, 1)
    return (first + iota(min(most, columns - first)) for first in range(0, columns, most))


def summed_in(dtype: DType) -> DType:
    return sk.int32 if dtype.is_bool else dtype.accumulator
