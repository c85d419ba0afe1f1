"""The meaning that the interpreter gives to the ops that NumPy has no function for, against plain Python."""

import functools
import importlib
import operator
import pkgutil
import tracemalloc

import numpy as np
import pytest
from evaluation import evaluate

import spvkit as sk
import spvkit.ir
import spvkit.tensor
from spvkit import lang as sl
from spvkit.interpreter import atomics
from spvkit.interpreter.invocations import SUBGROUP_SIZES
from spvkit.interpreter.machine import Machine
from spvkit.ir.opdef import REGISTRY, OpDef
from spvkit.ir.parallel_ops import GRID_IDS, SUBGROUP_IDS
from spvkit.ir.parser import parse_function
from spvkit.lang.tiles.ops import TILE_OPS
from spvkit.tensor import transform_ops
from spvkit.tensor.composite import is_composite
from spvkit.tensor.opaque_ops import SCAN_LOOP

for package in (spvkit.ir, spvkit.tensor):
    for module in pkgutil.iter_modules(package.__path__):
        importlib.import_module(f"{package.__name__}.{module.name}")


def run(body, *arrays, size=1, subgroup_size=32):
    """Runs one workgroup of IR in which %i is the global id, and %a, %b and %c are the arrays."""
    parameters = ", ".join(f"%{name}: buffer<{array.dtype}>" for name, array in zip("abc", arrays, strict=False))
    kernel = parse_function(
        f"func f [workgroup_size = ({size}, 1, 1)] ({parameters}) {{"
        f'%i: int32 = id() [axis = 0, kind = "global_id"] {body} }}'
    )
    return Machine(kernel, (1, 1, 1), subgroup_size).run(arrays)


def test_every_op_has_a_meaning():
    """But those that stand for something else: a launch for its kernel, a pack for its arrays, an item for a wait,
    and a device address for its buffer. `together` and tiles are gone before a kernel leaves the language, and
    `target_has` once a Target is known. A composite means its decomposition. Lowering removes `scan` and the ops of
    derivatives."""
    lacking = {
        name
        for name, definition in REGISTRY.items()
        if not (definition.numpy or is_composite(definition) or hasattr(Machine, f"on_{name}"))
    }
    assert lacking == {
        *(
            "tensor.launch",
            "tensor.launch_reporting",
            "tensor.item",
            "tensor.attend",
            "tensor.contract_packed",
            "tensor.target_has",
            "sparse.pack",
            "sparse.unpack",
        ),
        *("advance", "load_lanes", "together"),
        *(op.name for op in TILE_OPS),
        *(op.name for op in (SCAN_LOOP, *vars(transform_ops).values()) if isinstance(op, OpDef)),
    }


