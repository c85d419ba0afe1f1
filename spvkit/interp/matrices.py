"""Cooperative matrices. Every lane keeps the whole accumulator, and does the whole op."""

from __future__ import annotations

from typing import Any

import numpy as np

from spvkit.interp.control import Control
from spvkit.interp.frames import Frame
from spvkit.interp.invocations import Array
from spvkit.interp.memory import Pointer
from spvkit.ir.core import Op


class MatrixOps(Control):
    def on_matrix_zeros(self, op: Op, frame: Frame) -> list[Any]:
        return [np.zeros((len(self.batch), op.attributes["rows"], op.attributes["columns"]), np.float32)]

    def on_matrix_multiply_add(self, op: Op, frame: Frame) -> list[Any]:
        total, depth = frame[op.operands[0]], op.attributes["depth"]
        factors = []
        for operand, name, shape in ((1, "a", (total.shape[1], depth // 2)), (3, "b", (depth, total.shape[2] // 2))):
            pointer, places = self._tile(op, frame, operand, shape, op.attributes[f"{name}_stride"])
            factors.append(pointer.elements[places].view(np.float16).astype(np.float32))
        total[frame.numbers - self.batch.start] += np.matmul(*factors)
        return []

    def on_matrix_store(self, op: Op, frame: Frame) -> list[Any]:
        total = frame[op.operands[0]]
        pointer, places = self._tile(op, frame, 1, total.shape[1:], op.attributes["stride"])
        pointer.elements[places] = total[frame.numbers - self.batch.start]
        return []

    def _tile(self, op: Op, frame: Frame, operand: int, shape: tuple[int, int], stride: int) -> tuple[Pointer, Array]:
        pointer, corners = frame[op.operands[operand]], frame.lanes(op.operands[operand + 1])
        corners = corners + (frame.numbers - self.batch.start) // pointer.memory.owners * pointer.length
        return pointer, corners[:, None, None] + np.arange(shape[0])[:, None] * stride + np.arange(shape[1])
