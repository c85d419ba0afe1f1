"""Validation and assembly, by libSPIRV-Tools in this process. Disassembly is our own: see `listing`."""

from __future__ import annotations

import re
from collections.abc import Collection
from functools import cache
from typing import NamedTuple

from spvkit.base.errors import BadValueError, FileError, InvalidModuleError
from spvkit.base.location import Location
from spvkit.spirv import binary, library
from spvkit.spirv.binary import Binary, Op
from spvkit.spirv.formats import other_language
from spvkit.spirv.grammar import core, find_extended
from spvkit.spirv.operands import EXTENDED, UNEXPLAINED, decode_tail, shape, string
from spvkit.spirv.text import printable, printable_lines

NEWEST_VERSION = (1, 6)
OLDEST_VALIDATOR = 2025, 2

ENVIRONMENTS = (
    *(f"spv1.{minor}" for minor in range(NEWEST_VERSION[1] + 1)),
    *(f"vulkan{version}" for version in ("1.0", "1.1", "1.1spv1.4", "1.2", "1.3", "1.4")),
    *(f"opencl{version}{profile}" for version in ("1.2", "2.0", "2.1", "2.2") for profile in ("", "embedded")),
    *(f"opengl{version}" for version in ("4.0", "4.1", "4.2", "4.3", "4.5")),
)
"""The sets of rules that a module can be held to, by spirv-val's names for them."""


class Relaxation(NamedTuple):
    flag: str
    """As spirv-val spells it."""
    switch: str
    """As the library's spvValidatorOptionsSet... functions spell it."""


RELAXATIONS = {
    "scalarBlockLayout": Relaxation("--scalar-block-layout", "ScalarBlockLayout"),
    "uniformBufferStandardLayout": Relaxation("--uniform-buffer-standard-layout", "UniformBufferStandardLayout"),
    "workgroupMemoryExplicitLayoutScalarBlockLayout": Relaxation(
        "--workgroup-scalar-block-layout", "WorkgroupScalarBlockLayout"
    ),
    "maintenance4": Relaxation("--allow-localsizeid", "AllowLocalSizeId"),
}
"""The Vulkan features that loosen a rule."""


def universal(version: tuple[int, int]) -> str:
    """The rules of the SPIR-V specification alone, for the nearest version that exists."""
    return "spv{}.{}".format(*max((1, 0), min(version, NEWEST_VERSION)))


class TooNewError(InvalidModuleError):
    """A module that uses something SPIRV-Tools has never heard of: it may well be valid."""


@cache
def can_validate() -> bool:
    """Whether there is a library that knows all that spvkit emits. An older one would refuse valid modules."""
    try:
        return tuple(map(int, re.findall(r"\d+", library.version())[:2])) >= OLDEST_VALIDATOR
    except FileError:
        return False


def validate(data: bytes, environment: str | None = None, features: Collection[str] = ()) -> None:
    """Raises InvalidModuleError unless the module keeps the rules of `environment`.

    None means the universal rules of the module's own version. `features` are a device's, as in `Target.features`.
    """
    version = binary.read_header(data).version
    rules = universal(version) if environment is None else _known(environment)
    switches = [relaxation.switch for feature, relaxation in RELAXATIONS.items() if feature in features]
    diagnostic = library.validate(binary.little_endian(data), rules, switches)
    if diagnostic is None and len(data) % 4 == 0:
        return
    # Our reader runs only on failure: it is the slower one, but it knows word offsets.
    module = binary.read_whole(data)
    assert diagnostic is not None, "a part of a word is damage"
    if unknown := first_unknown(module):
        raise TooNewError(f"too new for SPIRV-Tools {library.version()} to judge: it uses {unknown}")
    blamed = module.ops[diagnostic.instruction - 1] if 0 < diagnostic.instruction <= len(module.ops) else None
    place = f" at word {blamed.offset}" if blamed else ""
    raise InvalidModuleError(f"invalid for {rules}{place}: {printable_lines(diagnostic.message)}")


def assemble(text: str, environment: str | None = None, file: str = "<assembly>") -> bytes:
    """Numeric ids keep their numbers. With no environment, the version is that of a `; Version:` comment, or 1.6."""
    if environment is None:
        comments = re.match(r"(?:\s*;.*)*+", text)
        stated = re.search(r"; Version: (\d)\.(\d)", comments[0] if comments else "")
        environment = universal((int(stated[1]), int(stated[2])) if stated else NEWEST_VERSION)
    if (nul := text.find("\0")) >= 0:
        # The library would take it for the end of the text, and silently drop the rest.
        line = text.count("\n", 0, nul) + 1
        raise InvalidModuleError(f"{file}:{line}: a NUL character; assembly must be UTF-8 text")
    if "\r" in text and "\n" not in text:
        # The first comment would run to the end of the file.
        raise InvalidModuleError(f"{file}: its lines end with CR alone; save it with LF or CRLF")
    result = library.assemble(text.encode(), _known(environment))
    if isinstance(result, library.Diagnostic):
        if language := other_language(text):
            raise InvalidModuleError(f"{file}: not SPIR-V assembly: it is {language}")
        place = Location(file, result.line + 1, result.column + 1)
        # The assembler calls a name invalid when it is only newer than the version, so the version is worth saying.
        raise InvalidModuleError(f"{place}: {printable_lines(result.message)} (assembling for {environment})")
    if len(result) == 4 * binary.HEADER_WORDS:
        raise InvalidModuleError(f"{file}: there are no instructions")
    return result


def _known(environment: str) -> str:
    if environment not in ENVIRONMENTS:
        raise BadValueError(f"unknown environment {environment!r}; choose from {', '.join(ENVIRONMENTS)}")
    return environment


def first_unknown(module: Binary) -> str | None:
    """What the module announces that the grammar lacks, which tells a module that is newer from one that is wrong.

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
    tail = decode_tail(op.opcode, op.words[shape(op.opcode).ids :])
    return not op.name or any(kind in UNEXPLAINED for kind, _ in tail)


def _extensions(module: Binary) -> list[str]:
    return [printable(string(op.words)) for op in module.ops if op.name == "OpExtension"]


@cache
def _known_extensions() -> set[str]:
    grammar = core()
    enumerants = [enumerant for kind in grammar.kinds.values() for enumerant in kind.by_value.values()]
    known = {name for enumerant in enumerants for name in enumerant.extensions}
    return known.union(*(instruction.extensions for instruction in grammar.by_opcode.values()))
