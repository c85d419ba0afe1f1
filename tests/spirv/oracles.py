"""Holds our readers to spirv-dis, spirv-as, spirv-val and spirv-cross. Each check yields the disagreements it finds."""

from __future__ import annotations

import json
import math
import re
import subprocess
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

from spvkit.base.errors import InvalidModuleError
from spvkit.spirv import binary, tools
from spvkit.spirv.installation import program
from spvkit.spirv.listing import disassemble
from spvkit.spirv.reflection import Member, Reflection, Variable, reflect
from spvkit.spirv.tools import universal

_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|;[^\n]*|[^\s";]+', re.DOTALL)
_DESCRIPTORS = {
    "ssbos": {"storage_buffer"},
    "ubos": {"uniform_buffer"},
    "textures": {"combined_image_sampler", "uniform_texel_buffer", "storage_texel_buffer"},
    "separate_images": {"sampled_image", "uniform_texel_buffer"},
    "separate_samplers": {"sampler"},
    "images": {"storage_image", "storage_texel_buffer"},
    "subpass_inputs": {"input_attachment"},
    "acceleration_structures": {"acceleration_structure"},
}


class NoOpinionError(Exception):
    """The other tool cannot read the module."""


def _run(name: str, *arguments: str, data: bytes) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run([program(name), *arguments], input=data, capture_output=True, check=False)


def _output(name: str, *arguments: str, data: bytes) -> bytes:
    result = _run(name, *arguments, data=data)
    if result.returncode:
        raise NoOpinionError(result.stderr.decode(errors="replace"))
    return result.stdout


def _environment(data: bytes) -> str:
    return universal(binary.read_header(data).version)


def _tokens(text: str) -> list[str]:
    return [token for token in _TOKEN.findall(text) if not token.startswith(";")]


def _same_float(ours: str, theirs: str) -> bool:
    """We print fewer digits. That they name the same bits is for `against_as` to prove."""
    try:
        other = float.fromhex(theirs) if "0x" in theirs else float(theirs)
        return math.isclose(float(ours), other, rel_tol=2e-7, abs_tol=1e-45)
    except (ValueError, OverflowError):
        return False


def against_dis(data: bytes) -> Iterator[str]:
    theirs = _output("spirv-dis", "--raw-id", "-", data=data).decode(errors="replace")
    for ours, other in zip_longest(_tokens(disassemble(data, raw_id=True)), _tokens(theirs), fillvalue=""):
        if ours != other and not _same_float(ours, other):
            yield f"we print {ours[:60]!r} where spirv-dis prints {other[:60]!r}"
            return


def against_as(data: bytes) -> Iterator[str]:
    def assembled(text: str, *options: str) -> subprocess.CompletedProcess[bytes]:
        return _run("spirv-as", "--target-env", _environment(data), *options, "-", "-o", "-", data=text.encode())

    numbered, named = disassemble(data, raw_id=True), disassemble(data)
    back = assembled(numbered, "--preserve-numeric-ids")
    if back.stdout[20:] != binary.little_endian(data)[20:]:
        yield f"the text with --raw-id gives other words back {back.stderr.decode(errors='replace')}"
    # Left to itself, the assembler numbers ids as it meets them, so their names make no difference.
    elif assembled(named).stdout != assembled(numbered).stdout:
        yield "the text with names is another module"


def against_val(data: bytes) -> Iterator[str]:
    theirs = _run("spirv-val", "--target-env", _environment(data), "-", data=data)
    try:
        tools.validate(data)
    except InvalidModuleError as error:
        if theirs.returncode == 0:
            yield f"spirv-val accepts it, but we say: {error.message}"
    else:
        if theirs.returncode:
            yield f"we accept it, but spirv-val says: {theirs.stderr.decode(errors='replace')}"


def against_cross(data: bytes) -> Iterator[str]:
    try:
        theirs = json.loads(_output("spirv-cross", "-", "--reflect", data=data))
    except ValueError as error:
        raise NoOpinionError(str(error)) from None
    for what, our_value, their_value in _paired_facts(reflect(data), theirs):
        if our_value != their_value:
            yield f"{what}: we say {our_value}, spirv-cross says {their_value}"


def _paired_facts(ours: Reflection, theirs: dict[str, Any]) -> Iterator[tuple[str, Any, Any]]:
    names = [entry["name"] for entry in theirs["entryPoints"]]
    yield "entry points", sorted(entry.name for entry in ours.entry_points), sorted(names)
    for entry in theirs["entryPoints"]:
        our_entry = ours.entry_point(entry["name"])
        # spirv-cross ignores LocalSizeId, and gives a specialized axis as its SpecId.
        if "workgroup_size" in entry and our_entry.workgroup_size and "LocalSizeId" not in our_entry.modes:
            axes = zip(our_entry.workgroup_size, our_entry.workgroup_size_spec_ids or (), strict=True)
            yield "workgroup size", [size if id is None else id for size, id in axes], entry["workgroup_size"]
    for constant in theirs.get("specialization_constants", ()):
        # Constants may share a SpecId; spirv-cross gives defaults only for 32-bit types.
        defaults = [candidate.default or 0 for candidate in ours.spec_constants if candidate.id == constant["id"]]
        if (default := constant.get("default_value")) is not None:
            agrees = any(math.isclose(candidate, default, rel_tol=2e-7) for candidate in defaults)
            yield f"default of SpecId {constant['id']}", default if agrees else defaults, default
    for group in (*_DESCRIPTORS, "push_constants", "inputs", "outputs"):
        for resource in theirs.get(group, ()):
            # It gives no ids, so the variable is the one that agrees best.
            rivals = [list(_resource_facts(v, resource, theirs)) for v in ours.variables if _is_in(group, v)]
            missing = [(f"{resource['name']} in {group}", "absent", "present")]
            yield from min(rivals, key=lambda facts: sum(a != b for _, a, b in facts), default=missing)


def _is_in(group: str, variable: Variable) -> bool:
    classes = {"push_constants": "PushConstant", "inputs": "Input", "outputs": "Output"}
    return variable.descriptor in _DESCRIPTORS.get(group, ()) or variable.storage_class == classes.get(group)


def _resource_facts(ours: Variable, resource: dict[str, Any], theirs: dict[str, Any]) -> Iterator[tuple[str, Any, Any]]:
    name = resource["name"]
    for key in ("set", "binding", "location"):
        yield f"{key} of {name}", getattr(ours, key), resource.get(key)
    if "block_size" in resource:
        yield f"size of {name}", ours.size, resource["block_size"]
    if ours.descriptor == "storage_buffer":
        declared = not resource.get("writeonly"), not resource.get("readonly")
        yield f"access of {name}", (ours.readable, ours.writable), declared
    if ours.descriptor and all(resource.get("array_size_is_literal", ())):
        yield f"descriptors in {name}", ours.descriptor_count, math.prod(resource.get("array", ()))
    yield from _member_facts(ours.members, resource["type"], theirs.get("types", {}))


def _member_facts(ours: tuple[Member, ...] | None, type: str, types: dict[str, Any]) -> Iterator[tuple[str, Any, Any]]:
    if ours is None or "members" not in types.get(type, {}):
        return
    yield f"members of {type}", len(ours), len(types[type]["members"])
    for member, other in zip(ours, types[type]["members"], strict=False):
        for key in ("offset", "array_stride", "matrix_stride"):
            if not other.get("physical_pointer") or key == "offset":
                yield f"{key} of {other['name']}", getattr(member, key), other.get(key)
        yield f"order of {other['name']}", bool(member.row_major), other.get("row_major", False)
        yield from _member_facts(member.members, other["type"], types)


CHECKS = {"spirv-dis": against_dis, "spirv-as": against_as, "spirv-val": against_val, "spirv-cross": against_cross}
