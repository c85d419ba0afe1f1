"""float64. All but the sums and products of a device that has the type are computed in integers, the same everywhere.

`docs/accuracy.md` says what it promises.
"""

from __future__ import annotations

from spvkit.kernels.by_name import op_functions
from spvkit.kernels.float64 import arithmetic, division, encoding, functions, hardware
from spvkit.lang import native
from spvkit.lang.objects import KernelObject

_ANYWHERE = op_functions(encoding, arithmetic, division, functions)
_WITH_ZERO = {
    "add": hardware.add_with_zero,
    "subtract": hardware.subtract_with_zero,
    "multiply": hardware.multiply_with_zero,
    "fma": arithmetic.fma,
    "logaddexp": functions.logaddexp_with_zero,
}
_NATIVE = _ANYWHERE | op_functions(hardware)
_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
_FAST = (
    _ANYWHERE
    | dict.fromkeys(("add", "subtract", "multiply", "divide", "fma", *_COMPARISONS))
    | {name: getattr(native, name) for name in ("sqrt", "rsqrt", "minimum", "maximum")}
)


def implementation(name: str, is_native: bool, fast_math: bool, has_zero: bool) -> KernelObject | None:
    """None where SPIR-V's own instruction will do. `has_zero` says that an operand is a constant zero."""
    plain = name.removeprefix("native.").removeprefix("exact_")
    if has_zero and plain in _WITH_ZERO:
        return _WITH_ZERO[plain]
    if not is_native:
        return _ANYWHERE[plain]
    if name != plain:
        return None
    return (_FAST if fast_math else _NATIVE)[name]
