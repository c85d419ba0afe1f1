"""Fourier transforms. ONNX keeps a complex number as a last axis of two reals."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.numpy.manipulation import as_axis
from spvkit.onnx.ops.indexing import take
from spvkit.onnx.registry import op
from spvkit.onnx.tensors import element_type
from spvkit.onnx.values import Value, converted, on_device, positions, rounds_once, widened
from spvkit.tensor.shapes import int32_size


@op("DFT", since=20)
@rounds_once
def dft(x: Array, length: int | None = None, axis: int = -2, *, inverse: int = 0, onesided: int = 0) -> Any:
    axis = as_axis(axis, x.ndim)
    signal = x[..., 0] if x.shape[-1] == 1 else x[..., 0] + 1j * x[..., 1]
    if inverse and onesided:
        return sk.expand_dims(sk.fft.irfft(signal, n=length, axis=axis), -1)
    spectrum = (sk.fft.ifft if inverse else sk.fft.rfft if onesided else sk.fft.fft)(signal, n=length, axis=axis)
    return sk.stack([spectrum.real, spectrum.imag], axis=-1)


@op("DFT", since=17, forwards_to=[dft])
def dft_by_attribute(x: Array, length: int | None = None, *, axis: int = 1, **flags: int) -> Any:
    return dft(x, length, axis, **flags)


@op("STFT")
def stft(x: Array, step: int, window: Array | None = None, length: int | None = None, *, onesided: int = 1) -> Any:
    x = x if x.ndim == 3 else x[..., None]
    length = length or (x.shape[1] if window is None else len(window))
    frames = take(x, positions((x.shape[1] - length) // step + 1, 0, 2) * step + positions(length, 1, 2), 1)
    (spectrum,) = dft(frames if window is None else widened(frames) * window[:, None], length, 2, onesided=onesided)
    return converted(spectrum, x.dtype)


@op("spvkit.Slope")
def slope(y: Array, x: Array) -> Array:
    """The tangent of a bin's phase; see `phases`."""
    return sk.where(y == 0, y, y / sk.where(x == 0, 0, x))


@op("MelWeightMatrix")
def mel_weight_matrix(
    bands: int, length: int, rate: int, low: float, high: float, *, output_datatype: int = 1
) -> Value:
    int32_size((bands, length // 2 + 1))
    # The mel scale is linear in log(1 + hertz / 700). Each band is a triangle over three neighbouring edges.
    mels = np.linspace(math.log1p(low / 700), math.log1p(high / 700), bands + 2, endpoint=False)
    edges = on_device(((length + 1) * 700 * np.expm1(mels) // rate).astype(np.int32))
    left, peak, right, bins = edges[:-2], edges[1:-1], edges[2:], positions(length // 2 + 1, 0, 2)
    slopes = sk.where(bins < peak, (bins - left) / (peak - left), (right - bins) / (right - peak))
    return converted(sk.where(bins == peak, 1, sk.maximum(slopes, 0)), element_type(output_datatype))
