"""Array creation: from existing data, and from a shape and a value."""

from __future__ import annotations

from functools import reduce
from typing import Any, cast

import numpy as np

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.arguments import array_dtype, common_device, is_number
from spvkit.api.array.array import Array, ArrayScalar, NumPyArgument, ReadOnlyArray, as_class
from spvkit.api.array.images import Image
from spvkit.api.array.methods import Flat
from spvkit.api.array.struct_arrays import StructArray, holds_structs, struct_type
from spvkit.api.array.traced_numbers import TracedNumber, is_traced, value_of
from spvkit.api.array.trees import flatten
from spvkit.api.numpy.definition import as_operands, fused
from spvkit.base import dtypes
from spvkit.base.dtypes import DEFAULTS, OF_PYTHON, DType, as_dtype
from spvkit.base.errors import ArgumentError, BadValueError, DTypeError, ShapeError
from spvkit.base.promotion import promote_weak
from spvkit.ir.conversion_ops import BITCAST, CAST, SATURATE, cast_array
from spvkit.ir.opdef import IllFormed, OpDef
from spvkit.runtime.device import as_device
from spvkit.tensor.primitives import EMPTY, MAP
from spvkit.tensor.shapes import MAX_RANK, as_integer, as_shape
from spvkit.tensor.trace import active_trace


def is_column_major(order: str | None) -> bool:
    """For a new array. "A" and "K" give rows, whatever the source has."""
    if order not in (None, "C", "F", "A", "K"):
        raise BadValueError(f'an order is "C", "F", "A" or "K", not {order!r}')
    return order == "F"


def asarray(
    obj: Any, /, dtype: Any = None, order: str | None = None, *, device: Any = None, copy: bool | None = None
) -> Array:
    """Copies host data to the device. A device array is given back as it is, unless something must change."""
    obj = obj[:] if type(obj) is Flat else obj
    if order is not None and (is_column_major(order) or order == "C"):
        result = asarray(obj, dtype, device=device, copy=copy)
        if result.flags[f"{order}_CONTIGUOUS"]:
            return result
        if copy is False:
            raise BadValueError("copy=False was given, but a change of order needs a copy")
        return sk.copy(result, order)
    dtype = obj[0].dtype if dtype is None and holds_structs(obj) else dtype
    if (fields := struct_type(getattr(obj, "dtype", None) if dtype is None else dtype)) is not None:
        # Only functions that move elements take structs, so the annotation stays the one that the others need.
        return cast(Array, StructArray.of(obj, fields, device, copy))
    dtype = None if dtype is None else cast_target(obj, dtype)
    if isinstance(obj, Image) and copy is not False:
        obj, copy = obj._as_array(), None
    if isinstance(obj, ArrayScalar | NumPyArgument) and copy is not False:
        obj, copy = as_class(Array, obj), True
    if isinstance(obj, Array):
        moved = obj if device is None else obj.to_device(device)
        result = sk.astype(moved, dtype or obj.dtype, copy=bool(copy) and moved is obj)
        if copy is False and result is not obj:
            raise BadValueError("copy=False was given, but a change of dtype or device needs a copy")
        return result
    if copy is False:
        raise BadValueError("copy=False was given, but host data must be copied to the device")
    if isinstance(obj, list | tuple) and _holds_arrays(obj):
        device = device if device is not None or active_trace() else common_device(_leaves(obj))
        return _stacked(obj, dtype or sk.result_type(*map(tracing.as_python_number, _leaves(obj))), device)
    host = host_array(obj, dtype)
    if active_trace():
        if type(obj) is np.ndarray and dtype and dtype.category != "packed":
            # The cast is traced too, since a captured array may have changed by the next call.
            return sk.astype(obj, dtype).to_device(device)
        # The copy costs nothing, and keeps a write from reaching the host's array.
        array = sk.copy(tracing.traced(host)).to_device(device)
        return array if dtype in (None, array.dtype) else sk.bitcast(array, dtype)
    return Array.upload(as_device(device), host, dtype)


def array(
    obj: Any,
    /,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: str | None = None,
    ndmin: int = 0,
    device: Any = None,
) -> Array:
    result = sk.asarray(obj, dtype, order, device=device, copy=copy)
    return result[(None,) * added] if (added := as_integer(ndmin, "ndmin") - result.ndim) > 0 else result


def ascontiguousarray(obj: Any, /, dtype: Any = None) -> Array:
    return sk.atleast_1d(asarray(obj, dtype, "C"))


def asfortranarray(obj: Any, /, dtype: Any = None) -> Array:
    return sk.atleast_1d(asarray(obj, dtype, "F"))


asanyarray = asarray


def astype(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None, saturate: bool = False) -> Array:
    """With `saturate`, a value past the type's range gives the nearest finite one, and NaN gives 0 in an integer."""
    dtype = cast_target(x, dtype)
    if device is not None:
        x = x.to_device(device) if isinstance(x, Array) else sk.asarray(x, device=device)
    if saturate:
        return _convert(x, SATURATE, dtype)
    is_typed = isinstance(x, Array) and not (tracing.is_weak_operand(x) or is_traced(x))
    return x if not copy and is_typed and x.dtype is dtype else _convert(x, CAST, dtype)


