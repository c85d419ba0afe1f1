"""Erosion and dilation of binary and grey images, and what is made of them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.numpy.gathering import gather
from spvkit.api.numpy.scattering import scatter
from spvkit.base.errors import ArgumentError, ShapeError
from spvkit.ndimage.components import generate_binary_structure, roots_of
from spvkit.ndimage.definition import coefficients, per_axis, require_real, with_operands
from spvkit.ndimage.neighbourhoods import along, converted, flipped, mirrored, output_type, over_all_axes
from spvkit.ndimage.ranks import extreme, extreme_in
from spvkit.tensor.shapes import as_axes, as_integer

_MOST_UNROLLED = 16
_FAR = 1 << 30


def _element(x: Array, structure: Any, origin: Any, axes: Any) -> tuple[Any, list[Any]]:
    require_real(x)
    if structure is None:
        structure = generate_binary_structure(len(as_axes(axes, x.ndim)), 1)
    return over_all_axes(coefficients(structure, "the structure") != 0, origin, axes, x.ndim, "the structure")


def _binary(
    combine: str, x: Array, structure: Any, iterations: Any, mask: Array | None, border: Any, origin: Any, axes: Any
) -> Array:
    """An erosion takes minima, and a dilation maxima over the flipped structure."""
    (element, origins), count = _element(x, structure, origin, axes), as_integer(iterations, "iterations")
    if combine == "maximum":
        element, origins = flipped(element), mirrored(element.shape, origins)
    if mask is not None and mask.shape != x.shape:
        raise ShapeError(f"the mask has the shape {mask.shape}, but the input has {x.shape}")

    def step(old: Array) -> Array:
        new = extreme_in(combine, old, element, origins, "constant", border)
        return new if mask is None else sk.where(mask != 0, new, old)

    def counted(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        new, done = step(state[0]), state[1] + 1
        return new, done, sk.any(new != state[0]) & (done != count)

    x = x != 0
    if not 1 <= count <= _MOST_UNROLLED:
        return sk.asarray(sk.while_loop(lambda state: state[2], counted, (x, sk.zeros((), sk.int32), True))[0])
    for _ in range(count):
        x = step(x)
    return x


def _as_output(x: Array, output: Any) -> Array:
    return sk.astype(x, output_type(x, output))


@with_operands("input", "mask")
def binary_erosion(
    input: Any,
    structure: Any = None,
    iterations: int = 1,
    mask: Any = None,
    output: Any = None,
    border_value: Any = 0,
    origin: Any = 0,
    brute_force: bool = False,
    *,
    axes: Any = None,
) -> Array:
    """True where the structure fits the nonzero elements. With `iterations` below 1, until nothing changes."""
    return _as_output(_binary("minimum", input, structure, iterations, mask, border_value, origin, axes), output)


@with_operands("input", "mask")
def binary_dilation(
    input: Any,
    structure: Any = None,
    iterations: int = 1,
    mask: Any = None,
    output: Any = None,
    border_value: Any = 0,
    origin: Any = 0,
    brute_force: bool = False,
    *,
    axes: Any = None,
) -> Array:
    """The union of the structure placed at each nonzero element. Only what `mask` allows may change."""
    return _as_output(_binary("maximum", input, structure, iterations, mask, border_value, origin, axes), output)


@with_operands("input", "mask")
def binary_opening(
    input: Any,
    structure: Any = None,
    iterations: int = 1,
    output: Any = None,
    origin: Any = 0,
    mask: Any = None,
    border_value: Any = 0,
    brute_force: bool = False,
    *,
    axes: Any = None,
) -> Array:
    """The dilation of the erosion."""
    settings = structure, iterations, mask, border_value, origin, axes
    return _as_output(_binary("maximum", _binary("minimum", input, *settings), *settings), output)


@with_operands("input", "mask")
def binary_closing(
    input: Any,
    structure: Any = None,
    iterations: int = 1,
    output: Any = None,
    origin: Any = 0,
    mask: Any = None,
    border_value: Any = 0,
    brute_force: bool = False,
    *,
    axes: Any = None,
) -> Array:
    """The erosion of the dilation."""
    settings = structure, iterations, mask, border_value, origin, axes
    return _as_output(_binary("minimum", _binary("maximum", input, *settings), *settings), output)


@with_operands("input")
def binary_hit_or_miss(
    input: Any,
    structure1: Any = None,
    structure2: Any = None,
    output: Any = None,
    origin1: Any = 0,
    origin2: Any = None,
    *,
    axes: Any = None,
) -> Array:
    """True where the first structure fits the nonzero elements, and the second the zeros."""
    hit, origins = _element(input, structure1, origin1, axes)
    miss = (~hit, origins) if structure2 is None else _element(input, structure2, origin1, axes)
    if origin2 is not None:
        miss = miss[0], _element(input, None, origin2, axes)[1]
    fits = extreme_in("minimum", input != 0, hit, origins, "constant", False)
    return _as_output(fits & extreme_in("minimum", input == 0, *miss, "constant", True), output)


@with_operands("input", "mask")
def binary_propagation(
    input: Any,
    structure: Any = None,
    mask: Any = None,
    output: Any = None,
    border_value: Any = 0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    """Dilates within the mask until nothing changes."""
    element, origins = _element(input, structure, origin, axes)
    is_graph = isinstance(element, np.ndarray) and set(element.shape) <= {1, 3} and not any(origins)
    if not (is_graph and (element == flipped(element)).all() and element.flat[element.size // 2] and input.size):
        return _as_output(_binary("maximum", input, structure, -1, mask, border_value, origin, axes), output)
    # Whole components are reached at once, however long the way through them is.
    is_open = sk.ones(input.shape, sk.bool) if mask is None else mask != 0
    seeds = _binary("maximum", input, structure, 1, mask, border_value, origin, axes).reshape(-1)
    roots = roots_of(is_open, element)
    is_reached = scatter(sk.zeros(input.size, sk.int32), (sk.where(seeds, roots, -1),), 1)
    return _as_output(gather(is_reached, roots).reshape(input.shape) != 0, output)


@with_operands("input")
def binary_fill_holes(
    input: Any, structure: Any = None, output: Any = None, origin: Any = 0, *, axes: Any = None
) -> Array:
    """True but for the zeros that are connected to the border."""
    outside = binary_propagation(sk.zeros(input.shape, sk.bool), structure, input == 0, None, 1, origin, axes=axes)
    return _as_output(~outside, output)


@with_operands("input")
def distance_transform_edt(input: Any, sampling: Any = None) -> Array:
    """Each element's Euclidean distance from the nearest zero, in float64. `sampling` is the spacing along each axis.

    The squares are eroded by a parabola, one difference of it at a time, so the work grows with the greatest distance.
    """
    x = sk.atleast_1d(input)
    is_whole = sampling is None and sum(length**2 for length in x.shape) < _FAR
    dtype, far = (sk.int32, _FAR) if is_whole else (sk.float64, sk.inf)
    squares = sk.where(x != 0, sk.full((), far, dtype), 0)

    def eroded(axis: int, unit: float, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        old, odd, _ = state
        nearest = extreme_in(
            "minimum", old, np.reshape([True, False, True], along(axis, x.ndim, 3, 1)), [0] * x.ndim, "nearest", 0
        )
        new = sk.minimum(old, nearest + odd * unit)
        return new, odd + 2, sk.any(new != old)

    for axis, spacing in enumerate(per_axis(1 if sampling is None else sampling, x.ndim, "sampling")):
        step = partial(eroded, axis, 1 if is_whole else float(spacing) ** 2)
        squares = sk.while_loop(lambda state: state[2], step, (squares, sk.ones((), dtype), True))[0]
    return sk.where(squares == far, sk.inf, sk.sqrt(sk.astype(squares, sk.float64)))


def iterate_structure(structure: Any, iterations: int, origin: Any = None) -> Any:
    """A NumPy array: the structure dilated with itself, so that one step does the work of so many."""
    element = grown = np.asarray(structure) != 0
    for _ in range(as_integer(iterations, "iterations") - 1):
        ends = np.argwhere(grown)[:, None] + np.argwhere(element)
        grown = np.zeros(np.add(grown.shape, element.shape) - 1, bool)
        grown[tuple(ends.T)] = True
    if origin is None or iterations < 2:
        return grown
    return grown, [iterations * each for each in per_axis(origin, element.ndim, "origin")]


_Step = Callable[[Array, Any], Array]
"""An erosion or a dilation, of an image and to a type."""


def _grey(name: str, doc: str, body: Callable[[Array, _Step, _Step, Any], Array]) -> Callable[..., Array]:
    """These all have one list of parameters."""

    def function(
        input: Any,
        size: Any = None,
        footprint: Any = None,
        structure: Any = None,
        output: Any = None,
        mode: Any = "reflect",
        cval: Any = 0.0,
        origin: Any = 0,
        *,
        axes: Any = None,
    ) -> Array:
        if size is None and footprint is None and structure is None:
            raise ArgumentError(f"{name} needs a size, a footprint or a structure")
        mask = None if footprint is None else coefficients(footprint, "the footprint")
        heights = None if structure is None else coefficients(structure, "the structure") * 1.0
        shape = next((each.shape for each in (mask, heights) if each is not None), size)
        count = len(as_axes(axes, input.ndim))

        def erode(x: Array, dtype: Any) -> Array:
            return extreme(
                "minimum", x, size, mask, None if heights is None else -heights, dtype, mode, cval, origin, axes
            )

        def dilate(x: Array, dtype: Any) -> Array:
            origins = mirrored(per_axis(shape, count, "size"), per_axis(origin, count, "origin"))
            turned = (None if each is None else flipped(each) for each in (mask, heights))
            return extreme("maximum", x, size, next(turned), next(turned), dtype, mode, cval, origins, axes)

        return converted(body(input, erode, dilate, output), output_type(input, output))

    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return with_operands("input")(function)


def _difference(a: Array, b: Array) -> Array:
    return a ^ b if a.dtype.is_bool and b.dtype.is_bool else a - b


grey_erosion = _grey(
    "grey_erosion", "The minimum over the footprint, less the structure.", lambda x, erode, dilate, to: erode(x, to)
)
grey_dilation = _grey(
    "grey_dilation",
    "The maximum over the flipped footprint, plus the structure.",
    lambda x, erode, dilate, to: dilate(x, to),
)
grey_opening = _grey(
    "grey_opening", "The dilation of the erosion.", lambda x, erode, dilate, to: dilate(erode(x, None), to)
)
grey_closing = _grey(
    "grey_closing", "The erosion of the dilation.", lambda x, erode, dilate, to: erode(dilate(x, None), to)
)
morphological_gradient = _grey(
    "morphological_gradient",
    "The dilation less the erosion.",
    lambda x, erode, dilate, to: _difference(dilate(x, None), erode(x, to)),
)
morphological_laplace = _grey(
    "morphological_laplace",
    "The dilation plus the erosion, less twice the input.",
    lambda x, erode, dilate, to: dilate(x, None) + erode(x, to) - x - x,
)
white_tophat = _grey(
    "white_tophat",
    "The input less its opening.",
    lambda x, erode, dilate, to: _difference(x, dilate(erode(x, None), to)),
)
black_tophat = _grey(
    "black_tophat",
    "The closing less the input.",
    lambda x, erode, dilate, to: _difference(erode(dilate(x, None), to), x),
)
