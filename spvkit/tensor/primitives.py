"""The tensor ops that compute, and the strided ones that lowering makes of movement.

An op sees its operand as elements numbered in row-major order, so one `view` does all of reshape, permute, slice,
flip and broadcast.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from spvkit.base import dtypes
from spvkit.base.dtypes import DType
from spvkit.ir import scalar_ops as ops
from spvkit.ir.builder import Builder
from spvkit.ir.conversion_ops import BITCAST, CAST, SATURATE
from spvkit.ir.core import Attributes, Op, Region, Value
from spvkit.ir.lengths import nonempty
from spvkit.ir.meanings import meaning
from spvkit.ir.opdef import REGISTRY, IllFormed, OpDef, require
from spvkit.ir.types import Shape, TensorType, Type, tensor_type
from spvkit.tensor.layout import Layout, contiguous
from spvkit.tensor.shapes import index_type

COMBINERS = {
    definition.name: definition for definition in (ops.ADD, ops.MULTIPLY, ops.MINIMUM, ops.MAXIMUM, ops.AND, ops.OR)
}


def scalar_attributes(definition: OpDef, dtype: DType) -> dict[str, DType]:
    """Those of the scalar op in a map: a cast's one attribute is the map's result type."""
    return dict.fromkeys(definition.attributes, dtype)


def tensor_of(value: Value) -> TensorType:
    return as_tensor(value.type)


def layout_of(attributes: Attributes) -> Layout:
    return Layout(attributes["shape"], attributes["strides"], attributes["offset"])


def as_tensor(type: Type) -> TensorType:
    if not isinstance(type, TensorType) or type.format:
        raise IllFormed(f"needs a {'dense ' * isinstance(type, TensorType)}tensor, not {type}")
    return type


def _check_layout(attributes: Attributes, source: TensorType) -> None:
    layout = layout_of(attributes)
    require(len(layout.shape) == len(layout.strides), "needs a stride for each axis")
    require(all(length >= 0 for length in layout.shape), "needs lengths that are not negative")
    with nonempty(layout.shape):
        require(layout.span[0] >= 0 and layout.span[1] <= source.size, "reaches outside its source")


def _splat_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    require(isinstance(types[0], DType), "needs a scalar")
    return (tensor_type(types[0].element, attributes["shape"]),)


def _empty_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    return (tensor_type(attributes["dtype"], attributes["shape"]),)


def _iota_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    return (tensor_type(index_type(attributes["length"]), (attributes["length"],)),)


def _map_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    definition, dtype = REGISTRY.get(attributes["op"]), attributes["dtype"]
    if definition is None or not (definition in ops.KINDS or definition in (ops.SELECT, CAST, SATURATE, BITCAST)):
        raise IllFormed(f"needs a scalar op, not {attributes['op']}")
    (result,) = definition.result_types([type.element for type in types], scalar_attributes(definition, dtype), ())
    require(result is dtype, f"must have the dtype {result}")
    require(len({as_tensor(type).shape for type in types}) == 1, "needs operands of one shape")
    return (tensor_type(dtype, as_tensor(types[0]).shape),)


def _view_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    _check_layout(attributes, as_tensor(types[0]))
    return (tensor_type(types[0].element, attributes["shape"]),)


def _update_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    _check_layout(attributes, as_tensor(types[0]))
    fits = types[1].element is types[0].element and as_tensor(types[1]).shape == attributes["shape"]
    require(fits, "needs a value that fits its layout")
    return (types[0],)


def _reduce_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    source, chunk = as_tensor(types[0]), attributes["chunk"]
    combine = COMBINERS.get(attributes["combine"])
    require(combine and source.element.category in ops.KINDS[combine], f"cannot combine by {attributes['combine']}")
    require(source.shape and chunk >= 0, "needs an axis to reduce, and a chunk that is not negative")
    return (tensor_type(source.element, source.shape[:-1] + ((-(-source.shape[-1] // chunk),) if chunk else ())),)


def _attend_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    outputs, splits = as_tensor(types[2]).shape[3], attributes["splits"]
    line = (splits, outputs + 4) if splits > 1 else (outputs,)
    return (tensor_type(types[3].element, (*as_tensor(types[0]).shape[:3], *line)),)


def _packed_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    x, words = (as_tensor(type).shape for type in types)
    return (tensor_type(dtypes.float32, (x[0], words[0] * words[-1])),)


def _contract_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    a, b = map(as_tensor, types)
    require(a.element is b.element and not a.element.is_bool, "needs numbers of one type")
    require(len(a.shape) == len(b.shape) == 3, "needs two stacks of matrices")
    require(a.shape[0] == b.shape[0] and a.shape[2] == b.shape[1], "needs shapes that fit together")
    return (tensor_type(a.element, (*a.shape[:2], b.shape[2])),)


def _matmul_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    a, b = (as_tensor(type).shape for type in types)
    require(len(a) == len(b) >= 2 and a[:-2] == b[:-2] and a[-1] == b[-2], "needs shapes that fit together")
    return (tensor_type(attributes["dtype"], (*a[:-1], b[-1])),)


def _addresses(shape: Shape, strides: tuple[int, ...], offset: int) -> Any:
    return offset + np.tensordot(np.array(strides, int), np.indices(shape), 1)


def _iota(length: int) -> Any:
    return np.arange(length, dtype=index_type(length).dtype)


def _map(*operands: Any, op: str, dtype: DType) -> Any:
    definition = REGISTRY[op]
    return meaning(definition, dtypes.as_dtype(operands[0].dtype), dtype)(
        *operands, **scalar_attributes(definition, dtype)
    )


def _update(base: Any, value: Any, **layout: Any) -> Any:
    result = np.array(base, order="C")
    result.reshape(-1)[_addresses(**layout)] = value
    return result


def _reduce(source: Any, combine: str, chunk: int) -> Any:
    ufunc: Any = COMBINERS[combine].numpy
    if chunk:
        return ufunc.reduceat(source, range(0, source.shape[-1], chunk), -1, source.dtype)
    return ufunc.reduce(source, -1, source.dtype, initial=dtypes.as_dtype(source.dtype).identity(combine))


def _fold_view(builder: Builder, operands: Sequence[Value], attributes: Attributes) -> Value | None:
    (source,), layout = operands, layout_of(attributes)
    if layout == contiguous(tensor_of(source).shape):
        return source
    if source.op and source.op.definition is SPLAT:
        return builder(SPLAT, *source.op.operands, shape=layout.shape)
    if source.op and source.op.definition is VIEW and (inner := layout_of(source.op.attributes)).is_contiguous:
        return builder(VIEW, *source.op.operands, **layout.shifted(inner.offset)._asdict())
    return None


_LAYOUT = {"shape": tuple, "strides": tuple, "offset": int}

SPLAT = OpDef("tensor.splat", ("scalar",), _splat_rule, {"shape": tuple}, numpy=lambda a, shape: np.full(shape, a))
EMPTY = OpDef(
    "tensor.empty", (), _empty_rule, {"dtype": DType, "shape": tuple}, numpy=lambda dtype, shape: np.zeros(shape, dtype)
)
"""Its elements may be anything, so writing into it costs no copy."""
IOTA = OpDef("tensor.iota", (), _iota_rule, {"length": int}, numpy=_iota)
MAP = OpDef("tensor.map", ("*operands",), _map_rule, {"op": str, "dtype": DType}, numpy=_map)
VIEW = OpDef(
    "tensor.view",
    ("source",),
    _view_rule,
    _LAYOUT,
    numpy=lambda source, **layout: np.ravel(source)[_addresses(**layout)],
    fold=_fold_view,
)
UPDATE = OpDef("tensor.update", ("base", "value"), _update_rule, _LAYOUT, numpy=_update)
"""A copy of the base with the value in place of one view of it."""
REDUCE = OpDef("tensor.reduce", ("source",), _reduce_rule, {"combine": str, "chunk": int}, numpy=_reduce)
"""Along the last axis. A chunk other than 0 leaves one partial result for each run of that many elements."""
MATMUL = OpDef(
    "tensor.matmul",
    ("a", "b"),
    _matmul_rule,
    {"dtype": DType},
    numpy=lambda a, b, dtype: a.astype(dtype) @ b.astype(dtype),
)
"""Of two equal stacks of matrices, cast to the dtype. It is lowered to `contract`, whose stack is one axis."""
ATTEND = OpDef(
    "tensor.attend",
    ("q", "k", "v", "scale", "*masking"),
    _attend_rule,
    {"is_causal": bool, "zeroes_masked_rows": bool, "score_type": DType, "splits": int},
)
"""`nn.attention` as fusion takes it. With several splits of the keys, each has a line of its own for each query: the
weighted sum of its values, its greatest score, the sum of its weights, and two elements of padding."""
CONTRACT = OpDef(
    "tensor.contract",
    ("a", "b"),
    _contract_rule,
    numpy=lambda a, b, **hints: np.matmul(a, b),
    hints={"packed": int, "panel": int},
)
"""The hints say that an operand is a view of panels of this width, and that what both are views of is best stored."""
CONTRACT_PACKED = OpDef("tensor.contract_packed", ("x", "words"), _packed_rule, {"format": str})
"""`quantization.matmul` as fusion takes it."""
CONTRACTIONS = (CONTRACT, ATTEND, CONTRACT_PACKED)
"""A kernel has at most one, which its schedule is made for."""

GENERATED = (SPLAT, EMPTY, IOTA)
"""Those that read no tensor."""


def depth_of(contraction: Op) -> int:
    """The products that it sums for each result."""
    a, b = (tensor_of(operand).shape for operand in contraction.operands[:2])
    return a[-1] if contraction.definition is CONTRACT_PACKED else b[-2]


def viewed_tensor(value: Value) -> Value:
    """What is under all its views."""
    while value.op and value.op.definition is VIEW:
        value = value.op.operands[0]
    return value


def view(builder: Builder, source: Value, layout: Layout) -> Value:
    return _fold_view(builder, [source], layout._asdict()) or builder(VIEW, source, **layout._asdict())
