"""Lengths that vary, as PyTorch's symbolic integers and back."""

from __future__ import annotations

import math
from typing import Any

import sympy
import torch
from torch._dynamo.source import ConstantSource
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv
from torch.utils._sympy.functions import Mod, PythonMod
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.reference import PythonReferenceAnalysis

from spvkit.ir.lengths import Length, is_universal, maximum, may_be_empty, minimum


class _OnLengths(PythonReferenceAnalysis):
    """PyTorch's own would ask for a length's value."""

    maximum, minimum, sqrt = staticmethod(maximum), staticmethod(minimum), staticmethod(lambda x: x**0.5)
    to_dtype, trunc_to_int = staticmethod(lambda x, dtype: x / 1), staticmethod(lambda x, dtype: math.trunc(x))
    int_truediv = staticmethod(lambda a, b: a / b)


def _forgoes_a_shortcut(guard: Any) -> bool:
    """Such as that an axis is not 1, or that a slice is not the whole. The longer way is right there too."""
    return isinstance(guard, sympy.Ne) and not guard.has(Mod, PythonMod)


class Symbols:
    """Those of one trace. Whatever PyTorch assumes of them becomes a condition of the trace."""

    def __init__(self) -> None:
        self._shapes = ShapeEnv(specialize_zero_one=False, duck_shape=False)
        self._theirs: dict[int, torch.SymInt] = {}
        self._ours: dict[Any, Length] = {}
        self._adopted = 0

    def theirs(self, length: Length) -> Any:
        def symbol(at: int) -> torch.SymInt:
            if at not in self._theirs:
                self._theirs[at] = self._new(length.scope.length({(at,): 1}))
            return self._theirs[at]

        return length.at(symbol)

    def _new(self, own: Length) -> Any:
        if may_be_empty([own]):
            # What PyTorch works out for a length does not hold for 0.
            own.scope.require_natural(own - 1)
        least, source = own.scope.bounds(own)[0], ConstantSource(f"length{len(self._ours)}")
        symbol = self._shapes.create_symbol(own.value, source, DimDynamic.DYNAMIC, positive=True if least > 0 else None)
        if is_universal(own):
            # As `torch.export` does: what is worked out for 2 and more, where nothing broadcasts, also serves for 1.
            self._shapes.constrain_symbol_range(symbol, 2, int_oo)
        self._ours[symbol] = own
        return self._shapes.create_symintnode(symbol, hint=own.value)

    def ours(self, number: Any) -> Any:
        # PyTorch writes a symbol as another once it has found them equal, which the trace must know first.
        self.adopt_guards()
        return sympy_interp(_OnLengths, self._ours, number.node.expr)

    def adopt_guards(self) -> None:
        for guard in self._shapes.guards[self._adopted :]:
            self._adopted += 1
            # A program cannot be compiled again, and `torch.export` has its own guards for what the model needs.
            if any(map(is_universal, self._ours.values())) and _forgoes_a_shortcut(guard.expr):
                continue
            # Asking a length makes the answer a condition.
            if not sympy_interp(_OnLengths, self._ours, guard.expr):
                raise AssertionError(f"PyTorch assumed {guard.expr}, which does not hold")
