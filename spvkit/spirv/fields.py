"""Operands whose meaning depends on the rest of the module: extended instructions and typed literals."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property

from spvkit.spirv.binary import Op
from spvkit.spirv.declarations import Declarations
from spvkit.spirv.grammar import Grammar, core, find_extended
from spvkit.spirv.operands import EXTENDED, RAW, Field, Fields, MissingOperandError, decode, decode_tail, shape
from spvkit.spirv.scalars import Scalar, scalar_type


class FieldReader:
    """Never fails: words that don't fit what the module says of them come back unexplained."""

    def __init__(self, declarations: Declarations) -> None:
        self._declarations = declarations
        self._sets = {id: find_extended(name) for id, name in declarations.imports.items()}

    def tail(self, op: Op) -> Fields:
        """The operands after the leading ids."""
        words = op.words[shape(op.opcode).ids :]
        if op.name in EXTENDED:
            return self._extended(op)
        if op.name != "OpSwitch" or not words:
            return decode_tail(op.opcode, words)
        scalar = self.literal_type(op)
        if scalar and len(words) % (scalar.words + 1) == 0:
            return decode_tail(op.opcode, words, scalar.words)
        return (Field(RAW, words),)

    def grammar(self, op: Op) -> Grammar:
        """The one that has the kinds of this instruction's fields."""
        return (self._sets.get(op.words[2]) if op.name in EXTENDED else None) or core()

    def extended_name(self, op: Op) -> str | None:
        grammar = self._sets.get(op.words[2]) if op.name in EXTENDED else None
        return grammar.by_opcode[op.words[3]].name if grammar and op.words[3] in grammar.by_opcode else None

    def literal_type(self, op: Op) -> Scalar | None:
        """The type of a constant's value, or of a switch's cases."""
        type_id = self._value_types.get(op.words[0], 0) if op.name == "OpSwitch" else op.words[0]
        return scalar_type(self._declarations.definitions.get(type_id))

    @cached_property
    def _value_types(self) -> dict[int, int]:
        bodies = (function.ops for function in self._declarations.functions.values())
        scopes = (self._declarations.definitions.values(), *bodies)
        return {op.words[1]: op.words[0] for ops in scopes for op in ops if shape(op.opcode).result == 1}

    def _extended(self, op: Op) -> Fields:
        number, operands = Field("LiteralExtInstInteger", op.words[3:4]), op.words[4:]
        if self.extended_name(op):
            grammar = self.grammar(op)
            with suppress(MissingOperandError):
                return number, *decode(grammar.by_opcode[op.words[3]].operands, operands, grammar)
        elif self._declarations.imports.get(op.words[2], "").startswith("NonSemantic."):
            # Whatever such an instruction means, all its operands are ids.
            return number, *(Field("IdRef", (word,)) for word in operands)
        return (Field(RAW, op.words[3:]),)
