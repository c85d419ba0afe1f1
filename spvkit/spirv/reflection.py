"""What a module offers and needs: its entry points, variables and specialization constants."""

from __future__ import annotations

from collections.abc import Mapping
from copy import copy
from typing import Any, TypeAlias

from spvkit.base.errors import BadValueError, InvalidModuleError
from spvkit.spirv.binary import Binary, read_whole
from spvkit.spirv.constants import Constants
from spvkit.spirv.declarations import VARIABLES, Declarations, enum_name
from spvkit.spirv.entry_points import EntryPoints
from spvkit.spirv.layouts import Types
from spvkit.spirv.limits import MAX_REFLECTED_ITEMS
from spvkit.spirv.operands import string
from spvkit.spirv.records import EntryPoint, Member, Pointee, SpecConstant, Variable, plain
from spvkit.spirv.scalars import Number, shortest
from spvkit.spirv.stores import possibly_written
from spvkit.spirv.text import printable
from spvkit.spirv.usage import Usage
from spvkit.spirv.variables import contents, describe

__all__ = ["Choices", "EntryPoint", "Member", "Pointee", "Reflection", "SpecConstant", "Variable", "reflect"]

Choices: TypeAlias = Mapping[str, Number] | Mapping[int, Number] | Mapping[str | int, Number]
"""Values for specialization constants, by name or SpecId."""

_SPECIALIZABLE = ("OpSpecConstant", "OpSpecConstantTrue", "OpSpecConstantFalse")
_PUBLISHED = (
    "capabilities",
    "extensions",
    "instruction_sets",
    "addressing_model",
    "memory_model",
    "storage_classes",
    "entry_points",
    "variables",
    "spec_constants",
    "pointees",
)


def reflect(data: bytes) -> Reflection:
    """Needs a whole module but not a valid one, and no SPIRV-Tools."""
    return Reflection(read_whole(data))


