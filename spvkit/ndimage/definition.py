"""How a function with SciPy's arguments is defined: its data are operands, and the rest is read while tracing."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.array.traced_numbers import is_traced
from spvkit.api.numpy.assignment import store
from spvkit.api.numpy.definition import as_operands, at_once
from spvkit.base.dtypes import DType, as_dtype
from spvkit.base.errors import ArgumentError, BadValueError, DTypeError, ShapeError
from spvkit.runtime.storage import Storage
from spvkit.tensor.trace import active_trace

_Function = TypeVar("_Function", bound=Callable[..., Any])
_LEAST_FOR_SHAPE = 1 << 20
"""An operand so large gets kernels of its own, since only known strides let neighbouring windows share loads."""


@dataclass(frozen=True)
class _Settings:
    key: Hashable
    arguments: dict[str, Any] = field(compare=False)


def with_operands(*operands: str) -> Callable[[_Function], _Function]:
    """Like `fused`, but the other arguments may be lists and arrays, such as a footprint. Their values are compiled in.

    The body gets its operands as arrays. An array for `output` reaches it as that array's type, and is then filled.
    """

    def decorate(body: _Function) -> _Function:
        signature = inspect.signature(body)
        optional = [name for name in operands if signature.parameters[name].default is None]

        def traced(settings: _Settings, **data: Any) -> Any:
            arrays = {name: x if x is None and name in optional else tracing.traced(x) for name, x in data.items()}
            return body(**arrays, **settings.arguments)

        traced.__name__ = body.__name__
        for_shape, for_any = (at_once(traced, ["settings"], dynamic_sizes) for dynamic_sizes in (False, True))
        extras = [name for name, parameter in signature.parameters.items() if parameter.kind is parameter.VAR_KEYWORD]

        @wraps(body)
        def function(*arguments: Any, **keywords: Any) -> Any:
            try:
                given = signature.bind(*arguments, **keywords).arguments
            except TypeError as mismatch:
                raise ArgumentError(f"{body.__name__}: {mismatch}") from None
            for name in extras:
                given |= given.pop(name, {})
            names = [name for name in operands if name in given]
            data = dict(zip(names, as_operands(*map(given.pop, names)), strict=True))
            if isinstance(output := given.get("output"), Array | np.ndarray):
                given["output"] = as_dtype(output.dtype)
            if active_trace():
                return stored(traced(_Settings(None, given), **data), output, body.__name__)
            settings = {name: known(value) for name, value in given.items()}
            eager = for_shape if any(getattr(x, "size", 0) >= _LEAST_FOR_SHAPE for x in data.values()) else for_any
            return stored(eager(_Settings(_key(tuple(settings.items())), settings), **data), output, body.__name__)

        return cast(_Function, function)

    return decorate


def known(value: Any) -> Any:
    """The value with its arrays on the host, but for those of a trace."""
    if isinstance(value, Array) and isinstance(value.storage, Storage) and not active_trace():
        return np.asarray(value)[()]
    return type(value)(map(known, value)) if type(value) in (list, tuple) else value


def _key(value: Any) -> Hashable:
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, list | tuple):
        return type(value), *map(_key, value)
    if callable(value) and not isinstance(value, type | DType):
        return object()  # What a function reads may have changed.
    if not isinstance(value, Hashable):
        raise ArgumentError(f"expected a number, a string, a sequence or an array, not {type(value).__name__}")
    return type(value), repr(value) if isinstance(value, float) else value


def stored(result: Any, output: Any, name: str) -> Any:
    """`output`, filled, if it is an array."""
    if not isinstance(output, Array | np.ndarray):
        return result
    store(output, result, name)
    return output


def coefficients(given: Any, what: str) -> Any:
    """A NumPy array where the values are known while tracing, and otherwise an array of the trace."""
    if _depends_on_trace(given := known(given)):
        return tracing.traced(sk.asarray(given))
    try:
        host = np.asarray(given)
    except ValueError:
        raise ShapeError(f"the rows of {what} differ in length") from None
    if host.dtype.kind in "OSU":
        raise DTypeError(f"{what} must hold numbers, not {given!r}")
    return host


def _depends_on_trace(given: Any) -> bool:
    if isinstance(given, list | tuple):
        return any(map(_depends_on_trace, given))
    return isinstance(given, Array) or is_traced(given)


def namespace_of(*arrays: Any) -> Any:
    """NumPy for coefficients that are known, and spvkit if any is not."""
    return sk if any(isinstance(array, Array) for array in arrays) else np


def on_device(table: Any, dtype: DType) -> Array:
    """A host table is rounded on the host, so that a float32 kernel needs no float64."""
    if isinstance(table, Array):
        return sk.astype(table, dtype, copy=False)
    with np.errstate(over="ignore"):
        return sk.asarray(np.array(table, dtype.dtype))


def per_axis(given: Any, count: int, what: str) -> list[Any]:
    """From one value for all axes, or one for each."""
    if not (isinstance(given, list | tuple | range) or getattr(given, "shape", None)):
        return [given] * count
    if len(given) != count:
        raise ShapeError(f"{what} needs one value, or one for each of {count} axes, not {len(given)}")
    return list(given)


def as_real(given: Any, what: str) -> float:
    if isinstance(given, str) or not hasattr(given, "__float__") or getattr(given, "size", 1) != 1:
        raise ArgumentError(f"{what} must be a real number, not {given!r}")
    return float(given)


def choice(given: Any, choices: Any, what: str) -> Any:
    if not isinstance(given, str | None) or given not in choices:
        raise BadValueError(f"{what} must be one of {', '.join(map(repr, choices))}, not {given!r}")
    return given


def require_real(x: Array) -> None:
    if x.dtype.is_complex:
        raise DTypeError(f"this function takes real numbers, not {x.dtype}")
