"""Where a trace's lengths come from, and how the host works them out again at each call."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import reduce
from itertools import islice
from typing import Any, NamedTuple

from spvkit.api.array.array import Array
from spvkit.api.array.formulas import ITEM, SIGNS, function_named
from spvkit.api.array.traced_numbers import TracedNumber, is_traced, pinned, value_of
from spvkit.base.errors import CompileError, Error, ShapeError
from spvkit.ir.core import Constant, LengthValue, Value
from spvkit.ir.lengths import Bounds, Length, Scope, Terms, maximum, minimum, varies
from spvkit.tensor.movement import RESHAPE
from spvkit.tensor.primitives import MAP, SPLAT
from spvkit.tensor.shapes import MAX_INDEX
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


class Symbol(NamedTuple):
    """Of a program's graph."""

    name: str
    position: int
    """Among a call's values."""
    example: int
    least: int
    most: int


class Defined(NamedTuple):
    """The example for a named length that the others give."""

    value: int
    terms: Terms


def declare(scope: Scope, symbols: Sequence[Symbol], sources: Mapping[str, Any]) -> dict[str, Any]:
    """By name, a program's symbols in a new scope, which knows only their ranges."""
    lengths = {name: scope.symbol(name, sources.get(name), example) for name, _, example, _, _ in symbols}
    for name, _, _, least, most in symbols:
        scope.require_natural(lengths[name] - least)
        scope.require_natural(most - lengths[name])
    return lengths


def by_name(lengths: Mapping[str, Any]) -> Callable[[Length], Any]:
    """What puts these in place of the symbols of another scope."""
    return lambda old: old.at(lambda at: lengths[old.scope.atoms[at].operands[0]])


