"""Index expressions in a canonical form: sums of variables, quotients and remainders, with known ranges.

The arithmetic is that of whole numbers, with no wrapping. The operand of every quotient and remainder is never
negative, so that a device can use unsigned division.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeAlias

from spvkit.ir.lengths import common_divisor, mapped, surely, value_of


class Variable(NamedTuple):
    """`rank` tells variables apart, and orders a sum: those that change least often should have the lowest."""

    rank: int
    low: int
    high: int


class Division(NamedTuple):
    """`dividend // divisor`, or `dividend % divisor` when `is_remainder`. The first three fields follow from those."""

    rank: int
    low: int
    high: int
    is_remainder: bool
    divisor: int
    dividend: Index


Atom: TypeAlias = Variable | Division


class Index(NamedTuple):
    terms: tuple[tuple[Atom, int], ...] = ()
    """Atoms in order, each with a coefficient other than 0."""
    offset: int = 0

    @property
    def low(self) -> int:
        return self.offset + sum(factor * (atom.low if factor > 0 else atom.high) for atom, factor in self.terms)

    @property
    def high(self) -> int:
        return self.offset + sum(factor * (atom.high if factor > 0 else atom.low) for atom, factor in self.terms)

    def plus(self, other: Index) -> Index:
        if not other.terms or not self.terms:
            return Index(self.terms or other.terms, self.offset + other.offset)
        return _sum((*self.terms, *other.terms), self.offset + other.offset)

    def shifted(self, amount: int) -> Index:
        return Index(self.terms, self.offset + amount)

    def times(self, factor: int) -> Index:
        return Index(tuple((atom, old * factor) for atom, old in self.terms) if factor else (), self.offset * factor)

    def divmod(self, divisor: int) -> tuple[Index, Index]:
        """The floor quotient and the remainder by a positive number."""
        whole, rest = self.split(divisor)
        if surely(rest.high + 1, divisor):
            return whole, rest
        # (step * coarse + fine) // divisor is coarse // (divisor / step) when fine stays below step.
        for step in sorted({common_divisor(n, divisor) for _, n in rest.terms} - {1}, key=value_of, reverse=True):
            coarse, fine = rest.split(step)
            if surely(fine.high + 1, step):
                quotient, remainder = coarse.divmod(divisor // step)
                return whole.plus(quotient), remainder.times(step).plus(fine)
        return whole.plus(_quotient(rest, divisor)), _remainder(rest, divisor)

    def split(self, divisor: int, carry: int | None = None) -> tuple[Index, Index]:
        """`whole` and `rest` such that self = divisor * whole + rest.

        `carry` is the offset of `whole`. By default it puts the least value of `rest` in [0, divisor).
        """
        rest = Index(tuple(term for term in self.terms if term[1] % divisor), self.offset)
        carry = rest.low // divisor if carry is None else carry
        whole = Index(tuple((atom, factor // divisor) for atom, factor in self.terms if not factor % divisor), carry)
        return whole, rest.shifted(-carry * divisor)

    def substituted(self, values: Mapping[Variable, Index]) -> Index:
        total = Index((), self.offset)
        for atom, factor in self.terms:
            if isinstance(atom, Variable):
                term = values.get(atom, _single(atom))
            else:
                term = atom.dividend.substituted(values).divmod(atom.divisor)[atom.is_remainder]
            total = total.plus(term.times(factor))
        return total

    def atom_count(self) -> int:
        """With those inside its divisions."""
        return len(self.terms) + sum(atom.dividend.atom_count() for atom, _ in self.terms if isinstance(atom, Division))

    def variables(self) -> set[Variable]:
        return {
            variable
            for atom, _ in self.terms
            for variable in ([atom] if isinstance(atom, Variable) else atom.dividend.variables())
        }


def variable(rank: int, low: int, high: int) -> Index:
    return Index((), low) if low == high else _single(Variable(rank, low, high))


def _single(atom: Atom) -> Index:
    return Index(((atom, 1),))


def _lone_division(index: Index) -> Division | None:
    if len(index.terms) == 1 and index.terms[0][1] == 1 and isinstance(index.terms[0][0], Division):
        return index.terms[0][0]
    return None


def _quotient(dividend: Index, divisor: int) -> Index:
    inner = _lone_division(dividend)
    if inner and not inner.is_remainder:
        return inner.dividend.shifted(dividend.offset * inner.divisor).divmod(inner.divisor * divisor)[0]
    rank = dividend.terms[-1][0].rank
    return _single(Division(rank, dividend.low // divisor, dividend.high // divisor, False, divisor, dividend))


def _remainder(dividend: Index, divisor: int) -> Index:
    inner = _lone_division(dividend)
    if inner and inner.is_remainder and inner.divisor % divisor == 0:
        return inner.dividend.shifted(dividend.offset).divmod(divisor)[1]
    return _single(Division(dividend.terms[-1][0].rank, 0, divisor - 1, True, divisor, dividend))


def _sum(terms: Iterable[tuple[Atom, int]], offset: int) -> Index:
    factors: dict[Atom, int] = {}
    for atom, factor in terms:
        factors[atom] = factors.get(atom, 0) + factor
    for atom, factor in factors.items():
        if isinstance(atom, Division) and atom.is_remainder and factor:
            # x % d + d * (x // d) is x again.
            quotient = _lone_division(_quotient(atom.dividend, atom.divisor))
            if quotient and not quotient.is_remainder and factors.get(quotient) == factor * atom.divisor:
                others = [term for term in factors.items() if term[0] not in (atom, quotient)]
                carried = _quotient(atom.dividend, atom.divisor).offset * atom.divisor
                return _sum(others, offset).plus(atom.dividend.shifted(-carried).times(factor))
    kept = [term for term in factors.items() if term[1]]
    # Sorting by lengths that vary would tie the code to their order.
    is_tied = len({_order(term)[:2] for term in kept}) < len(kept)
    return Index(tuple(sorted(kept, key=(lambda term: mapped(value_of, _order(term))) if is_tied else _order)), offset)


def _order(term: tuple[Atom, int]) -> tuple[int, bool, Atom]:
    return term[0].rank, isinstance(term[0], Division), term[0]
