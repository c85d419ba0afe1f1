"""Reductions along memory on software drivers, with the lanes of a team side by side in each row.

A team then reads few streams, which the processor can fetch ahead, and by address each load is one vector. It may take
several rows, to share an operand such as a matrix's vector.
"""

from __future__ import annotations

from typing import Any

from spvkit import lang as sl
from spvkit.base.target import Target
from spvkit.ir.memory_ops import WIDE
from spvkit.kernels.notation import Function, Scalar
from spvkit.kernels.schedules.choice import Choice, ceil_divide, largest_workgroup
from spvkit.kernels.schedules.rows import finish_row
from spvkit.kernels.schedules.teams import from_teammate, team_for
from spvkit.kernels.schedules.totals import Stage, begin, end, in_a_tree, take_in

_LEAST_EACH = 8
"""The elements of a row for each lane that repay passing the totals round."""
_LEAST_FOR_LONG_TURNS = 1 << 20


@sl.func
def _totals(stage: Stage, rows: Any, earlier: Any, seat: Scalar, sharing: Any, turn: Any) -> list[Scalar]:
    """The rows have one length. Whole turns come first, then one element for each lane, then what is left."""
    (way, team), (run, packs), length = sharing, turn, stage[0](rows[0])
    load, combine, dtype, start = stage[1:5]
    runs, width = [begin(stage)] * len(rows), run * packs * team

    def taken(columns: Any, counts: Scalar) -> Any:
        return [
            take_in(stage, running, [sl.select(counts, load(row, at, *known), dtype(start)) for at in columns])
            for running, row, known in zip(runs, rows, earlier, strict=True)
        ]

    for number in range(length // width):
        first = number * width + seat * run
        runs = taken([first + pack * team * run + at for pack in range(packs) for at in range(run)], True)
    for number in range(length % width // team):
        runs = taken([length // width * width + number * team + seat], True)
    if length % team != 0:
        runs = taken([min(length // team * team + seat, length - 1)], seat < length % team)
    return [in_a_tree([from_teammate(end(own), other, way) for other in range(team)], combine) for own in runs]


@sl.func
def team_rows(
    count: Scalar,
    columns: Scalar,
    stages: Any,
    compute: Function,
    store: Function,
    sharing: Any,
    turn: Any,
    height: int,
) -> None:
    """`turn` is how many neighbours a lane reads, and how many times."""
    team = sharing[1]
    number, seat = divmod(sl.global_id(0), team)
    if number * height >= count:
        return
    rows = [min(number * height + at, count - 1) if at else number * height for at in range(height)]
    known: Any = [()] * height
    for stage in stages:
        totals = _totals(stage, rows, known, seat, sharing, turn)
        known = [(*old, new) for old, new in zip(known, totals, strict=True)]
    if columns is None:
        row, own = number * height + seat, known[0]
        for at in sl.static_range(1, height):
            own = [sl.select(seat == at, new, old) for new, old in zip(known[at], own, strict=True)]
        if (seat < height) & (row < count):
            store(row, 0, compute(row, 0, *own))
    else:
        finish_row(rows[0], known[0], columns, compute, store, (seat, team, WIDE))


def suits(target: Target, by_address: bool, shares_operand: bool) -> bool:
    return by_address or (shares_operand and team_for(target)[0] == "quad")


def choose(count: int, length: int, target: Target, can_stack: bool, fallback: Choice) -> Choice:
    """`can_stack` says that the rows share an operand, have one result each, and are all of one length."""
    sharing, size = team_for(target), largest_workgroup(target, 32)
    way, team = sharing

    def variant(run: int, packs: int, height: int) -> Choice:
        parameters = {"sharing": sharing, "turn": (run, packs), "height": height}
        return Choice(team_rows, size, (ceil_divide(ceil_divide(count, height) * team, size), 1, 1), parameters)

    if length < _LEAST_EACH * team:
        return fallback
    if way == "quad":
        run, packs, height = WIDE, 1, team if can_stack else 1
    else:
        is_long = length >= 128 * team and count * length >= _LEAST_FOR_LONG_TURNS
        run, packs, height = 1, 16 if is_long else 4, 1
    return variant(run, packs, height)._replace(
        others=lambda: [*(variant(run, packs, height) for packs in (1, 2, 4, 8, 16)), fallback, *fallback.others()]
    )
