"""Times sk.ndimage and sk.signal beside SciPy, without jit and with the operand on the device."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy
from harness import Contender, error_of, figure, race, table

import spvkit as sk

_SIDE = 2048
_CASES: list[tuple[str, str, Callable[[Any, Any], Any]]] = [
    ("`gaussian_filter`, sigma 2", "float32", lambda sp, x: sp.ndimage.gaussian_filter(x, 2)),
    ("`gaussian_filter`, sigma 8", "float32", lambda sp, x: sp.ndimage.gaussian_filter(x, 8)),
    ("`gaussian_filter`, sigma 2", "uint8", lambda sp, x: sp.ndimage.gaussian_filter(x, 2)),
    ("`median_filter`, 3 by 3", "float32", lambda sp, x: sp.ndimage.median_filter(x, 3)),
    ("`median_filter`, 5 by 5", "uint8", lambda sp, x: sp.ndimage.median_filter(x, 5)),
    ("`zoom` by 2, cubic", "float32", lambda sp, x: sp.ndimage.zoom(x, 2)),
    ("`zoom` by 0.5, cubic", "float32", lambda sp, x: sp.ndimage.zoom(x, 0.5)),
    ("`rotate` by 30°, linear", "float32", lambda sp, x: sp.ndimage.rotate(x, 30, order=1)),
    ("`label`", "bool", lambda sp, x: sp.ndimage.label(x)[0]),
    ("`sosfilt` of the rows, order 4", "float32", lambda sp, x: sp.signal.sosfilt(_SECTIONS, x)),
]
_SECTIONS = scipy.signal.butter(4, 0.1, output="sos").astype(np.float32)


def _times(dtype: str, function: Callable[[Any, Any], Any]) -> list[float]:
    noise = np.random.default_rng(0).random((_SIDE, _SIDE), np.float32)
    host = noise < 0.4 if dtype == "bool" else (noise * 255).astype(dtype)
    x = sk.asarray(host)
    ours = Contender(lambda: (function(sk, x), sk.synchronize()), lambda: np.asarray(function(sk, x), float))
    theirs = Contender(lambda: function(scipy, host), lambda: function(scipy, host))
    if not error_of(ours, theirs.fetch()) < 1e-5:
        raise SystemExit("spvkit's result is not SciPy's")
    return list(race({"spvkit": ours, "SciPy": theirs}, rounds=3).values())


def main() -> None:
    print(f"On {sk.default_device().name}, {_SIDE} by {_SIDE} elements, after a first call: the median of 3 runs.\n")
    rows = (
        [name, f"`{dtype}`", *(figure(t * 1e3) for t in _times(dtype, function))] for name, dtype, function in _CASES
    )
    print(table(["Function", "Type", "spvkit, ms", "SciPy, ms"], rows))


if __name__ == "__main__":
    main()
