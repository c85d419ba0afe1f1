"""What a module offers and needs: its entry points, variables and specialization constants."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from copy import copy
from graphlib import CycleError, TopologicalSorter
from typing import Any, TypeAlias

from spvkit.base.errors import BadValueError, InvalidModuleError
from spvkit.spirv.binary import Binary, Op, read_whole
from spvkit.spirv.constants import Constants
from spvkit.spirv.declarations import VARIABLES, Declarations, builtin, enum_name, parameter
from spvkit.spirv.grammar import find_extended
from spvkit.spirv.layouts import Type, Types, round_up
from spvkit.spirv.operands import EXTENDED, ID_KINDS, UNEXPLAINED, Words, decode_tail, shape, string
from spvkit.spirv.records import EntryPoint, ImageFields, Member, Pointee, SpecConstant, Variable, plain
from spvkit.spirv.scalars import Number, scalar_type, shortest
from spvkit.spirv.text import printable

__all__ = ["Choices", "EntryPoint", "Member", "Pointee", "Reflection", "SpecConstant", "Variable", "reflect"]

Choices: TypeAlias = Mapping[str, Number] | Mapping[int, Number] | Mapping[str | int, Number]
"""Values for specialization constants, by name or SpecId."""

MAX_REFLECTED_ITEMS = 250_000
"""Members written out in full, plus what each entry point reaches. Types that share parts can describe billions."""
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
        usage = _Usage(declarations)
        models = [op.words for op in declarations.all("OpMemoryModel")]

        self.version = binary.header.version
        capabilities = (enum_name("Capability", op.words[0]) for op in declarations.all("OpCapability"))
        self.capabilities = tuple(dict.fromkeys(capabilities))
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
        self.entry_points = self._entry_points(declarations, _EntryPoints(declarations, constants, types), usage)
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
        written, narrow = _possibly_written(Declarations(self._binary)), copy(self)
        narrow.entry_points = (entry_point,)
        narrow.variables = tuple(
            variable._replace(writable=variable.writable and variable.id in written)
            for variable in self.variables_of(entry_point)
        )
        narrow._positions = {variable.id: at for at, variable in enumerate(narrow.variables)}
        return narrow

    def sampled_pairs(self) -> set[tuple[int, int]]:
        """The ids of each image and sampler variable that the code puts together, also through calls."""
        functions, variables = Declarations(self._binary).functions, {variable.id for variable in self.variables}
        # By function. A pair may still hold the function's parameters.
        found: dict[int, set[tuple[int, int]]] = {}
        calls = {id: [op.words[2] for op in own.ops if op.name == "OpFunctionCall"] for id, own in functions.items()}
        parameters = {
            id: [op.words[1] for op in own.ops if op.name == "OpFunctionParameter"] for id, own in functions.items()
        }
        for id in _callees_first(calls):
            sources: dict[int, int] = {}
            pairs = found[id] = set()
            for op in functions[id].ops:
                if op.name in (*_DERIVING, "OpLoad"):
                    sources[op.words[1]] = sources.get(op.words[2], op.words[2])
                elif op.name == "OpSampledImage":
                    pairs.add((sources.get(op.words[2], op.words[2]), sources.get(op.words[3], op.words[3])))
                elif op.name == "OpFunctionCall":
                    arguments = (sources.get(word, word) for word in op.words[3:])
                    passed = dict(zip(parameters[op.words[2]], arguments, strict=True))
                    pairs.update((passed.get(a, a), passed.get(b, b)) for a, b in found[op.words[2]])
        return {pair for pairs in found.values() for pair in pairs if variables.issuperset(pair)}

    def accessed_members(self, block: Variable) -> set[int]:
        """The positions of those that an access chain from the variable leads to."""
        numbers = {op.words[1]: op.words[2] for op in self._binary.ops if op.name == "OpConstant"}
        chains = (op.words for op in self._binary.ops if op.name == "OpAccessChain" and op.words[2] == block.id)
        return {numbers.get(words[3], 0) for words in chains if len(words) > 3}

    def image_of(self, variable: Variable) -> ImageFields:
        declarations = Declarations(self._binary)
        op = declarations.definitions[declarations.definitions[variable.id].words[0]]
        while op.name != "OpTypeImage":
            op = declarations.definitions[op.words[2 if op.name == "OpTypePointer" else 1]]
        _, sampled, dim, depth, arrayed, multisampled, _, format, *_ = op.words
        scalar = scalar_type(declarations.definitions[sampled])
        names = enum_name("Dim", dim), enum_name("ImageFormat", format), scalar.name if scalar else "void"
        return ImageFields(*names, bool(arrayed), bool(multisampled), depth == 1)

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

    def _variables(self, declarations: Declarations, types: Types, usage: _Usage) -> tuple[Variable, ...]:
        roots = [op.words[1] for op in declarations.all("OpEntryPoint")]
        roots += [op.words[0] for op in declarations.all("OpGraphEntryPointARM")]
        roots += [id for id in declarations.functions if "LinkageAttributes" in declarations.decorations(id)]
        used = usage.reached_from(roots)
        variables = []
        for id, op in declarations.definitions.items():
            if op.name in VARIABLES:
                self._spend(_contents(op, types).items)
                variables.append(_describe_variable(op, declarations, types, id in used))
        return tuple(variables)

    def _entry_points(self, declarations: Declarations, entries: _EntryPoints, usage: _Usage) -> tuple[EntryPoint, ...]:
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


_HAS_WORKGROUPS = ("GLCompute", "Kernel", "TaskNV", "MeshNV", "TaskEXT", "MeshEXT")


class _EntryPoints:
    def __init__(self, declarations: Declarations, constants: Constants, types: Types) -> None:
        self._declarations = declarations
        self._constants = constants
        self._types = types
        self._modes: defaultdict[int, dict[str, Words]] = defaultdict(dict)
        for op in declarations.all("OpExecutionMode", "OpExecutionModeId"):
            self._modes[op.words[0]][enum_name("ExecutionMode", op.words[1])] = op.words[2:]
        self._frames: dict[int, int] = {}
        self._builtin_size = self._find_builtin_size()

    def describe(self, op: Op, variables: list[Variable], reached: set[int]) -> EntryPoint:
        """`variables` are the ones that it uses, and `reached` has the ids of the functions that it calls."""
        model, modes = enum_name("ExecutionModel", op.words[0]), self._modes[op.words[1]]
        size: tuple[int | None, ...] | None = None
        spec_ids: tuple[int | None, ...] | None = None
        if model in _HAS_WORKGROUPS:
            # A constant decorated WorkgroupSize overrides either execution mode.
            if ids := self._builtin_size or modes.get("LocalSizeId", ())[:3]:
                size, spec_ids = tuple(map(self._constants.integer, ids)), tuple(map(self._constants.spec_id, ids))
            elif "LocalSize" in modes:
                size, spec_ids = modes["LocalSize"][:3], (None, None, None)
        pushed = [variable.size or 0 for variable in variables if variable.storage_class == "PushConstant"]
        return EntryPoint(
            name=string(op.words[2:]),
            model=model,
            workgroup_size=size,
            workgroup_size_spec_ids=spec_ids,
            modes=tuple(modes),
            variables=tuple(variable.id for variable in variables),
            push_constant_bytes=max(pushed, default=0),
            shared_bytes=self._shared_bytes(variables),
            local_bytes=sum(variable.size or 0 for variable in variables if variable.storage_class == "Private")
            + sum(map(self._frame_bytes, reached & self._declarations.functions.keys())),
        )

    def _frame_bytes(self, function: int) -> int:
        if function not in self._frames:
            variables = [op for op in self._declarations.functions[function].ops if op.name in VARIABLES]
            self._frames[function] = sum(_contents(op, self._types).size or 0 for op in variables)
        return self._frames[function]

    def _find_builtin_size(self) -> Words:
        for id in self._constants.values:
            if builtin(self._declarations.decorations(id)) == "WorkgroupSize":
                op = self._declarations.definitions[id]
                if op.name.endswith("ReplicateEXT"):
                    return op.words[2:3] * 3
                if op.name.endswith("Composite") and len(op.words) == 5:
                    return op.words[2:]
        return ()

    def _shared_bytes(self, variables: list[Variable]) -> int:
        """Workgroup blocks overlap; other variables follow one another, each aligned."""
        end = 0
        for variable in variables:
            if variable.storage_class == "Workgroup":
                type = _contents(self._declarations.definitions[variable.id], self._types)
                start = 0 if _is_block(type, self._declarations) else round_up(end, type.alignment)
                end = max(end, start + (type.size or 0))
        return end


_READ_ONLY = frozenset(("Input", "Uniform", "UniformConstant", "PushConstant", "ShaderRecordBufferKHR"))
_COUNTED_IN_LOCATIONS = ("Input", "Output")
_WRITABLE_DESCRIPTORS = ("storage_buffer", "storage_image", "storage_texel_buffer", "tensor")
_OPAQUE_DESCRIPTORS = {
    "OpTypeSampler": "sampler",
    "OpTypeAccelerationStructureKHR": "acceleration_structure",
    "OpTypeTensorARM": "tensor",
}


def _contents(op: Op, types: Types) -> Type:
    """The type of what a variable holds."""
    if op.name == "OpUntypedVariableKHR":
        return types[op.words[3] if len(op.words) > 3 else None]
    return types[types[op.words[0]].element]


def _is_block(type: Type, declarations: Declarations) -> bool:
    return not {"Block", "BufferBlock"}.isdisjoint(declarations.decorations(type.op.words[0]))


def _describe_variable(op: Op, declarations: Declarations, types: Types, used: bool) -> Variable:
    id, storage_class = op.words[1], enum_name("StorageClass", op.words[2])
    decorations = declarations.decorations(id)
    whole = _contents(op, types)
    inner = types.innermost(whole)
    descriptor = _descriptor(storage_class, inner, declarations, types)
    one = inner if descriptor else whole
    lengths = whole.shape[: len(whole.shape) - len(inner.shape)]
    members = whole.members or ()
    may_write = descriptor in _WRITABLE_DESCRIPTORS or storage_class not in _READ_ONLY
    return Variable(
        id=id,
        name=declarations.names.get(id) or _block_name(inner, declarations),
        storage_class=storage_class,
        type=whole.text if whole.base != "?" else None,
        set=parameter(decorations, "DescriptorSet"),
        binding=parameter(decorations, "Binding"),
        descriptor=descriptor,
        descriptor_count=min(math.prod(length or 0 for length in lengths), 1 << 64) if descriptor else None,
        location=parameter(decorations, "Location"),
        component=parameter(decorations, "Component"),
        builtin=builtin(decorations),
        size=None if storage_class in _COUNTED_IN_LOCATIONS else one.size,
        scalar=one.scalar,
        runtime_array=one.runtime_array,
        readable="NonReadable" not in decorations and (not members or any(m.readable for m in members)),
        writable=may_write and "NonWritable" not in decorations and (not members or any(m.writable for m in members)),
        used=used,
        members=whole.members,
    )


def _block_name(type: Type, declarations: Declarations) -> str | None:
    return type.text if declarations.names.get(type.op.words[0]) and _is_block(type, declarations) else None


def _descriptor(storage_class: str, type: Type, declarations: Declarations, types: Types) -> str | None:
    if storage_class == "StorageBuffer":
        return "storage_buffer"
    if storage_class == "Uniform":
        return "storage_buffer" if "BufferBlock" in declarations.decorations(type.op.words[0]) else "uniform_buffer"
    if storage_class not in ("UniformConstant", "TileAttachmentQCOM"):
        return None
    image = types[type.element] if type.op.name == "OpTypeSampledImage" else type
    if image.op.name != "OpTypeImage":
        return _OPAQUE_DESCRIPTORS.get(type.op.name)
    dim, is_storage = enum_name("Dim", image.op.words[2]), image.op.words[6] == 2
    if dim == "SubpassData":
        return "input_attachment"
    if dim == "Buffer":
        return "storage_texel_buffer" if is_storage else "uniform_texel_buffer"
    if image is not type:
        return "combined_image_sampler"
    return "storage_image" if is_storage else "sampled_image"


# Besides functions, these can name a variable: an initializer, or a constant made of addresses.
_CARRIERS = (*VARIABLES, "OpSpecConstantOp", "OpConstantComposite", "OpSpecConstantComposite")


class _Usage:
    """Static use: which module-scope variables a function can reach."""

    def __init__(self, declarations: Declarations) -> None:
        self._declarations = declarations
        self._nodes = {op.words[1] for op in declarations.all(*_CARRIERS)} | declarations.functions.keys()
        self._edges: dict[int, set[int]] = {}
        self.steps = 0
        """The references followed so far, for the caller to hold to a limit."""

    def reached_from(self, roots: Iterable[int]) -> set[int]:
        reached = self._nodes.intersection(roots)
        pending = list(reached)
        while pending:
            references = self._references(pending.pop())
            self.steps += len(references)
            pending += references - reached
            reached |= references
        return reached

    def _references(self, id: int) -> set[int]:
        if id not in self._edges:
            function = self._declarations.functions.get(id)
            ops = function.ops if function else [self._declarations.definitions[id]]
            # Most instructions hold no such word; only the rest are decoded, to tell ids from literals.
            suspects = [op for op in ops if not self._nodes.isdisjoint(op.words)]
            self._edges[id] = self._nodes.intersection(word for op in suspects for word in self._ids(op))
        return self._edges[id]

    def _ids(self, op: Op) -> Iterable[int]:
        if op.name == "OpSwitch":
            return op.words[:1]
        if op.name in EXTENDED:
            return self._extended_ids(op)
        leading = shape(op.opcode).ids
        if len(op.words) <= leading:
            return op.words
        tail = decode_tail(op.opcode, op.words[leading:])
        possible_ids = (word for kind, words in tail if kind in ID_KINDS or kind in UNEXPLAINED for word in words)
        return [*op.words[:leading], *possible_ids]

    def _extended_ids(self, op: Op) -> Iterable[int]:
        set_name, number, operands = self._declarations.imports.get(op.words[2], ""), op.words[3], op.words[4:]
        if "DebugInfo" in set_name:
            return ()
        grammar = find_extended(set_name)
        known = grammar.by_opcode.get(number) if grammar else None
        literals = {at for at, operand in enumerate(known.operands if known else ()) if operand.kind != "IdRef"}
        return [word for at, word in enumerate(operands) if at not in literals]


_DERIVING = ("OpAccessChain", "OpInBoundsAccessChain", "OpPtrAccessChain", "OpCopyObject")
_HARMLESS = (*_DERIVING, "OpLoad", "OpArrayLength", "OpLine", "OpImageRead", "OpImageQuerySize")


def _callees_first(calls: dict[int, list[int]]) -> list[int]:
    try:
        return list(TopologicalSorter(calls).static_order())
    except CycleError:
        raise InvalidModuleError("a function calls itself, which Vulkan does not allow") from None


def _possibly_written(declarations: Declarations) -> set[int]:
    """Many shaders declare every buffer writable, and only read most.

    A variable counts as written unless every pointer into it is only narrowed, loaded from or measured.
    """
    ops = [op for function in declarations.functions.values() for op in function.ops]
    variables = {id: id for id, op in declarations.definitions.items() if op.name in VARIABLES}
    images = {op.words[0] for op in declarations.all("OpTypeImage")}
    # A definition stands before its uses, except in an OpPhi, which the second pass sees.
    for op in ops:
        # What is loaded from the variable of an image is the image, which can be written.
        is_image = op.name == "OpLoad" and op.words[0] in images
        if (is_image or op.name in _DERIVING) and op.words[2] in variables:
            variables[op.words[1]] = variables[op.words[2]]
    initializers = [word for op in declarations.all(*VARIABLES) for word in op.words[3:]]
    operands = [word for op in ops if op.name not in _HARMLESS for word in op.words]
    return {variables[word] for word in (*initializers, *operands) if word in variables}
