"""What the ops on scalars share. Each also applies to every element of tensors and vectors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from spvkit.base import dtypes
from spvkit.base.dtypes import BY_NAME, DType
from spvkit.ir.core import Constant, constant
from spvkit.mlir.attributes import FastMath
from spvkit.mlir.dialects.registry import translates
from spvkit.mlir.ir import Op, Refusal, Type
from spvkit.mlir.levels.indices import Index
from spvkit.mlir.levels.level import Level, wrapped
from spvkit.mlir.levels.views import Formula, View, chosen, is_memref, require_same

_Meaning = TypeVar("_Meaning", bound=Callable[..., Any])
MEANINGS: dict[str, Callable[..., Any]] = {}
"""Each takes a level, the op and scalars."""
ON_INDICES: dict[str, Callable[..., Any]] = {}
"""The same on indices, where that keeps more known about them. It gives None where it does not."""


def elementwise(names: str, attributes: str = "") -> Callable[[_Meaning], _Meaning]:
    def register(meaning: _Meaning) -> _Meaning:
        MEANINGS.update(dict.fromkeys(names.split(), meaning))
        translates(names, attributes)(_translate)
        return meaning

    return register


def _on_scalars(level: Level, op: Op, operands: Sequence[Any]) -> Any:
    pairs = enumerate(zip(op.operands, operands, strict=True))
    indices = {at: level.index(value) for at, (name, value) in pairs if name.type.element is dtypes.index}
    if op.name in ON_INDICES and indices:
        known = ON_INDICES[op.name](level, op, *indices.values())
        if known is not None:
            return known
    scalars = [level.scalar(indices[at]) if at in indices else value for at, value in enumerate(operands)]
    result = MEANINGS[op.name](level, op, *scalars)
    return level.index(result) if op.type.element is dtypes.index and len(op.results) == 1 else result


def _translate(level: Level, op: Op, *operands: Any) -> Any:
    if op.name == "arith.select" and (isinstance(operands[0], Constant) or operands[1] is operands[2]):
        return operands[1 if isinstance(operands[0], Constant) and operands[0].number else 2]
    if any(map(is_memref, operands)):
        if op.name != "arith.select":
            raise Refusal("does not take a memref")
        return chosen(*operands)
    shaped = [operand for operand in operands if isinstance(operand, View | Formula)]
    if not shaped:
        return _on_scalars(level, op, operands)
    for other in shaped:
        require_same(shaped[0].shape, other.shape)
    targets = [level.allocate(shaped[0].shape, result.type.dtype) for result in op.results]

    def element(level: Level, indices: Sequence[Index]) -> None:
        scalars = [level.load(v, indices) if isinstance(v, View | Formula) else v for v in operands]
        results = _on_scalars(level, op, scalars)
        for target, result in zip(targets, results if isinstance(results, list) else [results], strict=True):
            level.write(target, indices, result)

    level.each(shaped[0].shape, element)
    return targets


def combined(level: Level, a: Any, b: Any, name: str) -> Any:
    """By the op of this name, with no flags."""
    return MEANINGS[name](level, Op(name, [], {}, level.op.location), level.scalar(a), level.scalar(b))


def identity(name: str, type: Type) -> Constant:
    """The value from which a reduction by that op starts."""
    dtype, kind = type.dtype, name.removeprefix("arith.")
    if name not in MEANINGS or type.kind != "scalar":
        raise Refusal(f"cannot reduce {type} by {kind}")
    if dtype.is_float:
        ends = {"maximumf": dtype.least, "minimumf": dtype.greatest, "addf": 0, "mulf": 1}
        return constant(ends.get(kind, float("nan")), dtype)
    top = 0 if dtype.is_bool else 2 ** (dtype.bits - 1) - 1
    return wrapped({"muli": 1, "andi": -1, "minui": -1, "minsi": top, "maxsi": -top - 1}.get(kind, 0), dtype)


def allows(op: Op, flag: FastMath) -> bool:
    return flag in op.get("fastmath", FastMath.none)


def signed(level: Level, value: Any, is_signed: bool = True) -> Any:
    """A signless integer in a type with that sign. A true i1 is -1, or 1."""
    if value.dtype.is_bool:
        return level("negative", level.cast(value, dtypes.int32)) if is_signed else level.cast(value, dtypes.uint32)
    if not value.dtype.is_integer:
        raise Refusal(f"takes integers, not {value.dtype}")
    return level.cast(value, BY_NAME[f"{'' if is_signed else 'u'}int{value.dtype.bits}"])


def unsigned(level: Level, value: Any) -> Any:
    return signed(level, value, False)


def cut_to(level: Level, value: Any, dtype: DType) -> Any:
    """The low bits of an integer."""
    return level("not_equal", level("bitwise_and", value, 1), 0) if dtype.is_bool else level.cast(value, dtype)


def floats(*values: Any) -> tuple[Any, ...]:
    if not values[0].dtype.is_float:
        raise Refusal(f"takes floats, not {values[0].dtype}")
    return values
