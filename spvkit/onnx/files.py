"""Reads a model's file and its external data, and names the cause when it cannot."""

from __future__ import annotations

import codecs
import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from google.protobuf.message import DecodeError

from spvkit.base.errors import FileError, InvalidModuleError
from spvkit.onnx.protos import ModelProto, TensorProto
from spvkit.spirv.binary import is_spirv
from spvkit.spirv.files import cannot

_LFS = b"version https://git-lfs"
_IR_VERSION_TAG = b"\x08"
"""Every writer puts that field first."""
_OTHER_FILES = {
    _LFS: "it is a Git LFS pointer, not the model; run `git lfs pull`",
    b"PK\x03\x04": "it is a zip archive, such as a PyTorch checkpoint; unpack or export it",
    b"\x1f\x8b": "it is a gzip file; unpack it first",
    b"<": "it is HTML or other text; download the raw file",
}
_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9
"""Field numbers in ModelProto, GraphProto and TensorProto."""
_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


def read_model(path: Path) -> tuple[ModelProto, list[bytes | None]]:
    """The model, and apart from it the raw data of each initializer that has any."""
    try:
        with path.open("rb") as file:
            return parse_model(file if file.seekable() else io.BytesIO(file.read()))
    except (OSError, ValueError) as error:
        raise cannot("read", path, error) from None


def parse_model(file: BinaryIO) -> tuple[ModelProto, list[bytes | None]]:
    head, size = file.read(64), file.seek(0, os.SEEK_END)
    try:
        if head.startswith(tuple(_OTHER_FILES)):
            raise Malformed
        structure, weights = split_weights(file, size)
        model = ModelProto.FromString(structure)
        if not model.HasField("graph") or not model.opset_import:
            raise Truncated
    except (Malformed, DecodeError) as problem:
        raise InvalidModuleError(f"not an ONNX model: {_diagnosis(head, size, problem)}") from None
    return model, weights


def _diagnosis(head: bytes, size: int, problem: Exception) -> str:
    if not size:
        return "the file is empty"
    if head.startswith(_IR_VERSION_TAG) and isinstance(problem, Truncated):
        return f"the file is truncated after {size:,} bytes; download or copy it again"
    if is_spirv(head):
        return "it is a SPIR-V module"
    text = head.removeprefix(codecs.BOM_UTF8).lstrip()
    known = (cause for start, cause in _OTHER_FILES.items() if text.startswith(start))
    return next(known, "it is damaged, or another kind of file")


class Malformed(Exception):
    """The bytes are not a protobuf message."""


class Truncated(Malformed):
    """A field runs past the end of its message."""


class _Field(NamedTuple):
    number: int
    is_delimited: bool
    start: int
    payload: int
    end: int


def split_weights(file: BinaryIO, size: int) -> tuple[bytes, list[bytes | None]]:
    """The model without the raw data of its graph's initializers, and that data, for each of them in order.

    Protobuf would hold two more copies of any weights that it parsed.
    """
    weights: list[bytes | None] = []

    def read(start: int, end: int) -> bytes:
        file.seek(start)
        return file.read(end - start)

    def without_weights(start: int, end: int, path: tuple[int, ...]) -> bytes:
        kept = []
        for field in _fields(file, start, end):
            if field.number != path[0] or not field.is_delimited:
                kept.append(read(field.start, field.end))
            elif field.number == _RAW_DATA:
                weights[-1] = read(field.payload, field.end)
            else:
                if field.number == _INITIALIZER:
                    weights.append(None)
                inner = without_weights(field.payload, field.end, path[1:])
                kept += [_encoded(field.number << 3 | _DELIMITED), _encoded(len(inner)), inner]
        return b"".join(kept)

    return without_weights(0, size, (_GRAPH, _INITIALIZER, _RAW_DATA)), weights


def _fields(file: BinaryIO, start: int, end: int) -> Iterator[_Field]:
    while start < end:
        file.seek(start)
        number, kind = divmod(_varint(file), 8)
        if not number or kind not in (_VARINT, _DELIMITED, *_FIXED_SIZES):
            raise Malformed
        value = _FIXED_SIZES.get(kind) or _varint(file)
        field = _Field(number, kind == _DELIMITED, start, file.tell(), file.tell() + value * (kind != _VARINT))
        if field.end > end:
            raise Truncated
        yield field
        start = field.end


def _varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        if not (byte := file.read(1)):
            raise Truncated
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise Malformed


def _encoded(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _encoded(number >> 7)


def external_data(tensor: TensorProto, model: Path | None) -> bytes:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    what = f"the external data {location!r} of the tensor {tensor.name!r}"
    if model is None:
        raise FileError(f"{what} cannot be found without the model's folder; load the model by its path")
    try:
        path = _inside(model, location, what)
        offset, size = int(entries.get("offset", 0)), path.stat().st_size
        length = int(entries.get("length", size - offset))
        with path.open("rb") as file:
            if file.read(len(_LFS)) == _LFS:
                raise InvalidModuleError(f"{what} is a Git LFS pointer; run `git lfs pull`")
            if not 0 <= offset <= offset + length <= size:
                raise InvalidModuleError(
                    f"{what} is truncated: it has {size:,} bytes, and the tensor takes {length:,} from {offset:,} on"
                )
            file.seek(offset)
            return file.read(length)
    except FileError:
        raise
    except (OSError, ValueError, RuntimeError) as error:
        raise FileError(f"cannot read {what}: {getattr(error, 'strerror', error)}") from None


def _inside(model: Path, location: str, what: str) -> Path:
    """A model that is itself a link, as in Hugging Face's cache, may have its data where the link leads."""
    path = (model.parent / location).resolve()
    climbs = Path(location).is_absolute() or os.path.normpath(location).split(os.sep)[0] == os.pardir  # noqa: PTH206
    if climbs or not any(map(path.is_relative_to, (model.parent.resolve(), model.resolve().parent))):
        raise InvalidModuleError(f"{what} is outside the model's folder")
    if not path.is_file():
        raise FileError(f"{what} is missing: there is no such file beside the model")
    return path
