"""Validation and assembly, by libSPIRV-Tools in this process. Disassembly is our own: see `listing`."""

from __future__ import annotations

import re
from collections.abc import Collection
from functools import cache

from spvkit.base.errors import BadValueError, FileError, InvalidModuleError
from spvkit.base.location import Location
from spvkit.spirv import binary, library
from spvkit.spirv.environments import ENVIRONMENTS, NEWEST_VERSION, RELAXATIONS, universal
from spvkit.spirv.formats import other_language
from spvkit.spirv.novelty import first_unknown
from spvkit.spirv.text import printable_lines

OLDEST_VALIDATOR = 2025, 2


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
