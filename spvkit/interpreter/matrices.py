"""Cooperative matrices. Every lane keeps the whole of each, and does the whole op."""

from __future__ import annotations

from typing import Any

import numpy as np

from spvkit.interpreter.control import Control
from spvkit.interpreter.frames import Frame
from spvkit.interpreter.invocations import Array
from spvkit.interpreter.memory import Access, Pointer
from spvkit.interpreter.races import Kind
from spvkit.ir.core import Op


class MatrixOps(Control):
    def note_access(self, op: Op, access: Access, kind: Kind) -> None:
        """Told of every access, whatever op makes it."""

    def on_matrix_zeros(self, op: Op, frame: Frame) -> list[Any]:
        return [np.zeros((len(self.batch), op.attributes["rows"], op.attributes["columns"]), op.results[0].dtype.dtype)]

    def on_matrix_load(self, op: Op, frame: Frame) -> list[Any]:
        dtype, by_columns = op.results[0].dtype, op.attributes["by_columns"]
        lines, length = (op.attributes["rows"], op.attributes["columns"])[:: -1 if by_columns else 1]
        pointer, places = self._tile(op, frame, (lines, length * dtype.itemsize // 4))
        self.note_access(op, Access(pointer, frame, places), "read")
        matrices = pointer.elements[places].view(dtype.dtype)
        return [matrices.swapaxes(1, 2) if by_columns else matrices]

    def on_matrix_multiply_add(self, op: Op, frame: Frame) -> list[Any]:
        sums, a, b = (frame[operand] for operand in op.operands)
        sums[frame.numbers - self.batch.start] += a.astype(sums.dtype) @ b.astype(sums.dtype)
        return []

    def on_matrix_store(self, op: Op, frame: Frame) -> list[Any]:
        sums = frame[op.operands[2]]
        pointer, places = self._tile(op, frame, sums.shape[1:])
        # The subgroup writes once, as its first lane.
        first = np.flatnonzero(self.invocations.id(frame.numbers, "subgroup_lane", 0) == 0)
        self.note_access(op, Access(pointer, frame.part(first, op), places[first]), "write")
        pointer.elements[places] = sums[frame.numbers - self.batch.start]
        return []

    def _tile(self, op: Op, frame: Frame, shape: tuple[int, int]) -> tuple[Pointer, Array]:
        pointer, corners = frame[op.operands[0]], frame.lanes(op.operands[1])
        corners = corners + (frame.numbers - self.batch.start) // pointer.memory.owners * pointer.length
        offsets = np.arange(shape[0])[:, None] * op.attributes["stride"] + np.arange(shape[1])
        return pointer, corners[:, None, None] + offsets
