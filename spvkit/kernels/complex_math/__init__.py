"""Complex arithmetic and functions, written once on the real ops of either part type.

`docs/accuracy.md` says what they promise. Everything is inlined and float64 may be emulated, so a function selects the
operands of a costly real function and calls it once.
"""

from __future__ import annotations

from spvkit.ir.opdef import REGISTRY
from spvkit.kernels.complex_math import arithmetic, exponentials, inverses, logarithms, powers
from spvkit.lang.objects import KernelObject

_FUNCTIONS = {
    name: function
    for module in (arithmetic, exponentials, inverses, logarithms, powers)
    for name, function in vars(module).items()
    if name in REGISTRY and getattr(function, "__module__", None) == module.__name__
}


def implementation(name: str) -> KernelObject | None:
    return _FUNCTIONS.get(name)
