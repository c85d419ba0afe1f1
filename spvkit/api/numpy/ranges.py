"""Arrays that are computed from their positions."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from inspect import signature
from typing import Any, cast

import numpy as np

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.array.traced_lengths import as_bound
from spvkit.api.array.traced_numbers import compute
from spvkit.api.numpy.checks import require
from spvkit.api.numpy.creation import as_arrays, is_sequence
from spvkit.api.numpy.definition import at_once, fused
from spvkit.api.numpy.dtype_functions import float_type
from spvkit.base import dtypes
from spvkit.base.dtypes import OF_PYTHON, DType, as_dtype
from spvkit.base.errors import ArgumentError, BadValueError
from spvkit.ir.lengths import Length, fixed, maximum, minimum, value_of, varies
from spvkit.runtime.device import as_device
from spvkit.tensor.primitives import IOTA
from spvkit.tensor.shapes import as_integer, as_length, as_shape, index_type, require_int32
from spvkit.tensor.trace import Cell, active_trace

_GREATEST = sys.float_info.max


def _generator(body: Callable[..., Array]) -> Callable[..., Array]:
    """Like `fused`, for a body with no operand to take a device from: the device comes before its arguments."""
    eager = at_once(body, list(signature(body).parameters))

    def function(device: Any, *arguments: Any) -> Array:
        if active_trace():
            return body(*arguments).to_device(device)
        return cast(Array, eager.run(arguments, {}, as_device(device)))

    return function


def _positions(count: int) -> Array:
    return tracing.wrap(tracing.apply(IOTA, length=count))


@_generator
def _progression(start: Any, step: Any, count: int, dtype: DType) -> Array:
    wide = dtype.accumulator if dtype.is_integer else float_type(dtype).accumulator
    values = sk.astype(_positions(count), wide, copy=False)
    if _cancels(start, step, wide):
        values = sk.where(values == 0, start, _from_zero(start, step, count, count - 1))
    elif (start, step) != (0, 1):  # A bare iota is an index that the compiler can reason about.
        values = values * step + start
    return sk.astype(values, dtype, copy=False)


def _cancels(start: Any, step: Any, dtype: DType) -> bool:
    """Whether the steps lead towards zero, in a type with fewer digits than NumPy's."""
    return dtype is dtypes.float32 and {type(start), type(step)} <= {int, float} and -math.inf < start * step < 0


def _from_zero(start: float, step: float, count: int, last: int) -> Array:
    """A progression in float32, counted outwards from the two elements around zero, which the host computes.

    `last` is the position of its end, even if that is left out, so that leaving it out changes no other element.
    """
    before, positions = compute("builtins.int", compute("builtins.min", -start / step, last)), _positions(count)
    is_before = positions <= before
    distance = sk.astype(positions - before - sk.astype(~is_before, dtypes.int32), dtypes.float32)
    return distance * step + sk.where(is_before, before * step + start, (before + 1) * step + start)


@_generator
def _identity(rows: int, columns: int, k: int, dtype: DType) -> Array:
    return sk.astype(_positions(columns) - _positions(rows)[:, None] == k, dtype)


