"""The coefficients of filters, and their responses. The host computes these few numbers, as NumPy's float64 arrays."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from spvkit.base.errors import BadValueError, ShapeError
from spvkit.ndimage.definition import choice
from spvkit.signal.prototypes import PROTOTYPES
from spvkit.signal.window_tables import named_window
from spvkit.tensor.shapes import as_integer, as_shape, int32_size

_BANDS = {
    **dict.fromkeys(("lowpass", "low", "lp"), "lowpass"),
    **dict.fromkeys(("highpass", "high", "hp"), "highpass"),
    **dict.fromkeys(("bandpass", "band", "bp", "pass"), "bandpass"),
    **dict.fromkeys(("bandstop", "stop", "bs"), "bandstop"),
}


def _edges(given: Any, fs: float | None, is_analog: bool = False) -> Any:
    """Of a digital filter, as shares of the Nyquist frequency."""
    if is_analog and fs is not None:
        raise BadValueError("an analog filter takes no fs")
    edges, top = np.array(given, float, ndmin=1), math.inf if is_analog else 1 if fs is None else fs / 2
    if edges.ndim > 1 or not edges.size or not np.all(np.diff([0, *edges, top]) > 0):
        raise BadValueError(f"the frequencies must increase, and lie between 0 and {top}, unlike {given}")
    return edges if is_analog else edges / top


def _moved(z: Any, p: Any, k: float, band: str, edges: Any) -> tuple[Any, Any, float]:
    """An analog low-pass filter with its edge at 1, as one for this band."""
    surplus, width = len(p) - len(z), edges[0] if len(edges) == 1 else edges[1] - edges[0]
    if band in ("highpass", "bandstop"):
        z, p, k, surplus = np.append(1 / z, np.zeros(surplus)), 1 / p, k * (np.prod(-z) / np.prod(-p)).real, 0
    z, p, k = z * width, p * width, k * width**surplus
    if len(edges) == 1:
        return z, p, k
    z, p = (np.concatenate([x / 2 + sign * np.sqrt(x * x / 4 - edges.prod() + 0j) for sign in (1, -1)]) for x in (z, p))
    return np.append(z, np.zeros(surplus)), p, k


def iirfilter(
    N: int,
    Wn: Any,
    rp: Any = None,
    rs: Any = None,
    btype: str = "band",
    analog: bool = False,
    ftype: str = "butter",
    output: str = "ba",
    fs: Any = None,
) -> Any:
    """A recursive filter of order N, as "ba", "zpk" or "sos". `rp` and `rs` are ripples in decibels."""
    band, edges = _BANDS[choice(btype, _BANDS, "btype")], _edges(Wn, fs, analog)
    if len(edges) != (count := 1 + band.startswith("band")):
        raise BadValueError(f"a {band} filter needs {count} frequencies, not {len(edges)}")
    if as_integer(N, "the order") < 1:
        raise BadValueError(f"the order must be positive, not {N}")
    z, p, k = PROTOTYPES[choice(ftype, PROTOTYPES, "ftype")](int(N), rp, rs)
    z, p, k = _moved(z, p, k, band, edges if analog else np.tan(np.pi / 2 * edges))
    if not analog:
        k *= (np.prod(1 - z) / np.prod(1 - p)).real
        z, p = np.append((1 + z) / (1 - z), -np.ones(len(p) - len(z))), (1 + p) / (1 - p)
    if choice(output, ("ba", "zpk", "sos"), "output") == "sos" and analog:
        raise BadValueError('an analog filter comes as "ba" or "zpk"')
    return (z, p, k) if output == "zpk" else zpk2sos(z, p, k) if output == "sos" else zpk2tf(z, p, k)


def butter(N: int, Wn: Any, btype: str = "low", analog: bool = False, output: str = "ba", fs: Any = None) -> Any:
    """A Butterworth filter, which has no ripple."""
    return iirfilter(N, Wn, None, None, btype, analog, "butter", output, fs)


def cheby1(
    N: int, rp: float, Wn: Any, btype: str = "low", analog: bool = False, output: str = "ba", fs: Any = None
) -> Any:
    """A Chebyshev filter with ripple in the pass band."""
    return iirfilter(N, Wn, rp, None, btype, analog, "cheby1", output, fs)


def cheby2(
    N: int, rs: float, Wn: Any, btype: str = "low", analog: bool = False, output: str = "ba", fs: Any = None
) -> Any:
    """A Chebyshev filter with ripple in the stop band."""
    return iirfilter(N, Wn, None, rs, btype, analog, "cheby2", output, fs)


def ellip(
    N: int, rp: float, rs: float, Wn: Any, btype: str = "low", analog: bool = False, output: str = "ba", fs: Any = None
) -> Any:
    """An elliptic filter, with ripple in both bands."""
    return iirfilter(N, Wn, rp, rs, btype, analog, "ellip", output, fs)


def _resonator(w0: float, quality: float, fs: float) -> tuple[float, Any]:
    (angle,) = np.pi * _edges(w0, fs)
    gain = 1 / (1 + math.tan(angle / quality / 2))
    return gain, np.array([1, -2 * gain * math.cos(angle), 2 * gain - 1])


def iirnotch(w0: float, Q: float, fs: float = 2.0) -> tuple[Any, Any]:
    """The b and a of a section that removes one frequency, over a width of w0 / Q."""
    gain, a = _resonator(w0, Q, fs)
    return np.array([gain, a[1], gain]), a


def iirpeak(w0: float, Q: float, fs: float = 2.0) -> tuple[Any, Any]:
    """The b and a of a section that passes one frequency, over a width of w0 / Q."""
    gain, a = _resonator(w0, Q, fs)
    return np.array([1 - gain, 0, gain - 1]), a


def _kaiser_beta(attenuation: float) -> float:
    excess = max(attenuation - 21, 0)
    return 0.1102 * (attenuation - 8.7) if attenuation > 50 else float(0.5842 * excess**0.4 + 0.07886 * excess)


def kaiserord(ripple: float, width: float) -> tuple[int, float]:
    """The length and beta of a Kaiser window, for a ripple in decibels and a transition so wide."""
    if abs(ripple) < 8:
        raise BadValueError(f"Kaiser's formula needs a ripple of at least 8 decibels, not {ripple}")
    return math.ceil((abs(ripple) - 7.95) / 2.285 / (math.pi * width) + 1), _kaiser_beta(abs(ripple))


def firwin(
    numtaps: int,
    cutoff: Any,
    *,
    width: Any = None,
    window: Any = "hamming",
    pass_zero: Any = True,
    scale: bool = True,
    fs: Any = None,
) -> Any:
    """The taps of a windowed ideal filter, which changes between passing and stopping at each cutoff."""
    edges, (count,) = _edges(cutoff, fs), int32_size(as_shape(numtaps))
    if isinstance(pass_zero, str):
        band = choice(pass_zero, ("lowpass", "highpass", "bandpass", "bandstop"), "pass_zero")
        if band.startswith("band") != (len(edges) > 1):
            raise BadValueError(f"a {band} filter cannot have {len(edges)} cutoffs")
        pass_zero = band in ("lowpass", "bandstop")
    passes_nyquist = (len(edges) % 2 == 0) == bool(pass_zero)
    if passes_nyquist and count % 2 == 0:
        raise BadValueError("a filter that passes the Nyquist frequency needs an odd number of taps")
    if width is not None:
        window = "kaiser", _kaiser_beta(2.285 * (count - 1) * math.pi * width / (1 if fs is None else fs / 2) + 7.95)
    bands = np.reshape([*[0] * bool(pass_zero), *edges, *[1] * passes_nyquist], (-1, 2, 1))
    lags, (low, high) = np.arange(count) - (count - 1) / 2, bands[0]
    taps = np.diff(bands * np.sinc(bands * lags), axis=1).sum((0, 1)) * named_window(window, count, False)
    centre = 0 if low == 0 else 1 if high == 1 else (low + high) / 2
    return taps / (taps @ np.cos(np.pi * lags * centre)) if scale else taps


def zpk2tf(z: Any, p: Any, k: Any) -> tuple[Any, Any]:
    """The b and a of a filter with these zeros, poles and gain."""
    b, a = (np.real_if_close(np.atleast_1d(np.poly(np.asarray(roots))), 1e4) for roots in (z, p))
    return k * b, a


def tf2zpk(b: Any, a: Any) -> tuple[Any, Any, Any]:
    """The zeros, poles and gain of a filter."""
    b, a = (np.trim_zeros(np.array(each, ndmin=1) * np.float64(1), "f") for each in (b, a))
    if not (b.size and a.size):
        raise BadValueError("b and a each need a coefficient that is not 0")
    return np.roots(b), np.roots(a), b[0] / a[0]


def _upper_half(roots: Any, count: int) -> list[complex]:
    """One of each conjugate pair, and then the real roots, with zeros to make up the count."""
    roots = np.append(np.asarray(roots, complex), np.zeros(count - len(roots)))
    is_real = np.abs(roots.imag) <= 1e-13 * np.abs(roots)
    if np.sign(roots.imag[~is_real]).sum():
        raise BadValueError("complex zeros and poles must come in conjugate pairs")
    return [*np.sort(roots[~is_real & (roots.imag > 0)]), *np.sort(roots[is_real].real)]


def zpk2sos(z: Any, p: Any, k: Any) -> Any:
    """Second-order sections. Each has the zeros nearest to its poles, and the last the poles nearest to the circle."""
    count = max(len(z), len(p), 1)
    zeros, poles = (_upper_half(roots, count + count % 2) for roots in (z, p))

    def pair(roots: list[complex], distance: Callable[[complex], float]) -> list[complex]:
        roots.remove(first := min(roots, key=distance))
        if first.imag:
            return [first, first.conjugate()]
        roots.remove(second := min((root for root in roots if not root.imag), key=distance))
        return [first, second]

    def section() -> Any:
        below = pair(poles, lambda pole: abs(1 - abs(pole)))
        return np.concatenate([np.poly(pair(zeros, lambda zero: abs(zero - below[0]))), np.poly(below)]).real

    sos = np.array([section() for _ in range((count + 1) // 2)][::-1])
    sos[0, :3] *= k
    return sos


def tf2sos(b: Any, a: Any) -> Any:
    """The second-order sections of a filter."""
    return zpk2sos(*tf2zpk(b, a))


def _frequencies(given: Any, whole: bool, fs: float, has_end: bool = False) -> Any:
    if given is None or isinstance(given, int | np.integer):
        return np.linspace(0, fs if whole else fs / 2, 512 if given is None else given, has_end and not whole)
    return np.array(given, float, ndmin=1)


def freqz(
    b: Any,
    a: Any = 1,
    worN: Any = 512,
    whole: bool = False,
    plot: None = None,
    fs: float = math.tau,
    include_nyquist: bool = False,
) -> tuple[Any, Any]:
    """The frequencies, and the filter's complex response at each."""
    choice(plot, (None,), "plot")
    w, (b, a) = _frequencies(worN, whole, fs, include_nyquist), (np.array(each, ndmin=1) for each in (b, a))
    if max(b.ndim, a.ndim) > 1:
        raise ShapeError(f"b and a must be vectors, not of shapes {b.shape} and {a.shape}")
    delay = np.exp(-1j * math.tau / fs * w)
    return w, np.polyval(b[::-1], delay) / np.polyval(a[::-1], delay)


def freqz_sos(sos: Any, worN: Any = 512, whole: bool = False, fs: float = math.tau) -> tuple[Any, Any]:
    """The frequencies, and the complex response of second-order sections at each."""
    w = _frequencies(worN, whole, fs)
    return w, np.prod([freqz(row[:3], row[3:], w, fs=fs)[1] for row in np.array(sos, ndmin=2)], axis=0)
