"""Each simplification happens, and leaves the kernel's results as they were."""

import random
from collections import Counter

import numpy as np
import pytest
from compiler.kernel_generator import EDGES, INT
from evaluation import evaluate

import spvkit as sk
from spvkit import lang as sl
from spvkit.base.dtypes import int32
from spvkit.compiler.bounds import guard_accesses
from spvkit.compiler.simplify import simplify
from spvkit.interpreter.machine import Machine
from spvkit.ir import scalar_ops as ops
from spvkit.ir.builder import Builder
from spvkit.ir.core import Function, Region, Value, constant
from spvkit.ir.parser import parse_function
from spvkit.ir.verifier import verify

INPUTS = np.array(EDGES[INT], np.int32)


def simplified(function):
    """The IR of a helper of an int32 and the local id, simplified and checked on edge values, without its caller."""
    helper = sl.func(function)

    @sk.kernel(workgroup_size=len(INPUTS))
    def kernel(x: int, out: sl.Buffer[int]):
        out[sl.local_id(0)] = helper(x, sl.local_id(0))

    before = kernel.lower()
    after = simplify(before)
    verify(after)
    for x in INPUTS:
        results = [Machine(f, (1, 1, 1)).run([x, INPUTS, 0, len(INPUTS)])[1] for f in (before, after)]
        np.testing.assert_array_equal(*results)
    after.body.ops = [op for op in after.body.ops[:-2] if op.definition.name != "id"]
    return after


def census(function):
    return Counter(op.definition.name for op in function.body.walk())