def _varying_range(given: tuple[Any, ...], dtype: Any, device: Any) -> Array | None:
    """Of integers, if an end is a length that varies or a traced number."""
    start, stop, step = as_bound(given[0]), as_bound(given[1]), fixed(given[2])
    if not ({type(start), type(stop)} <= {int, Length} and type(step) is int and step):
        return None
    if type(given[0]) is type(given[1]) is int:
        return None
    dtype, (count,) = as_dtype(int if dtype is None else dtype), as_shape(max(-((start - stop) // step), 0))
    if (
        not varies(start, count)
        or not all(abs(end) < 2**24 or dtype in (dtypes.int32, dtypes.int64) for end in (start, stop))
        or (dtype.is_integer and not all(dtype.least <= end <= dtype.greatest for end in (start, stop, step)))
    ):
        return arange(int(start), int(stop), step, dtype, device=device)
    values = sk.astype(_positions(count), dtype if dtype is dtypes.int64 else dtypes.int32, copy=False)
    values = values if step == 1 else values * step
    values = values if type(start) is int and not start else values + start
    return sk.astype(values, dtype, copy=False).to_device(device)


def iota(count: int, device: Any = None) -> Array:
    """`arange` in int32, the usual type of positions."""
    require_int32(count)
    return arange(count, dtype=dtypes.int32, device=device)


def positions_among(count: int, device: Any = None) -> Array:
    """`iota` for code that is also right where they need int64."""
    return arange(count, dtype=index_type(count), device=device)


def arange(start: Any = 0, stop: Any = None, step: Any = 1, dtype: Any = None, *, device: Any = None) -> Array:
    given = (0, start, step) if stop is None else (start, stop, step)
    if active_trace() and (varying := _varying_range(given, dtype, device)) is not None:
        return varying
    bounds = tuple(x.item() if isinstance(x, Array | np.ndarray | np.generic) else x for x in fixed(given))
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


def eye(N: int, M: int | None = None, k: int = 0, dtype: Any = None, *, device: Any = None) -> Array:
    shape = as_shape((N, N if M is None else M))
    k = minimum(maximum(as_integer(k, "k"), -shape[0]), shape[1])
    return _identity(device, *shape, k, as_dtype(float if dtype is None else dtype))


def identity(n: int, dtype: Any = None, *, device: Any = None) -> Array:
    return eye(n, dtype=dtype, device=device)


@_generator
def _spaced(start: Any, stop: Any, step: Any, count: int, steps: int, dtype: DType) -> Array:
    """In 64 bits it is NumPy's sum, since a last bit decides a floor or a bin.

    In 32, each half is counted from its own end, which comes closer to that. So is what would overflow.
    """
    positions, wide = iota(count), dtypes.float64 if dtype.is_integer else float_type(dtype).accumulator
    is_early = positions <= steps // 2
    if wide.part.bits == 64:
        is_early |= (positions < steps) & sk.isfinite(sk.astype(positions, wide) * step)
    distance = sk.where(is_early, positions, positions - steps)
    end = sk.where(is_early, sk.full((), start, wide), sk.full((), stop, wide))
    inner = sk.astype(distance, wide) * step + end
    if _cancels(start, (stop - start) / value_of(steps) if varies(steps) else step, wide):
        inner = _from_zero(start, step, count, steps)
    values = sk.where(distance == 0, end, inner)
    return sk.astype(sk.floor(values) if dtype.is_integer else values, dtype)


@fused("start", "stop")
def _between(start: Any, stop: Any, count: int, steps: int, dtype: Any) -> tuple[Array, Array]:
    """`linspace` from arrays, along a new first axis, and its steps."""
    dtype = float_type(sk.result_type(start, stop)) if dtype is None else as_dtype(dtype)
    wide = dtypes.float64 if dtype.is_integer else float_type(dtype).accumulator
    start, stop = sk.astype(start, wide), sk.astype(stop, wide)
    step = (stop - start) / steps
    positions = iota(count).reshape(count, *[1] * step.ndim)
    values = sk.where(positions == steps, stop, sk.astype(positions, wide) * step + start)
    return sk.astype(sk.floor(values) if dtype.is_integer else values, dtype), step


def _end(given: Any) -> Any:
    """A Python number, or a traced one."""
    is_traced = isinstance(given, Array) and isinstance(given.storage, Cell)
    if getattr(given, "ndim", 0) or not (
        isinstance(given, Array | np.ndarray | np.generic) or type(given) in OF_PYTHON
    ):
        raise ArgumentError(f"each end of a range must be one number, not {type(given).__name__}")
    return given if is_traced or type(given) in OF_PYTHON else given.item()


def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    """`num` evenly spaced values; with `retstep`, their step too."""
    (count,) = as_shape(as_length(num, "num"))
    steps = maximum(count - (1 if endpoint else 0), 1)
    if is_sequence(start) or is_sequence(stop):
        values, step = _between(start, stop, count, steps, dtype)
        values = sk.moveaxis(values, 0, axis).to_device(device or values.device)
        return (values, step) if retstep else values
    if device is None:
        device = next((end.device for end in (start, stop) if isinstance(end, Array)), None)
    ends = _end(start), _end(stop)
    given = (tracing.as_python_number(end) for end in (start, stop))
    dtype = float_type(sk.result_type(*given)) if dtype is None else as_dtype(dtype)
    width = ends[1] - ends[0]
    step = ends[1] / steps - ends[0] / steps if type(width) is float and math.isinf(width) else width / steps
    values = _spaced(device, *ends, step, count, steps, dtype)
    return (values, step) if retstep else values


def logspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    base: float = 10.0,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Array:
    wide = None if dtype is None else float_type(as_dtype(dtype)).accumulator
    powers = sk.pow(base, linspace(start, stop, num, endpoint, dtype=wide, axis=axis, device=device))
    return powers if dtype is None else sk.astype(powers, dtype, copy=False)


def geomspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0) -> Array:
    """The ends are exact, and each half is counted from its own."""
    (count,), (start, stop) = as_shape(as_integer(num, "num")), as_arrays(start, stop)
    require((start != 0) & (stop != 0), "a geometric sequence cannot include 0")
    return sk.moveaxis(_geometric(start, stop, count, max(count - bool(endpoint), 1), dtype), 0, axis)


@fused("start", "stop")
def _geometric(start: Array, stop: Array, count: int, steps: int, dtype: Any) -> Array:
    dtype = float_type(sk.result_type(start, stop)) if dtype is None else as_dtype(dtype)
    # Integers are cut, as in NumPy, so a whole power must not fall short by float32's rounding.
    wide = dtypes.float64 if dtype.is_integer else sk.result_type(dtype.accumulator, start.dtype, stop.dtype)
    start, stop = sk.broadcast_arrays(sk.astype(start, wide), sk.astype(stop, wide))
    decades = sk.log10(stop / sk.sign(start)) - sk.log10(sk.abs(start))
    positions = iota(count).reshape(count, *[1] * start.ndim)
    is_early = positions <= steps // 2
    distance = sk.astype(sk.where(is_early, positions, positions - steps), wide)
    return sk.astype(sk.where(is_early, start, stop) * sk.pow(10.0, distance * decades / steps), dtype)
