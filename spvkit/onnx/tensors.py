"""ONNX's element types and stored tensors."""

from __future__ import annotations

import math
import threading
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from spvkit.api.array.array import Array
from spvkit.api.numpy.creation import asarray
from spvkit.base.dtypes import BY_NAME, DType
from spvkit.base.errors import DTypeError, InvalidModuleError
from spvkit.onnx.files import external_data
from spvkit.onnx.protos import SparseTensorProto, TensorProto
from spvkit.onnx.values import Host
from spvkit.runtime.device import Device
from spvkit.tensor.shapes import as_shape, int32_size

_RENAMED = {
    "float": "float32",
    "double": "float64",
    "float8e8m0": "float8_e8m0fnu",
    "float6e2m3": "float6_e2m3fn",
    "float6e3m2": "float6_e3m2fn",
    "float4e2m1": "float4_e2m1fn",
}


@cache
def element_type(code: int) -> DType:
    name = TensorProto.DataType.Name(code).lower() if code in TensorProto.DataType.values() else str(code)
    if not (dtype := BY_NAME.get(_RENAMED.get(name, name.replace("float8e", "float8_e")))):
        raise DTypeError(f"the element type {name} is not supported")
    return dtype


def decode(tensor: TensorProto, model: Path | None, raw: bytes | None = None) -> Host:
    """`raw` is the tensor's raw data, if that was read apart from it."""
    dtype = element_type(tensor.data_type)
    if tensor.data_location == TensorProto.EXTERNAL:
        raw = external_data(tensor, model)
    elif tensor.HasField("raw_data"):
        raw = tensor.raw_data
    try:
        shape = as_shape(list(tensor.dims))
        if raw is None:
            return _converted_by_onnx(tensor)
        if len(raw) < -(-math.prod(shape) * dtype.bits // 8):
            raise ValueError(f"its data is truncated, to {len(raw):,} bytes")
        if dtype.bits < 8:
            return _converted_by_onnx(TensorProto(dims=shape, data_type=tensor.data_type, raw_data=raw))
        return np.frombuffer(raw, dtype.dtype).reshape(shape)
    except ValueError as problem:
        raise InvalidModuleError(
            f"the tensor {tensor.name!r} does not fit its shape {tuple(tensor.dims)}: {problem}"
        ) from None


def _converted_by_onnx(tensor: TensorProto) -> Host:
    from onnx.numpy_helper import to_array

    return to_array(tensor)


def decode_sparse(tensor: SparseTensorProto, model: Path | None) -> Host:
    values, indices = decode(tensor.values, model), decode(tensor.indices, model)
    dense = np.zeros(int32_size(as_shape(list(tensor.dims))), values.dtype)
    try:
        dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)] = values
    except (ValueError, IndexError, TypeError) as problem:
        raise InvalidModuleError(f"the sparse tensor {tensor.values.name!r} has bad indices: {problem}") from None
    return dense


class Weight:
    """A constant too large to be a shape. It moves to the device when first used, and leaves no copy on the host."""

    def __init__(self, host: Host) -> None:
        self._host: Host | None = host
        self._uploads: dict[Device, Array] = {}
        self._lock = threading.Lock()

    def host(self) -> Host:
        host = self._host
        return next(iter(self._uploads.values())).download() if host is None else host

    def on(self, device: Device | None) -> Array:
        """With no device, it is for a trace that becomes a saved program."""
        if device is None:
            with self._lock:
                self._host = self.host()
                return asarray(self._host)
        with self._lock:
            if device not in self._uploads:
                self._uploads[device] = Array.upload(device, self.host())
                self._host = None
            return self._uploads[device]

    def __reduce__(self) -> tuple[Any, ...]:
        return Weight, (self.host(),)
