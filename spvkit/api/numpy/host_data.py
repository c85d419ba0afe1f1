"""Files, text and iterators. NumPy reads or writes them on the host, and the arrays are uploaded or downloaded."""

from __future__ import annotations

from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.numpy.elementwise import named
from spvkit.api.numpy.protocols import with_arrays
from spvkit.base.errors import BadValueError

_MAGIC = np.lib.format.MAGIC_PREFIX, b"PK"


def _uploaded(found: Any, device: Any) -> Any:
    """No device holds text or dates, such as the names that come with a table of numbers."""
    return (
        sk.asarray(found, device=device) if isinstance(found, np.ndarray) and found.dtype.kind not in "SUTMm" else found
    )


def _reader(name: str) -> Callable[..., Any]:
    def function(*arguments: Any, device: Any = None, **keywords: Any) -> Any:
        found = getattr(np, name)(*arguments, **keywords)
        return [_uploaded(x, device) for x in found] if type(found) is list else _uploaded(found, device)

    return named(function, name, "The array is uploaded in the type that NumPy reads, by default float64.")


def _writer(name: str) -> Callable[..., Any]:
    def function(*arguments: Any, **keywords: Any) -> Any:
        arguments, keywords = with_arrays(np.asarray, (arguments, keywords))
        own = getattr(np, name)
        # The implementation does not come back here, whatever kind of container still holds a device array.
        return getattr(own, "_implementation", own)(*arguments, **keywords)

    return named(function, name, "The arrays are downloaded.")


loadtxt, genfromtxt, fromfile, fromregex = map(_reader, ("loadtxt", "genfromtxt", "fromfile", "fromregex"))
frombuffer, fromiter, fromstring = map(_reader, ("frombuffer", "fromiter", "fromstring"))
save, savez, savez_compressed, savetxt = map(_writer, ("save", "savez", "savez_compressed", "savetxt"))
array2string, array_repr, array_str = map(_writer, ("array2string", "array_repr", "array_str"))


class _Archive(dict[str, Array]):
    """The arrays of an .npz file, which is closed already."""

    files = property(list)

    def __enter__(self) -> _Archive:
        return self

    def close(self, *_: Any) -> None:
        pass

    __exit__ = close


def _holds_arrays(path: Path) -> bool:
    if not path.is_file():
        return path.suffix in (".npy", ".npz") and not path.is_dir()
    with path.open("rb") as file:
        return file.read(8).startswith(_MAGIC) or path.suffix in (".npy", ".npz")


def _load_arrays(file: Any, mmap_mode: str | None, device: Any) -> Any:
    if mmap_mode not in (None, "r", "c"):
        raise BadValueError(f"mmap_mode={mmap_mode!r} would lose writes, since the array is a copy on the device")
    try:
        found = np.load(file, mmap_mode)  # type: ignore[arg-type]
        if isinstance(found, np.ndarray):
            return _uploaded(found, device)
        with found:
            return _Archive({name: _uploaded(found[name], device) for name in found.files})
    except ValueError as problem:
        if "allow_pickle" not in str(problem):
            raise
        raise BadValueError(
            f"{file} is damaged or holds Python objects, and spvkit unpickles nothing; if you trust it, use numpy.load"
        ) from problem


def load(
    folder: Any, mmap_mode: str | None = None, allow_pickle: bool = False, *, device: Any = None, recompile: bool = True
) -> Any:
    """The saved program in a folder; or, as in NumPy, the arrays of an .npy or .npz file. Nothing is unpickled.

    A program is checked against its modules and against the device, on which it then runs. Its graph is compiled for
    that device, so that it runs as fast as under `jit`. With `recompile=False` it runs the saved modules, as other
    hosts do: they start sooner, and may be several times slower.
    """
    if hasattr(folder, "read") or (isinstance(folder, str | PathLike) and _holds_arrays(Path(folder))):
        return _load_arrays(folder, mmap_mode, device)
    from spvkit.api.programs.program import load_program

    return load_program(folder, device, recompile)
