"""Splits the words of one instruction into operands, as the grammar says."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import NamedTuple, TypeAlias

from spvkit.spirv.grammar import Enumerant, Grammar, Operand, OperandKind, core

Words: TypeAlias = tuple[int, ...]

RAW = "Raw"
"""The kind of words that stand where the grammar has an operand but cannot explain it, and of all after them."""
SURPLUS = "Surplus"
"""The kind of words after the last operand that the grammar has."""
UNEXPLAINED = (RAW, SURPLUS)
ID_KINDS = frozenset(("IdResultType", "IdRef", "IdScope", "IdMemorySemantics"))
"""The kinds that refer to an id; IdResult defines one."""
NUMBER = "LiteralContextDependentNumber"
EXTENDED = ("OpExtInst", "OpExtInstWithForwardRefsKHR")
_ANY = 0xFFFF


class Field(NamedTuple):
    kind: str
    words: Words


Fields: TypeAlias = tuple[Field, ...]


class MissingOperandError(Exception):
    """The words end before the grammar does. The reader turns this into damage, so it goes no further."""


class Shape(NamedTuple):
    """What can be told of an instruction from its opcode alone."""

    name: str
    required: int
    """Every required operand takes at least a word."""
    plain: int
    """Up to this many words, each is one whole operand and the count alone proves the instruction complete."""
    ids: int
    """Up to this many words, each is an id. The words after them are the instruction's tail."""
    result: int | None
    """Where the result id stands; a result type, if any, comes before it."""


@cache
def shape(opcode: int) -> Shape:
    grammar = core()
    if opcode not in grammar.by_opcode:
        return Shape("", 0, _ANY, 0, None)
    instruction = grammar.by_opcode[opcode]
    kinds = [operand.kind for operand in instruction.operands]
    required = sum(not operand.quantifier for operand in instruction.operands)
    plain = next((at for at, kind in enumerate(kinds) if not _is_one_word(grammar.kinds[kind])), _ANY)
    most = _ANY if kinds and instruction.operands[-1].quantifier == "*" else len(kinds)
    ids = next((at for at, kind in enumerate(kinds) if grammar.kinds[kind].category != "Id"), most)
    return Shape(instruction.name, required, plain, ids, kinds.index("IdResult") if "IdResult" in kinds else None)


def _is_one_word(kind: OperandKind) -> bool:
    if kind.category == "Literal":
        return kind.name in ("LiteralInteger", "LiteralFloat", "LiteralExtInstInteger")
    return kind.category != "Composite" and not kind.has_parameters


def string_bytes(words: Sequence[int]) -> bytes:
    """The string that starts the words. Its first byte is a word's lowest, whatever the file's byte order."""
    return struct.pack(f"<{len(words)}I", *words).partition(b"\0")[0]


def string(words: Sequence[int]) -> str:
    return string_bytes(words).decode(errors="replace")


def enumerants(kind: OperandKind, word: int) -> list[Enumerant] | None:
    """The enumerant, or those of a mask from its lowest bit up; None when the grammar lacks any."""
    is_mask = kind.category == "BitEnum" and word
    values = [1 << bit for bit in range(word.bit_length()) if word >> bit & 1] if is_mask else [word]
    return [kind.by_value[value] for value in values] if all(value in kind.by_value for value in values) else None


def decode_tail(opcode: int, tail: Words, selector_words: int = 1) -> Fields:
    """The operands after a core instruction's leading ids. `selector_words` is the width of an OpSwitch's cases."""
    return (_remembered_tail if len(tail) <= 8 else _decode_tail)(opcode, tail, selector_words)


def _decode_tail(opcode: int, tail: Words, selector_words: int) -> Fields:
    grammar = core()
    known = grammar.by_opcode.get(opcode)
    return decode(known.operands[shape(opcode).ids :] if known else (), tail, grammar, selector_words)


# Short tails, such as `Aligned 4`, come up thousands of times in a module.
_remembered_tail = lru_cache(maxsize=8192)(_decode_tail)


def decode(operands: Sequence[Operand], words: Words, grammar: Grammar, selector_words: int = 1) -> Fields:
    fields: list[Field] = []
    pending = list(reversed(operands))
    at = 0
    while pending and at < len(words):
        operand = pending.pop()
        if operand.quantifier == "*":
            pending.append(operand)
        name, width = operand.kind, 1
        if name == "PairLiteralIntegerIdRef":
            name, width = NUMBER, selector_words
            pending.append(Operand("IdRef"))
        elif name == NUMBER:
            width = len(words) - at
        elif name == "LiteralString":
            width = len(string_bytes(words[at:])) // 4 + 1
        elif name not in ID_KINDS:
            kind = grammar.kinds[name]
            if kind.bases:
                pending += map(Operand, reversed(kind.bases))
                continue
            following = _operands_after(kind, words[at], nested=name == "LiteralSpecConstantOpInteger" and at > 0)
            if following is None:
                return *fields, Field(RAW, words[at:])
            pending += reversed(following)
        if at + width > len(words):
            raise MissingOperandError("a string has no end" if name == "LiteralString" else "a number is cut short")
        fields.append(Field(name, words[at : at + width]))
        at += width
    for operand in reversed(pending):
        if not operand.quantifier:
            raise MissingOperandError("an operand is missing")
    if at < len(words):
        fields.append(Field(SURPLUS, words[at:]))
    return tuple(fields)


def _operands_after(kind: OperandKind, word: int, nested: bool) -> Sequence[Operand] | None:
    """The operands that a word brings with it; None when its meaning, and so theirs, is unknown."""
    if kind.name == "LiteralSpecConstantOpInteger":
        known = None if nested else core().by_opcode.get(word)
        return known.operands[2:] if known and shape(word).result == 1 else None
    if not kind.category.endswith("Enum"):
        return ()
    found = enumerants(kind, word)
    return None if found is None else [parameter for enumerant in found for parameter in enumerant.parameters]
