"""Lengths that vary: integers that have a formula as well as the value of the call that is being compiled.

The tracer and the compiler compute with a `Length` as with an int. Whatever they find out about one, by comparing it or
by taking its value, becomes a condition of its `Scope`. So code that knows nothing of lengths is still right for every
call that meets the conditions, and is at worst compiled more often. `typical`, `surely` and `maximum` ask without
adding a condition.

Under jit an axis that varies has at least two elements. In a program it may have none. What is said of an array's
elements is then void, so code that reasons about them does so inside `nonempty`.
"""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, reduce
from itertools import permutations
from numbers import Number
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

from spvkit.base.errors import CompileError

Monomial: TypeAlias = tuple[int, ...]
"""The positions of its factors among the scope's atoms, the last first."""
Terms: TypeAlias = dict[Monomial, int]
Bounds: TypeAlias = tuple[float, float]
_Item = TypeVar("_Item")

_BY_FORM = (
    "spvkit.compiler.folding",
    "spvkit.compiler.lower.recognition",
    "spvkit.compiler.lower.rules",
    "spvkit.compiler.lower.strided",
    "spvkit.compiler.simplify",
    "spvkit.compiler.tensor",
    "spvkit.ir.affine",
    "spvkit.ir.types",
    "spvkit.ir.verifier",
    "spvkit.kernels.schedules",
    "spvkit.mlir.levels.grid",
    "spvkit.tensor.composite",
    "spvkit.tensor.layout",
    "spvkit.tensor.movement",
    "spvkit.tensor.primitives",
    "spvkit.tensor.trace",
    "spvkit.tensor.views",
    "weakref",
)
"""These modules use an equality only to take a shortcut. To them, lengths are equal if they are so in every call."""
_KEYED = ("spvkit.ir", "spvkit.tensor", "spvkit.compiler", *_BY_FORM)
"""These look up a length only among others. Anywhere else it may meet an int, so hashing it fixes its value."""
_BLIND_AT_INFINITY = "add", "sub", "le", "lt", "eq", "ne"
_LEAVES = frozenset((int, bool, str, float, frozenset, type(None)))
_NO_PREMISES = nullcontext()
_STEPS = 6
"""Of a proof."""
_CLASS = 8
"""The ratio of the ends of a size class."""


class Atom(NamedTuple):
    """A symbol, which each call gives; or the quotient or the maximum of its operands."""

    kind: str
    operands: tuple[Any, ...]
    """For a symbol: its name, whatever its maker finds its value by, and the end of its first size class."""
    value: int


class _Premises:
    """What holds only while some extents are taken not to be 0."""

    def __init__(self, extents: tuple[Length, ...]) -> None:
        self.extents = extents
        self.ranges: dict[int, Bounds] = {}
        self.facts: dict[int, Length] = {}
        """By id, lengths that are not negative."""
        self.shown: set[int] = set()
        """The ids of those that follow."""
        self.memo: dict[tuple[Any, ...], Any] = {}


