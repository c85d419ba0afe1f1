"""The zeros, poles and gain of analog low-pass filters whose edge is at 1."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from spvkit.base.errors import BadValueError

_Filter = tuple[Any, Any, float]


def _angles(order: int) -> Any:
    return np.pi / 2 * np.arange(1 - order, order, 2) / order


def _ripple(decibels: float | None, name: str) -> float:
    if decibels is None or not decibels > 0:
        raise BadValueError(f"this filter needs a positive {name}, in decibels, not {decibels}")
    return math.sqrt(math.expm1(decibels / 10 * math.log(10)))


def _with_gain(zeros: Any, poles: Any, even_ripple: float = 0) -> _Filter:
    """An even order starts at the bottom of its ripple."""
    gain = (np.prod(-poles) / np.prod(-zeros)).real
    return zeros, poles, float(gain if len(poles) % 2 else gain / math.hypot(1, even_ripple))


def _butterworth(order: int, rp: Any, rs: Any) -> _Filter:
    return np.zeros(0), -np.exp(1j * _angles(order)), 1.0


def _chebyshev_poles(order: int, ripple: float) -> Any:
    return -np.sinh(math.asinh(1 / ripple) / order + 1j * _angles(order))


def _chebyshev(order: int, rp: Any, rs: Any) -> _Filter:
    return _with_gain(np.zeros(0), _chebyshev_poles(order, ripple := _ripple(rp, "rp")), ripple)


def _inverse_chebyshev(order: int, rp: Any, rs: Any) -> _Filter:
    angles = _angles(order)
    return _with_gain(1j / np.sin(angles[angles != 0]), 1 / _chebyshev_poles(order, 1 / _ripple(rs, "rs")))


def _landen(modulus: float, complement: float) -> list[float]:
    """The moduli that descend from this one to 0, where Jacobi's functions are the circular ones."""
    moduli = [modulus]
    while moduli[-1] > 1e-18 and complement:
        moduli.append((moduli[-1] / (1 + complement)) ** 2)
        complement = 2 * math.sqrt(complement) / (1 + complement)
    return moduli


def _sn(angle: Any, moduli: list[float]) -> Any:
    """Jacobi's sn, of an argument that is scaled to the sine's period."""
    value = np.sin(angle)
    for modulus in moduli[:0:-1]:
        value = (1 + modulus) * value / (1 + modulus * value * value)
    return value


def _elliptic(order: int, rp: Any, rs: Any) -> _Filter:
    ripple, angles = _ripple(rp, "rp"), _angles(order)
    if not (ratio := ripple / _ripple(rs, "rs")) < 1:
        raise BadValueError(f"rs must be greater than rp, but they are {rs} and {rp}")
    other = math.sqrt(1 - ratio * ratio)
    # The degree equation gives the selectivity.
    complement = other**order * float(np.prod(_sn(np.pi / 2 - angles[angles > 0], _landen(other, ratio)))) ** 4
    moduli, ratios = _landen(math.sqrt(1 - complement**2), complement), _landen(ratio, other)
    height = 1 / ripple
    for above, below in pairwise(ratios):
        height *= 2 / ((1 + below) * (1 + math.hypot(1, above * height)))
    poles = 1j * _sn(-angles + 1j * math.asinh(height) / order, moduli)
    return _with_gain(1j / (moduli[0] * _sn(angles[angles != 0], moduli)), poles, ripple)


PROTOTYPES: dict[str, Callable[[int, Any, Any], _Filter]] = {
    "butter": _butterworth,
    "cheby1": _chebyshev,
    "cheby2": _inverse_chebyshev,
    "ellip": _elliptic,
}
