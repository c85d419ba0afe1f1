"""From a Python function and the types of its arguments to a kernel in IR."""

from __future__ import annotations

import ast
import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from numbers import Complex, Integral, Real
from typing import Annotated, Any, NamedTuple, TypeAlias, get_origin

from spvkit.base.collector import collector_paused
from spvkit.base.dtypes import DType, float64
from spvkit.base.errors import ArgumentError, CompileError, Error
from spvkit.base.guards import Guards
from spvkit.base.location import Location
from spvkit.base.target import Target
from spvkit.ir.builder import Builder
from spvkit.ir.core import Function, Value, constant
from spvkit.ir.memory_ops import ACCESSES
from spvkit.ir.opdef import Effect
from spvkit.lang import interface, parameters
from spvkit.lang.annotations import Annotations, Buffer, Const, SpecConstant, value_annotation
from spvkit.lang.composites import leaves
from spvkit.lang.divergence import Uniformity, converged
from spvkit.lang.element_types import ElementType, Record, Shaped, model, split
from spvkit.lang.evaluator import run_function
from spvkit.lang.host_numbers import Arithmetic
from spvkit.lang.objects import Bounds, Context
from spvkit.lang.outside import Follower, Outside
from spvkit.lang.parameters import Argument, BufferArgument, RecordArgument
from spvkit.lang.resources import Image, Pointer, Resource, Sampler, Texture, Uniform, binding, offset
from spvkit.lang.source import Source
from spvkit.lang.syntax import returned_value
from spvkit.lang.tiles.lowering import lower_tiles
from spvkit.lang.zeroing import zeroed

RESERVED = ("groups", "threads", "device")

Declared: TypeAlias = Buffer | Const | SpecConstant | ElementType | Resource | None


class Host(NamedTuple):
    """What will run the kernel."""

    numbers: Mapping[str, Any] = {}
    """The Python numbers of this launch, by parameter. It will do the arithmetic among them."""
    checks_ranges: bool = True
    make_follower: Callable[[], Follower] | None = None
    is_checker: bool = False
    """It wants barriers and unwritten memory as they are in the source."""
    is_foreign: bool = False
    """It is another program, which needs an interface that stays as it is when the kernel's body changes."""


class Built(NamedTuple):
    function: Function
    guards: Guards
    """Of the outside values that it was built from."""
    arithmetic: Arithmetic | None


def _has_float64(argument: Argument) -> bool:
    element = argument.dtype if isinstance(argument, BufferArgument | RecordArgument | Uniform | Pointer) else argument
    if not isinstance(element, DType | Shaped | Record):
        return False
    return any(dtype.part is float64 for dtype in leaves(model(element)))


def _require_unwritten(context: Context, uniforms: Sequence[Value]) -> None:
    for op in context.body.walk():
        if op.definition in ACCESSES and op.definition.effect is Effect.WRITE and op.operands[0] in uniforms:
            message = f"the uniform block {op.operands[0].name} is read-only; to write it, make it an sl.Buffer"
            raise CompileError(message, op.location)


