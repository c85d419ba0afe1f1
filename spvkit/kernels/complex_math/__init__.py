"""Complex arithmetic and functions, written once on the real ops of either part type.

`docs/accuracy.md` says what they promise. float64 may be emulated, so a function selects the operands of a costly
real function and calls it once.
"""

from __future__ import annotations

from spvkit.kernels.by_name import op_functions
from spvkit.kernels.complex_math import arithmetic, functions

FUNCTIONS = op_functions(arithmetic, functions)
