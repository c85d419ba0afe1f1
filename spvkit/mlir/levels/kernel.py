"""The kernel level: ops become kernel IR. Tensors are updated in place, unless that proves to spoil a later read."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from math import inf, prod
from operator import itemgetter
from typing import Any, NamedTuple, cast

from spvkit.api.array.array import Array
from spvkit.base import dtypes
from spvkit.base.dtypes import DType, int32
from spvkit.ir import core
from spvkit.ir.builder import Builder
from spvkit.ir.control_ops import FOR, IF, WHILE
from spvkit.ir.conversion_ops import WORD
from spvkit.ir.core import Constant, Region
from spvkit.ir.lengths import extremes, is_one, is_universal, typical, varies
from spvkit.ir.memory_ops import ALLOCATE, ATOMIC, COMPARE_EXCHANGE, HINTS, LOAD, STORE
from spvkit.ir.opdef import OpDef
from spvkit.ir.parallel_ops import ID
from spvkit.ir.report_ops import ASSERT, PRINT
from spvkit.ir.types import memory_type
from spvkit.mlir.attributes import Space
from spvkit.mlir.ir import Op, Refusal
from spvkit.mlir.levels import views
from spvkit.mlir.levels.grid import Access, Loop
from spvkit.mlir.levels.indices import Index, Linear, Symbol, flattened, highest, leaves, span
from spvkit.mlir.levels.level import TRUE, Arm, Level, LoopBody, Step, Update, Values
from spvkit.mlir.levels.views import NotStatic, Shaped, Sizes, Store, View, is_memref, is_scalar, room_for, whole

_LOCAL_WORDS = 2048
"""How much an invocation keeps in its own arrays, before the rest goes to a buffer."""
_SMALL = 64

TOO_LONG = f"runs more than {int32.greatest:,} iterations"


class Overwritten(Exception):
    """A tensor was read after this op had overwritten it, so the op must work on a copy."""

    def __init__(self, op: Op) -> None:
        self.op = op


class Private(NamedTuple):
    """A store of which each invocation has its own."""

    memory: core.Value
    start: Index
    made_in: tuple[Loop, ...]


def hints_of(op: Op) -> dict[str, Any]:
    """Those of an op that reads or writes a memref."""
    is_access = op.name.endswith(("load", "store", "gather", "scatter"))
    return {name: op[name] for name in HINTS if is_access and op.get(name)}


class KernelLevel(Level):
    def __init__(self, outer: Level, copying: set[Op]) -> None:
        super().__init__(outer.session, outer.op)
        self.outer = outer
        self.entry = Builder(location=outer.op.location)
        """For what the whole kernel sees."""
        self.builder = Builder()
        self.invocation = self.entry(ID, kind="global_id", axis=0)
        self.buffers: dict[Store, core.Value] = {}
        self.scalars: dict[int, tuple[Array, core.Value]] = {}
        """Those that come from outside, by the id of the array."""
        self.scratch: dict[DType, tuple[core.Value, core.Value, int]] = {}
        """For each type, a buffer, the stand-in for where this invocation's part starts, and the size of a part."""
        self.private: dict[Store, Private] = {}
        self.words = {"local": 0, "shared": 0}
        self.accesses: dict[Store, list[Access]] = defaultdict(list)
        self.written: dict[Store, None] = {}
        self.made: set[Store] = set()
        """The arrays that were allocated for it."""
        self.has_checks = self.prints = False
        self.root = Loop(1)
        self.loops: tuple[Loop, ...] = ()
        self.updates: list[tuple[int, View, Op]] = []
        self.clock = self.iteration_began = 0
        self._copying = copying

    def build(self) -> Builder:
        self.builder.location = self.op.location
        return self.builder

    def own(self, value: Any) -> core.Value:
        value = self.scalar(value)
        if not isinstance(value, Array):
            return value  # type: ignore[no-any-return]
        return self.scalars.setdefault(id(value), (value, core.Value(value.dtype)))[1]

    def emit(self, definition: OpDef, operands: Values, attributes: dict[str, DType], result: DType) -> Any:
        return self.build()(definition, *map(self.own, operands), **attributes)

    def check(self, condition: Any, text: str, *shown: Any, error: str = "assert") -> None:
        if condition is not TRUE:
            self.has_checks = True
            self.build().do(ASSERT, *map(self.own, (condition, *shown)), text=text, error=error)

    def print(self, text: str, *shown: Any) -> Values:
        """Gives nothing, so that it can be the arm of a branch."""
        self.prints = True
        self.build().do(PRINT, *map(self.own, shown), text=text)
        return []

    def allocate(self, shape: Sizes, dtype: DType, space: Space | None = None) -> View:
        length = max(prod(room_for(shape)), 1)
        if not self.loops and space not in (Space.WORKGROUP, Space.PRIVATE) and (space or length > _SMALL):
            self.made.add(store := self.outer.allocate(room_for(shape), dtype, space).store)
        else:
            store = Store(dtype, is_memref=space is not None)
            self.private[store] = Private(*self._private_memory(length, dtype, space), self.loops)
        return whole(store, shape) if space else self.reborn(whole(store, shape))

    def _private_memory(self, length: int, dtype: DType, space: Space | None) -> tuple[core.Value, Index]:
        fits = space is not Space.GLOBAL and self.words["local"] + length * dtype.words <= _LOCAL_WORDS
        if fits or space in (Space.WORKGROUP, Space.PRIVATE):
            name = "shared" if space is Space.WORKGROUP else "local"
            self.words[name] += length * dtype.words
            self.entry.location = self.op.location
            part = Symbol(self.entry(ID, kind="local_id", axis=0)).index if name == "shared" else 0
            return self.entry(ALLOCATE, space=name, dtype=dtype, length=length), part * length
        new = core.Value(memory_type("buffer", dtype), name="scratch"), core.Value(dtypes.int32), 0
        memory, start, used = self.scratch.get(dtype, new)
        self.scratch[dtype] = memory, start, used + length
        return memory, Symbol(start).index + used

    def _access(self, definition: OpDef, view: View, indices: Sequence[Index], *values: Any, **attributes: Any) -> Any:
        store, coordinates = view.store, view.place(indices)
        if definition is not LOAD:
            self.written[store] = None
        self.accesses[store].append(Access(view.frame, coordinates, self.loops))
        if store in self.private:
            memory, start, _ = self.private[store]
        else:
            new = core.Value(memory_type("buffer", store.dtype), name=store.name)
            memory, start = self.buffers.setdefault(store, new), 0
        address = self.computed(start + flattened(coordinates, view.frame))
        bounds = [self.saturated(end) for pair in zip(coordinates, view.frame, strict=True) for end in pair]
        operands = [self.own(v) for v in (address, *values, *bounds)]
        hints = hints_of(self.op) if store.is_memref else {}
        return list(self.build().create(definition, [memory, *operands], attributes | hints))

    def read(self, source: View, indices: Sequence[Index], mask: Any) -> Any:
        self.require_intact(source)
        zero = self.load(self.undefined((), source.dtype), ())
        return self.branch(mask, lambda _: self._access(LOAD, source, indices), lambda _: [zero])[0]

    def put(self, target: View, indices: Sequence[Index], value: Any, mask: Any) -> None:
        self.branch(mask, lambda _: self._access(STORE, target, indices, value), lambda _: [])

    def atomic(self, target: View, indices: Sequence[Index], kind: str | Update, value: Any) -> Any:
        if isinstance(kind, str):
            return self._access(ATOMIC, target, indices, value, kind=kind)[0]

        def attempt(level: Level, carried: Values) -> Values:
            (found,) = self._access(COMPARE_EXCHANGE, target, indices, carried[0], kind(level, carried[0]))
            words = range(found.dtype.words)
            same = [self("equal", *(self.build()(WORD, v, index=k) for v in (found, carried[0]))) for k in words]
            return [self("bitwise_invert", self.all(same)), found]

        return self.repeat(TRUE, [self.load(target, indices)], attempt)[0]

    def reborn(self, view: View) -> View:
        self.clock += 1
        return replace(view, born=self.clock)

    def require_intact(self, tensor: View, but_for: View | None = None) -> None:
        if tensor.born is not None:
            for _, view, op in self.updates[bisect_right(self.updates, tensor.born, key=itemgetter(0)) :]:
                if view.store is tensor.store and but_for not in (view, *view.within):
                    raise Overwritten(op)

    def is_outside(self, value: Shaped) -> bool:
        """Whether the level around the kernel has all that it is made of."""
        if isinstance(value, views.Formula):
            return value.level is not self
        choice = value.store.choice
        if choice and not (isinstance(choice.condition, Array) and all(map(self.is_outside, choice.memrefs))):
            return False
        is_known = all(isinstance(leaf.value, Array) for leaf in leaves(value.indices))
        return is_known and value.store not in self.private

    def destination(self, tensor: Shaped, keeps: bool = True, but_for: View | None = None) -> View:
        """A tensor from before this iteration of the loop is needed again by the next."""
        is_own = isinstance(tensor, View) and tensor.born is not None and tensor.born > self.iteration_began
        if isinstance(tensor, View) and is_own and self.op not in self._copying:
            if keeps:
                self.require_intact(tensor, but_for)
            self.clock += 1
            self.updates.append((self.clock, tensor, self.op))
            tensor.store.known = None
            return self.reborn(tensor)
        if not self.loops and self.is_outside(tensor) and getattr(tensor, "born", None) is None:
            self.made.add((copy := self.outer.copy(tensor, keeps)).store)
            return self.reborn(copy)
        return self.copy(tensor, keeps)

    def inserted(self, source: Shaped, tensor: Shaped, part: Callable[[View], View]) -> View:
        """Tiled code extracts a slice, updates it, and inserts it where it already is."""
        target = part(tensor) if isinstance(tensor, View) else None
        if isinstance(source, View) and isinstance(tensor, View) and source.store is tensor.store:
            if source == target:
                self.require_intact(source)
                self.require_intact(tensor, but_for=target)
                return tensor if tensor.born is None or tensor.born <= self.iteration_began else self.reborn(tensor)
            source = self.copy(source)
        self.assign(part(result := self.destination(tensor, but_for=target)), source)
        return result

    # Control flow

    @contextmanager
    def _in_loop(self, loop: Loop, region: Region) -> Iterator[None]:
        (self.loops[-1] if self.loops else self.root).inner.append(loop)
        outer = self.loops, self.iteration_began
        self.loops, self.iteration_began = (*self.loops, loop), self.clock
        with self.builder.inside(region):
            yield
        self.loops, self.iteration_began = outer

    def _homes(self, carried: Values) -> list[Any]:
        """A carried tensor stays in one place, where each iteration reads and writes it."""
        if any(value is None for value in carried):
            raise changing()
        return [self.own(v) if is_scalar(v) else v if is_memref(v) else self.destination(v) for v in carried]

    def _with_scalars(self, homes: Values, scalars: Sequence[core.Value]) -> list[Any]:
        given = iter(scalars)
        return [next(given) if is_scalar(home) else home if is_memref(home) else self.reborn(home) for home in homes]

    def _bring_home(self, homes: Values, values: Values) -> tuple[list[core.Value], bool]:
        """The scalars for the next iteration, and whether any tensor had to be moved."""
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

    def loop(self, count: Index, carried: Values, body: LoopBody, is_parallel: bool = False) -> Values:
        most = highest(count)
        if most <= 0 or is_one(count):
            return carried if most <= 0 else body(self, 0, carried)
        if isinstance(count, int) and count > int32.greatest:
            raise Refusal(TOO_LONG)
        homes = self._homes(carried)
        firsts = list(filter(is_scalar, homes))
        region = Region([core.Value(value.type) for value in (core.constant(0, int32), *firsts)])
        counter = Symbol(region.arguments[0], 0, most - 1)
        loop = Loop(_bound(most), None if firsts else counter)
        with self._in_loop(loop, region):
            values = body(self, counter.index, self._with_scalars(homes, region.arguments[1:]))
            region.yields, has_moved = self._bring_home(homes, values)
        results = self.build().create(FOR, [self.own(self.saturated(count)), *firsts], {}, [region])
        loop.op, loop.is_parallel = self.builder.region.ops[-1], is_parallel and not has_moved
        return self._with_scalars(homes, results)

    def repeat(self, condition: Any, carried: Values, step: Step) -> Values:
        homes = self._homes(carried)
        firsts = [self.own(condition), *filter(is_scalar, homes)]
        test, body = (Region([core.Value(value.type) for value in firsts]) for _ in range(2))
        test.yields = test.arguments[:1]
        with self._in_loop(Loop(inf), body):
            goes_on, *values = step(self, self._with_scalars(homes, body.arguments[1:]))
            body.yields = [self.own(goes_on), *self._bring_home(homes, values)[0]]
        return self._with_scalars(homes, self.build().create(WHILE, firsts, {}, [test, body])[1:])

    def branch(self, condition: Any, then: Arm, otherwise: Arm) -> Values:
        if isinstance(condition, Constant):
            return (then if condition.number else otherwise)(self)
        newest = Symbol(None).rank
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
            is_own = like.born is not None and min(first.born, second.born) > self.iteration_began
            return lambda results: self.reborn(like) if is_own else like
        if is_memref(like) and all(_is_older(value, newest) for _, value in defined):
            return lambda results: views.chosen(condition, first, second) if len(defined) > 1 else like
        if is_memref(like) or like.shape != defined[-1][1].shape:
            raise changing()
        home = self.allocate(like.shape, like.dtype)
        for region, value in defined:
            with self.builder.inside(region):
                self.assign(home, value)
        return lambda results: home


def changing() -> Refusal:
    return Refusal("changes a shape, or where a memref lies, in a way that only the device would know", NotStatic)


def _is_older(memref: View, rank: int) -> bool:
    choice = memref.store.choice
    is_visible = not choice or (isinstance(choice.condition, Array) and all(_is_older(m, rank) for m in choice.memrefs))
    return is_visible and all(leaf.rank < rank for leaf in leaves(memref.indices))


def _bound(count: Any) -> float:
    """A number, so that one grid serves a whole size class of a length that varies."""
    if not varies(count):
        return cast(float, count)
    return inf if is_universal(count) else max(typical(count), extremes(count)[1])
