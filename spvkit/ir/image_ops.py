"""Ops on images. A texel is four scalars, and is picked by x, y, z and a mip level; unused indices are 0.

An access has trailing bounds, as one of a buffer has. A layer's index comes straight after those within it.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from spvkit.base import dtypes
from spvkit.base.images import DIMENSIONS
from spvkit.ir.core import Attributes, Function, Region
from spvkit.ir.opdef import Effect, OpDef, require
from spvkit.ir.types import ImageType, SamplerType, Type

CHANNELS = 4
_TEXEL = "image", "x", "y", "z", "level"
_MASKED = {"masked": bool}


def _accessed(types: Sequence[Type], values: int) -> ImageType:
    image, first = types[0], len(_TEXEL)
    require(isinstance(image, ImageType), "needs an image as its first operand")
    assert isinstance(image, ImageType)
    bounds = types[first + values :]
    require(all(type is dtypes.int32 for type in (*types[1:first], *bounds)), "needs int32 indices and bounds")
    require(len(bounds) % 2 == 0, "needs pairs of bounds")
    require(all(type is image.element for type in types[first : first + values]), "needs values of the image's type")
    require(image.format or not values, "cannot write to a texture")
    return image


def _load_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    return (_accessed(types, 0).element,) * CHANNELS


def _store_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    _accessed(types, CHANNELS)
    return ()


def _atomic_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    return (_accessed(types, 1 if "kind" in attributes else 2).element,)


def _sample_rule(
    levels: int, gradients: int, types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]
) -> Sequence[Type]:
    image, sampler, *floats = types
    require(isinstance(image, ImageType) and not image.format, "needs a texture")
    assert isinstance(image, ImageType)
    require(isinstance(sampler, SamplerType), "needs a sampler")
    dimension = DIMENSIONS[image.dimension]
    require(
        len(attributes["offset"]) in (0, dimension.rank * (not dimension.is_cube)), "has an offset that does not fit"
    )
    count = levels + gradients * dimension.gradients + dimension.coordinates
    require(floats == [dtypes.float32] * count, f"needs {count} float32 operands after the sampler")
    return (image.element,) * CHANNELS


IMAGE_LOAD = OpDef("image_load", (*_TEXEL, "*bounds"), _load_rule, effect=Effect.READ, hints=_MASKED)
IMAGE_STORE = OpDef("image_store", (*_TEXEL, *"rgba", "*bounds"), _store_rule, effect=Effect.WRITE, hints=_MASKED)
IMAGE_ATOMIC = OpDef(
    "image_atomic", (*_TEXEL, "value", "*bounds"), _atomic_rule, {"kind": str}, effect=Effect.WRITE, hints=_MASKED
)
IMAGE_COMPARE_EXCHANGE = OpDef(
    "image_compare_exchange",
    (*_TEXEL, "expected", "value", "*bounds"),
    _atomic_rule,
    effect=Effect.WRITE,
    hints=_MASKED,
)


def _sampling(name: str, operands: tuple[str, ...], levels: int = 0, gradients: int = 0, **attributes: type) -> OpDef:
    """Its offset is in texels, and may be empty."""
    rule = partial(_sample_rule, levels, gradients)
    return OpDef(name, ("texture", "sampler", *operands), rule, {"offset": tuple, **attributes}, effect=Effect.READ)


SAMPLE = _sampling("sample", ("level", "*coordinates"), levels=1)
SAMPLE_GRADIENTS = _sampling("sample_gradients", ("*gradients_and_coordinates",), gradients=2)
"""The changes of the coordinates along x, and then along y, choose the level."""
GATHER = _sampling("gather_texels", ("*coordinates",), channel=int)
"""One channel of the four texels that a linear filter would blend."""

TEXEL_ACCESSES = (IMAGE_LOAD, IMAGE_STORE, IMAGE_ATOMIC, IMAGE_COMPARE_EXCHANGE)
SAMPLES = (SAMPLE, SAMPLE_GRADIENTS, GATHER)
IMAGE_OPS = (*TEXEL_ACCESSES, *SAMPLES)


def sampled_pairs(kernel: Function) -> list[tuple[str, str]]:
    """The name of each texture, with that of each sampler that it is used with."""
    samples = (op for op in kernel.body.walk() if op.definition in SAMPLES)
    return list(dict.fromkeys((op.operands[0].name, op.operands[1].name) for op in samples))
