"""Sparse tensors on the device, in any format that is a list of levels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.numpy.definition import as_operands
from spvkit.base.errors import ArgumentError, BadValueError, ShapeError
from spvkit.sparse import conversion, packing, products, scipy_formats
from spvkit.sparse.stored import Stored
from spvkit.sparse.tensor import SparseTensor
from spvkit.tensor.formats import Format, as_format
from spvkit.tensor.shapes import as_axes, as_integer

__all__ = ["Format", "SparseTensor", "from_dense", "from_scipy", "mttkrp", "pack", "sddmm", "unpack"]


def _stored(tensor: Any, function: str) -> Stored:
    if not isinstance(tensor, SparseTensor):
        raise ArgumentError(f"{function} takes a SparseTensor, not {type(tensor).__name__}")
    return tensor._stored


def pack(values: Any, levels: Sequence[Any], shape: Any, format: Any, *, device: Any = None) -> SparseTensor:
    """A tensor that shares these arrays: the values, and each level's positions and coordinates in level order.

    Host arrays are uploaded, and level arrays become int32. Values are flat, or have an axis for each dense level at
    the bottom, as SciPy's blocks do. COO may leave out `[0, count]` if no array has spare room. Positions that do not
    start at 0, decrease or pass an array's end, and coordinates outside the shape, raise ValueError.
    """
    return SparseTensor(packing.pack(values, levels, shape, format, device))


def unpack(
    t: SparseTensor, *, out_values: Any = None, out_levels: Sequence[Any] | None = None
) -> tuple[Any, tuple[Any, ...], Any, tuple[Any, ...]]:
    """`(values, levels, value_count, level_counts)`: the tensor's own arrays, and the used length of each.

    With `out_values` or `out_levels`, the used parts are copied to the start of those buffers, which are returned. Each
    must have its array's type, and room for the used part.
    """
    return packing.unpack(_stored(t, "unpack"), out_values, out_levels)


def from_scipy(m: Any, format: Any = None, *, blocks: Any = None, device: Any = None) -> SparseTensor:
    """A copy of a SciPy sparse array or matrix, sorted and with duplicates summed.

    By default CSR, CSC, COO and BSR keep their format, and other matrices become CSR.
    """
    return SparseTensor(scipy_formats.from_scipy(m, format, blocks, device))


def from_dense(x: Any, format: Any = None, *, blocks: Any = None, capacity: int | None = None) -> SparseTensor:
    """The elements that are not zero: by default as CSR, or as CSF for another rank.

    Under jit there is room for `capacity` of them, by default for all.
    """
    scipy_formats.refuse_scipy(x)
    x = sk.asarray(x)
    if capacity is not None and (capacity := as_integer(capacity, "the capacity")) < 0:
        raise BadValueError(f"the capacity cannot be negative: {capacity}")
    format = ("csr" if x.ndim == 2 else "csf") if format is None else format
    return SparseTensor(conversion.from_dense(x, as_format(format, x.shape, blocks), capacity))


def sddmm(s: SparseTensor, a: Any, b: Any) -> SparseTensor:
    """`s * (a @ b)`, computed only at the places of `s`."""
    stored = _stored(s, "sddmm")
    return s._with_values(products.sampled_product(stored, *as_operands(stored.values, a, b)[1:]))


def mttkrp(t: SparseTensor, factors: Sequence[Any], mode: int = 0) -> Array:
    """The tensor times the Khatri-Rao product of a matrix for each axis but `mode`: `ijk,jr,kr->ir` for mode 0.

    The list may also have an item for `mode`, which is ignored.
    """
    stored = _stored(t, "mttkrp")
    (mode,) = as_axes(as_integer(mode, "the mode"), t.ndim)
    if not isinstance(factors, tuple | list):
        raise ArgumentError(f"mttkrp takes the factors as a list, not as {type(factors).__name__}")
    others = [*factors[:mode], *factors[mode + 1 :]] if len(factors) == t.ndim else factors
    if t.ndim < 2 or len(others) != t.ndim - 1:
        raise ShapeError(f"mttkrp needs a factor for each other axis of the shape {t.shape}, but has {len(factors)}")
    return products.mttkrp(stored, as_operands(stored.values, *others)[1:], mode)
