"""Writes a module from named instructions. The grammar gives the numbers, and the capabilities that they need."""

from __future__ import annotations

import struct
from typing import Any, Literal, TypeAlias, get_args

from spvkit.spirv import grammar
from spvkit.spirv.binary import MAGIC

Section: TypeAlias = Literal["imports", "modes", "sources", "names", "annotations", "globals", "code"]
Operand: TypeAlias = int | str | bytes
"""An id or a number; the name of an enumerant, or a string; the words of a literal."""

_GRAMMAR = grammar.core()


class Writer:
    def __init__(self, version: tuple[int, int]) -> None:
        self.version = version
        self.capabilities = ["Shader"]
        self.extensions: list[str] = []
        self.sections: dict[Section, list[int]] = {name: [] for name in get_args(Section)}
        self._bound = 1
        self._unique: dict[tuple[Any, ...], int] = {}

    def new_id(self) -> int:
        self._bound += 1
        return self._bound - 1

    def write(self, section: Section, name: str, *operands: Operand) -> None:
        """Operands are in the order of the binary: the result type, the result, then the rest."""
        self.sections[section] += self.encode(name, *operands)

    def result(self, name: str, type: int, *operands: Operand) -> int:
        """An instruction of the current function that has a typed result."""
        result = self.new_id()
        self.write("code", name, type, result, *operands)
        return result

    def unique(self, name: str, *operands: Operand, section: Section = "globals") -> int:
        """The id of a type, constant or import, which is declared on first use."""
        key = name, operands
        if key not in self._unique:
            self._unique[key] = self.declare(name, *operands, section=section)
        return self._unique[key]

    def declare(self, name: str, *operands: Operand, section: Section = "globals") -> int:
        result = self.new_id()
        position = _GRAMMAR.instructions[name].operands[0].kind == "IdResultType"
        self.write(section, name, *operands[:position], result, *operands[position:])
        return result

    def extended(self, instruction_set: str, name: str, type: int, *operands: int) -> int:
        imported = self.unique("OpExtInstImport", instruction_set, section="imports")
        opcode = grammar.extended(instruction_set).instructions[name].opcode
        return self.result("OpExtInst", type, imported, opcode, *operands)

    def encode(self, name: str, *operands: Operand) -> list[int]:
        instruction = _GRAMMAR.instructions[name]
        if instruction.capabilities:
            self._require(instruction.capabilities)
        words: list[Any] = list(operands)
        if not all(type(operand) is int for operand in operands):
            words = self._words(instruction, operands)
        return [(len(words) + 1) << 16 | instruction.opcode, *words]

    def _words(self, instruction: grammar.Instruction, operands: tuple[Operand, ...]) -> list[int]:
        words: list[int] = []
        expected = list(instruction.operands)
        for operand in operands:
            kind = (expected[0] if expected[0].quantifier == "*" else expected.pop(0)).kind
            if isinstance(operand, str) and kind == "LiteralString":
                operand = operand.encode(errors="replace") + b"\0"
            if isinstance(operand, bytes):
                words += struct.unpack(f"<{(len(operand) + 3) // 4}I", operand + bytes(-len(operand) % 4))
            elif isinstance(operand, str):
                enumerant = _GRAMMAR.kinds[kind].by_name[operand]
                words.append(enumerant.value)
                expected[:0] = enumerant.parameters
                if enumerant.capabilities and kind != "Capability":
                    self._require(enumerant.capabilities)
            else:
                words.append(operand)
        return words

    def enumerant(self, kind: str, *names: str) -> int:
        """The value of an enumerant, or of several flags, for the operands that take it as a constant's id."""
        return sum(_GRAMMAR.kinds[kind].by_name[name].value for name in names)

    def _require(self, any_of: tuple[str, ...]) -> None:
        if not any(capability in self.capabilities for capability in any_of):
            self.require(next(capability for capability in any_of if capability != "Kernel"))

    def require(self, capability: str) -> None:
        """Declares it, with its extension if this version needs one."""
        if capability not in self.capabilities:
            self.capabilities.append(capability)
            enumerant = _GRAMMAR.kinds["Capability"].by_name[capability]
            is_core = enumerant.version is not None and enumerant.version <= self.version
            if not is_core and enumerant.extensions and enumerant.extensions[0] not in self.extensions:
                self.extensions.append(enumerant.extensions[0])

    def __bytes__(self) -> bytes:
        major, minor = self.version
        words = [MAGIC, major << 16 | minor << 8, 0, self._bound, 0]
        for capability in self.capabilities:
            words += self.encode("OpCapability", capability)
        for extension in self.extensions:
            words += self.encode("OpExtension", extension)
        for section in self.sections.values():
            words += section
        return struct.pack(f"<{len(words)}I", *words)
