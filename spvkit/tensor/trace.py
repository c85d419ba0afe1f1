"""Tracing: while a jitted function runs, array functions add ops to its IR in place of computing."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any
from weakref import ref

import numpy as np

from spvkit.base.dtypes import DType
from spvkit.base.errors import CompileError, DeviceError
from spvkit.base.guards import Guards
from spvkit.base.location import UNKNOWN, Location, call_site
from spvkit.ir.builder import Builder
from spvkit.ir.core import Attributes, Region, Value
from spvkit.ir.lengths import Scope
from spvkit.ir.opdef import OpDef
from spvkit.ir.rewriter import Rewriter
from spvkit.ir.types import Type
from spvkit.tensor import views
from spvkit.tensor.host_arrays import Used
from spvkit.tensor.layout import Layout, contiguous
from spvkit.tensor.primitives import tensor_of

UNKNOWN_VALUE = (
    "a traced value is not known until the jitted function runs, so Python cannot branch on it, convert it or use it "
    "as a size; use sk.where, or name the argument in static_argnames; to branch or loop on it, use sk.cond or "
    "sk.while_loop"
)
REGION_MAKERS = "sk.cond, sk.while_loop, sk.scan or sk.vmap"

_active: ContextVar[Trace | None] = ContextVar("spvkit_trace", default=None)
active_trace = _active.get


class Cell:
    """What stands for storage in a trace. A write replaces its value, so every view of it sees the write."""

    __slots__ = ("__weakref__", "_value", "parameter", "region", "trace")

    def __init__(self, trace: Trace, value: Value, is_parameter: bool = False) -> None:
        self.trace = trace
        self._value = value
        self.parameter = value if is_parameter else None
        self.region = trace.regions[0 if is_parameter else -1]
        """Where it was made. It can be read there and further in, and written only there."""
        if trace.recordings:
            trace.touched.append(ref(self))

    @property
    def value(self) -> Value:
        if self.region not in self.trace.regions:
            raise CompileError(f"this array was made inside {REGION_MAKERS}, and has no value here; return it")
        return self._value

    @value.setter
    def value(self, value: Value) -> None:
        if self.region is not self.trace.regions[-1]:
            raise CompileError(
                f"a function given to {REGION_MAKERS} cannot write to an array from outside it; "
                "write to a copy and return that, or pass the array in. Drawing from a random generator writes to it"
            )
        if self.trace.recordings:
            self.trace.touched.append(ref(self))
        self._value = value

    def read(self, layout: Layout) -> Value:
        if layout == contiguous(tensor_of(value := self.value).shape):
            return value
        return views.read(self.trace.located_builder(), value, layout)

    def write(self, layout: Layout, value: Value) -> None:
        if not self.parameter and layout == contiguous(tensor_of(self.value).shape):
            self.value = value
        elif layout.size:
            self.value = views.write(self.trace.located_builder(), self.value, layout, value)


class Recording:
    """Ops that were taken out of a trace to be transformed. They may use any value from before them."""

    def __init__(self, inputs: Sequence[Value]) -> None:
        self.inputs = inputs
        self.body = Region([Value(value.type) for value in inputs])
        """Its arguments stand for the inputs. It yields what the recorder asks for, and then what arrays still hold."""
        self.cells: list[Cell] = []

    def resume(self, values: Sequence[Value]) -> None:
        """Takes what stands for the body's yields in the trace, so that every array is valid again."""
        for cell, value in zip(reversed(self.cells), reversed(values), strict=False):
            cell._value = value


