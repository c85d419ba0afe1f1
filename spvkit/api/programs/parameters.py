"""What a Program takes, and the checks of a call against it. None of it needs the function's source."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping, Sequence
from enum import Enum
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from spvkit.api.array.arguments import is_number, python_number, scalar_argument
from spvkit.api.array.struct_arrays import StructArray
from spvkit.api.array.tracing import as_python_number, require_unmasked
from spvkit.api.array.trees import Structure, flatten, leaf_names, node_parts
from spvkit.api.calls.signature import Call, Signature, Static, length_names
from spvkit.base.dtypes import OF_PYTHON, DType
from spvkit.base.errors import ArgumentError, BadValueError, DTypeError, ShapeError
from spvkit.runtime.storage import Operand, View
from spvkit.tensor.trace import require_untraced

_PYTHON_NUMBERS = tuple(OF_PYTHON)
"""Each may stand for those after it."""
_ANONYMOUS = " without a name>"
"""Ends the text of a value that no text tells from others of its class."""
_PLAIN = (str, bytes, Enum, DType, np.dtype)


class Fixed(NamedTuple):
    """A static argument. A loaded program knows only how it was spelled. In a call, it may stand for its value."""

    text: str
    value: tuple[Any] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Fixed, (self.text,)


class Leaf(NamedTuple):
    name: str
    kind: Operand | Fixed | DType | type
    """An array; a static value; a NumPy scalar's dtype; or the type of a Python number."""


class Parameter(NamedTuple):
    name: str
    structure: Structure
    keyword_only: bool


