"""From a Python function and the types of its arguments to a kernel in IR."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from spvkit.base import dtypes
from spvkit.base.dtypes import DType
from spvkit.base.errors import CompileError, Error
from spvkit.base.guards import Guards
from spvkit.base.location import Location
from spvkit.ir.builder import Builder
from spvkit.ir.core import Function, Value
from spvkit.ir.types import Type, memory_type
from spvkit.lang.annotations import Annotations, Buffer, Const, scalar_annotation
from spvkit.lang.arrays import DeviceArray, row_major
from spvkit.lang.objects import Context, describe
from spvkit.lang.scalars import from_python
from spvkit.lang.source import Source
from spvkit.lang.statements import run_function

RESERVED = ("groups", "threads", "device")


class BufferArgument(NamedTuple):
    dtype: DType
    rank: int
    strided: bool = False


class ConstArgument(NamedTuple):
    value: Any
    identity: str
    """Tells apart values that Python finds equal, such as 1, 1.0 and True."""


Argument: TypeAlias = BufferArgument | ConstArgument | DType
Declared: TypeAlias = Buffer | Const | DType | None


class KernelSource:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.source = Source(function)
        self.name = self.source.function.__name__
        self.signature = inspect.signature(function)
        annotations = Annotations(self.source.function)
        self.declared = {name: self._declared(p, annotations) for name, p in self.signature.parameters.items()}

    def _declared(self, parameter: inspect.Parameter, annotations: Annotations) -> Declared:
        name = parameter.name
        if name in RESERVED:
            raise self._error(name, f"{name} cannot name a parameter: a launch uses {', '.join(RESERVED)}")
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise self._error(name, f"a kernel needs a fixed list of parameters, not {parameter}")
        try:
            annotation = annotations[name]
            if annotation is None or isinstance(annotation, Buffer | Const):
                return annotation
            declared = Const() if annotation is Const else scalar_annotation(annotation)
        except Exception as problem:
            cause = problem.message if isinstance(problem, Error) else problem
            raise self._error(name, f"the annotation of {name} cannot be used: {cause}") from problem
        if declared is None and annotation is not Buffer:
            raise self._error(name, f"annotate {name} with sl.Buffer[dtype], sl.Const[type], a scalar type, or nothing")
        return declared

    def _error(self, parameter: str, message: str) -> CompileError:
        nodes = [node for node in ast.walk(self.source.tree.args) if isinstance(node, ast.arg)]
        node = next(node for node in nodes if node.arg == parameter)
        return CompileError(message, Location(self.source.file, node.lineno, node.col_offset + 1))

    def build(
        self, arguments: Sequence[Argument], workgroup_size: tuple[int, ...], checks_bounds: bool = True
    ) -> tuple[Function, Guards]:
        """The kernel, and the outside values that it was built from."""
        context = Context(Builder(), workgroup_size, checks_bounds)
        values = {name: _parameter(context, name, kind) for name, kind in zip(self.declared, arguments, strict=True)}
        tree = self.source.tree
        location = Location(self.source.file, tree.lineno)
        try:
            result = run_function(context, tree, self.source.function, None, values)
        except RecursionError:
            raise CompileError(f"{self.name} is nested too deeply to compile", location) from None
        except CompileError as error:
            if isinstance(error.location, Location) and error.location.column:
                raise
            raise CompileError(f"{error.message}; a kernel returns nothing", location) from None
        if result is not None:
            raise CompileError(f"{self.name} returns {describe(result)}; a kernel writes to a buffer instead", location)
        attributes = {"workgroup_size": workgroup_size}
        return Function(self.name, context.builder.region, attributes, location), context.guards


def add_parameter(builder: Builder, name: str, type: Type) -> Value:
    builder.region.arguments.append(Value(type, name=name))
    return builder.region.arguments[-1]


def _parameter(context: Context, name: str, argument: Argument) -> Any:
    builder = context.builder
    if isinstance(argument, ConstArgument):
        return from_python(argument.value)
    if isinstance(argument, DType):
        return add_parameter(builder, name, argument)

    def members(kind: str) -> tuple[Value, ...]:
        return tuple(add_parameter(builder, f"{name}.{kind}{axis}", dtypes.int32) for axis in range(argument.rank))

    memory = add_parameter(builder, name, memory_type("buffer", argument.dtype))
    offset, shape = add_parameter(builder, f"{name}.offset", dtypes.int32), members("shape")
    if argument.strided:
        return DeviceArray(memory, shape, members("stride"), offset, context.checks_bounds)
    return row_major(context, memory, shape, offset)
