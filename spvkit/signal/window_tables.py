"""The values of the windows, which the host computes in float64. Each function takes a length above 1."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from spvkit.base.errors import ArgumentError, BadValueError
from spvkit.ndimage.definition import choice
from spvkit.tensor.shapes import as_shape, int32_size

SHAPES: dict[str, Callable[..., Any]] = {}


def _shape(function: Callable[..., Any]) -> Callable[..., Any]:
    SHAPES[function.__name__] = function
    return function


def _offsets(count: int) -> Any:
    return np.abs(np.arange(count) - (count - 1) / 2)


def _radii(count: int) -> Any:
    """The distances from the middle, 1 at the ends."""
    return _offsets(count) / ((count - 1) / 2)


@_shape
def general_cosine(M: int, a: Any) -> Any:
    """A weighted sum of cosines."""
    return np.cos(np.pi * np.outer(_radii(M), np.arange(len(a)))) @ np.asarray(a, float)


@_shape
def general_hamming(M: int, alpha: float) -> Any:
    """A cosine, raised by `alpha`."""
    return general_cosine(M, [alpha, 1 - alpha])


def _of_cosines(name: str, doc: str, *weights: float) -> None:
    def function(M: int) -> Any:
        return general_cosine(M, weights)

    function.__name__, function.__doc__ = name, doc
    _shape(function)


_of_cosines("boxcar", "All ones.", 1)
_of_cosines("hann", "A raised cosine, whose ends are 0.", 0.5, 0.5)
_of_cosines("hamming", "A raised cosine, whose ends are 0.08.", 0.54, 0.46)
_of_cosines("blackman", "Blackman's sum of three cosines.", 0.42, 0.5, 0.08)
_of_cosines("blackmanharris", "Harris's sum of four cosines.", 0.35875, 0.48829, 0.14128, 0.01168)
_of_cosines("nuttall", "Nuttall's sum of four cosines.", 0.3635819, 0.4891775, 0.1365995, 0.0106411)
_of_cosines("flattop", "For measuring amplitudes.", 0.21557895, 0.41663158, 0.277263158, 0.083578947, 0.006947368)


@_shape
def bartlett(M: int) -> Any:
    """A triangle whose ends are 0."""
    return 1 - _radii(M)


@_shape
def triang(M: int) -> Any:
    """A triangle whose ends are not 0."""
    return 1 - _offsets(M) / ((M + 1) // 2)


@_shape
def barthann(M: int) -> Any:
    """A mixture of `bartlett` and `hann`."""
    return 0.62 - 0.24 * _radii(M) + 0.38 * np.cos(np.pi * _radii(M))


@_shape
def bohman(M: int) -> Any:
    """Half a cosine, convolved with itself."""
    return (1 - _radii(M)) * np.cos(np.pi * _radii(M)) + np.sin(np.pi * (1 - _radii(M))) / np.pi


@_shape
def parzen(M: int) -> Any:
    """A cubic B-spline."""
    r = _offsets(M) / (M / 2)
    return np.where(_radii(M) <= 0.5, 1 - 6 * r * r * (1 - r), 2 * (1 - r) ** 3)


@_shape
def cosine(M: int) -> Any:
    """Half a period of a cosine."""
    return np.cos(np.pi * _offsets(M) / M)


@_shape
def lanczos(M: int) -> Any:
    """The main lobe of a sinc."""
    return np.sinc(_radii(M))


@_shape
def tukey(M: int, alpha: float = 0.5) -> Any:
    """Ones, of which the share `alpha` tapers as a cosine."""
    taper = np.clip((1 - _radii(M)) / min(alpha, 1), 0, 1) if alpha > 0 else np.ones(M)
    return 0.5 - 0.5 * np.cos(np.pi * taper)


@_shape
def kaiser(M: int, beta: float) -> Any:
    """Kaiser's window, which narrows as `beta` grows."""
    return np.i0(beta * np.sqrt(1 - _radii(M) ** 2)) / np.i0(beta)


@_shape
def general_gaussian(M: int, p: float, sig: float) -> Any:
    """A Gaussian with the power 2p."""
    return np.exp(-0.5 * (_offsets(M) / sig) ** (2 * p))


@_shape
def gaussian(M: int, std: float) -> Any:
    """A Gaussian whose peak is 1."""
    return general_gaussian(M, 1, std)


@_shape
def exponential(M: int, center: float | None = None, tau: float = 1.0) -> Any:
    """A decay to both sides of the centre."""
    return np.exp(-(_offsets(M) if center is None else np.abs(np.arange(M) - center)) / tau)


@_shape
def chebwin(M: int, at: float) -> Any:
    """The Dolph-Chebyshev window, whose side lobes are all `at` decibels down."""
    angles = np.pi * np.arange(M) / M
    x = np.cosh(np.arccosh(10 ** (abs(at) / 20)) / (M - 1)) * np.cos(angles)
    window = np.fft.fft(np.cos((M - 1) * np.arccos(x + 0j)).real * np.exp(1j * (M - 1) * angles)).real
    return window / window.max()


def sampled(name: str, length: Any, is_symmetric: bool, *arguments: Any, **keywords: Any) -> Any:
    """A periodic window is a symmetric one without its last element."""
    (count,) = int32_size(as_shape(length))
    return SHAPES[name](count + (not is_symmetric), *arguments, **keywords)[:count] if count > 1 else np.ones(count)


def named_window(window: Any, length: Any, is_periodic: bool = True) -> Any:
    """From a name, a tuple of a name and parameters, or Kaiser's beta."""
    name, *parameters = (
        window if isinstance(window, tuple) else [window] if isinstance(window, str) else ("kaiser", window)
    )
    if not isinstance(name, str):
        raise BadValueError(f"a window's tuple must start with its name, not with {name!r}")
    is_periodic = name.endswith("_periodic") or (is_periodic and not name.endswith("_symmetric"))
    name = choice(name.removesuffix("_periodic").removesuffix("_symmetric"), SHAPES, "the window")
    try:
        return sampled(name, length, not is_periodic, *parameters)
    except ArgumentError:
        raise
    except TypeError:
        raise BadValueError(f"the window {name} cannot be made with the parameters {tuple(parameters)}") from None
