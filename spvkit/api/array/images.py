"""`sk.Image` and `sk.Sampler`."""

from __future__ import annotations

import io
import operator
from collections.abc import Hashable, Iterable, Sequence
from itertools import pairwise
from math import prod
from typing import Any, NamedTuple

import numpy as np

import spvkit as sk
from spvkit.api.array import pixels as conversions
from spvkit.api.array.arguments import common_device
from spvkit.api.array.array import Array
from spvkit.api.array.trees import Node
from spvkit.base.dtypes import DType
from spvkit.base.errors import ArgumentError, BadValueError, CompileError, DeviceError, DTypeError, ShapeError
from spvkit.base.images import (
    ADDRESS_MODES,
    BORDERS,
    DIMENSIONS,
    FACES,
    FILTERS,
    FORMATS,
    MAX_ANISOTROPY,
    Dimension,
    Format,
    ImageView,
    SamplerState,
    as_format,
)
from spvkit.runtime.device import Device
from spvkit.runtime.storage import ImageStorage
from spvkit.tensor.layout import contiguous
from spvkit.tensor.trace import active_trace, require_untraced
from spvkit.vulkan.images import ImageShape


class Sampler(Node):
    """How a texture is filtered, and what lies past its edges. It belongs to no device.

    `filter` is "linear" or "nearest", within a level, and `mip_filter` between levels; by default it is the same.
    `address` is "clamp", "repeat", "mirror" or "border", or one of those for each axis. `border` is "transparent",
    "black" or "white". `anisotropy` is the greatest ratio, up to 16.
    """

    def __init__(
        self,
        filter: str = "linear",
        address: str | Sequence[str] = "clamp",
        *,
        mip_filter: str | None = None,
        border: str = "transparent",
        anisotropy: int = 1,
    ) -> None:
        axes = list(address) if isinstance(address, tuple | list) else [address]
        if not 1 <= len(axes) <= 3:
            raise BadValueError(f"address takes one mode, or one for each of up to three axes, not {len(axes)}")
        if anisotropy not in range(1, MAX_ANISOTROPY + 1):
            raise BadValueError(f"anisotropy is an integer from 1 to {MAX_ANISOTROPY}, not {anisotropy!r}")
        x, y, z = (_choice("address", mode, ADDRESS_MODES) for mode in [*axes, axes[-1], axes[-1]][:3])
        filters = _choice("filter", filter, FILTERS), _choice("mip_filter", mip_filter or filter, FILTERS)
        self._word = SamplerState(*filters, x, y, z, _choice("border", border, BORDERS), int(anisotropy) - 1).encoded()

    def _to_tree(self) -> tuple[Hashable, dict[str, Any]]:
        return _SamplerKind(self._word), {}

    @classmethod
    def _from_tree(cls, static: Any, parts: dict[str, Any]) -> Sampler:
        sampler = object.__new__(cls)
        sampler._word = static.word
        return sampler

    def __eq__(self, other: object) -> bool:
        return self._word == other._word if isinstance(other, Sampler) else NotImplemented

    def __hash__(self) -> int:
        return self._word

    def __repr__(self) -> str:
        return f"spvkit.{_SamplerKind(self._word)}"


class _SamplerKind(NamedTuple):
    word: int

    def __str__(self) -> str:
        filter, mip_filter, *address, border, anisotropy, _ = SamplerState.decoded(self.word)
        modes = tuple(ADDRESS_MODES[mode] for mode in address)
        return (
            f"Sampler({FILTERS[filter]!r}, {modes[0] if len(set(modes)) == 1 else modes!r}, "
            f"mip_filter={FILTERS[mip_filter]!r}, border={BORDERS[border]!r}, anisotropy={anisotropy + 1})"
        )


def _choice(name: str, given: Any, choices: Sequence[str]) -> int:
    if not isinstance(given, str) or given not in choices:
        raise BadValueError(f"{name} is one of {', '.join(map(repr, choices))}, not {given!r}")
    return choices.index(given)


