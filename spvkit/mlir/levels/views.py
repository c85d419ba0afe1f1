"""Tensors, vectors and memrefs. Each is a view of a store, or a formula of its indices."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from math import inf, prod
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from spvkit.base.dtypes import DType
from spvkit.base.errors import CompileError, ShapeError
from spvkit.mlir.ir import Refusal
from spvkit.mlir.levels.indices import Index, flattened, highest, product
from spvkit.tensor.shapes import int32_size

if TYPE_CHECKING:
    from spvkit.mlir.levels.level import Level

Sizes: TypeAlias = tuple[Index, ...]


class NotStatic(CompileError):
    """Something must be known when compiling. It may be, if a loop is unrolled or an argument compiled in."""


class Choice(NamedTuple):
    condition: Any
    memrefs: tuple[View, View]
    """The one if it holds, and the one if it does not."""


@dataclass(eq=False)
class Store:
    dtype: DType
    array: Any = None
    """The traced array that has its elements, in row-major order. None if it lives within one kernel."""
    name: str = "temporary"
    is_memref: bool = False
    """A memref stays the same value when it is written. The store of a tensor belongs to that tensor."""
    is_constant: bool = False
    has_layout: bool = False
    """Whether the program believes its elements to be somewhere else; see `Type.has_layout`."""
    choice: Choice | None = None
    """Set if it has no elements of its own, but stands for one of two memrefs."""
    known: Any = None
    """Its elements, if they are a constant or a list of scalars. A reshape may take its sizes from these."""


@dataclass(frozen=True)
class View:
    store: Store
    frame: tuple[int, ...]
    """The shape in which the store is seen."""
    shape: Sizes
    origin: Sizes
    """Where in the frame its first element is."""
    axes: tuple[tuple[int, Index], ...]
    """For each of its axes, the frame's axis along which that moves, and by how much."""
    born: int | None = field(default=None, compare=False)
    """For a tensor that a kernel may overwrite in place: when it got its value."""
    within: tuple[View, ...] = field(default=(), compare=False)
    """The views of which it is a slice."""

    @property
    def dtype(self) -> DType:
        return self.store.dtype

    @property
    def entire(self) -> View:
        return whole(self.store, self.frame)

    @property
    def indices(self) -> list[Index]:
        return [*self.shape, *self.origin, *(step for _, step in self.axes)]

    @property
    def strides(self) -> Sizes:
        return tuple(step * prod(self.frame[axis + 1 :]) for axis, step in self.axes)

    @property
    def start(self) -> Index:
        return flattened(self.origin, self.frame)

    def place(self, indices: Sequence[Index]) -> list[Index]:
        if len(indices) != len(self.shape):
            raise Refusal(f"has {len(indices)} indices for {len(self.shape)} axes")
        coordinates = list(self.origin)
        for index, (axis, step) in zip(indices, self.axes, strict=True):
            coordinates[axis] += index * step
        return coordinates

    def sliced(self, offsets: Sizes, sizes: Sizes, strides: Sizes) -> View:
        axes = tuple((axis, step * stride) for (axis, step), stride in zip(self.axes, strides, strict=True))
        origin = tuple(self.place(offsets))
        return replace(self, shape=tuple(sizes), origin=origin, axes=axes, within=(*self.within, self))

    def picked(self, axes: Sequence[int]) -> View:
        """With these axes, in this order. The others stay at 0."""
        return replace(self, shape=tuple(self.shape[a] for a in axes), axes=tuple(self.axes[a] for a in axes))

    def strided(self, start: Index, shape: Sizes, strides: Sizes) -> View:
        """Another view of the whole store."""
        axes = tuple((0, stride) for stride in strides)
        return replace(self, frame=(prod(self.frame),), shape=tuple(shape), origin=(start,), axes=axes)

    def reshaped(self, shape: Sizes, groups: Sequence[Sequence[int]]) -> View | None:
        """Each group of its axes becomes one, or each of its axes becomes a group. None if no view can."""
        if self == self.entire and is_static(shape):
            return replace(whole(self.store, shape), born=self.born, within=self.within)
        if not self.shape or not shape:
            view = self.strided(self.start, (), ()) if not self.frame else self
            return replace(view, shape=shape, axes=((0, 1),) * len(shape))
        if len(shape) > len(self.shape):
            pairs = zip(groups, self.axes, strict=True)
            axes = [
                (axis, step * product(shape[a + 1 : group[-1] + 1])) for group, (axis, step) in pairs for a in group
            ]
            return replace(self, shape=shape, axes=tuple(axes))
        groups = [[axis for axis in group if self.shape[axis] != 1] or [group[-1]] for group in groups]
        if all(len(group) == 1 for group in groups):
            return self.picked([group[0] for group in groups])
        strides = self.strides
        pairs_of_axes = [pair for group in groups for pair in pairwise(group)]
        if any(strides[outer] != strides[inner] * self.shape[inner] for outer, inner in pairs_of_axes):
            return None
        return self.strided(self.start, shape, tuple(strides[group[-1]] for group in groups))


@dataclass(frozen=True, eq=False)
class Formula:
    """A tensor or vector that needs no memory, such as a splat."""

    shape: Sizes
    dtype: DType
    element: Callable[[Level, Sequence[Index]], Any]
    level: Level
    """That of the scalars which it uses."""
    is_uniform: bool = False
    is_undefined: bool = False


Shaped: TypeAlias = View | Formula


def is_scalar(value: Any) -> bool:
    return value is not None and not isinstance(value, View | Formula)


def is_memref(value: Any) -> bool:
    return isinstance(value, View) and value.store.is_memref


def whole(store: Store, shape: Sequence[Index]) -> View:
    """The frame has room for the most that the sizes can be."""
    return View(store, room_for(shape), tuple(shape), (0,) * len(shape), tuple((a, 1) for a in range(len(shape))))


def chosen(condition: Any, first: View, second: View) -> View:
    if first.shape != second.shape:
        raise Refusal("chooses at run time between memrefs of different shapes", NotStatic)
    store = Store(first.dtype, is_memref=True, has_layout=True, choice=Choice(condition, (first, second)))
    return whole(store, first.shape)


def writable(view: View) -> View:
    if view.store.is_constant:
        raise Refusal(f"writes to {view.store.name}, which is constant or read-only")
    if view.store.choice:
        raise Refusal("needs a memref that is not chosen at run time")
    return view


def room_for(shape: Sequence[Index]) -> tuple[int, ...]:
    most = [highest(size) for size in shape]
    if inf in most:
        raise Refusal("needs a size that is known only on the device, and has no bound", NotStatic)
    if any(isinstance(size, int) and size < 0 for size in shape):
        raise Refusal(f"has the negative size {min(most)}", ShapeError)
    return int32_size(tuple(max(size if isinstance(size, int) else int(size), 0) for size in most))


def is_static(indices: Sequence[Index]) -> bool:
    return all(isinstance(index, int) for index in indices)


def static(indices: Sequence[Index]) -> tuple[int, ...]:
    if not is_static(indices):
        raise Refusal("needs sizes that follow from the shapes of the arguments, and not from their data", NotStatic)
    return tuple(index for index in indices if isinstance(index, int))


def require_same(first: Sequence[Index | None], second: Sequence[Index | None]) -> None:
    """Sizes that are not known are taken on trust."""
    pairs = zip(first, second, strict=False)
    if len(first) != len(second) or any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs):
        a, b = (f"({', '.join('?' if size is None else str(size) for size in shape)})" for shape in (first, second))
        raise Refusal(f"needs equal shapes, not {a} and {b}", ShapeError)
