"""Python values and the nesting around them, to JSON and back. Nothing that is read is imported or evaluated."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np

import spvkit as sk
from spvkit.api.array.trees import Branch, Structure
from spvkit.api.programs.saved.fields import Field
from spvkit.base.dtypes import BY_NAME, DType
from spvkit.base.errors import ArgumentError
from spvkit.tensor.block_formats import FORMATS, Packing
from spvkit.tensor.shapes import MAX_INDEX

MAX_DEPTH = 32
"""Of tuples, lists and dicts within each other."""

_MAX_FIELDS = 1024
_MAX_RANK = 64
_CONTAINERS: dict[str, type] = {"tuple": tuple, "list": list, "dict": dict, "quantized": Packing}
_READERS: dict[str, Callable[[str], Any]] = {
    "none": {"None": None}.__getitem__,
    "bool": {"False": False, "True": True}.__getitem__,
    "int": int,
    "float": float,
    "complex": complex,
    "str": str,
    "bytes": bytes.fromhex,
    "dtype": BY_NAME.__getitem__,
}


def _numpy_scalar(code: str, text: str) -> Any:
    (number,) = np.frombuffer(bytes.fromhex(text), code)
    return number


_READERS |= {f"numpy.{np.dtype(code).name}": partial(_numpy_scalar, code) for code in "?bhiqBHIQefdFD"}


def encode_value(value: Any) -> dict[str, str]:
    if isinstance(value, np.generic) and (name := f"numpy.{value.dtype.name}") in _READERS:
        return {"type": name, "text": value.tobytes().hex()}
    name = "dtype" if isinstance(value, DType) else "none" if value is None else type(value).__name__
    if name not in _READERS:
        raise ArgumentError(f"a saved program cannot have a {type(value).__name__} as a result or as the key of a dict")
    return {"type": name, "text": value.hex() if isinstance(value, bytes) else str(value)}


def decode_value(field: Field) -> Any:
    reader, text = field.get("type").choice(_READERS), field.get("text").text()
    try:
        return reader(text)
    except (KeyError, ValueError):
        field.get("text").refuse(f"is not a value of the type {field.value['type']}")


def encode_structure(structure: Structure, depth: int = 0) -> Any:
    if structure is None:
        return None
    if isinstance(structure.static, Packing):
        format, shape, is_transposed = structure.static
        items = [None] * len(structure.children)
        return {"type": "quantized", "format": format, "shape": shape, "transposed": is_transposed, "items": items}
    if structure.static is not None:
        raise ArgumentError(
            f"a saved program cannot take or return a {structure.kind.__name__}; pass its arrays, and pack or unpack "
            "them inside the function"
        )
    if depth == MAX_DEPTH:
        raise ArgumentError(f"a saved program's arguments and results can be nested at most {MAX_DEPTH} deep")
    kind: Any = structure.kind
    items = [encode_structure(child, depth + 1) for child in structure.children]
    if issubclass(kind, dict):
        return {"type": "dict", "keys": list(map(encode_value, structure.keys)), "items": items}
    if kind in (tuple, list):
        return {"type": kind.__name__, "items": items}
    return {"type": "tuple", "name": kind.__name__, "fields": list(kind._fields), "items": items}


def decode_structure(field: Field, depth: int = 0) -> Structure:
    if field.value is None:
        return None
    if depth == MAX_DEPTH:
        field.refuse(f"is nested more than the limit of {MAX_DEPTH} deep")
    kind = field.get("type").choice(_CONTAINERS)
    children = tuple(decode_structure(item, depth + 1) for item in field.get("items").items())
    if kind is Packing:
        return _quantized(field, children)
    if kind is dict:
        keys = tuple(map(decode_value, field.get("keys").items(len(children))))
        if len(set(keys)) < len(keys):
            field.get("keys").refuse("has a key twice")
        return Branch(dict, keys, children)
    if kind is tuple and field.has("fields"):
        kind = _named_tuple(field, len(children))
    return Branch(kind, tuple(range(len(children))), children)


def _quantized(field: Field, children: tuple[Structure, ...]) -> Branch:
    format = field.get("format").choice({name: name for name in FORMATS})
    shape = tuple(length.integer(0, MAX_INDEX) for length in field.get("shape").items(most=_MAX_RANK))
    packing = Packing(format, shape, field.get("transposed").flag())
    # The size comes first, since it bounds the list of parts.
    fits = shape and prod(packing.words_shape(packing.rows)) <= len(children) * MAX_INDEX and not any(children)
    if not fits or len(packing.part_rows()) != len(children) or len(shape) <= packing.is_transposed:
        field.refuse("does not describe a quantized array")
    return Branch(sk.QuantizedArray, tuple(f"words{at}" for at in range(len(children))), children, packing)


def _named_tuple(field: Field, length: int) -> type:
    """A new class with the same name and fields. `namedtuple` takes only identifiers."""
    names = [item.text() for item in field.get("fields").items(length, _MAX_FIELDS)]
    try:
        return namedtuple(field.get("name").text(), names, rename=True)
    except (ValueError, SyntaxError):
        field.refuse("has a name that cannot be a named tuple's")
