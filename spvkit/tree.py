"""Functions of nested tuples, lists, dicts and dataclasses, with JAX's meanings. None is a tree with no leaves."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from spvkit.api.array.trees import Branch, Dataclass, Structure, flatten, outline, unflatten
from spvkit.base.errors import BadValueError

__all__ = ["leaves", "map"]


def map(f: Callable[..., Any], tree: Any, *rest: Any, is_leaf: Callable[[Any], bool] | None = None) -> Any:
    """A tree like the first, with `f` of each leaf and of what the other trees have in its place.

    A part for which `is_leaf` holds is not taken apart.
    """
    structure = _structure(tree, is_leaf)
    rows = zip(*(list(_parts(structure, each)) for each in (tree, *rest)), strict=True)
    return unflatten(structure, (f(*row) if _counts(row[0], is_leaf) else None for row in rows))


def leaves(tree: Any, is_leaf: Callable[[Any], bool] | None = None) -> list[Any]:
    """The leaves, with the items of a dict in the order of its keys."""
    structure = _structure(tree, is_leaf)
    return [leaf for leaf in _sorted(structure, _parts(structure, tree)) if _counts(leaf, is_leaf)]


def _counts(leaf: Any, is_leaf: Callable[[Any], bool] | None) -> bool:
    return leaf is not None or bool(is_leaf and is_leaf(leaf))


def _structure(tree: Any, is_leaf: Callable[[Any], bool] | None) -> Structure:
    def pruned(own: Structure, part: Any) -> Structure:
        if own is None or is_leaf is None:
            return own
        pairs = zip(own.children, _children(own, part), strict=True)
        return None if is_leaf(part) else own._replace(children=tuple(pruned(*pair) for pair in pairs))

    return pruned(flatten(tree, [], Dataclass), tree)


def _children(branch: Branch, tree: Any) -> list[Any]:
    return [tree[key] if branch.static is None else getattr(tree, key) for key in branch.keys]


def _parts(structure: Structure, tree: Any) -> Iterator[Any]:
    if structure is None:
        yield tree
        return
    is_keyed = isinstance(tree, dict) and issubclass(structure.kind, dict) and tree.keys() == set(structure.keys)
    is_alike = type(tree) is structure.kind and not isinstance(tree, dict)
    if not (is_keyed or (is_alike and (structure.static is not None or len(tree) == len(structure.keys)))):
        found = outline(flatten(tree, [], Dataclass))
        raise BadValueError(f"tree.map needs trees of the same nesting, not {outline(structure)} and {found}")
    for child, part in zip(structure.children, _children(structure, tree), strict=True):
        yield from _parts(child, part)


def _sorted(structure: Structure, remaining: Iterator[Any]) -> list[Any]:
    if structure is None:
        return [next(remaining)]
    parts = {key: _sorted(child, remaining) for key, child in zip(structure.keys, structure.children, strict=True)}
    keys = list(parts)
    with suppress(TypeError):
        keys = sorted(keys) if structure.kind is dict else keys
    return [leaf for key in keys for leaf in parts[key]]
