"""The variants of `matmul_registers` that suit a shape."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import product
from math import gcd, lcm, prod
from typing import NamedTuple

from spvkit.base.target import Target
from spvkit.ir.memory_ops import WIDE
from spvkit.kernels.schedules.choice import Choice, MatmulShape, ceil_divide, largest_workgroup
from spvkit.kernels.schedules.matmul_counts import LOAD_CODE, Candidate, Counts
from spvkit.kernels.schedules.matmul_registers import matmul_registers
from spvkit.kernels.schedules.strips import ANY_LENGTH, Strip, strip_for
from spvkit.kernels.schedules.teams import has_uniform_loads, team_for

_LONGEST_TURN = 512
"""The multiply-adds past which a loop gains nothing, as it outgrows the processor's instruction caches."""
_SLAB = 4096
"""Its elements. Those of 64 bits then just fit lavapipe's shared memory."""
_MOST_SUMS = 256
_MAX_UNROLL = 8


class _Tile(NamedTuple):
    height: int
    strip: Strip
    unroll: int
    loops_at_end: bool
    way: str
    team: int
    subgroups: int
    """Of a workgroup."""


def candidates(shape: MatmulShape, target: Target) -> Iterator[Candidate]:
    layouts = [(shape, False)] + [(shape.flipped()._replace(line=None, taps=1), True)] * (shape.n < shape.m)
    if shape.line and shape.line < WIDE:
        layouts.append((shape._replace(line=None, taps=1), False))
    return (_candidate(layout, tile, target, flips) for layout, flips in layouts for tile in _tiles(layout, target))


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


def _tiles(shape: MatmulShape, target: Target) -> Iterator[_Tile]:
    line, taps, (way, team) = shape.line or shape.n, _taps(shape), team_for(target)
    longest = _LONGEST_TURN * (2 if target.driver == "swiftshader" else 1)
    # A turn of two is slower and only saves code, which an odd depth would spend again on its leftover.
    plain = [4, 8] if shape.k % 2 else [2, 4, 8]
    unrolls = [unroll for unroll in range(3, _MAX_UNROLL + 1) if unroll % taps == 0] if taps > 1 else plain
    spans = range(1, 9) if shape.line or taps > 1 else (1, 2, 4, 8) if shape.is_static else (1, 4, 8)
    heights, endings = ((4, 8, 16, 32, 48, 64), (True, False)) if shape.is_static else ((4, 8, 16, 32), (True,))
    for span, unroll, height, loops in product(spans, unrolls, heights, endings):
        if span > line or height * span * unroll > longest or height * span > _MOST_SUMS:
            continue
        tile = _Tile(height, strip_for(line, span), unroll, loops, "uniform", 1, 1)
        yield tile if height % team else tile._replace(way=way, team=team)
        if has_uniform_loads(target) and (across := _subgroups_across(shape, span, target)) > 1:
            counts = {ceil_divide(across, ceil_divide(across, most)) if shape.is_static else most for most in (4, 16)}
            yield from (tile._replace(way="slab", subgroups=count) for count in sorted(counts))


def _candidate(shape: MatmulShape, tile: _Tile, target: Target, is_flipped: bool) -> Candidate:
    taps, (height, (span, grain), unroll, loops, way, team, subgroups) = _taps(shape), tile
    of_b, sums, turns = unroll // taps * (span + taps - 1), height * span, shape.k / unroll
    of_a = height * unroll / (_lanes(target) * subgroups if way == "slab" else max(team, 4))
    b_is_wide = taps == 1 and (gcd(shape.k, unroll) if shape.b_along_k else grain) % WIDE == 0
    a_is_wide = _a_is_wide(shape) and (way == "slab" or unroll % WIDE == 0)
    stores_are_wide = not is_flipped and grain % WIDE == 0
    counts = Counts(
        multiply_adds=shape.k * sums,
        exchanges=shape.k * height * (way != "slab"),
        wide_loads=turns * (of_a * a_is_wide + of_b * b_is_wide),
        loads=turns * (of_a * (not a_is_wide) + of_b * (not b_is_wide) + of_a * (way == "slab")) + sums * loops,
        addresses=shape.k * height * (way == "slab"),
        carries=turns * sums,
        turns=turns,
        other_ops=turns * of_b * shape.prologue + sums * shape.epilogue,
        wide_stores=sums * stores_are_wide,
        stores=sums * (not stores_are_wide),
    )
    loads = of_b + height * unroll / max(team, 4)
    code = (sums * (unroll + 2) + loads * LOAD_CODE) * (1.25 if shape.k % unroll else 1)
    code += of_b * shape.prologue + (1 if loops else height) * span * (LOAD_CODE + shape.epilogue)
    groups, choice = prod(_groups(shape, tile, target)), partial(_choice, shape, tile, target, is_flipped)
    return Candidate("registers", counts.times(groups * subgroups), groups, code, choice)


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
