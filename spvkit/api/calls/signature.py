"""Splits a call of a jitted function into its leaves, and the kinds of leaf that a compilation is for."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Sequence
from enum import Enum
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from spvkit.api.array.arguments import ArraySpec, array_dtype, is_number
from spvkit.api.array.array import Array, NumPyArgument
from spvkit.api.array.struct_arrays import StructArray
from spvkit.api.array.traced_numbers import is_weak, value_of
from spvkit.api.array.tracing import require_unmasked
from spvkit.api.array.trees import Node, Structure, flatten, leaf_names, unflatten
from spvkit.api.array.weak_arrays import WeakArray, structure_for
from spvkit.api.calls.objects import is_constant
from spvkit.base.dtypes import OF_PYTHON, DType
from spvkit.base.errors import ArgumentError
from spvkit.ir.lengths import Length
from spvkit.runtime.storage import Operand, View
from spvkit.tensor.layout import Layout, contiguous
from spvkit.tensor.shapes import checked_size
from spvkit.tensor.trace import require_untraced

_PLAIN = (Array, WeakArray)


class Static(NamedTuple):
    """A leaf whose value is compiled in."""

    value: Any
    identity: str
    """Tells apart values that Python finds equal, such as 1, 1.0 and True."""


class Instance(NamedTuple):
    """A leaf that can change. Guards look into it at each call."""

    type: type
    identity: int


LeafKind: TypeAlias = Operand | Static | Instance | DType | type
"""An array; a static value; an object; a NumPy scalar's dtype; or the type of a Python number."""


class Given(NamedTuple):
    """What a call was given."""

    leaves: Sequence[Any]
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]


