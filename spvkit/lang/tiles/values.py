"""What a kernel's code can do with tiles."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any

from spvkit.base import dtypes
from spvkit.base.dtypes import kernel_dtype
from spvkit.ir import scalar_ops as ops
from spvkit.ir.core import Constant, Region, Value, constant
from spvkit.ir.memory_ops import ALLOCATE
from spvkit.ir.opdef import OpDef
from spvkit.ir.parallel_ops import BARRIER
from spvkit.lang import composites, python_builtins
from spvkit.lang.arrays import DeviceArray
from spvkit.lang.composites import Composite, WorkgroupValue, broadcast, typed
from spvkit.lang.objects import Context, Intrinsic, describe
from spvkit.lang.scalars import apply, assignable, cast, compile_time_integer, is_scalar, scalar_type
from spvkit.lang.tiles.ops import ARANGE, DOT, ITEM, MAP, REDUCE, TILE_OPS, TRANSPOSE, writes

MAX_ELEMENTS = 1024
"""Of one tile, for each invocation. No device has that many registers."""
_REDUCTIONS = {"sum": ops.ADD, "max": ops.MAXIMUM, "min": ops.MINIMUM, "any": ops.OR, "all": ops.AND}
_TRUE = constant(True, dtypes.bool)
_ALL = slice(None)


@dataclass(frozen=True, eq=False)
class Tile(WorkgroupValue):
    @property
    def value(self) -> Value:
        return self.parts[0]  # type: ignore[no-any-return]

    @property
    def description(self) -> str:  # type: ignore[override]
        return f"a tile of shape {self.shape}"

    def attribute(self, context: Context, name: str) -> Any:
        if name == "T":
            return _transposed(context, self, self.shape[::-1]) if len(self.shape) == 2 else self
        if name == "astype":
            return Intrinsic(lambda context, dtype: _cast(context, self, kernel_dtype(dtype)), name)
        if name in _REDUCTIONS:

            def reduction(context: Context, axis: Any = None, *, keepdims: bool = False) -> Any:
                return reduced(context, self, _REDUCTIONS[name], axis, keepdims)

            return Intrinsic(reduction, name)
        known = {"shape": self.shape, "ndim": len(self.shape), "size": prod(self.shape), "dtype": self.value.dtype}
        return known[name] if name in known else super().attribute(context, name)

    def item(self, context: Context, index: Any) -> Tile:
        if len(self.shape) == 1 and index in (None, (None, _ALL)):
            return Tile(self.parts, (1, *self.shape))
        if len(self.shape) == 1 and index == (_ALL, None):
            return _transposed(context, self, (*self.shape, 1))
        raise context.error(f"{self.description} cannot be indexed; only [:, None] and [None, :] add a second axis")

    def replaced(self, context: Context, key: Any, value: Any) -> Tile:
        raise context.error("a tile's elements cannot be assigned; make a new tile with sl.select")

    def items(self, context: Context) -> Iterable[Any]:
        raise context.error(f"{self.description} cannot be unpacked or looped over; reduce it, as in .sum()")

    def length(self, context: Context) -> int:
        return self.shape[0]

    def mapped(self, context: Context, function: Callable[..., Any], *operands: Any) -> Any:
        return _fused(context, _mapped(context, function, operands))

    def product(self, context: Context, a: Any, b: Any) -> Tile:
        return _dot(context, a, b, 0)


def _plane(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (1, 1, *shape)[-2:]


def _made(context: Context, definition: OpDef, shape: tuple[int, ...], *operands: Value, **attributes: Any) -> Any:
    if prod(shape) > MAX_ELEMENTS * prod(context.workgroup_size):
        raise context.error(
            f"a tile of shape {shape} has more than {MAX_ELEMENTS:,} elements for each invocation; use smaller ones"
        )
    context.has_tiles = True
    results = context.builder.create(definition, operands, {"shape": _plane(shape), **attributes})
    return Tile(tuple(results), shape) if results else None


def _transposed(context: Context, tile: Tile, shape: tuple[int, ...]) -> Tile:
    return Tile((context.builder(TRANSPOSE, tile.value, shape=_plane(tile.shape)[::-1]),), shape)


def _common_shape(context: Context, operands: Iterable[Any]) -> tuple[int, ...]:
    tiles = [operand for operand in operands if isinstance(operand, Tile)]
    lengths = [set(axis) for axis in zip(*(_plane(tile.shape) for tile in tiles), strict=True)]
    if any(len(axis - {1}) > 1 for axis in lengths):
        raise context.error(
            f"the shapes {' and '.join(str(tile.shape) for tile in tiles)} cannot be broadcast together"
        )
    if not tiles:
        raise context.error("at least one operand must be a tile")
    return tuple(map(max, lengths))[-max(len(tile.shape) for tile in tiles) :]


def _mapped(
    context: Context,
    function: Callable[..., Any],
    operands: Sequence[Any],
    mask: Any = True,
    default: Any = 0,
    shape: tuple[int, ...] = (),
) -> Any:
    """The function is compiled once, with a number in place of each tile."""
    shape = shape or _common_shape(context, [*operands, mask, default])
    inputs = [operand.value for operand in operands if isinstance(operand, Tile)]
    body = Region([Value(value.type) for value in inputs])
    elements = iter(body.arguments)
    with context.builder.inside(body), context.journal.undone() as changes:
        result = function(*(next(elements) if isinstance(operand, Tile) else operand for operand in operands))
        if isinstance(result, Tile) or any(op.definition in (*TILE_OPS, BARRIER, ALLOCATE) for op in body.walk()):
            raise context.error("a function of a tile's elements cannot use tiles or barriers, or make arrays")
        if result is not None and not is_scalar(result):
            raise context.error(f"a tile holds numbers, not {describe(result)}")
        body.yields = [] if result is None else [typed(context, result)]
    if changes:
        raise context.error(f"a function of a tile's elements cannot change {next(iter(changes))}")
    if body.yields and writes(body):
        raise context.error("a function of a tile's elements can write memory or return a number, but not both")
    holds = _converted(context, mask, partial(cast, context, dtype=dtypes.bool))
    other: Value = _TRUE
    if body.yields and holds is not _TRUE:
        other = _converted(context, default, lambda x: assignable(context, x, body.yields[0].dtype, "the tile"))
    return _made(context, MAP, shape, holds, other, *inputs, body=body)


def _converted(context: Context, operand: Any, convert: Callable[[Any], Value]) -> Value:
    value: Value = _mapped(context, convert, [operand]).value if isinstance(operand, Tile) else convert(operand)
    return value


def _cast(context: Context, tile: Tile, dtype: dtypes.DType) -> Tile:
    return tile if tile.value.dtype is dtype else _mapped(context, partial(cast, context, dtype=dtype), [tile])


def only_op(value: Value) -> tuple[OpDef | None, list[Value]]:
    """The scalar op that a map applies, and its operands, if that is all that it does."""
    if not (op := value.op) or op.definition is not MAP or op.operands[0] is not _TRUE:
        return None, []
    body = op.attributes["body"]
    if len(body.ops) != 1 or list(body.ops[0].results) != body.yields:
        return None, []
    given = dict(zip(body.arguments, op.operands[2:], strict=True))
    return body.ops[0].definition, [given.get(operand, operand) for operand in body.ops[0].operands]


def _fused(context: Context, tile: Tile) -> Tile:
    """`acc + a @ b` accumulates in place, which halves its registers."""
    definition, terms = only_op(tile.value)
    for term, other in (terms, terms[::-1]) if definition is ops.ADD else ():
        op = term.op
        is_bare = op and op.definition is DOT and op.operands[2] is Constant.zero(term.dtype)
        if op and is_bare and op.attributes["shape"] == _plane(tile.shape) and op in context.builder.region.ops:
            return Tile(tuple(context.builder.create(DOT, [*op.operands[:2], other], op.attributes)), tile.shape)
    return tile


def reduced(context: Context, tile: Tile, combine: OpDef, axis: Any = None, keepdims: bool = False) -> Any:
    """Narrow types are combined in 32 bits, and a sum stays so."""
    rank, dtype = len(tile.shape), tile.value.dtype
    if axis is not None and compile_time_integer(context, axis, "the axis") not in range(-rank, rank):
        raise context.error(f"{tile.description} has no axis {axis}")
    if combine in (ops.AND, ops.OR):
        dtype = dtypes.bool
    elif dtype.is_complex and combine is not ops.ADD:
        raise context.error(f"{dtype} has no order")
    wide = dtypes.int32 if dtype.is_bool else dtype.accumulator
    value, shape = _cast(context, _cast(context, tile, dtype), wide).value, list(_plane(tile.shape))
    for each in (1, 0) if axis is None else [axis % rank + 2 - rank]:
        if shape[each] > 1:
            shape[each] = 1
            value = context.builder(REDUCE, value, shape=tuple(shape), axis=each, combine=combine)
    result = _cast(context, Tile((value,), tuple(shape[-rank:])), wide if combine is ops.ADD else dtype)
    if keepdims:
        return result
    if axis is None or rank == 1:
        return context.builder(ITEM, result.value)
    return _transposed(context, result, (shape[0],)) if axis % 2 else Tile(result.parts, (shape[1],))


def _dot(context: Context, a: Any, b: Any, acc: Any) -> Tile:
    if not all(isinstance(x, Tile) and len(x.shape) == 2 for x in (a, b)) or a.shape[1] != b.shape[0]:
        raise context.error(f"a product needs tiles of shapes (M, K) and (K, N), not {describe(a)} and {describe(b)}")
    dtype, shape = scalar_type(context, [a.value, b.value]), (a.shape[0], b.shape[1])
    if dtype.is_bool:
        raise context.error("a product does not take tiles of bool; cast them")
    if not isinstance(acc, Tile):
        start = assignable(context, acc, dtype.accumulator, "the accumulator")
    elif (acc.shape, acc.value.dtype) == (shape, dtype.accumulator):
        start = acc.value
    else:
        raise context.error(
            f"this product needs an accumulator of shape {shape} in {dtype.accumulator}, "
            f"not one of shape {acc.shape} in {acc.value.dtype}"
        )
    factors = (_cast(context, x, dtype).value for x in (a, b))
    result: Tile = _made(context, DOT, shape, *factors, start, depth=a.shape[1])
    return result


@Intrinsic
def dot(context: Context, a: Any, b: Any, acc: Any = None) -> Any:
    """Of two tiles, `acc + a @ b`, in at least 32 bits. Of two vectors, the sum of their elements' products."""
    if acc is None and not isinstance(a, Tile) and not isinstance(b, Tile):
        return composites.dot(context, a, b)
    return _dot(context, a, b, 0 if acc is None else acc)


