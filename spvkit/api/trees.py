"""Nested tuples, lists and dicts of arguments or results."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias


class Branch(NamedTuple):
    kind: type
    keys: tuple[Any, ...]
    """A dict's; otherwise the positions."""
    children: tuple[Structure, ...]


Structure: TypeAlias = Branch | None
"""None is a leaf."""


def flatten(tree: Any, leaves: list[Any]) -> Structure:
    """Appends the leaves to the list, and gives the structure around them."""
    if type(tree) is dict:
        return Branch(dict, tuple(tree), tuple(flatten(child, leaves) for child in tree.values()))
    if type(tree) in (tuple, list) or (isinstance(tree, tuple) and hasattr(tree, "_fields")):
        return Branch(type(tree), tuple(range(len(tree))), tuple(flatten(child, leaves) for child in tree))
    leaves.append(tree)
    return None


def unflatten(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    children = [unflatten(child, leaves) for child in structure.children]
    if structure.kind is dict:
        return dict(zip(structure.keys, children, strict=True))
    return structure.kind(children) if structure.kind in (tuple, list) else structure.kind(*children)


def leaf_names(structure: Structure, name: str) -> list[str]:
    if structure is None:
        return [name]
    pairs = zip(structure.keys, structure.children, strict=True)
    return [leaf for key, child in pairs for leaf in leaf_names(child, f"{name}_{key}")]
