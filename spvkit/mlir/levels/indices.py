"""Values of the type index, as forms of `ir.affine`. That is what turns accesses into views, and proves loops parallel.

Whatever that algebra cannot say, such as a minimum or the floor quotient of a signed number, is one more variable.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import count
from math import inf
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

from spvkit.base.dtypes import int32, int64
from spvkit.ir import affine
from spvkit.mlir.attributes import AffineMap
from spvkit.mlir.ir import Refusal

Index: TypeAlias = "int | Linear"
_ranks = count()


class Symbol:
    """A form's variable: a value on the device, or a scalar op of indices. Equal ops are one object."""

    def __init__(self, value: Any, low: float = -inf, high: float = inf, operands: tuple[Index, ...] = ()) -> None:
        self.value = value
        """With operands, the op's name."""
        self.low, self.high = low, high
        self.operands = operands
        self.rank = next(_ranks)
        inner = [symbol for operand in operands for symbol in terms(operand)]
        self.depth: int = 1 + max((symbol.depth for symbol in inner), default=0)
        self._leaves: frozenset[Symbol] = frozenset().union(*(symbol.leaves for symbol in inner))
        self.is_wide = getattr(value, "dtype", None) is int64 or any(map(is_wide, operands))
        """Whether it takes 64 bits to compute."""
        if operands and value == "multiply":
            self.is_wide = not _fits(low, high)
        elif operands and value == "floor_divide":
            # The least int32 over -1 is no int32.
            self.is_wide |= span(operands[1])[0] < 0

    @property
    def leaves(self) -> frozenset[Symbol]:
        return self._leaves or frozenset([self])

    @property
    def index(self) -> Linear:
        return Linear(((self, 1),))  # type: ignore[arg-type]


class Linear(affine.Index):
    """A form that is not a constant, with the operators of Python's integers, so that the two mix."""

    def __repr__(self) -> str:
        return "?"

    def __add__(self, other: Index) -> Index:  # type: ignore[override]
        return _as_index(self.plus(form(other)))

    def __neg__(self) -> Index:
        return self * -1

    def __sub__(self, other: Index) -> Index:
        return self + -other

    def __rsub__(self, other: Index) -> Index:
        return -self + other

    def __mul__(self, other: Index) -> Index:  # type: ignore[override]
        if isinstance(other, int):
            return _as_index(self.times(other))
        (a, b), (c, d) = span(self), span(other)
        ends = [x * y if x and y else 0 for x in (a, b) for y in (c, d)]
        return _derived("multiply", min(ends), max(ends), self, other)

    def __floordiv__(self, other: Index) -> Index:
        return _divided(self, other)[0]

    def __rfloordiv__(self, other: Index) -> Index:
        return _divided(other, self)[0]

    def __mod__(self, other: Index) -> Index:
        return _divided(self, other)[1]

    def __rmod__(self, other: Index) -> Index:
        return _divided(other, self)[1]

    __radd__, __rmul__ = __add__, __mul__  # type: ignore[assignment]


_known: WeakValueDictionary[tuple[Any, ...], Symbol] = WeakValueDictionary()


def _derived(name: str, low: float, high: float, *operands: Index) -> Index:
    return int(low) if low == high else _known.setdefault((name, *operands), Symbol(name, low, high, operands)).index


def form(index: Index) -> affine.Index:
    return affine.Index((), index) if isinstance(index, int) else index


def _as_index(form: affine.Index) -> Index:
    return Linear(*form) if form.terms else form.offset


def terms(index: Index) -> Mapping[Symbol, int]:
    return dict(form(index).terms)  # type: ignore[arg-type]


def leaves(indices: Iterable[Index]) -> set[Symbol]:
    return {leaf for index in indices for symbol in terms(index) for leaf in symbol.leaves}


