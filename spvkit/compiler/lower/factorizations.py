"""The blocked schedules of Cholesky, LU, QR and triangular solves, right-looking as in LAPACK's `getrf`.

Each step factors one column of tiles, the panel, and updates the tiles to its right.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from spvkit.base.dtypes import float64, int32
from spvkit.compiler.lower.lowering import OpWork
from spvkit.compiler.lower.strided import HandKernel, Strided
from spvkit.compiler.natives import natives_of
from spvkit.compiler.options import Options
from spvkit.ir.core import constant
from spvkit.ir.types import Shape
from spvkit.kernels.factorizations.elimination import (
    EXPONENT,
    SINGULAR,
    factor_diagonal,
    factor_panel,
    multiply_pivots,
    solve_tiles,
    subtract_gram,
)
from spvkit.kernels.factorizations.reflections import is_tall, project, reflect_panel, weigh
from spvkit.kernels.factorizations.tiles import (
    is_worth_blocking,
    load_tiles,
    multiply_doubles,
    store_tiles,
    subtract_products,
    vector_of,
)
from spvkit.kernels.schedules import gpu, plain, software  # noqa: F401
from spvkit.kernels.schedules.heuristics import heuristics_for
from spvkit.kernels.schedules.registry import FAMILIES, Schedule, register, variants
from spvkit.kernels.schedules.work import Dispatch, Matmul, ceil_divide, largest_workgroup
from spvkit.tensor.primitives import SPLAT
from spvkit.tensor.shapes import indexed

_SOLVING_WORKGROUP = 32
_DOUBLES_WORKGROUP = 8
_BLOCKS = 32, 64, 16
_WORKGROUPS = 8, 16, 32, 64, 128, 256, 512
_TYPICAL_TILES = 1024
"""The matmul's schedule is chosen for this many, so that it is the same at every step."""


class Blocking(NamedTuple):
    block: int
    """The side of a tile."""
    workgroup: int
    """The invocations that factor a panel."""


class Tiles:
    """The launches of one factorization. The matrices of all its buffers are equally high, or one tile high."""

    def __init__(self, work: OpWork, blocking: Blocking) -> None:
        self.builder, self.family, (self.block, self.workgroup) = work.builder, work.family, blocking
        self.dtype, (self.count, rows, _) = work.operands[0].dtype, work.operands[0].shape
        self.high = self.across(rows)

    def across(self, length: int) -> int:
        return ceil_divide(length, self.block)

    def empty(self, high: int, wide: int) -> Buffer:
        return Buffer(self.builder.empty(self.dtype, (wide * self.count * high * self.block**2,)))

    def zeros(self, *shape: int) -> Buffer:
        """Of integers."""
        return Buffer(Strided.of(self.builder(SPLAT, constant(0, int32), shape=shape)))

    def launch(self, kernel: HandKernel, writes: list[Buffer], *others: Any, groups: tuple[int, int, int]) -> None:
        """A kernel takes the buffers that it writes, the others, and then the numbers of its `Geometry`."""
        if all(groups):
            given = [each.tensor if isinstance(each, Buffer) else each for each in (*writes, *others)]
            threads = groups[0] * kernel.workgroup_size, *groups[1:]
            made = self.builder.launch(kernel, *given, self.count, self.high, (self.block,), threads=threads)
            for buffer, tensor in zip(writes, made, strict=True):
                buffer.tensor = tensor

    def load(self, into: Buffer, source: Strided | None, first: int, wide: int, pads_with_identity: bool) -> Buffer:
        """Fills so many columns of tiles from `first` on."""
        kernel, groups = HandKernel(load_tiles), (self.high, wide, self.count)
        self.launch(kernel, [into], source, first, int(pads_with_identity), groups=groups)
        return into

    def loaded(self, source: Strided, pads_with_identity: bool = False) -> Buffer:
        wide = self.across(source.shape[2])
        return self.load(self.empty(self.high, wide), source, 0, wide, pads_with_identity)

    def stored(self, tiles: Buffer, shape: Shape, first: int = 0, form: str = "full") -> Strided:
        """`form` is "full", "upper" for that triangle, or "lower" for its transpose."""
        out, (_, rows, columns) = Buffer(self.builder.empty(self.dtype, shape)), shape
        groups = self.across(rows), self.across(columns), self.count
        self.launch(HandKernel(store_tiles), [out], tiles, first, form, groups=groups)
        return out.tensor

    def multiply(self, source: Callable[..., None], writes: Buffer, *others: Any, tiles: int, is_adjoint: bool) -> None:
        """Launches a kernel that calls `multiply_tiles`, with a batch for each of so many tiles of every matrix."""
        target, dtype, block = self.builder.target, self.dtype, self.block
        natives = natives_of(target, Options())
        if self.family == "software" and dtype is float64 and natives.has(dtype):
            family, dispatch = self.family, Dispatch(multiply_doubles, _DOUBLES_WORKGROUP, (1, 1, _TYPICAL_TILES), {})
        else:
            # Unrolled, 64-bit arithmetic takes a software driver many seconds to compile, and runs hardly faster.
            is_short = dtype.part.bits == 32 or (self.family == "gpu" and natives.has(dtype.part))
            family = self.family if is_short else "plain"
            work = Matmul(target, _TYPICAL_TILES, block, block, block, dtype, None, not is_adjoint, False, True, False)
            schedule, setting = next(variants("matmul", family, work))
            dispatch = schedule.apply(work, setting)
        across, down, batches = dispatch.groups
        assert batches == _TYPICAL_TILES
        kernel = HandKernel(source, dispatch.workgroup_size, by_address=family == "software")
        matmul = dispatch.function, tuple(dispatch.parameters.items())
        self.launch(kernel, [writes], *others, matmul, groups=(across, down, tiles * self.count))

    def subtract_products(self, a: Buffer, left: Buffer, panel: int, top: Buffer, rows: range, columns: range) -> None:
        """a[row, column] -= left[row, panel] @ top[column]."""
        numbers = panel, rows.start, len(rows), columns.start
        self.multiply(subtract_products, a, left, top, *numbers, tiles=len(rows) * len(columns), is_adjoint=False)


