"""The named attributes, as typed values. An enumeration is read from its keyword or from MLIR's number for it."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum, Flag
from functools import partial, reduce
from operator import or_
from typing import Any, NamedTuple, TypeAlias

import numpy as np

DYNAMIC = -(2**63)
"""MLIR's mark for an entry of a static list that an operand gives."""

Expression: TypeAlias = "int | tuple[str, int] | tuple[str, Expression, Expression]"
"""A constant; ("input", position), counting dimensions and then symbols; or an operator with its two sides."""


class AffineMap(NamedTuple):
    inputs: int
    results: tuple[Expression, ...]

    @staticmethod
    def picking(inputs: int, positions: Any) -> AffineMap:
        return AffineMap(inputs, tuple(("input", position) for position in positions))

    @property
    def positions(self) -> list[int | None]:
        """For each result, the input that it is, or None if it is anything else."""
        return [e[1] if isinstance(e, tuple) and len(e) == 2 else None for e in self.results]


class AffineSet(NamedTuple):
    map: AffineMap
    is_equality: tuple[bool, ...]
    """For each result of the map, whether it must be 0, or only not negative."""


class FastMath(Flag):
    none = 0
    reassoc, nnan, ninf, nsz, arcp, contract, afn = 1, 2, 4, 8, 16, 32, 64
    fast = 127


class Overflow(Flag):
    none, nsw, nuw = 0, 1, 2


class IntegerPredicate(Enum):
    eq, ne, slt, sle, sgt, sge, ult, ule, ugt, uge = range(10)


class FloatPredicate(Enum):
    false, oeq, ogt, oge, olt, ole, one, ord, ueq, ugt, uge, ult, ule, une, uno, true = range(16)


class Rounding(Enum):
    to_nearest_even, downward, upward, toward_zero, to_nearest_away = range(5)


class IteratorType(Enum):
    parallel, reduction = range(2)


class Cast(Enum):
    cast_signed, cast_unsigned = range(2)


class AtomicKind(Enum):
    addf, addi, andi, assign, maximumf, maxnumf, maxs, maxu = range(8)
    minimumf, minnumf, mins, minu, mulf, muli, ori, xori = range(8, 16)


class CombiningKind(Enum):
    add, mul, minui, minsi, minnumf, maxui, maxsi, maxnumf = range(8)
    andi, ori, xori, minimumf, maximumf = range(8, 13)


class Space(Enum):
    """A memory space. Each value is the storage class that it becomes."""

    DEFAULT = ""
    GLOBAL = "StorageBuffer"
    WORKGROUP = "Workgroup"
    PRIVATE = "Function"


SPACES: dict[int | str, Space] = {
    **dict.fromkeys((0, 1, "global", "StorageBuffer"), Space.GLOBAL),
    **dict.fromkeys((3, "workgroup", "Workgroup"), Space.WORKGROUP),
    **dict.fromkeys((5, 6, "private", "Private", "Function"), Space.PRIVATE),
}
"""The numbers are those on which MLIR's GPU dialect and its Vulkan mapping agree, or that only one of them uses."""

_SPELLINGS = {"and": "andi", "or": "ori", "xor": "xori"}


def _member(kind: type[Enum], raw: Any) -> Enum:
    return kind[_SPELLINGS.get(raw, raw)] if isinstance(raw, str) else kind(raw)


def _flags(kind: type[Flag], raw: Any) -> Flag:
    return reduce(or_, (kind[word.strip()] for word in raw.split(",")))


def _of(kind: type, raw: Any) -> Any:
    if not isinstance(raw, kind):
        raise TypeError(raw)
    return raw


def _each(read: Callable[[Any], Any], raw: Any) -> tuple[Any, ...]:
    return tuple(map(read, raw.ravel().tolist() if isinstance(raw, np.ndarray) else _of(tuple, raw)))


def _alignment(raw: Any) -> int:
    if _of(int, raw) <= 0 or raw & raw - 1:
        raise ValueError(raw)
    return int(raw)


_integer, _map, _text = partial(_of, int), partial(_of, AffineMap), partial(_of, str)
_integers = partial(_each, _integer)

_BY_NAMES: dict[str, Callable[[Any], Any]] = {
    "fastmath": partial(_flags, FastMath),
    "overflowFlags": partial(_flags, Overflow),
    "arith.cmpi predicate,pred": partial(_member, IntegerPredicate),
    "arith.cmpf predicate": partial(_member, FloatPredicate),
    "roundingmode": partial(_member, Rounding),
    "cast": partial(_member, Cast),
    "memref.atomic_rmw kind": partial(_member, AtomicKind),
    "kind": partial(_member, CombiningKind),
    "reductions": partial(_each, partial(_member, AtomicKind)),
    "iterator_types": partial(_each, partial(_member, IteratorType)),
    "indexing_maps": partial(_each, _map),
    "map,permutation_map,lowerBoundMap,upperBoundMap,lowerBoundsMap,upperBoundsMap": _map,
    "memref.transpose permutation": _map,
    "condition": partial(_of, AffineSet),
    "reassociation": partial(_each, _integers),
    "static_offsets,static_sizes,static_strides,static_low,static_high,static_inner_tiles,static_output_shape,"
    "static_position,static_basis,staticLowerBound,staticUpperBound,staticStep": partial(
        _each, lambda raw: None if raw == DYNAMIC else _integer(raw)
    ),
    "permutation,dimensions,inner_dims_pos,outer_dims_perm,strides,dilations,offsets,sizes,steps,gather_dims,"
    "scatter_dims,reduction_dims,mask,mask_dim_sizes,cases,case_values,case_operand_segments,lowerBoundsGroups,"
    "upperBoundsGroups": _integers,
    "in_bounds": partial(_each, lambda raw: bool(_integer(raw))),
    "alignment": _alignment,
    "nontemporal,isExact,unique,nofold,disjoint,unsignedCmp,inclusive": lambda raw: bool(_integer(raw)),
    "dim,dimension,step,reduction_dim": _integer,
    "msg,callee,sym_name,linalg.elementwise kind": _text,
}
"""By attribute names between commas. A name after an op's holds only for that op."""
_READERS = {name: read for names, read in _BY_NAMES.items() for name in names.split(",")}


def is_named(attribute: str) -> bool:
    """Whether it has a meaning on some op, and so is never taken for a mere annotation."""
    return attribute in _READERS


def typed(op: str, attribute: str, raw: Any) -> Any:
    """Raises KeyError, TypeError or ValueError for a value that the attribute cannot have."""
    read = _READERS.get(f"{op} {attribute}") or _READERS.get(attribute)
    return read(raw) if read else raw
