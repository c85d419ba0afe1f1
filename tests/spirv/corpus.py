"""Finds real modules in a folder: binaries, and the assembly inside piglit's shader tests."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from spvkit.spirv.tools import assemble

_SECTION = re.compile(r"^\[([\w ]+) shader spirv\]\n(.*?)(?=^\[)", re.MULTILINE | re.DOTALL)


def modules_in(folder: Path) -> Iterator[tuple[str, bytes]]:
    for path in sorted(folder.rglob("*.spv")):
        yield str(path), path.read_bytes()
    for path in sorted(folder.rglob("*.shader_test")):
        for stage, text in _SECTION.findall(path.read_text(encoding="utf-8")):
            # Besides assembly's own comments, piglit allows lines that start with #.
            yield f"{path} ({stage})", assemble(re.sub(r"(?m)^\s*#.*", "", text), "spv1.0", str(path))