def sampler_word(value: Any, what: str, textures: Iterable[tuple[Image, str]] = ()) -> int:
    """Its encoded SamplerState, for use with these textures, each of which has its description."""
    if not isinstance(value, Sampler):
        raise ArgumentError(f"{what} must be an sk.Sampler, not {type(value).__name__}")
    state = SamplerState.decoded(value._word)
    for texture, name in textures:
        if state.blends and not texture._kind.can_filter:
            raise DeviceError(
                f"{name} is sampled with a filter, which {_owner(texture)} lacks for the format {texture.format}; "
                'use filter="nearest"'
            )
        if texture.handle.dtype.is_integer:
            state = state._replace(is_for_integers=1)
    return state.encoded()


class _ImageKind(NamedTuple):
    """All that a jitted function is compiled for."""

    format: str
    dimension: str
    layers: tuple[int, ...]
    """The first axes of its array."""
    extent: tuple[int, ...]
    """The next ones, from the first level that it shows. The last is the width."""
    channels: tuple[int, ...]
    first_level: int
    levels: int
    can_filter: bool
    can_store: bool

    def __str__(self) -> str:
        shape = (*self.layers, *self.extent, *self.channels)
        return f"{self.dimension} image of {self.format} and shape {shape}" + f", with {self.levels} levels" * (
            self.levels > 1
        )


