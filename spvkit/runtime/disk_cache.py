"""Compiled modules on disk. The cache only saves time: an entry that is missing, damaged or unwritable is compiled."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path

from spvkit.base.folders import cache_folder
from spvkit.spirv.files import replace_file

MAX_BYTES = 256 << 20

_DIGEST_BYTES = 32
_COMPILER_PACKAGES = ("base", "ir", "lang", "tensor", "kernels", "compiler", "spirv")


def cached(description: str, compile: Callable[[], bytes]) -> bytes:
    """`description` must name everything that the result depends on, apart from spvkit's own code."""
    key = hashlib.sha256(_compiler_identity() + description.encode(errors="backslashreplace")).hexdigest()
    # A RuntimeError says that this user has no home folder.
    with contextlib.suppress(OSError, RuntimeError):
        if (stored := _read(key)) is not None:
            return stored
    code = compile()
    with contextlib.suppress(OSError, RuntimeError):
        _write(key, code)
    return code


def _path(key: str) -> Path:
    return cache_folder() / "modules" / key


def _read(key: str) -> bytes | None:
    path = _path(key)
    stored = path.read_bytes()
    code = stored[_DIGEST_BYTES:]
    if stored[:_DIGEST_BYTES] != _checksum(key, code):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return code


def _write(key: str, code: bytes) -> None:
    path = _path(key)
    path.parent.mkdir(parents=True, exist_ok=True)
    replace_file(path, _checksum(key, code) + code)
    # A look at a full folder takes far longer than a compile, so there is about one for each sixteenth written.
    if int(key[:8], 16) * MAX_BYTES < 16 * len(code) << 32:
        trim(path.parent)


def trim(folder: Path) -> None:
    """Deletes the files that were used longest ago, until the rest fit MAX_BYTES. Other processes may do so too."""
    files = []
    for path in folder.iterdir():
        with contextlib.suppress(OSError):
            status = path.stat()
            files.append((status.st_mtime_ns, status.st_size, path))
    total = 0
    for _, nbytes, path in sorted(files, reverse=True):
        total += nbytes
        if total > MAX_BYTES:
            with contextlib.suppress(OSError):
                path.unlink()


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
