"""Functions that make arrays."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from functools import reduce
from inspect import signature
from typing import Any, cast

import numpy as np

import spvkit as sk
from spvkit.api import tracing
from spvkit.api.arguments import array_dtype, common_device
from spvkit.api.array import Array
from spvkit.api.jit import Jit, as_operands
from spvkit.api.struct_arrays import StructArray
from spvkit.base import dtypes
from spvkit.base.dtypes import OF_PYTHON, DType, as_dtype
from spvkit.base.errors import ArgumentError, BadValueError, DTypeError, ShapeError
from spvkit.base.promotion import float_of, promote_weak
from spvkit.compiler.options import Options
from spvkit.ir.conversion_ops import cast_array
from spvkit.runtime.device import as_device
from spvkit.tensor.primitives import IOTA
from spvkit.tensor.shapes import as_integer, as_shape
from spvkit.tensor.trace import active_trace

_GREATEST = sys.float_info.max


def asarray(obj: Any, /, dtype: Any = None, *, device: Any = None, copy: bool | None = None) -> Array:
    """Copies host data to the device. A device array is given back as it is, unless something must change."""
    dtype = None if dtype is None else as_dtype(dtype)
    if isinstance(obj, Array):
        moved = obj if device is None else obj.to_device(device)
        result = sk.astype(moved, dtype or obj.dtype, copy=bool(copy) and moved is obj)
        if copy is False and result is not obj:
            raise BadValueError("copy=False was given, but a change of dtype or device needs a copy")
        return result
    if copy is False:
        raise BadValueError("copy=False was given, but host data must be copied to the device")
    if isinstance(obj, StructArray | np.ndarray) and obj.dtype.names and dtype is None:
        # Only kernels take an array of structs, so the annotation stays the one that tensor code needs.
        return cast(Array, obj if isinstance(obj, StructArray) else StructArray(obj, device))
    host = host_array(obj, dtype)
    if active_trace():
        if type(obj) is np.ndarray and dtype and dtype.kind != "packed":
            # The cast is traced too, since a captured array may have changed by the next call.
            return sk.astype(obj, dtype).to_device(device)
        array = tracing.traced(host).to_device(device)
        return array if dtype in (None, array.dtype) else sk.bitcast(array, dtype)
    return Array.upload(as_device(device), host, dtype)


def as_array(x: Any) -> Array:
    return x if isinstance(x, Array) else asarray(x)


def as_arrays(*operands: Any) -> list[Array]:
    """Host data goes to the device of the arrays among them."""
    device = None if active_trace() else common_device(operands)
    return [x if isinstance(x, Array) else asarray(x, device=device) for x in as_operands(*operands)]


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
        wanted = dtype or reduce(promote_weak, {OF_PYTHON[type(scalar)] for scalar in host.flat})
        numbers = [wanted.fit(scalar, "an element") for scalar in host.flat]
        return host_array(np.array(numbers, wanted.python_type).reshape(host.shape), wanted)
    own = array_dtype(host, "the array")
    dtype = dtype or (OF_PYTHON[own.python_type] if is_python and own.part.bits == 64 and not keeps_64_bits else own)
    if dtype.kind == "packed" and own is not dtypes.uint8:
        raise DTypeError(f"an array of {dtype} is made from its bytes, as uint8, and not from {own}")
    if own.is_complex and not dtype.is_complex:
        raise DTypeError(f"an array of {own} would lose its imaginary part as {dtype}; take its .real")
    if is_python and dtype.is_integer and host.size:
        for extreme in host.min(), host.max():
            dtype.fit(extreme.item(), "an element")
    with np.errstate(all="ignore"):
        converted: np.ndarray[Any, Any] = host if dtype is own else cast_array(host, dtype)
    return converted


def empty(shape: Any, dtype: Any = None, *, device: Any = None) -> Array:
    if active_trace():
        return zeros(shape, dtype, device=device)
    return Array.allocate(as_device(device), as_dtype(float if dtype is None else dtype), as_shape(shape))


def full(shape: Any, fill_value: Any, dtype: Any = None, *, device: Any = None) -> Array:
    if isinstance(fill_value, list | tuple):
        fill_value = asarray(fill_value, dtype, device=device)
    own, fill_value = getattr(fill_value, "dtype", None), tracing.as_python_number(fill_value)
    if dtype is None:
        dtype = type(fill_value) if own is None else own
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


def zeros(shape: Any, dtype: Any = None, *, device: Any = None) -> Array:
    return full(shape, 0.0, dtype, device=device)


def ones(shape: Any, dtype: Any = None, *, device: Any = None) -> Array:
    return full(shape, 1.0, dtype, device=device)


def _like(x: Any, dtype: Any, device: Any) -> dict[str, Any]:
    if not isinstance(x, Array | np.ndarray):
        raise ArgumentError(f"expected an array, not {type(x).__name__}")
    own_device = x.device if isinstance(x, Array) else None
    return {
        "shape": x.shape,
        "dtype": x.dtype if dtype is None else dtype,
        "device": own_device if device is None else device,
    }


def empty_like(x: Any, /, dtype: Any = None, *, device: Any = None) -> Array:
    return empty(**_like(x, dtype, device))


def full_like(x: Any, /, fill_value: Any, dtype: Any = None, *, device: Any = None) -> Array:
    return full(fill_value=fill_value, **_like(x, dtype, device))


def zeros_like(x: Any, /, dtype: Any = None, *, device: Any = None) -> Array:
    return zeros(**_like(x, dtype, device))


def ones_like(x: Any, /, dtype: Any = None, *, device: Any = None) -> Array:
    return ones(**_like(x, dtype, device))


def generator(body: Callable[..., Array]) -> Callable[..., Array]:
    """Like `fused`, for a body with no operand to take a device from: the device comes before its arguments."""
    eager = Jit(body, list(signature(body).parameters), Options(dynamic_sizes=True), watch=False)

    def function(device: Any, *arguments: Any) -> Array:
        if active_trace():
            return body(*arguments).to_device(device)
        return cast(Array, eager.run(arguments, {}, as_device(device)))

    return function


def _positions(count: int) -> Array:
    return tracing.wrap(tracing.apply(IOTA, length=count))


@generator
def _progression(start: Any, step: Any, count: int, dtype: DType) -> Array:
    wide = dtype.accumulator if dtype.is_integer else float_of(dtype).accumulator
    values = sk.astype(_positions(count), wide, copy=False)
    # A bare iota is an index that the compiler can reason about.
    return sk.astype(values if (start, step) == (0, 1) else values * step + start, dtype, copy=False)


@generator
def _identity(rows: int, columns: int, k: int, dtype: DType) -> Array:
    return sk.astype(_positions(rows)[:, None] + k == _positions(columns), dtype)


def arange(start: Any, /, stop: Any = None, step: Any = 1, dtype: Any = None, *, device: Any = None) -> Array:
    given = (0, start, step) if stop is None else (start, stop, step)
    bounds = tuple(bound.item() if isinstance(bound, Array | np.generic) else bound for bound in given)
    if not all(type(bound) in (bool, int, float) and abs(bound) <= _GREATEST for bound in bounds) or not bounds[2]:
        raise BadValueError(f"arange needs finite real numbers and a step other than 0, not {bounds}")
    start, stop, step = bounds
    is_whole = not any(isinstance(bound, float) for bound in bounds)
    dtype = as_dtype((int if is_whole else float) if dtype is None else dtype)
    steps = max(-((start - stop) // step) if is_whole else (stop - start) / step, 0)
    (count,) = as_shape(math.ceil(min(steps, _GREATEST)))
    if dtype.is_integer and not count:
        start = step = 0
    elif dtype.is_integer:
        start, step = int(start), int(start + step) - int(start)
        for end in start, start + step * max(count - 1, 0):
            dtype.fit(end, "an end of the range")
        # Integers wrap, so any step can be written as one that fits the type.
        step = (step - dtype.least) % 2**dtype.bits + dtype.least
    return _progression(device, start, step if dtype.is_integer else float(step), count, dtype)


def eye(n_rows: int, n_cols: int | None = None, /, k: int = 0, dtype: Any = None, *, device: Any = None) -> Array:
    shape = as_shape((n_rows, n_rows if n_cols is None else n_cols))
    k = min(max(as_integer(k, "k"), -shape[0]), shape[1])
    return _identity(device, *shape, k, as_dtype(float if dtype is None else dtype))


def identity(n: int, dtype: Any = None, *, device: Any = None) -> Array:
    return eye(n, dtype=dtype, device=device)