class Trace:
    def __init__(self) -> None:
        self.guards = Guards()
        """Of the kernels that it launches."""
        self.builder = Builder()
        self.regions = [self.builder.region]
        """The function's body, and the branches and loops that are being traced inside it."""
        self.sources: list[Any] = []
        """For each parameter, whatever its maker needs to find its value at a call."""
        self.cells: list[Cell] = []
        """Those of the tensor parameters."""
        self.device: Any = None
        """Where the function must run, if it captures an array or names a device."""
        self.location: Location | None = None
        """Set by a front end whose ops come from a file, and not from the Python line that is running."""
        self.numbers: list[Any] = []
        """The traced Python numbers, in the order in which they were made."""
        self.conditions: list[Any] | None = None
        """What a later call's numbers must meet. None for a program, which cannot be traced again."""
        self.lengths: Scope | None = None
        """Set if its lengths may vary."""
        self.is_watched = False
        """Whether the Python state that the function uses is being tracked."""
        self.is_printing = False
        """Whether Python may see traced numbers freely, since it only prints them."""
        self.taken_hosts: list[Any] = []
        """Each NumPy array that an op was given, in order."""
        self.kept_hosts: dict[int, Any] = {}
        """By id, those that spvkit itself keeps from call to call."""
        self.derivatives = 0
        """How many derivatives will be taken of the ops that are added now."""
        self.recordings: list[Recording] = []
        self.touched: list[ref[Cell]] = []
        """The cells that were made or written while recording."""
        self.evaluate: Callable[[Any], Any] | None = None
        """Gives an array's elements, in a trace that stands for a plain call and so may serve that call alone."""
        self.is_for_one_call = False
        self._writable_hosts: dict[Cell, Any] = {}
        self._memo: dict[Hashable, Any] = {}
        self._hosts: dict[int, Used] = {}

    @contextmanager
    def active(self) -> Iterator[Trace]:
        token = _active.set(self)
        try:
            yield self
        finally:
            _active.reset(token)

    def suspend(self) -> Callable[[], None]:
        """Array functions run at once, until the result is called."""
        return partial(_active.reset, _active.set(None))

    @contextmanager
    def inside(self, region: Region) -> Iterator[Region]:
        self.regions.append(region)
        try:
            with self.builder.inside(region):
                yield region
        finally:
            self.regions.pop()

    @contextmanager
    def recording(self, inputs: Sequence[Value] = ()) -> Iterator[Recording]:
        """Unlike in a region, the block may write to any array, and those that it makes outlive it."""
        recording, region = Recording(inputs), self.regions[-1]
        body, first_op, first_cell = recording.body, len(region.ops), len(self.touched)
        self.recordings.append(recording)

        def finish() -> None:
            self.recordings.pop()
            body.ops = region.ops[first_op:]
            del region.ops[first_op:]
            own = {*body.arguments, *(result for op in body.ops for result in op.results)}
            cells = dict.fromkeys(cell() for cell in self.touched[first_cell:])
            recording.cells = [cell for cell in cells if cell and cell._value in own]
            body.yields += [cell._value for cell in recording.cells]

        try:
            yield recording
        except Exception:
            finish()
            recording.resume(Rewriter(self.builder).inline(body, inputs))
            raise
        finish()

    @contextmanager
    def differentiated(self, times: int = 1) -> Iterator[None]:
        self.derivatives += times
        try:
            yield
        finally:
            self.derivatives -= times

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
        self.regions[0].arguments.append(value)
        self.sources.append(source)
        return value

    def tensor_parameter(self, name: str, type: Type, source: Any) -> Cell:
        self.cells.append(Cell(self, self.parameter(name, type, source), is_parameter=True))
        return self.cells[-1]

    def host_parameter(self, type: Type, host: Any, may_write: bool) -> Cell:
        """One for each NumPy array, and a new one after each change that Python makes to it."""

        def make() -> Cell:
            self._hosts[id(host)] = Used(len(self.sources), host, host.shape, host.tobytes())
            return self.tensor_parameter(f"captured{len(self.cells)}", type, host)

        self._freeze_if_changed(id(host))
        cell: Cell = self.once(id(host), make)
        self.require_unwritten(host, but_through=cell)
        self.taken_hosts.append(host)
        if may_write:
            self._writable_hosts[cell] = host
        return cell

    def host_behind(self, cell: Cell, layout: Layout) -> Any:
        """The NumPy array that these are all of, or None."""
        host = self._writable_hosts.get(cell)
        return host if host is not None and layout == contiguous(host.shape) else None

    def has_written(self, host: Any, but_through: Cell | None = None) -> bool:
        """Whether the device writes any of its elements."""
        others = ((cell, other) for cell, other in self._writable_hosts.items() if cell is not but_through)
        return any(cell._value is not cell.parameter and np.shares_memory(host, other) for cell, other in others)

    def require_unwritten(self, host: Any, but_through: Cell | None = None) -> None:
        if self.has_written(host, but_through):
            raise CompileError(
                "a NumPy array is used both on the device and by Python, or through two views, after the device has "
                "written it, which happens only when the jitted function runs; make it a spvkit array"
            )

    def detach_hosts(self, is_made_here: Callable[[Any], bool]) -> None:
        """A NumPy array that the function makes is new at each call, so writes to it must not be kept."""
        for cell, host in self._writable_hosts.items():
            if id(host) not in self.kept_hosts and is_made_here(host) and cell._value is not cell.parameter:
                cell.parameter = None

    def freeze_changed_hosts(self) -> None:
        for identity in list(self._hosts):
            self._freeze_if_changed(identity)

    def _freeze_if_changed(self, identity: int) -> None:
        """The ops so far keep the elements that they were given."""
        if (used := self._hosts.get(identity)) and used.has_changed():
            cell = self._memo.pop(identity)
            if cell.value is not cell.parameter:
                raise CompileError(
                    "a NumPy array is written both on the device and by Python while a jitted function is traced; "
                    "make it a spvkit array"
                )
            self.sources[used.position] = self._hosts.pop(identity).as_it_was()

    def scalar_parameter(self, name: str, dtype: DType, source: Hashable) -> Value:
        """A Python number becomes one parameter for each type that it is used as."""
        value: Value = self.once((source, dtype), lambda: self.parameter(name, dtype, source))
        return value

    def apply(self, definition: OpDef, *operands: Value, **attributes: Any) -> Value:
        return self.create(definition, operands, attributes)[0]

    def create(
        self, definition: OpDef, operands: Sequence[Value], attributes: Attributes, regions: Sequence[Region] = ()
    ) -> Sequence[Value]:
        return self.located_builder().create(definition, operands, attributes, regions)

    def located_builder(self) -> Builder:
        self.builder.location = self.location or call_site() or UNKNOWN
        return self.builder


def require_readable(storage: Any) -> None:
    """For elements that Python is to see. A trace would keep those of a captured array for every later call."""
    require_untraced(storage)
    if active_trace():
        raise CompileError(
            "a captured array is read each time the jitted function runs, so Python cannot branch on it or convert it "
            "there; use it as an array, or convert it outside"
        )


def require_eager(what: str, instead: str = "") -> None:
    """For a function whose result has a shape that depends on data."""
    if (trace := active_trace()) and not trace.evaluate:
        advice = f", or {instead}" if instead else ""
        raise CompileError(
            f"the shape of {what} depends on data, but a jitted function's shapes are fixed; do it outside{advice}"
        )


def require_untraced(storage: Any) -> None:
    """For an array whose elements are needed now."""
    if not isinstance(storage, Cell):
        return
    if storage.trace is not active_trace():
        raise CompileError(
            "this array was made while a jitted function was traced, and has no value outside it; return it"
        )
    raise CompileError(UNKNOWN_VALUE)
