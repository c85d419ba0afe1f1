"""The parallel parts of the language, structs and print, on types other than the basic four."""

import numpy as np
import pytest

import spvkit as sk
from spvkit import lang as sl

pytestmark = pytest.mark.device


def launched_and_checked(kernel, *arguments, **grid):
    """The arguments after a launch, which the checker must agree with."""
    checked = kernel.check(*arguments, subgroup_size=sk.default_device().target.subgroup_size or 32, **grid)
    kernel(*arguments, **grid)
    for expected, actual in zip(checked.values(), arguments, strict=True):
        assert actual.tolist() == expected.tolist()


@pytest.mark.parametrize("name", ["int4", "uint8", "int16", "float16", "bfloat16"])
def test_atomics_on_narrow_neighbours(name):
    @sk.kernel(workgroup_size=16)
    def count(totals, greatest, swapped):
        i, tile = sl.global_id(0), sl.shared(1, totals.dtype)
        sl.atomic_add(totals, i % 7, 1)
        sl.atomic_compare_exchange(swapped, i % 3, 0, i % 3 + 1)
        if sl.local_id(0) == 0:
            tile[0] = 0
        sl.barrier()
        sl.atomic_max(tile, 0, i % 5 + sl.group_id(0))
        sl.barrier()
        if sl.local_id(0) == 0:
            sl.atomic_exchange(greatest, sl.group_id(0), tile[0])

    totals, greatest, swapped = (np.zeros(n, getattr(sk, name)) for n in (7, 3, 3))
    launched_and_checked(count, totals, greatest, swapped, groups=3)
    assert (totals.tolist(), greatest.tolist(), swapped.tolist()) == ([7] * 6 + [6], [4, 5, 6], [1, 2, 3])


def test_64_bit_atomics_are_native_or_refused_by_name():
    @sk.kernel
    def add_up(total: sl.Buffer[sk.int64]):
        sl.atomic_add(total, 0, 2**40)

    with pytest.raises(sk.CompileError, match=r"vulkan1\.1 has no atomics on int64"):
        add_up.compile(target="vulkan1.1")
    if "shaderBufferInt64Atomics" in sk.default_device().target.features:
        total = np.zeros(1, np.int64)
        add_up(total, threads=128)
        assert total[0] == 2**47


@pytest.mark.parametrize("name", ["int8", "int64", "float16", "float64"])
def test_subgroups(name):
    @sk.kernel(workgroup_size=4)
    def combine(x, out):
        i = sl.local_id(0)
        if i != 1:
            out[i, 0], out[i, 1] = sl.subgroup_add(x[i]), sl.subgroup_scan(x[i], "max")
            out[i, 2], out[i, 3] = sl.subgroup_scan(x[i], exclusive=True), sl.subgroup_shuffle(x[i], 2)

    out = np.zeros((4, 4), name)
    launched_and_checked(combine, np.array([-3, 50, 7, 2], name), out, groups=1)
    assert out.tolist() == [[6, -3, 0, 7], [0] * 4, [6, 7, -3, 7], [6, 7, 4, 7]]


@pytest.mark.parametrize("align", [False, True])
def test_struct_fields(align):
    record = np.dtype([("a", "i1"), ("b", "f8"), ("c", "f2", 3), ("d", "u8"), ("e", "c8")], align=align)

    @sk.kernel(workgroup_size=8)
    def bump(items):
        i, own = sl.global_id(0), sl.local(1, record)
        own[0] = items[i]
        items[i] = own[0].a - 1, own[0].b * 2, own[0].c + 1, own[0].d + 1, sl.conj(own[0].e)

    items = np.array([(-i, i / 10, (i, 1, 2), 2**32 * i - 1 + 2**32, i + 1j) for i in range(8)], record)
    expected = np.array([(-i - 1, i / 5, (i + 1, 2, 3), 2**32 * (i + 1), i - 1j) for i in range(8)], record)
    bump(items, groups=1)
    np.testing.assert_array_equal(items, expected)


def test_print(capsys):
    @sk.kernel(workgroup_size=1)
    def show(a: sk.int4, b: sk.uint64, c: sk.float64, d: sk.bfloat16, e: sk.complex64):
        print(a, b, c, d, e)

    for run in show, show.check:
        run(-3, 2**64 - 1, 0.1, 1.5, 1 - 2j, groups=1)
        sk.synchronize()
        assert capsys.readouterr().out == f"-3 {2**64 - 1} 0.1 1.5 (1-2j)\n"


@pytest.mark.parametrize(
    ("dtype", "default", "other"),
    [("int8", -3, 100), ("bfloat16", 0.5, -3.0), ("int64", -(2**40) - 1, 2**62 + 3), ("complex128", 0.1j, 1e300 - 2j)],
)
def test_a_specialization_constant_of_any_type(dtype, default, other):
    element = getattr(sk, dtype)

    @sk.kernel
    def fill(out: sl.Buffer[element], value: sl.SpecConstant[element] = default, at: sl.SpecConstant[int] = 0):
        out[at] = value

    out, module = np.zeros(4, element), fill.compile(target="vulkan1.1")
    module.kernel()(out, groups=1)
    module.kernel(constants={"value": other, "at": 1})(out, groups=1)
    fill(out, at=2, groups=1)
    fill(out, other, 3, groups=1)
    assert out.tolist() == [default, other] * 2
