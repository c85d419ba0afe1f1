"""Compiled modules on disk. The cache only saves time: an entry that is missing, damaged or unwritable is compiled."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path

from spvkit.base.folders import cache_folder
from spvkit.spirv.files import write_file

MAX_BYTES = 256 << 20

_DIGEST_BYTES = 32
_COMPILER_PACKAGES = ("base", "ir", "lang", "tensor", "kernels", "compiler", "spirv")


def cached(description: str, compile: Callable[[], bytes]) -> bytes:
    """`description` must name everything that the result depends on, apart from spvkit's own code."""
    key = hashlib.sha256(_compiler_identity() + description.encode(errors="backslashreplace")).hexdigest()
    path = cache_folder() / "modules" / key
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if stored[:_DIGEST_BYTES] == _checksum(key, stored[_DIGEST_BYTES:]):
            return stored[_DIGEST_BYTES:]
    code = compile()
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_file(path, _checksum(key, code) + code)
        # One write in sixteen looks at the whole folder.
        if key.startswith("0"):
            trim(path.parent)
    return code


def trim(folder: Path) -> None:
    """Deletes the oldest entries until the rest fit MAX_BYTES."""
    entries = sorted(((entry.stat(), entry.path) for entry in os.scandir(folder)), key=lambda e: -e[0].st_mtime_ns)
    total = 0
    for status, path in entries:
        total += status.st_size
        if total > MAX_BYTES:
            Path(path).unlink(missing_ok=True)


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


@cache
def _compiler_identity() -> bytes:
    """Changes with any edit to the compiler, which a version number would not."""
    root = Path(__file__).parents[1]
    files = sorted(
        f"{folder}/{name}"
        for package in _COMPILER_PACKAGES
        for folder, _, names in os.walk(root / package)
        for name in names
        if name.endswith(".py")
    )
    return repr([(status.st_size, status.st_mtime_ns) for status in map(os.stat, files)]).encode()
