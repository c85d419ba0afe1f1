"""Changes to a finished module."""

from __future__ import annotations

from spvkit.spirv import binary
from spvkit.spirv.binary import Op
from spvkit.spirv.declarations import Declarations, enum_name
from spvkit.spirv.grammar import core
from spvkit.spirv.reflection import Reflection

_PROMISES = ("NonWritable", "NonReadable", "Restrict")


def allow_aliasing(data: bytes) -> bytes:
    """The same module, correct even when several of its storage buffers are bound to the same memory.

    A driver may keep what it read from a NonWritable buffer, or reorder accesses to two that are not Aliased.
    """
    module = binary.read_whole(data)
    declarations = Declarations(module)
    buffers = [variable.id for variable in Reflection(module).variables if variable.descriptor == "storage_buffer"]
    holders = _promise_holders(buffers, declarations)
    decorate, aliased = core().instructions["OpDecorate"], core().kinds["Decoration"].by_name["Aliased"]
    added = [
        Op(decorate.name, decorate.opcode, (id, aliased.value), 0)
        for id in buffers
        if "Aliased" not in declarations.decorations(id)
    ]
    ops: list[Op] = []
    for op in module.ops:
        if op.name in ("OpDecorate", "OpMemberDecorate"):
            ops += added
            added = []
            decoration = enum_name("Decoration", op.words[1 if op.name == "OpDecorate" else 2])
            if op.words[0] in holders and decoration in _PROMISES:
                continue
        ops.append(op)
    return binary.write(module.header, ops)


def _promise_holders(buffers: list[int], declarations: Declarations) -> set[int]:
    """The buffers, the types inside them, the parameters that may point at them, and the groups that decorate those."""
    holders = set(buffers)
    # A type stands before its users, so one pass from the end reaches every depth.
    for id, op in reversed(declarations.definitions.items()):
        if id in holders:
            holders.update(_types_within(op))
    pointers = {
        op.words[0]
        for op in declarations.all("OpTypePointer", "OpTypeUntypedPointerKHR")
        if enum_name("StorageClass", op.words[1]) in ("StorageBuffer", "Uniform")
    }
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
