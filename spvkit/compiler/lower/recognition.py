"""Finds attention that is written out as matmul, scale, mask, softmax and matmul, and makes it the composite."""

from __future__ import annotations

from collections.abc import Sequence
from math import nan, prod
from typing import NamedTuple

from spvkit.base import dtypes
from spvkit.base.dtypes import DType
from spvkit.compiler.simplify import remove_dead_code
from spvkit.ir.builder import Builder
from spvkit.ir.core import Constant, Function, Op, Region, Value, constant
from spvkit.ir.opdef import op_named
from spvkit.ir.rewriter import Rewriter
from spvkit.tensor.movement import BROADCAST, PERMUTE, RESHAPE
from spvkit.tensor.primitives import MAP, MATMUL, REDUCE, SPLAT, tensor_of
from spvkit.tensor.views import reshape


def recognize_attention(function: Function) -> Function:
    """Only where nothing else uses the scores or the weights, which would then be computed twice."""
    ops = list(function.body.walk())
    if sum(op.definition is MATMUL for op in ops) < 2:
        return function
    users: dict[Value, set[Op | Region]] = {}
    found: dict[Op, _Attention] = {}
    regions = [function.body, *(region for op in ops for region in op.regions)]
    for user in list[Op | Region]([*ops, *regions]):
        for value in user.operands if isinstance(user, Op) else user.yields:
            users.setdefault(value, set()).add(user)
    for region in regions:
        own = set(region.ops)
        for op in region.ops:
            if op.definition is MATMUL and (attention := (matcher := _Matcher(op)).attention()):
                taken = matcher.taken
                if taken <= own and all(users[each.results[0]] <= taken for each in taken - {op}):
                    found[op] = attention
    if found:
        remove_dead_code(function := _Replacer(found).function(function))
    return function


class _Attention(NamedTuple):
    scores: Op
    """The first matmul."""
    scale: Op | None
    mask: Op | None
    operands: tuple[int, int]
    """Which operand of each of those two the scores are."""
    zeroed: Value | None
    """Where the weights are replaced by 0: a mask of whole rows, or their own `isnan`."""
    score_type: DType


