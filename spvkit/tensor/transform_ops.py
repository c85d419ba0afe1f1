"""The logical ops that exist for the sake of derivatives. Lowering leaves nothing of them."""

from __future__ import annotations

from collections.abc import Sequence

from spvkit.ir.core import Attributes, Region
from spvkit.ir.opdef import Effect, OpDef, require
from spvkit.ir.types import Type
from spvkit.tensor.primitives import as_tensor


def _same(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    return list(map(as_tensor, types))


def _first(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    return [as_tensor(types[0])]


def _pair(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    require(types[0] is types[1] and types[0].element.part.is_float, "needs two tensors of one floating type")
    return [as_tensor(types[0])]


def _checkpoint_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    require(not regions[0].arguments, "has a body without arguments")
    return [as_tensor(value.type) for value in regions[0].yields]


def _custom_vjp_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    (backward,) = regions
    own = [value.type for value in (*backward.arguments, *backward.yields)]
    require(list(types) == own, "needs a backward pass from its results to its arguments")
    return own[: len(backward.arguments)]


def _custom_tangent_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    require(list(types) == [value.type for value in regions[0].yields], "needs a tangent for each argument")
    return [value.type for value in regions[0].arguments]


STOP_GRADIENT = OpDef("tensor.stop_gradient", ("source",), _first)
SURROGATE = OpDef("tensor.surrogate", ("value", "surrogate"), _pair)
"""The value, with the derivatives of the surrogate: the same function, in a form that differentiates better."""
SCALE = OpDef("tensor.scale", ("tangent", "factor"), _pair)
"""Their product, except that a tangent of zero stays zero beside an infinite or NaN factor."""
NO_DERIVATIVE = OpDef("tensor.no_derivative", ("value", "*tangents"), _first, {"text": str})
"""Stands for a tangent of the value that no rule gives. It is an error only if a result depends on it."""
REQUIRE_CONSTANT = OpDef("tensor.require_constant", ("source",), lambda *_: (), {"text": str})
"""It is an error if the source has a tangent, which would be lost. Nothing uses this op, so it is removed as dead."""

CHECKPOINT = OpDef("checkpoint", (), _checkpoint_rule, regions=("body",), effect=Effect.NESTED)
"""What its body yields. A backward pass computes the body again, in place of keeping its values."""
BARRIER = OpDef("tensor.barrier", ("source",), _first, effect=Effect.READ)
"""The source, hidden from the sharing of equal ops, which would undo a recomputation."""

CUSTOM_ARGUMENTS = OpDef("tensor.custom_arguments", ("*arguments",), _same)
"""What the forward pass of a `custom_vjp` is given. The derivative that uses the backward pass stops here."""
CUSTOM_VJP = OpDef("custom_vjp", ("*operands",), _custom_vjp_rule, regions=("backward",), effect=Effect.NESTED)
"""Takes a function's results and then its arguments, and gives the results. The region maps their cotangents."""
CUSTOM_TANGENT = OpDef(
    "custom_tangent", ("*tangents",), _custom_tangent_rule, regions=("backward",), effect=Effect.NESTED
)
"""The linear map whose transpose the region is."""

IDENTITIES = (STOP_GRADIENT, SURROGATE, CUSTOM_ARGUMENTS, CUSTOM_VJP)
"""Their results are their first operands."""