class Buffer:
    """A tensor that launches change in place."""

    def __init__(self, tensor: Strided) -> None:
        self.tensor = tensor


def _settings(work: OpWork) -> Iterator[Blocking]:
    (_, rows, columns), dtype, target = work.operands[0].shape, work.operands[0].dtype, work.builder.target
    device = heuristics_for(target).factoring

    def fits(block: int, workgroup: int) -> bool:
        lanes = block // vector_of(dtype)
        # Of one invocation in a panel, with a margin. A 64-bit quotient is itself a loop.
        iterations = 2 * (rows + block) * block * (lanes + (2 if dtype.part.bits == 32 else 16)) // workgroup
        return (
            lanes <= workgroup == largest_workgroup(target, workgroup)
            and max(block**2, 8 * workgroup) * dtype.itemsize <= target.max_shared_bytes
            and (not target.max_loop_iterations or 4 * iterations < 3 * target.max_loop_iterations)
            and block < min(rows, columns)
        )

    usual = device.large_block if min(rows, columns) >= device.least_for_large_block else _BLOCKS[0]
    workgroups = sorted(_WORKGROUPS, key=lambda size: abs(size - device.workgroup))
    for block in dict.fromkeys((usual, *_BLOCKS)):
        yield from [Blocking(block, size) for size in workgroups if fits(block, size)][:2]


def blocked(name: str, suits: Callable[[OpWork], bool] = lambda work: True) -> Callable[[Any], Any]:
    """Registers a function of the work and its `Tiles` as a schedule of the composite."""

    def matches(work: OpWork) -> bool:
        return suits(work) and any(_settings(work))

    def priority(work: OpWork) -> int:
        return 1 if is_worth_blocking(work.operands, work.builder.target) else -1

    def decorate(body: Callable[[OpWork, Tiles], list[Strided]]) -> Any:
        def apply(work: OpWork, blocking: Blocking) -> list[Strided]:
            return body(work, Tiles(work, blocking))

        register(Schedule("blocked", name, FAMILIES, _settings, apply, matches, priority))
        return body

    return decorate


@blocked("linalg.cholesky")
def _cholesky(work: OpWork, tiles: Tiles) -> list[Strided]:
    """Factors the transpose as Uᴴ U, so that the solves run down columns as LU's do. L is U's transpose."""
    (source,), high = work.operands, tiles.high
    a = tiles.loaded(Strided(source.base, source.layout.permuted((0, 2, 1))), pads_with_identity=True)
    left, top, failed = tiles.empty(high, 1), tiles.empty(1, high), tiles.zeros(tiles.count)
    for step in range(high):
        tiles.launch(HandKernel(factor_diagonal, tiles.block), [a, left, failed], step, groups=(tiles.count, 1, 1))
        _solve_row(tiles, a, top, left, 0, step, rest := range(step + 1, high), "lower")
        pairs = len(rest) * (len(rest) + 1) // 2
        tiles.multiply(subtract_gram, a, top, rest.start, tiles=pairs, is_adjoint=True)
    return [tiles.stored(a, source.shape, form="lower"), failed.tensor]


@blocked("linalg.solve_triangular")
def _solve_triangular(work: OpWork, tiles: Tiles) -> list[Strided]:
    a, b = work.operands
    triangle, x = tiles.loaded(a, pads_with_identity=True), tiles.loaded(b)
    _solve(tiles, triangle, x, range(tiles.across(b.shape[2])), work.attributes["is_lower"])
    return [tiles.stored(x, b.shape)]


