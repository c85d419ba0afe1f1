"""Nested tuples, lists, dicts and nodes of arguments or results."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple, TypeAlias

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


class Branch(NamedTuple):
    kind: type
    keys: tuple[Any, ...]
    """A dict's or a node's; otherwise the positions."""
    children: tuple[Structure, ...]
    static: Hashable = None
    """Only a node has one."""


Structure: TypeAlias = Branch | None
"""None is a leaf."""


def flatten(tree: Any, leaves: list[Any], nodes: Any = Node, depth: int = 0) -> Structure:
    """Appends the leaves to the list, and gives the structure around them. `nodes` are the classes to take apart."""
    kind, static = type(tree), None
    if kind is dict or kind is OrderedDict:
        keys, children = tuple(tree), tree.values()
    elif kind is tuple or kind is list or (issubclass(kind, tuple) and hasattr(kind, "_fields")):
        keys, children = tuple(range(len(tree))), tree
    elif issubclass(kind, nodes):
        static, parts = tree._to_tree()
        keys, children = tuple(parts), parts.values()
    else:
        leaves.append(tree)
        return None
    if depth == MAX_DEPTH or len(leaves) + len(keys) > MAX_LEAVES:
        raise ArgumentError(
            f"tuples, lists and dicts can be nested at most {MAX_DEPTH} deep, with {MAX_LEAVES:,} items"
        )
    return Branch(kind, keys, tuple([flatten(child, leaves, nodes, depth + 1) for child in children]), static)


def ordered_like(structure: Structure, tree: Any) -> Any:
    """The tree with the keys of its dicts in the structure's order, as far as the two are alike."""
    if structure is None or structure.static is not None:
        return tree
    pairs = zip(structure.keys, structure.children, strict=True)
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
        return lambda children: kind._from_tree(static, dict(zip(keys, children)))  # noqa: B905
    return kind if kind in (tuple, list) else lambda children: kind(*children)


def node_parts(structure: Branch, value: Any, what: str) -> dict[str, Any]:
    """The parts of a value that must be the kind of node that the structure was made from."""
    static, parts = value._to_tree() if isinstance(value, Node) else (type(value).__name__, {})
    if type(value) is not structure.kind or static != structure.static:
        raise ArgumentError(f"{what} was compiled as a {structure.static}, so it cannot be a {static}")
    return parts


def leaf_names(structure: Structure, name: str) -> list[str]:
    if structure is None:
        return [name]
    pairs = zip(structure.keys, structure.children, strict=True)
    return [leaf for key, child in pairs for leaf in leaf_names(child, f"{name}_{key}")]
