"""Running sums and products."""

from __future__ import annotations

from typing import Any

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.numpy.definition import fused
from spvkit.api.numpy.dtype_functions import total_type
from spvkit.api.numpy.elementwise import from_parts
from spvkit.api.numpy.gathering import along_last_axis
from spvkit.api.numpy.ranges import positions_among
from spvkit.base.dtypes import BY_NAME, DType
from spvkit.base.errors import BadValueError, DTypeError
from spvkit.compiler.tensor.decompose import SCAN_CHUNK
from spvkit.ir import scalar_ops as ops
from spvkit.ir.opdef import OpDef
from spvkit.ir.scalar_ops import on_bools
from spvkit.tensor.indexed_ops import SCAN
from spvkit.tensor.shapes import as_axes, as_integer

_CHUNK = 64
"""The product of so many significands, real or complex, stays within float32."""


def scan(combine: OpDef, x: Array, axis: int, dtype: DType, include_initial: bool = False) -> Array:
    """Inside a trace. Narrow types keep their totals in 32 bits."""
    combine = on_bools(combine) if dtype.is_bool else combine
    if dtype.category not in ops.KINDS[combine]:
        raise DTypeError(f"{combine.name} does not take {dtype}")
    x = x if x.ndim else x[None]
    (axis,) = as_axes(as_integer(axis, "the axis"), x.ndim)
    lines = sk.moveaxis(sk.astype(x, dtype), axis, -1)
    if include_initial:
        first, before = dtype.identity(combine.name), positions_among(lines.shape[-1] + 1) - 1
        shifted = along_last_axis(lines, before) if lines.size else sk.empty((*lines.shape[:-1], len(before)), dtype)
        lines = sk.where(before < 0, first, shifted)
    lines = sk.astype(lines, dtype.accumulator)
    if combine is ops.MULTIPLY and dtype.part.is_float:
        totals = running_product(lines)
    else:
        totals = tracing.wrap(tracing.apply(SCAN, tracing.tensor(lines), combine=combine.name, chunk=0))
    return sk.moveaxis(sk.astype(totals, dtype), -1, axis)


def _standard(combine: OpDef, x: Any, axis: int | None, dtype: Any, include_initial: bool) -> Array:
    array = tracing.traced(x)
    if axis is None and array.ndim > 1:
        raise BadValueError(f"an array of shape {array.shape} needs an axis to run along")
    return scan(combine, array, axis or 0, total_type(array, dtype), include_initial)


@fused("x")
def cumulative_sum(x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False) -> Array:
    return _standard(ops.ADD, x, axis, dtype, include_initial)


@fused("x")
def cumulative_prod(x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False) -> Array:
    return _standard(ops.MULTIPLY, x, axis, dtype, include_initial)


@fused("x")
def cumsum(x: Any, /, axis: int | None = None, dtype: Any = None) -> Array:
    """With no axis, it runs over the flattened array."""
    return cumulative_sum(sk.ravel(x) if axis is None else x, axis=axis, dtype=dtype)


@fused("x")
def cumprod(x: Any, /, axis: int | None = None, dtype: Any = None) -> Array:
    return cumulative_prod(sk.ravel(x) if axis is None else x, axis=axis, dtype=dtype)


def running_product(lines: Array) -> Array:
    """Along the last axis. A short line is multiplied in order, as in NumPy; a long one keeps its exponents apart."""
    if lines.shape[-1] <= SCAN_CHUNK or not lines.size:
        return _in_order(lines)
    return tracing.differentiated_as(scaled(*_scaled_products(lines)), lambda: _in_order(lines))


def _in_order(lines: Array) -> Array:
    return tracing.wrap(tracing.apply(SCAN, tracing.tensor(lines), combine="multiply", chunk=0))


def _scaled_products(lines: Array) -> tuple[Array, Array]:
    """The running products as significands and exponents."""
    *rows, length = lines.shape
    significands, exponents = _frexp(lines)
    exponents = sk.cumulative_sum(exponents, axis=-1)
    if length <= _CHUNK:
        return _in_order(significands), exponents

    def padded(x: Array, before: int, after: int, fill: int) -> Array:
        return sk.pad(x, [(0, 0)] * len(rows) + [(before, after)], constant_values=fill)

    within = _in_order(padded(significands, 0, -length % _CHUNK, 1).reshape(*rows, -1, _CHUNK))
    totals, shifts = _scaled_products(within[..., :-1, -1])
    totals, more = _frexp(totals)
    products = (within * padded(totals, 1, 0, 1)[..., None]).reshape(*rows, -1)
    return products[..., :length], exponents + sk.repeat(padded(shifts + more, 1, 0, 0), _CHUNK, -1)[..., :length]


def exponent_field(x: Array) -> Array:
    assert x.dtype.format
    bits = sk.bitcast(x, BY_NAME[f"int{x.dtype.bits}"])
    return sk.astype(bits >> x.dtype.format.mantissa_bits, sk.int32) & 2 * x.dtype.format.bias + 1


def _frexp(x: Array) -> tuple[Array, Array]:
    """A significand whose larger part is from 1 to 2, and the exponent."""
    assert x.dtype.part.format
    field = sk.maximum(exponent_field(x.real), exponent_field(x.imag)) if x.dtype.is_complex else exponent_field(x)
    exponent = field - x.dtype.part.format.bias
    return scaled(x, -exponent), exponent


def scaled(x: Array, exponent: Array) -> Array:
    """`x * 2**exponent`, mostly by adding to the bits, since a driver may regroup a chain of products."""
    if x.dtype.is_complex:
        return from_parts(scaled(x.real, exponent), scaled(x.imag, exponent))
    assert x.dtype.format
    bias, width, integer = x.dtype.format.bias, x.dtype.format.mantissa_bits, BY_NAME[f"int{x.dtype.bits}"]
    field, exponent = exponent_field(x), sk.astype(sk.clip(exponent, -4 * bias, 4 * bias), sk.int32)
    added = sk.where((field > 0) & (field <= 2 * bias), sk.clip(field + exponent, 1, 2 * bias) - field, 0)
    moved = sk.bitcast(sk.bitcast(x, integer) + (sk.astype(added, integer) << width), x.dtype)
    return moved * sk.bitcast(sk.astype(sk.clip(exponent - added, 1 - bias, bias) + bias, integer) << width, x.dtype)
