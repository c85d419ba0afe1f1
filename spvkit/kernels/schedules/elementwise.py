"""Each element on its own."""

from __future__ import annotations

from spvkit import lang as sl
from spvkit.base.target import Target
from spvkit.ir.memory_ops import WIDE
from spvkit.kernels.notation import Function, Scalar
from spvkit.kernels.schedules.choice import Choice, ceil_divide, largest_workgroup

_LEAST_FOR_PACKS = 1024
"""Below this many elements, the shorter kernel saves more in compiling than packs save in running."""


@sl.func
def store_pack(first: Scalar, width: int, compute: Function, store: Function) -> None:
    """All loads come before all stores, so that each kind can merge into wide accesses."""
    values = [compute(first + lane) for lane in range(width)]
    for lane, value in enumerate(values):
        store(first + lane, value)


@sl.func
def elementwise(count: Scalar, compute: Function, store: Function, width: int) -> None:
    """An invocation takes a pack of `width` neighbours; those after the last pack take one leftover each."""
    i, packs, leftovers = sl.global_id(0), count // width, count % width
    if i < packs:
        store_pack(i * width, width, compute, store)
    elif width > 1 and leftovers != 0 and i < packs + leftovers:
        store_pack(i + packs * (width - 1), 1, compute, store)


def choose(count: int, target: Target, family: str) -> Choice:
    width = WIDE if family != "plain" and count >= _LEAST_FOR_PACKS else 1
    size = largest_workgroup(target, 256 if width > 1 else 64)
    return Choice(elementwise, size, (ceil_divide(count // width + count % width, size), 1, 1), {"width": width})
