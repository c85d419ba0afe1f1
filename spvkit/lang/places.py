"""What a name, a subscript or an attribute refers to. `a[i].x` touches only that part of the array's memory."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from math import inf
from typing import Any, NamedTuple

import numpy as np

from spvkit.ir.core import Value
from spvkit.ir.opdef import REGISTRY
from spvkit.lang.arrays import DeviceArray
from spvkit.lang.composites import Composite, Vector, components, leaves, tile_among, vector
from spvkit.lang.objects import Context, Intrinsic, KernelObject, describe, is_compile_time
from spvkit.lang.scalars import apply, from_python, is_scalar
from spvkit.lang.state import KernelList
from spvkit.lang.tiles import values as tiles

MAX_TABLE = 256


class Place(NamedTuple):
    get: Callable[[], Any]
    set: Callable[[Any], None]
    window: DeviceArray | None = None
    """Set if the place is in device memory."""


def temporary(context: Context, value: Any) -> Place:
    return Place(lambda: value, lambda new: _refuse(context, value))


def item_place(context: Context, parent: Place, index: Any) -> Place:
    owner = parent.window or parent.get()
    if isinstance(owner, DeviceArray):
        if tile_among(indices := index if isinstance(index, tuple) else (index,)):
            return Place(partial(tiles.load, context, owner, indices), partial(tiles.store, context, owner, indices))
        if owner.rank or not isinstance(index, slice):
            return _in_memory(context, owner.indexed(context, index))
        owner = parent.get()
    write = _replacer(context, parent, index) if isinstance(owner, Composite) else partial(_set, context, owner, index)
    return Place(partial(_item, context, owner, index), write)


def attribute_place(context: Context, parent: Place, name: str) -> Place:
    owner = parent.window or parent.get()
    if isinstance(owner, DeviceArray):
        if window := owner.member(context, name):
            return _in_memory(context, window)
        if windows := owner.components(context, name):
            return _swizzled(context, windows, name)
        owner = parent.get()
    write = _replacer(context, parent, name) if isinstance(owner, Composite) else temporary(context, owner).set
    return Place(partial(_attribute, context, owner, name), write)


def resizable(context: Context, items: list[Any]) -> KernelList:
    if not isinstance(items, KernelList) or not context.journal.is_local(items) or items.stands_for_others:
        raise context.error("only a list made in the same device branch or loop can change its length")
    return items


def _in_memory(context: Context, window: DeviceArray) -> Place:
    return Place(partial(window.read, context), partial(window.write, context), window)


def _swizzled(context: Context, windows: list[DeviceArray], name: str) -> Place:
    def write(value: Any) -> None:
        for window, part in zip(windows, components(context, name, value), strict=True):
            window.write(context, part)

    return Place(lambda: Vector(tuple(window.read(context) for window in windows)), write)


def _replacer(context: Context, parent: Place, key: Any) -> Callable[[Any], None]:
    return lambda value: parent.set(parent.get().replaced(context, key, value))


def _refuse(context: Context, owner: Any) -> None:
    advice = "; pass it as a buffer" if is_compile_time(owner) and hasattr(owner, "__setitem__") else ""
    raise context.error(f"a kernel cannot change {describe(owner)} in this way{advice}")


def _item(context: Context, container: Any, index: Any) -> Any:
    if isinstance(container, KernelObject):
        return container.item(context, index)
    if isinstance(container, Value):
        raise context.error(f"{describe(container)} cannot be indexed")
    if not is_compile_time(index) and not isinstance(container, type):
        return _table(context, container).item(context, index)
    is_own = isinstance(container, tuple | KernelList)
    found = container[index] if is_own else context.outside.call(operator.getitem, container, index)
    return context.new_list(found) if isinstance(index, slice) and type(found) is list else from_python(found)


def _table(context: Context, container: Any) -> Vector:
    """A sequence that a device value can index, at the cost of a comparison for each element."""
    context.outside.watch(container)
    items = [container] if isinstance(container, np.ndarray) else leaves(container)
    sizes = [
        np.size(item) if isinstance(item, np.ndarray | np.generic) else 1 if is_scalar(item) else inf for item in items
    ]
    if not 0 < sum(sizes) <= MAX_TABLE:
        raise context.error(
            f"the index of {describe(container)} must be known at compile time, unless it holds 1 to {MAX_TABLE} "
            "numbers; pass the data as a buffer, or loop with sl.static_range"
        )
    return vector(context, container)


def _set(context: Context, container: Any, index: Any, value: Any) -> None:
    if isinstance(container, KernelObject):
        container.set_item(context, index, value)
    elif isinstance(container, KernelList) and not isinstance(index, slice):
        if not is_compile_time(index):
            raise context.error(
                "an item of a list can be assigned only at an index known at compile time; use sl.local"
            )
        if container.stands_for_others:
            raise context.error("the device chooses which list this is, so it cannot be changed; copy it with list()")
        _item(context, container, index)
        context.journal.write(container, index % len(container), value)
    else:
        _refuse(context, container)


def _attribute(context: Context, owner: Any, name: str) -> Any:
    if isinstance(owner, KernelObject):
        return owner.attribute(context, name)
    if isinstance(owner, Value):
        if name in ("real", "imag"):
            return apply(context, REGISTRY[name], owner)
        if name != "dtype":
            raise context.error(f"{describe(owner)} has no attribute {name}")
        return owner.dtype
    if isinstance(owner, tuple) and name in getattr(owner, "_fields", ()):
        return from_python(getattr(owner, name))
    if isinstance(owner, list) and name not in ("index", "count", "copy"):
        method = getattr(resizable(context, owner), name)
        if name in ("sort", "remove") and not is_compile_time(owner):
            raise context.error(f"{name}() runs in Python and cannot compare device values")
        return Intrinsic(lambda context, *arguments: method(*arguments), name)
    return from_python(context.outside.attribute(owner, name))
