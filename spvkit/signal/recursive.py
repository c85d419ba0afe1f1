"""Recursive filters, as parallel scans of second-order sections."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.numpy.checks import require
from spvkit.api.numpy.dtype_functions import statistic_type
from spvkit.api.numpy.gathering import open_grid
from spvkit.api.numpy.rearranging import padded
from spvkit.base.dtypes import DType, as_dtype
from spvkit.base.errors import BadValueError, ShapeError
from spvkit.base.promotion import complex_of
from spvkit.ndimage.arithmetic import add, multiply
from spvkit.ndimage.definition import choice, coefficients, namespace_of, on_device, with_operands
from spvkit.ndimage.linear import weighted_sums
from spvkit.tensor.shapes import as_axes, as_integer

_BLOCK = 16


def padded_lines(x: Array, before: int, after: int) -> Array:
    """With zeros along the last axis. A negative number crops."""
    return padded(x, [*[(0, 0)] * (x.ndim - 1), (before, after)], 0)


def _scan(inputs: Array, start: Array, a: Any, b: Any, c: Any, d: Any) -> Array:
    """The outputs c s + d u of the system s' = a s + b u, for inputs of shape (..., steps, channels).

    Each block's effect on the state is a sum. The states between blocks are this scan again, with a power of `a`.
    """
    xp, dtype, (*rows, steps, channels) = namespace_of(a), inputs.dtype, inputs.shape
    length, powers = min(steps, _BLOCK), xp.stack([xp.eye(2, dtype=a.dtype), a])
    while len(powers) <= length:
        powers = xp.concatenate([powers, powers[1:] @ powers[-1]])
    blocks = padded(inputs, [*[(0, 0)] * len(rows), (0, -steps % length), (0, 0)], 0).reshape(
        *rows, -1, length, channels
    )
    effects, starts = powers[:length] @ b, start[..., None, :]
    if steps > length:
        totals = sk.sum(multiply(blocks[..., None, :, :], on_device(xp.moveaxis(effects[::-1], 1, 0), dtype)), (-2, -1))
        starts = _scan(totals, start, powers[length], powers[0], powers[0], None)
    lags = np.subtract.outer(*[np.arange(length)] * 2).clip(0)
    response = xp.concatenate([(c @ b if d is None else d)[None], c @ effects[:-1]])[lags]
    terms = multiply(blocks[..., None, None, :, :], on_device(xp.moveaxis(response, 2, 1), dtype))
    # A product with zero would let a NaN reach earlier outputs.
    late, _, early, _ = open_grid((length, 1, length, 1))
    forced = sk.sum(sk.where(early < late + (d is not None), terms, 0), (-2, -1))
    free = multiply(starts[..., None, None, :], on_device(c @ powers[:length], dtype))
    return add(forced, add(free[..., 0], free[..., 1])).reshape(*rows, -1, len(c))[..., :steps, :]


def _section(b: Any, a: Any, x: Array, state: Array | None = None) -> Array:
    """In this basis the powers of the matrix are those of a scaled rotation, and lose nothing to cancellation."""
    xp, centre, first = namespace_of(b, a), a[1] * -0.5, b[1] - b[0] * a[1]
    matrix = xp.asarray([[centre, 1], [centre * centre - a[2], centre]])
    into, out = xp.asarray([[first], [b[2] - b[0] * a[2] + centre * first]]), xp.eye(1, 2, dtype=matrix.dtype)
    start = sk.zeros((*x.shape[:-1], 2), x.dtype)
    if state is not None:
        start = sk.stack([state[..., 0], state[..., 1] + state[..., 0] * on_device(centre, x.dtype)], axis=-1)
    with np.errstate(all="ignore"):
        return _scan(x[..., None], start, matrix, into, out, xp.asarray([[b[0]]]))[..., 0]


def _factors(a: Any) -> list[Any]:
    """Of the denominator, in Leja's order, so that no partial product has a far larger gain than the whole."""
    if isinstance(a, Array):
        companion = sk.concat([-a[None, 1:], sk.eye(len(a) - 2, len(a) - 1, dtype=a.dtype)])
        return [sk.asarray([1, -pole, 0]) for pole in sk.linalg.eigvals(sk.astype(companion, sk.complex128))]
    require(np.isfinite(a), "the filter's coefficients must be finite")
    poles = np.roots(np.trim_zeros(a, "b"))
    poles, factors = poles[(poles.imag >= 0) | np.iscomplexobj(a)], []
    distances = np.log(np.abs(poles))
    while len(poles):
        pole, poles, distances = poles[at := distances.argmax()], np.delete(poles, at), np.delete(distances, at)
        is_pair = pole.imag and not np.iscomplexobj(a)
        factors.append(np.poly([pole, pole.conjugate() if is_pair else 0]))
        distances = distances + np.log(np.abs(np.polyval(factors[-1], poles)) + 1e-300)
    return factors


