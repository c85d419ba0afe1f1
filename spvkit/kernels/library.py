"""Finds the kernel-language function that stands for a scalar op. It has the op's name."""

from __future__ import annotations

from spvkit.base.dtypes import DType
from spvkit.ir.opdef import REGISTRY
from spvkit.kernels import floats, integers
from spvkit.kernels.math import division, exponentials, fast, logarithms, powers, trigonometry
from spvkit.lang import native
from spvkit.lang.objects import KernelObject

_FUNCTIONS = {
    name: function
    for module in (floats, division, exponentials, logarithms, powers, trigonometry)
    for name, function in vars(module).items()
    if name in REGISTRY and getattr(function, "__module__", None) == module.__name__
}

# SwiftShader would turn a plain division by a constant into a product with its rounded reciprocal.
_ACCURATE = _FUNCTIONS | {"divide": native.exact_divide}
_WITH_ZERO = _ACCURATE | {"multiply": floats.multiply_with_zero, "divide": floats.divide_with_zero}
_FAST = (
    _FUNCTIONS
    | {name: getattr(native, name) for name in _FUNCTIONS if f"native.{name}" in REGISTRY}
    | {name: function for name, function in vars(fast).items() if name in _FUNCTIONS}
)


def implementation(name: str, dtype: DType, fast_math: bool, has_zero: bool = False) -> KernelObject | None:
    """None where SPIR-V's own instruction has NumPy's meaning. `has_zero` says that an operand is a constant zero."""
    if not dtype.is_float:
        return getattr(integers, name, None)
    return (_FAST if fast_math else _WITH_ZERO if has_zero else _ACCURATE).get(name)