class Image(Node):
    """An image on a device, which `sk.image` makes. `np.asarray` and `sk.asarray` copy its first level."""

    _kind: _ImageKind
    handle: Array
    """It stands for the image wherever arrays are tracked, and has no elements."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        raise ArgumentError("an image is made by sk.image(pixels, format); a kernel's parameter is an sl.Image")

    def _to_tree(self) -> tuple[Hashable, dict[str, Any]]:
        return self._kind, {"image": self.handle}

    @classmethod
    def _from_tree(cls, static: Any, parts: dict[str, Any]) -> Image:
        image = object.__new__(cls)
        image._kind, image.handle = static, parts["image"]
        return image

    @property
    def format(self) -> str:
        return self._kind.format

    @property
    def dtype(self) -> DType:
        """That of its array."""
        return FORMATS[self._kind.format].stored

    @property
    def shape(self) -> tuple[int, ...]:
        """That of its array, such as (height, width, 4)."""
        return *self._kind.layers, *self._kind.extent, *self._kind.channels

    @property
    def size(self) -> tuple[int, ...]:
        """As a kernel sees it, such as (width, height). An array's layers come last."""
        return *self._kind.extent[::-1], *self._kind.layers[: DIMENSIONS[self._kind.dimension].is_array]

    @property
    def levels(self) -> int:
        """The number of mip levels."""
        return self._kind.levels

    @property
    def device(self) -> Device | None:
        return self.handle.device

    def level(self, number: int) -> Image:
        """A view of one mip level."""
        kind = self._kind
        if not -kind.levels <= (number := operator.index(number)) < kind.levels:
            raise BadValueError(f"there is no level {number} in an image with {kind.levels}")
        number %= kind.levels
        extent = tuple(max(length >> number, 1) for length in kind.extent)
        view = kind._replace(extent=extent, first_level=kind.first_level + number, levels=1)
        return Image._from_tree(view, {"image": self.handle})

    def write(self, pixels: Any) -> None:
        """Replaces the first level, from anything that `sk.image` takes."""
        format = FORMATS[self.format]
        if active_trace():
            if not isinstance(pixels, np.ndarray | Array | Image):
                raise CompileError(f"a jitted function writes an image from an array, not a {type(pixels).__name__}")
            pixels = sk.asarray(pixels)
        texels = conversions.as_texels(conversions.as_array(pixels, format), format)
        shapes = {self.shape, self.shape[: len(self.shape) - len(self._kind.channels)] + (1,) * (format.width == 1)}
        if texels.shape not in shapes and (*texels.shape, 1) not in shapes:
            raise ShapeError(f"the image has the shape {self.shape}, but the pixels have {texels.shape}")
        if active_trace():
            self._copy_in_trace(texels, to_image=True)
            return
        common_device([texels], (storage := self._storage()).device)
        array = sk.asarray(texels, device=storage.device)
        if not array.layout.is_contiguous or array.binding().base_offset or array.is_split:
            array = sk.copy(array)
        storage.copy(self._kind.first_level, array, to_image=True)

    def generate_mips(self) -> None:
        """Fills each level after the first by halving the one before it."""
        if active_trace():
            from spvkit.api.array.image_kernels import mip_kernel

            for large, small in pairwise(map(self.level, range(self.levels))):
                dimension, size = small._as_layers()
                mip_kernel(FORMATS[self.format], dimension)(large, Sampler(), small, threads=size)
        elif self.levels > 1:
            storage = self._storage()
            storage.device.context.generate_levels(storage.image, self._kind.first_level, self.levels)

    def _as_array(self) -> Array:
        if active_trace():
            self._copy_in_trace(array := sk.empty(self.shape, self.dtype), to_image=False)
            return array
        storage = self._storage()
        array = Array.allocate(storage.device, self.dtype, self.shape)
        storage.copy(self._kind.first_level, array, to_image=False)
        return array

    def _as_layers(self) -> tuple[Dimension, tuple[int, ...]]:
        """Its dimension and size, with the faces of cubes as layers."""
        name = "2d_array" if self._kind.dimension.startswith("cube") else self._kind.dimension
        return DIMENSIONS[name], size_in(self, ImageView(name, 0, 1))

    def _copy_in_trace(self, array: Array, to_image: bool) -> None:
        from spvkit.api.array.image_kernels import copy_kernel

        format, (dimension, size) = FORMATS[self.format].without_srgb, self._as_layers()
        if format.is_packed or format.encoding == "snorm":
            raise CompileError(
                f"a kernel cannot keep all the bits of {format.name}, so a jitted function cannot copy such an image "
                "to or from an array; do it outside, or read and write its values in a kernel"
            )
        plain = Image._from_tree(self._kind._replace(format=format.name), {"image": self.handle})
        copy_kernel(format, dimension)(plain, array.reshape(*size[::-1], format.width), to_image, threads=size)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        if copy is False:
            raise BadValueError("an image on a device cannot be read without a copy")
        return np.asarray(self._as_array(), dtype)

    def to_pillow(self) -> Any:
        """An 8-bit `PIL.Image` of the first level. Floats are clipped to [0, 1], and layers are stacked downwards."""
        return conversions.to_pillow(self.__array__(), FORMATS[self.format], self._kind.extent[-1])

    def _repr_png_(self) -> bytes | None:
        try:
            self.to_pillow().save(file := io.BytesIO(), "PNG")
        except ImportError:
            return None
        return file.getvalue()

    def _storage(self) -> ImageStorage:
        require_untraced(self.handle.storage)
        storage: ImageStorage = self.handle.storage
        return storage

    def __reduce__(self) -> tuple[Any, ...]:
        """Like an array, it arrives on the default device."""
        return _restored, (self._kind, [np.asarray(self.level(number)) for number in range(self.levels)])

    def copy(self) -> Image:
        """A new image with the same levels."""
        _require_no_trace()
        return _restored(self._kind, [self.level(number)._as_array() for number in range(self.levels)])

    def __repr__(self) -> str:
        return f"<spvkit {self._kind}{f' on {self.device.name}' if self.device else ''}>"


def image(
    pixels: Any,
    format: str | None = None,
    *,
    layers: bool = False,
    cube: bool = False,
    levels: int | str = 1,
    device: Any = None,
) -> Image:
    """Copies a NumPy array, a device array or a Pillow image to a new image.

    The axes are ([depth,] [height,] width, channels), and a format of one channel needs no last axis. With `cube`, six
    faces come before them, and with `layers`, any number of layers or cubes. `levels` is a number of mip levels or
    "all"; they are generated.
    """
    _require_no_trace()
    chosen = None if format is None else as_format(format)
    given = conversions.as_array(pixels, chosen)
    chosen = chosen or conversions.format_of(given, bool(layers) + bool(cube))
    texels = conversions.as_texels(given, chosen)
    made = _allocated(_kind_of(texels.shape, chosen, bool(layers), bool(cube), levels), common_device([texels], device))
    made.write(texels)
    made.generate_mips()
    return made


