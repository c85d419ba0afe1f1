"""`sk.load_weights`: the arrays of safetensors and GGUF files, on the device.

A format's own library reads the headers. All are checked before anything is allocated, and then each array is mapped
and uploaded a few megabytes at a time.
"""

from __future__ import annotations

import json
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from itertools import accumulate, pairwise
from math import prod
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from spvkit.api.array.array import Array
from spvkit.api.array.trees import PlainDict
from spvkit.base.dtypes import BY_NAME, DType
from spvkit.base.errors import ArgumentError, BadValueError, CompileError, Error, FileError, MissingExtra
from spvkit.base.progress import progress_bar
from spvkit.ir.types import Shape
from spvkit.quantization.array import QuantizedArray, upload
from spvkit.quantization.repacking import from_gguf
from spvkit.runtime.device import Device, as_device
from spvkit.spirv.text import clipped, printable
from spvkit.tensor.block_formats import GGUF_FORMATS, Packing
from spvkit.tensor.shapes import MAX_INDEX, checked_size
from spvkit.tensor.trace import active_trace

_CHUNK_BYTES = 8 << 20
_MOST_TEXT_BYTES = 64 << 20
"""Of an index, or of one string in a header."""
_MOST_ITEMS = 1 << 22
"""Of a list in a header. The largest vocabularies have a tenth as many."""
_MOST_AXES = 64
_NEEDED = {"safetensors": "safetensors>=0.8", "gguf": "gguf==0.19.*"}
_DTYPES = {
    **{f"{kind[0]}{bits}": f"{kind}{bits}" for kind in ("int", "uint", "float") for bits in (8, 16, 32, 64)},
    **{"bf16": "bfloat16", "bool": "bool", "c64": "complex64", "f8_e4m3": "float8_e4m3fn", "f8_e5m2": "float8_e5m2"},
    **{"f8_e8m0": "float8_e8m0fnu", "f8_e4m3fnuz": "float8_e4m3fnuz", "f8_e5m2fnuz": "float8_e5m2fnuz"},
}
"""By their names in both formats."""
_LOOKALIKES = {
    rb"version https://git-lfs": "only a pointer of Git LFS; fetch the file itself with git lfs pull",
    rb"\s*<(!doctype )?html": "a web page; download the file that the page links to",
    rb"PK\x03\x04.{4}[^{]": "a zip archive, as torch.save writes; save the weights as safetensors",
}
"""How files start that are often taken for weights. The header of a safetensors file has a brace as its ninth byte."""


class Weights(PlainDict):
    """The arrays by name."""

    metadata: dict[str, Any]

    def __reduce__(self) -> tuple[Any, ...]:
        return _weights, (self.metadata,), None, None, iter(self.items())


def _weights(metadata: dict[str, Any]) -> Weights:
    """The metadata belongs to a class of its own, so it is still there when jit or `sk.tree.map` rebuilds the dict."""
    weights: Weights = type("Weights", (Weights,), {"metadata": metadata})()
    return weights


class _Entry(NamedTuple):
    file: Path
    name: str
    type: str
    shape: Shape
    offset: int
    nbytes: int

    @property
    def dtype(self) -> DType | None:
        return BY_NAME.get(_DTYPES.get(self.type, ""))

    def mapped(self, first: int, end: int) -> np.ndarray[Any, Any]:
        """Some of its bytes. Their pages leave the process with the array."""
        return np.asarray(np.memmap(self.file, np.uint8, "r", self.offset + first, end - first))


_Header = tuple[list[_Entry], dict[str, Any]]


def load_weights(path: str | PathLike[str], *, device: Any = None, pack: bool = False) -> Weights:
    """A dict of the arrays in a safetensors or GGUF file, with the file's metadata as `.metadata`.

    `path` may also be the index of a sharded checkpoint, the first file of a split GGUF, or a folder that has one
    checkpoint. A quantized array is a `QuantizedArray`, and so are floats that are too many for one array. With
    `pack`, so is every matrix of 16-bit floats whose rows are whole blocks.
    """
    if not isinstance(path, str | PathLike):
        raise ArgumentError(f"load_weights takes the path of a file or a folder, not {type(path).__name__}")
    if active_trace():
        raise CompileError("a jitted function cannot load weights; load them first, and pass them to it")
    with _reading(Path(path)):
        entries, metadata = _header(Path(path))
        if len({entry.name for entry in entries}) < len(entries):
            raise ValueError("two of its arrays have one name")
    weights, target, total, done = _weights(metadata), as_device(device), sum(entry.nbytes for entry in entries), 0
    with progress_bar(f"Loading {Path(path).name}", "MiB") as show:
        for entry in entries:
            show(done >> 20, total >> 20)
            with _reading(entry.file):
                weights[entry.name] = _uploaded(entry, target, pack)
            done += entry.nbytes
    return weights


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except OSError as problem:
        raise FileError(f"cannot read {file}: {problem.strerror or problem}") from None
    # The libraries raise whatever a damaged header leads them to.
    except Exception as problem:
        raise BadValueError(f"cannot load {file}: {printable(clipped(str(problem), 400))}") from None


