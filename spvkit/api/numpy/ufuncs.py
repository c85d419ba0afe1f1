"""The options and the methods of NumPy's ufuncs, for any function of each element."""

from __future__ import annotations

from typing import Any

import numpy as np

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.arguments import array_dtype, require_writable
from spvkit.api.array.array import Array
from spvkit.api.numpy import reductions
from spvkit.api.numpy.assignment import store
from spvkit.api.numpy.creation import as_array, as_arrays, cast_target, is_column_major
from spvkit.api.numpy.definition import Ufunc, as_operands, fused
from spvkit.api.numpy.dtype_functions import total_type
from spvkit.api.numpy.gathering import gather, open_grid
from spvkit.api.numpy.index_keys import is_advanced, parts_of
from spvkit.api.numpy.indexing import in_mode
from spvkit.api.numpy.manipulation import as_axis
from spvkit.api.numpy.ranges import iota
from spvkit.api.numpy.scans import scan
from spvkit.api.numpy.scattering import scatter, write_at
from spvkit.base.dtypes import DType
from spvkit.base.errors import ArgumentError, BadValueError, DTypeError, ShapeError, UnsupportedError
from spvkit.ir import scalar_ops as ops
from spvkit.tensor.shapes import as_axes

_NATIVE = {op.name: op for op in (ops.ADD, ops.MULTIPLY, ops.MINIMUM, ops.MAXIMUM)}
"""The device reduces, scans and scatters with these."""
_LOGICAL = {"logical_and": ops.MINIMUM, "logical_or": ops.MAXIMUM}
"""The same on truth values."""
_TESTS = ("is", "less", "greater", "equal", "not_equal", "logical_", "signbit")
"""For names that start so, `dtype=` is the type of the result, and not of the operands."""
_IDENTITY: dict[str, Any] = {
    **dict.fromkeys(("add", "bitwise_or", "bitwise_xor", "gcd", "hypot", "logical_or", "logical_xor"), 0),
    **dict.fromkeys(("multiply", "logical_and"), 1),
    **dict.fromkeys(("logaddexp", "logaddexp2"), -np.inf),
    "bitwise_and": -1,
}
_IN_ANY_ORDER = {*_IDENTITY, "minimum", "maximum", "fmin", "fmax", "lcm"}
"""These are associative and commutative, so they take log(n) steps. The others take a step for each element."""


