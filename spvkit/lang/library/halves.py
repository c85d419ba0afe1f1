"""float16 rounding in integer arithmetic, because Vulkan leaves the direction of a conversion to the driver."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from spvkit.base.dtypes import float32, uint32
from spvkit.lang.helpers import Func
from spvkit.lang.intrinsics import bitcast, select

_SMALLEST_NORMAL = 2.0**-14
_SUBNORMAL_STEP = 2.0**-24
_OVERFLOW = 65520.0
_DROPPED_BITS = 13
_BIAS_DIFFERENCE = 127 - 15


@Func
def _nearest_normal(magnitude: Any) -> Any:
    """The bits of the nearest float32 that has a float16's precision, ties to even, without their zero tail."""
    bits = bitcast(magnitude, uint32)
    return bits + (1 << _DROPPED_BITS - 1) - 1 + (bits >> _DROPPED_BITS & 1) >> _DROPPED_BITS


@Func
def rounded_to_half(x: Any) -> Any:
    """The nearest float16, as a float32."""
    size = abs(x)
    subnormal = np.round(size * (1 / _SUBNORMAL_STEP)) * _SUBNORMAL_STEP
    finite = select(size < _SMALLEST_NORMAL, subnormal, bitcast(_nearest_normal(size) << _DROPPED_BITS, float32))
    return select(math.isnan(x), x, math.copysign(select(size < _OVERFLOW, finite, math.inf), x))


@Func
def half_bits(x: Any) -> Any:
    """The bits of the nearest float16."""
    size = abs(x)
    subnormal = uint32(np.round(size * (1 / _SUBNORMAL_STEP)))
    finite = select(size < _SMALLEST_NORMAL, subnormal, _nearest_normal(size) - (_BIAS_DIFFERENCE << 10))
    return select(math.isnan(x), 0x7E00, select(size < _OVERFLOW, finite, 0x7C00)) | bitcast(x, uint32) >> 16 & 0x8000
