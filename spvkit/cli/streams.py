"""A command's input and output, where `-` is the standard stream."""

from __future__ import annotations

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from spvkit.base.errors import Error, FileError
from spvkit.spirv.files import read_file, read_stream, write_file
from spvkit.spirv.text import printable, printable_lines


def name_of(path: str) -> str:
    return "<stdin>" if path == "-" else printable(path)


def read_input(path: str) -> bytes:
    if path != "-":
        return read_file(path)
    if sys.stdin is None:
        raise FileError("cannot read standard input: it is closed")
    return read_stream(sys.stdin.buffer, name_of(path))


def is_terminal() -> bool:
    return sys.stdout is not None and sys.stdout.isatty()


def write_text(text: str) -> None:
    with _standard_output():
        print(text, end="", flush=True)


def write_output(path: str, data: bytes) -> None:
    if path != "-":
        write_file(path, data)
    elif sys.stdout is None or is_terminal():
        raise FileError("standard output cannot take a binary module; name a file with -o")
    else:
        with _standard_output():
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()


def report(error: Error) -> None:
    print(f"error: {printable_lines(str(error))}", file=sys.stderr)


def discard_output() -> None:
    """Sends the rest of the output nowhere, the flush at exit included."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def _standard_output() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        discard_output()
        # A reader that has seen enough is no failure, and the command goes on. Windows calls its closed pipe invalid.
        if not isinstance(error, BrokenPipeError) and (sys.platform, error.errno) != ("win32", errno.EINVAL):
            raise FileError(f"cannot write to standard output: {error.strerror}") from None
