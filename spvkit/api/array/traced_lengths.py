"""Where a trace's lengths come from, and how the host works them out again at each call."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable, Sequence
from functools import reduce
from typing import Any

from spvkit.api.array.array import Array
from spvkit.api.array.formulas import function_named
from spvkit.api.array.traced_numbers import TracedNumber, is_traced, pinned, value_of
from spvkit.base.errors import CompileError
from spvkit.ir.core import Constant, LengthValue, Value
from spvkit.ir.lengths import Length, Scope, maximum, minimum
from spvkit.tensor.movement import RESHAPE
from spvkit.tensor.primitives import MAP, SPLAT
from spvkit.tensor.trace import Cell, Trace, active_trace

_FIRST_CLASS_OF_POSITIONS = 512
"""A position usually counts up from 0, and would pass through the small classes at once."""
_OF_NUMBERS: dict[Any, Callable[..., Any]] = {
    f"operator.{name}": getattr(operator, name) for name in ("add", "sub", "mul", "floordiv", "mod", "neg", "pos")
}
_OF_ARRAYS: dict[str, Callable[..., Any]] = {
    **{"add": operator.add, "subtract": operator.sub, "multiply": operator.mul, "negative": operator.neg},
    **{"cast": operator.pos, "maximum": maximum, "minimum": minimum},
}


class TracedScope(Scope):
    """Each symbol's source is a traced number."""

    def __init__(self, trace: Trace, leaves: Sequence[Any], is_enabled: bool = True) -> None:
        """Unless it `is_enabled`, a bound of a slice is compiled in."""
        super().__init__()
        self.trace, self._leaves, self._is_enabled = trace, leaves, is_enabled
        trace.lengths = self
        self.axes: dict[tuple[int, int], Any] = {}
        """By leaf and axis, the lengths of the arguments that vary."""
        self._fixed_axes: list[tuple[TracedNumber, int]] = []
        self._shared: dict[Hashable, Any] = {}
        self._lengths_of: dict[int, Any] = {}
        """By the position of a traced number."""

    def axis(self, name: str, leaf: int, axis: int, value: int, multiple: int, group: Hashable) -> Any:
        """Axes of one `group` are taken to stay equal, and this one to stay a multiple."""
        source = self._computed("length", self._given(leaf, name), axis, value=value)
        if is_first := group not in self._shared:
            whole = self._computed("operator.floordiv", source, multiple) if multiple > 1 else source
            symbol = self.symbol(name, whole, whole.value)
            self.require_natural(symbol - (1 if multiple > 1 else 2))
            self._shared[group] = symbol * multiple
        self.axes[leaf, axis] = length = self._shared[group]
        if multiple > 1 or not is_first:
            self._expect("eq", source, self.number_for(length))
        return length

    def fix_axis(self, leaf: int, axis: int) -> None:
        """For one that varies among the calls that will be offered, but cannot in this trace."""
        length = self._leaves[leaf].shape[axis]
        self._fixed_axes.append((self._computed("length", self._given(leaf, ""), axis, value=length), length))

    def length_of(self, bound: Any) -> Any:
        """For a traced number, or an array of rank 0 that is made of arguments and numbers."""
        if not is_traced(bound):
            return self._of_value(bound.storage.read(bound.layout))
        if bound.position not in self._lengths_of:
            self._lengths_of[bound.position] = self._of_number(bound)
        return self._lengths_of[bound.position]

    def _of_number(self, number: TracedNumber) -> Any:
        if not self._is_enabled:
            return operator.index(pinned(number))
        if number.function in _OF_NUMBERS and all(type(value_of(x)) is int for x in number.operands):
            return _OF_NUMBERS[number.function](*(self.length_of(x) if is_traced(x) else x for x in number.operands))
        source = number if type(number.value) is int else self._computed("operator.index", number)
        return self.symbol(number.name, source, source.value, _FIRST_CLASS_OF_POSITIONS)

    def _of_value(self, value: Value) -> Any:
        op, parameters = value.op, self.trace.regions[0].arguments
        if isinstance(value, Constant | LengthValue):
            return value.number
        if op and op.definition in (SPLAT, RESHAPE):
            return self._of_value(op.operands[0])
        if op and op.definition is MAP and op.attributes["op"] in _OF_ARRAYS and op.operands[0].dtype.is_integer:
            length = _OF_ARRAYS[op.attributes["op"]](*map(self._of_value, op.operands))
            if value.dtype.is_integer and value.dtype.least <= length <= value.dtype.greatest:
                return length
        elif value in parameters:
            source = self.trace.sources[parameters.index(value)]
            if type(source) is int:
                return self.length_of(self.trace.numbers[source])
            if not getattr(source, "whole", True) and hasattr(self._leaves[source.leaf], "item"):
                return self.length_of(self.trace.once(value, lambda: self._item(source.leaf, value.name)))
        raise CompileError(
            "the host must know a bound of a slice before the jitted function runs, so one that is an array must be an "
            "argument, or a sum or a product of those; index with `start + sk.arange(count)` instead"
        )

    def _item(self, leaf: int, name: str) -> TracedNumber:
        resume = self.trace.suspend()
        try:
            return self._computed("item", self._given(leaf, name), value=self._leaves[leaf].item())
        finally:
            resume()

    def as_number(self, length: Length) -> Any:
        return self.number_for(length) if self.trace is active_trace() else length.fixed()

    def shown(self, length: Length) -> int:
        return length.value if self.trace.is_printing else length.fixed()

    def number_for(self, length: Any) -> Any:
        return self.once(TracedScope._new_number, length) if type(length) is Length else length

    def _new_number(self, length: Length) -> TracedNumber:
        (monomial, factor), *others = sorted(length.terms.items(), reverse=True)
        if others:
            first = self.length({monomial: factor})
            number = self._computed("operator.add", self.number_for(first), self.number_for(length - first))
        elif factor != 1 or len(monomial) > 1:
            factors = [self.number_for(self.length({(at,): 1})) for at in monomial] + [factor] * (factor != 1)
            number = reduce(lambda a, b: self._computed("operator.mul", a, b), factors)
        elif (atom := self.atoms[monomial[0]]).kind == "symbol":
            number = atom.operands[1]
        else:
            function = "builtins.max" if atom.kind == "maximum" else "operator.floordiv"
            number = self._computed(function, *map(self.number_for, atom.operands))
        self._lengths_of[number.position] = length
        return number

    def close(self) -> None:
        """What has been assumed becomes conditions of the trace."""
        for number, value in self._fixed_axes:
            self._expect("eq", number, value)
        for at, (low, high) in sorted(self.ranges.items()):
            number = self.number_for(self.length({(at,): 1}))
            for relation, end in ("ge", low), ("le", high):
                if abs(end) < math.inf:
                    self._expect(relation, number, int(end))
        for (relation, _), length in self.conditions.items():
            low, high = self.bounds(length)
            if not {"ge": low >= 0, "ne": low > 0 or high < 0, "eq": low == high}[relation]:
                rest = length - (constant := length.terms.get((), 0))
                self._expect(relation, self.number_for(rest), -constant)
        self.is_open = False

    def _expect(self, relation: str, a: Any, b: Any) -> None:
        assert self.trace.conditions is not None
        self.trace.conditions.append(self._computed("expect", self._computed(f"operator.{relation}", a, b), True))

    def _given(self, leaf: int, name: str) -> TracedNumber:
        number: TracedNumber = self.trace.once(
            ("leaf", leaf), lambda: TracedNumber(self.trace, None, name, leaf, (), False)
        )
        return number

    def _computed(self, function: str, *operands: Any, value: Any = None) -> TracedNumber:
        value = function_named(function)(*map(value_of, operands)) if value is None else value
        name = next(x.name for x in operands if type(x) is TracedNumber)
        return TracedNumber(self.trace, value, name, function, operands, False)


def as_bound(bound: Any) -> Any:
    """Of a slice or a range, inside a trace: a length, where it is a traced integer."""
    scope: Any = (trace := active_trace()) and trace.lengths
    if is_traced(bound):
        return scope.length_of(bound) if scope and hasattr(bound.value, "__index__") else bound
    is_integer = isinstance(bound, Array) and not bound.ndim and bound.dtype.is_integer
    return scope.length_of(bound) if scope and is_integer and isinstance(bound.storage, Cell) else bound
