"""Readable names for ids, in the manner that spirv-dis has made familiar: %float, %v4float, %uint_0."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Container

from spvkit.spirv.binary import Op
from spvkit.spirv.declarations import Declarations, builtin, enum_name
from spvkit.spirv.scalars import scalar_type

_LONGEST = 80
_C_NAMES = {"int8": "char", "int16": "short", "int32": "int", "int64": "long"}
_C_NAMES |= {f"u{name}": f"u{c_name}" for name, c_name in _C_NAMES.items()}
_C_NAMES |= {"float16": "half", "float32": "float", "float64": "double"}


def friendly_names(declarations: Declarations, keep_numeric: Container[int]) -> dict[int, str]:
    """Every name is unique and none is a number, so the text assembles to the same module."""
    names: dict[int, str] = {}
    taken: set[str] = set()
    repeats: Counter[str] = Counter()

    def give(id: int, wish: str | None) -> None:
        if not wish or id in names or id in keep_numeric:
            return
        name = stem = re.sub(r"^(?=\d)|\W", "_", wish[:_LONGEST], flags=re.ASCII)
        while name in taken:
            name = f"{stem}_{repeats[stem]}"
            repeats[stem] += 1
        names[id] = name
        taken.add(name)

    for id, name in declarations.names.items():
        give(id, name)
    for id, op in declarations.definitions.items():
        role = builtin(declarations.decorations(id))
        give(id, f"gl_{role}" if role else _from_definition(op, declarations, names))
    return names


def _from_definition(op: Op, declarations: Declarations, names: dict[int, str]) -> str | None:
    def operand(at: int) -> str:
        return names.get(op.words[at]) or str(op.words[at])

    if scalar := scalar_type(op):
        return _C_NAMES.get(scalar.name, scalar.name)
    match op.name:
        case "OpTypeVoid":
            return "void"
        case "OpTypeVector":
            return f"v{op.words[2]}{operand(1)}"
        case "OpTypeMatrix":
            return f"mat{op.words[2]}{operand(1)}"
        case "OpTypeArray":
            return f"_arr_{operand(1)}_{operand(2)}"
        case "OpTypeRuntimeArray":
            return f"_runtimearr_{operand(1)}"
        case "OpTypePointer":
            return f"_ptr_{enum_name('StorageClass', op.words[1])}_{operand(2)}"
        case "OpTypeStruct":
            return f"_struct_{op.words[0]}"
        case "OpConstantTrue":
            return "true"
        case "OpConstantFalse":
            return "false"
        case "OpConstant" if scalar := scalar_type(declarations.definitions.get(op.words[0])):
            literal = scalar.text(op.words[2:])
            return literal and f"{operand(0)}_{literal.replace('-', 'n')}"
    return None
