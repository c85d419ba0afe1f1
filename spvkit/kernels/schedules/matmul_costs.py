"""Chooses the parameters of `matmul_registers`: of those that suit the shape, the cheapest in a model of the driver."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from heapq import nsmallest
from itertools import product
from math import gcd, lcm, prod
from typing import NamedTuple

from spvkit.base.target import Target
from spvkit.ir.memory_ops import WIDE
from spvkit.kernels.schedules.choice import Choice, MatmulShape, ceil_divide, largest_workgroup
from spvkit.kernels.schedules.matmul_registers import matmul_registers
from spvkit.kernels.schedules.strips import ANY_LENGTH, Strip, strip_for
from spvkit.kernels.schedules.teams import has_uniform_loads, team_for


class _Costs(NamedTuple):
    """Rough processor cycles, for one value in all the lanes of a subgroup."""

    multiply_add: float
    carry: float
    """Of a sum, from one turn of the loop to the next."""
    exchange: float
    """Of a value among a team."""
    wide_load: float
    load: float
    compile: float
    """Of a multiply-add in the code, divided by the few hundred runs that are taken to repay it."""
    longest_turn: int
    """The multiply-adds past which a loop gains nothing, as it outgrows the processor's instruction caches."""


_SWIFTSHADER = _Costs(3, 3, 1, 40, 55, 12_000, 1024)
_LAVAPIPE = _Costs(0.8, 1.5, 2.5, 14, 36, 2_800, 512)
_SLAB = 4096
"""Its elements. Those of 64 bits then just fit lavapipe's shared memory."""
_MOST_SUMS = 256
_MAX_UNROLL = 8
_WORTH_TIMING = 12
_LONG_CODE = 2000
"""Drivers compile in more than linear time: at this length, each op takes twice as long."""
_LOAD_CODE = 6
"""A load compiles as slowly as this many multiply-adds."""


class _Tile(NamedTuple):
    height: int
    strip: Strip
    unroll: int
    loops_at_end: bool
    way: str
    team: int
    subgroups: int
    """Of a workgroup."""


@lru_cache(maxsize=256)
def choose(shape: MatmulShape, target: Target) -> Choice:
    flipped = shape._replace(m=shape.n, n=shape.m, a_along_k=shape.b_along_k, b_along_k=shape.a_along_k)
    layouts = [(shape, False)] + [(flipped._replace(line=None, taps=1), True)] * (shape.n < shape.m)
    if shape.line and shape.line < WIDE:
        layouts.append((shape._replace(line=None, taps=1), False))
    candidates = [(layout, tile, target, flips) for layout, flips in layouts for tile in _tiles(layout, target)]
    best, *others = nsmallest(_WORTH_TIMING, candidates, key=lambda candidate: _cycles(*candidate))
    return _choice(*best)._replace(others=lambda: [_choice(*other) for other in others])


def general(shape: MatmulShape, target: Target) -> Choice:
    """One short kernel for every shape."""
    return _choice(shape, _Tile(16, (WIDE, ANY_LENGTH), 1, True, *team_for(target), 1), target, is_flipped=False)


def _lanes(target: Target) -> int:
    return largest_workgroup(target, target.subgroup_size or 8)


def _subgroups_across(shape: MatmulShape, span: int, target: Target) -> int:
    line = shape.line or shape.n
    return ceil_divide(shape.n // line * ceil_divide(line, span), _lanes(target))


def _groups(shape: MatmulShape, tile: _Tile, target: Target) -> tuple[int, int, int]:
    across = _subgroups_across(shape, tile.strip[0], target)
    return ceil_divide(across, tile.subgroups), ceil_divide(shape.m, tile.height), shape.batches


def _taps(shape: MatmulShape) -> int:
    return shape.taps if shape.taps <= _MAX_UNROLL else 1


def _a_is_wide(shape: MatmulShape) -> bool:
    return shape.a_along_k and shape.k % WIDE == 0


def _costs(target: Target) -> _Costs:
    return _SWIFTSHADER if target.driver == "swiftshader" else _LAVAPIPE


def _tiles(shape: MatmulShape, target: Target) -> Iterator[_Tile]:
    line, taps, (way, team) = shape.line or shape.n, _taps(shape), team_for(target)
    # A turn of two is slower and only saves code, which an odd depth would spend again on its leftover.
    plain = [4, 8] if shape.k % 2 else [2, 4, 8]
    unrolls = [unroll for unroll in range(3, _MAX_UNROLL + 1) if unroll % taps == 0] if taps > 1 else plain
    spans = range(1, 9) if shape.line or taps > 1 else (1, 2, 4, 8) if shape.is_static else (1, 4, 8)
    heights, endings = ((4, 8, 16, 32, 48, 64), (True, False)) if shape.is_static else ((4, 8, 16, 32), (True,))
    for span, unroll, height, loops in product(spans, unrolls, heights, endings):
        if span > line or height * span * unroll > _costs(target).longest_turn or height * span > _MOST_SUMS:
            continue
        tile = _Tile(height, strip_for(line, span), unroll, loops, "uniform", 1, 1)
        yield tile if height % team else tile._replace(way=way, team=team)
        if has_uniform_loads(target) and (across := _subgroups_across(shape, span, target)) > 1:
            counts = {ceil_divide(across, ceil_divide(across, most)) if shape.is_static else most for most in (4, 16)}
            yield from (tile._replace(way="slab", subgroups=count) for count in sorted(counts))


def _cycles(shape: MatmulShape, tile: _Tile, target: Target, is_flipped: bool) -> float:
    costs, taps, (height, (span, grain), unroll, loops, way, team, subgroups) = _costs(target), _taps(shape), tile
    b_loads = unroll // taps * (span + taps - 1)
    b_is_wide = taps == 1 and (gcd(shape.k, unroll) if shape.b_along_k else grain) % WIDE == 0
    a_load = costs.wide_load if _a_is_wide(shape) and (way == "slab" or unroll % WIDE == 0) else costs.load
    if way == "slab":
        per_row = 1.2 + (a_load + costs.load) / (_lanes(target) * subgroups)
    else:
        per_row = costs.exchange + a_load / max(team, 4)
    turn = b_loads * (costs.wide_load if b_is_wide else costs.load) + height * unroll * per_row
    turn += height * span * (unroll * costs.multiply_add + costs.carry)
    stores_are_wide = not is_flipped and grain % WIDE == 0
    ending = height * span * ((costs.wide_load if stores_are_wide else costs.load) + loops * costs.load)
    # Cores take whole workgroups, so some wait for the last.
    running = (prod(_groups(shape, tile, target)) + 0.5) * subgroups * (turn * shape.k / unroll + ending)
    loads = b_loads + height * unroll / max(team, 4)
    code = (height * span * (unroll + 2) + loads * _LOAD_CODE) * (1.25 if shape.k % unroll else 1)
    code += b_loads * shape.prologue + (1 if loops else height) * span * (_LOAD_CODE + shape.epilogue)
    return running + code * (1 + code / _LONG_CODE) * costs.compile


def _choice(shape: MatmulShape, tile: _Tile, target: Target, is_flipped: bool) -> Choice:
    step = lcm(tile.unroll, WIDE)
    slab = (
        (max(_SLAB // max(tile.height, 32) // step, 1) * step, WIDE if _a_is_wide(shape) else 1)
        if tile.way == "slab"
        else None
    )
    parameters = {
        "tile": tile[:4],
        "line": shape.line,
        "sharing": (tile.way, tile.team, slab),
        "is_flipped": is_flipped,
    }
    return Choice(matmul_registers, _lanes(target) * tile.subgroups, _groups(shape, tile, target), parameters)
