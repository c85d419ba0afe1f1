"""Evenly spaced values."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from inspect import signature
from typing import Any, cast

import numpy as np

import spvkit as sk
from spvkit.api import tracing
from spvkit.api.array import Array
from spvkit.api.creation import arange, generator
from spvkit.base import dtypes
from spvkit.base.dtypes import OF_PYTHON, DType, as_dtype
from spvkit.base.errors import ArgumentError, BadValueError
from spvkit.base.promotion import float_of
from spvkit.compiler.options import Options
from spvkit.runtime.device import as_device
from spvkit.tensor.primitives import IOTA
from spvkit.tensor.shapes import as_integer, as_shape
from spvkit.tensor.trace import Cell, active_trace



@generator
def _spaced(start: Any, stop: Any, step: Any, count: int, steps: int, dtype: DType) -> Array:
    """Each half is counted from its own end, so both ends are exact and no product overflows."""
    positions = arange(count)
    is_early = positions <= steps // 2
    distance = sk.where(is_early, positions, positions - steps)
    wide = dtypes.float64 if dtype.is_integer else float_of(dtype).accumulator
    end = sk.where(is_early, sk.full((), start, wide), sk.full((), stop, wide))
    if dtype.is_integer:
        # NumPy's order of operations, since a last bit decides the floor.
        return sk.astype(sk.where(distance == 0, end, sk.floor(sk.astype(positions, wide) * step + start)), dtype)
    return sk.astype(sk.where(distance == 0, end, end + sk.astype(distance, wide) * step), dtype)


def _end(given: Any) -> Any:
    """A Python number, or a traced one."""
    is_traced = isinstance(given, Array) and isinstance(given.storage, Cell)
    if getattr(given, "ndim", 0) or not (isinstance(given, Array | np.ndarray | np.generic) or type(given) in OF_PYTHON):
        raise ArgumentError(f"each end of a range must be one number, not {type(given).__name__}")
    return given if is_traced or type(given) in OF_PYTHON else given.item()


def linspace(
    start: Any,
    stop: Any,
    /,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    *,
    device: Any = None,
) -> Any:
    """`num` evenly spaced values; with `retstep`, their step too."""
    (count,) = as_shape(as_integer(num, "num"))
    if device is None:
        device = next((end.device for end in (start, stop) if isinstance(end, Array)), None)
    ends = _end(start), _end(stop)
    given = (tracing.as_python_number(end) for end in (start, stop))
    dtype = float_of(sk.result_type(*given)) if dtype is None else as_dtype(dtype)
    steps = max(count - bool(endpoint), 1)
    step = (ends[1] - ends[0]) / steps
    if type(step) is float and math.isinf(step):
        step = ends[1] / steps - ends[0] / steps
    values = _spaced(device, *ends, step, count, steps, dtype)
    return (values, step) if retstep else values


def logspace(
    start: Any,
    stop: Any,
    /,
    num: int = 50,
    endpoint: bool = True,
    base: float = 10.0,
    dtype: Any = None,
    *,
    device: Any = None,
) -> Array:
    wide = None if dtype is None else float_of(as_dtype(dtype)).accumulator
    powers = sk.pow(base, linspace(start, stop, num, endpoint, dtype=wide, device=device))
    return powers if dtype is None else sk.astype(powers, dtype, copy=False)
