"""Reverse mode: goes backwards through linear ops, and turns each into its transpose.

The other ops of a region give the known operands. Each is added only where a cotangent first needs it, so the backward
pass keeps few values alive. As in JAX, the transpose of a complex map is not conjugated.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import compress

from spvkit.api.array import tracing
from spvkit.ir.control_ops import IF
from spvkit.ir.core import Op, Region, Value
from spvkit.ir.lengths import is_zero
from spvkit.ir.types import TensorType, tensor_type
from spvkit.tensor.dependencies import dependents, ops_behind, used_by
from spvkit.tensor.opaque_ops import SCAN_LOOP
from spvkit.tensor.primitives import tensor_of
from spvkit.tensor.transform_ops import BARRIER, CHECKPOINT, CUSTOM_TANGENT
from spvkit.transforms.interpreter import Interpreter, is_inexact, name_of, types_of
from spvkit.transforms.registry import Linear, array_or_zeros, no_derivative, transpose_rule

_Cotangents = Sequence[Value | None]


def transpose(region: Region, cotangents: _Cotangents, known: Mapping[Value, Value] = {}) -> list[Value | None]:
    """From the cotangents of what it yields to those of its arguments, but for the `known`. None stands for zeros."""
    linear = [argument for argument in region.arguments if argument not in known]
    return list(map(_Transposer(region, linear, known, {}).run(cotangents).get, linear))


class _Transposer(Interpreter):
    def __init__(
        self, region: Region, linear: Iterable[Value], known: Mapping[Value, Value], totals: dict[Value, Value]
    ) -> None:
        """`totals` has the cotangent of each linear value so far."""
        super().__init__()
        self.body, self.own, self.totals, self.replaced = region, set(region.ops), totals, dict(known)
        self.linear = dependents(region, linear)

    def run(self, cotangents: _Cotangents) -> dict[Value, Value]:
        self._add(self.body.yields, cotangents)
        for op in reversed(self.body.ops):
            if any(given := [self.totals.pop(result, None) for result in op.results]):
                with self.at(op):
                    self._transpose(op, given)
        return self.totals

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        return self.unchanged(op, operands)

    def _add(self, values: Iterable[Value], cotangents: Iterable[Value | None]) -> None:
        for value, cotangent in zip(values, cotangents, strict=True):
            if cotangent and value in self.linear and is_inexact(value):
                Linear(value, self.totals).add(tracing.wrap(cotangent))

    def _transpose(self, op: Op, cotangents: _Cotangents) -> None:
        used = list(dict.fromkeys(used_by(op)))
        needed = [value for value in used if value not in self.linear]
        for each in list(ops_behind(needed, lambda value: value in self.replaced or value.op not in self.own)):
            self.copy(each)
        known, linear = {x: self.current(x) for x in needed}, [x for x in used if x in self.linear]
        if op.definition is CHECKPOINT:
            hidden = {old: self.trace.apply(BARRIER, new) if _is_dense(new) else new for old, new in known.items()}
            _Transposer(op.regions[0], linear, hidden, self.totals).run(cotangents)
        elif op.definition is CUSTOM_TANGENT:
            self._add(op.operands, self.inline(op.regions[0], _dense(cotangents, op.results)))
        elif not all(map(is_inexact, linear)):
            self._refuse(op, linear, cotangents)
        elif op.definition is IF:
            arms = [self._arm(arm, linear, known, cotangents) for arm in op.regions]
            self.totals.update(zip(linear, self.trace.create(IF, [known[op.operands[0]]], {}, arms), strict=True))
        elif op.definition is SCAN_LOOP:
            self._scan(op, known, cotangents)
        elif not (rule := transpose_rule.find(op.definition, op.attributes)):
            self._refuse(op, linear, cotangents)
        elif cotangents[0] and not is_zero(tensor_of(cotangents[0]).size):
            operands = [Linear(x, self.totals) if x in self.linear else tracing.wrap(known[x]) for x in op.operands]
            if rule(tracing.wrap(cotangents[0]), *operands, **op.attributes) is NotImplemented:
                self._refuse(op, linear, cotangents)

    def _refuse(self, op: Op, linear: Sequence[Value], cotangents: _Cotangents) -> None:
        """Only the backward pass of a `custom_vjp` can have such an op."""
        text = f"forward mode needs a custom_vjp whose backward pass is linear array code, which {name_of(op)} is not"
        given = [tracing.wrap(cotangent) for cotangent in cotangents if cotangent]
        for value in filter(is_inexact, linear):
            Linear(value, self.totals).add(no_derivative(array_or_zeros(None, value), text, *given))

    def _arm(self, arm: Region, linear: list[Value], known: Mapping[Value, Value], cotangents: _Cotangents) -> Region:
        def body() -> list[Value]:
            totals = {value: self.totals[value] for value in linear if value in self.totals}
            return _dense(list(map(_Transposer(arm, linear, known, totals).run(cotangents).get, linear)), linear)

        return self.traced((), body)

    def _scan(self, op: Op, known: Mapping[Value, Value], cotangents: _Cotangents) -> None:
        """It runs the other way, and also carries the cotangents of what the body uses from outside."""
        (body,), carried = op.regions, op.attributes["carried"]
        shared = list(dict.fromkeys(x for x in used_by(op)[len(op.operands) :] if x in self.linear))
        state, rows, stacks = body.arguments[:carried], body.arguments[carried:], op.operands[carried:]
        is_linear = [stack in self.linear for stack in stacks]
        linear_rows = list(compress(rows, is_linear))
        known_rows = {row: known[stack] for row, stack in zip(rows, stacks, strict=True) if stack in known}
        given = list(filter(None, cotangents[carried:]))

        def step(*arguments: Value) -> list[Value]:
            remaining = iter(arguments)
            of_state = [next(remaining) for _ in state]
            totals = {value: next(remaining) for value in shared}
            values = {**known, **{row: next(remaining) for row in known_rows}}
            of_rows = [cotangent and next(remaining) for cotangent in cotangents[carried:]]
            wanted = [*state, *shared, *linear_rows]
            _Transposer(body, wanted, values, totals).run([*of_state, *of_rows])
            return _dense(list(map(totals.get, wanted)), wanted)

        firsts = _dense([*cotangents[:carried], *map(self.totals.get, shared)], [*state, *shared])
        inputs = [*known_rows.values(), *given]
        types = [*types_of(firsts), *(tensor_type(stack.dtype, tensor_of(stack).shape[1:]) for stack in inputs)]
        changes = {"carried": len(firsts), "reverse": not op.attributes["reverse"]}
        results = self.scan(op, [*firsts, *inputs], self.traced(types, step), **changes)
        self.totals.update(zip(shared, results[carried:], strict=False))
        self._add([*op.operands[:carried], *compress(stacks, is_linear)], [*results[:carried], *results[len(firsts) :]])


def _dense(cotangents: _Cotangents, values: Sequence[Value]) -> list[Value]:
    return [tracing.tensor(array_or_zeros(*pair)) for pair in zip(cotangents, values, strict=True)]


def _is_dense(value: Value) -> bool:
    return isinstance(value.type, TensorType) and not value.type.format
