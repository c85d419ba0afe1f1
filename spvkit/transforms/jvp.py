"""Forward mode: each op is followed by linear ops that give its tangent.

For reverse mode those go to a region of their own, which is then transposed. A branch, a loop or a checkpoint there
holds the original ops again, so a backward pass recomputes its insides. A scan stores only what it carries.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import compress
from typing import Any

from spvkit.api.array import tracing
from spvkit.base.errors import CompileError
from spvkit.ir.control_ops import IF, WHILE
from spvkit.ir.core import Op, Region, Value
from spvkit.tensor.composite import decomposition, is_composite
from spvkit.tensor.dependencies import dependents, used_by
from spvkit.tensor.opaque_ops import ITEM, SCAN_LOOP, truth_of
from spvkit.tensor.primitives import tensor_of
from spvkit.tensor.transform_ops import (
    CHECKPOINT,
    CUSTOM_ARGUMENTS,
    CUSTOM_TANGENT,
    CUSTOM_VJP,
    NO_DERIVATIVE,
    REQUIRE_CONSTANT,
    STOP_GRADIENT,
)
from spvkit.transforms.interpreter import Interpreter, as_values, is_inexact, name_of, reached_in_loop, types_of
from spvkit.transforms.registry import array_or_zeros, jvp_rule, summed, surrogate_rule, transpose_rule
from spvkit.transforms.transpose import transpose

_NO_REVERSE = (
    "sk.while_loop has no reverse-mode derivative, since the number of its steps is not known; use sk.scan, sk.jvp "
    "or sk.custom_vjp"
)


def jvp(body: Region, inputs: Sequence[Value], tangents: Sequence[Value]) -> tuple[list[Value], list[Value | None]]:
    """What the body yields, and the tangents of that. None stands for zeros."""
    interpreter = _Jvp(None)
    return interpreter.through(body, inputs, tangents), list(map(interpreter.tangents.get, body.yields))


def linearize(body: Region, inputs: Sequence[Value], count: int) -> tuple[list[Value], Region]:
    """What the body yields, and the linear map from the inputs' tangents to those of the first `count` yields."""
    interpreter = _Jvp(linear := Region(list(map(Value, types_of(inputs)))))
    results = interpreter.through(body, inputs, linear.arguments)
    with interpreter.trace.inside(linear):
        linear.yields = interpreter.dense(body.yields[:count])
    return results, linear


def _carries_tangent(value: Value) -> bool:
    return is_inexact(value) and not (value.op and value.op.definition is STOP_GRADIENT)


def _check_constants(op: Op, active: Container[Value]) -> None:
    """For an op that takes a tangent and gives none."""
    if op.definition is REQUIRE_CONSTANT:
        raise CompileError(op.attributes["text"], op.location)
    for region in op.regions:
        given = compress(region.arguments, (x in active for x in op.operands))
        found = dependents(region, [*given, *(x for x in used_by(op) if x in active)], _carries_tangent)
        for inner in region.ops:
            if not found.isdisjoint(used_by(inner)):
                _check_constants(inner, found)


