"""NumPy's rules for an index that has integer arrays or masks in it."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.numpy.checks import bounds_text, in_bounds
from spvkit.api.numpy.definition import fused
from spvkit.api.numpy.ranges import positions_among
from spvkit.base.dtypes import BY_NAME, float32
from spvkit.base.errors import IndexingError, ShapeError
from spvkit.ir.lengths import is_zero, nonempty
from spvkit.ir.types import Shape
from spvkit.tensor.shapes import as_integer, broadcast_shapes, checked_size, index_type, indexed
from spvkit.tensor.trace import active_trace, require_eager


class Selection(NamedTuple):
    view: Array
    """What the slices selection_of, with the axes that arrays index moved to the front."""
    indices: tuple[Any, ...]
    """For those axes. They have been checked, and may be negative."""
    position: int
    """Where in the result the axes of the indices stand."""


def parts_of(key: Any) -> list[Any]:
    """Sequences and truth values become NumPy arrays."""
    parts = list(key) if isinstance(key, tuple) else [key]
    for at, part in enumerate(parts):
        if isinstance(part, list | tuple | range) and any(isinstance(item, Array) for item in part):
            parts[at] = sk.stack(part)
        elif isinstance(part, list | tuple | range | bool | np.bool_):
            try:
                host = np.asarray(part)
            except ValueError:
                raise IndexingError("a list that is an index must be rectangular") from None
            parts[at] = host if host.size else host.astype(np.int32)
    return parts


def is_mask(part: Any) -> bool:
    return isinstance(part, Array | np.ndarray) and part.dtype == "bool"


def is_advanced(part: Any) -> bool:
    """A device array of one integer counts as that integer, where it is known."""
    if not isinstance(part, Array | np.ndarray):
        return False
    return bool(part.ndim or not _holds_integers(part) or isinstance(part, np.ndarray) or active_trace())


def selection_of(x: Array, parts: list[Any]) -> Selection:
    """Beside an array, an integer counts as one too."""
    unnamed = x.ndim - sum(_axes_taken(part) for part in parts)
    chosen = [at for at, part in enumerate(parts) if not (part is None or part is ... or isinstance(part, slice))]
    basic = [
        piece
        for at, part in enumerate(parts)
        for piece in ((part,) if at not in chosen else (slice(None),) * _axes_taken(part) or (None,))
    ]
    view = x.viewed(indexed(x.layout, tuple(basic)))
    axes: list[int] = []
    indices: list[Any] = []
    own = seen = 0  # The next axis of x, and of the view.
    for at, part in enumerate(parts):
        taken = unnamed if part is ... else _axes_taken(part)
        shown = taken if part is ... else max(taken, 1)
        if at in chosen:
            axes += range(seen, seen + shown)
            indices += _positions(part, x, own) if is_mask(part) else [checked(part, x.shape[own], own)]
        own, seen = own + taken, seen + shown
    is_together = chosen[-1] - chosen[0] == len(chosen) - 1
    selection = Selection(sk.moveaxis(view, axes, range(len(axes))), tuple(indices), axes[0] if is_together else 0)
    result_shape(*selection)
    return selection


def around_mask(x: Array, parts: list[Any]) -> tuple[Array, int, int]:
    """For an index whose only array is a mask: what the rest selects, and the mask's first axis there and in `x`."""
    at = next(at for at, part in enumerate(parts) if is_mask(part))
    view = x.viewed(indexed(x.layout, (*parts[:at], *[slice(None)] * parts[at].ndim, *parts[at + 1 :])))
    skipped = (x.ndim - sum(map(_axes_taken, parts))) * any(part is ... for part in parts[:at])
    shown = sum(part is None or isinstance(part, slice) for part in parts[:at])
    return view, skipped + shown, skipped + sum(map(_axes_taken, parts[:at]))


def result_shape(view: Array, indices: tuple[Any, ...], position: int) -> Shape:
    rest, shapes = view.shape[len(indices) :], [index.shape for index in indices]
    try:
        common = broadcast_shapes(shapes)
    except ShapeError:
        raise IndexingError(f"indices of the shapes {' and '.join(map(str, shapes))} cannot be broadcast") from None
    return checked_size((*rest[:position], *common, *rest[position:]))


def index_per_axis(view: Array, indices: tuple[Array, ...], position: int) -> list[Array]:
    """An index for every axis of the view, shaped to broadcast to the result."""
    rest = view.shape[len(indices) :]
    after, rank = len(rest) - position, max(index.ndim for index in indices)
    trailing = [len(rest) - 1 - axis + rank * (axis < position) for axis in range(len(rest))]
    ranges = [positions_among(length).reshape(length, *[1] * ones) for length, ones in zip(rest, trailing, strict=True)]
    return [*(index.reshape((*index.shape, *[1] * after)) for index in indices), *ranges]


def checked(index: Any, length: int, axis: int) -> Any:
    """Under jit the device tests an array's values at each call."""
    if not isinstance(index, Array | np.ndarray):
        if not hasattr(index, "__index__"):
            raise IndexingError(f"an index cannot be a {type(index).__name__}")
        _require_inside(number := as_integer(index, "an index"), length, axis)
        return np.array(number, index_type(length))
    if not _holds_integers(index):
        raise IndexingError(f"an array that is an index must hold integers or truth values, not {index.dtype}")
    is_host, is_traced = isinstance(index, np.ndarray), active_trace()
    if (is_host or not is_traced) and index.size:
        for extreme in (index.min(), index.max()) if is_host else _extremes(index):
            _require_inside(int(extreme), length, axis)
    if is_traced and not is_zero(index.size):
        with nonempty(index.shape):
            _require_inside(0, length, axis)
        return in_bounds(index, length, axis)
    return index.astype(index_type(length)) if is_host else index


def require_fitting_mask(mask: Any, x: Array, axis: int) -> None:
    if mask.shape != (lengths := x.shape[axis : axis + mask.ndim]):
        raise IndexingError(f"a mask of shape {mask.shape} does not fit the lengths {lengths} from axis {axis}")


def _holds_integers(array: Any) -> bool:
    return (BY_NAME.get(array.dtype.name) or float32).is_integer


def _axes_taken(part: Any) -> int:
    return 0 if part is None or part is ... else part.ndim if is_mask(part) else 1


def _positions(mask: Any, x: Array, axis: int) -> tuple[Any, ...]:
    """A mask of rank 0 indexes a new axis of length 1."""
    if mask.size:
        require_fitting_mask(mask, x, axis)
    mask = mask if mask.ndim else mask[None]
    if isinstance(mask, np.ndarray):
        return tuple(positions.astype(index_type(mask.size)) for positions in np.nonzero(mask))
    require_eager("what a mask selects", "use sk.where")
    return sk.nonzero(mask)


def _require_inside(index: int, length: int, axis: int) -> None:
    if not -length <= index < length:
        raise IndexingError(bounds_text(axis).format(index, length))


@fused("index")
def _extremes(index: Any) -> tuple[Array, Array]:
    return sk.min(index), sk.max(index)
