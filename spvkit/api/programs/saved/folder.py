"""The files of a saved program.

Each is named after its contents, and the manifest is replaced last, in one step. So whenever a save stops, the folder
holds the old program or the new one. Savers take turns by a lock. A loader may have no right to write, so it takes
none, and starts again if the manifest was replaced under it.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import stat
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from spvkit.api.programs.saved.fields import Field, parse
from spvkit.base.errors import Error, FileError, InvalidModuleError
from spvkit.spirv.files import cannot, replace_file
from spvkit.spirv.text import printable

MANIFEST = "manifest.json"
FORMAT = "spvkit.program"
VERSION = 4
VERSION_WITHOUT_LENGTHS = 3
"""A program that needs nothing newer still opens in older hosts."""
MAX_MANIFEST_BYTES = 16 << 20

_PLAIN_NAME = re.compile(r"\w[\w.-]{0,199}", re.ASCII)
_LOCK = ".spvkit-lock"
_OWN_NAME = re.compile(r"(?:constant\d+|runs\d+|graph|\d+_\w*)\.[0-9a-f]{16}\.(?:spv|bin|ir)|\.spvkit-[0-9a-f]{12}")
"""Of a program's files, and of their drafts."""
_PATIENCE = 10
"""Seconds for which another process may be in the way."""
_Read = TypeVar("_Read")
# With these, a file that is swapped for a link or a pipe after it was looked at is neither followed nor waited for.
_WARY = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)


def describe_file(stem: str, suffix: str, data: bytes) -> dict[str, str]:
    checksum = hashlib.sha256(data).hexdigest()
    stem = re.sub(r"\W", "_", stem[:64], flags=re.ASCII)
    return {"file": f"{stem}.{checksum[:16]}.{suffix}", "sha256": checksum}


def digest_of(manifest: Mapping[str, Any]) -> str:
    """Of what the manifest says, however it is laid out."""
    content = {key: value for key, value in manifest.items() if key != "digest"}
    return hashlib.sha256(json.dumps(content, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def read_manifest(folder: Path) -> Field:
    manifest = parse(_read(folder / MANIFEST, MAX_MANIFEST_BYTES))
    if not isinstance(manifest.value, dict) or manifest.value.get("format") != FORMAT:
        raise InvalidModuleError(f'not the manifest of a saved program: it lacks "format": "{FORMAT}"')
    return manifest


def read_named_file(folder: Path, entry: Field, most: int) -> bytes:
    """The file of an entry in the manifest, if it lies in the folder itself and is what was saved."""
    field = entry.get("file")
    if not _PLAIN_NAME.fullmatch(field.text()):
        field.refuse(f"must be the plain name of a file in the program's folder, not {field.value[:200]!r}")
    try:
        data = _read(folder / field.value, most)
    except Error as problem:
        field.refuse(f"names {field.value}: {problem.message}")
    if hashlib.sha256(data).hexdigest() != entry.get("sha256").text():
        field.refuse(f"names {field.value}, which has changed since it was saved: its SHA-256 differs")
    return data


def _read(path: Path, most: int) -> bytes:
    try:
        status = path.lstat()
        if not stat.S_ISREG(status.st_mode):
            raise InvalidModuleError(f"it is {'a link' if stat.S_ISLNK(status.st_mode) else 'not a regular file'}")
        if status.st_size > most:
            raise InvalidModuleError(f"it has {status.st_size:,} bytes, but can have at most {most:,}")
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | _WARY)) as stream:
            return stream.read(status.st_size)
    except (OSError, ValueError) as error:
        raise cannot("read", path, error) from None


def between_saves(folder: Path, read: Callable[[], _Read]) -> _Read:
    """A save removes the files of the program before it, which `read` may be in the middle of."""
    deadline = time.monotonic() + _PATIENCE
    while True:
        before = _identity(folder / MANIFEST)
        try:
            return read()
        except Error:
            if _identity(folder / MANIFEST) == before or time.monotonic() > deadline:
                raise


def _identity(path: Path) -> tuple[int, int] | None:
    with contextlib.suppress(OSError, ValueError):
        return (status := path.lstat()).st_ino, status.st_mtime_ns
    return None


def write_folder(folder: Path, files: Mapping[str, bytes], manifest: bytes) -> None:
    """The folder must be new, empty or a saved program. Of what it holds, only programs' files are removed."""
    from filelock import FileLock

    try:
        real = Path(os.path.realpath(folder))
        with contextlib.ExitStack() as cleanup:
            if real.exists():
                _require_no_other_use(folder)
            else:
                real.mkdir(parents=True, exist_ok=True)
                cleanup.callback(_if_possible, real.rmdir)
            cleanup.enter_context(FileLock(real / _LOCK))
            # Whoever waits notices that the file has gone. Windows refuses, and there the lock removes it.
            cleanup.callback(_if_possible, (real / _LOCK).unlink)
            cleanup.callback(_remove_unused, real)
            for name, data in (*files.items(), (MANIFEST, manifest)):
                _replace(real / name, data)
    except Error:
        raise
    except (OSError, ValueError) as error:
        raise cannot("write", folder, error) from None


def _require_no_other_use(folder: Path) -> None:
    try:
        if not all(_OWN_NAME.fullmatch(path.name) or path.name == _LOCK for path in folder.iterdir()):
            between_saves(folder, lambda: read_manifest(folder))
    except Error:
        raise FileError(
            f"cannot save to {printable(str(folder))}: it holds files that are not a saved program; name a new folder"
        ) from None


def _replace(path: Path, data: bytes) -> None:
    """Windows cannot replace a file while a loader has it open."""
    deadline = time.monotonic() + _PATIENCE
    while True:
        try:
            return replace_file(path, data)
        except PermissionError as refusal:
            if not hasattr(refusal, "winerror") or time.monotonic() > deadline:
                raise
        time.sleep(0.01)


def _remove_unused(folder: Path) -> None:
    """An interrupt may come just after the last step, so only the folder can say which program it holds."""
    manifest = folder / MANIFEST
    used = set(_OWN_NAME.findall(manifest.read_text("latin-1"))) if manifest.exists() else set()
    for path in folder.iterdir():
        if _OWN_NAME.fullmatch(path.name) and path.name not in used:
            _if_possible(path.unlink)


def _if_possible(remove: Callable[[], None]) -> None:
    with contextlib.suppress(OSError):
        remove()
