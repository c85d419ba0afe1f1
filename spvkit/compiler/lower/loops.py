"""A scan as a `while` of known length, which reads its rows at a counter and writes them there."""

from __future__ import annotations

from spvkit.base import dtypes
from spvkit.ir.builder import Builder
from spvkit.ir.control_ops import WHILE
from spvkit.ir.core import Op, Region, Value, integer
from spvkit.ir.lengths import is_zero, may_be_empty
from spvkit.ir.rewriter import Rewriter
from spvkit.tensor.movement import CONCAT, DYNAMIC_SLICE, DYNAMIC_UPDATE_SLICE, SLICE
from spvkit.tensor.opaque_ops import ITEM
from spvkit.tensor.primitives import EMPTY, MAP, SPLAT, tensor_of
from spvkit.tensor.views import reshape


def as_while(scan: Op) -> Region:
    """Logical ops that yield the scan's results."""
    length, carried, is_reversed = (scan.attributes[name] for name in ("length", "carried", "reverse"))
    builder = Builder(location=scan.location)

    def number(value: int) -> Value:
        return builder(SPLAT, integer(value), shape=())

    def row(stack: Value, counter: Value) -> Value:
        shape = tensor_of(stack).shape[1:]
        return reshape(builder, builder(DYNAMIC_SLICE, stack, counter, shape=(1, *shape)), shape)

    def with_row(stack: Value, value: Value, counter: Value) -> Value:
        return builder(DYNAMIC_UPDATE_SLICE, stack, reshape(builder, value, (1, *tensor_of(value).shape)), counter)

    def with_spare_row(stack: Value) -> Value:
        spare = builder(EMPTY, dtype=stack.dtype, shape=(1, *tensor_of(stack).shape[1:]))
        return builder(CONCAT, stack, spare, axis=0)

    def without_spare_row(stack: Value) -> Value:
        _, *rest = shape = tensor_of(stack).shape
        return builder(SLICE, stack, start=(0,) * len(shape), stop=(length, *rest), step=(1,) * len(shape))

    sources = list(scan.operands[carried:])
    stacks = [builder(EMPTY, dtype=stack.dtype, shape=tensor_of(stack).shape) for stack in scan.results[carried:]]
    # The body's ops need a row to work on, even where it never runs.
    if has_spare_row := bool(may_be_empty([length])):
        sources, stacks = list(map(with_spare_row, sources)), list(map(with_spare_row, stacks))
    firsts = [*scan.operands[:carried], *stacks, number(length - 1 if is_reversed else 0)]
    if is_zero(length):
        builder.region.yields = firsts[:-1]
        return builder.region
    test, body = (Region([Value(first.type) for first in firsts]) for _ in range(2))
    with builder.inside(test):
        end = number(-1 if is_reversed else length)
        test.yields = [builder(ITEM, builder(MAP, test.arguments[-1], end, op="not_equal", dtype=dtypes.bool))]
    with builder.inside(body):
        *state, counter = body.arguments
        rows = [row(stack, counter) for stack in sources]
        made = Rewriter(builder).inline(scan.regions[0], [*state[:carried], *rows])
        builder.location = scan.location
        filled = [with_row(*pair, counter) for pair in zip(state[carried:], made[carried:], strict=True)]
        following = builder(MAP, counter, number(-1 if is_reversed else 1), op="add", dtype=dtypes.int32)
        body.yields = [*made[:carried], *filled, following]
    lasts = builder.create(WHILE, firsts, {"count": length}, [test, body])[:-1]
    stacks = [without_spare_row(stack) if has_spare_row else stack for stack in lasts[carried:]]
    builder.region.yields = [*lasts[:carried], *stacks]
    return builder.region