def cast_target(x: Any, spelling: Any) -> dtypes.DType:
    """Python's `float` and `complex` name the default type, or 64 bits for an array whose floats have them."""
    dtype, own = as_dtype(spelling), getattr(x, "dtype", None)
    if (spelling is float or spelling is complex) and own is not None and as_dtype(own).part is dtypes.float64:
        return dtypes.complex128 if dtype.is_complex else dtypes.float64
    return dtype


def bitcast(x: Any, dtype: Any, /) -> Array:
    """A new array with the same bits, read as another type of the same size."""
    return _convert(x, BITCAST, as_dtype(dtype))


@fused("x", is_copy=True)
def _convert(x: Any, definition: OpDef, dtype: dtypes.DType) -> Array:
    if definition is CAST and not tracing.operand_types([x])[0]:
        return tracing.wrap(tracing.tensor(x, dtype))
    value = tracing.tensor(x)
    if value.dtype is dtype and definition is not SATURATE:
        return tracing.wrap(value)
    try:
        definition.result_types([value.dtype], {"to": dtype}, ())
    except IllFormed as problem:
        raise DTypeError(f"{definition.name} {problem}") from None
    return tracing.wrap(tracing.apply(MAP, value, op=definition.name, dtype=dtype))


def _holds_arrays(items: list[Any] | tuple[Any, ...], depth: int = MAX_RANK) -> bool:
    if depth < 0:
        raise ShapeError(f"an array has at most {MAX_RANK} axes, but these lists are nested deeper")
    kinds = set(map(type, items))
    is_nested = not kinds.isdisjoint((list, tuple))
    has_traced = TracedNumber in kinds and any(map(is_traced, items))
    return (
        has_traced
        or any(issubclass(kind, Array) for kind in kinds)
        or (is_nested and any(type(item) in (list, tuple) and _holds_arrays(item, depth - 1) for item in items))
    )


def _leaves(items: Any) -> list[Any]:
    leaves: list[Any] = []
    flatten(items, leaves)
    return leaves


def _stacked(items: Any, dtype: DType, device: Any) -> Array:
    """Lists with device arrays in them are put together on the device."""
    if isinstance(items, list | tuple) and _holds_arrays(items):
        return sk.stack([_stacked(item, dtype, device) for item in items])
    return asarray(items, dtype, device=device)


def is_sequence(given: Any) -> bool:
    """Whether it has an axis, as a list or a vector does and a number does not."""
    return isinstance(given, list | tuple | range) or bool(getattr(given, "shape", ()))


def as_array(x: Any) -> Array:
    return x if isinstance(x, Array) else asarray(x)


def as_viewable(x: Any) -> Array:
    """For a function that gives a view. A NumPy array's is a copy, to which a write would be lost."""
    return (
        as_class(ReadOnlyArray, asarray(x, array_dtype(x, "the array"))) if isinstance(x, np.ndarray) else as_array(x)
    )


def as_viewables(*operands: Any) -> list[Array]:
    return [
        as_class(ReadOnlyArray, array) if isinstance(x, np.ndarray) else array
        for x, array in zip(operands, as_arrays(*operands), strict=True)
    ]


def as_arrays(*operands: Any) -> list[Array]:
    """Host data goes to the device of the arrays among them. Beside float64, Python's numbers keep 64 bits."""
    device = None if active_trace() else common_device(operands)
    given = as_operands(*operands)
    is_wide = any(
        isinstance(x, Array | np.ndarray)
        and x.dtype.kind in "fc"
        and array_dtype(x, "the array").part is dtypes.float64
        for x in given
    )

    def converted(x: Any) -> Array:
        if is_wide and tracing.is_weak_operand(x) and sk.result_type(x).part.is_float:
            return asarray(x, sk.result_type(dtypes.float64, x), device=device)
        return x if isinstance(x, Array) else asarray(x, device=device)

    return list(map(converted, given))


def _is_python(obj: Any) -> bool:
    """Whether it holds no array, which would have a type of its own to keep."""
    if not isinstance(obj, list | tuple):
        return isinstance(obj, range) or type(obj) in OF_PYTHON
    kinds = set(map(type, obj))
    return all(kind in OF_PYTHON or issubclass(kind, np.generic) for kind in kinds) or all(
        isinstance(item, np.generic | int | float) or _is_python(item) for item in obj
    )