def _all_pole(a: Any, x: Array) -> Array:
    """A comb filter, whose lags are all multiples of one, is a short filter on so many interleaved lines."""
    *rows, steps = x.shape
    if isinstance(a, np.ndarray) and (lag := int(np.gcd.reduce(np.flatnonzero(a)))) > 1:
        lines = padded_lines(x, 0, -steps % lag).reshape(*rows, -1, lag)
        return _all_pole(a[::lag], lines.mT).mT.reshape(*rows, -1)[..., :steps]
    y = sk.astype(x, sk.complex128) if isinstance(a, Array) else x
    for factor in _factors(a):
        y = _section([1, 0, 0], factor, y)
    return y if x.dtype.is_complex else y.real


def _moving_sums(weights: Any, x: Array, after: int = 0) -> Array:
    line = weights[::-1].reshape(*[1] * (x.ndim - 1), -1)
    return weighted_sums(padded_lines(x, len(weights) - 1, after), line)


def _lengthened(line: Any, length: int) -> Any:
    return namespace_of(line).pad(line, (0, length - len(line)))


def _filtered(b: Any, a: Any, x: Array, state: Array | None) -> Array:
    """Along the last axis. The state is that of the transposed direct form II, as in SciPy."""
    if not x.size:
        return x
    if len(a) > 1 and max(len(a), len(b)) <= 3:
        start = None if state is None else padded_lines(state, 0, 2 - state.shape[-1])
        return _section(_lengthened(b, 3), _lengthened(a, 3), x, start)
    # The poles amplify the numerator's rounding, past what float32 can bear.
    wide = x.dtype if len(a) == 1 else sk.complex128 if x.dtype.is_complex else sk.float64
    y = _moving_sums(b, sk.astype(x, wide))
    if state is not None:
        y = y + padded_lines(state, 0, x.shape[-1] - state.shape[-1])
    return sk.astype(_all_pole(a, y) if len(a) > 1 else y, x.dtype)


def _final_state(b: Any, a: Any, x: Array, y: Array, state: Array) -> Array:
    """What the last inputs and outputs, and what is left of the first state, would add to the next outputs."""
    order, steps = state.shape[-1], x.shape[-1]
    if not (order and x.size):
        return state
    pending = [_moving_sums(line, each[..., -order:], order)[..., -order:] for line, each in ((b, x), (a, y))]
    return pending[0] - pending[1] + (padded_lines(state, -steps, steps) if steps < order else 0)


def _normalized(b: Any, a: Any) -> tuple[Any, Any]:
    b, a = coefficients(b, "b"), coefficients(a, "a")
    if max(b.ndim, a.ndim) > 1 or not (b.size and a.size):
        raise ShapeError(f"b and a must be vectors that are not empty, not of shapes {b.shape} and {a.shape}")
    xp = namespace_of(b, a)
    b, a = (each.reshape(-1) * (np.float64(1) if xp is np else 1.0) for each in (b, a))
    require(a[0] != 0, "the first coefficient of a cannot be 0")
    return b / a[0], a / a[0]


def _filter_type(x: Array, *others: Any) -> DType:
    """SciPy's, but that Python's numbers take the signal's width."""
    typed = [as_dtype(each.dtype) for each in (x, *others) if hasattr(each, "dtype")]
    dtype = statistic_type(sk.result_type(*typed)).accumulator
    lists = [coefficients(each, "a filter") for each in others if each is not None]
    return complex_of(dtype.part) if any(map(sk.iscomplexobj, lists)) else dtype


def _state_for(zi: Array, x: Array, axis: int, order: int) -> Array:
    """With the axis last."""
    shape = (*x.shape[:axis], order, *x.shape[axis + 1 :])
    if (
        zi.ndim != x.ndim
        or zi.shape[axis] != order
        or any(n not in (1, m) for n, m in zip(zi.shape, shape, strict=True))
    ):
        raise ShapeError(f"the filter's state must have the shape {shape}, not {zi.shape}")
    return sk.moveaxis(sk.broadcast_to(sk.astype(zi, x.dtype), shape), axis, -1)


