"""Finds in a group's scalar code what a GPU has a special schedule for."""

from __future__ import annotations

from collections.abc import Sequence

from spvkit.base import dtypes
from spvkit.base.dtypes import DType
from spvkit.base.promotion import promote
from spvkit.base.target import Target
from spvkit.compiler.tensor.recipe import Node
from spvkit.ir.affine import Atom, Index, Variable
from spvkit.kernels.schedules.transposes import LEAST_SIDE


def largest(addresses: Sequence[Index]) -> list[Index]:
    """Those that reach at least half as many elements as any other."""
    most = max((address.high - address.low for address in addresses), default=0)
    return [address for address in addresses if 2 * (address.high - address.low) >= most]


def transposed_axis(addresses: Sequence[Index], place: Index, count: int) -> tuple[int, int] | None:
    """The length and stride of the result's axis that most full-sized loads run along, unless that is the last."""
    axes = [
        (atom.high + 1, stride)
        for address in addresses
        if address.high - address.low >= count - 1
        for atom, factor in address.terms
        if abs(factor) == 1 and (stride := _stride(atom, place))
    ]
    if not axes:
        return None
    length, stride = axis = max(axes, key=lambda axis: (axes.count(axis), -axis[1]))
    is_most = axes.count(axis) > sum(other == 1 for _, other in axes)
    return axis if is_most and min(axis) >= LEAST_SIDE and count % (length * stride) == 0 else None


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
    node = nodes[number]
    if node.kind == "constant" and not any(node.detail):
        return True
    if node.kind == "select" and all(_fits(nodes, arm, narrow) for arm in node.operands[1:]):
        return True
    if node.kind == "cast" and _holds(node.dtype, nodes[node.operands[0]].dtype):
        return _fits(nodes, node.operands[0], narrow)
    return _holds(narrow, node.dtype)


def _holds(wide: DType, narrow: DType) -> bool:
    if wide.is_integer and narrow.is_integer:
        return bool(wide.least <= narrow.least and narrow.greatest <= wide.greatest)
    return wide.is_float and narrow.is_float and promote(wide, narrow) is wide
