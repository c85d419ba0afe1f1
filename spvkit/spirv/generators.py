"""Names the tool that made a module, from Khronos's registry of generator numbers."""

from __future__ import annotations

from functools import cache

from spvkit.spirv.installation import registry_file


def generator_name(word: int) -> str:
    """The upper half of the header's word; the lower is that tool's own version."""
    return _registry().get(word >> 16, f"Unknown({word >> 16})")


@cache
def _registry() -> dict[int, str]:
    from xml.etree import ElementTree

    entries = ElementTree.parse(registry_file("spir-v.xml")).findall("ids[@type='vendor']/id")
    return {int(entry.attrib["value"]): f"{entry.get('vendor')} {entry.get('tool', '')}".strip() for entry in entries}