class Scope:
    """The symbols of one trace, and all that has been assumed of them."""

    def __init__(self, is_universal: bool = False) -> None:
        self.is_universal = is_universal
        """Whether one compilation must serve all lengths from 0 up, since there will be no other."""
        self.atoms: list[Atom] = []
        self.ranges: dict[int, Bounds] = {}
        self.conditions: dict[tuple[str, int], Length] = {}
        """Those that are no range. Each length stands in the relation "ge", "eq" or "ne" to 0."""
        self.solved: dict[int, Any] = {}
        """The symbols that have turned out to equal a formula of the others."""
        self.reasons: dict[int, tuple[Length, str]] = {}
        """By id, the lengths that must not be 0, and why."""
        self.is_open = True
        """Once it is not, a length that has escaped is just its value."""
        self._lengths: dict[frozenset[tuple[Monomial, int]], Length] = {}
        self._facts: list[Length] = []
        """They are not negative, by what quotients and maxima are."""
        self._memo: dict[tuple[Any, ...], Any] = {}
        self._typical: dict[int, int] = {}
        self._maxima: list[tuple[Any, Any, Any]] = []
        """In a universal scope: each maximum, and its operands."""
        self._sums: dict[frozenset[tuple[Monomial, int]], Bounds] = {}
        """The ranges of sums such as n - max(n - 2, 0), which those of their terms do not show."""
        self._premises: _Premises | None = None
        self._known_premises: dict[frozenset[int], _Premises] = {}

    def symbol(self, name: str, source: Any, value: int, first_class: int = _CLASS) -> Any:
        return self._atom(Atom("symbol", (name, source, first_class), value))

    def as_number(self, length: Length) -> Any:
        """What stands for it in arithmetic that is not that of lengths."""
        return length.fixed()

    def shown(self, length: Length) -> int:
        """For the user's text."""
        return length.fixed()

    def _atom(self, atom: Atom) -> Any:
        self.atoms.append(atom)
        return self.length({(len(self.atoms) - 1,): 1})

    def length(self, terms: Terms) -> Any:
        """An int if it has no atom."""
        terms = {monomial: factor for monomial, factor in terms.items() if factor}
        if not any(terms):
            return terms.get((), 0)
        if (key := frozenset(terms.items())) not in self._lengths:
            self._lengths[key] = Length(self, terms, _evaluate(terms, lambda at: self.atoms[at].value))
        return self._lengths[key]

    def once(self, make: Callable[..., Any], a: Any, b: Any = None) -> Any:
        """So a formula keeps its form, even if more is known later."""
        key = make, a if type(a) is int else (id(a),), b if type(b) is int else (id(b),)
        if (found := self._memo.get(key)) is None:
            found = self._memo[key] = make(self, a) if b is None else make(self, a, b)
        return found

    def simplified(self, make: Callable[..., Any], a: Any, b: Any) -> Any:
        """`once`, for a formula that is simplified by what is known, and so may hold only under the premises."""
        if not (premises := self._premises):
            return self.once(make, a, b)
        key = make, a if type(a) is int else (id(a),), b if type(b) is int else (id(b),)
        if key not in premises.memo:
            premises.memo[key] = self._memo[key] if key in self._memo else make(self, a, b)
        return premises.memo[key]

    @contextmanager
    def supposing(self, extents: Iterable[Length]) -> Iterator[None]:
        """That none of them is 0. A limit that is added meanwhile still binds every call."""
        outer = self._premises
        by_id = {id(extent): extent for extent in (*(outer.extents if outer else ()), *extents)}
        known = self._known_premises.get(key := frozenset(by_id))
        self._premises = self._known_premises[key] = known or _Premises(tuple(by_id.values()))
        try:
            for extent in () if known else by_id.values():
                self._learn(extent - 1)
            yield
        finally:
            self._premises = outer

    def add(self, a: Any, b: Any) -> Any:
        terms = dict(_terms(a))
        for monomial, factor in _terms(b).items():
            terms[monomial] = terms.get(monomial, 0) + factor
        return self.length(terms)

    def multiply(self, a: Any, b: Any) -> Any:
        return self.length(_product(_terms(a), _terms(b)))

    def divided(self, a: Any, b: Any) -> tuple[Any, Any]:
        """Division of polynomials: `whole` and `rest` such that a = b * whole + rest."""
        lead, unit = max(_terms(b).items(), key=_degree)
        whole = rest = 0
        while type(a) is Length or a:
            monomial, factor = max(_terms(a).items(), key=_degree)
            if factor % unit or (others := _without(monomial, lead)) is None:
                part = self.length({monomial: factor})
                a, rest = a - part, rest + part
            else:
                part = self.length({others: factor // unit})
                a, whole = a - part * b, whole + part
        return whole, rest

    def quotient(self, a: Any, b: Any) -> Any:
        if b <= 0:
            return -a // -b if b < 0 else value_of(a) // 0
        whole, rest = self.divided(a, b)
        carry = value_of(rest) // value_of(b)
        if surely(carry * b, rest) and surely(rest + 1, (carry + 1) * b):
            return whole + carry
        return whole + self.once(Scope._opaque_quotient, rest, b)

    def _opaque_quotient(self, a: Any, b: Any) -> Any:
        quotient = self._atom(Atom("quotient", (a, b), value_of(a) // value_of(b)))
        self._facts += map(_primitive, (a - quotient * b, quotient * b + b - 1 - a))
        return quotient

    def maximum(self, a: Any, b: Any) -> Any:
        if surely(a, b) or surely(b, a):
            return b if surely(a, b) else a
        premises, self._premises = self._premises, None
        greater = self.once(Scope._opaque_maximum, a, b)
        self._premises = premises
        return greater

    def _opaque_maximum(self, a: Any, b: Any) -> Any:
        """Those whose operands differ alike share an atom, so that min(n, 1) + max(n - 1, 0) is n."""
        alike = (old + a - x for old, c, d in self._maxima for x, y in ((c, d), (d, c)) if x - y is a - b)
        if (greater := next(alike, None)) is None:
            greater = self._atom(Atom("maximum", (a, b), max(value_of(a), value_of(b))))
        if self.is_universal:
            self._maxima.append((greater, a, b))
            for x, c, d in (greater, a, b), (greater - a, 0, b - a), (greater - b, a - b, 0):
                self._note_range(x, *map(max, self._signed_bounds(c), self._signed_bounds(d)))
        self._facts += map(_primitive, (greater - a, greater - b))
        return greater

    def _signed_bounds(self, x: Any) -> Bounds:
        low, high = self.bounds(x)
        return max(low, 0) if self.is_natural(x) else low, min(high, 0) if self.is_natural(-x) else high

    def _note_range(self, x: Length, low: float, high: float) -> None:
        offset = x.terms.get((), 0)
        for signed, ends in (x, (low - offset, high - offset)), (-x, (offset - high, offset - low)):
            old = self._sums.get(key := _without_constant(signed), ends)
            self._sums[key] = max(old[0], ends[0]), min(old[1], ends[1])

    def bounds(self, x: Any) -> Bounds:
        """Each atom is counted from its end nearest to 0, which shows that n * n - n is not negative."""
        if type(x) is not Length:
            return x, x
        ranges = {at: self._range(at) for monomial in x.terms for at in monomial}
        starts = {at: int(min(max(low, 0), high)) for at, (low, high) in ranges.items()}
        shifted: Terms = {}
        for monomial, factor in x.terms.items():
            factors: list[Terms] = [{(): factor}, *({(at,): 1, (): starts[at]} for at in monomial)]
            for part, n in reduce(_product, factors).items():
                shifted[part] = shifted.get(part, 0) + n
        low: float = shifted.pop((), 0)
        high = low
        for monomial, factor in shifted.items():
            ends: list[float] = [factor]
            for at in monomial:
                ends = [end * (n - starts[at]) if end and n - starts[at] else 0 for end in ends for n in ranges[at]]
            low, high = low + min(ends), high + max(ends)
        if self._sums and (known := self._sums.get(_without_constant(x))):
            return max(low, known[0] + x.terms.get((), 0)), min(high, known[1] + x.terms.get((), 0))
        return low, high

    def _range(self, at: int) -> Bounds:
        (kind, operands, _), (low, high) = self.atoms[at], self.ranges.get(at, (-math.inf, math.inf))
        if self._premises and (own := self._premises.ranges.get(at)):
            low, high = max(low, own[0]), min(high, own[1])
        if kind == "symbol":
            return low, high
        (least, most), (first, last) = map(self.bounds, operands)
        if kind == "maximum":
            return max(low, least, first), min(high, max(most, last))
        # A divisor is positive.
        ends = [
            n if abs(n) == math.inf else -(n < 0) if d == math.inf else n // d
            for n in (least, most)
            for d in (max(first, 1), last)
        ]
        return max(low, min(ends)), min(high, max(ends))

    def is_natural(self, x: Any, steps: int = _STEPS) -> bool:
        """Whether it is known not to be negative."""
        if type(x) is not Length:
            return bool(x >= 0)
        if x.value < 0:
            return False
        premises = self._premises
        if x.is_natural or (premises and id(x) in premises.shown):
            return True
        holds = self._is_evident(x) or (self.is_universal and steps > 0 and self._follows(x, steps - 1))
        if not premises:
            x.is_natural = holds
        elif holds:
            premises.shown.add(id(x))
        return holds

    def _natural_lengths(self) -> Iterator[Length]:
        """Beyond those that the ranges and the atoms give."""
        yield from (other for (relation, _), other in self.conditions.items() if relation == "ge")
        yield from self._premises.facts.values() if self._premises else ()

    def _is_evident(self, x: Any) -> bool:
        if self.bounds(x)[0] >= 0:
            return True
        if type(x) is not Length:
            return False
        own, known = _primitive(x), (*self._facts, *self._natural_lengths())
        alike = (other for other in known if other.terms.keys() ^ own.terms.keys() <= {()})
        return any(type(gap := own - other) is int and gap >= 0 for other in alike)

    def _follows(self, x: Length, steps: int) -> bool:
        """A program has no second try, so it is worth a longer search."""
        for at in sorted({at for monomial in x.terms for at in monomial}, reverse=True):
            if self.atoms[at].kind == "maximum":
                for a, b in permutations(self.atoms[at].operands):
                    if value_of(a) >= value_of(b) and self._is_evident(a - b):
                        whole, rest = self.divided(x, self.length({(at,): 1}))
                        return self.is_natural(whole * a + rest, steps)
        if (factor := self._common_factor(x.terms)) is not None:
            return self.is_natural(self.divided(x, factor)[0], steps)
        for known in list(self._natural_lengths()):
            if len(known.terms.keys() - {()}) > 1:
                whole, rest = self.divided(x, known - known.terms.get((), 0))
                if not is_zero(whole) and self._is_evident(whole) and self.is_natural(x - whole * known, steps):
                    return True
        return False

    def _common_factor(self, monomials: Iterable[Monomial]) -> Length | None:
        """An atom that all of them have, and that is not negative."""
        first, *others = monomials
        shared = sorted(set(first).intersection(*others))
        return next((self.length({(at,): 1}) for at in shared if self._range(at)[0] >= 0), None)

    def require_natural(self, x: Any) -> None:
        if self.is_natural(x):
            return
        premises, self._premises = self._premises, None
        if premises and len({factor > 0 for monomial, factor in x.terms.items() if monomial}) > 1:
            # It is no plain limit, and may well be false of an empty array.
            unless_empty = x * reduce(minimum, premises.extents, 1)
            self.conditions["ge", id(unless_empty)] = unless_empty
            premises.facts[id(x)] = _primitive(x)
        else:
            self._learn(x)
        self._premises = premises

    def _learn(self, x: Any) -> None:
        """That it is not negative: as a premise if there are any, and else as a condition."""
        if type(x) is not Length or x.is_natural or (self.is_universal and self._is_evident(x)):
            return
        x = _primitive(x)
        constant, monomials = x.terms.get((), 0), x.terms.keys() - {()}
        is_product = self.is_universal and any(len(monomial) > 1 for monomial in monomials)
        if is_product and constant < 0 and (factor := self._common_factor(monomials)) is not None:
            self._learn(factor - 1)
            self._learn(self.divided(x - constant, factor)[0] - 1)
            if constant == -1:
                return
        if len(monomials) > 1 or any(len(monomial) > 1 for monomial in monomials):
            if self._premises:
                self._premises.facts[id(x)] = x
            else:
                self.conditions["ge", id(x)] = x
        for monomial, factor in x.terms.items():
            if len(monomial) == 1 and (most := self.bounds(x - self.length({monomial: factor}))[1]) < math.inf:
                self._limit(monomial[0], factor, int(most))
        x.is_natural = not self._premises
        self._pass_to_maxima(x)

    def _pass_to_maxima(self, x: Length) -> None:
        """What follows for the operands of a maximum that x bounds."""
        for greater, a, b in self._maxima:
            if type(slack := x - greater) is int:
                for one, other in (a, b), (b, a):
                    if self._is_evident(-1 - other - slack):
                        self._learn(one + slack)
            elif type(most := x + greater) is int:
                self._learn(most - a)
                self._learn(most - b)

    def _limit(self, at: int, factor: int, rest: int) -> None:
        """To factor * atom + rest >= 0."""
        ranges = self._premises.ranges if self._premises else self.ranges
        low, high = ranges.get(at, (-math.inf, math.inf))
        ranges[at] = (max(low, -(rest // factor)), high) if factor > 0 else (low, min(high, rest // -factor))
        kind, operands, _ = self.atoms[at]
        if kind == "quotient" and type(divisor := operands[1]) is int:
            end = int(ranges[at][factor < 0])
            passed = operands[0] - end * divisor if factor > 0 else (end + 1) * divisor - 1 - operands[0]
            if not self.is_natural(passed):
                self._learn(passed)
        elif kind == "maximum" and self.is_universal:
            self._pass_to_maxima(_primitive(self.length({(at,): factor, (): rest})))

    def is_zero(self, x: Any, is_by_form: bool) -> bool:
        if type(x := self.substituted(x)) is not Length:
            return not x
        if ("eq", id(x)) in self.conditions or is_by_form:
            return ("eq", id(x)) in self.conditions
        if x.value:
            size = x if x.value > 0 else -x
            if self.is_universal and self.is_natural(size):
                self.require_natural(size - 1)
            elif not self.is_natural(size - 1):
                self.conditions["ne", id(x)] = x
            return False
        self.conditions["eq", id(x)], self.conditions["eq", id(-x)] = x, -x
        premises, self._premises = self._premises, None
        self._solve(_primitive(x))
        self._premises = premises
        return True

    def _solve(self, x: Length) -> None:
        for monomial, factor in sorted(x.terms.items(), reverse=True):
            rest = x - self.length({monomial: factor})
            is_symbol = len(monomial) == 1 and self.atoms[monomial[0]].kind == "symbol"
            if is_symbol and abs(factor) == 1 and monomial[0] not in self.atoms_in([rest]):
                low, high = self._range(monomial[0])
                self.solved[monomial[0]] = formula = rest * -factor
                if low > -math.inf:
                    self.require_natural(formula - int(low))
                if high < math.inf:
                    self.require_natural(int(high) - formula)
                return

    def substituted(self, x: Any) -> Any:
        """Without the symbols that are solved."""
        if type(x) is not Length or not self.solved:
            return x
        return self.once(Scope._substituted, x, len(self.solved))

    def _substituted(self, x: Length, _: int) -> Any:
        return x.at(lambda at: self.substituted(self.solved[at]) if at in self.solved else self.length({(at,): 1}))

    def atoms_in(self, lengths: Iterable[Any]) -> list[int]:
        """In order, with those inside others."""
        found: set[int] = set()
        pending = list(lengths)
        while pending:
            for at in {at for monomial in _terms(pending.pop()) for at in monomial} - found:
                found.add(at)
                pending += () if self.atoms[at].kind == "symbol" else self.atoms[at].operands
        return sorted(found)

    def typical(self, at: int) -> int:
        """The symbol is kept within its size class, and this is the middle of that."""
        if self.is_universal:
            return max(1 << 20 // max(sum(atom.kind == "symbol" for atom in self.atoms), 2), 100) | 1
        if at not in self._typical:
            _, (_, _, end), value = self.atoms[at]
            symbol, start = self.length({(at,): 1}), 0
            while value > end:
                start, end = end + 1, end * _CLASS
            self.require_natural(end - symbol)
            self.require_natural(symbol - min(start, value))
            low, high = self._range(at)
            # An odd one leads nobody to count on alignment.
            self._typical[at] = int(min(max(int(end / math.sqrt(_CLASS)) | 1, low), high))
        return self._typical[at]


def _arithmetic(name: str, function: Callable[[Scope, Any, Any], Any] | None = None) -> tuple[Any, Any]:
    plain = getattr(operator, name)

    def apply(own: Length, a: Any, b: Any, other: Any) -> Any:
        scope, kind = own.scope, type(other)
        if function and scope.is_open and (kind is int or (kind is Length and other.scope is scope)):
            return function(scope, a, b)
        if kind is float and math.isinf(other) and name in _BLIND_AT_INFINITY:
            return plain(value_of(a), value_of(b))
        if kind is float and math.isinf(other) and name == "mul":
            return other * ((own > 0) - (own < 0))
        # Others, such as our arrays and traced numbers, know what to do with a length.
        is_number = kind is Length or issubclass(kind, Number) or hasattr(kind, "__array_interface__")
        if not is_number and (a is own or hasattr(kind, "__array_ufunc__")):
            return NotImplemented
        convert = Length.as_number if is_number else Length.fixed
        return plain(*(convert(x) if type(x) is Length else x for x in (a, b)))

    return lambda self, other: apply(self, self, other, other), lambda self, other: apply(self, other, self, other)


def _difference(scope: Scope, a: Any, b: Any) -> Any:
    return scope.add(a, -b)


def _is_ordered(scope: Scope, a: Any, b: Any) -> bool:
    """Whether a <= b."""
    holds: bool = value_of(a) <= value_of(b)
    scope.require_natural(b - a if holds else a - b - 1)
    return holds


def _raised(scope: Scope, a: Any, b: Any) -> Any:
    if type(b) is int and 0 <= b <= 4:
        return math.prod([a] * b)
    return operator.pow(*(x.as_number() if type(x) is Length else x for x in (a, b)))


class Length:
    """A polynomial in its scope's atoms. Equal ones are one object."""

    __slots__ = ("is_natural", "scope", "terms", "value")

    def __init__(self, scope: Scope, terms: Terms, value: int) -> None:
        self.scope, self.terms, self.value = scope, terms, value
        self.is_natural = False
        """Whether it has been shown not to be negative."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return int

    def at(self, symbol: Callable[[int], Any], greater: Callable[[Any, Any], Any] | None = None) -> Any:
        """Its value where each symbol, by its position, has that one. They may be lengths.

        `greater` takes the place of `maximum`.
        """
        choose = greater or maximum

        @cache
        def atom(at: int) -> Any:
            kind, operands, _ = self.scope.atoms[at]
            if kind == "symbol":
                return symbol(at)
            a, b = (_evaluate(_terms(operand), atom) for operand in operands)
            return choose(a, b) if kind == "maximum" else a // choose(b, 1)

        return _evaluate(self.terms, atom)

    def must_vary(self) -> bool:
        """Whether it is a program's, which is not compiled again for its other values."""
        scope = self.scope
        is_named = scope.is_open and scope.is_universal and varies(scope.substituted(self))
        return is_named and len({*scope.bounds(self)}) > 1

    def fixed(self) -> int:
        """Its value, which every call must then have."""
        if self.must_vary():
            raise CompileError(
                f"this needs the value of {self.text}, which varies from call to call of the program; "
                "give that length as a number, or use sk.jit, which compiles again where it must"
            )
        if self.scope.is_open and not (self.scope.is_universal and varies(self.scope.substituted(self))):
            self.scope.is_zero(self - self.value, False)
        return self.value

    __index__ = __int__ = fixed

    def as_number(self) -> Any:
        return self.scope.as_number(self) if self.scope.is_open else self.value

    def __eq__(self, other: Any) -> Any:
        if other is self:
            return True
        if not self.scope.is_open:
            return self.value == other
        if type(other) is int or (type(other) is Length and other.scope is self.scope):
            return self.scope.is_zero(self - other, _is_asked_by(_BY_FORM))
        return self._equals(other) if isinstance(other, Number) or hasattr(other, "dtype") else NotImplemented

    def __ne__(self, other: Any) -> Any:
        if self.scope.is_open and (type(other) is int or (type(other) is Length and other.scope is self.scope)):
            return not self.scope.is_zero(self - other, _is_asked_by(_BY_FORM))
        return self._differs(other) if isinstance(other, Number) or hasattr(other, "dtype") else NotImplemented

    def __bool__(self) -> bool:
        return not self.scope.is_zero(self, _is_asked_by(_BY_FORM)) if self.scope.is_open else bool(self.value)

    def __hash__(self) -> int:
        return hash((id(self.scope), self.value) if _is_asked_by(_KEYED) else self.fixed())

    def __neg__(self) -> Any:
        return self * -1

    def __pos__(self) -> Any:
        return self

    __floor__ = __ceil__ = __trunc__ = __copy__ = __pos__

    def __deepcopy__(self, memo: Any) -> Any:
        return self

    def __invert__(self) -> Any:
        return -1 - self

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def __round__(self, *digits: Any) -> Any:
        return round(self.as_number(), *digits) if digits else self

    def __float__(self) -> float:
        return float(self.fixed())

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def bit_length(self) -> int:
        bits, size = self.value.bit_length(), abs(self)
        for gap in (size - (1 << bits) // 2, (1 << bits) - 1 - size) if self.scope.is_open else ():
            self.scope.require_natural(gap)
        return bits

    def __getattr__(self, name: str) -> Any:
        return getattr(self.fixed() if hasattr(int, name) and name[0] != "_" else object(), name)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return sys.modules["numpy"].array(self.fixed(), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, /, *inputs: Any, **keywords: Any) -> Any:
        return getattr(ufunc, method)(*(x.as_number() if type(x) is Length else x for x in inputs), **keywords)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return int, (self.fixed(),)

    def __format__(self, spec: str) -> str:
        return self.text if _is_asked_by(("spvkit",)) else format(self.scope.shown(self), spec)

    def __repr__(self) -> str:
        if _is_asked_by(("spvkit.ir.printer", "spvkit.ir.types")):
            return self.spelled("$")
        return self.text if _is_asked_by(("spvkit",)) else repr(self.scope.shown(self))

    @property
    def text(self) -> str:
        return self.spelled("")

    def spelled(self, mark: str) -> str:
        """With the mark before each name."""

        def atom(at: int) -> str:
            kind, operands, _ = self.scope.atoms[at]
            if kind == "symbol":
                return f"{mark}{operands[0]}"
            texts = (x.spelled(mark) if type(x) is Length else str(x) for x in operands)
            return f"{'max' if kind == 'maximum' else 'floordiv'}({', '.join(texts)})"

        parts = (
            " * ".join([str(factor)] * (factor != 1 or not monomial) + [*map(atom, monomial[::-1])])
            for monomial, factor in sorted(self.terms.items(), key=_degree, reverse=True)
        )
        return " + ".join(parts).replace("+ -1 * ", "- ").replace("+ -", "- ")

    __add__, __radd__ = _arithmetic("add", lambda scope, a, b: scope.once(Scope.add, a, b))
    __sub__, __rsub__ = _arithmetic("sub", lambda scope, a, b: scope.once(_difference, a, b))
    __mul__, __rmul__ = _arithmetic("mul", lambda scope, a, b: scope.once(Scope.multiply, a, b))
    __floordiv__, __rfloordiv__ = _arithmetic("floordiv", lambda scope, a, b: scope.simplified(Scope.quotient, a, b))
    __mod__, __rmod__ = _arithmetic("mod", lambda scope, a, b: a - a // b * b)
    __pow__, __rpow__ = _arithmetic("pow", _raised)
    __le__, __ge__ = _arithmetic("le", _is_ordered)
    __lt__, __gt__ = _arithmetic("lt", lambda scope, a, b: _is_ordered(scope, a + 1, b))
    __truediv__, __rtruediv__ = _arithmetic("truediv")
    __and__, __rand__ = _arithmetic("and_")
    __or__, __ror__ = _arithmetic("or_")
    __xor__, __rxor__ = _arithmetic("xor")
    __lshift__, __rlshift__ = _arithmetic("lshift")
    __rshift__, __rrshift__ = _arithmetic("rshift")
    _equals, _differs = _arithmetic("eq")[0], _arithmetic("ne")[0]


def value_of(x: Any) -> Any:
    """In the call that is being compiled. Nothing may depend on it that other calls need to be right."""
    return x.value if type(x) is Length else x


def varies(*values: Any) -> bool:
    """Whether there is a length among them, or in their tuples."""
    return next(lengths_in(values), None) is not None


def lengths_in(x: Any) -> Iterator[Length]:
    for item in x:
        if type(item) is Length:
            yield item
        elif issubclass(type(item), tuple):
            yield from lengths_in(item)


def mapped(function: Callable[[Length], Any], x: Any) -> Any:
    """With each length in it replaced, also inside tuples, lists and dicts."""
    kind: Any = type(x)
    if kind is Length:
        return function(x)
    if kind is dict:
        return {key: mapped(function, item) for key, item in x.items()}
    if (kind is list or issubclass(kind, tuple)) and not _LEAVES.issuperset(map(type, x)):
        items = [mapped(function, item) for item in x]
        return x if all(map(operator.is_, items, x)) else items if kind is list else tuple.__new__(kind, items)
    return x


def fixed(x: Any) -> Any:
    return mapped(Length.fixed, x)


def typical(x: _Item) -> _Item:
    """With plain numbers of the sizes that calls will have, for a choice that affects only speed."""
    if type(x) is int:
        return x
    return cast(_Item, mapped(lambda length: length.scope.once(_typical, length), x))


def _typical(scope: Scope, length: Length) -> int:
    found: int = length.at(scope.typical)
    return found if found > 1 else length.value


def surely(a: Any, b: Any) -> bool:
    """Whether a <= b in every call, as far as that is known."""
    return gap.scope.is_natural(gap) if type(gap := b - a) is Length else bool(gap >= 0)


def equal(a: Any, b: Any) -> bool:
    """As in this call, also where `==` would go by form."""
    return gap.scope.is_zero(gap, False) if type(gap := a - b) is Length else not gap


def maximum(a: Any, b: Any) -> Any:
    scope = a.scope if type(a) is Length else b.scope if type(b) is Length else None
    return scope.simplified(Scope.maximum, a, b) if scope else max(a, b)


def minimum(a: Any, b: Any) -> Any:
    return -maximum(-a, -b)


def extremes(x: Any) -> tuple[int, int]:
    """The least and the greatest that a length of 32 bits may be."""
    if type(x) is not Length:
        return x, x
    low, high = x.scope.bounds(x)
    return int(max(low, -(2**31))), int(min(high, 2**31 - 1))


def common_divisor(a: Any, b: Any) -> Any:
    """The greatest that their formulas show."""
    if type(a) is not Length and type(b) is not Length:
        return math.gcd(a, b)
    scope, contents = (a if type(a) is Length else b).scope, [math.gcd(*_terms(x).values()) for x in (a, b)]
    parts = [abs(x // content) for x, content in zip((a, b), contents, strict=True) if content]
    for part, other in zip(parts, parts[::-1], strict=True):
        if type(rest := scope.divided(other, part)[1]) is int and not rest:
            return math.gcd(*contents) * part
    return math.gcd(*contents)


def as_extent(length: Any) -> Any:
    """The length of an axis. One of 0 or 1 broadcasts and folds, so it is compiled in wherever that is possible."""
    if type(length) is not Length or (length.value > 0 and length >= 0 if length.scope.is_universal else length > 1):
        return length
    if length.must_vary():
        raise CompileError(
            f"an axis of length {length.text} is empty with the numbers that the program is traced with; "
            "give compile a bound, of 2 or more, for which it is not"
        )
    return length.fixed()


def may_be_empty(shape: Iterable[Any]) -> list[Length]:
    """Those of its lengths that are 0 in some calls of a program, and not in others."""
    return [n for n in shape if type(n) is Length and n.scope.is_universal and n.value > 0 and not surely(1, n)]


def nonempty(shape: Iterable[Any]) -> AbstractContextManager[None]:
    """Inside, none of these lengths is 0. What is worked out there must not matter to a call in which one is."""
    extents = may_be_empty(shape)
    return extents[0].scope.supposing(extents) if extents else _NO_PREMISES


def has_elements(shape: Iterable[Any], otherwise: str) -> bool:
    """For what is an error without any. A program then needs some, and gives `otherwise` as the reason."""
    lengths = list(shape)
    for length in filter(is_universal, lengths):
        length.scope.reasons.setdefault(id(length), (length, otherwise))
    return all(lengths)


def is_zero(length: Any) -> bool:
    """For a shortcut that an empty array may take, but need not."""
    return type(length) is not Length and bool(length == 0)


def is_universal(length: Any) -> bool:
    return type(length) is Length and length.scope.is_universal


def is_one(length: Any) -> bool:
    """Of an axis. A length that varies does not broadcast."""
    return type(length) is not Length and bool(length == 1)


def may_exceed(length: Any, limit: int) -> bool:
    """For a choice where the code for long axes is also right for short ones."""
    return not surely(length, limit) if is_universal(length) else bool(length > limit)


def _is_asked_by(modules: tuple[str, ...]) -> bool:
    return _is_within(str(sys._getframe(2).f_globals.get("__name__")), modules)


@cache
def _is_within(module: str, packages: tuple[str, ...]) -> bool:
    return any(f"{module}.".startswith(f"{package}.") for package in packages)


def _terms(x: Any) -> Terms:
    return x.terms if type(x) is Length else {(): x}


def _without_constant(x: Length) -> frozenset[tuple[Monomial, int]]:
    return frozenset(term for term in x.terms.items() if term[0])


def _degree(term: tuple[Monomial, int]) -> tuple[int, Monomial]:
    return len(term[0]), term[0]


def _evaluate(terms: Terms, atom: Callable[[int], Any]) -> Any:
    return sum(math.prod(map(atom, monomial), start=factor) for monomial, factor in terms.items())


def _product(a: Terms, b: Terms) -> Terms:
    terms: Terms = {}
    for left, x in a.items():
        for right, y in b.items():
            monomial = tuple(sorted(left + right, reverse=True))
            terms[monomial] = terms.get(monomial, 0) + x * y
    return terms


def _without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    rest = list(monomial)
    for at in factors:
        if at not in rest:
            return None
        rest.remove(at)
    return tuple(rest)


def _primitive(x: Length) -> Any:
    """Divided by what its atoms' factors have in common, which keeps whether it is negative."""
    content = math.gcd(*(factor for monomial, factor in x.terms.items() if monomial))
    return x.scope.length({monomial: factor // content for monomial, factor in x.terms.items()})