def host_array(obj: Any, dtype: DType | None = None, keeps_64_bits: bool = False) -> np.ndarray[Any, Any]:
    """What `asarray` uploads."""
    tracing.require_unmasked(obj)
    try:
        host = np.asarray(obj)
    except ValueError as problem:
        raise ShapeError(f"this is not a rectangular array: {problem}") from None
    is_python = _is_python(obj)
    if is_python and dtype and dtype.is_integer and host.dtype.kind in "fO":
        # NumPy holds a list with integers past int64 as floats or objects, which would round them.
        exact = np.asarray(obj, object)
        numbers = [scalar if type(scalar) in OF_PYTHON else None for scalar in exact.flat]
        return np.array([dtype.fit(number, "an element") for number in numbers], dtype.dtype).reshape(exact.shape)
    if is_python and host.dtype.hasobject and all(type(scalar) in OF_PYTHON for scalar in host.flat):
        # So it does when one is past 64 bits.
        wanted = dtype or reduce(promote_weak, {DEFAULTS[type(scalar)] for scalar in host.flat})
        numbers = [wanted.fit(scalar, "an element") for scalar in host.flat]
        return host_array(np.array(numbers, wanted.python_type).reshape(host.shape), wanted)
    own = array_dtype(host, "the array")
    dtype = dtype or (DEFAULTS[own.python_type] if is_python and own.part.bits == 64 and not keeps_64_bits else own)
    if dtype.category == "packed" and own is not dtypes.uint8:
        raise DTypeError(f"an array of {dtype} is made from its bytes, as uint8, and not from {own}")
    if own.is_complex and not dtype.is_complex:
        raise DTypeError(f"an array of {own} would lose its imaginary part as {dtype}; take its .real")
    if is_python and dtype.is_integer and host.size:
        for extreme in host.min(), host.max():
            dtype.fit(extreme.item(), "an element")
    with np.errstate(all="ignore"):
        converted: np.ndarray[Any, Any] = host if dtype is own else cast_array(host, dtype)
    return converted


def empty(shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None) -> Array:
    if is_column_major(order):
        return empty(as_shape(shape)[::-1], dtype, device=device).T
    if (fields := struct_type(dtype)) is not None:
        return cast(Array, StructArray.zeros(as_shape(shape), fields, device))
    dtype, shape = as_dtype(float if dtype is None else dtype), as_shape(shape)
    if active_trace():
        return tracing.wrap(tracing.apply(EMPTY, dtype=dtype, shape=shape)).to_device(device)
    return Array.allocate(as_device(device), dtype, shape)


def full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", *, device: Any = None) -> Array:
    if is_column_major(order) or struct_type(dtype) is not None or type(fill_value) is StructArray:
        array = empty(shape, asarray(fill_value).dtype if dtype is None else dtype, order, device=device)
        array[...] = fill_value
        return array
    if isinstance(fill_value, list | tuple):
        fill_value = asarray(fill_value, dtype, device=device)
    own, fill_value = getattr(fill_value, "dtype", None), tracing.as_python_number(fill_value)
    if dtype is None:
        dtype = type(value_of(fill_value)) if own is None else own
    if device is None and isinstance(fill_value, Array):
        device = fill_value.device
    dtype, shape = as_dtype(dtype), as_shape(shape)
    if active_trace():
        return tracing.wrap(tracing.tensor(fill_value, dtype, shape)).to_device(device)
    array = empty(shape, dtype, device=device)
    if type(fill_value) not in OF_PYTHON or (dtype.words > 1 and any(dtype.encode(fill_value))):
        array[...] = fill_value
    elif array.size:
        word = int.from_bytes((dtype.encode(fill_value)[: dtype.itemsize] * 4)[:4], "little")
        array.storage.device.context.fill(array.storage.allocation, 0, -(-array.nbytes // 4) * 4, word)
    return array


def zeros(shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None) -> Array:
    return full(shape, 0.0, dtype, order, device=device)


def ones(shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None) -> Array:
    return full(shape, 1.0, dtype, order, device=device)


def _like(x: Any, dtype: Any, shape: Any, device: Any) -> dict[str, Any]:
    if isinstance(x, list | tuple) or is_number(x):
        x = asarray(x, device=device)
    if not isinstance(x, Array | StructArray | np.ndarray):
        raise ArgumentError(f"expected an array, not {type(x).__name__}")
    own_device = None if isinstance(x, np.ndarray) else x.device
    return {
        "shape": x.shape if shape is None else shape,
        "dtype": x.dtype if dtype is None else dtype,
        "device": own_device if device is None else device,
    }


def empty_like(x: Any, /, dtype: Any = None, order: str = "K", *, shape: Any = None, device: Any = None) -> Array:
    return empty(order=order, **_like(x, dtype, shape, device))


def full_like(
    x: Any, /, fill_value: Any, dtype: Any = None, order: str = "K", *, shape: Any = None, device: Any = None
) -> Array:
    return full(fill_value=fill_value, order=order, **_like(x, dtype, shape, device))


def zeros_like(x: Any, /, dtype: Any = None, order: str = "K", *, shape: Any = None, device: Any = None) -> Array:
    return zeros(order=order, **_like(x, dtype, shape, device))


def ones_like(x: Any, /, dtype: Any = None, order: str = "K", *, shape: Any = None, device: Any = None) -> Array:
    return ones(order=order, **_like(x, dtype, shape, device))
