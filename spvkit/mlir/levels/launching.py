"""Translates a piece of a function as one kernel, and launches that in the trace."""

from __future__ import annotations

from dataclasses import replace
from math import prod
from typing import Any

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.kernel.traced_launch import launch
from spvkit.ir import core
from spvkit.ir import scalar_ops as ops
from spvkit.ir.control_ops import IF
from spvkit.ir.core import Constant, Function, Region
from spvkit.mlir.ir import Op, Refusal
from spvkit.mlir.levels.grid import MAX_INVOCATIONS, OntoGrid, Written, choose_grid
from spvkit.mlir.levels.indices import Linear, leaves
from spvkit.mlir.levels.kernel import KernelLevel, Overwritten
from spvkit.mlir.levels.level import Arm, Level, Values
from spvkit.mlir.levels.views import NotStatic, Store, View, is_memref, is_scalar
from spvkit.tensor.opaque_ops import KernelCode
from spvkit.tensor.primitives import SPLAT

_WORKGROUP_SIZE = 64
_SCRATCH_ELEMENTS = 1 << 23
_SHARED_WORDS = 4096
"""The shared memory that Vulkan guarantees to a workgroup."""


class Kernel:
    """Making one has no effect, so the caller may look at its cost and choose another way."""

    def __init__(self, outer: Level, code: Arm) -> None:
        copying: set[Op] = set()
        while True:
            self.level = level = KernelLevel(outer, copying)
            try:
                values = code(level)
                self.own_loop = (level.root.inner or [level.root])[-1]
                """If the code is a loop: that one, and not one that moves its values in or out."""
                self._results = list(map(self._exported, values))
                break
            except Overwritten as overwritten:
                assert overwritten.op not in copying, "an op that copies overwrites nothing"
                copying.add(overwritten.op)
        written = {
            store: Written(level.accesses[store], level.private[store].made_in if store in level.private else ())
            for store in level.written
        }
        coordinates = (index for store in written.values() for access in store.accesses for index in access.coordinates)
        uniform = {leaf for leaf in leaves(coordinates) if isinstance(leaf.value, Array)}
        part = max((size for _, _, size in level.scratch.values()), default=1)
        # One invocation prints each line once, and in order.
        budget = 1 if level.prints else min(MAX_INVOCATIONS, _SCRATCH_ELEMENTS // part)
        self._grid = choose_grid(level.root, written, uniform, budget)
        self.invocations = prod(loop.lanes for loop in self._grid)
        self.iterations = level.root.iterations()

    @property
    def written(self) -> list[Store]:
        """The stores from before the kernel that it writes."""
        return [store for store in self.level.written if store in self.level.buffers and store not in self.level.made]

    @property
    def results_like(self) -> Values:
        """Values of the same kinds and shapes as the results."""
        return [0 if is_held else value for value, is_held in self._results]

    def _exported(self, value: Any) -> tuple[Any, bool]:
        """The value in terms of the outer level, and whether that is a view of rank 0 which holds a scalar."""
        level = self.level
        if isinstance(value, Linear) and all(isinstance(leaf.value, Array) for leaf in leaves([value])):
            return value, False
        if value is None or isinstance(value, int | Constant | Array):
            return value, False
        if not is_scalar(value) and level.is_outside(value):
            if isinstance(value, View):
                level.require_intact(value)
            return replace(value, born=None, within=()) if isinstance(value, View) else value, False
        source = level.splat((), value) if is_scalar(value) else value
        if is_memref(value) or not all(isinstance(leaf.value, Array) for leaf in leaves(source.shape)):
            raise Refusal("gives a memref or a size that exists only inside its kernel", NotStatic)
        level.made.add((target := level.outer.allocate(source.shape, source.dtype)).store)
        return level.assign(target, source), is_scalar(value)

    def launch(self) -> Values:
        level = self.level
        if level.written or level.has_checks or level.prints:
            size = min(_WORKGROUP_SIZE, self.invocations, max(_SHARED_WORDS // max(level.words["shared"], 1), 1))
            arguments: dict[core.Value, Any] = {memory: store.array for store, memory in level.buffers.items()}
            for dtype, (memory, _, part) in level.scratch.items():
                arguments[memory] = sk.empty(part * self.invocations, dtype)
            for array, parameter in level.scalars.values():
                value = tracing.tensor(array)
                arguments[parameter] = value.op.operands[0] if value.op and value.op.definition is SPLAT else value
            for position, parameter in enumerate(arguments):
                parameter.name = f"{parameter.name or 'scalar'}_{position}"
            code = KernelCode(self._function(list(arguments), size))
            launch(code, list(arguments.values()), (-(-self.invocations // size), 1, 1), (self.invocations, 1, 1))
        return [level.outer.load(value, ()) if is_held else value for value, is_held in self._results]

    def _function(self, parameters: list[core.Value], workgroup_size: int) -> Function:
        level, entry = self.level, self.level.entry
        rewriter = OntoGrid(self._grid, level.invocation, workgroup_size)
        builder = rewriter.builder
        builder.region.arguments = parameters
        rewriter.inline(entry.region, [])
        invocation, number = rewriter.current(level.invocation), level.invocation.dtype
        for _, start, part in level.scratch.values():
            rewriter.replaced[start] = builder(ops.MULTIPLY, invocation, core.constant(part, number))
        is_needed = builder(ops.LESS, invocation, core.constant(self.invocations, number))
        builder.create(IF, [is_needed], {}, [rewriter.region(level.builder.region), Region()])
        name = level.op.name.replace(".", "_")
        return Function(name, builder.region, {"workgroup_size": (workgroup_size, 1, 1)}, level.op.location)
