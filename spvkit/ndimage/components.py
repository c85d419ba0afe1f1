"""Connected components, by hooking trees onto their least neighbour and shortening their paths."""

from __future__ import annotations

from typing import Any

import numpy as np

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.numpy.checks import require
from spvkit.api.numpy.gathering import gather
from spvkit.api.numpy.ranges import iota
from spvkit.api.numpy.scattering import scatter
from spvkit.base.errors import BadValueError, ShapeError
from spvkit.ndimage.definition import coefficients, require_real, stored, with_operands
from spvkit.ndimage.neighbourhoods import flipped, output_type
from spvkit.ndimage.ranks import extreme_in
from spvkit.tensor.shapes import as_integer
from spvkit.tensor.trace import active_trace

_JUMPS = 8
"""The steps towards the root in one pass."""


def generate_binary_structure(rank: int, connectivity: int) -> Any:
    """A NumPy array of 3 along each axis: the neighbours that differ along at most `connectivity` axes."""
    steps = np.abs(np.indices((3,) * max(as_integer(rank, "rank"), 0)) - 1).sum(0)
    return np.asarray(steps <= max(connectivity, 1))


def roots_of(is_set: Array, structure: Any) -> Array:
    """For each element, flattened, the position of the first in its component. The background's is its own."""
    size, places = is_set.size, iota(is_set.size)

    def shortened(parents: Array) -> tuple[Array, Array]:
        far = near = parents
        for _ in range(_JUMPS - 1):
            near, far = far, gather(parents, far)
        return far, sk.any(far != near)

    def hooked(roots: Array) -> tuple[Array, Array]:
        visible = sk.where(is_set, roots.reshape(is_set.shape), size)
        least = extreme_in("minimum", visible, structure, [0] * is_set.ndim, "constant", size).reshape(-1)
        is_hooked = is_set.reshape(-1) & (least < roots)
        parents = scatter(roots, (sk.where(is_hooked, roots, -1),), least, "minimum")
        return _until_settled(shortened, parents), sk.any(is_hooked)

    return _until_settled(hooked, places)


def _until_settled(step: Any, first: Array) -> Array:
    """`step` gives the next array, and whether another step may change it."""
    last: Array = sk.while_loop(lambda state: state[1], lambda state: step(state[0]), (first, True))[0]
    return last


@with_operands("input")
def _labels(input: Array, structure: Any) -> tuple[Array, Array]:
    require_real(input)
    links = generate_binary_structure(input.ndim, 1) if structure is None else coefficients(structure, "structure") != 0
    if links.shape != (3,) * input.ndim:
        raise ShapeError(f"the structure must have the shape {(3,) * input.ndim}, not {links.shape}")
    require((links == flipped(links)).all(), "the structure must be symmetric about its centre")
    is_set = input != 0
    if not (input.size and input.ndim):
        return sk.astype(is_set, sk.int32), sk.sum(is_set, dtype=sk.int32)
    roots = roots_of(is_set, links)
    numbers = sk.cumulative_sum(is_set.reshape(-1) & (roots == iota(input.size)), dtype=sk.int32)
    return sk.where(is_set, gather(numbers, roots).reshape(input.shape), 0), numbers[-1]


def label(input: Any, structure: Any = None, output: Any = None) -> Any:
    """Numbers the connected regions of nonzero elements from 1, in the order of their first elements.

    Gives the labels and their count, or only the count if `output` is an array. Under jit the count is an array.
    """
    labels, total = _labels(input, structure)
    count, is_filled = total if active_trace() else int(total), isinstance(output, Array | np.ndarray)
    dtype = output_type(labels, output.dtype if is_filled else output)
    if dtype.is_integer and dtype.greatest < labels.size:
        require(count <= dtype.greatest, f"there are more regions than {dtype} can number")
    elif dtype.is_bool:
        raise BadValueError("bool cannot number regions; give an integer type as output")
    labels = stored(sk.astype(labels, dtype, copy=False), output, "label")
    return count if is_filled else (labels, count)
