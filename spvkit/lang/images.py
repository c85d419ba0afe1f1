"""Textures, storage images and samplers, as kernel code uses them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from spvkit.base import dtypes
from spvkit.base.images import DIMENSIONS, FACES, FORMATS, Dimension
from spvkit.ir import image_ops
from spvkit.ir import scalar_ops as ops
from spvkit.ir.core import Constant, Value
from spvkit.ir.image_ops import CHANNELS
from spvkit.ir.opdef import REGISTRY, OpDef
from spvkit.ir.report_ops import ASSERT, literal
from spvkit.ir.types import ImageType
from spvkit.lang.arrays import DeviceArray
from spvkit.lang.composites import Vector, leaves
from spvkit.lang.objects import Bounds, Context, Intrinsic, KernelObject, describe
from spvkit.lang.scalars import apply, as_index, assignable, cast, is_scalar, select

_SRGB_GAMMA = 2.4
_OFFSETS = range(-8, 8)
"""Those that every device takes."""


@dataclass(frozen=True, eq=False)
class DeviceSampler(KernelObject):
    value: Value

    @property
    def description(self) -> str:  # type: ignore[override]
        return f"the sampler {self.value.name}"


@dataclass(frozen=True, eq=False)
class DeviceImage(KernelObject):
    """A texture or a storage image."""

    value: Value
    levels: Value
    size: tuple[Value, ...]
    policy: Bounds

    @property
    def type(self) -> ImageType:
        assert isinstance(self.value.type, ImageType)
        return self.value.type

    @property
    def dimension(self) -> Dimension:
        return DIMENSIONS[self.type.dimension]

    @property
    def description(self) -> str:  # type: ignore[override]
        return f"the {'image' if self.type.format else 'texture'} {self.value.name}"

    def attribute(self, context: Context, name: str) -> Any:
        if name == "size":
            return _as_vector(self.size)
        if name == "levels" and not self.type.format:
            return self.levels
        methods: dict[str, Any] = {
            "sample": self._sample,
            "gather": self._gather,
            "load": self.load,
            "size_at": self._size_at,
        }
        if name in methods and self.type.format:
            raise context.error(f"{name} needs an sl.Texture, but {self.value.name} is an sl.Image, which is indexed")
        return Intrinsic(methods[name], name) if name in methods else super().attribute(context, name)

    def item(self, context: Context, index: Any) -> Vector:
        return self.load(context, index)

    def load(self, context: Context, position: Any, level: Any = 0) -> Vector:
        if self.dimension.is_cube and not self.type.format:
            raise context.error('a cube can only be sampled; to read its texels, declare it as Texture["2d_array"]')
        indices, bounds = self.indexed(context, position, level)
        texel = self._create(context, image_ops.IMAGE_LOAD, *indices, *bounds)
        return Vector((*(_from_srgb(context, part) for part in texel[:3]), texel[3]) if self._is_srgb else (*texel,))

    def set_item(self, context: Context, index: Any, value: Any) -> None:
        format = FORMATS[self._require_storage(context)]
        parts = [value] * CHANNELS if is_scalar(value) else leaves(value)
        if not len(format.channels) <= len(parts) <= CHANNELS:
            raise context.error(f"a texel of {format.name} needs {len(format.channels)} values, not {describe(value)}")
        parts += [0] * (CHANNELS - len(parts))
        texel = [assignable(context, part, format.sampled, self.description) for part in parts]
        if self._is_srgb:
            texel[:3] = (_to_srgb(context, part) for part in texel[:3])
        self._write(context, image_ops.IMAGE_STORE, index, texel)

    def atomic(self, context: Context, name: str, index: Any, *values: Any, **kind: str) -> Value:
        """With a `kind`, or else a compare-exchange."""
        if (format := self._require_storage(context)) not in ("r32_uint", "r32_sint"):
            raise context.error(f"{name} takes an image only of the format r32_uint or r32_sint, not {format}")
        typed = [assignable(context, value, self.type.element, self.description) for value in values]
        definition = image_ops.IMAGE_ATOMIC if kind else image_ops.IMAGE_COMPARE_EXCHANGE
        return self._write(context, definition, index, typed, **kind)[0]

    def indexed(self, context: Context, position: Any, level: Any = 0) -> tuple[list[Value], list[Value]]:
        """An access's x, y, z and level, and its bounds."""
        dimension, given = self.dimension, leaves(position)
        if len(given) != dimension.indices:
            raise context.error(f"{self.description} takes {dimension.indices} integers, not {describe(position)}")
        indices = [as_index(context, index, "the index of a texel") for index in given]
        extents = list(self._extents(context, level))
        if dimension.is_cube:
            extents[2:] = [apply(context, ops.MULTIPLY, self.size[2], FACES) if dimension.is_array else FACES]
        pairs = [(index, as_index(context, extent)) for index, extent in zip(indices, extents, strict=True)]
        if not _is_first(level):
            pairs.append((as_index(context, level), self.levels))
            self._assert_level(context, pairs[-1][0])
        bounds = [] if self.policy == "unchecked" else [value for pair in pairs for value in pair]
        return [*indices, *[as_index(context, 0)] * (3 - len(indices)), as_index(context, level)], bounds

    def _assert_level(self, context: Context, level: Value) -> None:
        if self.policy == "raise":
            holds = apply(context, ops.LESS, *(cast(context, n, dtypes.uint32) for n in (level, self.levels)))
            text = f"bad level {{}} in a read of {literal(self.value.name)}, which has {{}}"
            context.builder.do(ASSERT, holds, level, self.levels, text=text, error="index")

    def _extents(self, context: Context, level: Any) -> Sequence[Any]:
        if _is_first(level):
            return self.size
        rank, level = self.dimension.rank, as_index(context, level, "a mip level")
        halved = (apply(context, ops.SHIFT_RIGHT, length, level) for length in self.size[:rank])
        return [*(apply(context, ops.MAXIMUM, length, 1) for length in halved), *self.size[rank:]]

    def _size_at(self, context: Context, level: Any) -> Any:
        return _as_vector(self._extents(context, level))

    def _write(
        self, context: Context, definition: OpDef, position: Any, values: list[Value], **attributes: str
    ) -> Sequence[Value]:
        indices, bounds = self.indexed(context, position)
        # An invocation that pads the grid is kept from writing by the same rule as for a buffer.
        window = DeviceArray(self.value, (), (), 0, self.policy, tuple(bounds))
        operands = window.operands(context, *values, is_atomic=definition is not image_ops.IMAGE_STORE)
        return self._create(context, definition, *indices, *operands[2:], **attributes)

    def _create(self, context: Context, definition: OpDef, *operands: Value, **attributes: Any) -> Sequence[Value]:
        masked = {"masked": True} if self.policy == "zero" else {}
        return context.builder.create(definition, [self.value, *operands], attributes | masked)

    def _sample(
        self,
        context: Context,
        sampler: Any,
        coordinates: Any,
        level: Any = None,
        *,
        gradients: Any = None,
        offset: Any = (),
    ) -> Vector:
        image, state, *floats = self._sampling(context, sampler, coordinates)
        definition, given, count = image_ops.SAMPLE, [0.0 if level is None else level], self.dimension.gradients
        if gradients is not None:
            is_pair = isinstance(gradients, tuple | list) and [len(leaves(each)) for each in gradients] == [count] * 2
            if level is not None or not is_pair:
                raise context.error(f"a sample takes either a level, or gradients=(dx, dy) with {count} floats in each")
            definition, given = image_ops.SAMPLE_GRADIENTS, leaves(gradients)
        chosen = [assignable(context, x, dtypes.float32, "a mip level or a gradient") for x in given]
        attributes = {"offset": self._offset(context, offset)}
        return Vector((*context.builder.create(definition, [image, state, *chosen, *floats], attributes),))

    def _gather(
        self, context: Context, sampler: Any, coordinates: Any, channel: Any = 0, *, offset: Any = ()
    ) -> Vector:
        if self.dimension.rank != 2 or type(channel) is not int or not 0 <= channel < CHANNELS:
            raise context.error("gather needs a 2D texture or a cube, and a channel from 0 to 3 known at compile time")
        operands = self._sampling(context, sampler, coordinates)
        attributes = {"offset": self._offset(context, offset), "channel": channel}
        return Vector((*context.builder.create(image_ops.GATHER, operands, attributes),))

    def _offset(self, context: Context, offset: Any) -> tuple[int, ...]:
        texels, rank = [x.number if isinstance(x, Constant) else x for x in leaves(offset)], self.dimension.rank
        if texels and self.dimension.is_cube:
            raise context.error("a sample of a cube takes no offset")
        if texels and (len(texels) != rank or not all(type(x) is int and x in _OFFSETS for x in texels)):
            raise context.error(
                f"an offset is {rank} integers from {_OFFSETS[0]} to {_OFFSETS[-1]}, known at compile time; "
                f"for any other, add offset / {self.value.name}.size to the coordinates"
            )
        return tuple(texels)

    def _sampling(self, context: Context, sampler: Any, coordinates: Any) -> list[Value]:
        dimension, given = self.dimension, leaves(coordinates)
        if not isinstance(sampler, DeviceSampler):
            raise context.error(f"a sample first needs a parameter that is an sl.Sampler, not {describe(sampler)}")
        if len(given) != dimension.coordinates:
            raise context.error(f"{self.description} takes {dimension.coordinates} floats, not {describe(coordinates)}")
        if not dimension.is_cube and any(isinstance(x, Value) and x.dtype.is_integer for x in given[: dimension.rank]):
            raise context.error(f"a sample takes floats from 0 to 1; for one texel, index {self.description}")
        return [self.value, sampler.value, *(assignable(context, x, dtypes.float32, "a coordinate") for x in given)]

    def _require_storage(self, context: Context) -> str:
        if not self.type.format:
            raise context.error(f"{self.description} is read-only; to write it, declare it as sl.Image[format, ...]")
        return self.type.format

    @property
    def _is_srgb(self) -> bool:
        """No device converts for a storage image, so the kernel does."""
        return self.type.format.endswith("srgb")