def _shape(context: Context, given: Any) -> tuple[int, ...]:
    shape = tuple(given) if isinstance(given, tuple | list) else (given,)
    if len(shape) not in (1, 2) or min(compile_time_integer(context, n, "a tile's length") for n in shape) < 1:
        raise context.error(f"a tile has one or two axes, each at least 1 long, not the shape {shape}")
    return shape


@Intrinsic
def arange(context: Context, start: Any, stop: Any = None) -> Any:
    """The tile of the `int32` from `start` to `stop - 1`. With one argument it starts at 0."""
    if stop is None:
        return _made(context, ARANGE, _shape(context, (start,)))
    start, stop = (compile_time_integer(context, end, "each end of a tile's range") for end in (start, stop))
    tile = _made(context, ARANGE, _shape(context, (stop - start,)))
    return _mapped(context, lambda x: apply(context, ops.ADD, x, start), [tile]) if start else tile


@Intrinsic
def full(context: Context, shape: Any, value: Any, dtype: Any = None) -> Any:
    """A tile with one number in every element, or with a tile broadcast to the shape."""
    shape = _shape(context, shape)
    if isinstance(value, Tile) and _common_shape(context, [value, replace(value, shape=shape)]) != shape:
        raise context.error(f"{value.description} cannot be broadcast to {shape}")
    return _mapped(
        context, lambda x: x if dtype is None else cast(context, x, kernel_dtype(dtype)), [value], shape=shape
    )


