"""Finds the kernel-language function that stands for a scalar op. It has the op's name."""

from __future__ import annotations

from spvkit.base.dtypes import DType
from spvkit.ir.opdef import REGISTRY
from spvkit.kernels import floats, integers
from spvkit.kernels.math import fast
from spvkit.lang import native
from spvkit.lang.helpers import Func
from spvkit.lang.objects import KernelObject


def implementation(name: str, dtype: DType, fast_math: bool) -> KernelObject | None:
    """None where SPIR-V's own instruction has NumPy's meaning."""
    found = getattr(floats, name, getattr(fast, name, None)) if dtype.is_float else getattr(integers, name, None)
    if isinstance(found, Func):
        return found
    if dtype.is_float and f"native.{name}" in REGISTRY and name != "divide":
        return native.__getattr__(name)
    return None