def _library(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError as problem:
        raise MissingExtra(f"load_weights needs spvkit's extra weights: pip install '{_NEEDED[name]}'") from problem


def _header(path: Path) -> _Header:
    if path.is_dir():
        return _header(_checkpoint_in(path))
    if path.suffix == ".json":
        return _sharded(path)
    with _opened(path) as file:
        is_gguf = file.read(4) == b"GGUF" or path.suffix == ".gguf"
    return _split_gguf(path) if is_gguf else _safetensors(path)


def _opened(path: Path) -> Any:
    if path.exists() and not path.is_file():
        raise ValueError("it is not a plain file")
    file = path.open("rb")
    start = file.peek(64)
    for mark, what in _LOOKALIKES.items():
        if re.match(mark, start, re.IGNORECASE):
            file.close()
            raise ValueError(f"it is {what}")
    return file


def _checkpoint_in(folder: Path) -> Path:
    for pattern in "*.safetensors.index.json", "model.safetensors", "*.safetensors", "*.gguf":
        found = sorted(file for file in folder.glob(pattern) if file.is_file())
        found = [file for file in found if not re.search(r"-(?!00001)\d{5}-of-\d{5}\.gguf$", file.name)]
        if len(found) > 1:
            raise ValueError(f"it has {', '.join(file.name for file in found)}, and no one index of them; name one")
        if found:
            return found[0]
    raise FileError(f"the folder {folder} has no safetensors or GGUF file")


def _sharded(index: Path) -> _Header:
    with _opened(index) as file:
        content = json.loads(file.read(_MOST_TEXT_BYTES))
    homes = content.get("weight_map") if isinstance(content, dict) else None
    if not isinstance(homes, dict) or not all(isinstance(home, str) for home in homes.values()):
        raise ValueError('an index needs a "weight_map" from the names of arrays to those of files')
    found, metadata = dict[str, _Entry](), dict[str, Any]()
    for home in dict.fromkeys(homes.values()):
        # Links are followed, since Hugging Face's cache is made of them.
        if Path(home).anchor or ".." in Path(home).parts:
            raise ValueError(f"it names {home!r}, which is outside its folder")
        with _reading(shard := index.parent / home), _opened(shard):
            entries, own = _safetensors(shard)
        found |= {entry.name: entry for entry in entries if homes.get(entry.name) == home}
        metadata |= own
    if missing := [name for name in homes if name not in found]:
        raise ValueError(f"it puts {missing[0]!r} in {homes[missing[0]]}, which has no such array")
    return [found[name] for name in homes], metadata | dict(content.get("metadata") or {})


def _safetensors(path: Path) -> _Header:
    """The library has checked that the arrays fill the rest of the file, in this order and with no gaps."""
    library = _library("safetensors")
    try:
        opened = library.safe_open(path, "numpy")
    except library.SafetensorError as problem:
        raise ValueError(f"it is cut short, damaged or no safetensors file: {problem}") from None
    with opened as file:
        slices, metadata = {name: file.get_slice(name) for name in file.offset_keys()}, file.metadata() or {}
        entries = [_Entry(path, name, s.get_dtype().lower(), tuple(s.get_shape()), 0, 0) for name, s in slices.items()]
    sizes = [prod(entry.shape) * (entry.dtype or _refuse_type(entry)).itemsize for entry in entries]
    offsets = accumulate(sizes, initial=path.stat().st_size - sum(sizes))
    return [e._replace(offset=at, nbytes=n) for e, at, n in zip(entries, offsets, sizes, strict=False)], metadata


def _refuse_type(entry: _Entry) -> DType:
    raise ValueError(f"{entry.name!r} has the type {entry.type.upper()}, which spvkit lacks")


def _split_gguf(path: Path) -> _Header:
    entries, metadata = _gguf(path)
    if (count := metadata.get("split.count", 1)) > 1:
        if not path.name.endswith(ending := f"-00001-of-{count:05}.gguf"):
            raise ValueError(f"it is one of {count} files; name the first, which ends in {ending}")
        for number in range(2, count + 1):
            with _reading(part := path.with_name(f"{path.name.removesuffix(ending)}-{number:05}-of-{count:05}.gguf")):
                entries += _gguf(part)[0]
    return entries, metadata


def _gguf(path: Path) -> _Header:
    gguf, size = _library("gguf"), path.stat().st_size
    values: dict[int, list[Any]] = {}
    """The lists, by their offsets."""

    def require(end: int, count: int = 0, most: int = 0) -> None:
        if end > size:
            raise ValueError(f"it is cut short or damaged: it has {size:,} bytes, and its header asks for {end:,}")
        if count > most:
            raise ValueError(f"its header is damaged: it has a length of {count:,}, where the limit is {most:,}")

    class Reader(gguf.GGUFReader):  # type: ignore[misc,name-defined]
        """The library trusts every count, and takes seconds over a vocabulary, with two arrays for each token."""

        def _get(self, offset: int, dtype: Any, count: int = 1, override_order: Any = None) -> Any:
            require(int(offset) + np.dtype(dtype).itemsize * int(count))
            if self.byte_order != "I":
                raise ValueError("it is big-endian or damaged; gguf-convert-endian converts such a file")
            return np.frombuffer(self.data, dtype, int(count), int(offset))

        def _get_str(self, offset: int) -> Any:
            length, text = super()._get_str(offset)
            require(0, len(text), _MOST_TEXT_BYTES)
            return length, text

        def _get_tensor_info_field(self, offset: int) -> Any:
            field = super()._get_tensor_info_field(offset)
            require(0, len(field.parts[3]), _MOST_AXES)
            require(int(field.parts[5][0]))
            return field

        def _get_field_parts(self, offset: int, kind: int) -> Any:
            if kind != gguf.GGUFValueType.ARRAY:
                return super()._get_field_parts(offset, kind)
            values[offset], end = self._list(offset)
            return end - offset, [], [], [gguf.GGUFValueType.ARRAY]

        def _list(self, at: int) -> tuple[list[Any], int]:
            """With where it ends."""
            kind, count = struct.unpack("<IQ", self._get(at, np.uint8, 12))
            require((at := at + 12) + count, count, _MOST_ITEMS)
            if scalar := self.gguf_scalar_to_np.get(kind := gguf.GGUFValueType(kind)):
                return (numbers := self._get(at, scalar, count)).tolist(), at + numbers.nbytes
            items, data = list[Any](), memoryview(self.data)
            for _ in range(count):
                if kind == gguf.GGUFValueType.ARRAY:
                    item, at = self._list(at)
                    items.append(item)
                else:
                    length = int.from_bytes(data[at : at + 8], "little")
                    require(at := at + 8 + length, length, _MOST_TEXT_BYTES)
                    items.append(str(data[at - length : at], "utf-8", "surrogateescape"))
            return items, at

    require(24)
    reader = Reader(path)
    metadata = {
        name: field.contents() if field.data else values[field.offset + sum(part.nbytes for part in field.parts)]
        for name, field in reader.fields.items()
        if not name.startswith("GGUF.")
    }
    entries = [
        _Entry(path, t.name, t.tensor_type.name.lower(), tuple(t.shape.tolist()[::-1]), t.data_offset, t.n_bytes)
        for t in reader.tensors
    ]
    for entry in entries:
        if not entry.dtype and entry.type not in GGUF_FORMATS:
            _refuse_type(entry)
        require(0, max(entry.shape, default=0) * (not entry.nbytes), MAX_INDEX)
    for a, b in pairwise(sorted((entry for entry in entries if entry.nbytes), key=lambda entry: entry.offset)):
        if a.offset + a.nbytes > b.offset:
            raise ValueError(f"its header is damaged: {a.name!r} and {b.name!r} overlap")
    return entries, metadata


def _uploaded(entry: _Entry, device: Device, pack: bool) -> Array | QuantizedArray:
    form, shape = GGUF_FORMATS.get(entry.type), entry.shape
    if form and (not entry.dtype or (pack and len(shape) == 2 and shape[-1] % form.block == 0)):
        packing = Packing(entry.type, shape)
        row, blocks = entry.nbytes // max(packing.rows, 1), shape[-1] // form.block

        def repack(rows: range) -> Any:
            return from_gguf(entry.mapped(rows.start * row, rows.stop * row).reshape(len(rows), blocks, -1), entry.type)

        return upload(packing, repack, device)
    assert entry.dtype
    array = Array.allocate(device, entry.dtype, checked_size(shape))
    for first in range(0, entry.nbytes, _CHUNK_BYTES):
        chunk = entry.mapped(first, min(first + _CHUNK_BYTES, entry.nbytes))
        device.context.upload(array.storage.allocation, first, chunk != 0 if entry.dtype.is_bool else chunk)
    return array
