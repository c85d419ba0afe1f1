"""What images and samplers are, as data: formats, dimensions and a sampler's settings."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from spvkit.base import dtypes
from spvkit.base.dtypes import DType
from spvkit.base.errors import BadValueError


class Format(NamedTuple):
    name: str
    channels: str
    """In the order of memory."""
    bits: tuple[int, ...]
    encoding: str
    """One of unorm, snorm, srgb, uint, sint and float."""
    vulkan: str
    spirv: str
    """That of a storage image. An sRGB image is stored to through a view that does not convert."""

    @property
    def is_packed(self) -> bool:
        """Whether a texel's channels share one word."""
        return len(set(self.bits)) > 1

    @property
    def stored(self) -> DType:
        """The type of an array of its texels."""
        if self.is_packed:
            return dtypes.uint32
        kind = {"snorm": "int", "sint": "int", "float": "float"}.get(self.encoding, "uint")
        return dtypes.BY_NAME[f"{kind}{self.bits[0]}"]

    @property
    def width(self) -> int:
        """The elements of that type in a texel."""
        return 1 if self.is_packed else len(self.channels)

    @property
    def sampled(self) -> DType:
        """The type that a kernel reads and writes."""
        return {"uint": dtypes.uint32, "sint": dtypes.int32}.get(self.encoding, dtypes.float32)

    @property
    def without_srgb(self) -> Format:
        return FORMATS[self.name.replace("srgb", "unorm")]


_SPIRV_SUFFIXES = {"unorm": "", "srgb": "", "snorm": "Snorm", "uint": "ui", "sint": "i", "float": "f"}
_ENCODINGS = {8: "unorm snorm uint sint", 16: "unorm snorm uint sint float", 32: "uint sint float"}


def _plain(channels: str, bits: int, encoding: str) -> Format:
    vulkan = "".join(f"{channel}{bits}" for channel in channels) + "_" + encoding.replace("float", "sfloat")
    spirv = "Unknown" if channels == "bgra" else f"{channels.capitalize()}{bits}{_SPIRV_SUFFIXES[encoding]}"
    return Format(f"{channels}{bits}_{encoding}", channels, (bits,) * len(channels), encoding, vulkan.upper(), spirv)


def _formats() -> Iterator[Format]:
    for bits, encodings in _ENCODINGS.items():
        yield from (_plain(channels, bits, each) for channels in ("r", "rg", "rgba") for each in encodings.split())
    yield from (
        _plain("r", 8, "srgb"),
        _plain("rgba", 8, "srgb"),
        _plain("bgra", 8, "srgb"),
        _plain("bgra", 8, "unorm"),
    )
    yield Format("rgb10a2_unorm", "rgba", (10, 10, 10, 2), "unorm", "A2B10G10R10_UNORM_PACK32", "Rgb10A2")
    yield Format("rg11b10_float", "rgb", (11, 11, 10), "float", "B10G11R11_UFLOAT_PACK32", "R11fG11fB10f")


FORMATS = {format.name: format for format in _formats()}


def as_format(name: Any) -> Format:
    if not isinstance(name, str) or name not in FORMATS:
        from difflib import get_close_matches

        near = get_close_matches(str(name).lower(), FORMATS) or ["rgba8_unorm", "rgba8_srgb", "rgba16_float"]
        raise BadValueError(f"spvkit has no image format {name!r}; the nearest are {', '.join(near)}")
    return FORMATS[name]


class Dimension(NamedTuple):
    name: str
    rank: int
    """The axes of one layer."""
    is_array: bool = False
    is_cube: bool = False

    @property
    def indices(self) -> int:
        """The integers that pick a texel. The last counts layers, and a cube's faces are layers."""
        return self.rank + (self.is_array or self.is_cube)

    @property
    def sizes(self) -> int:
        """The components of its size, whose last counts an array's layers or cubes."""
        return self.rank + self.is_array

    @property
    def coordinates(self) -> int:
        """The floats that a sample takes. A cube takes a direction."""
        return self.sizes + self.is_cube

    @property
    def gradients(self) -> int:
        """The coordinates that have a gradient: all but a layer."""
        return self.rank + self.is_cube


DIMENSIONS = {
    dimension.name: dimension
    for dimension in (
        *(Dimension(f"{rank}d", rank) for rank in (1, 2, 3)),
        Dimension("cube", 2, is_cube=True),
        *(Dimension(f"{rank}d_array", rank, is_array=True) for rank in (1, 2)),
        Dimension("cube_array", 2, is_array=True, is_cube=True),
    )
}
"""In the order of VkImageViewType."""
FACES = 6


def as_dimension(given: Any) -> Dimension:
    name = f"{given}d" if type(given) is int else given
    if not isinstance(name, str) or name not in DIMENSIONS:
        named = ", ".join(f'"{name}"' for name in list(DIMENSIONS)[3:])
        raise BadValueError(f"an image's dimension is 1, 2, 3 or one of {named}; not {given!r}")
    return DIMENSIONS[name]


class ImageView(NamedTuple):
    """The part of an image that a descriptor shows."""

    dimension: str
    first_level: int
    levels: int


FILTERS = ("nearest", "linear")
ADDRESS_MODES = ("repeat", "mirror", "clamp", "border")
BORDERS = ("transparent", "black", "white")
MAX_ANISOTROPY = 16


class SamplerState(NamedTuple):
    """Each choice is a position in one of the lists above, which have Vulkan's order."""

    filter: int
    mip_filter: int
    address_x: int
    address_y: int
    address_z: int
    border: int
    anisotropy: int
    """One less than the greatest ratio."""
    is_for_integers: int = 0
    """The colour of a border has the type of the texture."""

    @cache  # noqa: B019 (there are few)
    def encoded(self) -> int:
        """One word, so that a sampler is a constant of the IR, and the same on every device."""
        return sum(choice << 4 * position for position, choice in enumerate(self))

    @classmethod
    @cache
    def decoded(cls, word: int) -> SamplerState:
        return cls(*(word >> 4 * position & 15 for position in range(len(cls._fields))))

    @property
    def blends(self) -> bool:
        return bool(self.filter or self.mip_filter or self.anisotropy)
