"""Optimization and translation, by the programs spirv-opt and spirv-cross."""

from __future__ import annotations

import re
import struct
import subprocess
from collections.abc import Collection, Sequence
from contextlib import suppress

from spvkit.base.errors import BadValueError, FileError, InvalidModuleError
from spvkit.spirv import binary, tools
from spvkit.spirv.installation import program
from spvkit.spirv.reflection import reflect
from spvkit.spirv.text import printable_lines
from spvkit.spirv.tools import RELAXATIONS, universal

# Versions that have subgroup operations; SPIRV-Cross's own defaults lack even compute shaders.
_DEFAULT_VERSIONS = {"glsl": "460", "hlsl": "6.2", "msl": "2.3"}


def optimize(
    data: bytes, passes: Sequence[str], environment: str | None = None, features: Collection[str] = ()
) -> bytes:
    """`passes` are spirv-opt's flags. Unused bindings stay, so that whatever launched the module still can."""
    environment = environment or universal(binary.read_header(data).version)
    tools.validate(data, environment, features)
    keep = ["--preserve-bindings", "--preserve-spec-constants"]
    flags = [f"--target-env={environment}", "--skip-validation", *keep, *passes]
    optimized = _run("spirv-opt", [*flags, "-", "-o", "-"], data)
    try:
        tools.validate(optimized, environment, features)
    except InvalidModuleError as error:
        raise InvalidModuleError(f"the result of spirv-opt {' '.join(passes)} is {error.message}") from None
    return optimized


def cross_compile(data: bytes, language: str, entry_point: str | None = None, version: str | None = None) -> str:
    flags = _language_flags(language, version or _DEFAULT_VERSIONS[language])
    # SPIRV-Cross trusts its input. It may be newer than the validator, though, so what is too new goes through.
    with suppress(tools.TooNewError):
        tools.validate(data, features=RELAXATIONS)
    entry = reflect(data).entry_point(entry_point)
    if entry.model == "Kernel":
        raise InvalidModuleError("it is an OpenCL kernel, and SPIRV-Cross translates only shaders")
    if language == "glsl":
        data = _without_keywords(data)
    return _run("spirv-cross", ["-", *flags, "--entry", entry.name], data).decode(errors="replace")


def _without_keywords(data: bytes) -> bytes:
    """SPIRV-Cross renames what has the name of one of GLSL's keywords, but overlooks `sampler`."""
    module, keyword = binary.read_whole(data), struct.unpack("<2I", b"sampler\0")
    renamed = struct.unpack("<3I", b"sampler_\0\0\0\0")
    named = {op for op in module.ops if op.name == "OpName" and op.words[1:] == keyword}
    ops = [op._replace(words=(op.words[0], *renamed)) if op in named else op for op in module.ops]
    return binary.write(module.header, ops) if named else data


def _language_flags(language: str, version: str) -> list[str]:
    if language == "glsl" and (glsl := re.fullmatch(r"([0-9]{3}) ?(es)?", version)):
        return ["--vulkan-semantics", "--version", glsl[1], "--es" if glsl[2] else "--no-es"]
    if language != "glsl" and (dotted := re.fullmatch(r"([0-9])\.([0-9])", version)):
        if language == "hlsl":
            return ["--hlsl", "--shader-model", dotted[1] + dotted[2]]
        return ["--msl", "--msl-version", f"{dotted[1]}0{dotted[2]}00"]
    raise BadValueError(f"{version!r} is not a version of {language.upper()}, such as {_DEFAULT_VERSIONS[language]}")


def _run(name: str, arguments: list[str], data: bytes) -> bytes:
    path = program(name)
    try:
        result = subprocess.run([path, *arguments], input=binary.little_endian(data), capture_output=True, check=False)
    except OSError as error:
        raise FileError(f"cannot run {path}: {error.strerror}") from None
    if result.returncode:
        cause = result.stderr.decode(errors="replace").strip().removeprefix("error: ") or f"status {result.returncode}"
        raise InvalidModuleError(f"{name} failed: {printable_lines(cause)}")
    return result.stdout