class _Matcher:
    """Walks back from the second matmul."""

    def __init__(self, last: Op) -> None:
        self.last, self.taken = last, {last}

    def attention(self) -> _Attention | None:
        weights, values = self.last.operands
        if not (values.dtype.is_float and _size(weights) * _size(values)):
            return None
        zeroed, weights = self._zeroing(self._source(weights))
        if not (masked := self._softmax_operand(weights)):
            return None
        later = set(self.taken)
        mask, in_mask, scaled = self._step(masked, {"add": (0, 1), "select": (1, 2)})
        scale, in_scale, product = self._step(scaled, {"multiply": (0, 1), "divide": (0,)})
        if not (scores := self._source(product).op) or scores.definition is not MATMUL:
            return None
        self.taken.add(scores)
        # A cast to any other type is a rounding that its writer wants.
        types = {x.dtype for op in self.taken for x in op.results if x is not zeroed}
        types |= {x.dtype for x in scores.operands}
        is_plain = types <= {values.dtype, values.dtype.accumulator} and values.dtype.bits >= 16
        # The composite rounds the scores after every step, or after none.
        score_type = min((op.results[0].dtype for op in self.taken - later), key=lambda type: type.bits)
        is_rounded_alike = all(op.results[0].dtype is score_type for op in (scale, mask) if op)
        found = _Attention(scores, scale, mask, (in_scale, in_mask), zeroed, score_type)
        return found if is_plain and is_rounded_alike else None

    def _zeroing(self, value: Value) -> tuple[Value | None, Value]:
        """The condition and weights of `where(condition, 0, weights)`, as exports treat a query that sees no key."""
        if not ((op := value.op) and _is_map(op, "select") and (test := op.operands[0].op)):
            return None, value
        condition, fill, weights = op.operands
        if not (isinstance(zero := _single(fill), Constant) and zero.number == 0):
            return None, value
        if test.definition is BROADCAST and tensor_of(test.operands[0]).shape[-1:] == (1,):
            self.taken.add(op)
            return condition, self._source(weights)
        if _is_map(test, "isnan") and test.operands[0] is weights:
            self.taken |= {op, test}
            return condition, self._source(weights)
        return None, value

    def _source(self, value: Value, takes: bool = True) -> Value:
        """Before any casts, and reshapes of the leading axes."""
        while (op := value.op) and (
            _is_map(op, "cast")
            or (op.definition is RESHAPE and tensor_of(op.operands[0]).shape[-2:] == tensor_of(value).shape[-2:])
        ):
            self.taken |= {op} if takes else set()
            (value,) = op.operands
        return value

    def _step(self, value: Value, positions: dict[str, Sequence[int]]) -> tuple[Op | None, int, Value]:
        """The op that made it, if that is one of these with the scores at one of its positions."""
        op = self._source(value).op
        for at in positions.get(op.attributes["op"], ()) if op and op.definition is MAP else ():
            assert op
            maker = self._source(op.operands[at], takes=False).op
            is_scores = maker and (maker.definition is MATMUL or ("add" in positions and self._scales(maker)))
            if is_scores and (_is_map(op, "add") or _single(op.operands[_other(op, at)])):
                self.taken.add(op)
                return op, at, op.operands[at]
        return None, 0, value

    def _scales(self, op: Op) -> bool:
        makers = (self._source(operand, takes=False).op for operand in op.operands)
        return _is_map(op, "multiply", "divide") and any(maker and maker.definition is MATMUL for maker in makers)

    def _softmax_operand(self, weights: Value) -> Value | None:
        if (op := weights.op) and op.definition.name == "nn.softmax":
            self.taken.add(op)
            return op.operands[0] if op.attributes["axis"] == len(tensor_of(weights).shape) - 1 else None
        powers = self._against_row(weights, "divide", "add")
        if not (powers and (op := powers.op) and _is_map(op, "exp")):
            return None
        self.taken.add(op)
        return self._against_row(op.operands[0], "subtract", "maximum")

    def _against_row(self, value: Value, name: str, combine: str) -> Value | None:
        """The x of `name(x, combine(x, axis=-1, keepdims=True))`."""
        if not (op := value.op) or not _is_map(op, name):
            return None
        x, totals = op.operands
        rows, ops = (*tensor_of(x).shape[:-1], 1), [op]
        for definition in BROADCAST, RESHAPE, REDUCE:
            if not totals.op or totals.op.definition is not definition:
                return None
            ops.append(totals.op)
            (totals,) = totals.op.operands
        if totals is not x or tensor_of(ops[2].results[0]).shape != rows or ops[3].attributes["combine"] != combine:
            return None
        self.taken.update(ops)
        return x


