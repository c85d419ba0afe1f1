"""Emits a kernel: the entry point, regions as SPIR-V's structured blocks, and the instructions of each op."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from spvkit.base import dtypes
from spvkit.base.dtypes import DType
from spvkit.base.target import Target
from spvkit.compiler.emit.images import emit_image_op
from spvkit.compiler.emit.instructions import CONVERSIONS, instruction_for
from spvkit.compiler.emit.interface import Interface, accessed_pointer, accessed_type, storage_class
from spvkit.compiler.emit.lines import LineMarker
from spvkit.compiler.emit.structs import whole_vectors
from spvkit.compiler.emit.types import TypedWriter
from spvkit.compiler.options import Options
from spvkit.compiler.widen import is_aligned, split_address
from spvkit.ir import memory_ops
from spvkit.ir import scalar_ops as ops
from spvkit.ir.control_ops import FOR, IF, WHILE
from spvkit.ir.conversion_ops import BITCAST
from spvkit.ir.core import Constant, Function, Op, Region, Value
from spvkit.ir.image_ops import IMAGE_OPS
from spvkit.ir.memory_ops import LOAD_LANES, is_at_address
from spvkit.ir.types import ImageType, Type, VectorType, pointer_type, vector_type

_MOST_TWO_ARMED = 8

_PAIR = vector_type(dtypes.uint32, 2)
_MOST_NAMESAKES = 100
"""SPIRV-Tools takes quadratic time to tell apart the ids of one name."""

_SIGNED_MATRICES = [f"Matrix{operand}SignedComponentsKHR" for operand in ("A", "B", "C", "Result")]

_BY_ADDRESS = "PhysicalStorageBuffer"

_FLOATS = {16: dtypes.float16, 32: dtypes.float32, 64: dtypes.float64}
_REARRANGING = "AllowRecip", "AllowContract", "AllowReassoc", "AllowTransform"
_RECONVERGENCE = {
    "shaderMaximalReconvergence": ("SPV_KHR_maximal_reconvergence", "MaximallyReconvergesKHR"),
    "shaderSubgroupUniformControlFlow": ("SPV_KHR_subgroup_uniform_control_flow", "SubgroupUniformControlFlowKHR"),
}


def emit(kernel: Function, target: Target, options: Options) -> bytes:
    writer = TypedWriter(target.spirv_version)
    interface = Interface(writer, kernel, target)
    emitter = _Emitter(writer, interface, LineMarker(writer, kernel, options), options.fast_math)
    void = writer.unique("OpTypeVoid")
    function = writer.result("OpFunction", void, "None", writer.unique("OpTypeFunction", void))
    writer.name(function, kernel.name)
    emitter.start(writer.new_id())
    interface.declare_arrays()
    emitter.ids.update(interface.declare_spec_constants())
    emitter.ids.update(interface.load_scalars())
    emitter.tell_lanes_apart(kernel)
    emitter.region(kernel.body)
    writer.write("code", "OpReturn")
    writer.write("code", "OpFunctionEnd")
    writer.sections["code"] += emitter.functions
    addressing = "PhysicalStorageBuffer64" if "PhysicalStorageBufferAddresses" in writer.capabilities else "Logical"
    writer.write("modes", "OpMemoryModel", addressing, "Vulkan" if interface.has_matrices else "GLSL450")
    writer.write("modes", "OpEntryPoint", "GLCompute", function, kernel.name, *interface.variables)
    writer.write("modes", "OpExecutionMode", function, "LocalSize", *kernel.attributes["workgroup_size"])
    if not options.fast_math:
        _declare_float_modes(writer, target, function)
    if not kernel.attributes.get("is_scheduled"):
        _declare_reconvergence(writer, target, function)
    for table in ("arrays", "sites"):
        for line in kernel.attributes.get(table, "").splitlines():
            writer.declare("OpString", line, section="sources")
    return bytes(writer)


def _is_plain_sum(op: Op) -> bool:
    """Drivers reassociate float sums unless told not to.

    One with a product in it stays free to become an fma, unless its terms could be taken to cancel.
    """
    if op.definition not in (ops.ADD, ops.SUBTRACT) or not op.results[0].dtype.is_float:
        return False
    terms = [value.op and value.op.definition for value in op.operands]
    may_cancel = ops.NEGATIVE in terms or (op.definition is ops.SUBTRACT and terms == [ops.MULTIPLY] * 2)
    return may_cancel or ops.MULTIPLY not in terms


def _must_stay(op: Op) -> bool:
    """NumPy rounds every float16 op, and with so few bits a fused one would differ often."""
    return _is_plain_sum(op) or (op.results[0].type is dtypes.float16 and op.definition is not ops.FMA)


class _Emitter:
    """The method for an op is named after the op, and gives the id of its result."""

    def __init__(self, writer: TypedWriter, interface: Interface, lines: LineMarker, fast_math: bool) -> None:
        self.fast_math = fast_math
        self.writer = writer
        self.interface = interface
        self.ids: dict[Value, int] = {}
        self.in_block: dict[object, int] = {}
        """Ids that stand for no value of the IR, and may be used again until the block ends."""
        self._members: dict[Value, tuple[Type, int]] = {}
        """For the word that a load of a struct's member gave, the member's own type and value."""
        self._names: Counter[str] = Counter()
        self.lines = lines
        self.block = 0
        self.functions: list[int] = []
        """The code of those that matrix instructions call."""
        self._is_gpu_tiles = "has_tiles" in interface.kernel.attributes and interface.target.kind != "software"
        # SwiftShader's search of a loop doubles at each branch that has two arms, or only the second.
        branches = sum(
            op.definition is IF and all(arm.ops for arm in op.regions) for op in interface.kernel.body.walk()
        )
        self._splits_branches = branches > _MOST_TWO_ARMED and interface.target.driver in ("swiftshader", "")

    def id(self, value: Value) -> int:
        if value not in self.ids:
            assert isinstance(value, Constant)
            self.ids[value] = self.writer.constant(value)
        return self.ids[value]

    def define(self, value: Value, id: int) -> None:
        self.ids[value] = id
        self._names[value.name] += 1
        if self._names[value.name] <= _MOST_NAMESAKES:
            self.writer.name(id, value.name)

    # Control flow

    def start(self, label: int) -> None:
        self.writer.write("code", "OpLabel", label)
        self.block = label
        self.lines.start_block()
        self.in_block.clear()

    def jump(self, label: int) -> None:
        self.writer.write("code", "OpBranch", label)

    def labels(self, count: int) -> list[int]:
        return [self.writer.new_id() for _ in range(count)]

    def region(self, region: Region) -> list[int]:
        vectors, seen = whole_vectors(region, self.interface.structs), Counter[Op]()
        for op in region.ops:
            self.lines.mark(op.location)
            if accesses := vectors.get(op):
                # It is loaded where its first load stands, and stored where its last store does.
                seen[accesses[0]] += 1
                if seen[accesses[0]] == (1 if op.results else len(accesses)):
                    self._move_vector(op, accesses)
            elif op.definition is IF:
                self._branch(op)
            elif op.definition is FOR:
                self._counted_loop(op)
            elif op.definition is WHILE:
                self._conditional_loop(op)
            else:
                self.operation(op)
        return list(map(self.id, region.yields))

    def _branch(self, op: Op) -> None:
        writer, (first, second), condition = self.writer, op.regions, self.id(op.operands[0])
        if first.ops and not (second.ops and self._splits_branches):
            values = self._selection(condition, first, second if second.ops else self.region(second), op.results)
        else:
            unset = [writer.unique("OpUndef", writer.type(result.type)) for result in op.results if first.ops]
            values = self._selection(condition, first, unset, op.results) if first.ops else self.region(first)
            opposite = writer.result("OpLogicalNot", writer.type(dtypes.bool), condition)
            values = self._selection(opposite, second, values, op.results)
        for result, value in zip(op.results, values, strict=True):
            self.define(result, value)

    def _selection(self, condition: int, arm: Region, other: Region | list[int], results: Sequence[Value]) -> list[int]:
        """`other` is the second arm, or the results' values if the first is skipped."""
        writer, (first, second, merge) = self.writer, self.labels(3)
        arms = {first: arm, second: other} if isinstance(other, Region) else {first: arm}
        incoming = [] if isinstance(other, Region) else [[(value, self.block) for value in other]]
        writer.write("code", "OpSelectionMerge", merge, "None")
        writer.write("code", "OpBranchConditional", condition, first, second if second in arms else merge)
        for label, region in arms.items():
            self.start(label)
            incoming.append([(value, self.block) for value in self.region(region)])
            self.jump(merge)
        self.start(merge)
        rows = zip(results, *incoming, strict=True)
        return [writer.result("OpPhi", writer.type(result.type), *a, *b) for result, a, b in rows]

    def _enter_loop(self, arguments: Sequence[Value], initial: Sequence[int]) -> tuple[int, int, int, list[int]]:
        """Gives the header, latch and merge labels, and where each phi waits for the value from the latch."""
        writer, entry = self.writer, self.block
        header, first, latch, merge = self.labels(4)
        self.jump(header)
        self.start(header)
        holes = []
        for argument, value in zip(arguments, initial, strict=True):
            self.define(argument, writer.result("OpPhi", writer.type(argument.type), value, entry, 0, latch))
            holes.append(len(writer.sections["code"]) - 2)
        # A schedule has unrolled what it wants unrolled. lavapipe would do more, and take seconds to make slower code.
        is_final = self.interface.target.driver == "lavapipe" and self.interface.kernel.attributes.get("is_scheduled")
        writer.write("code", "OpLoopMerge", merge, latch, "DontUnroll" if is_final else "None")
        self.jump(first)
        self.start(first)
        return header, latch, merge, holes

    def _leave_unless(self, condition: int, merge: int) -> None:
        body = self.writer.new_id()
        self.writer.write("code", "OpBranchConditional", condition, body, merge)
        self.start(body)

    def _fill(self, holes: list[int], values: list[int]) -> None:
        for hole, value in zip(holes, values, strict=True):
            self.writer.sections["code"][hole] = value

    def _counted_loop(self, op: Op) -> None:
        writer, (body,), (count, *initial) = self.writer, op.regions, op.operands
        header, latch, merge, holes = self._enter_loop(
            body.arguments, [writer.number(0, dtypes.int32), *map(self.id, initial)]
        )
        counter, *carried = map(self.id, body.arguments)

        def goes_on(counter: int) -> int:
            return writer.result("OpSLessThan", writer.type(dtypes.bool), counter, self.id(count))

        # SwiftShader runs the body once more, masked, after a test at the top fails; so test at the end if possible.
        runs_once = isinstance(count, Constant) and count.number > 0
        if not runs_once:
            self._leave_unless(goes_on(counter), merge)
        last = self.region(body)
        self.jump(latch)
        self.start(latch)
        following = writer.result("OpIAdd", writer.type(dtypes.int32), counter, writer.number(1, dtypes.int32))
        self._fill(holes, [following, *last])
        if runs_once:
            writer.write("code", "OpBranchConditional", goes_on(following), header, merge)
        else:
            self.jump(header)
        self.start(merge)
        self.ids.update(zip(op.results, last if runs_once else carried, strict=True))

    def _conditional_loop(self, op: Op) -> None:
        test, body = op.regions
        header, latch, merge, holes = self._enter_loop(test.arguments, list(map(self.id, op.operands)))
        carried = list(map(self.id, test.arguments))
        self.ids.update(zip(body.arguments, carried, strict=True))
        self._leave_unless(self.region(test)[0], merge)
        self._fill(holes, self.region(body))
        self.jump(latch)
        self.start(latch)
        self.jump(header)
        self.start(merge)
        self.ids.update(zip(op.results, carried, strict=True))

    # Arithmetic

    def operation(self, op: Op) -> None:
        definition = op.definition
        if definition in (memory_ops.ALLOCATE, memory_ops.WORDS, memory_ops.UNITS, memory_ops.MEMBER):
            return
        if definition in IMAGE_OPS:
            for result, id in zip(op.results, emit_image_op(self.interface, op, self.id), strict=True):
                self.define(result, id)
            return
        if definition in ops.KINDS:
            id = self._arithmetic(op)
            if op.results[0].type is dtypes.flex32:
                self.writer.decorate(id, "RelaxedPrecision")
            elif definition in ops.EXACT_OPS or (not self.fast_math and _must_stay(op)):
                self._keep_exact(id)
        else:
            id = getattr(self, "on_" + definition.name.removeprefix("native."))(op, *op.operands, **op.attributes)
        if op.results:
            self.define(op.results[0], id)

    def _keep_exact(self, id: int) -> None:
        is_by_mode = not self.fast_math and _has_fast_math_modes(self.interface.target)
        self.writer.decorate(id, *(("FPFastMathMode", "None") if is_by_mode else ("NoContraction",)))

    def _converted(self, op: Op, instruction: str, value: Value) -> int:
        """Mesa drops a conversion and the one that undoes it, whatever they round off, unless one must be exact."""
        id = self._result(op, instruction, self.id(value))
        if op.results[0].dtype.is_float and not self.fast_math:
            self._keep_exact(id)
        return id

    def _result(self, op: Op, instruction: str, *operands: int | str) -> int:
        return self.writer.result(instruction, self.writer.type(op.results[0].type), *operands)

    def _arithmetic(self, op: Op) -> int:
        writer, dtype, operands = self.writer, op.operands[0].dtype, list(map(self.id, op.operands))
        if op.definition in (ops.NATIVE_DIVIDE, ops.NATIVE_MODULO) and dtype.category == "int":
            word = writer.type(dtypes.BY_NAME[f"u{dtype}"])
            unsigned = [writer.result("OpBitcast", word, operand) for operand in operands]
            return self._result(
                op, "OpBitcast", writer.result(instruction_for(op.definition.name, dtypes.uint32), word, *unsigned)
            )
        target = self.interface.target
        if op.definition is ops.MULTIPLY_HIGH and target.driver == "moltenvk" and "shaderInt64" in target.features:
            # MoltenVK makes OpUMulExtended a call that it never inlines.
            long = writer.type(dtypes.uint64)
            product = writer.result("OpIMul", long, *(writer.result("OpUConvert", long, each) for each in operands))
            return self._result(
                op, "OpUConvert", writer.result("OpShiftRightLogical", long, product, writer.number(32))
            )
        if op.definition is ops.MULTIPLY_HIGH:
            halves = writer.unique("OpTypeStruct", writer.type(dtype), writer.type(dtype))
            return self._result(op, "OpCompositeExtract", writer.result("OpUMulExtended", halves, *operands), 1)
        if op.definition is ops.UNPACK_HALF:
            pair = writer.extended(
                "GLSL.std.450", "UnpackHalf2x16", writer.type(vector_type(dtypes.float32, 2)), *operands
            )
            return self._result(op, "OpCompositeExtract", pair, 0)
        instruction = instruction_for(op.definition.name, dtype) or "OpCopyObject"
        if instruction.startswith("Op"):
            return self._result(op, instruction, *operands)
        return writer.extended("GLSL.std.450", instruction, writer.type(op.results[0].type), *operands)

    def on_select(self, op: Op, *operands: Value) -> int:
        return self._result(op, "OpSelect", *map(self.id, operands))

    def on_cast(self, op: Op, value: Value, to: DType) -> int:
        source, number = value.dtype, self.writer.number
        if source.is_bool:
            return self._result(op, "OpSelect", self.id(value), number(1, to), number(0, to))
        if to.is_bool:
            return self._result(op, instruction_for("not_equal", source), self.id(value), number(0, source))
        if source.is_float != to.is_float:
            return self._converted(op, CONVERSIONS[source.category, to.category], value)
        if source.bits == to.bits:
            return self.on_bitcast(op, value, to)
        assert source.is_float, "legalization resizes integers by their words"
        return self._converted(op, "OpFConvert", value)

    def on_bitcast(self, op: Op, value: Value, to: DType) -> int:
        if (member := self._members.get(value)) and member[0] is to:
            return member[1]
        is_same = self.writer.type(value.type) == self.writer.type(op.results[0].type)
        return self._result(op, "OpCopyObject" if is_same else "OpBitcast", self.id(value))

    def on_word(self, op: Op, value: Value, index: int) -> int:
        if value.dtype.bits == 64:
            pair = self.writer.result("OpBitcast", self.writer.type(_PAIR), self.id(value))
            return self._result(op, "OpCompositeExtract", pair, index)
        if value.dtype is dtypes.float16:
            return self._result(
                op, "OpUConvert", self.writer.result("OpBitcast", self.writer.type(dtypes.uint16), self.id(value))
            )
        return self._result(op, "OpUConvert" if value.dtype.bits < 32 else "OpBitcast", self.id(value))

    def on_from_words(self, op: Op, *words: Value, to: DType) -> int:
        if to.bits == 64:
            pair = self.writer.result("OpCompositeConstruct", self.writer.type(_PAIR), *map(self.id, words))
            return self._result(op, "OpBitcast", pair)
        if to is dtypes.float16:
            return self._result(
                op, "OpBitcast", self.writer.result("OpUConvert", self.writer.type(dtypes.uint16), self.id(words[0]))
            )
        return self._result(op, "OpSConvert" if to.bits < 32 else "OpBitcast", self.id(words[0]))

    def on_vector(self, op: Op, *parts: Value) -> int:
        return self._result(op, "OpCompositeConstruct", *map(self.id, parts))

    def on_extract(self, op: Op, vector: Value, lane: int) -> int:
        return self._result(op, "OpCompositeExtract", self.id(vector), lane)

    # Loads and stores

    def _pointer(self, op: Op, vector: VectorType | None = None) -> int:
        """To what it accesses, or to the `vector` in a struct of which that is a component."""
        writer, memory, type = self.writer, memory_ops.accessed_memory(op), accessed_type(op)
        if struct := self.interface.structs.get(memory):
            space, first = ("Uniform", []) if struct.is_uniform else ("StorageBuffer", [writer.number(0)])
            pointer = writer.pointer(space, writer.type(vector or self._moved(op)))
            path = struct.path(writer, op.operands[1], self.id)[: -1 if vector else None]
            return writer.result("OpAccessChain", pointer, self.interface.arrays[memory, type], *first, *path)
        space, index = storage_class(memory), self.id(op.operands[1])
        if is_at_address(memory):
            is_coherent = any(self.interface.ordered.values()) and not self.interface.has_matrices
            block = writer.pointer(_BY_ADDRESS, self.interface.block(type, memory.dtype, True, is_coherent))
            # A pair of words becomes a pointer without 64-bit integers.
            base, pointee = (
                writer.result("OpBitcast", block, self.id(memory)),
                writer.type(accessed_pointer(op).pointee),
            )
            return writer.result("OpAccessChain", writer.pointer(_BY_ADDRESS, pointee), base, writer.number(0), index)
        if memory is self.interface.texels:
            texel, image = writer.pointer("Image", writer.type(type)), self.interface.arrays[memory, type]
            return writer.result("OpImageTexelPointer", texel, image, index, writer.number(0))
        if memory_ops.is_in_vectors(memory):
            path = self._vector_and_component(op.operands[1])[: 1 if isinstance(type, VectorType) else 2]
            return writer.result(
                "OpAccessChain", writer.type(accessed_pointer(op)), self.interface.arrays[memory, type], *path
            )
        if isinstance(type, VectorType):
            index = self._in_vectors(op.operands[1], type.width)
        member = [writer.number(0)] if space == "StorageBuffer" else []
        pointer = writer.type(accessed_pointer(op))
        return writer.result("OpAccessChain", pointer, self.interface.arrays[memory, type], *member, index)

    def _moved(self, op: Op) -> Type:
        """What an access moves. To the IR, a struct's member is a word."""
        struct = self.interface.structs.get(op.operands[0])
        type = struct.member_at(op.operands[1]).type if struct else None
        return type if isinstance(type, DType) else accessed_type(op)

    def _as_moved(self, op: Op, value: Value) -> int:
        if (type := self._moved(op)) is accessed_type(op):
            return self.id(value)
        if value.op and value.op.definition is BITCAST and value.op.operands[0].type is type:
            return self.id(value.op.operands[0])
        return self.writer.result("OpBitcast", self.writer.type(type), self.id(value))

    def _accessed(self, op: Op, instruction: str, *operands: int) -> int:
        """The result of a load or an atomic."""
        type = self.writer.type(self._moved(op))
        return self._as_accessed(op, self.writer.result(instruction, type, self._pointer(op), *operands))

    def _as_accessed(self, op: Op, found: int) -> int:
        if (type := self._moved(op)) is accessed_type(op):
            return found
        self._members[op.results[0]] = type, found
        return self._result(op, "OpBitcast", found)

    def _move_vector(self, op: Op, accesses: list[Op]) -> None:
        writer, type = self.writer, vector_type(self._moved(op).element, len(accesses))
        pointer, flags = self._pointer(op, type), self._access(op.operands[0], op.operands[0])
        if not op.results:
            parts = [self._as_moved(store, store.operands[2]) for store in accesses]
            writer.write(
                "code", "OpStore", pointer, writer.result("OpCompositeConstruct", writer.type(type), *parts), *flags
            )
            return
        vector = writer.result("OpLoad", writer.type(type), pointer, *flags)
        for position, load in enumerate(accesses):
            part = writer.result("OpCompositeExtract", writer.type(type.element), vector, position)
            self.define(load.results[0], self._as_accessed(load, part))

    def on_memory_at(self, op: Op, *words: Value, dtype: DType) -> int:
        writer, (low, high), word = self.writer, map(self.id, words), self.writer.type(dtypes.uint32)
        if self.interface.target.loads_by_address:
            # That driver loads from an address that all lanes share even if none is active, as past a test for null.
            zero = writer.result(
                "OpShiftRightLogical", word, self.interface.load_id("subgroup_lane", 0), writer.number(16)
            )
            low = writer.result("OpBitwiseOr", word, low, zero)
        return writer.result("OpCompositeConstruct", writer.type(_PAIR), low, high)

    def _vector_and_component(self, address: Value) -> list[int]:
        """Whole vectors of a constant offset are added last, where the driver can fold them and keeps no register."""
        writer, type, (base, offset) = self.writer, self.writer.type(dtypes.int32), split_address(address)
        vectors, rest = (writer.number(part, dtypes.int32) for part in divmod(offset, memory_ops.WIDE))
        if (base, rest, "vector") not in self.in_block:
            near = writer.result("OpIAdd", type, self.id(base), rest)
            self.in_block[base, rest, "vector"] = writer.result("OpShiftRightArithmetic", type, near, writer.number(2))
            self.in_block[base, rest, "component"] = writer.result("OpBitwiseAnd", type, near, writer.number(3))
        return [
            writer.result("OpIAdd", type, self.in_block[base, rest, "vector"], vectors),
            self.in_block[base, rest, "component"],
        ]

    def _in_vectors(self, address: Value, width: int) -> int:
        writer, type, bits = self.writer, self.writer.type(dtypes.int32), width.bit_length() - 1
        if self._is_gpu_tiles and self.interface.kernel.attributes.get("is_scheduled") and is_aligned(address, width):
            return self._divided(address, width)  # No address wraps, and the driver can fold what is constant.
        if self.interface.target.driver != "swiftshader" or not is_aligned(address, width):
            return writer.result("OpShiftRightLogical", type, self.id(address), writer.number(bits))
        # That driver shifts lane by lane. The mask drops what the address lost if it wrapped.
        return writer.result("OpBitwiseAnd", type, self._divided(address, width), writer.number((1 << 32 - bits) - 1))

    def _divided(self, aligned: Value, width: int) -> int:
        """Builds it anew, with one factor of each term divided."""
        writer, op = self.writer, aligned.op
        if isinstance(aligned, Constant):
            return writer.number(aligned.number // width, dtypes.int32)
        assert op
        if (aligned, width) not in self.in_block:
            a, b = op.operands if is_aligned(op.operands[1], width) else op.operands[::-1]
            first = self.id(a) if op.definition is ops.MULTIPLY else self._divided(a, width)
            instruction, type = instruction_for(op.definition.name, dtypes.int32), writer.type(dtypes.int32)
            self.in_block[aligned, width] = writer.result(instruction, type, first, self._divided(b, width))
        return self.in_block[aligned, width]

    def _access(self, memory: Value, moved: Value, alignment: int = 0, nontemporal: bool = False) -> list[int]:
        """The memory operands. A binding may start anywhere in a buffer, so only an access's own size is promised."""
        if is_at_address(memory):
            alignment = moved.dtype.itemsize
        flags = {
            "Aligned": alignment > 0,
            "Nontemporal": nontemporal and self.writer.version >= (1, 4),
            "NonPrivatePointer": self.interface.has_matrices and storage_class(memory) != "Function",
        }
        mask = self.writer.enumerant("MemoryAccess", *(name for name, is_set in flags.items() if is_set))
        size = moved.dtype.itemsize * (moved.type.width if isinstance(moved.type, VectorType) else 1)
        return [mask, min(alignment, size)] if flags["Aligned"] else [mask] if mask else []

    def on_load(self, op: Op, memory: Value, address: Value, **hints: Any) -> int:
        return self._accessed(op, "OpLoad", *self._access(memory_ops.accessed_memory(op), op.results[0], **hints))

    def on_store(self, op: Op, memory: Value, address: Value, value: Value, **hints: Any) -> None:
        access = self._access(memory_ops.accessed_memory(op), value, **hints)
        self.writer.write("code", "OpStore", self._pointer(op), self._as_moved(op, value), *access)

    on_load_wide = on_load
    on_store_wide = on_store

    # Ops in which invocations work together

    def on_id(self, op: Op, kind: str, axis: int) -> int:
        return self.interface.load_id(kind, axis)

    def on_barrier(self, op: Op) -> None:
        workgroup = self.writer.flags("Scope", "Workgroup")
        explicit = ("MakeAvailable", "MakeVisible") if self.interface.has_matrices else ()
        buffers = {
            "ImageMemory" if isinstance(x.type, ImageType) else "UniformMemory" for x in self.interface.ordered[op]
        }
        semantics = self.writer.flags("MemorySemantics", "AcquireRelease", "WorkgroupMemory", *buffers, *explicit)
        self.writer.write("code", "OpControlBarrier", workgroup, workgroup, semantics)

    def _atomic(self, op: Op, instruction: str, *operands: int) -> int:
        is_shared = storage_class(op.operands[0]) == "Workgroup"
        scope = self.writer.flags("Scope", "Workgroup") if is_shared else self.interface.device_scope()
        return self._accessed(op, instruction, scope, self.writer.flags("MemorySemantics"), *operands)

    def on_atomic(self, op: Op, memory: Value, address: Value, value: Value, kind: str) -> int:
        return self._atomic(op, instruction_for(f"atomic.{kind}", value.dtype), self._as_moved(op, value))

    def on_compare_exchange(self, op: Op, memory: Value, address: Value, expected: Value, value: Value) -> int:
        relaxed = self.writer.flags("MemorySemantics")
        return self._atomic(
            op, "OpAtomicCompareExchange", relaxed, self._as_moved(op, value), self._as_moved(op, expected)
        )

    def _subgroup(self, op: Op, instruction: str, *operands: int | str) -> int:
        return self._result(op, instruction, self.writer.flags("Scope", "Subgroup"), *operands)

    def on_subgroup_broadcast(self, op: Op, value: Value, lane: int) -> int:
        return self._subgroup(op, "OpGroupNonUniformBroadcast", self.id(value), self.writer.number(lane))

    def on_subgroup_shuffle(self, op: Op, value: Value, lane: Value) -> int:
        unsigned = self.writer.result("OpBitcast", self.writer.type(dtypes.uint32), self.id(lane))
        return self._subgroup(op, "OpGroupNonUniformShuffle", self.id(value), unsigned)

    def on_quad_swap(self, op: Op, value: Value, mask: int) -> int:
        return self._subgroup(op, "OpGroupNonUniformQuadSwap", self.id(value), self.writer.number(mask - 1))

    def on_subgroup_ballot(self, op: Op, condition: Value) -> int:
        return self._subgroup(op, "OpGroupNonUniformBallot", self.id(condition))

    def on_subgroup_reduce(self, op: Op, value: Value, combine: str) -> int:
        return self._subgroup(op, instruction_for(f"subgroup.{combine}", value.dtype), "Reduce", self.id(value))

    def on_subgroup_scan(self, op: Op, value: Value, combine: str, exclusive: bool) -> int:
        scan = "ExclusiveScan" if exclusive else "InclusiveScan"
        return self._subgroup(op, instruction_for(f"subgroup.{combine}", value.dtype), scan, self.id(value))

    # Cooperative matrices

    def _lines_at(self, memory: Value, address: Value, stride: int, by_columns: bool) -> tuple[int, list[int | str]]:
        """A pointer into shared memory, and the operands that say how a matrix lies there."""
        writer = self.writer
        type = writer.type(pointer_type("shared", memory.dtype))
        pointer = writer.result("OpAccessChain", type, self.interface.arrays[memory, memory.dtype], self.id(address))
        layout = writer.flags("CooperativeMatrixLayout", "ColumnMajorKHR" if by_columns else "RowMajorKHR")
        return pointer, [layout, writer.number(stride), *self._access(memory, moved=memory)]

    def on_matrix_fill(self, op: Op, value: Value, **shape: Any) -> int:
        return self._result(op, "OpCompositeConstruct", self.id(value))

    def on_matrix_combine(self, op: Op, a: Value, b: Value, combine: str) -> int:
        return self._result(op, instruction_for(combine, a.dtype), self.id(a), self.id(b))

    def on_matrix_load(self, op: Op, memory: Value, address: Value, stride: int, by_columns: bool, **shape: Any) -> int:
        pointer, layout = self._lines_at(memory, address, stride, by_columns)
        return self._result(op, "OpCooperativeMatrixLoadKHR", pointer, *layout)

    def on_matrix_multiply_add(self, op: Op, *matrices: Value) -> int:
        signs = [self.writer.enumerant("CooperativeMatrixOperands", *_SIGNED_MATRICES)]
        is_signed = matrices[0].dtype.category == "int"
        return self._result(op, "OpCooperativeMatrixMulAddKHR", *map(self.id, matrices), *signs * is_signed)

    def on_matrix_as_factor(self, op: Op, matrix: Value, to: DType) -> int:
        self.writer.require("CooperativeMatrixConversionsNV")
        return self._result(op, "OpFConvert", self.id(matrix))

    def on_matrix_reduce_rows(self, op: Op, matrix: Value) -> int:
        return self._result(
            op, "OpCooperativeMatrixReduceNV", self.id(matrix), "Row", self._function(op.regions[0], [])
        )

    def on_matrix_map(self, op: Op, first: Value, *others: Value) -> int:
        """What the function uses of the kernel's values is passed to it."""
        (body,) = op.regions
        regions = [body, *(region for inner in body.walk() for region in inner.regions)]
        used = (x for each in regions for values in (each.yields, *(o.operands for o in each.ops)) for x in values)
        outer = [x for x in dict.fromkeys(used) if x in self.ids and not isinstance(x, Constant)]
        function, rest = self._function(body, outer), map(self.id, (*others, *outer))
        return self._result(op, "OpCooperativeMatrixPerElementOpNV", self.id(first), function, *rest)

    def _function(self, body: Region, outer: list[Value]) -> int:
        writer, parameters, result = self.writer, [*body.arguments, *outer], self.writer.type(body.yields[0].type)
        caller = writer.sections["code"], self.ids, self.block, self.in_block
        writer.sections["code"], self.ids, self.in_block = [], {}, {}
        types = [writer.type(parameter.type) for parameter in parameters]
        function = writer.result("OpFunction", result, "None", writer.unique("OpTypeFunction", result, *types))
        for parameter, type in zip(parameters, types, strict=True):
            self.define(parameter, writer.result("OpFunctionParameter", type))
        self.start(writer.new_id())
        writer.write("code", "OpReturnValue", *self.region(body))
        writer.write("code", "OpFunctionEnd")
        self.functions += writer.sections["code"]
        writer.sections["code"], self.ids, self.block, self.in_block = caller
        return function

    def on_matrix_store(self, op: Op, memory: Value, address: Value, matrix: Value, stride: int) -> None:
        pointer, layout = self._lines_at(memory, address, stride, by_columns=False)
        self.writer.write("code", "OpCooperativeMatrixStoreKHR", pointer, self.id(matrix), *layout)

    # Loads through device addresses

    def tell_lanes_apart(self, kernel: Function) -> None:
        """Before any loop, since the driver no longer takes a value for a constant once it has left one."""
        if any(op.definition is LOAD_LANES for op in kernel.body.walk()):
            writer, own = self.writer, self.interface.load_id("subgroup_lane", 0)
            self._is_lane = [
                writer.result("OpIEqual", writer.type(dtypes.bool), own, writer.number(lane, dtypes.int32))
                for lane in range(kernel.attributes["subgroup_size"])
            ]

    def on_advance(self, op: Op, pointer: Value, count: Value, stride: int) -> int:
        distance = self._result(op, "OpSConvert" if count.type is dtypes.int32 else "OpUConvert", self.id(count))
        distance = self._result(op, "OpIMul", distance, self.writer.number(stride, dtypes.uint64))
        return self._result(op, "OpIAdd", self.id(pointer), distance)

    def on_load_lanes(self, op: Op, *pointers: Value, dtype: DType, offsets: tuple[int, ...]) -> int:
        places = [(pointers[lane % len(pointers)], offset) for lane, offset in enumerate(offsets)]
        loaded = {place: self._load_at(*place, dtype) for place in dict.fromkeys(places)}
        result = loaded[places[0]]
        for lane, place in enumerate(places):
            if place != places[0]:
                result = self._result(op, "OpSelect", self._is_lane[lane], loaded[place], result)
        return result

    def _load_at(self, pointer: Value, offset: int, dtype: DType) -> int:
        writer = self.writer
        if (pointer, dtype) not in self.in_block:
            block = writer.pointer(_BY_ADDRESS, self.interface.block(dtype, dtype, writable=False))
            self.in_block[pointer, dtype] = writer.result("OpConvertUToPtr", block, self.id(pointer))
        type, path = writer.type(dtype), (writer.number(0), writer.number(offset))
        element = writer.result(
            "OpAccessChain", writer.pointer(_BY_ADDRESS, type), self.in_block[pointer, dtype], *path
        )
        return writer.result("OpLoad", type, element, writer.enumerant("MemoryAccess", "Aligned"), dtype.itemsize)


# The execution modes that hold a driver to IEEE 754, and a subgroup's lanes together. Neither is promised unasked.


def _has_fast_math_modes(target: Target) -> bool:
    """They keep NaN and infinity in every instruction, where SignedZeroInfNanPreserve leaves out Fma, Floor and others.

    MoltenVK has one setting for a whole module, so there the older mode already covers them.
    """
    return "shaderFloatControls2" in target.features and target.driver != "moltenvk"


def _declare_float_modes(writer: TypedWriter, target: Target, function: int) -> None:
    """Call it once the code is written, when the types in use are known."""
    used = [bits for bits in _FLOATS if bits == 32 or f"Float{bits}" in writer.capabilities]
    # Some devices need one setting for both of the other widths.
    widths = tuple(_FLOATS) if len(used) > 1 else used
    wanted = [(mode, bits) for mode in ("RoundingModeRTE", "DenormPreserve") for bits in widths]
    if _has_fast_math_modes(target):
        flags = writer.flags("FPFastMathMode", *_REARRANGING)
        for bits in used:
            writer.write("modes", "OpExecutionModeId", function, "FPFastMathDefault", writer.type(_FLOATS[bits]), flags)
    else:
        wanted += [("SignedZeroInfNanPreserve", bits) for bits in used]
    for mode in wanted:
        if target.has_float_control(*mode):
            writer.write("modes", "OpExecutionMode", function, *mode)


def _declare_reconvergence(writer: TypedWriter, target: Target, function: int) -> None:
    """For a kernel that is not a schedule. A software driver runs a subgroup as one thread, and needs no mode."""
    offered = [names for feature, names in _RECONVERGENCE.items() if feature in target.features]
    if offered and target.kind != "software" and any("GroupNonUniform" in name for name in writer.capabilities):
        extension, mode = offered[0]
        writer.extensions.append(extension)
        writer.write("modes", "OpExecutionMode", function, mode)
