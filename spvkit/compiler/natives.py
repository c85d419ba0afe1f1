"""Which element types a target has beyond the basic four, and which of its instructions give NumPy's answer."""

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
    counts_iterations: bool = False
    """Whether the driver limits the iterations of loops, so that emulation should add none that it can do without."""
    keeps_subnormals: bool = False
    """In float64."""
    rounds_quotients: bool = True
    """Whether the driver's own float32 `/` and `sqrt` are correctly rounded."""
    rounds_conversions: bool = True
    """Whether an integer becomes the nearest float32."""
    unpacks_halves: bool = False
    """Whether UnpackHalf2x16 is known to be one instruction that keeps subnormals, infinities and NaN."""

    def has(self, dtype: DType) -> bool:
        return dtype.is_basic or dtype is dtypes.flex32 or dtype in self.registers

    def unit(self, dtype: DType) -> DType | None:
        """The type through which one narrow element is accessed, if not as part of a word."""
        return next(
            (unit for unit in (dtypes.uint8, dtypes.uint16) if unit.itemsize == dtype.itemsize and self.has(unit)), None
        )


def natives_of(target: Target | None, options: Options) -> Natives:
    if target is None:
        return Natives()
    features = set(() if options.emulate else target.features)
    offered = {dtype for dtype, needed in _FEATURES.items() if features.issuperset(needed)}
    # Without its controls, a device may round a type as it likes, and assume that no value is infinite or NaN.
    if not options.fast_math and not target.has_exact_float16:
        offered.discard(dtypes.float16)
    if not options.fast_math and not target.has_exact_float64:
        offered.discard(dtypes.float64)
    keeps_subnormals = target.keeps_subnormals or target.has_float_control("DenormPreserve", 64)
    is_good_enough = target.rounds_as_ieee or options.fast_math
    return Natives(
        frozenset(offered),
        bool(target.max_loop_iterations),
        keeps_subnormals,
        is_good_enough,
        is_good_enough or target.has_float_control("RoundingModeRTE", 32),
        target.driver == "lavapipe" and not options.emulate and not target.worst_case,
    )
