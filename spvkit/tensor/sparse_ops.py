"""The ops between a sparse tensor and its arrays. Neither moves data: simplifying leaves only the arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from spvkit.base.dtypes import int32
from spvkit.base.errors import Error
from spvkit.ir.builder import Builder
from spvkit.ir.core import Attributes, Region, Value
from spvkit.ir.opdef import IllFormed, OpDef, require
from spvkit.ir.types import Shape, TensorType, Type, tensor_type
from spvkit.tensor.formats import Format


def pack_attributes(format: Format, shape: Shape) -> dict[str, Any]:
    return {"levels": " ".join(format.levels), "order": format.order, "blocks": format.blocks, "shape": shape}


def _pack_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    try:
        format = Format(attributes["levels"].split(), attributes["order"], attributes["blocks"])
        format.over(attributes["shape"])
    except Error as problem:
        raise IllFormed(f"has a bad format: {problem.message}") from None
    is_flat = all(isinstance(type, TensorType) and not type.format and len(type.shape) == 1 for type in types)
    require(is_flat, "needs dense tensors of rank 1")
    count = len(format.arrays)
    require([type.element for type in types[1:]] == [int32] * count, f"needs {count} level arrays of int32")
    return (tensor_type(types[0].element, attributes["shape"], format.text),)


def _unpack_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    require(isinstance(types[0], TensorType) and types[0].format, "needs a sparse tensor")
    require(min(attributes.values()) >= 0, "needs a part and a length that are not negative")
    return (tensor_type(int32 if attributes["part"] else types[0].element, (attributes["length"],)),)


def _fold_unpack(builder: Builder, operands: Sequence[Value], attributes: Attributes) -> Value | None:
    if not (op := operands[0].op) or op.definition is not PACK:
        return None
    wanted = _unpack_rule([operands[0].type], attributes, ())[0]
    return next((array for array in op.operands[attributes["part"] :][:1] if array.type is wanted), None)


PACK = OpDef(
    "sparse.pack", ("values", "*levels"), _pack_rule, {"levels": str, "order": tuple, "blocks": tuple, "shape": tuple}
)
UNPACK = OpDef("sparse.unpack", ("tensor",), _unpack_rule, {"part": int, "length": int}, fold=_fold_unpack)
"""One of the arrays, numbered as the operands of `pack` are. `length` is its capacity."""
