"""Signals at another rate."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.numpy.dtype_functions import as_inexact
from spvkit.api.numpy.gathering import gather, open_grid
from spvkit.base.errors import BadValueError, ShapeError
from spvkit.ndimage.arithmetic import multiply
from spvkit.ndimage.definition import choice, coefficients, on_device, with_operands
from spvkit.ndimage.neighbourhoods import extended
from spvkit.signal.design import cheby1, firwin
from spvkit.signal.recursive import padded_lines, sosfilt, sosfiltfilt
from spvkit.signal.window_tables import named_window
from spvkit.tensor.shapes import as_integer

_MODES = {"constant": "constant", "edge": "nearest", "wrap": "wrap", "symmetric": "reflect", "reflect": "mirror"}
_LEVELS: dict[str, Any] = {"mean": sk.mean, "median": sk.median, "minimum": sk.min, "maximum": sk.max}


def _positive(given: Any, what: str) -> int:
    count = int(given) if isinstance(given, float) and given.is_integer() else as_integer(given, what)
    if count < 1:
        raise BadValueError(f"{what} must be at least 1, not {count}")
    return count


@with_operands("x", "t")
def resample(x: Any, num: int, t: Any = None, axis: int = 0, window: Any = None, domain: str = "time") -> Any:
    """`num` samples of a periodic signal, by cutting or padding its spectrum. With times `t`, also the new times."""
    (lines,), num = as_inexact(sk.moveaxis(x, axis, -1)), _positive(num, "num")
    is_time, length = choice(domain, ("time", "freq"), "domain") == "time", lines.shape[-1]
    spectrum, common = sk.fft.fft(lines) if is_time else lines, min(num, length)
    if window is not None:
        if callable(window):
            window = window(np.fft.fftfreq(length))
        is_named = isinstance(window, str | tuple | int | float)
        weights = np.fft.fftshift(named_window(window, length)) if is_named else coefficients(window, "the window")
        if weights.shape != (length,):
            raise ShapeError(f"the window must have the shape {(length,)}, not {weights.shape}")
        spectrum = spectrum * on_device(weights, spectrum.dtype if sk.iscomplexobj(weights) else spectrum.dtype.part)
    # The term at the lower rate's Nyquist frequency stands on both sides: halved if it was one, and summed if two.
    half, places = common // 2, sk.arange(common // 2 + 1, dtype=sk.int32)
    share = sk.where((places == half) & (common % 2 == 0 and length <= num), 0.5, 1) * (num / length)
    positive = padded_lines(spectrum[..., : half + 1] * share, 0, num - half - 1)
    negative = padded_lines(spectrum[..., length - half :] * share[:0:-1], num - half, 0)
    y = sk.moveaxis(sk.fft.ifft(positive + negative), -1, axis)
    y = sk.copy(y.real) if is_time and not lines.dtype.is_complex else y
    return y if t is None else (y, t[0] + (t[1] - t[0]) * (length / num) * sk.arange(num, dtype=as_inexact(t)[0].dtype))


def _polyphase(taps: Array, x: Array, up: int, down: int, delay: int, count: int, mode: str, cval: Any) -> Array:
    """y[m] is the sum over k of taps[m down + delay - k up] x[k]. No product with an inserted zero is formed."""
    depth, periods = -(-len(taps) // up), -(-count // up)
    latest, phase = np.divmod(np.arange(up) * down + delay, up)
    after = max((periods - 1) * down + int(latest[-1]) + 1 - x.shape[-1], 0)
    source = extended(x, [*[(0, 0)] * (x.ndim - 1), (depth - 1, after)], _MODES[choice(mode, _MODES, "mode")], cval)
    *rows, period, _, back = open_grid((*x.shape[:-1], periods, up, depth))
    values = gather(source, *rows, period * down + on_device(latest[:, None] + depth - 1, sk.int32) - back)
    weights = gather(padded_lines(taps, 0, -len(taps) % up), on_device(phase[:, None], sk.int32) + back * up)
    return sk.sum(multiply(values, weights), -1).reshape(*x.shape[:-1], -1)[..., :count]


def _require_taps(taps: Array, lines: Array) -> None:
    if taps.ndim != 1 or not (taps.size and lines.shape[-1]):
        raise ShapeError(f"the filter must be a vector, and neither empty, unlike {taps.shape} and {lines.shape[-1:]}")


@with_operands("h", "x")
def upfirdn(h: Any, x: Any, up: int = 1, down: int = 1, axis: int = -1, mode: str = "constant", cval: Any = 0) -> Array:
    """Puts `up` - 1 zeros between the samples, convolves with h, and keeps one in `down`."""
    (taps, lines), up, down = as_inexact(h, sk.moveaxis(x, axis, -1)), _positive(up, "up"), _positive(down, "down")
    _require_taps(taps, lines)
    count = ((lines.shape[-1] - 1) * up + len(taps) - 1) // down + 1
    return sk.copy(sk.moveaxis(_polyphase(taps, lines, up, down, 0, count, mode, cval), -1, axis))


@with_operands("x")
def resample_poly(
    x: Any,
    up: int,
    down: int,
    axis: int = 0,
    window: Any = ("kaiser", 5.0),
    padtype: str = "constant",
    cval: Any = None,
) -> Array:
    """The signal at `up / down` times its rate, through a low-pass filter: one with this window, or these taps."""
    common = math.gcd(up := _positive(up, "up"), down := _positive(down, "down"))
    (lines,), up, down = as_inexact(sk.moveaxis(x, axis, -1)), up // common, down // common
    if choice(padtype, (*_MODES, *_LEVELS), "padtype") != "constant" and cval is not None:
        raise BadValueError('cval is only for the padtype "constant"')
    if up == down:
        return sk.copy(x)
    if isinstance(window, str | tuple | int | float):
        window = on_device(firwin(20 * max(up, down) + 1, 1 / max(up, down), window=window), lines.dtype)
    taps, lines = as_inexact(window, lines)
    _require_taps(taps, lines)
    level = _LEVELS[padtype](lines, -1, keepdims=True) if padtype in _LEVELS else 0
    count, mode = -(-lines.shape[-1] * up // down), padtype if padtype in _MODES else "constant"
    y = _polyphase(taps * up, lines - level, up, down, (len(taps) - 1) // 2, count, mode, 0 if cval is None else cval)
    return sk.moveaxis(y + level, -1, axis)


@with_operands("x")
def decimate(
    x: Any, q: int, n: int | None = None, ftype: str = "iir", axis: int = -1, zero_phase: bool = True
) -> Array:
    """One sample in q, after a Chebyshev filter of order n, or a Hamming window's."""
    (lines,), q = as_inexact(sk.moveaxis(x, axis, -1)), _positive(q, "q")
    if choice(ftype, ("iir", "fir"), "ftype") == "iir":
        sections = cheby1(8 if n is None else n, 0.05, 0.8 / q, output="sos").tolist()
        y = (sosfiltfilt if zero_phase else sosfilt)(sections, lines)[..., ::q]
    else:
        taps = on_device(firwin((20 * q if n is None else n) + 1, 1 / q), lines.dtype)
        y = _polyphase(taps, lines, 1, q, (len(taps) - 1) // 2 * zero_phase, -(-lines.shape[-1] // q), "constant", 0)
    return sk.copy(sk.moveaxis(y, -1, axis))