class Call(NamedTuple):
    """The parts of a call that decide what is compiled."""

    positional: int
    keywords: tuple[str, ...]
    structures: tuple[Structure, ...]
    """One for each argument, or none at all when every argument is a leaf."""
    kinds: tuple[LeafKind, ...]
    classes: tuple[tuple[int, type], ...] = ()
    """The leaves that are of a subclass of Array, with that class."""

    def with_dense_arrays(self) -> Call:
        """For a program, which also takes only Python's own types of weak number."""
        kinds = (
            Operand(k.dtype, contiguous(k.layout.shape))
            if isinstance(k, Operand) and not has_names(k.layout.shape)
            else k
            for k in self.kinds
        )
        plain = (next(t for t in OF_PYTHON if issubclass(k, t)) if isinstance(k, type) else k for k in kinds)
        return self._replace(kinds=tuple(plain))

    def with_any_instances(self) -> Call:
        return self._replace(kinds=tuple(Instance(k.type, 0) if type(k) is Instance else k for k in self.kinds))

    def arguments(self, leaves: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
        remaining = iter(leaves)
        values = [unflatten(structure, remaining) for structure in self.structures] or list(leaves)
        return values[: self.positional], dict(zip(self.keywords, values[self.positional :], strict=True))


class Signature:
    def __init__(
        self, function: Callable[..., Any], name: str, static: Collection[str], is_users: bool = False
    ) -> None:
        """The user's code may test a bool or an enum with `is`, so for it those are compiled in."""
        self.name = name
        self._is_users = is_users
        self._instance_types: set[type] = set()
        self._numbers = frozenset(OF_PYTHON) - {bool} if is_users else frozenset(OF_PYTHON)
        try:
            self.python = inspect.signature(function)
        except ValueError:
            raise ArgumentError(f"jit cannot tell the parameters of {name}; wrap it in a Python function") from None
        parameters = self.python.parameters.values()
        self._positional = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
        if unknown := [name for name in static if name not in self.python.parameters and not takes_any]:
            raise ArgumentError(f"static_argnames has {unknown[0]!r}, which is not a parameter of {name}")
        self._static = frozenset(static)
        self._static_positions = [at for at, name in enumerate(self._positional) if name in static]
        self._first_static = min(self._static_positions, default=2**31)

    def split(
        self, arguments: tuple[Any, ...], keywords: dict[str, Any], is_guarded: bool = False
    ) -> tuple[Sequence[Any], Call]:
        """A call that `is_guarded` runs at once, and can be traced again. Any other is compiled for good."""
        if not keywords and (len(arguments) <= self._first_static or self._has_plain_statics(arguments)):
            kinds: list[LeafKind] = []
            classes: tuple[Any, ...] = ()
            for value in arguments:
                if type(value) is Array and value._binding:
                    kinds.append(value._binding.operand)
                elif type(value) in self._numbers:
                    is_static = len(kinds) in self._static_positions
                    kinds.append(tuple.__new__(Static, (value, repr(value))) if is_static else type(value))
                elif type(value) is WeakArray:
                    is_plain = is_guarded and len(arguments) <= self._first_static
                    return (is_plain and _split_weak(arguments)) or self._split(arguments, keywords, is_guarded)
                elif isinstance(value, Array) and value._binding:
                    classes += ((len(kinds), type(value)),)
                    kinds.append(value._binding.operand)
                elif type(value) is bool:
                    kinds.append(_BOOLS[value])
                elif is_guarded and type(value) in self._instance_types:
                    kinds.append(tuple.__new__(Instance, (type(value), id(value))))
                else:
                    break
            else:
                return arguments, tuple.__new__(Call, (len(arguments), (), (), tuple(kinds), classes))
        return self._split(arguments, keywords, is_guarded)

    def _has_plain_statics(self, arguments: tuple[Any, ...]) -> bool:
        return self._numbers.issuperset([type(arguments[at]) for at in self._static_positions if at < len(arguments)])

    def _split(
        self, arguments: tuple[Any, ...], keywords: dict[str, Any], is_guarded: bool
    ) -> tuple[Sequence[Any], Call]:
        leaves: list[Any] = []
        kinds: list[LeafKind] = []
        structures: list[Structure] = []
        classes: list[tuple[int, type]] = []
        marked = (Array, np.ndarray) if self._is_users and is_guarded else Array
        for name, value in zip(self._names(len(arguments), keywords), (*arguments, *keywords.values()), strict=True):
            if name in self._static:
                structures.append(None)
                leaves.append(value if self._is_users else _as_constant(value))
                kinds.append(self._static_kind(name, leaves[-1], is_guarded))
                continue
            nodes = (Node, WeakArray) if is_guarded else Node
            structures.append(flatten(value, leaves, nodes))
            if any(isinstance(leaf, np.ndarray) and leaf.dtype.names for leaf in leaves[len(kinds) :]):
                value = unflatten(structures[-1], map(StructArray.argument, leaves[len(kinds) :]))
                del leaves[len(kinds) :]
                structures[-1] = flatten(value, leaves, nodes)
            for position in range(len(kinds), len(leaves)):
                if type(leaf := leaves[position]) is Array and leaf._binding:
                    kinds.append(leaf._binding.operand)
                    continue
                leaves[position] = leaf = value_of(leaf)
                if is_guarded and type(leaf) is ArraySpec and has_names(leaf.shape):
                    raise ArgumentError(f"{self.name} runs on arrays; an ArraySpec is for its compile method")
                kind = type(leaf) if type(leaf) in self._numbers else _kind(name, leaf)
                kinds.append(kind or self._static_kind(name, leaf, is_guarded))
                if type(kinds[-1]) is Instance:
                    self._instance_types.add(type(leaf))
                elif type(kind) is Operand and type(leaf) not in _PLAIN and isinstance(leaf, marked):
                    classes.append((position, type(leaf) if isinstance(leaf, Array) else NumPyArgument))
        nesting = tuple(structures) * any(structures)
        return leaves, tuple.__new__(Call, (len(arguments), tuple(keywords), nesting, tuple(kinds), tuple(classes)))

    def _static_kind(self, name: str, value: Any, is_guarded: bool) -> Static | Instance:
        if self._is_users and not is_constant(value):
            return Instance(type(value), id(value)) if is_guarded else Static(value, "")
        return _static(name, value)

    def leaf_names(self, call: Call) -> list[str]:
        names = self._names(call.positional, call.keywords)
        return (
            [leaf for pair in zip(call.structures, names, strict=False) for leaf in leaf_names(*pair)]
            if call.structures
            else names
        )

    def check(self, call: Call) -> None:
        try:
            self.python.bind(*[None] * call.positional, **dict.fromkeys(call.keywords))
        except TypeError as mismatch:
            raise ArgumentError(f"{self.name}({', '.join(self.python.parameters)}): {mismatch}") from None

    def _names(self, positional: int, keywords: Collection[str]) -> list[str]:
        named = self._positional[:positional]
        return [*named, *(f"argument{position}" for position in range(len(named), positional)), *keywords]


def has_names(shape: Sequence[Any]) -> bool:
    return str in map(type, shape)


def length_names(kinds: Sequence[Any]) -> list[str]:
    """In a program's call, their values follow the leaves."""
    shapes: Any = (kind.layout.shape for kind in kinds if isinstance(kind, Operand))
    return list(dict.fromkeys(length for shape in shapes for length in shape if isinstance(length, str)))


def _kind(name: str, leaf: Any) -> LeafKind | None:
    if isinstance(leaf, View):
        require_untraced(leaf.storage)
        return leaf.binding().operand
    if isinstance(leaf, np.ndarray) and leaf.dtype.names and leaf.size == 1:
        return None  # The value of a uniform block, which is guarded as an object is.
    if isinstance(leaf, ArraySpec) and has_names(leaf.shape):
        return Operand(leaf.dtype, Layout(leaf.shape, ()))
    if isinstance(leaf, np.ndarray | ArraySpec):
        require_unmasked(leaf)
        return Operand(array_dtype(leaf, f"the argument {name}"), contiguous(checked_size(leaf.shape)))
    if is_number(leaf) and not isinstance(leaf, bool | Enum):
        return type(leaf) if is_weak(leaf) else array_dtype(leaf, f"the argument {name}")
    return None


def _split_weak(arguments: tuple[Any, ...]) -> tuple[Sequence[Any], Call] | None:
    """The quick way for arguments that are only arrays, floats and integers."""
    leaves: list[Any] = []
    kinds: list[LeafKind] = []
    structures: list[Structure] = []
    for value in arguments:
        leaves.append(value)
        if (kind := type(value)) is float or kind is int:
            kinds.append(kind)
        elif (kind is Array or kind is WeakArray) and value._binding:
            kinds.append(value._binding.operand)
        else:
            return None
        if kind is not WeakArray:
            structures.append(None)
            continue
        structures.append(structure_for(len(value.cases)))
        for where, number in value.cases:
            leaves += where, number
            kinds += _NONE if where is None else where.binding().operand, type(number)
    return leaves, tuple.__new__(Call, (len(arguments), (), tuple(structures), tuple(kinds), ()))


def _as_constant(value: Any) -> Any:
    """For an array function's static argument, which may be given as a list or an array."""
    if isinstance(value, Array | np.ndarray):
        value = value.tolist()
    elif type(value) is Length:
        value = value.fixed()
    return tuple(map(_as_constant, value)) if type(value) in (list, tuple) else value


def _static(name: str, value: Any) -> Static:
    try:
        hash(value)
    except TypeError:
        raise ArgumentError(
            f"the argument {name} is compiled in, so it must be hashable; a {type(value).__name__} is not"
        ) from None
    return Static(value, repr(value) if isinstance(value, int | float | complex | np.generic | tuple | DType) else "")


_NONE = _static("", None)
_BOOLS = {value: _static("", value) for value in (False, True)}