def _require_no_trace() -> None:
    if active_trace():
        raise CompileError("an image cannot be made inside a jitted function; make it outside, and pass it in")


def _kind_of(shape: tuple[int, ...], format: Format, is_array: bool, is_cube: bool, levels: Any) -> _ImageKind:
    first = is_array + is_cube
    has_channels = format.width > 1 or (len(shape) > first + 2 and shape[-1] == 1)
    extent = shape[first : len(shape) - has_channels]
    name = ("cube" if is_cube else f"{len(extent)}d") + "_array" * is_array
    if name not in DIMENSIONS or 0 in shape:
        raise ShapeError(f"pixels of the shape {shape} make no image of {format.name}; {_axes(format, is_array)}")
    if is_cube and (len(extent) != 2 or extent[0] != extent[1] or shape[first - 1] != FACES):
        raise ShapeError(f"a cube has {FACES} square faces, so its pixels cannot have the shape {shape}")
    most = max(extent).bit_length()
    if levels != "all" and (not isinstance(levels, int | np.integer) or not 1 <= levels <= most):
        raise BadValueError(f'levels is "all" or, at this size, an integer from 1 to {most}; not {levels!r}')
    channels, levels = shape[len(shape) - has_channels :], most if levels == "all" else int(levels)
    return _ImageKind(format.name, name, shape[:first], extent, channels, 0, levels, False, False)


def _axes(format: Format, is_array: bool) -> str:
    first = "layers, " if is_array else "[depth,] "
    return f"the axes are ({first}[height,] width{f', {format.width}' * (format.width > 1)}), and none is empty"


def _allocated(kind: _ImageKind, device: Device) -> Image:
    (x, y, z), format = (*kind.extent[::-1], 1, 1)[:3], FORMATS[kind.format]
    shape = ImageShape(format, DIMENSIONS[kind.dimension], (x, y, z), prod(kind.layers), kind.levels)
    storage = ImageStorage(device, shape)
    kind = kind._replace(first_level=0, can_filter=storage.image.can_filter, can_store=storage.image.can_store)
    return Image._from_tree(kind, {"image": Array(storage, format.sampled, contiguous((1,)))})


def _restored(kind: _ImageKind, levels: Sequence[Any]) -> Image:
    made = _allocated(kind, common_device(levels))
    for number, texels in enumerate(levels):
        made.level(number).write(texels)
    return made


class ImageUse(NamedTuple):
    """What a kernel or a module declares."""

    dimension: str
    element: DType
    is_storage: bool
    formats: tuple[str, ...] = ()
    """Those that it takes, if not all of that element type."""


def view_for(value: Any, use: ImageUse, what: str) -> ImageView:
    """Refuses an image that does not fit. A storage image shows its first level alone."""
    if not isinstance(value, Image):
        advice = "; make one with sk.image" if hasattr(value, "__array_interface__") or isinstance(value, Array) else ""
        raise ArgumentError(f"{what} must be an sk.Image, not {type(value).__name__}{advice}")
    kind = value._kind
    if use.dimension != kind.dimension and not (use.dimension == "2d_array" and kind.dimension.startswith("cube")):
        raise ShapeError(f"{what} must be a {use.dimension} image, not a {kind}")
    if use.formats and kind.format not in use.formats:
        raise DTypeError(f"{what} must be an image of {use.formats[0]}, not of {kind.format}")
    if (sampled := value.handle.dtype) is not use.element:
        raise DTypeError(f"{what} reads {use.element}, but an image of {kind.format} gives {sampled}")
    if use.is_storage and not kind.can_store:
        raise DeviceError(f"{what} is a storage image, and {_owner(value)} has none of the format {kind.format}")
    return ImageView(use.dimension, kind.first_level, 1 if use.is_storage else kind.levels)


def size_in(image: Image, view: ImageView) -> tuple[int, ...]:
    """An array of layers that shows cubes counts their faces."""
    return image.size if view.dimension == image._kind.dimension else (*image.size[:2], prod(image._kind.layers))


def _owner(image: Image) -> str:
    return image.device.name if image.device else "the device"
