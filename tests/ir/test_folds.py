"""Each scalar op, with each edge value as a constant operand, means the same after folding, to the bit."""

import itertools

import numpy as np
import pytest
from compiler.kernel_generator import BOOL, EDGES, GRID, INT, UINT
from evaluation import evaluate

from spvkit.base import dtypes
from spvkit.compiler.simplify import simplify
from spvkit.ir import scalar_ops as ops
from spvkit.ir.builder import Builder
from spvkit.ir.conversion_ops import BITCAST, CAST
from spvkit.ir.core import Function, Region, Value, constant
from spvkit.ir.opdef import Effect

VALUES = {dtypes.int32: EDGES[INT], dtypes.uint32: EDGES[UINT], dtypes.float32: EDGES[GRID], dtypes.bool: EDGES[BOOL]}
CASES = [
    (definition, dtype)
    for definition, kinds in ops.KINDS.items()
    for dtype in VALUES
    if dtype.kind in kinds and len(definition.operands) <= 2 and (definition.fold or not dtype.is_float)
]


def assert_simplification_keeps(body, *arguments):
    function = Function("f", body)
    for before, after in zip(evaluate(function, *arguments), evaluate(simplify(function), *arguments), strict=True):
        before, after = np.broadcast_arrays(before, after)
        assert before.dtype == after.dtype
        assert repr(before.tolist()) == repr(after.tolist())


@pytest.mark.parametrize(("definition", "dtype"), CASES, ids=str)
def test_an_op_with_constant_operands(definition, dtype):
    builder = Builder(Region([x := Value(dtype)]))
    choices = [x, *(constant(number, dtype) for number in VALUES[dtype])]
    for operands in itertools.product(choices, repeat=len(definition.operands)):
        if definition.effect is not Effect.PARTIAL or operands[-1] not in (x, constant(0, dtype)):
            builder.region.yields.append(builder(definition, *operands))
    assert_simplification_keeps(builder.region, VALUES[dtype])


def test_every_select_on_bools():
    builder = Builder(Region([Value(dtypes.bool) for _ in range(3)]))
    choices = [*builder.region.arguments, constant(False, dtypes.bool), constant(True, dtypes.bool)]
    choices += [builder(ops.INVERT, choices[0])]
    choices += [builder(ops.INVERT, choices[-1])]
    builder.region.yields = [builder(ops.SELECT, *operands) for operands in itertools.product(choices, repeat=3)]
    assert_simplification_keeps(builder.region, *np.indices((2, 2, 2)).reshape(3, -1))


@pytest.mark.parametrize("source", [dtypes.int32, dtypes.uint32], ids=str)
def test_every_pair_of_conversions(source):
    builder = Builder(Region([x := Value(source)]))
    steps = [(CAST, to) for to in VALUES] + [(BITCAST, to) for to in VALUES if not to.is_bool]
    for (first, middle), (second, to) in itertools.product(steps, repeat=2):
        if not (middle.is_bool and second is BITCAST) and not (middle.is_float and second is CAST):
            for value in (x, *(constant(number, source) for number in VALUES[source])):
                builder.region.yields.append(builder(second, builder(first, value, to=middle), to=to))
    assert_simplification_keeps(builder.region, VALUES[source])
