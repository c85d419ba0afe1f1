"""Types and attributes, from xDSL's objects to plain values."""

from __future__ import annotations

import re
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from xdsl.dialects import builtin
from xdsl.ir import Attribute, Data, TypeAttribute
from xdsl.ir import affine as expressions

from spvkit.base import dtypes
from spvkit.base.dtypes import BY_NAME, DType
from spvkit.base.promotion import complex_of
from spvkit.mlir.attributes import SPACES, AffineMap, AffineSet, Expression, Space
from spvkit.mlir.ir import Refusal, Type, held_as

_FLOATS = {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64"}
_KINDS: dict[type, Any] = {
    builtin.TensorType: "tensor",
    builtin.UnrankedTensorType: "tensor",
    builtin.MemRefType: "memref",
    builtin.UnrankedMemRefType: "memref",
    builtin.VectorType: "vector",
}


@dataclass(frozen=True, eq=False)
class Plain(Data[Any]):
    """Carries a value that is already plain through xDSL."""

    name = "spvkit.plain"

    def __init__(self, data: Any, type: Attribute | None = None) -> None:
        object.__setattr__(self, "data", data)
        object.__setattr__(self, "type", type)

    @classmethod
    def parse_parameter(cls, parser: Any) -> Any:
        raise TypeError("it has no syntax")

    def print_parameter(self, printer: Any) -> None:
        printer.print_string(f"<{self.data}>")


def element_of(type: Attribute) -> DType:
    if isinstance(type, builtin.ComplexType) and str(type.element_type) in ("f32", "f64"):
        return complex_of(element_of(type.element_type))
    text = str(type)
    if integer := re.fullmatch(r"(s|u)?i(\d+)", text):
        name = "bool" if integer[2] == "1" else f"{'u' * (integer[1] == 'u')}int{integer[2]}"
    else:
        name = _FLOATS.get(text) or re.sub(r"^f(\d)E", r"float\1_e", text).lower()
    if name not in BY_NAME:
        raise Refusal(f"the element type {text} is not supported")
    return BY_NAME[name]


def type_of(type: Any) -> Type:
    """A type that is not supported is refused only if the function to be compiled has a value of it."""
    try:
        if type.__class__ not in _KINDS:
            return Type("scalar", element_of(type))
        return _shaped(type)
    except Refusal as refusal:
        return Type("other", dtypes.int32, problem=f"{refusal}")


def _shaped(type: Any) -> Type:
    sizes = type.get_shape() if isinstance(type, builtin.ShapedType) else None
    shape = None if sizes is None else tuple(size if size >= 0 else None for size in sizes)
    if isinstance(type, builtin.VectorType) and type.get_num_scalable_dims():
        raise Refusal(f"the scalable type {type} is not supported")
    if isinstance(type, builtin.TensorType) and not isinstance(type.encoding, builtin.NoneAttr):
        raise Refusal(f"a tensor with the encoding {type.encoding} is not supported")
    layout, space = (getattr(type, name, builtin.NoneAttr()) for name in ("layout", "memory_space"))
    if not isinstance(space, builtin.NoneAttr) and plain(space) not in SPACES:
        raise Refusal(f"the memory space {str(space).removesuffix(' : i64')} is not supported")
    return Type(
        _KINDS[type.__class__],
        element_of(type.element_type),
        shape,
        Space.DEFAULT if isinstance(space, builtin.NoneAttr) else SPACES[plain(space)],
        _has_layout(layout, shape or ()),
        isinstance(layout, builtin.StridedLayoutAttr) and {layout.get_offset(), *layout.get_strides()} == {None},
    )


def _has_layout(layout: Any, shape: tuple[int | None, ...]) -> bool:
    if isinstance(layout, builtin.AffineMapAttr):
        return bool(plain(layout) != AffineMap.picking(len(shape), range(len(shape))))
    if not isinstance(layout, builtin.StridedLayoutAttr):
        return False
    dense = [prod(size or 0 for size in shape[axis + 1 :]) for axis in range(len(shape))]
    pairs = zip(layout.get_strides(), dense, strict=False)
    return bool(layout.get_offset()) or any(stride not in (None, wanted) for stride, wanted in pairs)


def _expression(expression: Any, dimensions: int) -> Expression:
    if isinstance(expression, expressions.AffineConstantExpr):
        return expression.value
    if isinstance(expression, expressions.AffineBinaryOpExpr):
        sides = _expression(expression.lhs, dimensions), _expression(expression.rhs, dimensions)
        return expression.kind.get_token(), *sides
    return "input", expression.position + dimensions * isinstance(expression, expressions.AffineSymExpr)


def affine_map(results: Any, dimensions: int, symbols: int) -> AffineMap:
    return AffineMap(dimensions + symbols, tuple(_expression(result, dimensions) for result in results))


def _affine_set(given: expressions.AffineSet) -> AffineSet:
    relations = [constraint.kind.value for constraint in given.constraints]
    gaps = [c.rhs - c.lhs if c.kind.value == "<=" else c.lhs - c.rhs for c in given.constraints]
    return AffineSet(affine_map(gaps, given.num_dims, given.num_symbols), tuple(r == "==" for r in relations))


def plain(attribute: Any) -> Any:
    """A number, text, tuple, array, map or type. An enumeration of a dialect is its keywords."""
    match attribute:
        case Plain() | builtin.StringAttr() | builtin.IntAttr():
            return attribute.data
        case builtin.IntegerAttr() | builtin.FloatAttr():
            return attribute.value.data
        case builtin.UnitAttr():
            return True
        case builtin.ArrayAttr():
            return tuple(map(plain, attribute.data))
        case builtin.DenseArrayBase() | builtin.DenseIntOrFPElementsAttr():
            return tuple(attribute.get_values())
        case builtin.SymbolRefAttr():
            return (attribute.root_reference, *attribute.nested_references)[-1].data
        case builtin.AffineMapAttr():
            return affine_map(attribute.data.results, attribute.data.num_dims, attribute.data.num_symbols)
        case builtin.AffineSetAttr():
            return _affine_set(attribute.data)
        case builtin.FunctionType():
            return tuple(map(type_of, attribute.inputs)), tuple(map(type_of, attribute.outputs))
        case TypeAttribute():
            return type_of(attribute)
    words = re.fullmatch(r"#\w+(?:\.\w+<|<\w+\s)\s*([\w, ]*?)\s*>", text := str(attribute))
    return words[1] if words else text


def from_bytes(data: bytes, element: DType, shape: tuple[int, ...]) -> np.ndarray[Any, Any]:
    """MLIR's raw form of a constant, which holds every element or only one."""
    if element.is_bool and len(data) != prod(shape):
        bits = np.unpackbits(np.frombuffer(data, np.uint8), bitorder="little").astype(bool)
        return bits[0].reshape(()) if data in (b"\0", b"\xff") else bits[: prod(shape)].reshape(shape)
    values = np.frombuffer(data, held_as(element).dtype)
    return values.reshape(shape if len(values) != 1 else ())


def from_numbers(numbers: list[Any], element: DType) -> np.ndarray[Any, Any]:
    if (element := held_as(element)).is_integer:
        numbers = [(number - element.least) % 2**element.bits + element.least for number in numbers]
    with np.errstate(over="ignore"):
        return np.array(numbers, element.dtype)
