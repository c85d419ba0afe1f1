"""Ops on buffers, shared arrays and local arrays.

An address counts elements of the flat memory. The trailing `bounds` of an access are pairs of an index and its
extent: unless every index is in 0 <= index < extent, a read gives zero and a write is dropped. That is a fault
too, unless the access is `masked`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from spvkit.base import dtypes
from spvkit.base.dtypes import DType
from spvkit.ir.core import Attributes, Function, Op, Region, Value
from spvkit.ir.image_ops import TEXEL_ACCESSES
from spvkit.ir.opdef import Effect, OpDef, require
from spvkit.ir.report_ops import ASSERT, literal
from spvkit.ir.types import SPACES, MemoryType, Type, VectorType, memory_type, vector_type

ATOMIC_KINDS = ("add", "minimum", "maximum", "bitwise_and", "bitwise_or", "bitwise_xor", "exchange")
FLOAT_ATOMIC_KINDS = ("add", "minimum", "maximum", "exchange")
WIDE = 4
"""The elements in a wide access, whose address is a multiple of it."""
HINTS = {"alignment": int, "nontemporal": bool}
"""Of a load or store: the bytes to which its source aligned it, and whether it is unlikely to be repeated soon."""


_MASKED = {"masked": bool}


def _element(types: Sequence[Type], values: int) -> DType:
    bounds = types[2 + values :]
    require(isinstance(types[0], MemoryType) and types[0].space in SPACES, "needs memory as its first operand")
    require(types[1] in (dtypes.int32, dtypes.int64), "needs an int32 address, or an int64 one into pages")
    require(len(bounds) % 2 == 0 and all(type is dtypes.int32 for type in bounds), "needs pairs of int32 bounds")
    return types[0].element


def _allocate_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    require(attributes["space"] in ("shared", "local"), "needs the space shared or local")
    require(attributes["length"] > 0, "needs a positive length")
    return (memory_type(attributes["space"], attributes["dtype"], attributes["length"]),)


def _load_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    return (_element(types, 0),)


def _load_wide_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    return (vector_type(_element(types, 0), WIDE),)


def _store_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    require(types[2] is _element(types, 1), "needs a value of the memory's element type")
    return ()


def _store_wide_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    value = types[2]
    require(isinstance(value, VectorType) and value is vector_type(_element(types, 1), WIDE), "needs a full vector")
    return ()


def _atomic_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    require(attributes["kind"] in ATOMIC_KINDS, f"needs one of the kinds {', '.join(ATOMIC_KINDS)}")
    require(types[2] is _element(types, 1), "needs a value of the memory's element type")
    element = types[2].element
    takes = element.is_integer or (element.is_float and attributes["kind"] in FLOAT_ATOMIC_KINDS)
    require(takes, f"{attributes['kind']} does not take {element}")
    return (element,)


def _compare_exchange_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    element = _element(types, 2)
    require(types[2] is element and types[3] is element, "needs values of the memory's element type")
    require(not element.is_bool, "does not take bool")
    return (element,)


def _words_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    require(isinstance(types[0], MemoryType) and types[0].space == "buffer", "needs a buffer")
    return (memory_type("buffer", attributes.get("dtype", dtypes.uint32)),)


def _memory_at_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    require(all(type is dtypes.uint32 for type in types), "needs the two words of an address")
    return (memory_type("buffer", attributes["dtype"]),)


def _member_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    require(types and list(types) == [dtypes.int32] * len(attributes["strides"]), "needs an int32 for each stride")
    return (dtypes.int32,)


def _member(*indices: Any, word: int, strides: tuple[int, ...]) -> Any:
    return sum((index * np.int32(stride) for index, stride in zip(indices, strides, strict=True)), np.int32(word))


def _advance_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    is_count = types[1] in (dtypes.int32, dtypes.uint32)
    require(types[0] is dtypes.uint64 and is_count, "needs a uint64 pointer and a 32-bit count")
    return (dtypes.uint64,)


def _lanes_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    require(all(type is dtypes.uint64 for type in types), "needs uint64 pointers")
    require(len(types) in (1, len(attributes["offsets"])), "needs one pointer, or one for each offset")
    return (attributes["dtype"],)


_ARRAY = {"space": str, "dtype": DType, "length": int}

ALLOCATE = OpDef("allocate", (), _allocate_rule, _ARRAY, effect=Effect.READ, hints={"in_vectors": bool})
"""Its contents start undefined. With the hint it is an array of vectors, which takes wide accesses."""
LOAD = OpDef("load", ("memory", "address", "*bounds"), _load_rule, effect=Effect.READ, hints=HINTS | _MASKED)
STORE = OpDef(
    "store", ("memory", "address", "value", "*bounds"), _store_rule, effect=Effect.WRITE, hints=HINTS | _MASKED
)
LOAD_WIDE = OpDef("load_wide", ("memory", "address"), _load_wide_rule, effect=Effect.READ, hints=HINTS)
STORE_WIDE = OpDef("store_wide", ("memory", "address", "value"), _store_wide_rule, effect=Effect.WRITE, hints=HINTS)
ATOMIC = OpDef(
    "atomic", ("memory", "address", "value", "*bounds"), _atomic_rule, {"kind": str}, effect=Effect.WRITE, hints=_MASKED
)
"""Combines the value into memory by the scalar op that `kind` names, and gives the old value."""
COMPARE_EXCHANGE = OpDef(
    "compare_exchange",
    ("memory", "address", "expected", "value", "*bounds"),
    _compare_exchange_rule,
    effect=Effect.WRITE,
    hints=_MASKED,
)
"""Atomically stores the value if memory has the bits of `expected`, and gives the old value."""
WORDS = OpDef("words", ("buffer",), _words_rule)
"""The same buffer, seen as 32-bit words."""
UNITS = OpDef("units", ("buffer",), _words_rule, {"dtype": DType})
"""The same buffer, seen as unsigned integers of its elements' size."""
MEMORY_AT = OpDef("memory_at", ("low", "high"), _memory_at_rule, {"dtype": DType})
"""The buffer that starts at a device address."""
MEMBER = OpDef("member", ("*indices",), _member_rule, {"word": int, "strides": tuple}, numpy=_member)
"""The address of a word in an array of structs. The indices are those of the arrays around it, outermost first."""
ADVANCE = OpDef("advance", ("pointer", "count"), _advance_rule, {"stride": int})
"""The device address that is `count` times `stride` bytes further."""
LOAD_LANES = OpDef("load_lanes", ("*pointers",), _lanes_rule, {"dtype": DType, "offsets": tuple}, effect=Effect.READ)
"""Each lane's element at its offset from its pointer, or from the only one. All lanes hold the same pointers."""

