"""Reads the subscripts of einsum, in either of NumPy's two forms."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from string import ascii_lowercase, ascii_uppercase
from typing import Any, TypeAlias

from spvkit.base.errors import ArgumentError, BadValueError, ShapeError
from spvkit.tensor.shapes import as_integer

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
