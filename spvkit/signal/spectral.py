"""The short-time Fourier transform, its inverse, and the estimates of spectra that are made of it."""

from __future__ import annotations

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.numpy.dtype_functions import as_inexact
from spvkit.api.numpy.elementwise import from_parts
from spvkit.api.numpy.gathering import gather, open_grid
from spvkit.api.numpy.ranges import iota
from spvkit.base.dtypes import DType
from spvkit.base.errors import BadValueError, ShapeError
from spvkit.ndimage.definition import choice, coefficients, on_device, require_real, with_operands
from spvkit.ndimage.neighbourhoods import windows
from spvkit.signal.recursive import continued, padded_lines
from spvkit.signal.window_tables import named_window
from spvkit.tensor.shapes import as_axes, as_integer, as_integers

_USUAL_LENGTH = 256


@with_operands("data")
def detrend(data: Any, axis: int = -1, type: str = "linear", bp: Any = 0, overwrite_data: bool = False) -> Array:
    """Less its mean, or less the line that fits it best between each two breakpoints."""
    (lines,) = as_inexact(sk.moveaxis(data, axis, -1))
    if choice(type, ("linear", "l", "constant", "c"), "type")[0] == "c":
        return sk.moveaxis(lines - sk.mean(lines, -1, keepdims=True), -1, axis)
    ends = sorted({0, *as_integers(bp, "a breakpoint"), lines.shape[-1]})
    if (ends[0], ends[-1]) != (0, lines.shape[-1]):
        raise BadValueError(f"the breakpoints must lie from 0 to {lines.shape[-1]}, not at {bp}")

    def residuals(start: int, stop: int) -> Array:
        count, centred = stop - start, detrend(lines[..., start:stop], type="constant")
        ramp = (sk.astype(iota(count), lines.dtype.part) - (count - 1) / 2) * (12 / max(count**3 - count, 1)) ** 0.5
        return sk.subtract(centred, ramp * sk.sum(centred * ramp, -1, keepdims=True))

    return sk.moveaxis(sk.concat([residuals(*pair) for pair in pairwise(ends)] or [lines], axis=-1), -1, axis)


_detrended = detrend


@with_operands("x")
def hilbert(x: Any, N: int | None = None, axis: int = -1) -> Array:
    """The analytic signal, whose real part is x and whose spectrum has no negative frequency."""
    require_real(x)
    spectrum = sk.fft.fft(sk.moveaxis(x, axis, -1), N)
    places, count = iota(spectrum.shape[-1]), spectrum.shape[-1]
    gains = sk.astype(sk.sign(places) * sk.sign(count - places - places) + 1, spectrum.dtype.part)
    return sk.moveaxis(sk.fft.ifft(spectrum * gains), -1, axis)


class _Segments(NamedTuple):
    """How a signal is cut up."""

    window: Array
    step: int
    nfft: int

    @classmethod
    def of(
        cls, window: Any, nperseg: Any, noverlap: Any, nfft: Any, most: int, real: DType, share: int = 2
    ) -> _Segments:
        """A named window shrinks to the `most` that the signal has. By default one `share` of a segment overlaps."""
        if nperseg is not None and int(nperseg) < 1:
            raise BadValueError(f"nperseg must be positive, not {nperseg}")
        if isinstance(window, str | tuple):
            weights = named_window(window, min(_USUAL_LENGTH if nperseg is None else int(nperseg), most))
        elif (weights := coefficients(window, "the window")).ndim != 1 or nperseg not in (None, len(weights)):
            raise ShapeError(f"the window must be a vector of nperseg elements, not of shape {weights.shape}")
        if not 0 < (length := len(weights)) <= most:
            raise ShapeError(f"a window of {length} elements does not fit a signal of {most}")
        overlap, nfft = length // share if noverlap is None else int(noverlap), length if nfft is None else int(nfft)
        if not overlap < length <= nfft:
            raise BadValueError(f"noverlap < nperseg <= nfft must hold, but they are {overlap}, {length} and {nfft}")
        return cls(on_device(weights, real), length - overlap, nfft)

    def gain(self, scaling: str, fs: Any) -> Array:
        """What the transforms are divided by."""
        return sk.sum(self.window) if scaling == "spectrum" else sk.sqrt(sk.sum(self.window * self.window) * fs)

    def spectra(self, lines: Array, fs: Any, detrend: Any, is_onesided: bool, scaling: str) -> Array:
        """(..., segments, frequencies)."""
        size, rows = [*[1] * (lines.ndim - 1), len(self.window)], lines.ndim - 1
        segments = windows(lines, size)[(*[slice(None)] * rows, slice(None, None, self.step), *[0] * rows)]
        if detrend:
            segments = detrend(sk.copy(segments)) if callable(detrend) else _detrended(segments, type=detrend)
        weights = self.window / self.gain(choice(scaling, ("density", "spectrum"), "scaling"), fs)
        return (sk.fft.rfft if is_onesided else sk.fft.fft)(segments * weights, self.nfft)

    def folded(self, powers: Array, is_onesided: bool) -> Array:
        """One side takes the other's power too."""
        places = iota(powers.shape[-1])
        return sk.where((places > 0) & (places * 2 != self.nfft), powers * 2, powers) if is_onesided else powers

    def frequencies(self, fs: Any, is_onesided: bool) -> Array:
        return (sk.fft.rfftfreq if is_onesided else sk.fft.fftfreq)(self.nfft, 1 / fs, dtype=self.window.dtype)

    def along(self, axis: int, spectra: Array, fs: Any, is_onesided: bool, start: float) -> tuple[Array, Array, Array]:
        """The frequencies, the times, and the spectra with the frequencies on the axis and the times last."""
        times = (sk.astype(iota(spectra.shape[-2]), self.window.dtype) * self.step + start) / fs
        return self.frequencies(fs, is_onesided), times, sk.moveaxis(spectra, -1, axis - (axis < 0))


