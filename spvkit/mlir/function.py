"""A function of an MLIR file, which is translated inside a jit trace once for each list of argument shapes."""

from __future__ import annotations

import inspect
import keyword
import linecache
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.arguments import ArraySpec, array_dtype, common_device, is_number, scalar_argument
from spvkit.api.array.array import Array, ReadOnlyArray
from spvkit.api.array.traced_lengths import as_bound
from spvkit.api.array.traced_numbers import is_traced, is_weak, pinned
from spvkit.api.jit.jit import Jit
from spvkit.api.numpy.creation import host_array
from spvkit.api.programs.program import Program
from spvkit.base import dtypes, errors
from spvkit.base.dtypes import DType
from spvkit.base.errors import ArgumentError, BadValueError, CompileError, DTypeError, FileError, ShapeError
from spvkit.compiler.options import Options
from spvkit.ir import core
from spvkit.ir.lengths import varies
from spvkit.mlir.ir import Op, Refusal, Type, Value, blaming
from spvkit.mlir.levels.arrays import ArrayLevel, as_array, as_tensor
from spvkit.mlir.levels.level import Session, wrapped
from spvkit.mlir.levels.views import NotStatic, Store, require_same, whole
from spvkit.runtime.device import Device
from spvkit.spirv.files import AnyPath, read_file
from spvkit.spirv.text import printable
from spvkit.tensor.layout import contiguous
from spvkit.tensor.primitives import tensor_of
from spvkit.tensor.shapes import MAX_INDEX
from spvkit.tensor.trace import Cell, active_trace

if TYPE_CHECKING:
    from spvkit.mlir.reading.symbols import Symbols

_BYTECODE = b"ML\xefR"


def load(path: AnyPath, function: str | None = None) -> Function:
    """The function of this name; by default `main`, or the one public function that no other calls."""
    if not isinstance(function, str | None):
        raise ArgumentError(f"function takes a name, not {type(function).__name__}")
    try:
        data = read_file(path)
        # Errors quote their lines from that cache, which may hold the file as it was before an edit.
        linecache.cache.pop(str(path), None)
        if data.startswith(_BYTECODE):
            raise FileError(f"{printable(str(path))} is MLIR bytecode; `mlir-opt` writes it as text")
        return Function(data.decode("utf-8-sig"), str(path), function)
    except UnicodeDecodeError as problem:
        raise FileError(f"{printable(str(path))} is not UTF-8 text: see byte {problem.start}") from None
    except errors.InvalidModuleError as problem:
        raise FileError(problem.message) from None