@blocked("linalg.solve")
def _solve_square(work: OpWork, tiles: Tiles) -> list[Strided]:
    (a, b), high = work.operands, tiles.high
    sides = range(high, high + tiles.across(b.shape[2]))
    joined = tiles.load(tiles.empty(high, sides.stop), a, 0, high, pads_with_identity=True)
    record = _eliminate(tiles, tiles.load(joined, b, high, len(sides), pads_with_identity=False), sides.stop)
    _solve(tiles, Buffer(joined.tensor), joined, sides, is_lower=False)
    return [tiles.stored(joined, b.shape, first=high), _column(record, SINGULAR)]


@blocked("linalg.det")
def _determinants(work: OpWork, tiles: Tiles) -> list[Strided]:
    (source,) = work.operands
    record = _eliminate(tiles, a := tiles.loaded(source, pads_with_identity=True), tiles.high)
    operands = tiles.stored(a, source.shape), record, work.builder.empty(source.dtype, (tiles.count, 2))
    record, results = work.builder.launch(HandKernel(multiply_pivots), *operands, threads=(tiles.count, 1, 1))
    return [_column(results, 0), _column(results, 1), _column(record, EXPONENT)]


def _column(x: Strided, at: int) -> Strided:
    return Strided(x.base, indexed(x.layout, (slice(None), at)))


def _eliminate(tiles: Tiles, a: Buffer, wide: int) -> Strided:
    """Makes the square part on the left upper triangular, and gives the record that `solving.eliminate` does."""
    left, top = tiles.empty(tiles.high, 1), tiles.empty(1, wide)
    record, pivots = tiles.zeros(tiles.count, 4), Buffer(tiles.builder.empty(int32, (tiles.count, tiles.block)))
    for step in range(tiles.high):
        kernel, columns = HandKernel(factor_panel, tiles.workgroup), range(step + 1, wide)
        tiles.launch(kernel, [a, left, pivots, record], step, groups=(tiles.count, 1, 1))
        _solve_row(tiles, a, top, left, 0, step, columns, "unit lower", pivots)
        tiles.subtract_products(a, left, 0, top, range(step + 1, tiles.high), columns)
    return record.tensor


def _solve(tiles: Tiles, triangle: Buffer, x: Buffer, columns: range, is_lower: bool) -> None:
    top = tiles.empty(1, columns.stop)
    for step in range(tiles.high)[:: 1 if is_lower else -1]:
        _solve_row(tiles, x, top, triangle, step, step, columns, "lower" if is_lower else "upper")
        tiles.subtract_products(
            x, triangle, step, top, range(step + 1, tiles.high) if is_lower else range(step), columns
        )


def _solve_row(
    tiles: Tiles,
    x: Buffer,
    top: Buffer,
    left: Buffer,
    panel: int,
    step: int,
    columns: range,
    form: str,
    pivots: Buffer | None = None,
) -> None:
    """Replaces x[step, columns] by its solution with the triangle in left[step, panel], and copies that to `top`."""
    groups = ceil_divide(len(columns) * tiles.block // vector_of(tiles.dtype), _SOLVING_WORKGROUP), 1, tiles.count
    kernel = HandKernel(solve_tiles, _SOLVING_WORKGROUP)
    tiles.launch(kernel, [x, top], left, pivots, panel, step, columns.start, columns.stop, form, groups=groups)


@blocked("linalg.qr", lambda work: work.attributes["mode"] == "complete" or not is_tall(work.operands[0].shape))
def _qr(work: OpWork, tiles: Tiles) -> list[Strided]:
    (source,), mode, high = work.operands, work.attributes["mode"], tiles.high
    count, rows, columns = source.shape
    kept = rows if mode == "complete" else min(rows, columns)
    panels, wide, q_wide = map(tiles.across, (min(rows, columns), columns, kept))
    a, vectors, grams = tiles.loaded(source), tiles.empty(high, panels), tiles.empty(1, panels)
    shares, top = tiles.empty(high, max(wide, q_wide)), tiles.empty(1, max(wide, q_wide))

    def reflect(x: Buffer, step: int, columns: range, is_adjoint: bool) -> None:
        """Each tile gives its own share of Vᴴ x, which keeps sums short and a GPU busy."""
        below = range(step, high)
        tiles.multiply(
            project, shares, vectors, x, step, columns.start, tiles=len(below) * len(columns), is_adjoint=True
        )
        groups = len(columns), 1, tiles.count
        tiles.launch(HandKernel(weigh), [top], shares, grams, step, columns.start, int(is_adjoint), groups=groups)
        tiles.subtract_products(x, vectors, step, top, below, columns)

    for step in range(panels):
        tiles.launch(HandKernel(reflect_panel, tiles.workgroup), [a, vectors, grams], step, groups=(tiles.count, 1, 1))
        reflect(a, step, range(step + 1, wide), is_adjoint=True)
    r = tiles.stored(a, (count, kept, columns), form="upper")
    if mode == "r":
        return [r]
    q = tiles.load(tiles.empty(high, q_wide), None, 0, q_wide, pads_with_identity=True)
    for step in reversed(range(panels)):
        reflect(q, step, range(step, q_wide), is_adjoint=False)
    return [tiles.stored(q, (count, rows, kept)), r]
