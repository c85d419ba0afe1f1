"""Ops on images. A texel is four scalars, and is picked by x, y, z and a mip level; unused indices are 0.

An access has trailing bounds, as one of a buffer has. A layer's index comes straight after those within it.
"""

from __future__ import annotations

from collections.abc import Sequence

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


def _sample_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    image, sampler, *floats = types
    require(isinstance(image, ImageType) and not image.format, "needs a texture")
    assert isinstance(image, ImageType)
    require(isinstance(sampler, SamplerType), "needs a sampler")
    count = DIMENSIONS[image.dimension].coordinates + ("channel" not in attributes)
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
SAMPLE = OpDef("sample", ("texture", "sampler", "level", "*coordinates"), _sample_rule, effect=Effect.READ)
GATHER = OpDef("gather_texels", ("texture", "sampler", "*coordinates"), _sample_rule, {"channel": int}, (), Effect.READ)
"""One channel of the four texels that a linear filter would blend."""

TEXEL_ACCESSES = (IMAGE_LOAD, IMAGE_STORE, IMAGE_ATOMIC, IMAGE_COMPARE_EXCHANGE)
IMAGE_OPS = (*TEXEL_ACCESSES, SAMPLE, GATHER)


def sampled_pairs(kernel: Function) -> list[tuple[str, str]]:
    """The name of each texture, with that of each sampler that it is used with."""
    samples = (op for op in kernel.body.walk() if op.definition in (SAMPLE, GATHER))
    return list(dict.fromkeys((op.operands[0].name, op.operands[1].name) for op in samples))
