"""Converts between the bits of texels and the numbers that a kernel sees, as Vulkan defines it."""

from __future__ import annotations

from itertools import accumulate
from typing import Any, TypeAlias

import numpy as np

from spvkit.base.images import Format

_Array: TypeAlias = np.ndarray[Any, Any]


def decoded(stored: _Array, format: Format) -> _Array:
    """From a last axis of `format.width` to RGBA. A channel that is missing reads 0, and alpha 1."""
    rgba = np.zeros((*stored.shape[:-1], 4), format.sampled.dtype)
    rgba[..., 3] = 1
    starts = accumulate(format.bits, initial=0)
    for position, (channel, bits, start) in enumerate(zip(format.channels, format.bits, starts, strict=False)):
        value = stored[..., 0] >> start & (1 << bits) - 1 if format.is_packed else stored[..., position]
        if format.encoding in ("unorm", "srgb", "snorm"):
            value = np.maximum(value / _scale(format, bits), -1)
        elif format.is_packed:
            # These floats are a float16 without its sign and its last digits.
            value = (value << 15 - bits).astype(np.uint16).view(np.float16)
        if format.encoding == "srgb" and channel != "a":
            value = np.where(value <= 0.04045, value / 12.92, ((value + 0.055) / 1.055) ** 2.4)
        rgba[..., "rgba".index(channel)] = value
    return rgba


def encoded(rgba: _Array, format: Format) -> _Array:
    """From a last axis in the order of RGBA to one of `format.width`. sRGB values must be encoded already."""
    stored = np.zeros((*rgba.shape[:-1], format.width), format.stored.dtype)
    starts = accumulate(format.bits, initial=0)
    for position, (channel, bits, start) in enumerate(zip(format.channels, format.bits, starts, strict=False)):
        value = rgba[..., "rgba".index(channel)]
        if format.encoding in ("unorm", "srgb", "snorm"):
            least = -(format.encoding == "snorm")
            value = np.rint(np.clip(np.nan_to_num(value.astype(np.float64)), least, 1) * _scale(format, bits))
        elif format.is_packed:
            value = (np.clip(value, 0, 65504).astype(np.float16).view(np.uint16) & 0x7FFF) >> 15 - bits
        if format.is_packed:
            stored[..., 0] |= value.astype(np.uint32) << start
        else:
            with np.errstate(over="ignore"):
                stored[..., position] = value
    return stored


def _scale(format: Format, bits: int) -> int:
    return (1 << bits - (format.encoding == "snorm")) - 1
