"""Tracing: while a jitted function runs, array functions add ops to its IR in place of computing."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from spvkit.base.dtypes import DType
from spvkit.base.errors import CompileError, DeviceError
from spvkit.base.location import UNKNOWN, call_site
from spvkit.ir.builder import Builder
from spvkit.ir.core import Value
from spvkit.ir.opdef import OpDef
from spvkit.ir.types import Type
from spvkit.tensor.layout import Layout, contiguous
from spvkit.tensor.primitives import UPDATE, tensor_of, view

_active: ContextVar[Trace | None] = ContextVar("spvkit_trace", default=None)
active_trace = _active.get


class Cell:
    """What stands for storage in a trace. A write replaces its value, so every view of it sees the write."""

    __slots__ = ("parameter", "trace", "value")

    def __init__(self, trace: Trace, value: Value, is_parameter: bool = False) -> None:
        self.trace = trace
        self.value = value
        self.parameter = value if is_parameter else None

    def read(self, layout: Layout) -> Value:
        return view(self.trace.builder, self.value, layout)

    def write(self, layout: Layout, value: Value) -> None:
        if not self.parameter and layout == contiguous(tensor_of(self.value).shape):
            self.value = value
        elif layout.size:
            self.value = self.trace.apply(UPDATE, self.value, value, **layout._asdict())


class Trace:
    def __init__(self) -> None:
        self.builder = Builder()
        self.sources: list[Any] = []
        """For each parameter, whatever its maker needs to find its value at a call."""
        self.cells: list[Cell] = []
        """Those of the tensor parameters."""
        self.device: Any = None
        """Where the function must run, if it captures an array or names a device."""
        self._memo: dict[Hashable, Any] = {}

    @contextmanager
    def active(self) -> Iterator[Trace]:
        token = _active.set(self)
        try:
            yield self
        finally:
            _active.reset(token)

    def require_device(self, device: Any) -> None:
        if self.device not in (None, device):
            raise DeviceError(f"a jitted function runs on one device, but this mixes {self.device!r} with {device!r}")
        self.device = device

    def once(self, key: Hashable, make: Callable[[], Any]) -> Any:
        if key not in self._memo:
            self._memo[key] = make()
        return self._memo[key]

    def parameter(self, name: str, type: Type, source: Any) -> Value:
        value = Value(type, name=name)
        self.builder.region.arguments.append(value)
        self.sources.append(source)
        return value

    def tensor_parameter(self, name: str, type: Type, source: Any) -> Cell:
        self.cells.append(Cell(self, self.parameter(name, type, source), is_parameter=True))
        return self.cells[-1]

    def scalar_parameter(self, name: str, dtype: DType, source: Hashable) -> Value:
        """A Python number becomes one parameter for each type that it is used as."""
        value: Value = self.once((source, dtype), lambda: self.parameter(name, dtype, source))
        return value

    def apply(self, definition: OpDef, *operands: Value, **attributes: Any) -> Value:
        self.builder.location = call_site() or UNKNOWN
        return self.builder(definition, *operands, **attributes)


def require_readable(storage: Any) -> None:
    """For elements that Python is to see. A trace would keep those of a captured array for every later call."""
    require_untraced(storage)
    if active_trace():
        raise CompileError(
            "a captured array is read each time the jitted function runs, so Python cannot branch on it or convert it "
            "there; use it as an array, or convert it outside"
        )


def require_untraced(storage: Any) -> None:
    """For an array whose elements are needed now."""
    if not isinstance(storage, Cell):
        return
    if storage.trace is not active_trace():
        raise CompileError(
            "this array was made while a jitted function was traced, and has no value outside it; return it"
        )
    raise CompileError(
        "a traced value is not known until the jitted function runs, so Python cannot branch on it, convert it or "
        "use it as a size; use sk.where, or name the argument in static_argnames"
    )