class KernelSource:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.source = Source(function)
        self.name = self.source.function.__name__
        self.signature = inspect.signature(function)
        annotations = Annotations(self.source.function)
        self.places: dict[str, binding | offset] = {}
        self.declared = {name: self._declared(p, annotations) for name, p in self.signature.parameters.items()}

    @property
    def annotations(self) -> dict[str, Any]:
        """Evaluated, and with the places that they fix."""
        placed = {name: Annotated[self.declared[name] or Any, place] for name, place in self.places.items()}
        return self.declared | placed

    def _declared(self, parameter: inspect.Parameter, annotations: Annotations) -> Declared:
        name = parameter.name
        if name in RESERVED:
            raise self._error(name, f"{name} cannot name a parameter: a launch uses {', '.join(RESERVED)}")
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise self._error(name, f"a kernel needs a fixed list of parameters, not {parameter}")
        try:
            annotation = annotations[name]
            if get_origin(annotation) is Annotated:
                for place in (each for each in annotation.__metadata__ if isinstance(each, binding | offset)):
                    if self.places.setdefault(name, place) is not place:
                        raise ArgumentError("it has two places")
                annotation = annotation.__origin__
            if annotation is Any:
                return None
            if annotation in (Texture, Image, Uniform, Pointer):
                raise ArgumentError(f"sl.{annotation.__name__} needs its type in brackets")
            if annotation is Sampler:
                return Sampler()
            if annotation is None or isinstance(annotation, Buffer | Const | SpecConstant | Resource):
                return annotation
            declared = Const() if annotation is Const else value_annotation(annotation)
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
        self,
        arguments: Sequence[Argument],
        workgroup_size: tuple[int, ...],
        bounds: Bounds = "raise",
        target: Target | None = None,
        host: Host = Host(),  # noqa: B008
    ) -> Built:
        for diverges in (False, True):
            context = Context(Builder(), workgroup_size, bounds, target)
            context.diverges, context.outside = diverges, Outside(context.builder, host.make_follower)
            context.numbers.is_guarded = host.checks_ranges
            if not self.source.location.is_internal and any(map(_has_float64, arguments)):
                context.numbers.default_float = float64
            kernel, arithmetic = self._built(context, arguments, host)
            if host.is_checker or diverges or not Uniformity(kernel).diverges:
                break
        # An invocation that has left will not write its part, even in a kernel that otherwise writes all.
        if not host.is_checker and (diverges or bounds != "unchecked"):
            kernel = zeroed(kernel, context.users_arrays)
        kernel = converged(kernel) if diverges else kernel
        return Built(kernel, context.outside.finished(), arithmetic)

    def _built(self, context: Context, arguments: Sequence[Argument], host: Host) -> tuple[Function, Arithmetic | None]:
        numbers, kinds = host.numbers, dict(zip(self.declared, arguments, strict=True))
        values: dict[str, Any] = {
            name: context.numbers.argument(name, numbers[name])
            if name in numbers
            else parameters.parameter(
                context, name, kind, split(declared.dtype)[1] if isinstance(declared, Buffer) else ()
            )
            for (name, declared), kind in zip(self.declared.items(), arguments, strict=True)
        }
        tree = self.source.tree
        location = Location(self.source.file, tree.lineno)
        if isinstance(tree, ast.Lambda):
            raise CompileError("a kernel must be written with def, not lambda", location)
        returned = returned_value(tree.body)
        if returned:
            place = Location(self.source.file, returned.lineno, returned.col_offset + 1)
            raise CompileError("a kernel cannot return a value; write it to a buffer", place)
        try:
            with collector_paused():
                run_function(context, tree, self.source.function, None, values)
                tiled = lower_tiles(context)
        except RecursionError:
            raise CompileError(f"{self.name} is nested too deeply to compile", location) from None
        except CompileError as error:
            # The message has the user's own chain of calls; the compiler's would only bury it.
            raise error.with_traceback(None) from None
        arithmetic = context.numbers.finished()
        attributes: dict[str, Any] = {"workgroup_size": context.workgroup_size, **tiled}
        arrays = (name for name, kind in kinds.items() if isinstance(kind, BufferArgument | RecordArgument))
        notes = [parameters.array_note(name, values[name]) for name in arrays]
        notes += (f"spvkit.pointer {json.dumps(name)}" for name, kind in kinds.items() if isinstance(kind, Pointer))
        if layouts := interface.struct_layouts(self.source, kinds, host.is_foreign):
            attributes["structs"] = json.dumps(layouts)
            uniforms = {name: layout for name, layout in layouts.items() if layout.is_uniform}
            notes += (f"spvkit.uniform {json.dumps(pair)}" for pair in uniforms.items())
            _require_unwritten(context, [values[name].memory for name in uniforms])
        in_words = (v for v in context.body.arguments if isinstance(v.type, DType) and not v.type.is_basic)
        notes += map(parameters.scalar_note, in_words)
        if notes:
            attributes["arrays"] = "\n".join(notes)
        if defaults := self._spec_defaults():
            attributes["spec_parameters"] = tuple(context.body.arguments.index(values[name]) for name in defaults)
            attributes["spec_defaults"] = tuple(defaults.values())
        if host.is_foreign or self.places:
            passed = [value for value in context.body.arguments if value.name not in defaults]
            places = interface.places(passed, self.places, self._error)
            attributes |= {"places": json.dumps(places)} if host.is_foreign else {}
        return Function(self.name, context.body, attributes, location), arithmetic

    def _spec_defaults(self) -> dict[str, int]:
        """The bits of each specialization constant's default, which is zero if the parameter has none."""
        defaults = {}
        for name, declared in self.declared.items():
            if isinstance(declared, SpecConstant):
                default, dtype = self.signature.parameters[name].default, declared.dtype
                default = 0 if default is inspect.Parameter.empty else default
                if dtype.is_float or dtype.is_complex:
                    fits = isinstance(default, Complex if dtype.is_complex else Real)
                else:
                    fits = isinstance(default, Integral) and dtype.least <= int(default) <= dtype.greatest
                if not fits:
                    raise self._error(name, f"the default of {name} must be {dtype}, not {default!r}")
                defaults[name] = int.from_bytes(constant(default, dtype).bits, "little")
        return defaults
