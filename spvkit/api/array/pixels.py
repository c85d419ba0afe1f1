"""Between the pixels that users hold, in arrays or Pillow images, and the texels of a format."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.base.errors import ArgumentError, DTypeError, OutOfRangeError, ShapeError
from spvkit.base.images import FORMATS, Format
from spvkit.ir import texels

_DEFAULT_ENCODINGS = {
    "uint8": "8_unorm",
    "int8": "8_snorm",
    "uint16": "16_unorm",
    "int16": "16_snorm",
    "uint32": "32_uint",
    "int32": "32_sint",
    "float16": "16_float",
    "float32": "32_float",
    "float64": "32_float",
}
_GRAY_MODES = ("L", "I", "F", "I;16", "I;16B", "I;16L")


def as_array(pixels: Any, format: Format | None) -> Any:
    """A NumPy array or a device array."""
    pillow = sys.modules.get("PIL.Image")
    if pillow and isinstance(pixels, pillow.Image):
        if pixels.mode in _GRAY_MODES:
            # Pillow's own conversion would clip them to 8 bits.
            gray, colours = as_array(np.asarray(pixels), format), min(len(format.channels), 3) if format else 1
            return np.stack([gray] * colours, -1) if colours > 1 else gray
        if format and len(format.channels) == 1:
            return np.asarray(pixels.convert("L"))
        return np.asarray(pixels.convert("RGBA"))[..., [*map("rgba".index, format.channels if format else "rgba")]]
    if isinstance(pixels, Array | sk.Image):
        return sk.asarray(pixels)
    if (host := np.asarray(pixels)).dtype.kind not in "buif" or not host.ndim:
        raise ArgumentError(f"pixels must be an array of real numbers or a Pillow image, not {type(pixels).__name__}")
    return host.astype(host.dtype.newbyteorder("="), copy=False)


def format_of(pixels: Any, layer_axes: int) -> Format:
    """Only a 2D or 3D image is taken to have an axis of channels."""
    if pixels.dtype.name not in _DEFAULT_ENCODINGS:
        raise DTypeError(f'pixels of {pixels.dtype} need a format, such as "r32_sint" or "rgba8_unorm"')
    channels = {2: "rg", 3: "rgba", 4: "rgba"}.get(pixels.shape[-1], "r") if pixels.ndim > layer_axes + 2 else "r"
    return FORMATS[channels + _DEFAULT_ENCODINGS[pixels.dtype.name]]


def as_texels(pixels: Any, format: Format) -> Any:
    """An array of `format.stored`. Floats and `uint8` are values; other integers are the bits themselves."""
    xp: Any = sk if isinstance(pixels, Array) else np
    stored, count, is_value = format.stored, len(format.channels), format.sampled.is_float
    if format.is_packed and pixels.dtype.name == stored.name:
        return pixels
    lacks_alpha = count == 4 and pixels.shape[-1:] == (3,)
    if count > 1 and pixels.shape[-1:] != (count,) and not lacks_alpha:
        raise ShapeError(f"pixels of {format.name} need a last axis of {count}, but have the shape {pixels.shape}")
    if is_value and pixels.dtype.name in ("uint8", "bool") and pixels.dtype.name != stored.name:
        pixels = pixels.astype(np.float32) / (255 if pixels.dtype.name == "uint8" else 1)
    if format.is_packed:
        if xp is sk or pixels.dtype.kind != "f":
            raise DTypeError(f"pixels of {format.name} are packed uint32, or floats on the host; not {pixels.dtype}")
        return texels.encoded(np.concatenate([pixels, np.ones_like(pixels)], -1), format)[..., 0]
    one = stored.greatest if is_value and stored.is_integer else 1
    if stored.is_integer and pixels.dtype.name != stored.name:
        if is_value and pixels.dtype.kind == "f":
            pixels = xp.nan_to_num(pixels.astype(np.float32))
            pixels = xp.round(xp.clip(pixels, -(stored.category == "int"), 1) * one)
        else:
            _require_fit(pixels, format)
    with np.errstate(over="ignore"):
        pixels = pixels.astype(stored.dtype, copy=False)
    return xp.concatenate([pixels, xp.full_like(pixels[..., :1], one)], axis=-1) if lacks_alpha else pixels


def _require_fit(pixels: Any, format: Format) -> None:
    stored = format.stored
    if np.can_cast(np.dtype(pixels.dtype), stored.dtype):
        return
    if isinstance(pixels, Array) or (pixels.dtype.kind == "f" and (pixels != np.trunc(pixels)).any()):
        raise DTypeError(f"pixels of {format.name} must be {stored}, not {pixels.dtype}; cast them")
    if pixels.size and not stored.least <= pixels.min() <= pixels.max() <= stored.greatest:
        raise OutOfRangeError(f"the pixels go from {pixels.min()} to {pixels.max()}, past what {format.name} holds")


def to_pillow(stored: np.ndarray[Any, Any], format: Format, width: int) -> Any:
    try:
        from PIL import Image
    except ImportError:
        raise ImportError("this needs Pillow; run: pip install pillow") from None
    rgba = texels.decoded(stored.reshape(-1, width, format.width), format.without_srgb)
    if format.sampled.is_float:
        rgba = texels.encoded(rgba, FORMATS["rgba8_unorm"])
    shown = np.clip(rgba, 0, 255).astype(np.uint8)
    return Image.fromarray(shown[..., 0] if len(format.channels) == 1 else shown[..., : max(len(format.channels), 3)])
