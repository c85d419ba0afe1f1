"""What the indices of a group's loads say about the memory that they walk."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from spvkit.ir.affine import Division, Index


def steps_by_one(addresses: Iterable[Index], step: Index) -> bool:
    """Whether some load moves to the next element in memory when this variable grows by one."""
    return any(term in address.terms for address in addresses for term in step.terms)


def follows(address: Index, index: Index) -> bool:
    """Whether neighbouring values of the variable give different addresses."""
    return any(
        atom.is_remainder and atom.dividend == index if isinstance(atom, Division) else atom in index.variables()
        for atom, _ in address.terms
    )


def periods(divisions: Sequence[Division], index: Index) -> list[int]:
    """The sizes of the axes into which the code splits a variable, the fastest first, without the slowest."""
    sizes, inner = [], 1
    for period in sorted({division.divisor for division in divisions if division.dividend == index}):
        if period % inner == 0 and (index.high + 1) % period == 0:
            sizes.append(period // inner)
            inner = period
    return sizes
