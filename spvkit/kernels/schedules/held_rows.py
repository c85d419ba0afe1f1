"""Rows that a team holds in registers, on software drivers.

The code has no loop, so simplification shares the loads and the arithmetic that the stages have in common: a softmax
reads each element once, and takes its exponential once.
"""

from __future__ import annotations

from typing import Any

from spvkit import lang as sl
from spvkit.base.target import Target
from spvkit.ir.memory_ops import WIDE
from spvkit.kernels.notation import Function, Scalar
from spvkit.kernels.schedules.choice import Choice, ceil_divide, largest_workgroup
from spvkit.kernels.schedules.teams import from_teammate, team_for
from spvkit.kernels.schedules.totals import in_a_tree

_MAX_HELD = 128
"""Longer code takes seconds to compile, and outgrows the instruction caches."""
_WORK_PER_HELD = 8192
"""The elements that repay compiling the code for one more in each lane."""


@sl.func
def held_rows(
    count: Scalar, columns: int, stages: Any, compute: Function, store: Function, sharing: Any, width: int
) -> None:
    """Every stage has the length `columns`, which is a multiple of `width`."""
    (way, team), packs = sharing, columns // width
    row, seat = divmod(sl.global_id(0), team)
    if row < count:
        own = [first + seat for first in range(0, packs, team)]
        places = [[min(pack, packs - 1) * width + part for part in range(width)] for pack in own]
        totals: Any = ()
        for _, load, combine, dtype, start, _ in stages:
            partials = [in_a_tree([load(row, at, *totals) for at in pack], combine) for pack in places]
            partials[-1] = sl.select(own[-1] < packs, partials[-1], dtype(start))
            mine = in_a_tree(partials, combine)
            totals = (*totals, in_a_tree([from_teammate(mine, other, way) for other in range(team)], combine))
        values = [[compute(row, at, *totals) for at in pack] for pack in places]
        for pack, columns_of_pack, results in zip(own, places, values, strict=True):
            if pack < packs:
                for at, value in zip(columns_of_pack, results, strict=True):
                    store(row, at, value)


def choose(count: int, length: int, target: Target, streaming: Choice) -> Choice:
    """This or `streaming`, which reads the row again for each stage."""
    way, team = team_for(target)
    size, held = largest_workgroup(target, 64), ceil_divide(length, team)
    if team == 1 or length < team * WIDE or held > _MAX_HELD:
        return streaming
    parameters = {"sharing": (way, team), "width": 1 if length % WIDE else WIDE}
    choice = Choice(held_rows, size, (ceil_divide(count * team, size), 1, 1), parameters)
    chosen = choice if count * length >= held * _WORK_PER_HELD else streaming
    return chosen._replace(others=lambda: [choice, *streaming.others()])
