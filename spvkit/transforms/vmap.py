"""`sk.vmap`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import as_result
from spvkit.api.array.trees import CONTAINERS, Branch, Structure, flatten, leaf_names, outline, unflatten
from spvkit.api.jit.jit import Jit
from spvkit.api.state.tracer import call_untraced
from spvkit.base.errors import ArgumentError, AxisError, BadValueError, ShapeError
from spvkit.ir.core import Region, Value
from spvkit.ir.types import tensor_type
from spvkit.tensor.shapes import as_axes, as_integer, as_shape
from spvkit.transforms.batch import batch
from spvkit.transforms.wrapping import as_tensor, transformed


def vmap(f: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0, axis_size: int | None = None) -> Jit:
    """The function that applies `f` to each slice of its arguments along an axis, and stacks the results.

    `in_axes` is the axis, None for an argument that all slices share, or a tuple with one for each positional argument.
    It and `out_axes` may nest as the values do. Keyword arguments are sliced along axis 0. `axis_size` is the number of
    slices, if no argument tells it.
    """
    in_axes = tuple(in_axes) if isinstance(in_axes, list) else in_axes
    return transformed("vmap", _vmap, f, in_axes, out_axes, axis_size)


def _vmap(f: Any, in_axes: Any, out_axes: Any, size: int | None, /, *arguments: Any, **keywords: Any) -> Any:
    trace, leaves = tracing.current(), list[Any]()
    structure = flatten((arguments, keywords), leaves, CONTAINERS)
    assert structure
    axes = [*_leaf_axes(in_axes, structure.children[0], "in_axes"), *_leaf_axes(0, structure.children[1], "in_axes")]
    mapped = {
        at: _axis_first(leaf, axes[at]) for at, leaf in enumerate(leaves) if leaf is not None and axes[at] is not None
    }
    sizes = [*(x.shape[0] for x in mapped.values()), *(() if size is None else as_shape(size))]
    if not sizes or any(other != sizes[0] for other in sizes):
        shapes = ", ".join(f"axis {axes[at]} of {leaves[at].shape}" for at in mapped)
        raise ShapeError(f"vmap needs axes of one length, not {shapes}" if sizes else "vmap needs an axis to map over")
    size, inputs = sizes[0], list(map(tracing.tensor, mapped.values()))
    with trace.inside(Region([Value(tensor_type(x.dtype, x.shape[1:])) for x in mapped.values()])) as body:
        slices = dict(zip(mapped, map(tracing.wrap, body.arguments), strict=True))
        given = (as_result(slices[at]) if at in slices else leaf for at, leaf in enumerate(leaves))
        own, named = unflatten(structure, given)
        results: list[Any] = []
        returned = flatten(f(*own, **named), results, CONTAINERS)
        wanted = list(_leaf_axes(out_axes, returned, "out_axes"))
        stacked = [
            at for at, x in enumerate(results) if x is not None and (wanted[at] is not None or hasattr(x, "storage"))
        ]
        written = [at for at, old in zip(slices, body.arguments, strict=True) if slices[at].storage.value is not old]
        body.yields = [
            as_tensor(x, "the result of vmap's function")
            for x in (*map(results.__getitem__, stacked), *map(slices.get, written))
        ]
    values, flags = call_untraced(partial(batch, body, inputs, size), (), {})
    for at, value, is_batched in zip(stacked, values, flags, strict=False):
        if wanted[at] is None and is_batched:
            raise BadValueError("out_axes is None for a result that differs from slice to slice")
        results[at] = (
            as_result(tracing.wrap(value)) if wanted[at] is None else _stacked(value, is_batched, size, wanted[at])
        )
    for at, value in zip(written, values[len(stacked) :], strict=True):
        sk.moveaxis(tracing.writable(leaves[at]), axes[at], 0)[...] = tracing.wrap(value)
    return unflatten(returned, iter(results))


def _axis_first(leaf: Any, axis: int) -> Any:
    array = tracing.wrap(as_tensor(leaf, "an argument that vmap slices"))
    if not -array.ndim <= axis < array.ndim:
        raise AxisError(
            f"vmap cannot slice an argument of shape {array.shape} along axis {axis}; if it is shared, give it None in "
            "in_axes"
        )
    return sk.moveaxis(array, axis, 0)


def _stacked(value: Value, is_batched: bool, size: int, axis: int) -> Any:
    array = tracing.wrap(value)
    array = array if is_batched else sk.broadcast_to(array, (size, *array.shape))
    return sk.copy(sk.moveaxis(array, 0, as_axes(axis, array.ndim)[0]))


def _leaf_axes(axes: Any, structure: Structure, what: str) -> Iterator[Any]:
    """The axes may stop short of the leaves, and then stand for all below."""
    own = flatten(axes, [], CONTAINERS)
    if own is None:
        yield from [None if axes is None else as_integer(axes, what)] * len(leaf_names(structure, ""))
        return
    are_sequences = structure and issubclass(own.kind, tuple | list) and issubclass(structure.kind, tuple | list)
    if not structure or not (are_sequences or own.kind is structure.kind) or set(own.keys) != set(structure.keys):
        raise ArgumentError(f"{what} is {axes!r}, which does not fit the nesting {outline(structure)}")
    for key, child in zip(structure.keys, structure.children, strict=True):
        yield from _leaf_axes(_child(axes, own, key), child, what)


def _child(tree: Any, branch: Branch, key: Any) -> Any:
    if branch.static is None:
        return tree[key]
    return tree._to_tree()[1][key] if hasattr(tree, "_to_tree") else getattr(tree, key)
