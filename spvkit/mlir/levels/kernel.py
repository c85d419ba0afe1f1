"""The kernel level: control flow becomes that of the kernel IR."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from math import inf
from typing import Any

from spvkit.api.array.array import Array
from spvkit.base.dtypes import int32
from spvkit.ir import core
from spvkit.ir.control_ops import FOR, IF, WHILE
from spvkit.ir.core import Constant, Region
from spvkit.mlir.ir import Op, Refusal
from spvkit.mlir.levels.grid import Loop
from spvkit.mlir.levels.indices import Index, Linear, Symbol, highest, leaves, span
from spvkit.mlir.levels.kernel_memory import KernelMemory
from spvkit.mlir.levels.level import Arm, Level, Step, Turn
from spvkit.mlir.levels.scalar_level import Values, index_type
from spvkit.mlir.levels.views import Formula, NotStatic, View, chosen

TOO_LONG = f"runs more than {int32.greatest:,} iterations"


def is_scalar(value: Any) -> bool:
    return value is not None and not isinstance(value, View | Formula)


def is_memref(value: Any) -> bool:
    return isinstance(value, View) and value.store.is_memref


def changing() -> Refusal:
    return Refusal("changes a shape, or where a memref lies, in a way that only the device would know", NotStatic)


def _is_older(memref: View, serial: int) -> bool:
    choice = memref.store.choice
    is_visible = not choice or (
        isinstance(choice.condition, Array) and all(_is_older(m, serial) for m in choice.memrefs)
    )
    return is_visible and all(leaf.serial < serial for leaf in leaves(memref.indices))


class KernelLevel(KernelMemory):
    def __init__(self, outer: Level, copying: set[Op]) -> None:
        super().__init__(outer, copying)
        self.root = Loop(1)

    @contextmanager
    def _turn(self, loop: Loop, region: Region) -> Iterator[None]:
        (self.loops[-1] if self.loops else self.root).inner.append(loop)
        outer = self.loops, self.turn_began
        self.loops, self.turn_began = (*self.loops, loop), self.clock
        with self.builder.inside(region):
            yield
        self.loops, self.turn_began = outer

    def _homes(self, carried: Values) -> list[Any]:
        """A carried tensor stays in one place, from which each turn reads it and to which each turn writes it."""
        if any(value is None for value in carried):
            raise changing()
        return [self.own(v) if is_scalar(v) else v if is_memref(v) else self.destination(v) for v in carried]

    def _with_scalars(self, homes: Values, scalars: Sequence[core.Value]) -> list[Any]:
        given = iter(scalars)
        return [next(given) if is_scalar(home) else home if is_memref(home) else self.reborn(home) for home in homes]

    def _bring_home(self, homes: Values, values: Values) -> tuple[list[core.Value], bool]:
        """The scalars for the next turn, and whether any tensor had to be moved."""
        pairs = list(zip(homes, values, strict=True))
        moves = []
        for home, value in (pair for pair in pairs if not is_scalar(pair[0]) and pair[1] is not None):
            if value.shape != home.shape or (is_memref(home) and value != home):
                raise changing()
            if value == home:
                self.require_intact(value)
            else:
                is_in_the_way = isinstance(value, View) and any(value.store is getattr(h, "store", None) for h in homes)
                moves.append((home, self.copy(value) if is_in_the_way else value))
        for home, value in moves:
            self.assign(home, value)
        return [self.own(value) for home, value in pairs if is_scalar(home)], bool(moves)

    def loop(self, count: Index, carried: Values, body: Turn, is_parallel: bool = False) -> Values:
        most = highest(count)
        if most <= 0 or count == 1:
            return carried if most <= 0 else body(self, 0, carried)
        if isinstance(count, int) and count > int32.greatest:
            raise Refusal(TOO_LONG)
        homes = self._homes(carried)
        firsts = list(filter(is_scalar, homes))
        region = Region([core.Value(value.type) for value in (core.constant(0, int32), *firsts)])
        turn = Symbol(region.arguments[0], 0, most - 1)
        loop = Loop(most, None if firsts else turn)
        with self._turn(loop, region):
            values = body(self, turn.index, self._with_scalars(homes, region.arguments[1:]))
            region.yields, has_moved = self._bring_home(homes, values)
        turns = self.computed(count, index_type(count))
        turns = turns if turns.dtype is int32 else self("saturating_cast", turns, to=int32)
        results = self.build().create(FOR, [self.own(turns), *firsts], {}, [region])
        loop.op, loop.is_parallel = self.builder.region.ops[-1], is_parallel and not has_moved
        return self._with_scalars(homes, results)

    def repeat(self, condition: Any, carried: Values, step: Step) -> Values:
        homes = self._homes(carried)
        firsts = [self.own(condition), *filter(is_scalar, homes)]
        test, body = (Region([core.Value(value.type) for value in firsts]) for _ in range(2))
        test.yields = test.arguments[:1]
        with self._turn(Loop(inf), body):
            goes_on, *values = step(self, self._with_scalars(homes, body.arguments[1:]))
            body.yields = [self.own(goes_on), *self._bring_home(homes, values)[0]]
        return self._with_scalars(homes, self.build().create(WHILE, firsts, {}, [test, body])[1:])

    def branch(self, condition: Any, then: Arm, otherwise: Arm) -> Values:
        if isinstance(condition, Constant):
            return (then if condition.number else otherwise)(self)
        newest = Symbol(None).serial
        regions, given, before, updates = [Region(), Region()], [], self.updates, list(self.updates)
        for region, arm in zip(regions, (then, otherwise), strict=True):
            # What one arm overwrites, the other may still read.
            self.updates = list(before)
            with self.builder.inside(region):
                given.append(values := arm(self))
            for value in values:
                if isinstance(value, View):
                    self.require_intact(value)
            updates += self.updates[len(before) :]
        self.updates = []
        finishes = [self._merged(condition, regions, pair, newest) for pair in zip(*given, strict=True)]
        self.updates = updates
        results = iter(self.build().create(IF, [self.own(condition)], {}, regions))
        return [finish(results) for finish in finishes]

    def _merged(
        self, condition: Any, regions: Sequence[Region], pair: Values, newest: int
    ) -> Callable[[Iterator[core.Value]], Any]:
        """Ends both arms so that they give one value. The function makes that from the results of the branch.

        A symbol that is newer than `newest` exists only inside an arm.
        """
        first, second = pair
        if first is second or (isinstance(first, int | Linear) and first == second):
            return lambda results: first
        if is_scalar(first):
            for region, value in zip(regions, pair, strict=True):
                with self.builder.inside(region):
                    region.yields.append(self.own(value))
            if not all(isinstance(value, int | Linear) for value in pair):
                return next
            ends = [*span(first), *span(second)]
            return lambda results: Symbol(next(results), min(ends), max(ends)).index
        defined = [(region, value) for region, value in zip(regions, pair, strict=True) if value is not None]
        like = defined[0][1]
        if first == second:
            is_own = like.born is not None and min(first.born, second.born) > self.turn_began
            return lambda results: self.reborn(like) if is_own else like
        if is_memref(like) and all(_is_older(value, newest) for _, value in defined):
            return lambda results: chosen(condition, first, second) if len(defined) > 1 else like
        if is_memref(like) or like.shape != defined[-1][1].shape:
            raise changing()
        home = self.allocate(like.shape, like.dtype)
        for region, value in defined:
            with self.builder.inside(region):
                self.assign(home, value)
        return lambda results: home
