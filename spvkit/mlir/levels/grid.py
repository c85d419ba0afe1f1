"""Chooses which loops of a kernel become its grid.

A loop at any depth may, if each iteration has its own part of every store that the kernel writes. Each element is
then touched by one invocation, in the order that the program gives.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import ceil, inf, prod
from typing import NamedTuple

from spvkit.base import dtypes
from spvkit.ir import scalar_ops as ops
from spvkit.ir.control_ops import FOR, IF
from spvkit.ir.core import Op, Region, Value, constant
from spvkit.ir.memory_ops import ALLOCATE
from spvkit.ir.rewriter import Rewriter
from spvkit.mlir.levels.indices import Index, Symbol, flattened, span, terms
from spvkit.mlir.levels.views import Store

MAX_INVOCATIONS = 1 << 21
_UNKNOWN_ITERATIONS = 16
"""A guess for a loop whose count has no bound."""
_LANES_FOR_UNKNOWN = 4096


@dataclass(eq=False)
class Loop:
    most: float
    counter: Symbol | None = None
    """None if values flow from one iteration to the next, which rules out the grid."""
    is_parallel: bool = False
    """Whether the program promises that its iterations are independent."""
    op: Op | None = None
    inner: list[Loop] = field(default_factory=list)
    lanes: int = 1
    """How many invocations share its iterations."""

    def walk(self) -> Iterator[Loop]:
        for loop in self.inner:
            yield loop
            yield from loop.walk()

    def iterations(self, is_shared: bool = True) -> int:
        """About how many an invocation makes, with those of the loops inside."""
        own = ceil((_UNKNOWN_ITERATIONS if self.most == inf else self.most) / (self.lanes if is_shared else 1))
        return own * (1 + sum(loop.iterations(is_shared) for loop in self.inner))


class Access(NamedTuple):
    frame: tuple[int, ...]
    coordinates: Sequence[Index]
    loops: tuple[Loop, ...]


class Written(NamedTuple):
    accesses: Sequence[Access]
    """Reads too."""
    made_in: tuple[Loop, ...]
    """The loops around its allocation, each iteration of which has a new one."""


def choose_grid(root: Loop, written: dict[Store, Written], uniform: set[Symbol], budget: int) -> list[Loop]:
    """Sets the lanes of the loops that it gives, outermost first. `uniform` has what is equal in all invocations."""
    chosen: list[Loop] = []
    for loop in root.walk():
        shared = [store.accesses for store in written.values() if loop not in store.made_in]
        if not loop.counter or not shared or any(loop not in access.loops for group in shared for access in group):
            continue
        around = shared[0][0].loops[: shared[0][0].loops.index(loop)]
        is_promised = loop.is_parallel and all(outer in chosen for outer in around)
        if not is_promised and not all(_is_partitioned(group, loop.counter, uniform) for group in shared):
            continue
        before = root.iterations()
        wanted = loop.most if loop.most < inf else _UNKNOWN_ITERATIONS if chosen else _LANES_FOR_UNKNOWN
        loop.lanes = max(min(int(wanted), budget // prod(outer.lanes for outer in chosen)), 1)
        # Every lane repeats the work that is beside the loop.
        if loop.most < inf and (root.iterations() - 64) * loop.lanes > 4 * before:
            loop.lanes = 1
            continue
        chosen.append(loop)
        uniform = uniform | {loop.counter}
    return chosen


def _is_partitioned(accesses: Sequence[Access], counter: Symbol, uniform: set[Symbol]) -> bool:
    has_one_frame = len({access.frame for access in accesses}) == 1
    rows = [a.coordinates if has_one_frame else [flattened(a.coordinates, a.frame)] for a in accesses]
    return any(_are_apart(set(column), counter, uniform) for column in zip(*rows, strict=True))


def _are_apart(indices: set[Index], counter: Symbol, uniform: set[Symbol]) -> bool:
    """Whether all are one multiple of the counter, plus one uniform part, plus a rest that is narrower than a step."""
    starts, ends = set[Index](), list[float]()
    for index in indices:
        start = sum(s.index * factor for s, factor in terms(index).items() if s is counter or s.leaves <= uniform)
        starts.add(start)
        ends += span(index - start)
    return len(starts) == 1 and max(ends) - min(ends) < abs(terms(starts.pop()).get(counter, 0))


class OntoGrid(Rewriter):
    """Gives each invocation its own iterations of the chosen loops, and its own part of each shared array."""

    def __init__(self, chosen: Sequence[Loop], invocation: Value, workgroup_size: int) -> None:
        super().__init__()
        self.invocation, self.workgroup_size = invocation, workgroup_size
        self.places = {
            loop.op: (loop, prod(inner.lanes for inner in chosen[position + 1 :]))
            for position, loop in enumerate(chosen)
            if loop.lanes > 1
        }

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        builder = self.builder
        if op.definition is ALLOCATE and op.attributes["space"] == "shared":
            return [builder(ALLOCATE, **{**op.attributes, "length": op.attributes["length"] * self.workgroup_size})]
        if op not in self.places:
            return super().rewrite(op, operands)
        (loop, stride), (count,) = self.places[op], operands
        lanes = constant(loop.lanes, dtypes.int32)
        lane = builder(ops.FLOOR_DIVIDE, self.current(self.invocation), constant(stride, dtypes.int32))
        lane = builder(ops.REMAINDER, lane, lanes)
        if loop.lanes >= loop.most:
            with builder.inside(Region()) as body:
                self.inline(op.regions[0], [lane])
            return builder.create(IF, [builder(ops.LESS, lane, count)], {}, [body, Region()])
        with builder.inside(Region([Value(dtypes.int32)])) as body:
            self.inline(op.regions[0], [builder(ops.ADD, builder(ops.MULTIPLY, body.arguments[0], lanes), lane)])
        left = builder(ops.ADD, builder(ops.SUBTRACT, count, lane), constant(loop.lanes - 1, dtypes.int32))
        return builder.create(FOR, [builder(ops.FLOOR_DIVIDE, left, lanes)], {}, [body])
