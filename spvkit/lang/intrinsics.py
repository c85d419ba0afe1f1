"""The basic functions of `spvkit.lang` that have no counterpart in Python."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

from spvkit.base import dtypes
from spvkit.base.dtypes import DType, float64, int64, kernel_dtype, uint64
from spvkit.ir import parallel_ops
from spvkit.ir import scalar_ops as ops
from spvkit.ir.conversion_ops import BITCAST, SATURATE
from spvkit.ir.memory_ops import ALLOCATE, is_at_address
from spvkit.lang import composites, scalars
from spvkit.lang.arrays import DeviceArray, row_major
from spvkit.lang.branches import branch
from spvkit.lang.composites import broadcast, tile_among, typed
from spvkit.lang.element_types import WORD, Record, element_type, in_whole_words, split
from spvkit.lang.helpers import Func
from spvkit.lang.images import DeviceImage
from spvkit.lang.objects import Context, Intrinsic, describe
from spvkit.lang.python_builtins import scalar_function
from spvkit.lang.record_arrays import record_array
from spvkit.lang.scalars import apply, compile_time_integer
from spvkit.lang.tiles import values as tiles


def _axis(context: Context, axis: Any) -> int:
    if compile_time_integer(context, axis, "the axis") not in range(3):
        raise context.error(f"the axis must be 0, 1 or 2, not {axis}")
    return int(axis)


def _grid_id(kind: str, doc: str) -> Intrinsic:
    return Intrinsic(
        lambda context, axis=0: context.builder(parallel_ops.ID, kind=kind, axis=_axis(context, axis)), kind, doc
    )


def _subgroup_id(kind: str, doc: str) -> Intrinsic:
    return Intrinsic(lambda context: context.builder(parallel_ops.ID, kind=kind, axis=0), kind, doc)


global_id = _grid_id("global_id", "This invocation's position in the grid, along axis 0, 1 or 2.")
local_id = _grid_id("local_id", "This invocation's position in its workgroup.")
group_id = _grid_id("group_id", "The workgroup's position in the grid.")
num_groups = _grid_id("num_groups", "The number of workgroups along an axis.")
subgroup_size = _subgroup_id("subgroup_size", "The number of lanes in a full subgroup, at most 128.")
subgroup_lane = _subgroup_id("subgroup_lane", "This invocation's number in its subgroup.")
subgroup_id = _subgroup_id("subgroup_id", "The subgroup's number in its workgroup. The device chooses its members.")
num_subgroups = _subgroup_id("num_subgroups", "The number of subgroups in a workgroup.")
bit_count = scalar_function(ops.BIT_COUNT, "The number of ones among all the bits of an integer's type.")
bit_reverse = scalar_function(ops.BIT_REVERSE, "All the bits of an integer's type, in the opposite order.")
dot, cross = tiles.dot, Intrinsic(composites.cross)
norm, normalize = Intrinsic(composites.norm), Intrinsic(composites.normalize)


@Intrinsic
def workgroup_size(context: Context, axis: Any = 0) -> int:
    """The workgroup's extent along an axis, known at compile time."""
    return context.workgroup_size[_axis(context, axis)]


@Intrinsic
def local_index(context: Context) -> Any:
    """This invocation's number in its workgroup, with axis 0 running fastest."""
    index: Any = 0
    for axis, size in reversed(list(enumerate(context.workgroup_size))):
        index = apply(context, ops.ADD, apply(context, ops.MULTIPLY, index, size), local_id.call(context, [axis], {}))
    return index


@Intrinsic
def shared(context: Context, shape: Any, dtype: Any) -> DeviceArray:
    """An array that the workgroup shares. It starts as zeros, and its shape is known at compile time."""
    return _users_array(context, "shared", shape, dtype)


@Intrinsic
def local(context: Context, shape: Any, dtype: Any) -> DeviceArray:
    """An array of this invocation's own. It starts as zeros, and its shape is known at compile time."""
    return _users_array(context, "local", shape, dtype)


def allocate(context: Context, space: str, shape: Any, dtype: Any) -> DeviceArray:
    extents = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
    for extent in extents:
        if compile_time_integer(context, extent, f"the size of a {space} array") < 1:
            raise context.error(f"the size of a {space} array must be at least 1, not {extent}")
    element, inner = split(element_type(dtype))
    extents += inner
    array: DeviceArray
    if isinstance(element, Record):
        element = in_whole_words(element)
        words = prod(extents) * element.itemsize // WORD
        memory = context.builder(ALLOCATE, space=space, dtype=dtypes.uint32, length=words)
        array = record_array(context, memory, element, extents, context.bounds)
    else:
        array = row_major(context, context.builder(ALLOCATE, space=space, dtype=element, length=prod(extents)), extents)
    return replace(array, element_rank=len(inner)) if inner else array


