"""The driver's own instructions and a value's raw words, for spvkit's library. The IR says where each is undefined."""

from __future__ import annotations

from typing import Any

from spvkit.base.dtypes import DType, uint32
from spvkit.ir.conversion_ops import FROM_WORDS, NATIVE_CAST, WORD
from spvkit.ir.core import Value
from spvkit.ir.parallel_ops import SUBGROUP_SHUFFLE
from spvkit.ir.scalar_ops import KINDS
from spvkit.lang import scalars
from spvkit.lang.objects import Context, Intrinsic
from spvkit.lang.python_builtins import scalar_function

_INSTRUCTIONS = {op.name.removeprefix("native."): scalar_function(op) for op in KINDS if op.name.startswith("native.")}


@Intrinsic
def word(context: Context, value: Value, index: int = 0) -> Value:
    return context.builder(WORD, value, index=index)


@Intrinsic
def from_words(context: Context, dtype: DType, *words: Any) -> Value:
    return context.builder(FROM_WORDS, *(scalars.cast(context, part, uint32) for part in words), to=dtype)


@Intrinsic
def cast(context: Context, value: Value, dtype: DType) -> Value:
    return context.builder(NATIVE_CAST, value, to=dtype)


@Intrinsic
def shuffle(context: Context, value: Value, lane: Value) -> Value:
    """`sl.subgroup_shuffle` from a lane that must be active."""
    return context.builder(SUBGROUP_SHUFFLE, value, lane)


@Intrinsic
def addressed_lanes(context: Context) -> int:
    """The size of a subgroup, where the target loads by address and the workgroup is whole subgroups; otherwise 1."""
    target = context.target
    if target and target.loads_by_address and target.has_whole_subgroups(context.workgroup_size[0]):
        return target.subgroup_size or 1
    return 1


@Intrinsic
def is_known(context: Context, value: Any) -> bool:
    """Whether it is a Python number rather than a device value."""
    return not isinstance(value, Value)


def __getattr__(name: str) -> Intrinsic:
    if name not in _INSTRUCTIONS:
        raise AttributeError(f"there is no native instruction {name}")
    return _INSTRUCTIONS[name]