class _Replacer(Rewriter):
    def __init__(self, found: dict[Op, _Attention]) -> None:
        super().__init__()
        self.found = found

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if op not in self.found:
            return super().rewrite(op, operands)
        builder, dtype = self.builder, op.results[0].dtype
        scores, scale, mask, (in_scale, in_mask), zeroed, score_type = self.found[op]
        *leading, _, _ = shape = tensor_of(op.results[0]).shape

        def by_heads(x: Value) -> Value:
            return reshape(builder, x, (prod(leading[:-1]), prod(leading[-1:]), *tensor_of(x).shape[-2:]))

        def number(step: Op, at: int) -> Value:
            value = _single(step.operands[_other(step, at)])
            assert value
            value = self.current(value)
            is_scalar = isinstance(value.type, DType)
            value = builder(SPLAT, value, shape=()) if is_scalar else reshape(builder, value, ())
            for type in step.results[0].dtype, dtype:
                value = value if value.dtype is type else builder(MAP, value, op="cast", dtype=type)
            return value

        factor = builder(SPLAT, constant(1, dtype), shape=())
        if scale and _is_map(scale, "divide"):
            factor = _reciprocal(builder, factor, number(scale, in_scale))
        elif scale:
            factor = number(scale, in_scale)
        masking = []
        if mask and _is_map(mask, "add"):
            added = self.current(mask.operands[1 - in_mask])
            # The kernels widen it themselves. A cast would be stored, at the size of the scores.
            is_widened = added.op and _is_map(added.op, "cast") and added.op.operands[0].dtype.is_float
            masking = [by_heads(added.op.operands[0] if added.op and is_widened and _widens(added.op) else added)]
        elif mask:
            keeps = self.current(mask.operands[0])
            masking = [by_heads(keeps if in_mask == 1 else _negated(builder, keeps)), number(mask, in_mask)]
        q, transposed = map(self.current, scores.operands)
        inputs = by_heads(q), builder(PERMUTE, by_heads(transposed), axes=(0, 1, 3, 2)), by_heads(operands[1])
        flags = {"is_causal": False, "zeroes_masked_rows": False, "score_type": score_type}
        result = builder(op_named("nn.attention"), *inputs, factor, *masking, **flags)
        result = reshape(builder, result, shape)
        return [self._with_zeros(result, zeroed, operands[1]) if zeroed else result]

    def _with_zeros(self, result: Value, zeroed: Value, values: Value) -> Value:
        """Weights are zeroed by whole rows, so the same rows of the result are, where the values are finite."""
        builder, shape, test = self.builder, tensor_of(result).shape, zeroed.op
        assert test
        if test.definition is BROADCAST:
            by_rows = *tensor_of(zeroed).shape[:-1], shape[-1]
            condition = reshape(builder, builder(BROADCAST, self.current(test.operands[0]), shape=by_rows), shape)
        else:
            condition = _test(builder, "isnan", result)
        columns = builder(PERMUTE, values, axes=(*range(len(shape) - 2), len(shape) - 1, len(shape) - 2))
        finite = builder(REDUCE, _test(builder, "isfinite", columns), combine="bitwise_and", chunk=0)
        finite = builder(BROADCAST, reshape(builder, finite, (*shape[:-2], 1, shape[-1])), shape=shape)
        zeros, nans = (builder(SPLAT, constant(number, result.dtype), shape=shape) for number in (0, nan))
        zeroed_rows = builder(MAP, finite, zeros, nans, op="select", dtype=result.dtype)
        return builder(MAP, condition, zeroed_rows, result, op="select", dtype=result.dtype)


def _size(value: Value) -> int:
    return tensor_of(value).size


def _test(builder: Builder, name: str, *operands: Value) -> Value:
    return builder(MAP, *operands, op=name, dtype=dtypes.bool)


def _is_map(op: Op, *names: str) -> bool:
    return op.definition is MAP and op.attributes["op"] in names


def _widens(cast: Op) -> bool:
    return cast.operands[0].dtype.bits < cast.results[0].dtype.bits <= 32


def _other(op: Op, at: int) -> int:
    """Of the two operands that are numbers."""
    return 3 - at if _is_map(op, "select") else 1 - at


def _single(value: Value) -> Value | None:
    """The scalar, or the tensor of one element, that it repeats."""
    if value.op and _is_map(value.op, "cast"):
        (value,) = value.op.operands
    if value.op and value.op.definition is SPLAT:
        return value.op.operands[0]
    value = value.op.operands[0] if value.op and value.op.definition is BROADCAST else value
    return value if _size(value) == 1 else None


def _reciprocal(builder: Builder, one: Value, x: Value) -> Value:
    """That of a constant costs no dispatch."""
    if x.op and x.op.definition is SPLAT and isinstance(known := x.op.operands[0], Constant) and abs(known.number) >= 1:
        return builder(SPLAT, constant(1 / known.number, x.dtype), shape=())
    return builder(MAP, one, x, op="divide", dtype=x.dtype)


def _negated(builder: Builder, mask: Value) -> Value:
    """Before it is broadcast, so that it is stored small."""
    if mask.op and mask.op.definition is BROADCAST:
        return builder(BROADCAST, _negated(builder, mask.op.operands[0]), **mask.op.attributes)
    return _test(builder, "bitwise_invert", mask)