class Function:
    """Takes arrays and numbers by position. It writes memrefs in place, and keeps its globals from call to call."""

    def __init__(self, text: str, path: str, name: str | None) -> None:
        if not find_spec("xdsl"):
            raise CompileError("MLIR needs spvkit's extra mlir: pip install 'xdsl>=0.75,<0.76'")
        from spvkit.mlir.reading.symbols import Symbols

        symbols = Symbols(text, path)
        self.name = _chosen(symbols, name and name.removeprefix("@"), path)
        self._source = text, path, self.name
        self._op = symbols[self.name]
        self.parameters = _parameters_of(self._op.region.arguments)
        self._held: dict[tuple[Op, Device | None], Any] = {}
        self._passing_integers = self._jit([])
        self._sizing_integers = self._jit([p.name for p in self.parameters if p.is_integer and not p.is_index], True)
        self._compiling_integers = self._jit([parameter.name for parameter in self.parameters if parameter.is_integer])
        """For a program, which cannot be traced again where it needs the value of an index."""
        self._needs_integers = False
        """Whether a size has been found to follow from an integer argument, so that the host must know those."""

    def __call__(self, /, *arguments: Any) -> Any:
        arguments = self._prepared(arguments)
        if trace := active_trace():
            return self._translate(arguments, trace.device)
        device = common_device(arguments)
        return self._with_jit(lambda jit: jit.run((*arguments, device), {}, device), self._sizing_integers)

    def compile(self, /, *arguments: Any, target: Any = None, source: bool = False, strip: bool = False) -> Program:
        """Takes arrays or ArraySpecs; without any, each `?` is named like `x_1`. A named target needs no device."""
        given = self._prepared(arguments or [parameter.example() for parameter in self.parameters])
        options = {"target": target, "source": source, "strip": strip}
        program: Program = self._with_jit(
            lambda jit: jit.compile(*given, **options), self._compiling_integers if arguments else None
        )
        return program

    def lower(self, /, *arguments: Any) -> core.Function:
        """The tensor IR, before any pass."""
        given = self._prepared(arguments or [parameter.example() for parameter in self.parameters])
        return self._with_jit(lambda jit: jit.lower(*given), self._compiling_integers if arguments else None)  # type: ignore[no-any-return]

    def _prepared(self, arguments: Sequence[Any]) -> tuple[Any, ...]:
        if len(arguments) != len(self.parameters):
            names = ", ".join(parameter.name for parameter in self.parameters)
            raise ArgumentError(f"@{self.name}({names}) takes {len(self.parameters)} arguments, not {len(arguments)}")
        return tuple(parameter.prepared(given) for parameter, given in zip(self.parameters, arguments, strict=True))

    def _with_jit(self, use: Callable[[Jit], Any], knowing_integers: Jit | None) -> Any:
        try:
            return use(knowing_integers if self._needs_integers and knowing_integers else self._passing_integers)
        except NotStatic:
            if self._needs_integers or not knowing_integers or not any(p.is_integer for p in self.parameters):
                raise
        result = use(knowing_integers)
        self._needs_integers = True
        return result

    def _jit(self, static: Sequence[str], has_lengths: bool = False) -> Jit:
        """A call that runs at once has one more argument: the device that holds the globals."""
        count, kind = len(self.parameters), inspect.Parameter.POSITIONAL_ONLY
        taken = _as_length if has_lengths else lambda given, parameter: given
        traced: Any = lambda *given: self._translate([*map(taken, given, self.parameters)], *given[count:])  # noqa: E731
        own = [inspect.Parameter(parameter.name, kind) for parameter in self.parameters]
        traced.__signature__ = inspect.Signature([*own, inspect.Parameter("spvkit_device", kind, default=None)])
        traced.__name__ = self.name
        return Jit(traced, static, Options(), watch=False)

    def _translate(self, arguments: Sequence[Any], device: Device | None = None) -> Any:
        def captured(op: Op, values: np.ndarray[Any, Any]) -> Array:
            if (op, device) not in self._held:
                self._held[op, device] = Array.upload(device, values) if device else np.array(values)
            held = trace.kept_hosts[id(self._held[op, device])] = self._held[op, device]
            return _in_trace(held)

        op, stores = self._op, dict[Cell, Store]()
        level, trace = ArrayLevel(Session(captured), op), tracing.current()
        triples = zip(self.parameters, arguments, op.region.arguments, strict=True)
        values = [parameter.value(given, argument.type, stores) for parameter, given, argument in triples]
        outer, trace.location = trace.location, op.location
        try:
            with blaming(f"@{self.name}", op.location):
                returned = level.run(op.region, values)
                types = [value.type for value in op.region.yields]
                if [(t.kind, t.element) for t in types] != [(t.kind, t.element) for t in op["function_type"][1]]:
                    raise Refusal("does not return what its type says")
                if any(value is None for value in returned):
                    raise Refusal("returns poison that has no shape")
                results = tuple(map(level.array_of, returned))
        finally:
            trace.location = outer
        return results[0] if len(results) == 1 else results or None

    def __reduce__(self) -> tuple[Any, ...]:
        """As its text, so a copy has globals of its own, at their first values."""
        return Function, self._source

    def __repr__(self) -> str:
        return f"<spvkit MLIR function @{self.name}>"


def _as_length(given: Any, parameter: Parameter) -> Any:
    if not (parameter.is_index and is_traced(given)):
        return given
    return as_bound(given) if abs(given) <= MAX_INDEX else pinned(given)


def _chosen(symbols: Symbols, name: str | None, path: str) -> str:
    functions, file = symbols.functions, printable(path)
    listed = printable(", ".join(functions))
    if not functions:
        raise CompileError(f"{file} defines no function")
    if name is not None:
        if name not in functions:
            raise BadValueError(f"{file} has no function {printable(name)}; it has {listed}")
        return name
    public = [own for own, is_public in functions.items() if is_public] or list(functions)
    callees = symbols.callees()
    roots = ["main"] if "main" in functions else [own for own in public if own not in callees] or public
    if len(roots) > 1:
        raise BadValueError(f"{file} has several functions, so name one of them: {listed}")
    return roots[0]


