"""Arrays with a NumPy structured dtype. On the device they are words, with the bytes that NumPy has."""

from __future__ import annotations

from typing import Any

import numpy as np

from spvkit.base.errors import BadValueError, DTypeError
from spvkit.lang.element_types import WORD, Record, element_type
from spvkit.runtime.device import Device, as_device
from spvkit.runtime.storage import View

_Host = np.ndarray[Any, Any]


def record_of(dtype: np.dtype[Any], what: str) -> Record:
    try:
        record = element_type(dtype)
    except DTypeError as problem:
        raise DTypeError(f"{what}: {problem.message}") from None
    assert isinstance(record, Record)
    return record


def words_of(host: _Host) -> _Host:
    """A contiguous copy in this machine's byte order, padded to whole words."""
    if host.nbytes >= 2**31:
        raise BadValueError(f"an array of structs must be under 2 GiB, and this one has {host.nbytes:,} bytes")
    words = np.zeros(-(-host.nbytes // WORD), np.uint32)
    structs_in(words, host.shape, host.dtype)[...] = host
    return words


def structs_in(words: _Host, shape: tuple[int, ...], dtype: np.dtype[Any]) -> _Host:
    return np.ndarray(shape, dtype.newbyteorder("="), words.data)


class StructArray:
    """A device copy of a structured array. Kernels take it, and `np.asarray` copies it back."""

    def __init__(self, host: _Host, device: Any = None) -> None:
        record_of(host.dtype, "this array")
        self.shape: tuple[int, ...] = host.shape
        self.dtype = host.dtype.newbyteorder("=")
        self.device: Device = as_device(device)
        self.words = View.upload(self.device, words_of(host))

    def __len__(self) -> int:
        return len(np.broadcast_to(0, self.shape))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> _Host:
        if copy is False:
            raise BadValueError("an array on a device cannot be read without a copy")
        return np.asarray(structs_in(self.words.download(), self.shape, self.dtype), dtype)

    def __repr__(self) -> str:
        return f"<spvkit.StructArray of shape {self.shape} and dtype {self.dtype} on {self.device.name}>"