ACCESSES = (LOAD, STORE, LOAD_WIDE, STORE_WIDE, ATOMIC, COMPARE_EXCHANGE)
ALL_ACCESSES = frozenset((*ACCESSES, *TEXEL_ACCESSES))
"""Those of images too, which have bounds but no address."""


def split_bounds(definition: OpDef, operands: Sequence[Value]) -> tuple[Sequence[Value], Sequence[Value]]:
    """An access's own operands, and its bounds."""
    fixed = sum(name[0] != "*" for name in definition.operands)
    return operands[:fixed], operands[fixed:]


def has_bounds(op: Op) -> bool:
    return op.definition in ALL_ACCESSES and bool(split_bounds(op.definition, op.operands)[1])


def may_fault(op: Op) -> bool:
    return op.definition is ASSERT or (has_bounds(op) and not op.attributes.get("masked"))


def accessed_memory(op: Op) -> Value:
    """The parameter or allocation that an access goes to."""
    memory = op.operands[0]
    return memory.op.operands[0] if memory.op and memory.op.definition in (WORDS, UNITS) else memory


def is_at_address(memory: Value) -> bool:
    return memory.op is not None and memory.op.definition is MEMORY_AT


def is_member(address: Value) -> bool:
    return address.op is not None and address.op.definition is MEMBER


def follows_addresses(function: Function) -> bool:
    return any(op.definition is MEMORY_AT for op in function.body.walk())


def bad_index_text(op: Op, axis: int) -> str:
    """The template that reports a bad index of an access, given the index and its extent."""
    name = literal(accessed_memory(op).name) or "an array"
    along = f" along axis {axis}" if len(split_bounds(op.definition, op.operands)[1]) > 2 else ""
    action = "write to" if op.definition.effect is Effect.WRITE else "read of"
    return f"bad index {{}} in a {action} {name}, whose length{along} is {{}}"


def is_in_vectors(memory: Value) -> bool:
    return bool(memory.op and memory.op.attributes.get("in_vectors"))


def written_memory(function: Function) -> set[Value]:
    accesses = (op for op in function.body.walk() if op.definition in ALL_ACCESSES)
    return {accessed_memory(op) for op in accesses if op.definition.effect is Effect.WRITE}
