"""The ops by which the running lanes of each subgroup exchange values."""

from __future__ import annotations

from typing import Any

import numpy as np

from spvkit.interpreter.control import Control
from spvkit.interpreter.frames import Frame
from spvkit.interpreter.invocations import Array, Invocations
from spvkit.ir.core import Op
from spvkit.ir.parallel_ops import SUBGROUP_COMBINERS

_BALLOT_BITS = 128


class _Table:
    """Arranges a frame's lanes with a row for each subgroup, and a column for each lane of it."""

    def __init__(self, invocations: Invocations, frame: Frame) -> None:
        self.columns = invocations.id(frame.numbers, "subgroup_lane")
        firsts = frame.numbers - self.columns
        is_leader = np.append(True, firsts[1:] != firsts[:-1])
        self.leaders = np.flatnonzero(is_leader)
        """The position of each subgroup's lowest running lane."""
        self.rows = np.cumsum(is_leader) - 1

    def filled(self, values: Array, absent: object, width: int) -> Array:
        table = np.full((len(self.leaders), width), absent, values.dtype)
        table[self.rows, self.columns] = values
        return table


class SubgroupOps(Control):
    def on_subgroup_reduce(self, op: Op, frame: Frame) -> list[Any]:
        table, values = _Table(self.invocations, frame), frame.lanes(op.operands[0])
        return [_combiner(op).reduceat(values, table.leaders, dtype=values.dtype)[table.rows]]

    def on_subgroup_scan(self, op: Op, frame: Frame) -> list[Any]:
        table, values = _Table(self.invocations, frame), frame.lanes(op.operands[0])
        identity = op.operands[0].dtype.identity(op.attributes["combine"])
        terms = np.insert(table.filled(values, identity, self.invocations.subgroup_size), 0, identity, axis=1)
        totals = _combiner(op).accumulate(terms, axis=1, dtype=values.dtype)
        return [totals[table.rows, table.columns + (not op.attributes["exclusive"])]]

    def on_subgroup_ballot(self, op: Op, frame: Frame) -> list[Any]:
        table = _Table(self.invocations, frame)
        votes = table.filled(frame.lanes(op.operands[0]), False, _BALLOT_BITS)
        return [np.packbits(votes, axis=1, bitorder="little").view("<u4")[table.rows]]

    def on_subgroup_broadcast(self, op: Op, frame: Frame) -> list[Any]:
        return self._from_lanes(op, frame, np.full(len(frame.numbers), op.attributes["lane"]))

    def on_subgroup_shuffle(self, op: Op, frame: Frame) -> list[Any]:
        return self._from_lanes(op, frame, frame.lanes(op.operands[1]))

    def on_quad_swap(self, op: Op, frame: Frame) -> list[Any]:
        return self._from_lanes(op, frame, self.invocations.id(frame.numbers, "subgroup_lane") ^ op.attributes["mask"])

    def _from_lanes(self, op: Op, frame: Frame, wanted: Array) -> list[Any]:
        table, size = _Table(self.invocations, frame), self.invocations.subgroup_size
        # The last column stands for every lane that does not exist.
        columns = np.where((wanted >= 0) & (wanted < size), wanted, size)
        positions = table.filled(np.arange(len(wanted)), -1, size + 1)[table.rows, columns]
        if positions.min() < 0:
            lane = positions.argmin()
            problem = (
                f"takes a value from lane {wanted[lane]} of its subgroup of {size}, which is not running this code"
            )
            raise self.fault(op, frame.numbers[lane], problem)
        return [frame.lanes(op.operands[0])[positions]]


def _combiner(op: Op) -> Any:
    return SUBGROUP_COMBINERS[op.attributes["combine"]].numpy
