"""Each element on its own."""

from __future__ import annotations

from spvkit import lang as sl
from spvkit.base.target import Target
from spvkit.ir.memory_ops import WIDE
from spvkit.kernels.notation import Function, Scalar
from spvkit.kernels.schedules.choice import Choice, ceil_divide, largest_workgroup

_LEAST_FOR_PACKS = 1024
"""Below this many elements, the shorter kernel saves more in compiling than packs save in running."""
_LEAST_FOR_TURNS = 1 << 15


@sl.func
def store_pack(first: Scalar, width: int, compute: Function, store: Function) -> None:
    """All loads come before all stores, so that each kind can merge into wide accesses."""
    values = [compute(first + lane) for lane in range(width)]
    for lane, value in enumerate(values):
        store(first + lane, value)


@sl.func
def elementwise(count: Scalar, compute: Function, store: Function, width: int, turns: int) -> None:
    """An invocation takes `turns` packs of `width` neighbours. The first few also take one leftover each."""
    packs, lanes = count // width, sl.workgroup_size(0)
    for turn in range(turns):
        pack = sl.global_id(0) if turns == 1 else (sl.group_id(0) * turns + turn) * lanes + sl.local_id(0)
        if pack < packs:
            store_pack(pack * width, width, compute, store)
    if width > 1 and count % width != 0 and sl.global_id(0) < count % width:
        store_pack(packs * width + sl.global_id(0), 1, compute, store)


def choose(count: int, target: Target, family: str, is_general: bool) -> Choice:
    """With `is_general`, the choice does not depend on the count."""

    def variant(size: int, width: int, turns: int) -> Choice:
        size = largest_workgroup(target, size)
        groups = max(ceil_divide(count // width, size * turns), 1)
        return Choice(elementwise, size, (groups, 1, 1), {"width": width, "turns": turns})

    if family == "plain" or is_general or count < _LEAST_FOR_PACKS:
        return variant(64, 1, 1)
    # SwiftShader takes as long to start a subgroup as to load several values. A loop must not hold one that counts.
    counts = (1,) if target.max_loop_iterations else (1, 16)
    has_turns = family == "software" and target.driver == "swiftshader" and count >= _LEAST_FOR_TURNS
    choice = variant(64, WIDE, counts[-1]) if has_turns else variant(256, WIDE, 1)
    return choice._replace(
        others=lambda: [variant(size, width, turns) for size in (64, 256) for width in (4, 8) for turns in counts]
    )
