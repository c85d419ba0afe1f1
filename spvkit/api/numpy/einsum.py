"""`sk.einsum`: diagonals are views, and the operands are multiplied two at a time."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import combinations
from math import prod
from string import ascii_lowercase, ascii_uppercase
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from spvkit.api.array import tracing
from spvkit.api.array.array import Array, as_result
from spvkit.api.numpy.creation import as_viewable, astype
from spvkit.api.numpy.definition import as_operands, at_once, takes_out
from spvkit.api.numpy.linear_algebra import stacked_product
from spvkit.api.numpy.manipulation import permute_dims
from spvkit.api.numpy.reductions import sum as total
from spvkit.base.dtypes import DType, as_dtype
from spvkit.base.errors import ArgumentError, BadValueError, ShapeError
from spvkit.base.promotion import common_type
from spvkit.ir.lengths import is_one
from spvkit.tensor.layout import strided
from spvkit.tensor.shapes import as_integer

_MAX_OPERANDS = 64
"""As in NumPy. Choosing their order takes more than cubic time."""

Labels: TypeAlias = tuple[str, ...]
"""One for each axis: a letter, or for an axis under an ellipsis, its distance from the ellipsis's end, as in "...0"."""

_LETTERS = ascii_uppercase + ascii_lowercase
_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


