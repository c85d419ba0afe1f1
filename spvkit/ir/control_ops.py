"""Structured control flow. There are no jumps: the front end turns break, continue and return into conditions."""

from __future__ import annotations

from collections.abc import Sequence

from spvkit.base import dtypes
from spvkit.base.dtypes import DType
from spvkit.ir.core import Attributes, Region, Value
from spvkit.ir.opdef import Effect, IllFormed, OpDef, require
from spvkit.ir.types import MatrixType, TensorType, Type


def _match(values: Sequence[Value], types: Sequence[Type], what: str) -> None:
    if len(values) != len(types) or any(value.type is not type for value, type in zip(values, types, strict=True)):
        found = ", ".join(str(value.type) for value in values)
        raise IllFormed(f"needs {what} ({', '.join(map(str, types))}), not ({found})")


def _values(types: Sequence[Type]) -> Sequence[Type]:
    require(all(isinstance(type, DType | MatrixType | TensorType) for type in types), "cannot give memory")
    return types


def _if_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    then, otherwise = regions
    require(types[0] is dtypes.bool, "needs a bool condition")
    require(not then.arguments and not otherwise.arguments, "has branches without arguments")
    results = [value.type for value in then.yields]
    _match(otherwise.yields, results, "both branches to yield")
    return _values(results)


def _for_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    require(types[0] is dtypes.int32, "needs an int32 count")
    _match(regions[0].arguments, types, "a body that takes")
    _match(regions[0].yields, types[1:], "a body that yields")
    return _values(types[1:])


def _while_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    test, body = regions
    _match(test.arguments, types, "a test that takes")
    _match(test.yields, [dtypes.bool], "a test that yields")
    _match(body.arguments, types, "a body that takes")
    _match(body.yields, types, "a body that yields")
    return _values(types)


IF = OpDef("if", ("condition",), _if_rule, regions=("then", "else"), effect=Effect.NESTED)
FOR = OpDef("for", ("count", "*carried"), _for_rule, regions=("body",), effect=Effect.NESTED)
"""The body takes the counter, from 0 to count - 1, and the carried values. The results are their last values."""
WHILE = OpDef("while", ("*carried",), _while_rule, regions=("test", "body"), effect=Effect.NESTED, hints={"count": int})
"""The hint is the number of times that the test holds."""
