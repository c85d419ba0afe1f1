"""The values that flow through a graph.

Shapes, axes and the other small constants are NumPy arrays, known while tracing, or `Sizes` if they hold lengths
that vary. Every other tensor is an Array.
A sequence is a tuple of values, and an absent or empty optional value is None.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, cast

import numpy as np

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.numpy.checks import bounds_text, in_range
from spvkit.api.numpy.definition import fused
from spvkit.api.numpy.ranges import iota
from spvkit.base.dtypes import DType, as_dtype
from spvkit.ir.report_ops import literal
from spvkit.onnx.sizes import Sizes
from spvkit.runtime.device import Device
from spvkit.runtime.plans import Progress
from spvkit.spirv.text import printable
from spvkit.tensor.trace import active_trace

if TYPE_CHECKING:
    from spvkit.random import Generator

Host: TypeAlias = np.ndarray[Any, Any]
Count: TypeAlias = int
"""It may be a length that varies."""
Value: TypeAlias = Any
"""A tensor that is either known or on the device."""

_Function = TypeVar("_Function", bound=Callable[..., Any])

MAX_KNOWN = 32
"""The most elements of a value that is computed on the host: two pads for each of 16 axes."""


@dataclass
class Setting:
    """What the ops of a running model share."""

    device: Device | None
    """None while compiling for a target."""
    can_cut: bool = False
    """Whether the current trace may end early, with the model's run going on outside it."""
    may_evaluate: bool = False
    """Whether a node may see a traced value's elements, as it can in a transformation without jit."""
    generators: dict[int | None, Generator] = field(default_factory=dict)
    """By seed. They outlast the call, so that the next one draws on."""
    is_trial: bool = False
    """Whether only the shapes of what is being traced are wanted."""
    node: str = ""
    """The label of the one that is being applied."""
    indices: list[tuple[Array, int]] = field(default_factory=list)
    """The arrays that the current trace has used as indices, each with the length of the axis."""
    progress: Progress | None = None

    @contextmanager
    def active(self) -> Iterator[Setting]:
        token = setting.set(self)
        try:
            yield self
        finally:
            setting.reset(token)


setting: ContextVar[Setting] = ContextVar("spvkit_onnx_setting")


class NeedsData(Exception):
    """A traced node cannot go on without the elements of `array`, or with None, without running outside a trace."""

    def __init__(self, array: Array | None = None) -> None:
        self.array = array


def is_compiled_whole() -> bool:
    """Whether nodes are being traced with no way to see their values."""
    return bool(active_trace()) and not setting.get().may_evaluate


def known(value: Value) -> Host:
    if not isinstance(value, Array):
        return np.asarray(value)
    if not value.size:
        return np.empty(value.shape, value.dtype.dtype)
    if is_compiled_whole():
        raise NeedsData(value)
    return np.asarray(value)


def known_integers(value: Value) -> list[int]:
    """They may be lengths that vary."""
    return list(value.items) if isinstance(value, Sizes) else [int(number) for number in known(value).flat]


def leave_trace() -> None:
    """For an op whose results have shapes that depend on its operands' elements."""
    if is_compiled_whole():
        raise NeedsData


def on_device(value: Value) -> Array:
    if isinstance(value, Sizes):
        items = [sk.full((), item, value.dtype) for item in value.items]
        return (sk.stack(items) if items[1:] else items[0]).reshape(value.shape)
    if not isinstance(value, np.ndarray):
        return cast(Array, value)
    if not active_trace():
        return sk.asarray(value, device=setting.get().device)
    dtype, first = dtype_of(value), value.flat[:1]
    is_uniform = value.size and (not any(value.strides) or value.tobytes() == first.tobytes() * value.size)
    # A Python number would lose the payload of a NaN, which BitCast can see.
    if is_uniform and first[0] == first[0]:
        return sk.full(value.shape, dtype.python_type(first[0]), dtype)
    return sk.asarray(value)


def dtype_of(value: Value) -> DType:
    return as_dtype(value.dtype)


def namespace(value: Value) -> Any:
    """NumPy for a known value and spvkit for one on the device. They spell the Array API alike."""
    return sk if isinstance(value, Array) else np


def converted(x: Value, dtype: DType) -> Value:
    return x.astype(dtype, copy=False)


def widened(x: Value) -> Value:
    """In the type that arithmetic on it is done in."""
    return converted(x, dtype_of(x).accumulator)


def rounds_once(body: _Function) -> _Function:
    """The body gets its first operand widened, and its first result goes back to that operand's type."""

    @wraps(body)
    def function(x: Value, /, *arguments: Any, **keywords: Any) -> Any:
        results = body(widened(x), *arguments, **keywords)
        first, *rest = results if isinstance(results, list) else [results]
        return [converted(first, dtype_of(x)), *rest]

    return cast(_Function, function)


def checked(indices: Array, length: int, axis: int, least: int | None = None) -> Array:
    """Without a `least`, an index may count from the end."""
    return within(indices, -length if least is None else least, length, bounds_text(axis))


def within(values: Array, low: int, high: int, text: str) -> Array:
    """A bad one raises at the next wait, with the name of the node. A trial's values mean nothing."""
    if (shared := setting.get()).is_trial:
        return values
    return _in_range(values, low, high, "index", f"{literal(printable(shared.node))}: {text}")


_in_range = fused("values")(in_range)


def along(x: Value, axis: int, rank: int) -> Value:
    """A vector, shaped to broadcast along one axis of an array of that rank."""
    return x.reshape([-1 if at == axis % rank else 1 for at in range(rank)])


def positions(length: int, axis: int, rank: int) -> Array:
    return iota(length).reshape([length if at == axis % rank else 1 for at in range(rank)])