def from_lists(arguments: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """The subscripts and operands of the form `operand, [0, 1], operand, [1, 2], [0, 2]`."""
    if len(arguments) < 2:
        raise ArgumentError("einsum takes subscripts and operands, or operands that are each followed by a list")
    output = "->" + _spelled(arguments[-1]) if len(arguments) % 2 else ""
    return ",".join(map(_spelled, arguments[1::2])) + output, arguments[:-1:2]


def _spelled(numbers: Any) -> str:
    if not isinstance(numbers, list | tuple | range):
        raise ArgumentError(f"einsum expected a list of subscripts, not {type(numbers).__name__}")
    return "".join("..." if number is Ellipsis else _letter(as_integer(number, "a subscript")) for number in numbers)


def _letter(number: int) -> str:
    if number not in range(len(_LETTERS)):
        raise BadValueError(f"a subscript of einsum must be from 0 to {len(_LETTERS) - 1}, not {number}")
    return _LETTERS[number]


def parse(subscripts: str, ranks: Sequence[int]) -> tuple[list[Labels], Labels]:
    """The labels of each operand and of the result."""
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(ranks):
        raise BadValueError(f"the subscripts {subscripts!r} are for {len(terms)} operands, but there are {len(ranks)}")
    inputs = [_labels(term, rank - len(term.replace("...", ""))) for term, rank in zip(terms, ranks, strict=True)]
    for term, labels, rank in zip(terms, inputs, ranks, strict=True):
        if len(labels) != rank:
            raise ShapeError(f"the subscripts {term!r} do not fit an operand of rank {rank}")
    counts = Counter(label for labels in inputs for label in labels)
    unnamed = sum(label.startswith("...") for label in counts)
    if not arrow:
        right = "..." + "".join(sorted(label for label, count in counts.items() if count == 1 and label.isalpha()))
    if unnamed and "..." not in right:
        raise BadValueError(f"the output of {subscripts!r} needs an ellipsis for the axes that have no subscript")
    output = _labels(right, unnamed)
    for label in output:
        if label not in counts or output.count(label) > 1:
            problem = "is repeated" if label in counts else "is in no operand"
            raise BadValueError(f"the output subscript {label!r} of {subscripts!r} {problem}")
    return inputs, output


def _labels(term: str, unnamed: int) -> Labels:
    if not (match := _TERM.fullmatch(term)):
        raise BadValueError(f"subscripts are letters and at most one ellipsis, which {term!r} is not")
    before, ellipsis, after = match.groups()
    return (*before, *(f"...{distance}" for distance in reversed(range(unnamed if ellipsis else 0))), *after)


class _Term(NamedTuple):
    """An operand whose labels are distinct."""

    array: Array
    labels: Labels

    def grouped(self, *groups: Sequence[str]) -> Array:
        """With one axis for each group of labels. A label that the term lacks has length 1."""
        lengths = dict(zip(self.labels, self.array.shape, strict=True))
        order = [self.labels.index(label) for group in groups for label in group if label in lengths]
        return permute_dims(self.array, order).reshape([prod(lengths.get(at, 1) for at in group) for group in groups])

    def keeping(self, wanted: Collection[str]) -> _Term:
        """Summed over its other labels."""
        axes = tuple(at for at, label in enumerate(self.labels) if label not in wanted)
        kept = tuple(label for label in self.labels if label in wanted)
        return _Term(total(self.array, axes, self.array.dtype), kept) if axes else self


@takes_out
def einsum(subscripts: Any, /, *operands: Any, dtype: Any = None, optimize: Any = True) -> Array:
    """Operands are contracted two at a time in a greedy order, whatever `optimize` says."""
    given: Sequence[Any] = operands
    if not isinstance(subscripts, str):
        subscripts, given = from_lists((subscripts, *operands))
    if not 1 <= len(given) <= _MAX_OPERANDS:
        raise ArgumentError(f"einsum needs at least one operand and at most {_MAX_OPERANDS}, not {len(given)}")
    if len(given) == 1 and isinstance(x := given[0], Array | np.ndarray) and x.ndim and dtype is None:
        (labels,), output = parse(subscripts, [x.ndim])
        if set(labels) == set(output):
            return _diagonal(as_viewable(x), labels).grouped(*([label] for label in output))
    result: Array = _traced_einsum(subscripts, None if dtype is None else as_dtype(dtype), *as_operands(*given))
    return as_result(result)


def _einsum(subscripts: str, dtype: DType | None, *operands: Any) -> Array:
    dtype = dtype or common_type(*tracing.operand_types(operands), widens_signs=True)
    # A narrow type is rounded once, at the end.
    arrays = [astype(tracing.wrap(tracing.tensor(operand, dtype)), dtype.accumulator) for operand in operands]
    inputs, output = parse(subscripts, [array.ndim for array in arrays])
    terms = list(map(_diagonal, arrays, inputs))
    lengths = _lengths(terms)
    while len(terms) > 1:
        pair = min(combinations(range(len(terms)), 2), key=lambda pair: _cost(terms, pair, output, lengths))
        product = _product(terms[pair[0]], terms[pair[1]], _needed(terms, pair, output), lengths)
        terms = [*(term for at, term in enumerate(terms) if at not in pair), product]
    return astype(terms[0].keeping(output).grouped(*([label] for label in output)), dtype)


_traced_einsum = at_once(_einsum, ("subscripts", "dtype"))


def _diagonal(array: Array, labels: Labels) -> _Term:
    """Axes with one label merge. Those of length 1 go, which is all that broadcasting them takes."""
    lengths: dict[str, int] = {}
    strides = dict.fromkeys(labels, 0)
    for label, length, stride in zip(labels, array.shape, array.layout.strides, strict=True):
        if lengths.setdefault(label, length) != length:
            raise ShapeError(f"the axes {label!r} of an operand of shape {array.shape} differ, so it has no diagonal")
        strides[label] += stride
    kept = tuple(label for label in lengths if not is_one(lengths[label]))
    layout = strided([lengths[label] for label in kept], [strides[label] for label in kept], array.layout.offset)
    return _Term(array.viewed(layout), kept)


def _lengths(terms: Sequence[_Term]) -> dict[str, int]:
    lengths: dict[str, int] = {}
    for array, labels in terms:
        for label, length in zip(labels, array.shape, strict=True):
            if lengths.setdefault(label, length) != length:
                name = label.rstrip("0123456789")
                raise ShapeError(f"the subscript {name!r} stands for the lengths {lengths[label]} and {length}")
    return lengths


def _needed(terms: Sequence[_Term], pair: tuple[int, int], output: Labels) -> set[str]:
    """The labels that outlive the product of the pair."""
    return set(output).union(*(term.labels for at, term in enumerate(terms) if at not in pair))


def _cost(terms: Sequence[_Term], pair: tuple[int, int], output: Labels, lengths: dict[str, int]) -> tuple[int, ...]:
    """The greedy order: outer products last, and first the pair that shrinks the most, then the one of least work."""
    a, b = (terms[at] for at in pair)
    labels = {*a.labels, *b.labels}
    size = prod(lengths[label] for label in labels & _needed(terms, pair, output))
    is_outer = set(a.labels).isdisjoint(b.labels)
    return is_outer, size - a.array.size - b.array.size, prod(lengths[label] for label in labels)


def _product(a: _Term, b: _Term, needed: set[str], lengths: dict[str, int]) -> _Term:
    a, b = a.keeping(needed.union(b.labels)), b.keeping(needed.union(a.labels))
    batch = [label for label in a.labels if label in b.labels and label in needed]
    summed = [label for label in a.labels if label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    labels = (*batch, *rows, *columns)
    product = stacked_product(a.grouped(batch, rows, summed), b.grouped(batch, summed, columns))
    return _Term(product.reshape([lengths[label] for label in labels]), labels)
