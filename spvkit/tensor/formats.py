"""Sparse formats, as data. The model is that of MLIR's sparse_tensor dialect.

A tensor is a tree with one layer for each level, and a value at each position of the last. A level gives the
positions under a parent position `p`, and a coordinate for each:

    dense       p * size ... (p + 1) * size - 1           counted from 0
    compressed  positions[p] ... positions[p + 1] - 1     stored
    singleton   p                                         stored
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from spvkit.base.errors import ArgumentError, BadValueError, ShapeError
from spvkit.ir.types import Shape
from spvkit.tensor.shapes import MAX_INDEX, as_integers

DENSE, COMPRESSED, SINGLETON = "dense", "compressed", "singleton"
ARRAYS = {DENSE: (), COMPRESSED: ("positions", "coordinates"), SINGLETON: ("coordinates",)}
"""What each kind of level stores, in the order in which `pack` takes it."""
MAX_LEVELS = 16


class Level(NamedTuple):
    """A level of a tensor whose shape is known. Its coordinate is `index[axis] // step % size`."""

    kind: str
    axis: int
    step: int
    size: int


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Format:
    """`order` has each level's axis. An axis named twice is cut into `blocks[axis]`: first the block, then within."""

    levels: tuple[str, ...]
    order: tuple[int, ...]
    blocks: tuple[int, ...]

    def __init__(self, levels: Sequence[str], order: Any = None, blocks: Any = None) -> None:
        kinds = _checked_kinds(levels)
        axes = as_integers(range(len(kinds)) if order is None else order, "an axis in a format's order")
        rank = len(set(axes))
        if len(axes) != len(kinds) or set(axes) != set(range(rank)) or max(map(axes.count, axes)) > 2:
            raise BadValueError(
                f"a format's order needs an axis for each of its {len(kinds)} levels, naming every axis from 0 "
                f"once or twice; it is {axes}"
            )
        sizes = (1,) * rank if blocks is None else as_integers(blocks, "a block size")
        if len(sizes) != rank or min(sizes) < 1:
            raise BadValueError(f"a format of {rank} axes needs {rank} block sizes of at least 1, not {sizes}")
        for axis, size in enumerate(sizes):
            if size > 1 and axes.count(axis) == 1:
                raise BadValueError(f"axis {axis} has blocks of {size}, so the format's order must name it twice")
        for name, value in (("levels", kinds), ("order", axes), ("blocks", sizes)):
            object.__setattr__(self, name, value)

    @property
    def rank(self) -> int:
        return len(self.blocks)

    @property
    def arrays(self) -> list[tuple[int, str]]:
        """The level and the role of each array that it stores."""
        return [(level, role) for level, kind in enumerate(self.levels) for role in ARRAYS[kind]]

    @cached_property
    def name(self) -> str | None:
        named = (name for name in NAMES if name != "bsr" or self.rank == 2)
        return next((name for name in named if _named(name, self.rank, self.blocks) == self), None)

    def over(self, shape: Shape) -> tuple[Level, ...]:
        if len(shape) != self.rank:
            raise ShapeError(f"the format {self} has {self.rank} axes, but the shape is {shape}")
        if not all(0 <= length <= MAX_INDEX for length in shape):
            raise ShapeError(f"a sparse tensor's axes have lengths from 0 to {MAX_INDEX:,}; the shape is {shape}")
        if any(length % block for length, block in zip(shape, self.blocks, strict=True)):
            raise ShapeError(f"the shape {shape} is not a whole number of blocks of {self.blocks}")
        levels = []
        for at, (kind, axis) in enumerate(zip(self.levels, self.order, strict=True)):
            block = self.blocks[axis]
            step, size = (1, block) if axis in self.order[:at] else (block, shape[axis] // block)
            levels.append(Level(kind, axis, step, size))
        return tuple(levels)

    def permuted(self, axes: Sequence[int]) -> Format:
        """The format in which the same arrays hold the tensor with its axes in this order."""
        return Format(self.levels, [axes.index(axis) for axis in self.order], [self.blocks[axis] for axis in axes])

    @property
    def text(self) -> str:
        """As the IR's types have it, such as `d0: dense, d1: compressed`."""

        def index(at: int, axis: int) -> str:
            if self.order.count(axis) == 1:
                return f"d{axis}"
            return f"d{axis} {'%' if axis in self.order[:at] else '//'} {self.blocks[axis]}"

        return ", ".join(f"{index(at, self.order[at])}: {kind}" for at, kind in enumerate(self.levels))

    def __eq__(self, other: object) -> bool:
        """A format also equals its name."""
        if isinstance(other, Format):
            return (self.levels, self.order, self.blocks) == (other.levels, other.order, other.blocks)
        return isinstance(other, str) and other == self.name

    def __hash__(self) -> int:
        return hash(self.name or (self.levels, self.order, self.blocks))

    def __str__(self) -> str:
        name = self.name
        return f"bsr{self.blocks}" if name == "bsr" else name or f"({self.text})"

    def __repr__(self) -> str:
        return f"Format({self.levels}, order={self.order}, blocks={self.blocks})"


def _checked_kinds(levels: Any) -> tuple[str, ...]:
    if not isinstance(levels, tuple | list):
        raise ArgumentError(f"a format's levels are a list such as ['dense', 'compressed'], not {levels!r}")
    if not 1 <= len(levels) <= MAX_LEVELS:
        raise BadValueError(f"a format has 1 to {MAX_LEVELS} levels, not {len(levels)}")
    for at, kind in enumerate(levels):
        if not isinstance(kind, str) or kind not in ARRAYS:
            raise BadValueError(f"level {at} is {kind!r}; a level is {', '.join(ARRAYS)}")
        if kind == SINGLETON and (not at or levels[at - 1] == DENSE):
            raise BadValueError(f"level {at} is a singleton, which must follow a compressed level or another singleton")
    return tuple(levels)


NAMES = ("csr", "csc", "coo", "dcsr", "dcsc", "bsr", "csf")


def _named(name: str, rank: int, blocks: Any) -> Format:
    match name:
        case "csr" | "csc":
            return Format((DENSE, COMPRESSED), (0, 1) if name == "csr" else (1, 0))
        case "dcsr" | "dcsc":
            return Format((COMPRESSED, COMPRESSED), (0, 1) if name == "dcsr" else (1, 0))
        case "bsr":
            return Format((DENSE, COMPRESSED, DENSE, DENSE), (0, 1, 0, 1), blocks)
        case "coo":
            return Format((COMPRESSED,) + (SINGLETON,) * (rank - 1))
        case "csf":
            return Format((COMPRESSED,) * rank)
    raise BadValueError(f"there is no sparse format named {name!r}; the names are {', '.join(NAMES)}")


def as_format(spelling: Any, shape: Shape, blocks: Any = None) -> Format:
    """From a Format, a list of levels or a name. `blocks` is for "bsr", which otherwise has 2 where 2 divides."""
    if not shape:
        raise ShapeError("a sparse tensor needs at least one axis")
    if isinstance(spelling, str):
        own = [2 - length % 2 for length in (*shape, 1)[:2]] if blocks is None else blocks
        format = _named(spelling, len(shape), own)
    elif isinstance(spelling, Format | tuple | list):
        format = spelling if isinstance(spelling, Format) else Format(spelling)
    else:
        raise ArgumentError(f"a format is a name, a list of levels or a Format, not {type(spelling).__name__}")
    if blocks is not None and format.blocks != as_integers(blocks, "a block size"):
        raise BadValueError(f"the format {format} does not have blocks of {blocks}")
    format.over(shape)
    return format


def groups(levels: Sequence[Level]) -> list[range]:
    """The levels that share positions: each dense or compressed one, with the singletons that follow it."""
    firsts = [at for at, level in enumerate(levels) if level.kind != SINGLETON]
    return list(map(range, firsts, [*firsts[1:], len(levels)]))
