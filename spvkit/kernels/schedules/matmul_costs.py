"""Chooses the parameters of `matmul_registers`: of those that suit the shape, the cheapest in a model of the driver."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from heapq import nsmallest
from itertools import product
from math import lcm, prod
from typing import NamedTuple

from spvkit.base.target import Target
from spvkit.ir.memory_ops import WIDE
from spvkit.kernels.schedules.choice import Choice, MatmulShape, ceil_divide, largest_workgroup
from spvkit.kernels.schedules.matmul_registers import matmul_registers
from spvkit.kernels.schedules.strips import ANY_LENGTH, strip_for
from spvkit.kernels.schedules.teams import team_for


class _Costs(NamedTuple):
    """Rough processor cycles, for one value in all the lanes of a subgroup."""

    multiply_add: float
    carry: float
    """Of a sum, from one turn of the loop to the next."""
    wide_load: float
    load: float
    result: float
    compile: float
    """Of a multiply-add in the code, divided by the hundred runs that are taken to repay it."""
    most_sums: int


_SWIFTSHADER = _Costs(2, 4, 45, 60, 90, 30_000, 256)
_LAVAPIPE = _Costs(0.7, 1.5, 12, 22, 45, 25_000, 128)
_UNIFORM_LOADS = (26,)
"""The oldest Mesa on which they were measured to be fast."""
_SLAB_DEPTH = 128
_MAX_UNROLL = 8
_WORTH_TIMING = 12
_LOAD_CODE = 6
"""A load compiles as slowly as this many multiply-adds."""


@lru_cache(maxsize=256)
def choose(shape: MatmulShape, target: Target) -> Choice:
    ranked = nsmallest(_WORTH_TIMING, _candidates(shape, target), key=lambda candidate: candidate[0])
    return ranked[0][1]._replace(others=lambda: [choice for _, choice in ranked[1:]])


def general(shape: MatmulShape, target: Target) -> Choice:
    """One short kernel for every shape."""
    height, lanes = 16, largest_workgroup(target, target.subgroup_size or 8)
    groups = ceil_divide(shape.n, lanes * WIDE), ceil_divide(shape.m, height), shape.batches
    parameters = {"tile": (height, (WIDE, ANY_LENGTH), 1), "sharing": (*team_for(target), None)}
    return Choice(matmul_registers, lanes, groups, parameters | {"line": None, "is_flipped": False})


def _candidates(shape: MatmulShape, target: Target) -> Iterator[tuple[float, Choice]]:
    """Each with its estimated cost."""
    yield from _upright(shape, target, is_flipped=False)
    if shape.n < shape.m and not shape.line:
        flipped = shape._replace(m=shape.n, n=shape.m, a_along_k=shape.b_along_k, b_along_k=shape.a_along_k, taps=1)
        yield from _upright(flipped, target, is_flipped=True)


def _sharings(target: Target, subgroups: int, is_static: bool) -> Iterator[tuple[str, int, int]]:
    """A way to get A, its team, and the subgroups of a workgroup."""
    if target.driver != "lavapipe" or target.driver_version < _UNIFORM_LOADS:
        yield *team_for(target), 1
        return
    yield "uniform", 1, 1
    for most in (4, 8, 16) if subgroups > 1 else ():
        yield "slab", 1, ceil_divide(subgroups, ceil_divide(subgroups, most)) if is_static else most


def _upright(shape: MatmulShape, target: Target, is_flipped: bool) -> Iterator[tuple[float, Choice]]:
    costs = _SWIFTSHADER if target.driver == "swiftshader" else _LAVAPIPE
    lanes, line = largest_workgroup(target, target.subgroup_size or 8), shape.line or shape.n
    taps = shape.taps if shape.taps <= _MAX_UNROLL else 1
    unrolls = [unroll for unroll in range(3, _MAX_UNROLL + 1) if unroll % (taps if taps > 1 else WIDE) == 0]
    spans = range(1, 9) if shape.line or taps > 1 else (1, 2, 4, 8) if shape.is_static else (1, 4, 8)
    a_is_wide = shape.a_along_k and shape.k % WIDE == 0
    for span, unroll, height in product([span for span in spans if span <= line], unrolls, (4, 8, 16, 32)):
        strip = strip_for(line, span)
        subgroups = ceil_divide(shape.n // line * ceil_divide(line, span), lanes)
        b_loads = unroll // taps * (span + taps - 1)
        b_is_wide = taps == 1 and (shape.k if shape.b_along_k else strip[1]) % WIDE == 0
        for way, team, together in _sharings(target, subgroups, shape.is_static):
            if height % team or height * span > costs.most_sums:
                continue
            load = costs.wide_load if a_is_wide and (way == "slab" or unroll % WIDE == 0) else costs.load
            per_row = {"uniform": load / 4, "slab": 0.7 + (load + costs.load) / lanes / together}.get(
                way, 1 + load / team
            )
            turn = b_loads * (costs.wide_load if b_is_wide else costs.load) + height * unroll * per_row
            turn += height * span * (unroll * costs.multiply_add + costs.carry)
            ending = height * span * costs.result * (1.5 if is_flipped or strip[1] % WIDE else 1)
            groups = ceil_divide(subgroups, together), ceil_divide(shape.m, height), shape.batches
            # Cores take whole workgroups, so some wait for the last.
            running = (prod(groups) + 1) * together * (turn * shape.k / unroll + ending)
            loads = b_loads + 2 * span + (0 if way == "slab" else height * unroll / max(team, 4))
            code = (height * span * (unroll + 1) + loads * _LOAD_CODE) * (1.25 if shape.k % unroll else 1)
            step = lcm(unroll, WIDE)
            slab = (_SLAB_DEPTH // step * step, WIDE if a_is_wide else 1) if way == "slab" else None
            parameters = {
                "tile": (height, strip, unroll),
                "line": shape.line,
                "sharing": (way, team, slab),
                "is_flipped": is_flipped,
            }
            yield running + code * costs.compile, Choice(matmul_registers, lanes * together, groups, parameters)
