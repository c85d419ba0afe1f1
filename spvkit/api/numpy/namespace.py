"""The namespace's constants, and what the Array API lets other libraries ask of it."""

from __future__ import annotations

import math
from types import ModuleType
from typing import Any

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.base import dtypes
from spvkit.base.dtypes import BY_NAME, DEFAULTS, DType
from spvkit.base.errors import BadValueError
from spvkit.runtime.device import Device, as_device
from spvkit.tensor.shapes import MAX_RANK

e, inf, nan, pi = math.e, math.inf, math.nan, math.pi
newaxis = None
ndarray = Array

_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
__array_api_version__ = _VERSIONS[-1]
_STANDARD = [dtype for dtype in BY_NAME.values() if dtype.in_numpy and dtype is not dtypes.float16]


def _array_namespace(api_version: str | None) -> ModuleType:
    if api_version is not None and api_version not in _VERSIONS:
        raise BadValueError(f"the Array API has no version {api_version!r} here; choose from {', '.join(_VERSIONS)}")
    return sk


class __array_namespace_info__:
    """Every device has every type, since those that it lacks are emulated."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": MAX_RANK}

    def default_device(self) -> Device:
        return sk.default_device()

    def devices(self) -> tuple[Device, ...]:
        return tuple(sk.devices())

    def default_dtypes(self, *, device: Any = None) -> dict[str, DType]:
        as_device(device)
        floats = {"real floating": DEFAULTS[float], "complex floating": DEFAULTS[complex]}
        return floats | {"integral": DEFAULTS[int], "indexing": dtypes.int32}

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, DType]:
        """Only the standard's own, as it asks."""
        as_device(device)
        return {dtype.name: dtype for dtype in _STANDARD if kind is None or sk.isdtype(dtype, kind)}