class Reflection:
    def __init__(self, binary: Binary, chosen: Mapping[int, Number] | None = None) -> None:
        self._binary = binary
        self._items = 0
        declarations = Declarations(binary)
        defaults = Constants(declarations, {})
        constants = Constants(declarations, chosen) if chosen else defaults
        types = Types(declarations, constants)
        usage = Usage(declarations)
        models = [op.words for op in declarations.all("OpMemoryModel")]

        self.version = binary.header.version
        self.capabilities = tuple(
            dict.fromkeys(enum_name("Capability", op.words[0]) for op in declarations.all("OpCapability"))
        )
        self.extensions = tuple(dict.fromkeys(string(op.words) for op in declarations.all("OpExtension")))
        self.has_loops = any(op.name == "OpLoopMerge" for op in binary.ops)
        self.strings = tuple(declarations.strings.values())
        self.instruction_sets = tuple(declarations.imports.values())
        self.addressing_model = enum_name("AddressingModel", models[0][0]) if models else None
        self.memory_model = enum_name("MemoryModel", models[0][1]) if models else None
        pointers = declarations.all("OpTypePointer", "OpTypeUntypedPointerKHR")
        self.storage_classes = tuple(enum_name("StorageClass", n) for n in sorted({op.words[1] for op in pointers}))
        """All that the module points into, including those with no module-scope variable, such as Function."""
        self.spec_constants = _spec_constants(declarations, defaults)
        self.variables = self._variables(declarations, types, usage)
        self._positions = {variable.id: at for at, variable in enumerate(self.variables)}
        self.entry_points = self._entry_points(declarations, EntryPoints(declarations, constants, types), usage)
        self.pointees = self._pointees(declarations, types)
        self._lengths = [constants.integer(op.words[2]) for op in declarations.all("OpTypeArray")]

    def __repr__(self) -> str:
        entry_points = [entry.name for entry in self.entry_points]
        return f"<Reflection entry_points={entry_points} variables={[variable.name for variable in self.variables]}>"

    def entry_point(self, name: str | None = None) -> EntryPoint:
        """The one of that name, or the only one. Of several stages with one name, the compute stage."""
        matches = [entry for entry in self.entry_points if name in (None, entry.name)]
        if name is not None and len(matches) > 1:
            matches = [entry for entry in matches if entry.model == "GLCompute"] or matches[:1]
        if len(matches) == 1:
            return matches[0]
        names = ", ".join(printable(entry.name) for entry in self.entry_points) or "none"
        problem = "choose an entry point" if name is None else f"there is no entry point {name!r}"
        raise BadValueError(f"{problem}; the module has {names}")

    def variables_of(self, entry_point: EntryPoint) -> tuple[Variable, ...]:
        return tuple(self.variables[self._positions[id]] for id in entry_point.variables)

    def narrowed(self, entry_point: EntryPoint) -> Reflection:
        """Only this entry point and the variables that it uses, writable only if some code may write them."""
        written, narrow = possibly_written(Declarations(self._binary)), copy(self)
        narrow.entry_points = (entry_point,)
        narrow.variables = tuple(
            variable._replace(writable=variable.writable and variable.id in written)
            for variable in self.variables_of(entry_point)
        )
        narrow._positions = {variable.id: at for at, variable in enumerate(narrow.variables)}
        return narrow

    def spec_constant(self, key: str | int) -> SpecConstant:
        """By name or SpecId."""
        for constant in self.spec_constants:
            if key in (constant.name, constant.id):
                return constant
        known = ", ".join(printable(constant.name or str(constant.id)) for constant in self.spec_constants) or "none"
        raise BadValueError(f"there is no specialization constant {key!r}; the module has {known}")

    def specialize(self, constants: Choices | None) -> Reflection:
        """The same module with these values in place of the defaults, in workgroup sizes and array lengths."""
        if not constants:
            return self
        chosen: dict[int, Number] = {}
        for key, value in constants.items():
            constant = self.spec_constant(key)
            chosen[constant.id] = float(value) if "float" in constant.type else int(value)
        specialized = Reflection(self._binary, chosen)
        # A validator sees only the defaults, and a driver need not survive such an array.
        for length, default in zip(specialized._lengths, self._lengths, strict=True):
            if length != default and not 0 < (length or 0) < 2**31:
                raise BadValueError(f"these specialization constants give an array the length {length}")
        return specialized

    def to_dict(self) -> dict[str, Any]:
        """Plain data, as `spvkit dump --json` prints it."""
        return {"version": "{}.{}".format(*self.version), **{name: plain(getattr(self, name)) for name in _PUBLISHED}}

    def _spend(self, items: int) -> None:
        self._items += items
        if self._items > MAX_REFLECTED_ITEMS:
            raise InvalidModuleError(
                f"the module's interface has more than the limit of {MAX_REFLECTED_ITEMS:,} members and references"
            )

    def _variables(self, declarations: Declarations, types: Types, usage: Usage) -> tuple[Variable, ...]:
        roots = [op.words[1] for op in declarations.all("OpEntryPoint")]
        roots += [op.words[0] for op in declarations.all("OpGraphEntryPointARM")]
        roots += [id for id in declarations.functions if "LinkageAttributes" in declarations.decorations(id)]
        used = usage.reached_from(roots)
        variables = []
        for id, op in declarations.definitions.items():
            if op.name in VARIABLES:
                self._spend(contents(op, types).items)
                variables.append(describe(op, declarations, types, id in used))
        return tuple(variables)

    def _entry_points(self, declarations: Declarations, entries: EntryPoints, usage: Usage) -> tuple[EntryPoint, ...]:
        described = []
        for op in declarations.all("OpEntryPoint"):
            usage.steps = 0
            reached = usage.reached_from(op.words[1:2])
            used = sorted(self._positions[id] for id in reached if id in self._positions)
            described.append(entries.describe(op, [self.variables[at] for at in used], reached))
            self._spend((usage.steps + len(described[-1].modes)) // 16)
        return tuple(described)

    def _pointees(self, declarations: Declarations, types: Types) -> tuple[Pointee, ...]:
        pointers = declarations.all("OpTypePointer")
        ids = [op.words[2] for op in pointers if enum_name("StorageClass", op.words[1]) == "PhysicalStorageBuffer"]
        pointees = []
        for type in (types[id] for id in dict.fromkeys(ids)):
            if type.op.name == "OpTypeStruct":
                self._spend(type.items)
                pointees.append(Pointee(type.text, type.size, type.members or ()))
        return tuple(pointees)


def _spec_constants(declarations: Declarations, defaults: Constants) -> tuple[SpecConstant, ...]:
    found = []
    for id, value in defaults.values.items():
        spec_id, scalar = defaults.spec_id(id), defaults.scalar(id)
        if spec_id is not None and scalar and declarations.definitions[id].name in _SPECIALIZABLE:
            assert not isinstance(value, tuple)
            default = shortest(value, scalar) if isinstance(value, float) else value
            found.append(SpecConstant(spec_id, declarations.names.get(id) or None, scalar.name, default))
    return tuple(sorted(found, key=lambda constant: constant.id))
