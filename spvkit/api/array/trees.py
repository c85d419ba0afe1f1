"""Nested tuples, lists, dicts, dataclasses and nodes of arguments or results."""

from __future__ import annotations

import dataclasses
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import Any, NamedTuple, TypeAlias, cast

from spvkit.base.errors import ArgumentError

MAX_DEPTH = 100
MAX_LEAVES = 1_000_000


class Node:
    """An object that passes through traced code as named parts, and a static description that is compiled in."""

    __slots__ = ()

    def _to_tree(self) -> tuple[Hashable, dict[str, Any]]:
        raise NotImplementedError

    @classmethod
    def _from_tree(cls, static: Any, parts: dict[str, Any]) -> Node:
        raise NotImplementedError


class PlainDict(dict[Any, Any]):
    """Its subclasses nest as dicts do: an instance is no more than its class and its items."""


class _Dataclasses(type):
    def __subclasscheck__(cls, kind: type) -> bool:
        return dataclasses.is_dataclass(kind)


class Dataclass(metaclass=_Dataclasses):
    """Every dataclass is a subclass. A field with the metadata `static` is part of the structure, as in JAX."""


CONTAINERS = Node, Dataclass
"""What transformations and control flow take apart. To jit a dataclass is an object, whose changes it follows."""


class Branch(NamedTuple):
    kind: type
    keys: tuple[Any, ...]
    """A dict's or a node's; otherwise the positions."""
    children: tuple[Structure, ...]
    static: Hashable = None
    """Only a node or a dataclass has one."""


Structure: TypeAlias = Branch | None
"""None is a leaf."""


def flatten(tree: Any, leaves: list[Any], nodes: Any = Node, depth: int = 0) -> Structure:
    """Appends the leaves to the list, and gives the structure around them. `nodes` are the classes to take apart."""
    kind, static = type(tree), None
    if kind is dict or kind is OrderedDict or issubclass(kind, PlainDict):
        keys, children = tuple(tree), tree.values()
    elif kind is tuple or kind is list or (issubclass(kind, tuple) and hasattr(kind, "_fields")):
        keys, children = tuple(range(len(tree))), tree
    elif issubclass(kind, nodes):
        static, parts = tree._to_tree() if hasattr(kind, "_to_tree") else _fields(tree)
        keys, children = tuple(parts), parts.values()
    else:
        leaves.append(tree)
        return None
    if depth == MAX_DEPTH or len(leaves) + len(keys) > MAX_LEAVES:
        raise ArgumentError(
            f"tuples, lists and dicts can be nested at most {MAX_DEPTH} deep, with {MAX_LEAVES:,} items"
        )
    return Branch(kind, keys, tuple([flatten(child, leaves, nodes, depth + 1) for child in children]), static)


def _fields(instance: Any) -> tuple[Hashable, dict[str, Any]]:
    """An attribute that is no field is in the static part by its name alone. A cached property makes itself again."""
    fields = [field for field in dataclasses.fields(instance) if hasattr(instance, field.name)]
    parts = {field.name: getattr(instance, field.name) for field in fields}
    others = [own for own in getattr(instance, "__dict__", ()) if not (own in parts or hasattr(type(instance), own))]
    static = [(field.name, parts.pop(field.name)) for field in fields if field.metadata.get("static")]
    return (*static, *((name, ...) for name in others)), parts


def _from_fields(kind: Any, static: Any, parts: dict[str, Any]) -> Any:
    """The fields have been through `__init__` once. It runs again only to make the other attributes."""
    others = dict(static) | parts
    fields = {field: others.pop(field.name) for field in dataclasses.fields(kind) if field.name in others}
    given = {field.name: value for field, value in fields.items() if field.init}
    try:
        instance = kind(**given) if others else object.__new__(kind)
    except TypeError as problem:
        raise ArgumentError(
            f"a {kind.__name__} cannot be made from its fields ({problem}); make fields of {', '.join(others)} too"
        ) from None
    for field, value in fields.items():
        object.__setattr__(instance, field.name, value)
    return instance


def ordered_like(structure: Structure, tree: Any) -> Any:
    """The tree with the keys of its dicts in the structure's order, as far as the two are alike."""
    if structure is None or (structure.static is not None and not issubclass(structure.kind, Dataclass)):
        return tree
    pairs = zip(structure.keys, structure.children, strict=True)
    if structure.static is not None and type(tree) is structure.kind and not isinstance(tree, Node):
        (static, parts), children = _fields(tree), dict(pairs)
        return _from_fields(type(tree), static, {key: ordered_like(children.get(key), x) for key, x in parts.items()})
    if issubclass(structure.kind, dict) and isinstance(tree, dict) and tree.keys() == set(structure.keys):
        return structure.kind({key: ordered_like(child, tree[key]) for key, child in pairs})
    if type(tree) is structure.kind and isinstance(tree, tuple | list) and len(tree) == len(structure.keys):
        items = [ordered_like(child, tree[key]) for key, child in pairs]
        return structure.kind(items) if structure.kind in (tuple, list) else structure.kind(*items)
    return tree


def unflatten(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    return joiner(structure)([unflatten(child, leaves) for child in structure.children])


def joiner(branch: Branch) -> Callable[[list[Any]], Any]:
    """What makes it from its children."""
    kind: Any = branch.kind
    keys, static = branch.keys, branch.static
    if issubclass(kind, dict):
        return lambda children: kind(zip(keys, children))  # noqa: B905 (a keyword makes zip slow)
    if static is not None:
        make = getattr(kind, "_from_tree", None) or partial(_from_fields, kind)
        return lambda children: make(static, dict(zip(keys, children)))  # noqa: B905
    return kind if kind in (tuple, list) else lambda children: kind(*children)


def node_parts(structure: Branch, value: Any, what: str) -> dict[str, Any]:
    """The parts of a value that must be the kind of node that the structure was made from."""
    static, parts = value._to_tree() if isinstance(value, Node) else (type(value).__name__, {})
    if type(value) is not structure.kind or static != structure.static:
        raise ArgumentError(f"{what} was compiled as a {structure.static}, so it cannot be a {static}")
    return parts


def outline(structure: Structure, name: str = "x") -> str:
    """For a message."""
    if structure is None:
        return name
    kind, pairs = structure.kind, zip(structure.keys, structure.children, strict=True)
    parts = {key: outline(child, name) for key, child in pairs}
    if issubclass(kind, dict):
        return "{" + ", ".join(f"{key!r}: {part}" for key, part in parts.items()) + "}"
    if issubclass(kind, Node):
        return str(structure.static)
    inner = ", ".join([*parts.values(), *(f"{key}={value!r}" for key, value in cast(Any, structure.static) or ())])
    return f"[{inner}]" if kind is list else f"({inner})" if kind is tuple else f"{kind.__name__}({inner})"


def leaves_like(structure: Structure, tree: Any, what: str, nodes: Any = CONTAINERS) -> list[Any]:
    """The leaves of a tree that must have this structure, in its order."""
    leaves: list[Any] = []
    if (own := flatten(ordered_like(structure, tree), leaves, nodes)) != structure:
        raise ArgumentError(
            f"{what} must have the same nesting of tuples, lists and dicts, not {outline(structure)} and {outline(own)}"
        )
    return leaves


def leaf_names(structure: Structure, name: str) -> list[str]:
    if structure is None:
        return [name]
    pairs = zip(structure.keys, structure.children, strict=True)
    return [leaf for key, child in pairs for leaf in leaf_names(child, f"{name}_{key}")]