@pytest.mark.parametrize("kind", GRID_IDS + SUBGROUP_IDS)
def test_every_id_has_a_meaning(kind):
    body = f'%id: int32 = id() [axis = 0, kind = "{kind}"] store(%a, %i, %id)'
    (found,) = run(body, np.zeros(10, np.int32), size=10, subgroup_size=4)
    others = {"group_id": 0, "num_groups": 1, "subgroup_size": 4, "num_subgroups": 3}
    assert found.tolist() == [
        (others | {"subgroup_lane": i % 4, "subgroup_id": i // 4}).get(kind, i) for i in range(10)
    ]


def test_ids_in_three_dimensions():
    @sk.kernel(workgroup_size=(2, 3, 2))
    def ids(out):
        for axis in sl.static_range(3):
            place = out[sl.global_id(2), sl.global_id(1), sl.global_id(0)]
            place[axis] = 100 * sl.num_groups(axis) + 10 * sl.group_id(axis) + sl.local_id(axis)

    z, y, x = np.indices((8, 6, 6))
    expected = np.stack([300 + x // 2 * 10 + x % 2, 200 + y // 3 * 10 + y % 3, 400 + z // 2 * 10 + z % 2], -1)
    assert np.array_equal(ids.check(np.zeros((8, 6, 6, 3), np.int32), groups=(3, 2, 4))["out"], expected)


def test_lanes_leave_nested_loops_at_different_turns():
    def collatz(n):
        total = 0
        for start in range(1, n % 7):
            value = n + start
            while value != 1:
                value = value // 2 if value % 2 == 0 else 3 * value + 1
                total += 1
        return total

    steps = sl.func(collatz)

    @sk.kernel
    def kernel(out):
        out[sl.global_id(0)] = steps(sl.global_id(0))

    assert kernel.check(np.zeros(192, np.int32), groups=3)["out"].tolist() == list(map(collatz, range(192)))


@pytest.mark.parametrize("addresses", [1, 5, 40, 1000])
@pytest.mark.parametrize("dtype", [np.int32, np.float32])
@pytest.mark.parametrize("combine", [np.add, np.minimum, atomics.exchange, atomics.compare_exchange])
def test_atomics_take_effect_one_lane_after_another(combine, dtype, addresses):
    chance = np.random.default_rng(addresses)
    places = np.minimum(*chance.integers(0, addresses, (2, 300)))
    operands = (chance.integers(0, 3, (1 + (combine is atomics.compare_exchange), 300)) * 1.1).astype(dtype)
    memory, expected, old = np.zeros(addresses, dtype), np.zeros(addresses, dtype), []
    for place, *given in zip(places, *operands, strict=True):
        old.append(expected[place])
        if combine is atomics.compare_exchange:
            expected[place] = given[1] if old[-1] == given[0] else old[-1]
        else:
            expected[place] = {np.add: operator.add, np.minimum: min}.get(combine, lambda a, b: b)(old[-1], *given)
    assert np.array_equal(atomics.update(memory, places, combine, *operands), old)
    assert np.array_equal(memory, expected)


def test_compare_exchange_compares_bits():
    body = "%x: float32 = load(%b, %i) %old: float32 = compare_exchange(%a, %i, %x, 7.0:float32)"
    found, _ = run(body, np.array([np.nan, 0.0], np.float32), np.array([np.nan, -0.0], np.float32), size=2)
    assert found.tolist() == [7, 0]


def among_active_lanes(op, values, subgroup_size):
    """The op's result %r in the lanes whose value %x is not a multiple of 3, and each such lane's running subgroup."""
    body = f"""%x: int32 = load(%a, %i) %m: int32 = remainder(%x, 3:int32) %runs: bool = not_equal(%m, 0:int32)
        if(%runs) then {{ {op} store(%b, %i, %r) }} else {{ }}"""
    _, found = run(body, values, np.zeros_like(values), size=len(values), subgroup_size=subgroup_size)
    active = np.flatnonzero(values % 3).tolist()
    return [(i, found[i], [j for j in active if j // subgroup_size == i // subgroup_size]) for i in active]


VALUES = np.random.default_rng(0).integers(-1000, 1000, 150, np.int32)
COMBINERS = {
    "add": (operator.add, 0),
    "multiply": (operator.mul, 1),
    "minimum": (min, 2**31 - 1),
    "maximum": (max, -(2**31)),
    "bitwise_and": (operator.and_, -1),
    "bitwise_or": (operator.or_, 0),
    "bitwise_xor": (operator.xor, 0),
}


@pytest.mark.parametrize("size", SUBGROUP_SIZES)
@pytest.mark.parametrize("combine", COMBINERS)
def test_subgroups_reduce_and_scan_their_running_lanes(combine, size):
    function, identity = COMBINERS[combine]
    for op, extra, counts in (
        ("reduce", "", lambda j, i: True),
        ("scan", ", exclusive = false", operator.le),
        ("scan", ", exclusive = true", operator.lt),
    ):
        text = f'%r: int32 = subgroup_{op}(%x) [combine = "{combine}"{extra}]'
        for i, found, lanes in among_active_lanes(text, VALUES, size):
            expected = functools.reduce(function, [int(VALUES[j]) for j in lanes if counts(j, i)], identity)
            assert (int(found) - expected) % 2**32 == 0


@pytest.mark.parametrize("size", SUBGROUP_SIZES)
@pytest.mark.parametrize("word", range(4))
def test_a_ballot_has_a_bit_for_each_running_lane(word, size):
    text = f"""%c: bool = less(%x, 0:int32) %votes: vector<uint32, 4> = subgroup_ballot(%c)
        %word: uint32 = extract(%votes) [lane = {word}] %r: int32 = bitcast(%word) [to = int32]"""
    for _, found, lanes in among_active_lanes(text, VALUES, size):
        assert (int(found) - (sum(1 << j % size for j in lanes if VALUES[j] < 0) >> 32 * word)) % 2**32 == 0


@pytest.mark.parametrize("size", SUBGROUP_SIZES)
def test_lanes_take_values_from_others(size):
    values = np.arange(1, 768, 3, dtype=np.int32)
    shuffle = f"%j: int32 = multiply(%i, 5:int32) %k: int32 = remainder(%j, {size}:int32) %r: int32 = subgroup_shuffle"
    for text, source in (
        ("%r: int32 = subgroup_broadcast(%x) [lane = 3]", lambda i: 3),
        ("%r: int32 = quad_swap(%x) [mask = 2]", lambda i: i % size ^ 2),
        (shuffle + "(%x, %k)", lambda i: 5 * i % size),
    ):
        for i, found, lanes in among_active_lanes(text, values, size):
            assert found == values[lanes[source(i)]]


@pytest.mark.parametrize("lane", [1, 4, -1])
def test_a_value_from_a_lane_that_is_not_running_is_a_fault(lane):
    with pytest.raises(sk.KernelError, match=f"invocation 0 takes a value from lane {lane} of its subgroup of 4"):
        among_active_lanes(f"%r: int32 = subgroup_shuffle(%x, {lane}:int32)", np.array([1, 3, 1, 1], np.int32), 4)


def test_cooperative_matrices_multiply():
    a, b = np.arange(8, dtype=np.float16).reshape(2, 4), np.arange(8, 0, -1, dtype=np.float16).reshape(4, 2)
    body = """%in: shared<uint32, 8> = allocate() [dtype = uint32, length = 8, space = "shared"]
        %out: shared<uint32, 8> = allocate() [dtype = uint32, length = 8, space = "shared"]
        %word: uint32 = load(%a, %i) store(%in, %i, %word) store(%out, %i, 0:uint32) barrier()
        %ones: matrix<float32, 2, 2, accumulator> = matrix_fill(1.0:float32) [columns = 2, rows = 2]
        %left: matrix<float16, 2, 4, a> = matrix_load(%in, 0:int32)
          [by_columns = false, columns = 4, dtype = float16, rows = 2, stride = 2, use = "a"]
        %right: matrix<float16, 4, 2, b> = matrix_load(%in, 4:int32)
          [by_columns = false, columns = 2, dtype = float16, rows = 4, stride = 1, use = "b"]
        %once: matrix<float32, 2, 2, accumulator> = matrix_multiply_add(%left, %right, %ones)
        %sum: matrix<float32, 2, 2, accumulator> = matrix_combine(%once, %once) [combine = "add"]
        matrix_store(%out, 1:int32, %sum) [stride = 4] barrier()
        %x: uint32 = load(%out, %i) store(%b, %i, %x)"""
    _, found = run(body, np.append(a, b).view(np.uint32), np.ones(8, np.uint32), size=8, subgroup_size=8)
    assert np.array_equal(found.view(np.float32).reshape(2, 4), np.pad(2 * (a @ b + 1), ((0, 0), (1, 1))))


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("store(%a, 6:int32, %i)", "unchecked address 6"),
        ("%x: int32 = load(%a, -1:int32)", "unchecked address -1"),
        ("%x: vector<int32, 4> = load_wide(%a, 4:int32)", "unchecked address 4"),
        ("%x: vector<int32, 4> = load_wide(%a, 1:int32)", "unchecked address 1"),
        ("%x: int32 = native.divide(1:int32, %i)", "gives 0 to native.divide"),
    ],
)
def test_what_is_undefined_on_a_device_is_a_fault(body, problem):
    with pytest.raises(sk.KernelError, match=problem):
        run(body, np.zeros(6, np.int32))


def test_a_tensor_function_is_evaluated():
    function = parse_function("""func f (%a: tensor<float32, 1, 2, 3>) {
        %t: tensor<float32, 1, 3, 2> = tensor.view(%a) [offset = 0, shape = (1, 3, 2), strides = (0, 1, 3)]
        %p: tensor<float32, 1, 2, 2> = tensor.contract(%a, %t)
        %r: tensor<float32, 1, 2, 2> = tensor.map(%p) [dtype = float32, op = "sqrt"]
        %s: tensor<float32, 1, 2> = tensor.reduce(%r) [chunk = 0, combine = "add"]
        yield(%s) }""")
    a = np.arange(6, dtype=np.float32).reshape(1, 2, 3)
    np.testing.assert_allclose(evaluate(function, a)[0], np.sqrt(a @ a.mT).sum(-1))


def test_memory_does_not_grow_with_the_grid():
    @sk.kernel
    def count(total):
        scratch = sl.local(64, sk.int32)
        scratch[0] = sl.global_id(0) & 1
        sl.atomic_add(total, 0, scratch[0])

    tracemalloc.start()
    try:
        assert count.check(np.zeros(1, np.int32), threads=1 << 20)["total"][0] == 1 << 19
        assert tracemalloc.get_traced_memory()[1] < 32 << 20
    finally:
        tracemalloc.stop()