@with_operands("x", "zi")
def lfilter(b: Any, a: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    """The filter with this numerator and denominator. With a first state `zi`, it also gives the last."""
    x, (axis,) = sk.astype(x, _filter_type(x, b, a, zi)), as_axes(as_integer(axis, "the axis"), x.ndim)
    (b, a), lines = _normalized(b, a), sk.moveaxis(x, axis, -1)
    state = None if zi is None else _state_for(zi, x, axis, max(len(a), len(b)) - 1)
    y = _filtered(b, a, lines, state)
    if state is None:
        return sk.moveaxis(y, -1, axis)
    return sk.moveaxis(y, -1, axis), sk.moveaxis(_final_state(b, a, lines, y, state), -1, axis)


def _sections(sos: Any) -> Any:
    rows = coefficients(sos, "sos")
    rows = (rows[None] if rows.ndim == 1 else rows) * (1.0 if isinstance(rows, Array) else np.float64(1))
    if rows.ndim != 2 or rows.shape[1] != 6 or not len(rows):
        raise ShapeError(f"sos must have the shape (sections, 6), not {rows.shape}")
    require(rows[:, 3] == 1, "sos[:, 3] must be all ones")
    return rows


@with_operands("x", "zi")
def sosfilt(sos: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    """The filter with these second-order sections. With a first state `zi`, it also gives the last."""
    x, (axis,) = sk.astype(x, _filter_type(x, sos, zi)), as_axes(as_integer(axis, "the axis"), x.ndim)
    rows, lines, states = _sections(sos), sk.moveaxis(x, axis, -1), []
    if zi is not None and zi.shape[:1] != (len(rows),):
        raise ShapeError(f"zi needs a state for each of {len(rows)} sections, but has the shape {zi.shape}")
    for at, row in enumerate(rows):
        state = None if zi is None else _state_for(zi[at], x, axis, 2)
        before, lines = lines, _filtered(row[:3], row[3:], lines, state)
        if state is not None:
            states.append(sk.moveaxis(_final_state(row[:3], row[3:], before, lines, state), -1, axis))
    return (sk.moveaxis(lines, -1, axis), sk.stack(states)) if states else sk.moveaxis(lines, -1, axis)


def lfilter_zi(b: Any, a: Any) -> Any:
    """The state in which the filter's response to ones is steady. For known coefficients it is a NumPy array."""
    b, a = _normalized(b, a)
    b, a = (_lengthened(each, max(len(a), len(b))) for each in (b, a))
    require(a.sum() != 0, "a filter with a pole at 1 has no steady state")
    return namespace_of(b, a).cumsum((b - a * (b.sum() / a.sum()))[:0:-1])[::-1]


def sosfilt_zi(sos: Any) -> Any:
    """The state in which the sections' response to ones is steady. For known coefficients it is a NumPy array."""
    states, gain, rows = [], 1, _sections(sos)
    for row in rows:
        states.append(lfilter_zi(row[:3], row[3:]) * gain)
        gain = gain * row[:3].sum() / row[3:].sum()
    return namespace_of(rows).stack(states)


def continued(x: Array, width: int, kind: str) -> Array:
    """Along the last axis, by its "even" or "odd" reflection, its "constant" ends or "zeros"."""
    if kind in ("even", "odd") and width >= x.shape[-1]:
        raise ShapeError(f"the signal must be longer than its padding of {width}, but has {x.shape[-1]} elements")
    widths = [*[(0, 0)] * (x.ndim - 1), (width, width)]
    y = sk.pad(x, widths, {"constant": "edge", "zeros": "constant"}.get(kind, "reflect"))
    return sk.pad(x, widths, "edge") * 2 - y if kind == "odd" else y


def _both_ways(run: Callable[[Array], Array], x: Array, axis: Any, padtype: Any, width: Any) -> Array:
    kind, lines = choice(padtype, ("odd", "even", "constant", None), "padtype"), sk.moveaxis(x, axis, -1)
    if (width := as_integer(width, "padlen") if kind else 0) < 0:
        raise BadValueError(f"padlen cannot be negative, but is {width}")
    y = run(run(continued(lines, width, kind or "even"))[..., ::-1])[..., ::-1]
    return sk.copy(sk.moveaxis(y[..., width : width + lines.shape[-1]], -1, axis))


@with_operands("x")
def filtfilt(
    b: Any,
    a: Any,
    x: Any,
    axis: int = -1,
    padtype: Any = "odd",
    padlen: Any = None,
    method: str = "pad",
    irlen: Any = None,
) -> Array:
    """`lfilter` forwards and then backwards, which shifts no phase."""
    choice(method, ("pad",), "method")
    dtype, (b, a) = _filter_type(x, b, a), _normalized(b, a)
    wide = dtype if len(a) <= 3 else sk.result_type(dtype, sk.float64)
    steady, width = on_device(lfilter_zi(b, a), wide), 3 * max(len(a), len(b)) if padlen is None else padlen
    y = _both_ways(lambda y: _filtered(b, a, y, steady * y[..., :1]), sk.astype(x, wide), axis, padtype, width)
    return sk.astype(y, dtype)


@with_operands("x")
def sosfiltfilt(sos: Any, x: Any, axis: int = -1, padtype: Any = "odd", padlen: Any = None) -> Array:
    """`sosfilt` forwards and then backwards, which shifts no phase."""
    dtype, rows = _filter_type(x, sos), _sections(sos)
    steady = on_device(sosfilt_zi(rows), dtype)
    if padlen is None:
        unused = min((rows[:, at] == 0).sum() for at in (2, 5)) if isinstance(rows, np.ndarray) else 0
        padlen = 3 * (2 * len(rows) + 1 - unused)

    def run(y: Array) -> Array:
        first = y[..., :1]
        for row, state in zip(rows, steady, strict=True):
            y = _filtered(row[:3], row[3:], y, state * first)
        return y

    return _both_ways(run, sk.astype(x, dtype), axis, padtype, padlen)