def scratch(context: Context, shape: tuple[int, ...], dtype: DType, number: int = 0) -> DeviceArray:
    """A shared array that all the library's calls in a kernel take turns at. Each must end with a barrier."""
    key = prod(shape), dtype, number
    if key not in context.scratch:
        op = context.builder.make(ALLOCATE, (), {"space": "shared", "dtype": dtype, "length": prod(shape)})
        context.body.ops.insert(0, op)
        context.scratch[key] = op.results[0]
        op.results[0].name = "scratch"
    return replace(row_major(context, context.scratch[key], shape), policy="unchecked")


def _users_array(context: Context, space: str, shape: Any, dtype: Any) -> DeviceArray:
    array = allocate(context, space, shape, dtype)
    if not context.builder.location.is_internal:
        context.users_arrays.add(array.memory)
    return array


@Intrinsic
def load(context: Context, array: Any, index: Any, default: Any = 0, *, mask: Any = True) -> Any:
    """`array[index]`, or `default` where an index is negative or too large, or the mask is false. All take tiles."""
    if tile_among([*(index if isinstance(index, tuple) else [index]), default, mask]):
        return tiles.load(context, array, _indices(context, "load", array, index), mask, default)
    if isinstance(array, DeviceImage):
        image = replace(array, policy="zero")
        bounds, found = tuple(image.indexed(context, index)[1]), image.load(context, index)
    elif not isinstance(array, DeviceArray) or is_at_address(array.memory):
        raise context.error(f"load needs a buffer, an image, a shared or a local array, not {describe(array)}")
    elif (window := replace(array, policy="zero").indexed(context, index, counts_from_end=False)).rank:
        raise context.error(f"load needs one index for each axis of {array.description}, in a tuple")
    else:
        bounds, found = window.bounds, window.read(context)
    inside: Any = scalars.truth(context, mask)
    for position, extent in zip(bounds[::2], bounds[1::2], strict=True):
        for test in ((ops.GREATER_EQUAL, position, 0), (ops.LESS, position, extent)):
            inside = apply(context, ops.AND, inside, apply(context, *test))
    other = composites.like(context, default, found, f"the default for {array.description}")
    return composites.map_leaves(context, partial(scalars.select, context, inside), found, other)


@Intrinsic
def store(context: Context, array: Any, index: Any, value: Any, *, mask: Any = True) -> None:
    """`array[index] = value`, except where an index is negative or too large, or the mask is false. All take tiles."""
    if isinstance(array, DeviceImage):
        write = partial(replace(array, policy="zero").set_item, context, index, value)
        branch(context, scalars.truth(context, mask), write, lambda: None)
    elif tile_among(indices := _indices(context, "store", array, index)):
        tiles.store(context, array, indices, value, mask)
    else:
        window = replace(array, policy="zero").indexed(context, index, counts_from_end=False)
        branch(context, scalars.truth(context, mask), partial(window.write, context, value), lambda: None)


def _indices(context: Context, user: str, array: Any, index: Any) -> tuple[Any, ...]:
    if not isinstance(array, DeviceArray) or is_at_address(array.memory):
        raise context.error(f"{user} needs a buffer, a shared or a local array, not {describe(array)}")
    return index if isinstance(index, tuple) else (index,)


@Intrinsic
def barrier(context: Context) -> None:
    """Waits for the whole workgroup, whose earlier writes are then visible."""
    context.builder.do(parallel_ops.BARRIER)


@Intrinsic
def static_range(context: Context, *bounds: Any) -> range:
    """Like `range`, but unrolled, so that the loop's variable is known at compile time."""
    return range(*(compile_time_integer(context, bound, "a bound of static_range") for bound in bounds))


@Intrinsic
def select(context: Context, condition: Any, a: Any, b: Any) -> Any:
    """`a if condition else b`, with both evaluated and no branch."""
    return broadcast(context, partial(scalars.select, context), condition, a, b)


@Intrinsic
def bitcast(context: Context, value: Any, dtype: Any) -> Any:
    """The same bits, read as another type of the same width."""
    return broadcast(context, lambda x: context.builder(BITCAST, typed(context, x), to=kernel_dtype(dtype)), value)


@Intrinsic
def saturating_cast(context: Context, value: Any, dtype: Any) -> Any:
    """A cast that gives the nearest finite value of `dtype` for a number past its range."""

    def saturated(x: Any) -> Any:
        if type(x) in (int, float):
            # With all its digits, so that it is rounded once.
            x = scalars.cast(context, x, float64 if type(x) is float else int64 if x < 0 else uint64)
        return context.builder(SATURATE, typed(context, x), to=kernel_dtype(dtype))

    return broadcast(context, saturated, value)


@Intrinsic
def vector(context: Context, *items: Any) -> composites.Vector:
    """A vector of these numbers, or a matrix of these rows, in their common type."""
    return composites.vector(context, items)


@Func
def clip(x: Any, low: Any, high: Any) -> Any:
    """`x`, held between the two bounds."""
    return min(max(x, low), high)


@Func
def count_trailing_zeros(x: Any) -> Any:
    """The zero bits below the lowest one; the type's width for 0."""
    return bit_count(~x & (x - 1))


@Func
def count_leading_zeros(x: Any) -> Any:
    """The zero bits above the highest one; the type's width for 0."""
    return count_trailing_zeros(bit_reverse(x))