def call(function: Ufunc, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    name, given = function.__name__, dict(keywords)
    inputs, outs = as_operands(*arguments[: function.nin]), arguments[function.nin :] or given.pop("out", None)
    outs = outs if isinstance(outs, tuple) else (None,) * function.nout if outs is None else (outs,)
    where, dtype, casting = given.pop("where", True), given.pop("dtype", None), given.pop("casting", "same_kind")
    is_column_major(given.pop("order", None))
    if len(inputs) != function.nin or len(outs) != function.nout or given.keys() - {"subok"}:
        options = "out, where, dtype, casting and order"
        raise ArgumentError(
            f"{name} takes {function.nin} operands and gives {function.nout}; its options are {options}"
        )
    for out in outs:
        if not isinstance(out, Array | np.ndarray | None):
            raise ArgumentError(f"out must be an array, not {type(out).__name__}")
        if isinstance(out, Array):
            require_writable(out, "out")
    results = _with_options(function, dtype, casting, where, *outs, *inputs)
    results = [result if out is None else out for result, out in zip(results, outs, strict=True)]
    return results[0] if function.nout == 1 else tuple(results)


@fused("where")
def _with_options(function: Ufunc, dtype: Any, casting: str, where: Any, /, *operands: Any) -> list[Array | None]:
    """The operands begin with an `out`, or None, for each result. With none, what `where` leaves out is 0."""
    outs, inputs = operands[: function.nout], operands[function.nout :]
    dtype, name = None if dtype is None else cast_target(inputs[0], dtype), function.__name__
    if dtype and not name.startswith(_TESTS):
        count = 1 if name == "ldexp" else function.nin
        inputs = *(_cast(x, dtype, casting) for x in inputs[:count]), *inputs[count:]
    if tracing.current().derivatives and not reductions.is_everywhere(where):
        # An element that is left out may be outside the function's domain, and its derivative NaN.
        inputs = tuple(x if tracing.is_weak_operand(x) else sk.where(where, x, sk.stop_gradient(x)) for x in inputs)
    results: Any = sk.astype(function(*inputs), dtype) if dtype and name.startswith(_TESTS) else function(*inputs)
    finished: list[Array | None] = []
    for result, out in zip([results] if function.nout == 1 else results, outs, strict=True):
        shape = sk.broadcast_shapes(result.shape, getattr(where, "shape", ()), getattr(out, "shape", ()))
        if out is not None:
            result = _cast(result, array_dtype(out, "out"), casting)
        if (mask := reductions.as_mask(where, shape)) is not None:
            result = sk.where(mask, result, sk.zeros((), result.dtype) if out is None else out)
        if out is not None:
            store(out, sk.broadcast_to(result, shape), name)
        finished.append(result if out is None else None)
    return finished


def _cast(x: Any, dtype: DType, casting: str) -> Array:
    own = tracing.traced(x).dtype
    if not sk.can_cast(own, dtype, casting):
        raise DTypeError(f"{own} cannot be stored in place in {dtype}, or cast to it, by the rule {casting!r}")
    return sk.astype(x, dtype)


def _require_binary(function: Ufunc, method: str) -> None:
    if (function.nin, function.nout) != (2, 1):
        raise BadValueError(
            f"{method} needs a function of two operands with one result, which {function.__name__} is not"
        )


def _in_type(function: Ufunc, x: Any, dtype: Any) -> Array:
    """The array in the type of the function's results on it."""
    x = tracing.traced(x)
    if dtype is not None or function.__name__ in ("add", "multiply"):
        return sk.astype(x, total_type(x, dtype))
    return sk.astype(x, function(x, x).dtype)


def _widened(x: Array) -> Array:
    """Narrow floats are rounded once, at the end."""
    return sk.astype(x, x.dtype.accumulator) if x.dtype.part.is_float else x


def reduce(
    function: Ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Array:
    _require_binary(function, "reduce")
    return _reduce(function, array, initial, where, axis, dtype, keepdims, out=out)  # type: ignore[call-arg]


@fused("x", "initial", "where")
def _reduce(function: Ufunc, x: Any, initial: Any, where: Any, axis: Any, dtype: Any, keepdims: bool) -> Array:
    name, x = function.__name__, _in_type(function, x, dtype)
    axes = as_axes(None if axis in (0, -1) and not x.ndim else axis, x.ndim)
    kept = [length for at, length in enumerate(x.shape) if at not in axes]
    count = int(np.prod([x.shape[at] for at in axes]))
    if initial is None and name not in _IDENTITY and (not reductions.is_everywhere(where) or not count):
        raise BadValueError(f"{name} has no identity, so where= and an axis of no elements need initial=")
    if combine := (_NATIVE | _LOGICAL).get(name):
        return reductions.reduce(combine, x, axes, keepdims, None, initial, where)
    if len(axes) > 1 and name not in _IN_ANY_ORDER:
        raise BadValueError(f"{name} depends on the order, so it reduces one axis at a time")

    def as_lines(array: Array) -> Array:
        return sk.moveaxis(array, axes, range(len(axes))).reshape(count, *kept)

    lines, mask = as_lines(_widened(x)), reductions.as_mask(where, x.shape)
    taken = sk.ones(lines.shape, sk.bool) if mask is None else as_lines(mask)
    if initial is not None or (name in _IDENTITY and (mask is not None or count < 2)):
        first = sk.astype(tracing.traced(_IDENTITY[name] if initial is None else initial).copy(), lines.dtype)
        lines = sk.concat([sk.broadcast_to(first, (1, *kept)), lines])
        taken = sk.concat([sk.ones((1, *kept), sk.bool), taken])
    if name == "subtract":
        total = lines[0] - sk.sum(lines[1:], 0, lines.dtype, where=taken[1:])
    elif name in _IN_ANY_ORDER:
        while len(lines) > 1:
            half = len(lines) // 2
            (a, b), (has_a, has_b) = ((y[:half], y[half : 2 * half]) for y in (lines, taken))
            both = function(a, b) if mask is None else sk.where(has_a & has_b, function(a, b), sk.where(has_a, a, b))
            lines, taken = sk.concat([both, lines[2 * half :]]), sk.concat([has_a | has_b, taken[2 * half :]])
        total = lines[0]
    else:
        total = _running(function, lines, taken)[-1]
    total = sk.astype(total, x.dtype)
    return sk.expand_dims(total, axes) if keepdims else total


def _running(function: Ufunc, lines: Array, taken: Array) -> Array:
    """In order along the first axis, as a loop whose code does not grow with it."""

    def step(total: Array, entry: tuple[Array, Array]) -> tuple[Array, Array]:
        total = sk.astype(sk.where(entry[1], function(total, entry[0]), total), total.dtype)
        return total, total

    return lines if len(lines) < 2 else sk.concat([lines[:1], sk.scan(step, lines[0], (lines[1:], taken[1:]))[1]])


def accumulate(function: Ufunc, array: Any, axis: int = 0, dtype: Any = None, out: Any = None) -> Array:
    _require_binary(function, "accumulate")
    return _accumulate(function, array, axis, dtype, out=out)  # type: ignore[call-arg]


@fused("x")
def _accumulate(function: Ufunc, x: Any, axis: int, dtype: Any) -> Array:
    name, x = function.__name__, _in_type(function, x, dtype)
    axis = as_axis(axis, x.ndim)
    if combine := (_NATIVE | _LOGICAL).get(name):
        return scan(combine, x, axis, x.dtype)
    lines = sk.moveaxis(_widened(x), axis, 0)
    if name == "subtract":
        lines = sk.cumsum(sk.concat([lines[:1], -lines[1:]]), 0, lines.dtype)
    elif name in _IN_ANY_ORDER:
        for level in range(max(len(lines) - 1, 0).bit_length()):
            lines = sk.concat([lines[: 1 << level], function(lines[: -(1 << level)], lines[1 << level :])])
    else:
        lines = _running(function, lines, sk.ones(lines.shape, sk.bool))
    return sk.moveaxis(sk.astype(lines, x.dtype), 0, axis)


def reduceat(function: Ufunc, array: Any, indices: Any, axis: int = 0, dtype: Any = None, out: Any = None) -> Array:
    _require_binary(function, "reduceat")
    if function.__name__ not in _IN_ANY_ORDER:
        raise UnsupportedError(f"reduceat needs a function that is associative, which {function.__name__} is not")
    x, starts = as_arrays(array, indices)
    if starts.ndim != 1:
        raise ShapeError(f"the indices of reduceat must be a vector, not the shape {starts.shape}")
    starts = in_mode(starts, x.shape[axis := as_axis(axis, x.ndim)], "raise")
    return _reduceat(function, x, starts, axis, dtype, out=out)  # type: ignore[call-arg]


@fused("x", "starts")
def _reduceat(function: Ufunc, x: Array, starts: Array, axis: int, dtype: Any) -> Array:
    """Up a tree of pairs, where each range takes at most one node of a level at each of its ends."""
    x = sk.moveaxis(_in_type(function, x, dtype), axis, 0)
    level, low = _widened(x), sk.astype(starts, sk.int32).reshape(-1, *[1] * (x.ndim - 1))
    high, rest = sk.concat([low[1:], sk.full(low[:1].shape, len(x), sk.int32)]), open_grid(x.shape)[1:]
    total, low = gather(level, low, *rest), low + 1
    while len(level):
        for end, place in (low, low), (high, high - 1):
            total = sk.where((low < high) & (end & 1 == 1), function(total, gather(level, place, *rest)), total)
        level, low, high = function(level[:-1:2], level[1::2]), (low + 1) >> 1, high >> 1
    return sk.moveaxis(sk.astype(total, x.dtype), 0, axis)


def outer(function: Ufunc, a: Any, b: Any, /, **options: Any) -> Array:
    if function.nin != 2:
        raise BadValueError(f"outer needs a function of two operands, which {function.__name__} is not")
    a, b = as_arrays(a, b)
    return function(a.reshape(a.shape + (1,) * b.ndim), b, **options)


def at(function: Ufunc, a: Any, indices: Any, b: Any = None, /) -> None:
    """In place, once for each time that the indices name an element."""
    name, parts = function.__name__, parts_of(indices)
    if not isinstance(a, Array):
        raise ArgumentError(f"{name}.at writes a spvkit array, not a {type(a).__name__}")
    if function.nout != 1 or (b is None) != (function.nin == 1):
        raise BadValueError(f"{name}.at needs one result, and values just if {name} has two operands")
    values = [] if b is None else as_operands(a, b)[1:]
    if not any(map(is_advanced, parts)):
        a[indices] = function(a[indices], *values)
    elif name in _NATIVE:
        write_at(a, parts, b, name)
    elif name == "subtract":
        write_at(a, parts, sk.negative(sk.astype(as_array(values[0]), sk.result_type(a, values[0]))), "add")
    else:
        require_writable(a, "the array")
        _in_rounds(function, a, iota(a.size, a.device).reshape(a.shape)[indices], *values)


@fused("x", "places")
def _in_rounds(function: Ufunc, x: Array, places: Array, /, *values: Any) -> None:
    """Each round applies the first entry that is left for each element."""
    operands = [
        y if tracing.is_weak_operand(y) and not sk.ndim(y) else sk.broadcast_to(y, places.shape).ravel() for y in values
    ]
    places, entries = places.ravel(), iota(places.size)

    def apply_firsts(state: tuple[Array, Array]) -> tuple[Array, Array]:
        flat, left = state
        firsts = scatter(sk.full(flat.shape, places.size, sk.int32), (sk.where(left, places, -1),), entries, "minimum")
        is_due = gather(firsts, places) == entries
        results = sk.astype(function(gather(flat, places), *operands), flat.dtype)
        return scatter(flat, (sk.where(is_due, places, -1),), results, unique=True), left & ~is_due

    if places.size:
        start = tracing.traced(x).reshape(-1), sk.ones(places.shape, sk.bool)
        result = sk.while_loop(lambda state: sk.any(state[1]), apply_firsts, start)[0]
        result = tracing.differentiated_as(result, lambda: _in_turn(function, start[0], places, operands))
        x[...] = result.reshape(x.shape)


def _in_turn(function: Ufunc, x: Array, places: Array, operands: list[Any]) -> Array:
    """The same as a loop of known length, which has a backward pass. It takes each element's entries in a row."""
    places = gather(places, order := sk.argsort(places, stable=True))
    is_edge = sk.pad(places[1:] != places[:-1], 1, constant_values=True)

    def step(total: Array, entry: list[Array]) -> tuple[Array, Array]:
        is_first, first, *own = entry
        total = sk.astype(function(sk.where(is_first, first, total), *own or operands), x.dtype)
        return total, total

    entries = [is_edge[:-1], gather(x, places), *(gather(y, order) for y in operands if sk.ndim(y))]
    return scatter(x, (sk.where(is_edge[1:], places, -1),), sk.scan(step, x[0], entries)[1], unique=True)
