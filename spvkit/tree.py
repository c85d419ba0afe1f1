"""Functions of nested tuples, lists, dicts and dataclasses, with JAX's meanings. None is a tree with no leaves."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from spvkit.api.array.trees import Dataclass, Structure, flatten, outline, unflatten
from spvkit.base.errors import BadValueError

__all__ = ["leaves", "map"]


def map(f: Callable[..., Any], tree: Any, *rest: Any) -> Any:
    """A tree like the first, with `f` of each leaf and of what the other trees have in its place."""
    own: list[Any] = []
    structure = flatten(tree, own, Dataclass)
    rows = zip(own, *(list(_parts(structure, other)) for other in rest), strict=True)
    return unflatten(structure, (None if row[0] is None else f(*row) for row in rows))


def leaves(tree: Any) -> list[Any]:
    """The leaves, with the items of a dict in the order of its keys."""
    own: list[Any] = []
    return [leaf for leaf in _sorted(flatten(tree, own, Dataclass), iter(own)) if leaf is not None]


def _parts(structure: Structure, tree: Any) -> Iterator[Any]:
    if structure is None:
        yield tree
        return
    is_keyed = isinstance(tree, dict) and issubclass(structure.kind, dict) and tree.keys() == set(structure.keys)
    is_alike = type(tree) is structure.kind and not isinstance(tree, dict)
    if not (is_keyed or (is_alike and (structure.static is not None or len(tree) == len(structure.keys)))):
        found = outline(flatten(tree, [], Dataclass))
        raise BadValueError(f"tree.map needs trees of the same nesting, not {outline(structure)} and {found}")
    for key, child in zip(structure.keys, structure.children, strict=True):
        yield from _parts(child, tree[key] if structure.static is None else getattr(tree, key))


def _sorted(structure: Structure, remaining: Iterator[Any]) -> list[Any]:
    if structure is None:
        return [next(remaining)]
    parts = {key: _sorted(child, remaining) for key, child in zip(structure.keys, structure.children, strict=True)}
    keys = list(parts)
    with suppress(TypeError):
        keys = sorted(keys) if structure.kind is dict else keys
    return [leaf for key in keys for leaf in parts[key]]
