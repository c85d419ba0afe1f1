"""Tells a module that is newer than the grammar from one that is wrong."""

from __future__ import annotations

from functools import cache

from spvkit.spirv.binary import Binary, Op
from spvkit.spirv.environments import NEWEST_VERSION
from spvkit.spirv.grammar import core, find_extended
from spvkit.spirv.operands import EXTENDED, UNEXPLAINED, decode_tail, shape, string
from spvkit.spirv.text import printable


def first_unknown(module: Binary) -> str | None:
    """What the module announces that the grammar lacks.

    Anything new must be announced by a version, an extension or a capability. An unknown opcode without one is
    plain damage. The list of source languages is the exception: it grows unannounced.
    """
    if module.header.version > NEWEST_VERSION:
        return "SPIR-V {}.{}".format(*module.header.version)
    kinds = core().kinds
    for op in module.ops:
        if op.name == "OpCapability" and op.words[0] not in kinds["Capability"].by_value:
            extensions = [name for name in _extensions(module) if name not in _known_extensions()]
            return f"capability {op.words[0]}" + (f" ({', '.join(extensions)})" if extensions else "")
        if op.name == "OpSource" and op.words[0] not in kinds["SourceLanguage"].by_value:
            return f"source language {op.words[0]}"
        if op.name == "OpExtInstImport":
            name = string(op.words[1:])
            if not name.startswith("NonSemantic.") and find_extended(name) is None:
                return f"the instruction set {printable(name)}"
    if any(map(_has_unknown_words, module.ops)):
        return next((name for name in _extensions(module) if name not in _known_extensions()), None)
    return None


def _has_unknown_words(op: Op) -> bool:
    if op.name in ("OpSwitch", *EXTENDED):
        return False
    return not op.name or any(
        kind in UNEXPLAINED for kind, _ in decode_tail(op.opcode, op.words[shape(op.opcode).ids :])
    )


def _extensions(module: Binary) -> list[str]:
    return [printable(string(op.words)) for op in module.ops if op.name == "OpExtension"]


@cache
def _known_extensions() -> set[str]:
    grammar = core()
    enumerants = [enumerant for kind in grammar.kinds.values() for enumerant in kind.by_value.values()]
    known = {name for enumerant in enumerants for name in enumerant.extensions}
    return known.union(*(instruction.extensions for instruction in grammar.by_opcode.values()))
