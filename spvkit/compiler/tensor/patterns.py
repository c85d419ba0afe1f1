"""What a group's scalar code shows of the memory that it walks, and of the types of its factors."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from spvkit.base import dtypes
from spvkit.base.dtypes import DType
from spvkit.base.promotion import promote
from spvkit.base.target import Target
from spvkit.compiler.tensor.recipe import Apply, Literal, Node
from spvkit.ir.affine import Atom, Division, Index, Variable
from spvkit.ir.conversion_ops import CAST
from spvkit.ir.lengths import typical, value_of
from spvkit.ir.scalar_ops import SELECT

_LEAST_SIDE = 16
"""With a shorter axis, most of a transposed tile would be empty."""


def steps_by_one(addresses: Iterable[Index], step: Index) -> bool:
    """Whether some load moves to the next element in memory when this variable grows by one."""
    return any(term in address.terms for address in addresses for term in step.terms)


def runs_along(addresses: Iterable[Index], index: Index) -> bool:
    """Like `steps_by_one`, but it may jump at the end of each line into which the code splits the variable."""
    return any(
        factor == 1 and follows(Index(((atom, 1),)), index) for address in addresses for atom, factor in address.terms
    )


def follows(address: Index, index: Index) -> bool:
    """Whether neighbouring values of the variable give different addresses."""
    return any(
        atom.is_remainder and atom.dividend == index if isinstance(atom, Division) else atom in index.variables()
        for atom, _ in address.terms
    )


def periods(divisions: Sequence[Division], index: Index) -> list[int]:
    """The sizes of the axes into which the code splits a variable, the fastest first, without the slowest."""
    sizes, inner = [], 1
    for period in sorted({division.divisor for division in divisions if division.dividend == index}, key=value_of):
        if period % inner == 0 and (index.high + 1) % period == 0:
            sizes.append(period // inner)
            inner = period
    return sizes


def largest(addresses: Sequence[Index]) -> list[Index]:
    """Those that reach at least half as many elements as any other."""
    reaches = typical([address.high - address.low for address in addresses])
    return [address for address, reach in zip(addresses, reaches, strict=True) if 2 * reach >= max(reaches)]


def transposed_axis(addresses: Sequence[Index], place: Index, count: int) -> tuple[int, int] | None:
    """The length and stride of the result's axis that most full-sized loads run along, unless that is the last."""
    axes = [
        (atom.high + 1, stride)
        for address in addresses
        if typical(address.high - address.low) >= typical(count - 1)
        for atom, factor in address.terms
        if abs(factor) == 1 and (stride := _stride(atom, place))
    ]
    if not axes:
        return None
    length, stride = axis = max(axes, key=lambda axis: (axes.count(axis), -typical(axis[1])))
    is_most = axes.count(axis) > sum(other == 1 for _, other in axes)
    return axis if is_most and min(typical(axis)) >= _LEAST_SIDE and count % (length * stride) == 0 else None


def _stride(atom: Atom, place: Index) -> int:
    """How far `place` moves for a step of the atom; 0 if the atom is not one of its digits."""
    if isinstance(atom, Variable):
        return int(place.terms == ((atom, 1),))
    (inner, factor), *others = atom.dividend.terms
    if others or factor != 1:
        return 0
    return _stride(inner, place) * (1 if atom.is_remainder else atom.divisor)


def matrix_factors(nodes: Sequence[Node], operands: Sequence[int], target: Target) -> DType | None:
    """A type of the target's matrix units that holds every value of these nodes exactly, if there is one."""
    offered = (dtypes.BY_NAME[name] for name, _ in target.cooperative_matrices)
    fitting = (dtype for dtype in offered if all(_fits(nodes, operand, dtype) for operand in operands))
    return next(fitting, None) if nodes[operands[0]].dtype.is_basic else None


def _fits(nodes: Sequence[Node], number: int, narrow: DType) -> bool:
    """It looks through widening casts, and through the choices with which padding brings in zeros."""
    match node := nodes[number]:
        case Literal() if not any(node.bits):
            return True
        case Apply(op, _, (_, *arms)) if op is SELECT and all(_fits(nodes, arm, narrow) for arm in arms):
            return True
        case Apply(op, wide, (source,)) if op is CAST and _holds(wide, nodes[source].dtype):
            return _fits(nodes, source, narrow)
    return _holds(narrow, node.dtype)


def _holds(wide: DType, narrow: DType) -> bool:
    if wide.is_integer and narrow.is_integer:
        return bool(wide.least <= narrow.least and narrow.greatest <= wide.greatest)
    return wide.is_float and narrow.is_float and promote(wide, narrow) is wide