def _map(context: Context, function: Any, *operands: Any, mask: Any = True, default: Any = 0) -> Any:
    """The tile of `function` on each element of the broadcast operands, or of `default` where `mask` is false.

    The function takes numbers. It may branch, loop and read memory, and it may write if it returns nothing.
    """
    return _mapped(context, lambda *xs: python_builtins.call(context, function, list(xs), {}), operands, mask, default)


map_elements = Intrinsic(_map, "map")


def inside(context: Context, array: DeviceArray, index: Sequence[Any], mask: Any) -> Any:
    """Whether the mask holds and the indices, which may be tiles, are within the array."""

    def within(position: Any, extent: Any) -> Value:
        tests = apply(context, ops.GREATER_EQUAL, position, 0), apply(context, ops.LESS, position, extent)
        return apply(context, ops.AND, *tests)

    if len(index) != len(array.shape):
        raise context.error(f"this needs one index for each axis of {array.description}, in a tuple")
    holds = broadcast(context, partial(cast, context, dtype=dtypes.bool), mask)
    for position, extent in zip(index, array.shape, strict=True):
        holds = broadcast(
            context, partial(apply, context, ops.AND), holds, broadcast(context, within, position, extent)
        )
    return holds


def load(context: Context, array: DeviceArray, index: Sequence[Any], mask: Any = None, default: Any = 0) -> Any:
    """With a mask, indices outside the array give the default. Without one, the kernel's policy holds."""
    if mask is not None:
        mask, array = inside(context, array, index, mask), replace(array, policy="unchecked")
    read = lambda *at: array.indexed(context, at, counts_from_end=mask is None).read(context)  # noqa: E731
    return _mapped(context, read, index, True if mask is None else mask, default)


def store(context: Context, array: DeviceArray, index: Sequence[Any], value: Any, mask: Any = None) -> None:
    shape = _plane(_common_shape(context, index))
    for operand in (value, mask):
        if isinstance(operand, Composite) and _plane(_common_shape(context, [*index, operand])) != shape:
            raise context.error(f"{describe(operand)} does not fit indices of shape {_common_shape(context, index)}")
    if mask is not None:
        mask, array = inside(context, array, index, mask), replace(array, policy="unchecked")
    _mapped(context, lambda x, *at: array.set_item(context, at, x), [value, *index], True if mask is None else mask)