class Parameters:
    """`leaves` are those of all the parameters, in order."""

    def __init__(self, name: str, parameters: Sequence[Parameter], leaves: Sequence[Leaf]) -> None:
        self.name = name
        self.parameters = parameters
        self.leaves = leaves
        self.lengths = {name: at for at, name in enumerate(length_names([leaf.kind for leaf in leaves]), len(leaves))}
        """The position of each named length among a call's values."""
        self._names = [parameter.name for parameter in parameters]
        self._positional = [parameter.name for parameter in parameters if not parameter.keyword_only]
        remaining = iter(leaves)
        self._own_leaves = [list(islice(remaining, count_leaves(parameter.structure))) for parameter in parameters]

    def bind(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> list[Any]:
        """The leaves of a call, each checked against what the program was compiled for; then its named lengths."""
        if len(arguments) > len(self._positional):
            raise ArgumentError(f"{self}: too many positional arguments")
        given = dict(zip(self._positional, arguments, strict=False))
        for name in keywords:
            if name in given or name not in self._names:
                problem = "is given twice" if name in given else "was not an argument when the program was compiled"
                raise ArgumentError(f"{self}: {name!r} {problem}")
        given |= keywords
        values: list[Any] = []
        for (name, structure, _), leaves in zip(self.parameters, self._own_leaves, strict=True):
            if name in given:
                found = _flatten_as(structure, given[name], f"the argument {name}")
                values += map(_checked, leaves, found)
            elif all(isinstance(leaf.kind, Fixed) for leaf in leaves):
                values += [None] * len(leaves)
            else:
                raise ArgumentError(f"{self}: the argument {name} is missing")
        return values + self._lengths_in(values) if self.lengths else values

    def _lengths_in(self, values: Sequence[Any]) -> list[int]:
        found: dict[str, tuple[int, str]] = {}
        for (argument, kind), value in zip(self.leaves, values, strict=True):
            for name, length in zip(kind.layout.shape, value.shape, strict=True) if isinstance(kind, Operand) else ():
                if isinstance(name, str) and (first := found.setdefault(name, (length, argument)))[0] != length:
                    raise ShapeError(f"{name} is {first[0]} in the argument {first[1]}, but {length} in {argument}")
        return [length for length, _ in found.values()]

    def __str__(self) -> str:
        keyword_only = [name for name in self._names if name not in self._positional]
        return f"{self.name}({', '.join([*self._positional, *['*'] * bool(keyword_only), *keyword_only])})"


def parameters_of(signature: Signature, call: Call) -> Parameters:
    names = signature.leaf_names(call._replace(structures=()))
    kinds: list[Any] = [
        Fixed(_discreet(kind.value), (kind.value,)) if isinstance(kind, Static) else kind for kind in call.kinds
    ]
    leaves = list(map(Leaf, signature.leaf_names(call), kinds))
    # An argument that was compiled by keyword may come by position, if all before it were given and in order.
    order = [p.name for p in signature.python.parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    positional = call.positional
    while positional < min(len(names), len(order)) and names[positional] == order[positional]:
        positional += 1
    structures = call.structures or (None,) * len(names)
    parameters = [Parameter(name, structures[at], at >= positional) for at, name in enumerate(names)]
    return Parameters(signature.name, parameters, leaves)


def count_leaves(structure: Structure) -> int:
    return len(leaf_names(structure, ""))


def _spelled(value: Any) -> str:
    """The same in every process: a function or an object goes by its name or class alone."""
    return re.sub(r" at 0x[0-9a-fA-F]+>", ">", repr(tuple(value) if type(value) is list else value))


def _discreet(value: Any) -> str:
    """The text of an object may show its secrets, or where its file is, so a digest stands for that."""
    parts: list[Any] = []
    flatten(value, parts)
    if all(part is None or is_number(part) or isinstance(part, _PLAIN) for part in parts):
        return _spelled(value)
    text = _spelled(value)
    if "<lambda>" in text or " object>" in text:
        return f"<{type(value).__name__}{_ANONYMOUS}"
    return f"<{type(value).__name__} {hashlib.sha256(text.encode(errors='replace')).hexdigest()[:32]}>"


def _flatten_as(structure: Structure, value: Any, what: str) -> list[Any]:
    """Lists and tuples stand for each other, and a dict's keys may come in any order."""
    if structure is None:
        return [value]
    if structure.static is not None:
        value = node_parts(structure, StructArray.argument(value), what)
    elif issubclass(structure.kind, dict):
        if not isinstance(value, Mapping) or value.keys() != set(structure.keys):
            found = list(value) if isinstance(value, Mapping) else f"a {type(value).__name__}"
            raise ArgumentError(f"{what} must be a dict with the keys {list(structure.keys)}, not {found}")
    elif not isinstance(value, tuple | list) or len(value) != len(structure.keys):
        raise ArgumentError(f"{what} must be a tuple or list of length {len(structure.keys)}")
    pairs = zip(structure.keys, structure.children, strict=True)
    return [leaf for key, child in pairs for leaf in _flatten_as(child, value[key], f"{what}[{key!r}]")]


def _checked(leaf: Leaf, value: Any) -> Any:
    kind, what = leaf.kind, f"the argument {leaf.name}"
    if isinstance(kind, Operand):
        _require_array(value, kind, what)
    elif isinstance(kind, Fixed):
        if value is not kind:
            _require_same(value, kind, what)
    elif isinstance(kind, DType):
        return kind(scalar_argument(value, kind, what))
    else:
        value = python_number(value) if is_number(value) else value
        if type(value) not in OF_PYTHON or _PYTHON_NUMBERS.index(type(value)) > _PYTHON_NUMBERS.index(kind):
            raise ArgumentError(f"{what} was compiled as {kind.__name__}, so it cannot be {type(value).__name__}")
        return kind(value)
    return value


def _require_array(value: Any, kind: Operand, what: str) -> None:
    if isinstance(value, View):
        require_untraced(value.storage)
        dtype, shape = value.dtype.name, value.layout.shape
    elif isinstance(value, np.ndarray):
        require_unmasked(value)
        dtype, shape = value.dtype.name, value.shape
    else:
        raise ArgumentError(f"{what} must be an array, not {type(value).__name__}")
    if dtype != kind.dtype.name:
        raise DTypeError(f"{what} was compiled as an array of {kind.dtype}, not of {dtype}")
    wanted = kind.layout.shape
    if shape != wanted and (
        len(shape) != len(wanted)
        or any(n != own and not isinstance(n, str) for n, own in zip(wanted, shape, strict=True))
    ):
        raise ShapeError(f"{what} was compiled with the shape {kind.layout.shape}, not {shape}")


def _require_same(value: Any, kind: Fixed, what: str) -> None:
    value = tuple(value) if type(value) is list else value if isinstance(value, Enum) else as_python_number(value)
    if kind.text.endswith(_ANONYMOUS) and not kind.value:
        raise BadValueError(
            f"{what} is compiled in, and a loaded program cannot tell if this is the same; leave it out"
        )
    if kind.text not in (_spelled(value), _discreet(value)) or (kind.value and (value,) != kind.value):
        raise BadValueError(f"{what} is compiled in as {kind.text}; compile the function again for {value!r}")