def highest(index: Index, tries: int = 4) -> float:
    """A minimum is also at most each of its operands, which bounds the size of a last tile: min(i + 4, n) - i."""
    best = form(index).high
    for symbol, factor in terms(index).items():
        if tries and symbol.operands and symbol.value == ("minimum" if factor > 0 else "maximum"):
            others = (highest(index + (bound - symbol.index) * factor, tries - 1) for bound in symbol.operands)
            return min(best, *others)
    return best


def span(index: Index) -> tuple[float, float]:
    return -highest(-index), highest(index)


def _fits(low: float, high: float) -> bool:
    return bool(int32.least <= low and high <= int32.greatest)


def is_wide(index: Index) -> bool:
    """Whether its value may need more than 32 bits."""
    is_narrow_symbol = not form(index).offset and [(s.is_wide, f) for s, f in terms(index).items()] == [(False, 1)]
    return not (is_narrow_symbol or _fits(*span(index)))


def may_wrap(index: Index) -> bool:
    """Whether its range or its factors come to more than 64 bits, as in a hash. Its formula then proves nothing."""
    ends, numbers = span(index), (form(index).offset, *terms(index).values())
    if any(2**63 <= abs(end) < inf for end in ends):
        return True
    return inf in map(abs, ends) and not _fits(min(numbers), max(numbers))


def _divided(a: Index, b: Index) -> tuple[Index, Index]:
    if not isinstance(b, int) or b <= 0:
        low = 0 if span(a)[0] >= 0 <= span(b)[0] else -inf
        return _derived("floor_divide", low, inf, a, b), _derived("remainder", low, inf, a, b)
    whole, rest = map(_as_index, form(a).split(b, carry=form(a).offset // b))
    low, high = (end if abs(end) == inf else end // b for end in span(rest))
    quotient = _derived("floor_divide", low, high, rest, b)
    return whole + quotient, rest - quotient * b if low == high else _derived("remainder", 0, b - 1, rest, b)


def ceiling_divide(a: Index, b: Index) -> Index:
    return (a + b - 1) // b if isinstance(b, int) and b > 0 else -(-a // b)


def minimum(a: Index, b: Index) -> Index:
    if highest(a - b) <= 0 or highest(b - a) <= 0:
        return a if highest(a - b) <= 0 else b
    return _derived("minimum", min(span(a)[0], span(b)[0]), min(highest(a), highest(b)), a, b)


def maximum(a: Index, b: Index) -> Index:
    if highest(a - b) <= 0 or highest(b - a) <= 0:
        return b if highest(a - b) <= 0 else a
    return _derived("maximum", max(span(a)[0], span(b)[0]), max(highest(a), highest(b)), a, b)


def product(indices: Iterable[Index]) -> Index:
    result: Index = 1
    for index in indices:
        result = result * index
    return result


def flattened(indices: Iterable[Index], shape: Iterable[Index]) -> Index:
    """The row-major number of an element."""
    position: Index = 0
    for index, size in zip(indices, shape, strict=True):
        position = position * size + index
    return position


def unflattened(position: Index, shape: Iterable[Index]) -> list[Index]:
    """The first size is not used."""
    indices: list[Index] = []
    sizes = list(shape)
    for size in sizes[:0:-1]:
        indices.append(position % size)
        position = position // size
    return [position, *indices[::-1]] if sizes else []


_OPERATORS: dict[str, Callable[[Any, Any], Index]] = {
    "+": operator.add,
    "*": operator.mul,
    "mod": operator.mod,
    "floordiv": operator.floordiv,
    "ceildiv": ceiling_divide,
}


def applied(map: AffineMap, inputs: Sequence[Index]) -> list[Index]:
    def value(expression: Any) -> Index:
        if isinstance(expression, int):
            return expression
        name, *parts = expression
        return inputs[parts[0]] if name == "input" else _OPERATORS[name](value(parts[0]), value(parts[1]))

    if len(inputs) != map.inputs:
        raise Refusal(f"has {len(inputs)} indices for a map that takes {map.inputs}")
    return [value(result) for result in map.results]
