"""How a GPU's matmul brings its operands into shared memory, a slab of the depth at a time.

Shared memory holds two slabs. While the workgroup multiplies one, each invocation's share of the next is on its way
into registers, and then goes to the other half. So a slab costs one barrier, and arithmetic hides the wait for memory.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from spvkit import lang as sl
from spvkit.base.dtypes import DType
from spvkit.ir.memory_ops import WIDE
from spvkit.kernels.notation import Function, Scalar
from spvkit.kernels.schedules.choice import MatmulShape


class Reading(NamedTuple):
    """How an operand is read. A position is a row of A or a column of B."""

    positions: int
    depth: int
    along_k: bool
    """Whether a pack of WIDE neighbours lies along the depth, and not along the positions."""
    is_whole: bool
    """Whether the operand's length that way is whole packs, so that one test serves a pack and it is one load."""


def readings(shape: MatmulShape, height: int, width: int, depth: int) -> tuple[tuple[Any, ...], ...]:
    """For A and for B, as plain tuples, which is what a recipe holds."""
    sides = (height, shape.m, shape.a_along_k), (width, shape.n, shape.b_along_k)
    return tuple((tile, depth, along, (shape.k if along else size) % WIDE == 0) for tile, size, along in sides)


@sl.func
def _packs(reading: Reading) -> Any:
    """The position and depth at which each of this invocation's packs starts, and whether the slab has that pack."""
    count, lanes = reading.positions * reading.depth // WIDE, sl.workgroup_size(0)
    in_line = (reading.depth if reading.along_k else reading.positions) // WIDE
    items = [turn * lanes + sl.local_id(0) for turn in range(-(-count // lanes))]
    places = [(item // in_line, item % in_line * WIDE)[:: 1 if reading.along_k else -1] for item in items]
    return [(*place, item < count) for place, item in zip(places, items, strict=True)]


@sl.func
def _read_pack(reading: Reading, load: Function, place: Any, limits: Any, dtype: DType) -> Any:
    """Zeros past the limits."""
    position, depth = place
    places = [(position, depth + part) if reading.along_k else (position + part, depth) for part in range(WIDE)]
    if not reading.is_whole:
        return [dtype(load(p, d)) if (p < limits[0]) & (d < limits[1]) else dtype(0) for p, d in places]
    values = [dtype(0)] * WIDE
    if (position < limits[0]) & (depth < limits[1]):
        values = [dtype(load(p, d)) for p, d in places]
    return values


@sl.func
def over_slabs(sides: Any, k: Scalar, dtype: DType, multiply: Function, state: Any) -> Any:
    """Runs `state = multiply(half, state)` for each slab, when that half of shared memory holds it.

    Each side is a Reading, load(position, depth), its first position and the end of all, and
    put(half, position, depth, pack).
    """
    depth = sides[0][0].depth

    def fetch(slab: Scalar) -> Any:
        return [
            [_read_pack(reading, load, (first + p, slab * depth + d), (end, k), dtype) for p, d, _ in _packs(reading)]
            for reading, load, first, end, _ in sides
        ]

    def deposit(half: Scalar, fetched: Any) -> None:
        for (reading, _, _, _, put), packs in zip(sides, fetched, strict=True):
            for (position, at, exists), pack in zip(_packs(reading), packs, strict=True):
                if exists:
                    put(half, position, at, pack)
        sl.barrier()

    deposit(0, fetch(0))
    for slab in range((k + depth - 1) // depth):
        # After the last slab this reads nothing, since all of it is past the limit.
        ahead = fetch(slab + 1)
        state = multiply(slab & 1, state)
        deposit(1 - (slab & 1), ahead)
    return state
