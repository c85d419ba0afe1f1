"""float64, in integer arithmetic. `docs/accuracy.md` says what it promises."""

from __future__ import annotations

from spvkit.ir.opdef import REGISTRY
from spvkit.kernels.float64 import (
    arithmetic,
    division,
    encoding,
    exponentials,
    logarithms,
    ordering,
    powers,
    rounding,
    trigonometry,
)
from spvkit.lang.objects import KernelObject

_EMULATED = {
    name: function
    for module in (encoding, ordering, rounding, arithmetic, division, exponentials, logarithms, powers, trigonometry)
    for name, function in vars(module).items()
    if name in REGISTRY and getattr(function, "__module__", None) == module.__name__
}
_EMULATED |= {f"native.exact_{name}": _EMULATED[name] for name in ("add", "subtract", "multiply", "divide")}
_EMULATED |= {f"native.{name}": function for name, function in _EMULATED.items() if f"native.{name}" in REGISTRY}


def implementation(name: str, is_native: bool, fast_math: bool, has_zero: bool) -> KernelObject | None:
    """None where SPIR-V's own instruction has NumPy's meaning. `has_zero` says that an operand is a constant zero."""
    return _EMULATED.get(name)
