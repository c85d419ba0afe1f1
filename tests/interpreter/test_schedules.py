"""The project's own schedules raise no alarm, and give NumPy's answer before and after the passes, on no device."""

import numpy as np
import pytest
from evaluation import evaluate

import spvkit as sk
from spvkit.base.target import Target
from spvkit.compiler import grid
from spvkit.compiler.options import Options
from spvkit.compiler.pipeline import stages
from spvkit.compiler.tensor.program import plan_program
from spvkit.interpreter.checker import Checker
from spvkit.interpreter.machine import Machine
from spvkit.ir.types import MemoryType

_OPERATIONS = ("basic", "vote", "arithmetic", "ballot", "shuffle", "quad")
_FULL = Target("test", subgroup_operations=_OPERATIONS, max_workgroup_invocations=256, max_workgroup_size=(256,) * 3)
SETUPS = {
    "swiftshader": (_FULL._replace(kind="software", driver="swiftshader", subgroup_size=4), Options(), 4),
    "lavapipe": (_FULL._replace(kind="software", driver="lavapipe", subgroup_size=8), Options(), 8),
    "old lavapipe": (
        _FULL._replace(kind="software", driver="lavapipe", subgroup_size=8, max_loop_iterations=65535),
        Options(),
        8,
    ),
    "gpu": (_FULL._replace(kind="discrete", subgroup_size=32), Options(), 32),
    "gpu, dynamic sizes": (_FULL._replace(kind="discrete", subgroup_size=64), Options(dynamic_sizes=True), 64),
    "gpu, subgroups unknown and 4": (_FULL._replace(kind="discrete"), Options(), 4),
    "gpu, subgroups unknown and 128": (_FULL._replace(kind="discrete"), Options(), 128),
    "least limits": (Target("test", max_groups=(2, 2, 2)), Options(), 16),
    "plain": (_FULL, Options(schedule="plain"), 32),
}
PROGRAMS = {
    "broadcast": (lambda xp, a, b: xp.where(a > b, a * b, -a), [(37, 19), (19,)]),
    "bools": (lambda xp, a: a.T > 0, [(21, 9)]),
    "sum": (lambda xp, a: xp.sum(a), [(20_011,)]),
    "row sums": (lambda xp, a: xp.sum(a, axis=1), [(3, 70)]),
    "column maxima": (lambda xp, a: xp.max(a, axis=0), [(70, 13)]),
    "centred rows": (lambda xp, a: a - xp.max(a, axis=1, keepdims=True), [(5, 301)]),
    "odd matmul": (lambda xp, a, b: a @ b, [(33, 17), (17, 65)]),
    "even matmul": (lambda xp, a, b, c: xp.maximum(a @ b + c, 0), [(64, 32), (32, 64), (64,)]),
    "batched matmul": (lambda xp, a, b: a @ b.T, [(3, 5, 7), (6, 7)]),
    "matrix by vector": (lambda xp, a, b: a @ b, [(9, 41), (41,)]),
}


def run_plan(plan, kernels, inputs, make_machine):
    """The bytes of the result. What a step has not written holds NaN."""
    slots = [*inputs, *(np.full(size, 0xFF, np.uint8) for size in plan.buffers)]
    for step in plan.steps:
        machine = make_machine(*kernels[step.kernel], step.groups)
        parameters, bound = machine.kernel.body.arguments, iter(step.slots)
        places = {value: next(bound) for value in parameters if isinstance(value.type, MemoryType)}
        results = machine.run([slots[places[v]] if v in places else step.constants[v.name] for v in parameters])
        for value, slot in places.items():
            slots[slot] = results[parameters.index(value)]
    return slots[plan.outputs[0]]


@pytest.mark.parametrize("setup", SETUPS)
@pytest.mark.parametrize("program", PROGRAMS)
def test_a_program(program, setup):
    (function, shapes), (target, options, subgroup_size) = PROGRAMS[program], SETUPS[setup]
    # Small whole numbers, so that sums are exact in any order.
    inputs = [np.random.default_rng(0).integers(-4, 5, shape).astype(np.float32) for shape in shapes]
    expected = function(np, *inputs)
    traced = sk.jit(lambda *arrays: function(sk, *arrays)).lower(*inputs)
    np.testing.assert_array_equal(evaluate(traced, *inputs)[0], expected)

    def checker(recipe, options, groups):
        kernel = recipe.build()
        return Checker(grid.offset_ids(kernel) if options.split_grid else kernel, groups, subgroup_size)

    def final_machine(recipe, options, groups):
        *_, (_, final) = stages(recipe.build(), options)
        return Machine(final, groups, subgroup_size)

    plan, kernels = plan_program(traced, {}, target, options)
    for make_machine in (checker, final_machine):
        found = run_plan(plan, kernels, inputs, make_machine)[: expected.nbytes].view(expected.dtype)
        np.testing.assert_array_equal(found.reshape(expected.shape), expected)
