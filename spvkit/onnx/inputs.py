"""What a model declares of its inputs, and the checks of a call against that."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from spvkit.api.array.arguments import ArraySpec, array_dtype
from spvkit.api.array.array import Array
from spvkit.api.array.tracing import require_unmasked
from spvkit.api.numpy.creation import host_array
from spvkit.base.dtypes import DType
from spvkit.base.errors import ArgumentError, DTypeError, ShapeError
from spvkit.base.promotion import promote_weak
from spvkit.onnx.protos import TensorProto, TypeProto, ValueInfoProto
from spvkit.onnx.tensors import element_type


class Declared(NamedTuple):
    dtype: DType | None
    shape: tuple[int | str | None, ...] | None
    """A length is a number, a symbol or None. Without a shape, even the rank is open."""
    is_sequence: bool = False
    is_optional: bool = False
    """It may be left out: it is of an optional type, or has an initializer as its default."""

    def __str__(self) -> str:
        lengths = "..." if self.shape is None else ", ".join("?" if n is None else str(n) for n in self.shape)
        return f"{'a sequence of ' * self.is_sequence}{self.dtype or 'any'}[{lengths}]"


def declared(value: ValueInfoProto, has_default: bool = False) -> Declared:
    type: TypeProto = value.type
    if is_optional := type.HasField("optional_type"):
        type = type.optional_type.elem_type
    if is_sequence := type.HasField("sequence_type"):
        type = type.sequence_type.elem_type
    tensor = type.tensor_type
    # Some exporters write -1 for a length that is open.
    shape = tuple(
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param or None for d in tensor.shape.dim
    )
    dtype = element_type(tensor.elem_type) if tensor.elem_type not in (0, TensorProto.STRING) else None
    has_shape = tensor.HasField("shape") and not is_sequence
    return Declared(dtype, shape if has_shape else None, is_sequence, is_optional or has_default)


def bind(inputs: Mapping[str, Declared], positional: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
    """The given values by name, in the model's order."""
    required = [name for name, input in inputs.items() if not input.is_optional]
    order = [*required, *(name for name in inputs if inputs[name].is_optional)]
    given = dict(zip(order, positional, strict=False))
    problem = None
    if len(positional) > len(order):
        problem = f"{len(positional)} inputs are too many"
    elif unknown := [name for name in named if name not in inputs]:
        problem = f"there is no input {unknown[0]!r}"
    elif twice := [name for name in named if name in given]:
        problem = f"the input {twice[0]!r} is given twice"
    elif missing := [name for name in required if name not in given and name not in named]:
        problem = f"the input {missing[0]!r} is missing"
    if problem:
        raise ArgumentError(f"{problem}; the model takes {', '.join(map(repr, required)) or 'none'}")
    given |= named
    return {name: _checked(name, given[name], input) for name, input in inputs.items() if name in given}


def _checked(name: str, value: Any, input: Declared) -> Any:
    what = f"the input {name!r}"
    if value is None and input.is_optional:
        return None
    if input.is_sequence:
        if not isinstance(value, list | tuple):
            raise ArgumentError(f"{what} must be a list of arrays, not {type(value).__name__}")
        return tuple(_checked(name, item, Declared(input.dtype, None)) for item in value)
    if isinstance(value, list | tuple | int | float) and not isinstance(value, np.generic):
        # Python's numbers have no width of their own, so they take the model's, if they are of its kind.
        own = array_dtype(host_array(value, keeps_64_bits=True), what)
        fits = input.dtype and (promote_weak(input.dtype, own) is input.dtype or not np.size(value))
        value = host_array(value, input.dtype if fits else None)
    elif not isinstance(value, Array | ArraySpec):
        if not hasattr(value, "__array__"):
            raise ArgumentError(f"{what} must be an array, not {type(value).__name__}")
        require_unmasked(value)
        value = np.asarray(value)
    dtype, shape = array_dtype(value, what), value.shape
    if input.dtype not in (None, dtype):
        raise DTypeError(f"{what} must have the dtype {input.dtype}, not {dtype}")
    if input.shape is not None and (
        len(shape) != len(input.shape)
        or any(isinstance(n, int) and n != own for n, own in zip(input.shape, shape, strict=True))
    ):
        raise ShapeError(f"{what} must be {input}, but has the shape {shape}")
    return value


def disagreement(inputs: Mapping[str, Declared], values: Mapping[str, Any]) -> str | None:
    """Two inputs that give one symbol different lengths. Exporters reuse symbols loosely, so this is only a hint."""
    first: dict[str, tuple[str, int]] = {}
    for name, value in values.items():
        for symbol, length in zip(inputs[name].shape or (), getattr(value, "shape", ()), strict=False):
            if isinstance(symbol, str) and (other := first.setdefault(symbol, (name, length)))[1] != length:
                return f"{symbol!r} is {other[1]} in the shape of the input {other[0]!r}, but {length} in {name!r}"
    return None
