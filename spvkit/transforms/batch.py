"""Batching: each value that differs between examples gets a first axis for them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import compress

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.ir.control_ops import IF, WHILE
from spvkit.ir.core import Op, Region, Value
from spvkit.ir.types import Type, tensor_type
from spvkit.tensor.composite import decomposition, is_composite
from spvkit.tensor.dependencies import dependents, used_by
from spvkit.tensor.indexed_ops import CHECK
from spvkit.tensor.opaque_ops import ITEM, LAUNCH_REPORTING, SCAN_LOOP, truth_of
from spvkit.tensor.primitives import tensor_of
from spvkit.tensor.transform_ops import CHECKPOINT, CUSTOM_ARGUMENTS, CUSTOM_VJP
from spvkit.transforms.interpreter import Interpreter, as_values, reached_in_loop, types_of
from spvkit.transforms.registry import batch_rule


def batch(body: Region, inputs: Sequence[Value], size: int) -> tuple[list[Value], list[bool]]:
    """The inputs have a first axis of this size. Gives what the body yields, and which of that has one too."""
    interpreter = _Batch(size)
    results = interpreter.through(body, inputs, [True] * len(inputs))
    return results, [value in interpreter.batched for value in body.yields]


class _Batch(Interpreter):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size
        self.batched: set[Value] = set()
        """The original values whose replacements have the axis."""
        self.live: Value | None = None
        """In a branch or a loop that only some examples take: which. The others compute too, but must not fail."""

    def through(self, region: Region, arguments: Sequence[Value], flags: Iterable[bool]) -> list[Value]:
        self._mark(region.arguments, flags)
        return self.inline(region, arguments)

    def _mark(self, values: Sequence[Value], flags: Iterable[bool]) -> None:
        self.batched.difference_update(values)
        self.batched.update(compress(values, flags))

    def _array(self, old: Value) -> Array:
        """With the axis. If the value is the same for all examples, that is a broadcast view."""
        array = tracing.wrap(self.current(old))
        return array if old in self.batched else array.viewed(array.layout.broadcast((self.size, *array.shape)))

    def _values(self, olds: Sequence[Value], flags: Iterable[bool] | None = None) -> list[Value]:
        """With the axis where flagged, and by default everywhere."""
        pairs = zip(olds, [True] * len(olds) if flags is None else flags, strict=True)
        return [tracing.tensor(self._array(old)) if flag else self.current(old) for old, flag in pairs]

    def _types(self, olds: Sequence[Value], flags: Iterable[bool]) -> list[Type]:
        return [
            tensor_type(x.dtype, (self.size,) * flag + tensor_of(x).shape) for x, flag in zip(olds, flags, strict=True)
        ]

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        definition = op.definition
        may_fail = bool(op.regions) or definition in (CHECK, LAUNCH_REPORTING)
        if self.batched.isdisjoint(used_by(op)) and not (self.live and may_fail):
            self._mark(op.results, ())
            return self.unchanged(op, operands)
        self._mark(op.results, [True] * len(op.results))
        if definition is ITEM:
            return operands
        if definition is CUSTOM_ARGUMENTS:
            self._mark(op.results, (operand in self.batched for operand in op.operands))
            return self.unchanged(op, operands)
        if op.regions:
            methods = {IF: self._branch, CHECKPOINT: self._branch, SCAN_LOOP: self._scan, WHILE: self._while}
            return {**methods, CUSTOM_VJP: self._custom}[definition](op, operands)
        if rule := batch_rule.find(definition, op.attributes):
            arrays = list(map(self._array, op.operands))
            if definition is CHECK and self.live:
                arrays = [self._where(self.live, arrays[0], op.attributes["low"])]
            if (results := rule(*arrays, **op.attributes)) is not NotImplemented:
                return as_values(results)
        if is_composite(definition):
            body = decomposition(definition, list(map(tensor_of, op.operands)), op.attributes).body
            results = self.through(body, operands, [operand in self.batched for operand in op.operands])
            self._mark(op.results, [value in self.batched for value in body.yields])
            return results
        return self._one_by_one(op, operands)

    def _where(self, condition: Value, a: Array, b: Array | int) -> Array:
        return sk.where(tracing.wrap(condition).reshape(self.size, *[1] * (a.ndim - 1)), a, b)

    def _one_by_one(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        """A kernel is launched for each example, by a loop on the device."""
        olds = [operand for operand in dict.fromkeys(op.operands) if operand in self.batched]
        masks = [self.live] if self.live else []

        def step(*rows: Value) -> Sequence[Value]:
            own = dict(zip(olds, rows, strict=False))
            given = [own.get(old, new) for old, new in zip(op.operands, operands, strict=True)]
            if not masks:
                return self.unchanged(op, given)
            arms = self.traced((), lambda: self.unchanged(op, given)), self.traced((), lambda: skipped(given))
            return self.trace.create(IF, [self.trace.apply(ITEM, rows[-1])], {}, arms)

        def skipped(given: Sequence[Value]) -> list[Value]:
            return [given[position] for position in op.attributes["writes"]]

        body = self.traced([*types_of(olds), *(tensor_type(sk.bool, ()) for _ in masks)], step)
        attributes = {"length": self.size, "carried": 0, "reverse": False}
        return self.trace.create(SCAN_LOOP, [*map(self.current, olds), *masks], attributes, [body])

    @contextmanager
    def _only(self, condition: Array) -> Iterator[None]:
        outer, self.live = self.live, tracing.tensor(self._among_live(condition))
        yield
        self.live = outer

    def _among_live(self, condition: Array) -> Array:
        return condition & tracing.wrap(self.live) if self.live else condition

    def _yields(
        self, region: Region, arguments: Sequence[Value], takes: Iterable[bool], gives: Iterable[bool] | None = None
    ) -> list[Value]:
        self.through(region, arguments, takes)
        return self._values(region.yields, gives)

    def _branch(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        """A checkpoint is like a branch with one arm. Where examples may differ, both arms run."""
        if operands and op.operands[0] in self.batched:
            condition, arms = tracing.wrap(operands[0]), []
            for arm, taken in zip(op.regions, (condition, ~condition), strict=True):
                with self._only(taken):
                    arms.append(list(map(tracing.wrap, self._yields(arm, (), ()))))
            return as_values([self._where(operands[0], *pair) for pair in zip(*arms, strict=True)])
        columns = zip(*(self._gives(op, arm, ()) for arm in op.regions), strict=True)
        self._mark(op.results, gives := list(map(any, columns)))
        regions = [self.traced((), lambda arm=arm: self._yields(arm, (), (), gives)) for arm in op.regions]
        return self.trace.create(op.definition, operands, {}, regions)

    def _gives(self, op: Op, region: Region, takes: Sequence[bool]) -> list[bool]:
        """Which of the region's yields may get the axis."""
        found = dependents(region, [*compress(region.arguments, takes), *self.batched.intersection(used_by(op))])
        return [bool(self.live) or value in found for value in region.yields]

    def _takes(self, op: Op, body: Region, carried: int) -> list[bool]:
        flags = (x in self.batched or (bool(self.live) and at < carried) for at, x in enumerate(op.operands))
        return reached_in_loop(body, carried, flags, self.batched)

    def _scan(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        (body,), carried = op.regions, op.attributes["carried"]
        takes = self._takes(op, body, carried)
        self._mark(op.results, gives := [*takes[:carried], *self._gives(op, body, takes)[carried:]])

        def rows_first(values: Sequence[Value], flags: Sequence[bool]) -> list[Value]:
            pairs = enumerate(zip(values, flags, strict=True))
            return [
                tracing.tensor(sk.swapaxes(tracing.wrap(x), 0, 1)) if flag and at >= carried else x
                for at, (x, flag) in pairs
            ]

        region = self.traced(self._types(body.arguments, takes), lambda *own: self._yields(body, own, takes, gives))
        return rows_first(self.scan(op, rows_first(self._values(op.operands, takes), takes), region), gives)

    def _while(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        test, body = op.regions
        takes = self._takes(op, body, len(operands))
        if self._gives(op, test, takes)[0]:
            return self._until_all_end(op)
        self._mark(op.results, takes)
        types = self._types(body.arguments, takes)
        testing = self.traced(types, lambda *own: self.through(test, own, takes))
        step = self.traced(types, lambda *own: self._yields(body, own, takes, takes))
        return self.trace.create(WHILE, self._values(op.operands, takes), op.attributes, [testing, step])

    def _until_all_end(self, op: Op) -> Sequence[Value]:
        """It also carries which examples go on. The others keep their state."""
        (test, body), every = op.regions, [True] * len(op.operands)

        def goes_on(state: Sequence[Value]) -> Value:
            self.through(test, state, every)
            truth = truth_of(test.yields[0])
            return tracing.tensor(self._among_live(self._array(truth)))

        def step(live: Value, *state: Value) -> list[Value]:
            with self._only(tracing.wrap(live)):
                pairs = zip(self._yields(body, state, every), state, strict=True)
                after = as_values([self._where(live, *map(tracing.wrap, pair)) for pair in pairs])
                return [goes_on(after), *after]

        def any_goes_on(live: Value, *_: Value) -> list[Value]:
            return [self.trace.apply(ITEM, tracing.tensor(sk.any(tracing.wrap(live))))]

        firsts = [goes_on(state := self._values(op.operands)), *state]
        regions = [self.traced(types_of(firsts), function) for function in (any_goes_on, step)]
        return self.trace.create(WHILE, firsts, {}, regions)[1:]

    def _custom(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        """A shared argument is broadcast, so the transpose of that sums its examples' cotangents."""
        (backward,), every = op.regions, [True] * len(op.results)
        region = self.traced(self._types(backward.arguments, every), lambda *own: self._yields(backward, own, every))
        return self.trace.create(CUSTOM_VJP, self._values(op.operands), {}, [region])
