"""The kinds of work that a fused kernel can be, from which schedules choose, and the Dispatch that they answer with."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

from spvkit.base.dtypes import DType
from spvkit.base.target import Target
from spvkit.ir.memory_ops import WIDE
from spvkit.lang.helpers import Func

MAX_UNROLL = 32
"""The longest reduction that has no loop in a block."""


class Elementwise(NamedTuple):
    """Its hooks are `count`, `compute(i)` and `store(i, value)`."""

    target: Target
    family: str
    size: int
    is_general: bool
    """Whether one kernel serves all small sizes, so that the default setting must not depend on them."""
    is_static: bool
    itemsize: int
    """Of the widest type that it loads or stores."""


class Scan(NamedTuple):
    """Its hooks are `count`, `longest`, an `accumulators.Stage`, `start(row)` and `store(row, column, value)`."""

    target: Target
    rows: int
    length: int
    dtype: DType
    op: str
    is_general: bool
    is_aligned: bool
    """As in a Reduction."""
    is_strided: bool
    """Whether it is neighbouring rows, and not the steps along one, that are neighbours in memory."""


class Transpose(NamedTuple):
    """Elementwise work that reads down the columns of its results. Its hooks are `shape`, `compute` and `store`."""

    target: Target
    planes: int
    lines: int
    columns: int
    dtype: DType


class Reduction(NamedTuple):
    """Its one hook is `rows`, an `accumulators.Rows`."""

    target: Target
    family: str
    rows: int
    is_general: bool
    is_static: bool
    lengths: tuple[int, ...]
    """For each stage, the length of a row."""
    is_basic: bool
    """Whether all totals have types of 32 bits."""
    words: int
    """Those of all a row's totals."""
    itemsize: int
    """Of the largest operand."""
    columns: int
    """The results for each row."""
    is_chunked: bool
    """Whether the rows are chunks of longer ones, and so may be shorter than `lengths`."""
    is_aligned: bool
    """Whether all rows are whole vectors, and the kernel may rely on that."""
    is_contiguous: bool
    """Whether a step along a row is a step in memory."""
    shares_operand: bool
    """Whether all rows also read one operand, as in a matrix-vector product."""
    by_address: bool


class Blocks(NamedTuple):
    """Elementwise work or reductions whose results form planes of lines, by which the hooks are indexed."""

    target: Target
    planes: int
    lines: int
    line: int
    length: int
    """Of the longest reduction."""
    is_static: bool
    by_address: bool
    taps: int = 1
    """If the reduction runs through windows, the length of their lines."""
    pattern: Literal["across", "along", "overlapping", "transposing"] = "across"
    """How neighbouring results read memory. "along" is for long contiguous rows that share an operand."""
    is_strided: bool = False
    """Whether it reduces, and its largest operand lies along the lines of results and not along the reduction."""
    is_sliding: bool = False
    """Whether its windows are about as many as the elements that they read, as with a stride of 1."""
    words: int = 0
    itemsize: int = 4
    """These two are as in a Reduction."""
    bulk: int = 1
    """The code for one step of one result, in usual steps. It is more for a written-out stencil, and for float64."""

    @property
    def is_window(self) -> bool:
        """Windows come in few sizes, so even a kernel for many shapes is made for one of them."""
        return self.taps > 1 and self.length <= MAX_UNROLL


class Matmul(NamedTuple):
    """Its one hook is `product`, a `matmul.Product`."""

    target: Target
    batches: int
    m: int
    n: int
    k: int
    dtype: DType
    factors: DType | None
    """A narrower type of the target's matrix units that holds every element of A and B, if any does."""
    a_along_k: bool
    """Whether a step in depth is a step in A's memory, and likewise for B."""
    b_along_k: bool
    is_static: bool
    """Whether the kernel serves this shape alone. If not, the fewer different settings, the fewer compiles."""
    is_general: bool
    panel: int = 0
    """If an operand is packed, the width of its panels."""
    packs_a: bool = False
    prologue: int = 0
    """The scalar ops that get an element of B, without the index arithmetic that known sizes fold away."""
    epilogue: int = 0
    """The scalar ops that finish and store a result."""
    line: int | None = None
    """If B's columns are the pixels of an image, the length of its lines."""
    taps: int = 1
    """If B's depth runs through windows, the length of their lines."""
    window: int = 1
    """Likewise, the elements of a whole one."""

    def transposed(self) -> Matmul:
        """`line`, the windows and `prologue` are then of A."""
        return self._replace(m=self.n, n=self.m, a_along_k=self.b_along_k, b_along_k=self.a_along_k)

    def grid(self, height: int, width: int) -> tuple[int, int, int]:
        """With a workgroup for each tile of this size."""
        return ceil_divide(self.n, width), ceil_divide(self.m, height), self.batches


class Dispatch(NamedTuple):
    function: Func
    workgroup_size: int
    groups: tuple[int, int, int]
    parameters: dict[str, Any]
    """The hashable constants that the function takes besides its hooks."""


def dispatch_1d(function: Func, target: Target, invocations: int, workgroup_size: int, **parameters: Any) -> Dispatch:
    size = largest_workgroup(target, workgroup_size)
    return Dispatch(function, size, (ceil_divide(invocations, size), 1, 1), parameters)


def ceil_divide(a: int, b: int) -> int:
    return -(-a // b)


def next_power_of_two(number: int) -> int:
    return 1 << max(number - 1, 0).bit_length()


def vector_width(itemsize: int, length: int, is_static: bool) -> int:
    """For a GPU, which moves up to 16 bytes at a time. A kernel for many shapes knows no alignment past `WIDE`."""
    return 16 // itemsize if is_static and itemsize < 4 and length * itemsize % 16 == 0 else WIDE


def largest_workgroup(target: Target, wanted: int) -> int:
    return min(wanted, target.max_workgroup_invocations, target.max_workgroup_size[0])
