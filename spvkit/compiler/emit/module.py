"""Emits a kernel: the entry point, and regions as SPIR-V's structured blocks."""

from __future__ import annotations

from collections.abc import Sequence

from spvkit.base import dtypes
from spvkit.base.target import Target
from spvkit.compiler.emit.addresses import AddressEmitter
from spvkit.compiler.emit.interface import Interface
from spvkit.compiler.emit.lines import LineMarker
from spvkit.compiler.emit.matrices import MatrixEmitter
from spvkit.compiler.emit.modes import declare_float_modes, declare_reconvergence
from spvkit.compiler.emit.types import TypedWriter
from spvkit.compiler.options import Options
from spvkit.ir.control_ops import FOR, IF, WHILE
from spvkit.ir.core import Constant, Function, Op, Region, Value

_MOST_TWO_ARMED = 8


def emit(kernel: Function, target: Target, options: Options) -> bytes:
    writer = TypedWriter(target.spirv_version)
    interface = Interface(writer, kernel, target)
    emitter = _BlockEmitter(writer, interface, LineMarker(writer, kernel, options), options.fast_math)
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
    addressing = "PhysicalStorageBuffer64" if "PhysicalStorageBufferAddresses" in writer.capabilities else "Logical"
    writer.write("modes", "OpMemoryModel", addressing, "Vulkan" if interface.has_matrices else "GLSL450")
    writer.write("modes", "OpEntryPoint", "GLCompute", function, kernel.name, *interface.variables)
    writer.write("modes", "OpExecutionMode", function, "LocalSize", *kernel.attributes["workgroup_size"])
    if not options.fast_math:
        declare_float_modes(writer, target, function)
    if not kernel.attributes.get("is_scheduled"):
        declare_reconvergence(writer, target, function)
    for table in ("arrays", "sites"):
        for line in kernel.attributes.get(table, "").splitlines():
            writer.declare("OpString", line, section="sources")
    return bytes(writer)


class _BlockEmitter(MatrixEmitter, AddressEmitter):
    block = 0

    def __init__(self, writer: TypedWriter, interface: Interface, lines: LineMarker, fast_math: bool) -> None:
        super().__init__(writer, interface, fast_math)
        self.lines = lines
        # SwiftShader's search of a loop doubles at each branch that has two arms, or only the second.
        branches = sum(
            op.definition is IF and all(arm.ops for arm in op.regions) for op in interface.kernel.body.walk()
        )
        self._splits_branches = branches > _MOST_TWO_ARMED and interface.target.driver in ("swiftshader", "")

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
        for op in region.ops:
            self.lines.mark(op.location)
            if op.definition is IF:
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
        turn, *carried = map(self.id, body.arguments)

        def goes_on(turn: int) -> int:
            return writer.result("OpSLessThan", writer.type(dtypes.bool), turn, self.id(count))

        # SwiftShader runs the body once more, masked, after a test at the top fails; so test at the end if possible.
        runs_once = isinstance(count, Constant) and count.number > 0
        if not runs_once:
            self._leave_unless(goes_on(turn), merge)
        last = self.region(body)
        self.jump(latch)
        self.start(latch)
        following = writer.result("OpIAdd", writer.type(dtypes.int32), turn, writer.number(1, dtypes.int32))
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
