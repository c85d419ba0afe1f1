"""A module's instructions, indexed by what they declare."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple, TypeAlias

from spvkit.spirv.binary import Binary, Op
from spvkit.spirv.grammar import core
from spvkit.spirv.operands import Words, shape, string

Decorations: TypeAlias = dict[str, Words]
"""The parameters of each decoration, by its name."""

VARIABLES = ("OpVariable", "OpUntypedVariableKHR")
DECORATE = ("OpDecorate", "OpDecorateId", "OpDecorateString")
MEMBER_DECORATE = ("OpMemberDecorate", "OpMemberDecorateString")


class Function(NamedTuple):
    id: int
    ops: list[Op]


class Declarations:
    """Holds for invalid modules too: an id may be missing from any of these tables, or be of the wrong sort."""

    def __init__(self, binary: Binary) -> None:
        self.definitions: dict[int, Op] = {}
        """Module-scope results in the order of the file; the first definition of an id stands."""
        self.functions: dict[int, Function] = {}
        self._by_name: defaultdict[str, list[Op]] = defaultdict(list)
        self._split(binary.ops)
        self.names = {op.words[0]: string(op.words[1:]) for op in self.all("OpName")}
        self.member_names = {(op.words[0], op.words[1]): string(op.words[2:]) for op in self.all("OpMemberName")}
        self.strings = {op.words[0]: string(op.words[1:]) for op in self.all("OpString")}
        self.imports = {op.words[0]: string(op.words[1:]) for op in self.all("OpExtInstImport")}
        self._decorations: defaultdict[tuple[int, int | None], Decorations] = defaultdict(dict)
        self._collect_decorations()

    def all(self, *names: str) -> list[Op]:
        """The module-scope instructions of these names."""
        return [op for name in names for op in self._by_name.get(name, ())]

    def decorations(self, id: int, member: int | None = None) -> Decorations:
        return self._decorations.get((id, member), {})

    def _split(self, ops: list[Op]) -> None:
        body: list[Op] | None = None
        for op in ops:
            if op.name in ("OpFunction", "OpGraphARM"):
                body = []
                self.functions[op.words[1]] = Function(op.words[1], body)
            if body is None:
                self._by_name[op.name].append(op)
                if (result := shape(op.opcode).result) is not None:
                    self.definitions.setdefault(op.words[result], op)
            else:
                body.append(op)
                if op.name in ("OpFunctionEnd", "OpGraphEndARM"):
                    body = None

    def _collect_decorations(self) -> None:
        known, table = core().kinds["Decoration"].by_value, self._decorations
        for op in self.all(*DECORATE):
            if op.words[1] in known:
                table[op.words[0], None][known[op.words[1]].name] = op.words[2:]
        for op in self.all(*MEMBER_DECORATE):
            if op.words[2] in known:
                table[op.words[0], op.words[1]][known[op.words[2]].name] = op.words[3:]
        for op in self.all("OpGroupDecorate"):
            for target in op.words[1:]:
                table[target, None].update(self.decorations(op.words[0]))
        for op in self.all("OpGroupMemberDecorate"):
            for target, member in zip(op.words[1::2], op.words[2::2], strict=True):
                table[target, member].update(self.decorations(op.words[0]))


def parameter(decorations: Decorations, name: str) -> int | None:
    """The number that a decoration such as Binding carries, if the decoration is there."""
    return decorations[name][0] if name in decorations else None


def builtin(decorations: Decorations) -> str | None:
    return enum_name("BuiltIn", decorations["BuiltIn"][0]) if "BuiltIn" in decorations else None


def enum_name(kind: str, value: int) -> str:
    return core().kinds[kind].name_of(value)
