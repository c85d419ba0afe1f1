"""The instructions of ops on images."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import chain

from spvkit.base import dtypes
from spvkit.base.images import DIMENSIONS
from spvkit.compiler.emit.instructions import instruction_for
from spvkit.compiler.emit.interface import Interface
from spvkit.ir import image_ops
from spvkit.ir.core import Op, Value
from spvkit.ir.image_ops import CHANNELS
from spvkit.ir.types import ImageType, vector_type


def emit_image_op(interface: Interface, op: Op, id_of: Callable[[Value], int]) -> list[int]:
    """Gives the ids of its results."""
    writer, (image, *operands), definition = interface.writer, op.operands, op.definition
    assert isinstance(image.type, ImageType)
    dimension, scalar = DIMENSIONS[image.type.dimension], writer.type(image.dtype)
    texel = writer.type(vector_type(image.dtype, CHANNELS))

    def vector(parts: Sequence[Value]) -> int:
        if len(parts) == 1:
            return id_of(parts[0])
        type = writer.type(vector_type(parts[0].dtype, len(parts)))
        return writer.result("OpCompositeConstruct", type, *map(id_of, parts))

    if definition in image_ops.SAMPLES:
        type = writer.unique("OpTypeSampledImage", writer.type(image.type))
        coordinates = vector(operands[-dimension.coordinates :])
        sampled = writer.result("OpSampledImage", type, interface.loaded(image), interface.loaded(operands[0]))
        options: dict[str, list[int]] = {}
        if definition is image_ops.SAMPLE:
            options["Lod"] = [id_of(operands[1])]
        elif definition is image_ops.SAMPLE_GRADIENTS:
            options["Grad"] = [vector(operands[at : at + dimension.gradients]) for at in (1, 1 + dimension.gradients)]
        if offset := [writer.number(texels, dtypes.int32) for texels in op.attributes["offset"]]:
            if len(offset) > 1:
                type = writer.type(vector_type(dtypes.int32, len(offset)))
                offset = [writer.unique("OpConstantComposite", type, *offset)]
            options["ConstOffset"] = offset
        last = [writer.enumerant("ImageOperands", *options), *chain(*options.values())] if options else []
        if definition is image_ops.GATHER:
            channel = writer.number(op.attributes["channel"], dtypes.int32)
            found = writer.result("OpImageGather", texel, sampled, coordinates, channel, *last)
        else:
            found = writer.result("OpImageSampleExplicitLod", texel, sampled, coordinates, *last)
    else:
        position, level, values = vector(operands[: dimension.indices]), operands[3], operands[4:]
        shown = ["NonPrivateTexel"] * interface.has_matrices
        if definition is image_ops.IMAGE_STORE:
            writer.write("code", "OpImageWrite", interface.loaded(image), position, vector(values), *shown)
            return []
        if definition is not image_ops.IMAGE_LOAD:
            variable, relaxed = interface.opaque[image], writer.flags("MemorySemantics")
            pointer = writer.result(
                "OpImageTexelPointer", writer.pointer("Image", scalar), variable, position, writer.number(0)
            )
            place, given = (pointer, interface.device_scope(), relaxed), [*map(id_of, values)]
            if kind := op.attributes.get("kind"):
                return [writer.result(instruction_for(f"atomic.{kind}", image.dtype), scalar, *place, *given)]
            return [writer.result("OpAtomicCompareExchange", scalar, *place, relaxed, *given[::-1])]
        if image.type.format:
            found = writer.result("OpImageRead", texel, interface.loaded(image), position, *shown)
        else:
            found = writer.result("OpImageFetch", texel, interface.loaded(image), position, "Lod", id_of(level))
    return [writer.result("OpCompositeExtract", scalar, found, channel) for channel in range(CHANNELS)]
