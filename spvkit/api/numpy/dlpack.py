"""DLPack. NumPy makes and reads the capsules; this gives it the memory, and carries the types that it does not know."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.array.tracing import require_unmasked
from spvkit.base import dtypes
from spvkit.base.dtypes import DType, as_dtype
from spvkit.base.errors import ArgumentError, Error
from spvkit.runtime.device import Device, as_device
from spvkit.runtime.sharing import adopt, lend
from spvkit.tensor.layout import strided
from spvkit.tensor.shapes import checked_size
from spvkit.tensor.trace import active_trace, require_readable

_DLPACK_HOST = (1, 0)
"""DLPack's name for the host. What is exported is always memory that the host can read."""
_UNSIGNED = 1
_CODES = {
    dtypes.bfloat16: 4,
    dtypes.complex32: 5,
    dtypes.float8_e4m3fn: 10,
    dtypes.float8_e4m3fnuz: 11,
    dtypes.float8_e5m2: 12,
    dtypes.float8_e5m2fnuz: 13,
    dtypes.float8_e8m0fnu: 14,
}
"""These pass through NumPy as unsigned integers, with the code in the capsule changed."""
_TYPE_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 16 + 2 * ctypes.sizeof(ctypes.c_void_p)}
"""Where each kind of capsule has its tensor. A versioned one's flags are the 64 bits before it."""
_IS_COPIED = 2
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class ExchangeError(Error, BufferError):
    """An array that cannot be handed over in the way that was asked."""


class _Tensor(ctypes.Structure):
    """The start of a DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


def _tensor_in(capsule: Any) -> _Tensor:
    name = _capsule_name(capsule)
    if name not in _TYPE_OFFSETS:
        raise ExchangeError("__dlpack__ gave a capsule that is not DLPack's, or that has been used")
    return _Tensor.from_address(_capsule_pointer(capsule, name) + _TYPE_OFFSETS[name])


def _flags_in(capsule: Any) -> ctypes.c_uint64:
    """A capsule without a version has none."""
    is_versioned = _capsule_name(capsule) != b"dltensor"
    return (
        ctypes.c_uint64.from_address(ctypes.addressof(_tensor_in(capsule)) - 8) if is_versioned else ctypes.c_uint64()
    )


def _lent(x: Array, carrier: np.dtype[Any]) -> np.ndarray[Any, Any] | None:
    """The view on its own memory, which it keeps alive, if the host can see that."""
    memory = lend(x.storage) if x.size else np.empty(0, np.uint8)
    x.storage.device.collect_reports()
    if memory is None:
        return None
    strides = None if x.layout.is_contiguous else [stride * x.itemsize for stride in x.layout.strides]
    host: np.ndarray[Any, Any] = np.ndarray(x.shape, carrier, memory.data, x.layout.offset * x.itemsize, strides)
    host.flags.writeable = x.flags.writeable
    return host


def _to_dlpack(x: Array, stream: Any, max_version: Any, dl_device: Any, copy: bool | None) -> Any:
    """Waits for the work on the array, then shares its memory if the host can see it."""
    require_readable(x.storage)
    if stream is not None or (dl_device is not None and tuple(dl_device) != _DLPACK_HOST):
        raise ExchangeError("an array is exported only to the host, with no stream")
    if x.dtype not in _CODES and (x.dtype.category == "packed" or not as_dtype(x.dtype.host).in_numpy):
        raise ExchangeError(f"{x.dtype} has no layout in DLPack; cast it first")
    carrier = np.dtype(f"u{x.dtype.itemsize}") if x.dtype in _CODES else x.dtype.dtype
    # PyTorch aborts on a negative stride, and ignores that an array is read-only.
    is_awkward = min(x.layout.strides, default=0) < 0 or not x.flags.writeable
    host = _lent(x, carrier) if copy is False or not (copy or is_awkward) else None
    if host is None and copy is False:
        raise ExchangeError(f"copy=False was given, but the host cannot see the memory of {x.storage.device.name}")
    is_copied = host is None
    if host is None:
        host = x.download().view(carrier)
    capsule = host.__dlpack__(**({} if max_version is None else {"max_version": max_version}))
    _flags_in(capsule).value |= _IS_COPIED * is_copied
    if x.dtype in _CODES:
        _tensor_in(capsule).code = _CODES[x.dtype]
    return capsule


class _Relabelled:
    """Another library's array, as NumPy can read it. `dtype` is then the type that it had, if NumPy lacks that."""

    def __init__(self, source: Any) -> None:
        self._source = source
        self.dtype: DType | None = None
        self.is_copied = False

    def __dlpack__(self, **keywords: Any) -> Any:
        if tuple(self._source.__dlpack_device__()) != _DLPACK_HOST:
            keywords["dl_device"] = _DLPACK_HOST
        capsule = self._source.__dlpack__(**keywords)
        tensor = _tensor_in(capsule)
        self.is_copied = bool(_flags_in(capsule).value & _IS_COPIED)
        self.dtype = next((t for t, code in _CODES.items() if (code, t.bits) == (tensor.code, tensor.bits)), None)
        if self.dtype:
            tensor.code = _UNSIGNED
        return capsule


def _shared(host: np.ndarray[Any, Any], dtype: DType, device: Device) -> Array | None:
    """An array on the host's own memory, if the device can take it."""
    if not host.flags.writeable or any(stride < 0 or stride % host.itemsize for stride in host.strides):
        return None
    layout = strided(checked_size(host.shape), [stride // host.itemsize for stride in host.strides])
    adopted = adopt(device, host.ctypes.data, layout.span[1] * host.itemsize, host)
    if adopted is None or adopted[1] % host.itemsize:
        return None
    return Array(adopted[0], dtype, layout.shifted(adopted[1] // host.itemsize))


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Array:
    """Shares the memory of another library's array where the device can, and otherwise copies it."""
    if isinstance(x, Array):
        return sk.asarray(x, device=device, copy=copy)
    if not hasattr(x, "__dlpack__"):
        raise ArgumentError(f"a {type(x).__name__} does not offer DLPack; use asarray")
    require_unmasked(x)
    source = _Relabelled(x)
    try:
        host = np.from_dlpack(source)
    except Error:
        raise
    except (BufferError, RuntimeError, ValueError) as problem:
        raise ExchangeError(f"this {type(x).__name__} cannot be taken through DLPack: {problem}") from problem
    if copy is False and source.is_copied:
        raise ExchangeError(f"copy=False was given, but this {type(x).__name__} gave a copy of its memory")
    dtype = source.dtype or as_dtype(host.dtype)
    host = host.view(dtype.dtype)
    may_share = host.size and not copy and not active_trace()
    if may_share and (shared := _shared(host, dtype, as_device(device))) is not None:
        return shared
    if host.size and copy is False:
        raise ExchangeError(
            "copy=False was given, but this memory is read-only, misaligned or beyond the device's reach"
        )
    return sk.asarray(host, device=device)
