"""Which element types a target has, beyond the basic four."""

from __future__ import annotations

from typing import NamedTuple

from spvkit.base import dtypes
from spvkit.base.dtypes import DType
from spvkit.base.target import Target
from spvkit.compiler.options import Options

_IN_REGISTERS = {dtypes.int64: "shaderInt64", dtypes.uint64: "shaderInt64", dtypes.float64: "shaderFloat64"}
_IN_MEMORY = {
    dtypes.uint8: ("storageBuffer8BitAccess", "shaderInt8"),
    dtypes.uint16: ("storageBuffer16BitAccess", "shaderInt16"),
}


class Natives(NamedTuple):
    registers: frozenset[DType] = frozenset()
    """The 64-bit types that it computes in. Narrow types are computed in 32 bits everywhere, to round as NumPy does."""
    memory: frozenset[DType] = frozenset()
    """The narrow units in which it can load and store."""

    def has(self, dtype: DType) -> bool:
        return dtype.is_basic or dtype is dtypes.flex32 or dtype in self.registers

    def unit(self, dtype: DType) -> DType | None:
        """The type through which one narrow element is accessed, if not as part of a word."""
        return next((unit for unit in self.memory if unit.itemsize == dtype.itemsize), None)


def natives_of(target: Target | None, options: Options) -> Natives:
    features = set(target.features if target and not options.emulate else ())
    return Natives(
        frozenset(dtype for dtype, feature in _IN_REGISTERS.items() if feature in features),
        frozenset(dtype for dtype, needed in _IN_MEMORY.items() if features.issuperset(needed)),
    )