def test_constants_and_identities_fold():
    def f(x, lane):
        return (x * 1 + 0) * (sk.int32(7) // 2 - 2) | 0

    assert census(simplified(f)) == {}


def test_equal_ops_are_shared():
    def f(x, lane):
        return (x * lane) ^ (x * lane >> lane)

    assert census(simplified(f)) == {"multiply": 1, "bitwise_right_shift": 1, "bitwise_xor": 1}


def test_a_load_is_not_shared_across_a_store():
    def f(x, lane):
        scratch = sl.local(1, int)
        scratch[0] = x
        first = scratch[0]
        scratch[0] = lane
        return first ^ scratch[0]

    assert census(simplified(f))["load"] == 2


def test_what_a_loop_carries_for_nothing_is_removed():
    def f(x, lane):
        used, unused = x, x
        for k in range(lane):
            used, unused = used ^ k, unused * unused + used
        while unused < 0:
            unused += 2**30
        return used

    assert census(simplified(f)) == {"for": 1, "bitwise_xor": 1}


def test_an_atomic_stays_though_its_result_is_unused():
    @sk.kernel
    def kernel(x: sl.Buffer[int]):
        sl.atomic_add(x, 0, x[1])
        _ = x[2]

    found = census(simplify(kernel.lower()))
    assert (found["atomic"], found["load"]) == (1, 1)


def test_an_invariant_leaves_its_loop():
    def f(x, lane):
        total = 0
        for _ in range(lane):
            total ^= x * lane
        return total

    assert [op.definition.name for op in simplified(f).body.ops] == ["multiply", "for"]


def test_a_division_stays_under_its_guard():
    function = parse_function("""func f (%n: int32) {
        %r: int32 = for(1000:int32, 0:int32) body (%k: int32, %last: int32) {
          %safe: bool = not_equal(%n, 0:int32)
          %q: int32 = if(%safe) then { %d: int32 = native.divide(7:int32, %n) yield(%d) } else { yield(%last) }
          yield(%q) }
        yield(%r) }""")
    assert [evaluate(simplify(function), n)[0] for n in (0, 2)] == [0, 3]


def test_a_branch_knows_its_condition():
    def f(x, lane):
        if x < lane:
            return x if lane > x else x * x
        return lane if x >= lane else x * x

    assert census(simplified(f)) == {"less": 1, "select": 2}


def test_a_branch_around_a_costly_function_stays():
    def f(x, lane):
        return int(100 * sl.sin(lane)) if x < 0 else 0

    assert census(simplified(f))["if"] == 1


def test_a_short_loop_is_unrolled_and_a_long_one_is_not():
    def short(x, lane):
        for _ in range(3):
            x *= x
        return x

    def long(x, lane):
        for _ in range(300):
            x *= x
        return x

    assert census(simplified(short)) == {"multiply": 3}
    assert census(simplified(long)) == {"for": 1, "multiply": 1}


def test_a_nest_of_short_loops_unrolls_only_the_innermost():
    def f(x, lane):
        for _i in range(10):
            for _j in range(10):
                for _k in range(10):
                    x *= x
        return x

    assert census(simplified(f)) == {"for": 2, "multiply": 10}


def test_unrolling_makes_no_more_memory():
    @sk.kernel
    def kernel(x: sl.Buffer[int]):
        for k in range(2):
            tile = sl.shared(1000, int)
            tile[0] = k

    assert census(simplify(kernel.lower()))["allocate"] == 1


def test_an_index_is_split_without_division():
    def f(x, lane):
        flat = lane * 12 + (x & 7)
        return flat // 12 + flat % 12 - lane

    assert census(simplified(f)) == {"bitwise_and": 1}


def test_an_index_that_may_wrap_is_not_split():
    def f(x, lane):
        return (x * 12 + 5) // 12 + int(x + 1 > x) + (lane * 2**28) % 3

    found = census(simplified(f))
    assert (found["floor_divide"], found["less"], found["remainder"]) == (1, 1, 1)


def test_guards_that_cannot_fail_are_removed():
    @sk.kernel(workgroup_size=64)
    def kernel(x: sl.Buffer[int]):
        tile = sl.shared((8, 8), int)
        i, lane = sl.global_id(0), sl.local_id(0)
        if i < len(x):
            tile[lane // 8, 7 - lane % 8] = x[i]

    found = census(simplify(guard_accesses(kernel.lower())))
    assert (found["if"], found["less"], found["select"]) == (1, 1, 0)


def test_divisions_are_not_merged_past_32_bits():
    def f(x, lane):
        return (max(x, 0) // 65536 + 100_000) // 100_001

    assert census(simplified(f))["native.shift_right"] == 1


@pytest.mark.parametrize(
    "step",
    [
        lambda b, x, k: b(
            ops.REMAINDER, b(ops.ADD, x, b(ops.FLOOR_DIVIDE, x, constant(3, int32))), constant(99, int32)
        ),
        lambda b, x, k: b(ops.SELECT, b(ops.EQUAL, b.region.arguments[0], k), k, x),
        lambda b, x, k: b(ops.MAXIMUM, b(ops.SUBTRACT, x, b.region.arguments[0]), k),
    ],
)
def test_a_long_chain_is_simplified_without_growing(step):
    builder = Builder(Region([Value(int32)]))
    x = builder(ops.AND, *builder.region.arguments, constant(255, int32))
    for k in range(1200):
        x = step(builder, x, constant(k, int32))
    builder.region.yields = [builder(ops.NEGATIVE, x)]
    after = simplify(before := Function("f", builder.region))
    assert len(after.body.ops) <= len(before.body.ops) + 10
    np.testing.assert_array_equal(evaluate(after, INPUTS), evaluate(before, INPUTS))


def test_a_branch_on_a_long_chain_of_conditions():
    def f(x, lane):
        differs = True
        for k in sl.static_range(1200):
            differs &= x != k
        return lane if differs else 0

    assert census(simplified(f))["not_equal"] == 1200


@pytest.mark.parametrize("seed", range(10))
def test_random_index_arithmetic_keeps_its_value_up_to_the_ends_of_int32(seed):
    chance = random.Random(seed)
    numbers = [*EDGES[INT], 5, 6, 12, 16, 24, 1000, 46341, 100_001, 2**24, 3 * 2**29]
    by_number = [ops.FLOOR_DIVIDE, ops.REMAINDER, ops.MULTIPLY, ops.ADD] * 3 + [
        ops.AND,
        ops.SHIFT_LEFT,
        ops.SHIFT_RIGHT,
    ]
    by_value = [ops.ADD, ops.SUBTRACT] * 3 + [ops.MINIMUM, ops.MAXIMUM, ops.REMAINDER, ops.AND]
    inputs = np.random.default_rng(seed).integers(-(2**31), 2**31, (2, 200), np.int32)
    inputs = np.append(inputs, np.reshape(np.meshgrid(INPUTS, INPUTS), (2, -1)), axis=1)
    for _ in range(40):
        builder = Builder(Region([Value(int32), Value(int32)]))
        masks = [constant(chance.choice((3, 255, 2**16 - 1, 2**30 - 1, 2**31 - 1, -1)), int32) for _ in range(2)]
        values = [builder(ops.AND, x, mask) for x, mask in zip(builder.region.arguments, masks, strict=True)]
        for _ in range(30):
            a, b = chance.choice(values[-4:] + values[:2]), chance.choice(values)
            if chance.random() < 0.7:
                values.append(builder(chance.choice(by_number), a, constant(chance.choice(numbers), int32)))
            else:
                values.append(builder(chance.choice(by_value), a, b))
            builder.region.yields += [values[-1], builder(chance.choice(ops.COMPARISONS), a, b)]
        function = Function("f", builder.region)
        for before, after in zip(evaluate(function, *inputs), evaluate(simplify(function), *inputs), strict=True):
            assert (before == after).all(), function
