"""Changes to a finished module."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from itertools import count, product

from spvkit.base.errors import DeviceError
from spvkit.spirv import binary
from spvkit.spirv.binary import Binary, Op
from spvkit.spirv.declarations import DECORATE, MEMBER_DECORATE, Declarations, enum_name
from spvkit.spirv.grammar import core, extended
from spvkit.spirv.operands import shape, string
from spvkit.spirv.reflection import Reflection

_PROMISES = ("NonWritable", "NonReadable", "Restrict")
_NOTE_EXTENSIONS = ("SPV_GOOGLE_hlsl_functionality1", "SPV_GOOGLE_user_type", "SPV_GOOGLE_decorate_string")
_NOTES = ("CounterBuffer", "UserSemantic", "UserTypeGOOGLE")

_MERGES = ("OpLoopMerge", "OpSelectionMerge")


def for_driver(data: bytes) -> bytes:
    """A valid module with the same behaviour, little-endian, and without three things that only get in the way.

    What HLSL compilers add for reflection needs extensions of the device. Decoration groups are deprecated, and
    Khronos's validation layer can hang on them. A loop header that is also a merge block crashes SwiftShader.
    """
    module = binary.read_whole(data)
    plain = _separate_loop_headers(module._replace(ops=[op for op in _ungrouped(module.ops) if not _is_note(op)]))
    return binary.little_endian(data if plain.ops == module.ops else binary.write(plain.header, plain.ops))


def _ungrouped(ops: list[Op]) -> Iterator[Op]:
    groups: dict[int, list[Op]] = {op.words[0]: [] for op in ops if op.name == "OpDecorationGroup"}
    for op in ops:
        if op.name in DECORATE and op.words[0] in groups:
            groups[op.words[0]].append(op)
    for op in ops:
        if op.name in ("OpGroupDecorate", "OpGroupMemberDecorate"):
            width = 1 if op.name == "OpGroupDecorate" else 2
            for at, shared in product(range(1, len(op.words), width), groups.get(op.words[0], ())):
                name = shared.name if width == 1 else MEMBER_DECORATE[shared.name == "OpDecorateString"]
                yield _made(name, *op.words[at : at + width], *shared.words[1:])
        elif op.name not in (*DECORATE, "OpName", "OpDecorationGroup") or op.words[0] not in groups:
            yield op


def _is_note(op: Op) -> bool:
    if op.name in DECORATE or op.name in MEMBER_DECORATE:
        return enum_name("Decoration", op.words[1 if op.name in DECORATE else 2]) in _NOTES
    return op.name == "OpExtension" and string(op.words) in _NOTE_EXTENSIONS


def allow_aliasing(data: bytes) -> bytes:
    """The same module, correct even when several of its storage buffers or images are bound to the same memory.

    A driver may keep what it read from a NonWritable buffer, or reorder accesses to two that are not Aliased. And a
    barrier may have left buffers out, since no one buffer was used on both sides of it.
    """
    module = binary.read_whole(data)
    declarations, reflection = Declarations(module), Reflection(module)
    buffers = [
        variable.id for variable in reflection.variables if variable.descriptor in ("storage_buffer", "storage_image")
    ]
    holders = _promise_holders(buffers, declarations)
    barriers = {op.words[2] for op in module.ops if op.name == "OpControlBarrier"}
    has_images = any(variable.descriptor == "storage_image" for variable in reflection.variables)
    flags = core().kinds["MemorySemantics"].by_name
    uniform = flags["UniformMemory"].value | flags["ImageMemory"].value * has_images
    constants = (op for op in module.ops if op.name == "OpConstant" and op.words[1] in barriers)
    semantics = [op for op in constants if op.words[2] and op.words[2] & uniform != uniform]
    wider = {op.words[1]: id for id, op in enumerate(semantics, module.header.bound)}
    is_glsl = reflection.memory_model == "GLSL450"
    added = [
        _made("OpDecorate", id, core().kinds["Decoration"].by_name[name].value)
        for id in buffers
        for name in ("Aliased", *["Coherent"] * (is_glsl and bool(barriers)))
        if name not in declarations.decorations(id)
    ]
    ops: list[Op] = []
    for op in module.ops:
        if op.name in ("OpDecorate", "OpMemberDecorate"):
            ops += added
            added = []
            decoration = enum_name("Decoration", op.words[1 if op.name == "OpDecorate" else 2])
            if op.words[0] in holders and decoration in _PROMISES:
                continue
        elif op.name == "OpControlBarrier":
            op = op._replace(words=(*op.words[:2], wider.get(op.words[2], op.words[2])))
        elif op.name == "OpConstant" and op.words[1] in wider:
            ops.append(_made("OpConstant", op.words[0], wider[op.words[1]], op.words[2] | uniform))
        ops.append(op)
    return binary.write(module.header._replace(bound=module.header.bound + len(wider)), ops)


def with_uniforms_for_push_constants(data: bytes, set: int, binding: int) -> bytes:
    """The same module, with its one block of push constants as a uniform buffer. The members must be scalars."""
    module, decorations = binary.read_whole(data), core().kinds["Decoration"].by_name
    pushed, uniform = (core().kinds["StorageClass"].by_name[name].value for name in ("PushConstant", "Uniform"))
    ops = module.ops.copy()
    for position, op in enumerate(module.ops):
        if (at := {"OpTypePointer": 1, "OpVariable": 2}.get(op.name)) and op.words[at] == pushed:
            ops[position] = op._replace(words=(*op.words[:at], uniform, *op.words[at + 1 :]))
    block = next(op.words[1] for op in module.ops if op.name == "OpVariable" and op.words[2] == pushed)
    first = next(position for position, op in enumerate(ops) if op.name == "OpDecorate")
    place = ("DescriptorSet", set), ("Binding", binding)
    ops[first:first] = [_made("OpDecorate", block, decorations[name].value, number) for name, number in place]
    return binary.write(module.header, ops)


def for_metal(data: bytes) -> bytes:
    """The same module without NoContraction on float32, each of which MoltenVK makes a call that it never inlines.

    For a module that keeps NaN, MoltenVK asks Metal for safe math, which reorders nothing. That leaves fusing to
    prevent, and an Fma is never fused further. Other drivers would simplify these back to sums, and reorder them.
    """
    module = binary.read_whole(data)
    modes = [
        (enum_name("ExecutionMode", op.words[1]), *op.words[2:]) for op in module.ops if op.name == "OpExecutionMode"
    ]
    single = next((op.words[0] for op in module.ops if op.name == "OpTypeFloat" and op.words[1] == 32), None)
    entry_points = sum(op.name == "OpEntryPoint" for op in module.ops)
    if not single or entry_points > 1 or ("SignedZeroInfNanPreserve", 32) not in modes:
        return data
    decorations = (op for op in module.ops if op.name == "OpDecorate")
    marks = {op.words[0]: op for op in decorations if enum_name("Decoration", op.words[1]) == "NoContraction"}
    one, minus_one, minus_zero, glsl, bound = range(module.header.bound, module.header.bound + 5)
    fma = extended("GLSL.std.450").instructions["Fma"].opcode
    ops: list[Op] = []
    dropped = set()
    for op in module.ops:
        if op.name == "OpMemoryModel":
            ops.append(_made("OpExtInstImport", glsl, *struct.unpack("<4I", b"GLSL.std.450\0\0\0\0")))
        if op.name in ("OpFAdd", "OpFSub", "OpFMul") and op.words[0] == single and op.words[1] in marks:
            _, result, a, b = op.words
            operands = {"OpFAdd": (a, one, b), "OpFSub": (b, minus_one, a), "OpFMul": (a, b, minus_zero)}[op.name]
            dropped.add(marks[result])
            op = _made("OpExtInst", single, result, glsl, fma, *operands)
        ops.append(op)
        if op.name == "OpTypeFloat" and op.words[0] == single:
            numbers = (one, 0x3F800000), (minus_one, 0xBF800000), (minus_zero, 0x80000000)
            ops += [_made("OpConstant", single, *number) for number in numbers]
    return binary.write(module.header._replace(bound=bound), [op for op in ops if op not in dropped])


def without_pointer_variables(data: bytes) -> bytes:
    """The same module with each local variable that holds a buffer address made a pair of words.

    SwiftShader crashes where control flow chooses between two such pointers. What this cannot mend is refused.
    """
    module = binary.read_whole(data)
    types = [
        (op.words[0], enum_name("StorageClass", op.words[1]), op.words[2])
        for op in module.ops
        if op.name == "OpTypePointer"
    ]
    pointers = {id for id, space, _ in types if space == "PhysicalStorageBuffer"}
    holders = {id for id, space, pointee in types if space in ("Function", "Private") and pointee in pointers}
    returns = 0
    for op in module.ops:
        if op.name == "OpFunction":
            returns = 0 if op.words[0] in pointers else -len(module.ops)
        returns += op.name == "OpReturnValue"
        is_choice = op.name in ("OpPhi", "OpSelect") and op.words[0] in pointers
        if is_choice or returns > 1 or (op.name.endswith("AccessChain") and op.words[0] in holders):
            raise DeviceError(
                "SwiftShader crashes on a module that chooses between buffer references other than in a plain "
                "variable; choose between their addresses as uvec2, or use another driver"
            )
    if not holders:
        return data
    fresh = count(module.header.bound)
    word = next((op.words[0] for op in module.ops if op.name == "OpTypeInt" and op.words[1:] == (32, 0)), None) or next(
        fresh
    )
    pair = next(
        (op.words[0] for op in module.ops if op.name == "OpTypeVector" and op.words[1:] == (word, 2)), None
    ) or next(fresh)
    variables = {
        op.words[1] for op in module.ops if op.name in ("OpVariable", "OpFunctionParameter") and op.words[0] in holders
    }
    replaced = {word, pair, *variables}
    ops, first_types = list[Op](), [_made("OpTypeInt", word, 32, 0), _made("OpTypeVector", pair, word, 2)]
    for op in module.ops:
        if op.name.startswith("OpType"):
            ops += first_types
            first_types = []
        if op.name == "OpTypePointer" and op.words[0] in holders:
            ops.append(_made(op.name, *op.words[:2], pair))
        elif op.name == "OpLoad" and op.words[2] in variables:
            ops += _made("OpLoad", pair, words := next(fresh), op.words[2]), _made("OpBitcast", *op.words[:2], words)
        elif op.name == "OpStore" and op.words[0] in variables:
            ops += _made("OpBitcast", pair, words := next(fresh), op.words[1]), _made("OpStore", op.words[0], words)
        elif op.name not in ("OpDecorate", "OpTypeInt", "OpTypeVector") or op.words[0] not in replaced:
            ops.append(op)
    return binary.write(module.header._replace(bound=next(fresh)), ops)


def _made(name: str, *words: int) -> Op:
    return Op(name, core().instructions[name].opcode, words, 0)


def _promise_holders(buffers: list[int], declarations: Declarations) -> set[int]:
    """The buffers, the types inside them, the parameters that may point at them, and the groups that decorate those."""
    holders = set(buffers)
    # A type stands before its users, so one pass from the end reaches every depth.
    for id, op in reversed(declarations.definitions.items()):
        if id in holders:
            holders.update(_types_within(op))
    types = declarations.all("OpTypePointer", "OpTypeUntypedPointerKHR")
    pointers = {op.words[0] for op in types if enum_name("StorageClass", op.words[1]) in ("StorageBuffer", "Uniform")}
    for function in declarations.functions.values():
        holders.update(
            op.words[1] for op in function.ops if op.name == "OpFunctionParameter" and op.words[0] in pointers
        )
    for op in declarations.all("OpGroupDecorate", "OpGroupMemberDecorate"):
        if not holders.isdisjoint(op.words[1:] if op.name == "OpGroupDecorate" else op.words[1::2]):
            holders.add(op.words[0])
    return holders


def _types_within(op: Op) -> tuple[int, ...]:
    match op.name:
        case "OpVariable":
            return op.words[:1]
        case "OpUntypedVariableKHR":
            return op.words[3:4]
        case "OpTypePointer":
            return op.words[2:]
        case "OpTypeArray" | "OpTypeRuntimeArray":
            return op.words[1:2]
        case "OpTypeStruct":
            return op.words[1:]
    return ()


def _separate_loop_headers(module: Binary) -> Binary:
    """Gives each loop of a valid module a header that is not also the merge block of the construct before it.

    SPIR-V lets one block be both, and clspv emits that. A new block before such a header takes over as the merge block.
    """
    shared = {op.words[0] for op in module.ops if op.name in _MERGES}
    blocks = _Blocks(module)
    for label, ops in blocks.by_label.items():
        if label in shared and (loop := next((op for op in ops if op.name == "OpLoopMerge"), None)):
            blocks.split(label, loop)
    return module._replace(header=module.header._replace(bound=blocks.bound), ops=list(blocks.ops()))


class _Blocks:
    def __init__(self, module: Binary) -> None:
        self.bound = module.header.bound
        self.by_label: dict[int, list[Op]] = {0: []}
        """Each with all that stands before the next label; 0 has what is before the first."""
        current = self.by_label[0]
        for op in module.ops:
            if op.name == "OpLabel":
                current = self.by_label[op.words[0]] = []
            current.append(op)
        self._wide = _wide_integers(module.ops)
        self._before: dict[int, list[Op]] = {}
        self._mentions: dict[int, list[tuple[int, int, int]]] = {}
        """For each label: the block, instruction and operand of every branch or merge that names it."""
        self._successors: dict[int, list[int]] = {label: [] for label in self.by_label}
        for label, ops in self.by_label.items():
            for row, op in enumerate(ops):
                for column in self._label_operands(op):
                    self._mentions.setdefault(op.words[column], []).append((label, row, column))
                    if op.name not in _MERGES:
                        self._successors[label].append(op.words[column])

    def ops(self) -> Iterator[Op]:
        for label, ops in self.by_label.items():
            yield from self._before.get(label, ())
            yield from ops

    def split(self, header: int, loop: Op) -> None:
        entry, inside = self._new_id(), self._continue_construct(header, loop)
        for label, row, column in self._mentions[header]:
            op = self.by_label[label][row]
            if label not in inside or op.name in _MERGES:
                self.by_label[label][row] = op._replace(words=(*op.words[:column], entry, *op.words[column + 1 :]))
        added = [_made("OpLabel", entry)]
        for row, op in enumerate(self.by_label[header]):
            if op.name == "OpPhi":
                pairs = list(zip(op.words[2::2], op.words[3::2], strict=True))
                forward = [word for pair in pairs if pair[1] not in inside for word in pair]
                back = [word for pair in pairs if pair[1] in inside for word in pair]
                added.append(_made("OpPhi", op.words[0], initial := self._new_id(), *forward))
                self.by_label[header][row] = _made("OpPhi", *op.words[:2], initial, entry, *back)
        self._before[header] = [*added, _made("OpBranch", header)]

    def _continue_construct(self, header: int, loop: Op) -> set[int]:
        """The back edge starts in one of these blocks, and no other edge to the header does."""
        merge, start = loop.words[:2]
        found, waiting = {start}, [start]
        while waiting:
            fresh = set(self._successors[waiting.pop()]) - found - {header, merge}
            found |= fresh
            waiting += fresh
        return found

    def _label_operands(self, op: Op) -> range:
        match op.name:
            case "OpBranch" | "OpLoopMerge" | "OpSelectionMerge":
                return range(1)
            case "OpBranchConditional":
                return range(1, 3)
            case "OpSwitch":
                return range(1, len(op.words), 3 if op.words[0] in self._wide else 2)
        return range(0)

    def _new_id(self) -> int:
        self.bound += 1
        return self.bound - 1


def _wide_integers(ops: list[Op]) -> set[int]:
    """A switch on one of these values has cases of two words."""
    types = {op.words[0] for op in ops if op.name == "OpTypeInt" and op.words[1] > 32}
    return {op.words[1] for op in ops if shape(op.opcode).result == 1 and op.words[0] in types}
