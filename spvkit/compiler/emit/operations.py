"""Emits arithmetic, loads and stores."""

from __future__ import annotations

from collections import Counter
from typing import Any

from spvkit.base import dtypes
from spvkit.base.dtypes import DType
from spvkit.compiler.emit.instructions import CONVERSIONS, instruction_for
from spvkit.compiler.emit.interface import Interface, accessed_pointer, accessed_type, storage_class
from spvkit.compiler.emit.modes import has_fast_math_modes
from spvkit.compiler.emit.types import TypedWriter
from spvkit.compiler.widen import is_aligned
from spvkit.ir import memory_ops
from spvkit.ir import scalar_ops as ops
from spvkit.ir.core import Constant, Op, Value
from spvkit.ir.types import VectorType, vector_type

_PAIR = vector_type(dtypes.uint32, 2)
_MOST_NAMESAKES = 100
"""SPIRV-Tools takes quadratic time to tell apart the ids of one name."""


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


class OperationEmitter:
    """The method for an op is named after the op, and gives the id of its result."""

    def __init__(self, writer: TypedWriter, interface: Interface, fast_math: bool) -> None:
        self.fast_math = fast_math
        self.writer = writer
        self.interface = interface
        self.ids: dict[Value, int] = {}
        self.in_block: dict[object, int] = {}
        """Ids that stand for no value of the IR, and may be used again until the block ends."""
        self._names: Counter[str] = Counter()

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

    def operation(self, op: Op) -> None:
        definition = op.definition
        if definition in (memory_ops.ALLOCATE, memory_ops.WORDS, memory_ops.UNITS):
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
        is_by_mode = not self.fast_math and has_fast_math_modes(self.interface.target)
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

    def _pointer(self, op: Op) -> int:
        writer, memory, type = self.writer, memory_ops.accessed_memory(op), accessed_type(op)
        space, index = storage_class(memory), self.id(op.operands[1])
        if memory is self.interface.texels:
            texel, image = writer.pointer("Image", writer.type(type)), self.interface.arrays[memory, type]
            return writer.result("OpImageTexelPointer", texel, image, index, writer.number(0))
        if isinstance(type, VectorType):
            index = self._in_packs(op.operands[1], type.width)
        member = [writer.number(0)] if space == "StorageBuffer" else []
        pointer = writer.type(accessed_pointer(op))
        return writer.result("OpAccessChain", pointer, self.interface.arrays[memory, type], *member, index)

    def _in_packs(self, address: Value, width: int) -> int:
        writer, type, bits = self.writer, self.writer.type(dtypes.int32), width.bit_length() - 1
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
        flags = {
            "Aligned": alignment > 0,
            "Nontemporal": nontemporal and self.writer.version >= (1, 4),
            "NonPrivatePointer": self.interface.has_matrices and storage_class(memory) != "Function",
        }
        mask = self.writer.enumerant("MemoryAccess", *(name for name, is_set in flags.items() if is_set))
        size = moved.dtype.itemsize * (moved.type.width if isinstance(moved.type, VectorType) else 1)
        return [mask, min(alignment, size)] if flags["Aligned"] else [mask] if mask else []

    def on_load(self, op: Op, memory: Value, address: Value, **hints: Any) -> int:
        return self._result(op, "OpLoad", self._pointer(op), *self._access(memory, op.results[0], **hints))

    def on_store(self, op: Op, memory: Value, address: Value, value: Value, **hints: Any) -> None:
        self.writer.write("code", "OpStore", self._pointer(op), self.id(value), *self._access(memory, value, **hints))

    on_load_wide = on_load
    on_store_wide = on_store
