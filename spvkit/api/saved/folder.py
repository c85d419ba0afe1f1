"""The files of a saved program.

Each is named after its contents, and the manifest is replaced last, in one step. So whenever a save stops, the folder
holds the old program or the new one.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import shutil
import stat
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from spvkit.api.saved.fields import Field, parse
from spvkit.base.errors import Error, FileError, InvalidModuleError
from spvkit.spirv.files import cannot, replace_file
from spvkit.spirv.text import printable

MANIFEST = "manifest.json"
FORMAT = "spvkit.program"
VERSION = 2
MAX_MANIFEST_BYTES = 16 << 20

_PLAIN_NAME = re.compile(r"\w[\w.-]{0,199}", re.ASCII)
_OWN_NAME = r"\w{1,64}\.[0-9a-f]{16}\.(?:spv|bin)"
_LEFTOVER = re.compile(rf"{_OWN_NAME}|\.spvkit-[0-9a-f]+")
"""What a first save leaves if its process is killed."""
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


def write_folder(folder: Path, files: Mapping[str, bytes], manifest: bytes) -> None:
    """The folder must be new, empty or a saved program. Of what it holds, only that program's files are removed."""
    try:
        if folder.exists():
            _update(folder, files, manifest, _old_files(folder))
        else:
            _create(Path(os.path.realpath(folder)), files, manifest)
    except Error:
        raise
    except (OSError, ValueError) as error:
        raise cannot("write", folder, error) from None


def _create(folder: Path, files: Mapping[str, bytes], manifest: bytes) -> None:
    draft = folder.with_name(f".spvkit-{os.urandom(6).hex()}")
    draft.mkdir(parents=True)
    try:
        _update(draft, files, manifest, set())
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _old_files(folder: Path) -> set[str]:
    if all(_LEFTOVER.fullmatch(path.name) for path in folder.iterdir()):
        return set()
    try:
        old = read_manifest(folder)
    except Error:
        raise FileError(
            f"cannot save to {printable(str(folder))}: it holds files that are not a saved program; name a new folder"
        ) from None
    return set(re.findall(f'"({_OWN_NAME})"', json.dumps(old.value)))


def _update(folder: Path, files: Mapping[str, bytes], manifest: bytes, old: set[str]) -> None:
    try:
        for name, data in (*files.items(), (MANIFEST, manifest)):
            replace_file(folder / name, data)
    finally:
        # An interrupt may come just after the last step, so only the folder can say which program it holds.
        is_new = (folder / MANIFEST).exists() and (folder / MANIFEST).read_bytes() == manifest
        for name in old - files.keys() if is_new else files.keys() - old:
            with contextlib.suppress(OSError):
                (folder / name).unlink()
