"""Kernels that must be refused. errors.txt has each whole message."""

# ruff: noqa
import math

import numpy as np

import spvkit as sk
from spvkit import lang as sl

Floats, Ints = sl.Buffer[sk.float32], sl.Buffer[sk.int32]
Pair = np.dtype([("a", "f4"), ("b", "i4")])
TABLE = np.arange(300, dtype=np.int32)


def undecorated(x):
    return x


@sl.func
def inner(x):
    return x + größe


@sl.func
def outer(x):
    return 2 * inner(x)


@sl.func
def sometimes(x):
    if x > 0:
        return x


@sl.func
def endless(x):
    return endless(x - 1) if x > 0 else 0


@sl.func
def typed(n: sl.Const[int], x: Floats):
    pass


def chain_of_helpers(x: Floats):
    x[0] = outer(x[1])


def caret_after_accents(é: Floats):
    é[0] = é[1] + missing


def try_statement(x: Floats):
    try:
        x[0] = 1
    finally:
        pass


def dict_display(x: Floats):
    x[0] = {0: 1}[0]


def plain_function(x: Floats):
    x[0] = undecorated(x[1])


def unknown_math(x: Floats):
    x[0] = math.remainder(x[1], 2)


def mixed_signs(x: Ints, u: sk.uint32):
    x[0] = x[1] + u


def lost_fraction(x: Ints):
    x[0] = x[1] / 2


def number_too_large(x: Ints):
    x[0] = x[1] & 0xFFFFFFFF


def float_index(x: Floats):
    x[x[0]] = 1


def too_many_indices(x: Floats):
    x[0, 1] = 1


def too_few_indices(x: sl.Buffer[sk.float32, 2]):
    x[0] = 1


def array_slice(x: Floats):
    x[0] = sum(x[1:3])


def array_arithmetic(x: Floats):
    x[0] = x + 1


def host_table(x: Ints):
    x[0] = TABLE[x[1]]


def list_item_at_a_device_index(x: Ints):
    items = [0, 0]
    items[x[0]] = 1


def list_chosen_on_the_device(x: Ints):
    a, b = [0], [1]
    chosen = a if x[0] else b
    chosen[0] = 2


def default_out_of_range(n: sl.SpecConstant[int] = 2**31):
    pass


def array_function(x: Floats):
    x[0] = sk.sum(x[1])


def host_write(x: Ints):
    TABLE[0] = x[1]


def one_branch_only(x: Floats):
    if x[0] > 0:
        y = 1
    x[1] = y


def after_a_loop(x: Floats):
    for i in range(len(x)):
        last = x[i]
    x[0] = last


def type_changes_in_a_loop(x: Ints, u: sk.uint32):
    total = x[0]
    for i in range(len(x)):
        total = sk.uint32(total) + u


def arrays_swapped_in_a_loop(x: Floats, y: Floats):
    for i in range(4):
        x[0] = y[0]
        x, y = y, x


def list_grows_in_a_loop(x: Floats):
    items = []
    for i in range(4):
        items.append(x[i])


def missing_return(x: Floats):
    x[0] = sometimes(x[1])


def returns_a_value(x: Floats):
    if x[0] > 0:
        return 1


def recursion(x: Ints):
    x[0] = endless(x[1])


def device_value_for_const(x: Floats):
    typed(len(x), x)


def wrong_array_for_helper(x: Ints):
    typed(1, x)


def device_shared_size(x: Floats):
    tile = sl.shared(len(x), sk.float32)


def unknown_dtype(x: Floats):
    tile = sl.shared(4, np.object_)


def device_static_range(x: Floats):
    for i in sl.static_range(len(x)):
        pass


def missing_argument(x: Ints):
    sl.atomic_add(x, 1)


def atomic_on_an_element(x: Ints):
    sl.atomic_add(x[0], 0, 1)


def atomic_on_bools(x: sl.Buffer[sk.bool]):
    sl.atomic_or(x, 0, True)


def compile_time_failure(x: Floats):
    x[0] = 1 / 0


def compile_time_assertion(x: Floats):
    assert sl.workgroup_size(0) == 32, "needs 32 invocations"


def bad_format(x: Floats):
    print(f"{x[0]:d}")


def printed_array(x: Floats):
    print(x)


def vector_sizes(x: Floats):
    v = sl.vec3(1) + sl.vec2(1)


def vector_condition(x: sl.Buffer[sl.vec2]):
    if x[0] == x[1]:
        pass


def vector_component(x: sl.Buffer[sl.vec2]):
    x[0].z = 1


def unknown_field(x: sl.Buffer[Pair]):
    x[0].c = 1


def unknown_reduction(x: Floats):
    x[0] = sl.workgroup_reduce(x[1], "mean")


def unknown_precision(x: Floats):
    sl.cooperative_matrix((8, 8), precision="half")


def reserved_name(x: Floats, threads: int):
    pass


def bad_annotation(x: list[float]):
    pass


def too_much_shared_memory(x: Floats):
    tile = sl.shared((64, 65), sk.float32)
    x[0] = tile[0, 0]


def too_many_buffers(a: Floats, b: Floats, c: Floats, d: Floats, e: Floats):
    pass


def feature_that_the_target_lacks(x: Floats):
    x[0] = sl.subgroup_add(x[1])
