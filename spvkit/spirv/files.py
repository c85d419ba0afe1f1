"""Reading and writing the files that hold modules, with errors that name them."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TypeAlias

from spvkit.base.errors import ArgumentError, FileError, InvalidModuleError
from spvkit.spirv.text import printable

AnyPath: TypeAlias = str | os.PathLike[str]
MAX_BYTES = 64 << 20
"""The time and memory of a reader follow the size of the file, and nothing in it."""


@contextmanager
def naming(name: str | None) -> Iterator[None]:
    """Puts a file's name before any complaint about the module in it."""
    try:
        yield
    except InvalidModuleError as error:
        if name is not None:
            error.message = f"{printable(name)}: {error.message}"
            error.args = (error.message,)
        raise


def read_stream(stream: BinaryIO, name: str) -> bytes:
    """Stops at the size limit, so an endless stream is an error like any other."""
    data = bytearray()
    while chunk := stream.read(1 << 20):
        data += chunk
        if len(data) > MAX_BYTES:
            raise InvalidModuleError(f"{printable(name)}: the file is larger than the limit of {MAX_BYTES >> 20} MiB")
    return bytes(data)


def read_file(path: AnyPath) -> bytes:
    try:
        with as_path(path).open("rb") as stream:
            return read_stream(stream, str(path))
    except (OSError, ValueError) as error:
        raise cannot("read", path, error) from None


def write_file(path: AnyPath, data: bytes) -> None:
    """Atomic: a reader sees the old file or the whole new one."""
    destination = as_path(path)
    try:
        if destination.exists() and not destination.is_file():
            # A device or a pipe must be written to, not replaced.
            destination.write_bytes(data)
        else:
            replace_file(Path(os.path.realpath(destination)), data)
    except (OSError, ValueError) as error:
        raise cannot("write", path, error) from None


def replace_file(destination: Path, data: bytes) -> None:
    """A link at the destination is replaced, not followed."""
    draft = destination.with_name(f".spvkit-{os.urandom(6).hex()}")
    try:
        draft.write_bytes(data)
        if destination.exists():
            draft.chmod(destination.stat().st_mode)
        draft.replace(destination)
    finally:
        draft.unlink(missing_ok=True)


def as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"expected a path, not {type(path).__name__}")
    return Path(path)


def cannot(verb: str, path: AnyPath, error: OSError | ValueError) -> FileError:
    cause = error.strerror if isinstance(error, OSError) else error
    return FileError(f"cannot {verb} {printable(str(path))}: {cause}")
