"""Applying a function of the user's to the elements, the lines or the positions of an array."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import update_wrapper
from types import FunctionType
from typing import Any

import numpy as np

import spvkit as sk
from spvkit import lang as sl
from spvkit.api.array.arguments import ArraySpec
from spvkit.api.array.array import Array
from spvkit.api.kernel.kernel import Kernel
from spvkit.api.numpy.creation import as_array, as_arrays
from spvkit.api.numpy.manipulation import as_axis
from spvkit.base.dtypes import DEFAULTS, DType, as_dtype
from spvkit.base.errors import ArgumentError, BadValueError, ShapeError, UnsupportedError
from spvkit.lang.objects import Context, Intrinsic
from spvkit.tensor.shapes import as_integers


def fromfunction(function: Callable[..., Any], shape: Any, *, dtype: Any = float, **keywords: Any) -> Any:
    return function(*sk.indices(shape, dtype), **keywords)


def ndenumerate(arr: Any) -> Iterator[tuple[tuple[int, ...], Array]]:
    array = as_array(arr)
    return ((index, array[index]) for index in np.ndindex(array.shape))


def apply_along_axis(func1d: Callable[..., Any], axis: int, arr: Any, *arguments: Any, **keywords: Any) -> Array:
    """As in NumPy, it calls the function for each line. `sk.vmap` does them all at once."""
    array = as_array(arr)
    lines = sk.moveaxis(array, axis := as_axis(axis, array.ndim), -1)
    if 0 in (outer := lines.shape[:-1]):
        raise ShapeError(f"the shape {array.shape} has no line along axis {axis}")
    results = sk.asarray([func1d(lines[at], *arguments, **keywords) for at in np.ndindex(outer)], device=array.device)
    inner = range(len(outer), len(outer) + results.ndim - 1)
    return sk.moveaxis(results.reshape(outer + results.shape[1:]), inner, range(axis, axis + len(inner)))


def apply_over_axes(func: Callable[..., Any], a: Any, axes: Any) -> Array:
    array = as_array(a)
    for axis in (as_axis(axis, array.ndim) for axis in as_integers(axes, "an axis")):
        result = func(array, axis)
        if array.ndim - result.ndim not in (0, 1):
            raise ShapeError(f"the function must keep the axis or drop it, but {array.shape} became {result.shape}")
        array = result if result.ndim == array.ndim else sk.expand_dims(result, axis)
    return array


def _kernel_for(function: Any, count: int, finish: Any) -> Kernel:
    """A kernel has no variable number of parameters, so those past `count` are None."""

    def vectorized(out: Any, a: Any, b: Any, c: Any, d: Any, e: Any, f: Any) -> None:
        i = sl.global_id(0)
        finish(out, i, function(*[x[i] for x in (a, b, c, d, e, f)[:count]]))

    return Kernel(vectorized)


_MAX_OPERANDS = 6


@sl.func
def _store(out: Any, i: Any, value: Any) -> None:
    out[i] = out.dtype(value)


def vectorize(pyfunc: Any = None, otypes: Any = None, *, excluded: Any = None, signature: Any = None) -> Any:
    """Compiles a function of numbers as a kernel's helper, and runs it for each element of its broadcast operands.

    Without `otypes` the result has the type that holds whatever the function can return.
    """
    if excluded or signature or (otypes is not None and len(otypes) != 1):
        raise UnsupportedError("vectorize takes a function of numbers with one result, and no excluded= or signature=")
    if pyfunc is None:
        return lambda function: vectorize(function, otypes)
    if not callable(pyfunc):
        raise ArgumentError(f"vectorize takes a function, not {type(pyfunc).__name__}")
    if hasattr(pyfunc, "nin") and otypes is None:
        return pyfunc
    helper = sl.func(pyfunc) if isinstance(pyfunc, FunctionType) and not hasattr(pyfunc, "nin") else pyfunc
    compiled: dict[tuple[DType, ...], tuple[Kernel, DType]] = {}

    def result_type(types: tuple[DType, ...]) -> DType:
        found: list[DType] = []

        def note(context: Context, out: Any, i: Any, value: Any) -> None:
            if not isinstance(dtype := DEFAULTS.get(type(value), getattr(value, "dtype", None)), DType):
                raise context.error("a vectorized function must return one number")
            found.append(DEFAULTS[int] if dtype is sk.int32 and sk.int32 not in types else dtype)

        specs = [ArraySpec(1, dtype) for dtype in (sk.int32, *types)] + [None] * (_MAX_OPERANDS - len(types))
        _kernel_for(helper, len(types), Intrinsic(note)).compile(*specs, target="vulkan1.1")
        return found[0]

    def function(*operands: Any) -> Array:
        if not 0 < len(operands) <= _MAX_OPERANDS:
            raise BadValueError(f"a vectorized function takes 1 to {_MAX_OPERANDS} operands, not {len(operands)}")
        arrays = sk.broadcast_arrays(*as_arrays(*operands))
        if (types := tuple(x.dtype for x in arrays)) not in compiled:
            dtype = result_type(types) if otypes is None else as_dtype(otypes[0])
            compiled[types] = _kernel_for(helper, len(types), _store), dtype
        kernel, dtype = compiled[types]
        out, unused = sk.empty(arrays[0].size, dtype, device=arrays[0].device), [None] * (_MAX_OPERANDS - len(types))
        kernel(out, *(x.reshape(-1) for x in arrays), *unused, threads=out.size)
        return out.reshape(arrays[0].shape)

    return update_wrapper(function, pyfunc, updated=())