class TracedScope(Scope):
    """Each symbol's source is a traced number."""

    def __init__(
        self, trace: Trace, leaves: Sequence[Any], is_enabled: bool = True, is_universal: bool = False
    ) -> None:
        """Unless it `is_enabled`, a bound of a slice is compiled in."""
        super().__init__(is_universal)
        self.trace, self._leaves, self._is_enabled = trace, leaves, is_enabled
        trace.lengths = self
        self.axes: dict[tuple[int, int], Any] = {}
        """By leaf and axis, the lengths of the arguments that vary."""
        self.may_stand_in = is_enabled and not is_universal
        """Whether an array from outside may be passed with lengths that vary."""
        self.has_free_axes = False
        """Whether, in the end, its kernels serve other lengths of them."""
        self.shares_kernels = False
        """Whether each length has a trace and a plan of its own, whose kernels take their sizes at run time."""
        self.requirements: list[tuple[TracedNumber, str, bool]] = []
        """A program's conditions, each with its text and whether it is only its plan that needs it."""
        self._fixed_axes: list[tuple[TracedNumber, int]] = []
        self.examples: Iterable[int | Defined] = ()
        """For a program, the values with which its named lengths are traced."""
        self.places: dict[int, int] = {}
        """For a program, the position of each symbol among a call's values."""
        self.traced_ranges: dict[int, Bounds] = {}
        """For a program, the ranges that the function needs, before any plan."""
        self._named: list[Length] = []
        """Their symbols are the first atoms."""
        self._noted: set[Hashable] = set()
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

    def named(self, names: Sequence[str], first: int) -> dict[str, Any]:
        """The lengths of a program's arguments, which are among a call's values from that position on."""
        examples = list(islice(self.examples, len(names)))
        for at, (name, example) in enumerate(zip(names, examples, strict=True), first):
            value = example.value if isinstance(example, Defined) else example
            self._named.append(length := self.symbol(name, TracedNumber(self.trace, value, name, at, (), False), value))
            self.require_natural(length)
            self.require_natural(MAX_INDEX - length)
            self._noted.add(("ge", id(length), 0))
        for at, example in enumerate(examples):
            if isinstance(example, Defined):
                formula = self.length(example.terms)
                given, defined = map(self.number_for, (self._named[at], formula))
                self._expect("eq", given, defined, f"{names[at]} == {formula.text}")
                self._named[at] = formula
        return dict(zip(names, self._named, strict=True))

    def examples_that_agree(self, problem: Error) -> list[list[Any]]:
        """If shapes did not fit since named lengths differed, as `total` and `past + tokens` do: some that will."""
        differences = [x for (relation, _), x in self.conditions.items() if relation == "ne"]
        if not (isinstance(problem, ShapeError) and differences):
            return []
        gap, symbols = differences[-1], [self.length({(at,): 1}) for at in range(len(self._named))]
        for at in reversed(range(len(symbols))):
            formula = symbols[at] - gap * gap.terms.get((at,), 0)
            if not (varies(formula) and set(self.atoms_in([formula])) <= set(range(len(symbols))) - {at}):
                continue
            if min(formula.terms.values()) > 0:
                lengths = [n.at([*symbols[:at], formula, *symbols[at + 1 :]].__getitem__) for n in self._named]
                pairs = zip(lengths, symbols, strict=True)
                return [[n.value if n is symbol else Defined(n.value, n.terms) for n, symbol in pairs]]
        return []

    def given(self, position: int, is_extent: bool, may_vary: bool) -> Any:
        """One of a call's values."""
        value = self._leaves[position]
        source = TracedNumber(self.trace, value, "", position, (), False)
        if not may_vary or (is_extent and value < 2):
            self._fixed_axes.append((source, value))
            return value
        return self.symbol(f"number{position}", source, value, *[_FIRST_CLASS_OF_POSITIONS] * (not is_extent))

    def symbols(self) -> dict[int, TracedNumber]:
        return {at: atom.operands[1] for at, atom in enumerate(self.atoms) if atom.kind == "symbol"}

    def program_symbols(self) -> list[Symbol]:
        found = []
        for at, place in self.places.items():
            low, high = self.traced_ranges.get(at, (-math.inf, math.inf))
            ends = int(max(low, -MAX_INDEX)), int(min(high, MAX_INDEX))
            found.append(Symbol(self.atoms[at].operands[0], place, self.atoms[at].value, *ends))
        return found

    def afresh(self) -> tuple[TracedScope, Callable[[Length], Any]]:
        """A program's scope as its saved graph will have it, and what moves a length there."""
        fresh = TracedScope(self.trace, self._leaves, is_universal=True)
        sources = {self.atoms[at].operands[0]: source for at, source in self.symbols().items()}
        lengths = declare(fresh, symbols := self.program_symbols(), sources)
        fresh._noted = {("ge", id(lengths[name]), 0) for name, *_ in symbols[: len(self._named)]}
        fresh.requirements = self.requirements
        return fresh, by_name(lengths)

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
        if not self.is_universal:
            return self.symbol(number.name, source, source.value, _FIRST_CLASS_OF_POSITIONS)
        is_free = number.name.isascii() and all(atom.operands[0] != number.name for atom in self.atoms)
        given = self._leaves[source.function] if isinstance(source.function, int) else 0
        given = source.value if source.function == ITEM else given
        return self.symbol(number.name if is_free else f"number{source.position}", source, max(given, 2))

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
            if not getattr(source, "whole", True) and (self.is_universal or hasattr(self._leaves[source.leaf], "item")):
                return self.length_of(self.trace.once(value, lambda: self._item(source.leaf, value.name)))
        raise CompileError(
            "the host must know a bound of a slice before the jitted function runs, so one that is an array must be an "
            "argument of rank 0, or a sum or a product of those; index with `start + sk.arange(count)` instead"
        )

    def _item(self, leaf: int, name: str) -> TracedNumber:
        resume = self.trace.suspend()
        try:
            value = self._leaves[leaf].item() if hasattr(self._leaves[leaf], "item") else 1
            return self._computed(ITEM, self._given(leaf, name), value=value)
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
            a, b = map(self.number_for, atom.operands)
            if atom.kind == "quotient" and not self.is_natural(atom.operands[1] - 1):
                b = self._computed("builtins.max", b, 1)
            number = self._computed("builtins.max" if atom.kind == "maximum" else "operator.floordiv", a, b)
        self._lengths_of[number.position] = length
        return number

    def note_conditions(self, is_of_plan: bool = False) -> None:
        """What has been assumed so far becomes conditions of the trace."""
        found: list[tuple[str, Any, int]] = [("ge", length, 1) for length, _ in self.reasons.values()]
        for at, (low, high) in sorted(self.ranges.items()):
            # The range of a quotient by a number has been passed on to its dividend.
            is_passed_on = self.atoms[at].kind == "quotient" and type(self.atoms[at].operands[1]) is int
            ends = () if is_passed_on else (("ge", low), ("le", high))
            found += [(relation, self.length({(at,): 1}), int(end)) for relation, end in ends if abs(end) < math.inf]
        for (relation, _), length in self.conditions.items():
            low, high = self.bounds(length)
            if not {"ge": low >= 0, "ne": low > 0 or high < 0, "eq": low == high}[relation]:
                rest = length - (constant := length.terms.get((), 0))
                is_upper = relation == "ge" and all(factor < 0 for factor in rest.terms.values())
                found.append(("le", -rest, constant) if is_upper else (relation, rest, -constant))
        uppers = sorted(((end, id(length)) for relation, length, end in found if relation == "le"), reverse=True)
        limits = {length: end for end, length in uppers}
        for relation, length, end in found:
            is_implied = relation == "le" and end > limits[id(length)]
            if (key := (relation, id(length), end)) not in self._noted and not is_implied:
                self._noted.add(key)
                reason = (relation, end) == ("ge", 1) and self.reasons.get(id(length))
                text = f"{length.text} {SIGNS[relation]} {end}{f' ({reason[1]})' if reason else ''}"
                self._expect(relation, self.number_for(length), end, text, is_of_plan)

    def close(self) -> None:
        for number, value in self._fixed_axes:
            self._expect("eq", number, value)
        self.note_conditions(is_of_plan=True)
        self.has_free_axes = self.shares_kernels or varies(*map(self.substituted, self.axes.values()))
        self.is_open = False

    def __enter__(self) -> TracedScope:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def release(self) -> None:
        """Caches of layouts keep its lengths, and must not keep the call's arrays through them."""
        atoms = [a._replace(operands=(a.operands[0], None, 0)) if a.kind == "symbol" else a for a in self.atoms]
        self.trace.lengths = None
        vars(self).clear()
        Scope.__init__(self)
        self.atoms, self.is_open = atoms, False

    def _expect(self, relation: str, a: Any, b: Any, text: str = "", is_of_plan: bool = False) -> None:
        holds = self._computed(f"operator.{relation}", a, b)
        if self.trace.conditions is not None:
            self.trace.conditions.append(self._computed("expect", holds, True))
        elif all(text != known for _, known, _ in self.requirements):
            self.requirements.append((holds, text, is_of_plan))

    def _given(self, leaf: int, name: str) -> TracedNumber:
        number: TracedNumber = self.trace.once(
            ("leaf", leaf), lambda: TracedNumber(self.trace, None, name, leaf, (), False)
        )
        return number

    def _computed(self, function: str, *operands: Any, value: Any = None) -> TracedNumber:
        if value is None:
            # The numbers that a program is compiled with only show their types.
            values = [1 if self.is_universal else value_of(operand) for operand in operands]
            value = function_named(function)(*values)
        name = next(x.name for x in operands if type(x) is TracedNumber)
        return TracedNumber(self.trace, value, name, function, operands, False)


def as_bound(bound: Any) -> Any:
    """Of a slice or a range, inside a trace: a length, where it is a traced integer."""
    scope: Any = (trace := active_trace()) and trace.lengths
    if is_traced(bound):
        return scope.length_of(bound) if scope and hasattr(bound.value, "__index__") else bound
    is_integer = isinstance(bound, Array) and not bound.ndim and bound.dtype.is_integer
    return scope.length_of(bound) if scope and is_integer and isinstance(bound.storage, Cell) else bound
