"""Which element types a target has, beyond the basic four."""

from __future__ import annotations

from typing import NamedTuple

from spvkit.base import dtypes
from spvkit.base.dtypes import DType
from spvkit.base.target import Target
from spvkit.compiler.options import Options

_BYTES = ("storageBuffer8BitAccess", "shaderInt8")
_HALVES = ("storageBuffer16BitAccess", "shaderInt16")
_FEATURES = {
    **dict.fromkeys((dtypes.int8, dtypes.uint8), _BYTES),
    **dict.fromkeys((dtypes.int16, dtypes.uint16), _HALVES),
    **dict.fromkeys((dtypes.int64, dtypes.uint64), ("shaderInt64",)),
    dtypes.float16: (*_HALVES, "shaderFloat16"),
    dtypes.float64: ("shaderFloat64",),
}


class Natives(NamedTuple):
    registers: frozenset[DType] = frozenset()
    counts_turns: bool = False
    """Whether the driver limits the turns of loops, so that emulation should add none that it can do without."""
    keeps_subnormals: bool = False

    def has(self, dtype: DType) -> bool:
        return dtype.is_basic or dtype is dtypes.flex32 or dtype in self.registers

    def unit(self, dtype: DType) -> DType | None:
        """The type through which one narrow element is accessed, if not as part of a word."""
        return next(
            (unit for unit in (dtypes.uint8, dtypes.uint16) if unit.itemsize == dtype.itemsize and self.has(unit)), None
        )


def natives_of(target: Target | None, options: Options) -> Natives:
    features = set(target.features if target and not options.emulate else ())
    offered = {dtype for dtype, needed in _FEATURES.items() if features.issuperset(needed)}
    if not options.fast_math and not (target and target.has_exact_float16):
        # Without its controls, a device's float16 may flush subnormals and round as it likes.
        offered.discard(dtypes.float16)
    return Natives(frozenset(offered), bool(target and target.max_loop_turns), bool(target and target.keeps_subnormals))