@with_operands("x")
def stft(
    x: Any,
    fs: float = 1.0,
    window: Any = "hann_periodic",
    nperseg: Any = 256,
    noverlap: Any = None,
    nfft: Any = None,
    detrend: Any = False,
    return_onesided: bool = True,
    boundary: Any = "zeros",
    padded: bool = True,
    axis: int = -1,
    scaling: str = "spectrum",
) -> tuple[Array, Array, Array]:
    """The frequencies, the times, and the Fourier transform of each windowed segment."""
    (lines,), scaling = as_inexact(sk.moveaxis(x, axis, -1)), choice(scaling, ("spectrum", "psd"), "scaling")
    cut = _Segments.of(window, nperseg, noverlap, nfft, lines.shape[-1], lines.dtype.part)
    length, is_onesided = len(cut.window), return_onesided and not lines.dtype.is_complex
    if choice(boundary, ("even", "odd", "constant", "zeros", None), "boundary"):
        lines = continued(lines, length // 2, boundary)
    if padded:
        lines = padded_lines(lines, 0, (length - lines.shape[-1]) % cut.step % length)
    spectra = cut.spectra(lines, fs, detrend, is_onesided, "density" if scaling == "psd" else scaling)
    return cut.along(axis, spectra, fs, is_onesided, 0 if boundary else length / 2)


def _overlap_add(segments: Array, step: int) -> Array:
    *rows, count, length = segments.shape
    layers = -(-length // step)
    *places, block, within, layer = open_grid((*rows, count + layers - 1, step, layers))
    segment, offset = block - layer, within + layer * step
    parts = sk.where(
        (segment >= 0) & (segment < count) & (offset < length), gather(segments, *places, segment, offset), 0
    )
    return sk.sum(parts, -1).reshape(*rows, -1)[..., : (count - 1) * step + length]


@with_operands("Zxx")
def istft(
    Zxx: Any,
    fs: float = 1.0,
    window: Any = "hann_periodic",
    nperseg: Any = None,
    noverlap: Any = None,
    nfft: Any = None,
    input_onesided: bool = True,
    boundary: bool = True,
    time_axis: int = -1,
    freq_axis: int = -2,
    scaling: str = "spectrum",
) -> tuple[Array, Array]:
    """The times, and the signal whose `stft` is nearest to this one."""
    time_axis, freq_axis = as_axes((time_axis, freq_axis), Zxx.ndim)
    (spectra,) = as_inexact(sk.moveaxis(Zxx, (time_axis, freq_axis), (-2, -1)))
    usual = 2 * (spectra.shape[-1] - 1) if input_onesided else spectra.shape[-1]
    length = usual if nperseg is None else int(nperseg)
    nfft = usual + (input_onesided and length == usual + 1) if nfft is None else nfft
    cut = _Segments.of(window, length, noverlap, nfft, length, spectra.dtype.part)
    segments = (sk.fft.irfft if input_onesided else sk.fft.ifft)(spectra, cut.nfft)[..., :length]
    gain = cut.gain(choice(scaling, ("spectrum", "psd"), "scaling"), fs)
    weight = _overlap_add(sk.broadcast_to(cut.window * cut.window, segments.shape[-2:]), cut.step)
    x = _overlap_add(segments * (cut.window * gain), cut.step) / sk.where(weight > 1e-10, weight, 1)
    x = x[..., length // 2 : x.shape[-1] - length // 2] if boundary else x
    x = sk.copy(sk.moveaxis(x, -1, time_axis - (freq_axis < time_axis)))
    return sk.astype(iota(len(x)), cut.window.dtype) / fs, x


def _powers(spectra: Array) -> Array:
    return spectra.real * spectra.real + spectra.imag * spectra.imag


@with_operands("x")
def spectrogram(
    x: Any,
    fs: float = 1.0,
    window: Any = ("tukey_periodic", 0.25),
    nperseg: Any = None,
    noverlap: Any = None,
    nfft: Any = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    mode: str = "psd",
) -> tuple[Array, Array, Array]:
    """The frequencies, the times, and each segment's power, or another `mode` of its transform."""
    (lines,) = as_inexact(sk.moveaxis(x, axis, -1))
    cut = _Segments.of(window, nperseg, noverlap, nfft, lines.shape[-1], lines.dtype.part, share=8)
    is_onesided = return_onesided and not lines.dtype.is_complex
    modes: dict[str, Any] = {
        "psd": lambda spectra: cut.folded(_powers(spectra), is_onesided),
        "complex": sk.copy,
        "magnitude": sk.abs,
        "angle": sk.angle,
        "phase": lambda spectra: sk.unwrap(sk.angle(spectra)),
    }
    spectra = modes[choice(mode, modes, "mode")](cut.spectra(lines, fs, detrend, is_onesided, scaling))
    return cut.along(axis, spectra, fs, is_onesided, len(cut.window) / 2)


@with_operands("x", "y")
def _averaged(
    x: Array,
    fs: Any,
    cutting: Any,
    detrend: Any,
    onesided: bool,
    scaling: str,
    axis: int,
    average: str,
    y: Array | None = None,
) -> tuple[Array, Array]:
    axis = as_integer(axis, "the axis")
    signals = as_inexact(*(sk.moveaxis(each, axis, -1) for each in (x, y) if each is not None))
    length, is_onesided = max(each.shape[-1] for each in signals), onesided and not signals[0].dtype.is_complex
    window, nperseg, noverlap, nfft = cutting
    cut = _Segments.of(window, nperseg, noverlap, nfft, length, signals[0].dtype.part)
    first, *second = (
        cut.spectra(padded_lines(each, 0, length - each.shape[-1]), fs, detrend, is_onesided, scaling)
        for each in signals
    )
    powers = sk.conj(first) * second[0] if second else _powers(first)
    if choice(average, ("mean", "median"), "average") == "mean":
        estimate = sk.mean(powers, -2)
    else:
        # The median of so many exponential variables, over their mean.
        terms = np.arange(1, (powers.shape[-2] - 1) // 2 * 2 + 2)
        parts = [sk.median(part, -2) for part in ((powers.real, powers.imag) if second else (powers,))]
        estimate = (from_parts(*parts) if second else parts[0]) / float(-np.sum((-1.0) ** terms / terms))
    return cut.frequencies(fs, is_onesided), sk.moveaxis(cut.folded(estimate, is_onesided), -1, axis)


def welch(
    x: Any,
    fs: float = 1.0,
    window: Any = "hann_periodic",
    nperseg: Any = None,
    noverlap: Any = None,
    nfft: Any = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    average: str = "mean",
) -> tuple[Array, Array]:
    """The frequencies, and the power at each, averaged over the segments."""
    return _averaged(x, fs, (window, nperseg, noverlap, nfft), detrend, return_onesided, scaling, axis, average)


def csd(
    x: Any,
    y: Any,
    fs: float = 1.0,
    window: Any = "hann_periodic",
    nperseg: Any = None,
    noverlap: Any = None,
    nfft: Any = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    average: str = "mean",
) -> tuple[Array, Array]:
    """The frequencies, and the cross power at each, averaged over the segments."""
    other = None if y is x else y
    return _averaged(x, fs, (window, nperseg, noverlap, nfft), detrend, return_onesided, scaling, axis, average, other)


@with_operands("x", "y")
def coherence(
    x: Any,
    y: Any,
    fs: float = 1.0,
    window: Any = "hann_periodic",
    nperseg: Any = None,
    noverlap: Any = None,
    nfft: Any = None,
    detrend: Any = "constant",
    axis: int = -1,
) -> tuple[Array, Array]:
    """The frequencies, and the share of the power at each that the signals have in common."""
    (frequencies, cross), (_, first), (_, second) = (
        csd(*pair, fs, window, nperseg, noverlap, nfft, detrend, axis=axis) for pair in ((x, y), (x, x), (y, y))
    )
    return frequencies, sk.abs(cross) ** 2 / first / second


@with_operands("x")
def periodogram(
    x: Any,
    fs: float = 1.0,
    window: Any = "boxcar",
    nfft: Any = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
) -> tuple[Array, Array]:
    """The frequencies, and the power at each, of the whole signal."""
    lines = sk.moveaxis(x, axis, -1)[..., :nfft]
    window, cropped = "boxcar" if window is None else window, sk.moveaxis(lines, -1, axis)
    return welch(cropped, fs, window, lines.shape[-1], 0, nfft, detrend, return_onesided, scaling, axis)