class Parameter(NamedTuple):
    name: str
    kind: str
    """One of scalar, tensor, vector and memref."""
    shape: tuple[int | None, ...] | None
    dtype: DType
    is_index: bool

    def __str__(self) -> str:
        return f"the argument {self.name}"

    @property
    def is_integer(self) -> bool:
        return self.kind == "scalar" and self.dtype.is_integer

    def example(self) -> Any:
        """What to compile for, when the caller does not say."""
        if self.kind == "scalar":
            return self.dtype.zero
        if self.shape is None:
            raise ArgumentError(f"{self} has no rank, so compiling needs an array or an ArraySpec for each")
        return ArraySpec([f"{self.name}_{axis}" if n is None else n for axis, n in enumerate(self.shape)], self.dtype)

    def prepared(self, given: Any) -> Any:
        """Before the trace: a number of the right kind, or an array."""
        if is_number(given) and (self.kind == "scalar" or self.shape == ()):
            number = scalar_argument(given, self.dtype, str(self))
            return number if self.kind == "scalar" else np.array(number, self.dtype.dtype)
        if isinstance(given, list | tuple):
            return host_array(given, self.dtype)
        if not isinstance(given, Array | np.ndarray | ArraySpec):
            raise ArgumentError(
                f"{self} must be {'a number' if self.kind == 'scalar' else 'an array'}, not {given!r:.40}"
            )
        return given

    def value(self, given: Any, type: Type, stores: dict[Cell, Store]) -> Any:
        """In the trace. `stores` lets memrefs that share memory see each other's writes."""
        if type.kind == "scalar" and isinstance(given, int):
            return given if varies(given) and type.is_index else wrapped(given, type.dtype)
        if (is_traced(given) and is_weak(given)) or is_number(given):
            given = tracing.wrap(tracing.tensor(given, type.dtype))
        array = self._typed(given, type)
        try:
            require_same(array.shape, array.shape if type.shape is None else type.shape)
        except Refusal:
            raise ShapeError(f"{self} is a {type}, but this array has the shape {array.shape}") from None
        if type.kind != "memref":
            return as_array(array) if type.kind == "scalar" else as_tensor(array, self.name)
        cell, (shape, strides, offset) = array.storage, array.layout
        everything = contiguous(tensor_of(cell.value).shape)
        own = Store(array.dtype, array.viewed(everything), self.name, is_memref=True)
        store = stores.setdefault(cell, own)
        is_dense = array.layout.is_all_of(everything.size)
        store.is_constant |= isinstance(given, ReadOnlyArray)
        store.has_layout |= type.has_layout or not (is_dense or type.is_strided)
        return whole(store, shape) if is_dense else whole(store, everything.shape).strided(offset, shape, strides)

    def _typed(self, given: Any, type: Type) -> Array:
        array = _in_trace(given)
        found, wanted = array_dtype(array, str(self)), type.dtype
        if found is wanted:
            return array
        fits = found.bits == wanted.bits or (found, type.element) == (dtypes.int32, dtypes.index)
        if type.kind != "memref" and found.is_integer and wanted.is_integer and fits:
            return sk.astype(array, wanted)
        raise DTypeError(f"{self} is a {type}, which needs an array of {wanted}, not {found}")


def _in_trace(array: Any) -> Array:
    """So that a write to it reaches the caller."""
    return tracing.writable(array) if isinstance(array, np.ndarray) else tracing.traced(array)


def _parameters_of(arguments: Sequence[Value]) -> tuple[Parameter, ...]:
    names = [argument.name for argument in arguments]
    if len(set(names)) < len(names) or not all(name.isidentifier() and not keyword.iskeyword(name) for name in names):
        names = [f"arg{position}" for position in range(len(names))]
    return tuple(
        Parameter(name, v.type.kind, v.type.shape, v.type.dtype, v.type.is_index)
        for name, v in zip(names, arguments, strict=True)
    )