class _Jvp(Interpreter):
    def __init__(self, linear: Region | None) -> None:
        super().__init__()
        self.is_reverse, self.linear = linear is not None, linear
        self.tangents: dict[Value, Value] = {}
        """By the original value."""
        self.within: Op | None = None
        """The op whose decomposition is being gone through. The user knows nothing of its kernels."""

    def through(self, region: Region, arguments: Sequence[Value], tangents: Iterable[Value | None]) -> list[Value]:
        self._set(region.arguments, tangents)
        return self.inline(region, arguments)

    def dense(self, values: Iterable[Value]) -> list[Value]:
        return [tracing.tensor(array_or_zeros(self.tangents.get(value), value)) for value in values]

    def _set(self, values: Sequence[Value], tangents: Iterable[Value | None]) -> None:
        """A region may be gone through twice, so what the first time left must go."""
        remaining = iter(tangents)
        for value in values:
            self.tangents.pop(value, None)
            if tangent := next(remaining, None):
                self.tangents[value] = tangent

    @contextmanager
    def _among_tangents(self) -> Iterator[None]:
        linear, self.linear = self.linear, None
        with self.trace.inside(linear) if linear else nullcontext():
            yield
        self.linear = linear

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        self._set(op.results, ())
        if self.tangents.keys().isdisjoint(used_by(op)):
            return self.unchanged(op, operands)
        if not any(map(_carries_tangent, op.results)):
            _check_constants(op, self.tangents)
            return self.unchanged(op, operands)
        if op.definition is CUSTOM_ARGUMENTS:
            return operands
        if op.regions:
            methods = {IF: self._branch, CHECKPOINT: self._branch, SCAN_LOOP: self._scan, WHILE: self._while}
            return {**methods, CUSTOM_VJP: self._custom}[op.definition](op, operands)
        results = self.unchanged(op, operands)
        with self._among_tangents():
            self._set(op.results, self._tangents(op, operands, results))
        return results

    def _tangents(self, op: Op, operands: list[Value], results: Sequence[Value]) -> Sequence[Value | None]:
        definition, attributes, tangents = op.definition, op.attributes, list(map(self.tangents.get, op.operands))
        if rule := jvp_rule.find(definition, attributes):
            arrays = ([x and tracing.wrap(x) for x in values] for values in (operands, tangents, results))
            return as_values(rule(*arrays, **attributes))
        if transpose_rule.find(definition, attributes):
            given = [
                self.dense([old])[0] if is_inexact(old) else new for old, new in zip(op.operands, operands, strict=True)
            ]
            return self.trace.create(definition, given, attributes)
        if surrogate := surrogate_rule.find(definition, attributes):
            with self.trace.differentiated():
                body = self.traced(
                    types_of(operands), lambda *x: as_values(surrogate(*map(tracing.wrap, x), **attributes))
                )
        elif is_composite(definition):
            body = decomposition(definition, list(map(tensor_of, operands)), attributes).body
        else:
            return self._unknown(
                op, results, f"{name_of(self.within or op)} has no derivative; give it one with sk.custom_vjp"
            )
        outer, self.within = self.within, self.within or op
        self.through(body, operands, tangents)
        self.within = outer
        return list(map(self.tangents.get, body.yields))

    def _unknown(self, op: Op, results: Sequence[Value], text: str) -> list[Value | None]:
        given = list(filter(None, map(self.tangents.get, used_by(op))))
        return [self.trace.apply(NO_DERIVATIVE, x, *given, text=text) if is_inexact(x) else None for x in results]

    def _branch(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        """A checkpoint is like a branch with one arm."""
        sources = [value for value in used_by(op) if value in self.tangents]
        found = set[Value]().union(*(dependents(arm, sources, _carries_tangent) for arm in op.regions))
        active = [not found.isdisjoint(column) for column in zip(*(arm.yields for arm in op.regions), strict=True)]

        def with_tangents(arm: Region) -> list[Value]:
            results = self.through(arm, (), ())
            return [*([] if self.is_reverse else results), *self.dense(compress(arm.yields, active))]

        primals = self.unchanged(op, operands) if self.is_reverse else ()
        with self._among_tangents():
            arms = [self.traced((), lambda arm=arm: with_tangents(arm)) for arm in op.regions]
            conditions = [self.trace.apply(ITEM, truth_of(condition)) for condition in operands]
            results = [*primals, *self.trace.create(op.definition, conditions, {}, arms)]
        self._set(list(compress(op.results, active)), results[len(active) :])
        return results[: len(active)]

    def _active(self, op: Op, body: Region, carried: int) -> list[bool]:
        return reached_in_loop(
            body, carried, (x in self.tangents for x in op.operands), self.tangents, _carries_tangent
        )

    def _while(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        (test, body), count = op.regions, len(operands)
        active = self._active(op, body, count)
        if self.is_reverse:
            results = self.unchanged(op, operands)
            with self._among_tangents():
                unknown = self._unknown(op, list(compress(results, active)), _NO_REVERSE)
            self._set(list(compress(op.results, active)), unknown)
            return results

        def step(*state: Value) -> list[Value]:
            made = self.through(body, state[:count], _spread(state[count:], active))
            return [*made, *self.dense(compress(body.yields, active))]

        firsts = [*operands, *self.dense(compress(op.operands, active))]
        testing = self.traced(types_of(firsts), lambda *state: self.through(test, state[:count], ()))
        results = self.trace.create(WHILE, firsts, op.attributes, [testing, self.traced(types_of(firsts), step)])
        self._set(list(compress(op.results, active)), results[count:])
        return results[:count]

    def _scan(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        (body,), carried = op.regions, op.attributes["carried"]
        active = self._active(op, body, carried)
        sources = [*compress(body.arguments, active), *(x for x in used_by(op) if x in self.tangents)]
        found = dependents(body, sources, _carries_tangent)
        gives = [*active[:carried], *(y in found for y in body.yields[carried:])]
        primals, stacks = self._storing_scan(op, operands) if self.is_reverse else ((), {})
        kept = range(0 if self.is_reverse else carried)
        with self._among_tangents():
            tangents = {at: self.dense([op.operands[at]])[0] for at in compress(range(len(active)), active)}
            # For each operand of the new scan: the argument of the old body, and whether it is that one's tangent.
            slots = [
                *((operands[at], at, False) for at in kept),
                *((tangent, at, True) for at, tangent in tangents.items() if at < carried),
                *((stack, at, False) for at, stack in (stacks | dict(enumerate(operands[carried:], carried))).items()),
                *((tangent, at, True) for at, tangent in tangents.items() if at >= carried),
            ]

            def step(*arguments: Value) -> list[Value]:
                own = {slot[1:]: argument for slot, argument in zip(slots, arguments, strict=True)}
                values = [own.get((at, False), invariant) for at, invariant in enumerate(operands)]
                made = self.through(body, values, (own.get((at, True)) for at in range(len(values))))
                linear, rows = self.dense(compress(body.yields, gives)), [] if self.is_reverse else made[carried:]
                return [*made[: len(kept)], *linear[:moving], *rows, *linear[moving:]]

            moving = sum(active[:carried])
            region = self.traced((body.arguments[at].type for _, at, _ in slots), step)
            results = list(self.scan(op, [operand for operand, _, _ in slots], region, carried=len(kept) + moving))
        if not self.is_reverse:
            primals = [*results[:carried], *results[carried + moving : moving + len(op.results)]]
            results = [*results[carried : carried + moving], *results[moving + len(op.results) :]]
        self._set(list(compress(op.results, gives)), results)
        return primals

    def _storing_scan(self, op: Op, operands: list[Value]) -> tuple[Sequence[Value], dict[int, Value]]:
        """Its results, and by position, each step's value of what it carries and changes."""
        body = self.copy_of(op.regions[0])
        changed = [at for at in range(op.attributes["carried"]) if body.yields[at] is not body.arguments[at]]
        body.yields += [body.arguments[at] for at in changed]
        results = self.scan(op, operands, body)
        return results[: len(op.results)], dict(zip(changed, results[len(op.results) :], strict=True))

    def _custom(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        """The results have tangents of their own only through arrays that the function closes over."""
        count = len(op.results)
        own = list(map(self.tangents.get, op.operands[:count]))
        if self.tangents.keys().isdisjoint(op.operands[count:]):
            self._set(op.results, own)
            return self.unchanged(op, operands)
        with self._among_tangents():
            backward, given = self.copy_of(op.regions[0]), self.dense(op.operands[count:])
            made: Sequence[Any] = (
                self.trace.create(CUSTOM_TANGENT, given, {}, [backward])
                if self.is_reverse
                else transpose(backward, given)
            )
            sums = [summed(*(x and tracing.wrap(x) for x in pair)) for pair in zip(made, own, strict=True)]
            self._set(op.results, as_values(sums))
        return operands[:count]


def _spread(values: Iterable[Value], flags: Iterable[bool]) -> list[Value | None]:
    remaining = iter(values)
    return [next(remaining) if flag else None for flag in flags]
