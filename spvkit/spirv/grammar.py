"""The Khronos grammar: the one table that drives reading, writing and printing.

A module touches a few dozen of its thousands of entries, so each is built on first use.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping
from functools import cache, cached_property
from typing import Any, NamedTuple, TypeAlias, TypeVar

from spvkit.base.errors import BadValueError
from spvkit.spirv.installation import registry_file

Version: TypeAlias = tuple[int, int]
_Json: TypeAlias = dict[str, Any]
_Key = TypeVar("_Key")
_Entry = TypeVar("_Entry")

_EXTENDED_SETS = (
    *("GLSL.std.450", "DebugInfo", "OpenCL.DebugInfo.100", "NonSemantic.Shader.DebugInfo.100", "TOSA.001000.1"),
    *(f"NonSemantic.{name}" for name in ("DebugPrintf", "DebugBreak", "ClspvReflection", "VkspReflection")),
    *("SPV_AMD_gcn_shader", "SPV_AMD_shader_ballot"),
    *("SPV_AMD_shader_explicit_vertex_parameter", "SPV_AMD_shader_trinary_minmax"),
)
_EXTENDED_FILES = {name: name.lower().replace("_", "-") for name in _EXTENDED_SETS}
_EXTENDED_FILES |= {"OpenCL.std": "opencl.std.100", "Arm.MotionEngine.100": "arm.motion-engine.100"}


class Operand(NamedTuple):
    kind: str
    quantifier: str = ""
    """Empty for exactly one, "?" for an optional one, "*" for any number."""


class Instruction(NamedTuple):
    name: str
    opcode: int
    operands: tuple[Operand, ...]
    capabilities: tuple[str, ...]
    """Any one of these enables it; the same goes for `extensions`."""
    extensions: tuple[str, ...]
    version: Version | None
    """The first SPIR-V version that has it without an extension; None when none does."""
    category: str


class Enumerant(NamedTuple):
    name: str
    value: int
    parameters: tuple[Operand, ...]
    capabilities: tuple[str, ...]
    """Any one of these enables it. On a capability: the ones that it implies."""
    extensions: tuple[str, ...]
    version: Version | None


class _Table(Mapping[_Key, _Entry]):
    """A read-only dict that turns JSON into entries as they are asked for."""

    def __init__(self, sources: dict[_Key, _Json], build: Callable[[_Json], _Entry]) -> None:
        self._sources = sources
        self._build = build
        self._built: dict[_Key, _Entry] = {}

    def __getitem__(self, key: _Key) -> _Entry:
        if key not in self._built:
            self._built[key] = self._build(self._sources[key])
        return self._built[key]

    def __contains__(self, key: object) -> bool:
        return key in self._sources

    def __iter__(self) -> Iterator[_Key]:
        return iter(self._sources)

    def __len__(self) -> int:
        return len(self._sources)


class OperandKind:
    def __init__(self, source: _Json) -> None:
        enumerants = source.get("enumerants", ())
        self.name: str = source["kind"]
        self.category: str = source["category"]
        """One of ValueEnum, BitEnum, Id, Literal and Composite."""
        self.bases: tuple[str, ...] = tuple(source.get("bases", ()))
        """The parts of a Composite."""
        self.by_name: Mapping[str, Enumerant] = _Table(_by_name(enumerants, "enumerant"), _enumerant)
        self.by_value: Mapping[int, Enumerant] = _Table({_value(entry): entry for entry in enumerants}, _enumerant)
        self.has_parameters = any("parameters" in entry for entry in enumerants)

    def name_of(self, value: int) -> str:
        """The one name of a value, whatever its aliases; its number when the grammar lacks it."""
        return self.by_value[value].name if value in self.by_value else str(value)


class Grammar:
    """The core instruction set, or an extended one. Lookups by name take aliases too."""

    def __init__(self, source: _Json, inherited_kinds: tuple[_Json, ...] = ()) -> None:
        self._source = source
        self._kind_sources = (*inherited_kinds, *source.get("operand_kinds", ()))
        self.kinds: Mapping[str, OperandKind] = _Table({kind["kind"]: kind for kind in self._kind_sources}, OperandKind)
        self.by_opcode: Mapping[int, Instruction] = _Table(
            {entry["opcode"]: entry for entry in source["instructions"]}, _instruction
        )

    @cached_property
    def instructions(self) -> Mapping[str, Instruction]:
        return _Table(_by_name(self._source["instructions"], "opname"), _instruction)

    def extend(self, source: _Json) -> Grammar:
        """An extended set, whose instructions may take this grammar's kinds of operand."""
        return Grammar(source, self._kind_sources)


@cache
def core() -> Grammar:
    return Grammar(_load("spirv.core"))


def extended(set_name: str) -> Grammar:
    """The instruction set that `OpExtInstImport` calls `set_name`."""
    if found := find_extended(set_name):
        return found
    raise BadValueError(f"unknown extended instruction set {set_name!r}; the known ones: {', '.join(_EXTENDED_FILES)}")


def find_extended(set_name: str) -> Grammar | None:
    # The reflection sets append their revision to the name.
    stem = set_name.rpartition(".")[0]
    file = _EXTENDED_FILES.get(stem if stem.endswith("Reflection") else set_name)
    return _extended(file) if file else None


@cache
def _extended(file: str) -> Grammar:
    return core().extend(_load(f"extinst.{file}"))


def _load(stem: str) -> _Json:
    source: _Json = json.loads(registry_file(f"unified1/{stem}.grammar.json").read_bytes())
    return source


def _by_name(entries: list[_Json], key: str) -> dict[str, _Json]:
    return {name: entry for entry in entries for name in (entry[key], *entry.get("aliases", ()))}


def _value(source: _Json) -> int:
    value: int | str = source["value"]
    return int(value, 0) if isinstance(value, str) else value


def _operands(sources: list[_Json]) -> tuple[Operand, ...]:
    return tuple(Operand(source["kind"], source.get("quantifier", "")) for source in sources)


def _availability(source: _Json) -> tuple[tuple[str, ...], tuple[str, ...], Version | None]:
    major, dot, minor = source.get("version", "1.0").partition(".")
    version = (int(major), int(minor)) if dot else None
    return tuple(source.get("capabilities", ())), tuple(source.get("extensions", ())), version


def _instruction(source: _Json) -> Instruction:
    operands = _operands(source.get("operands", []))
    return Instruction(source["opname"], source["opcode"], operands, *_availability(source), source.get("class", ""))


def _enumerant(source: _Json) -> Enumerant:
    parameters = _operands(source.get("parameters", []))
    return Enumerant(source["enumerant"], _value(source), parameters, *_availability(source))


def generator_name(word: int) -> str:
    """The tool that made a module, by the upper half of the header's word. The lower is that tool's own version."""
    return _generators().get(word >> 16, f"Unknown({word >> 16})")


@cache
def _generators() -> dict[int, str]:
    from xml.etree import ElementTree

    entries = ElementTree.parse(registry_file("spir-v.xml")).findall("ids[@type='vendor']/id")
    return {int(entry.attrib["value"]): f"{entry.get('vendor')} {entry.get('tool', '')}".strip() for entry in entries}