def _is_first(level: Any) -> bool:
    return type(level) is int and level == 0


def _as_vector(parts: Sequence[Any]) -> Any:
    return Vector(tuple(parts)) if len(parts) > 1 else parts[0]


def _power(context: Context, base: Value, exponent: float) -> Value:
    """The driver's own is far more accurate than eight bits need."""
    return apply(context, REGISTRY["native.pow"], base, exponent)


def _to_srgb(context: Context, linear: Value) -> Value:
    curved = apply(context, ops.MULTIPLY, _power(context, linear, 1 / _SRGB_GAMMA), 1.055)
    is_curved, straight = apply(context, ops.GREATER, linear, 0.0031308), apply(context, ops.MULTIPLY, linear, 12.92)
    return select(context, is_curved, apply(context, ops.SUBTRACT, curved, 0.055), straight)


def _from_srgb(context: Context, encoded: Value) -> Value:
    base = apply(context, ops.MULTIPLY, apply(context, ops.ADD, encoded, 0.055), 1 / 1.055)
    is_curved, straight = (
        apply(context, ops.GREATER, encoded, 0.04045),
        apply(context, ops.MULTIPLY, encoded, 1 / 12.92),
    )
    return select(context, is_curved, _power(context, base, _SRGB_GAMMA), straight)
