"""SciPy's windows, as arrays of the default float type. `sym=False` gives the periodic ones, for spectra."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from spvkit.api.array.array import Array
from spvkit.base.dtypes import DEFAULTS
from spvkit.base.errors import ArgumentError, missing_name
from spvkit.ndimage.definition import on_device
from spvkit.signal.window_tables import SHAPES, named_window, sampled


def get_window(window: Any, Nx: int, fftbins: bool = True) -> Array:
    """From a name, a tuple of a name and parameters, or Kaiser's beta. It is periodic if `fftbins`."""
    return on_device(named_window(window, Nx, fftbins), DEFAULTS[float])


def _window(name: str) -> Callable[..., Array]:
    own = inspect.signature(SHAPES[name])
    sym = inspect.Parameter("sym", inspect.Parameter.POSITIONAL_OR_KEYWORD, default=True, annotation="bool")
    signature = own.replace(parameters=[*own.parameters.values(), sym], return_annotation="Array")

    def function(*arguments: Any, **keywords: Any) -> Array:
        try:
            given = signature.bind(*arguments, **keywords).arguments
        except TypeError as mismatch:
            raise ArgumentError(f"{name}: {mismatch}") from None
        return on_device(sampled(name, given.pop("M"), given.pop("sym", True), **given), DEFAULTS[float])

    function.__name__ = function.__qualname__ = name
    function.__doc__, function.__signature__ = SHAPES[name].__doc__, signature  # type: ignore[attr-defined]
    return function


globals().update({name: _window(name) for name in SHAPES})
__all__ = ["get_window", *SHAPES]


def __getattr__(name: str) -> Callable[..., Array]:
    raise missing_name(__name__, "scipy.signal.windows", name)
