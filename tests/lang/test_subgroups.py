"""Each test learns from the kernel which invocations share a subgroup, so it holds at any size."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import spvkit as sk
from spvkit import lang as sl

pytestmark = pytest.mark.device

UFUNCS = {
    "add": np.add,
    "multiply": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
SIZES = [64, 13, (5, 3, 2)]


def subgroups(function, x, size, columns, lanes=None):
    """For each subgroup, its active lanes, their inputs and what they got. Every fifth invocation stays out.

    With `lanes`, the checker runs it at that subgroup size.
    """

    @sk.kernel(workgroup_size=size)
    def run(x, places: sl.Buffer[sl.Vector[sk.int32, 4]], out):
        i = sl.local_index()
        places[i] = sl.subgroup_id(), sl.subgroup_lane(), sl.num_subgroups(), sl.subgroup_size()
        if i % 5 != 1:
            for column, result in enumerate(function(x[i])):
                out[i, column] = result

    count = np.prod(size)
    places, out = np.zeros((count, 4), np.int32), np.zeros((count, columns), x.dtype)
    if lanes:
        _, places, out = run.check(x, places, out, groups=1, subgroup_size=lanes).values()
    else:
        run(x, places, out, groups=1)
    assert len({(group, lane) for group, lane, _, _ in places}) == count
    assert set(places[:, 0]) == set(range(places[0, 2]))
    assert (places[:, 1] < places[:, 3]).all()
    for group in range(places[0, 2]):
        members = np.flatnonzero((places[:, 0] == group) & (np.arange(count) % 5 != 1))
        members = members[np.argsort(places[members, 1])]
        if len(members):
            yield places[members, 1], x[members], out[members]


def identity(op, dtype):
    least, greatest = (-np.inf, np.inf) if dtype == "float32" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return {"multiply": 1, "min": greatest, "max": least, "and": np.array(-1).astype(dtype)}.get(op, 0)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("dtype", ["int32", "uint32", "float32"])
def test_reduce_and_scan(dtype, size):
    names = list(UFUNCS)[: 4 if dtype == "float32" else None]

    @sl.func
    def function(x):
        return [
            result
            for op in names
            for result in (sl.subgroup_reduce(x, op), sl.subgroup_scan(x, op), sl.subgroup_scan(x, op, exclusive=True))
        ]

    x = np.random.default_rng(2).choice([-2, -1, 1, 2, 4], 64).astype(dtype)
    if dtype == "float32":
        x[7] = np.nan
    for _, values, out in subgroups(function, x, size, 3 * len(names)):
        for position, op in enumerate(names):
            total, inclusive, exclusive = out[:, 3 * position : 3 * position + 3].T
            scan = UFUNCS[op].accumulate(values, dtype=dtype)
            np.testing.assert_array_equal(total, scan[-1], op)
            np.testing.assert_array_equal(inclusive, scan, op)
            np.testing.assert_array_equal(exclusive, [identity(op, dtype), *scan[:-1]], op)


@sl.func
def votes(x):
    lane, odd = sl.subgroup_lane(), x % 2 == 1
    shuffled = [sl.subgroup_shuffle(x, source) for source in (lane + 1, lane - 2, lane ^ 3, 0, 1000)]
    shortcuts = sl.subgroup_add(odd), sl.subgroup_min(x), sl.subgroup_max(x)
    return (
        *shuffled,
        *sl.subgroup_ballot(odd),
        sl.subgroup_all(odd),
        sl.subgroup_any(odd),
        sl.subgroup_elect(),
        *shortcuts,
    )


@pytest.mark.parametrize(("size", "checked"), [*((size, None) for size in SIZES), (200, 4), (200, 32), (200, 128)])
def test_shuffles_and_votes(size, checked):
    x = np.random.default_rng(3).integers(0, 1000, 200).astype(np.uint32)
    for lanes, values, out in subgroups(votes, x, size, 15, checked):
        by_lane, odd = dict(zip(lanes.tolist(), values.tolist(), strict=True)), values % 2 == 1
        ballot = sum(1 << lane for lane in lanes[odd].tolist())
        for (lane, own), row in zip(by_lane.items(), out.tolist(), strict=True):
            assert row[:5] == [by_lane.get(source, own) for source in (lane + 1, lane - 2, lane ^ 3, 0, 1000)]
            assert row[5:9] == [ballot >> shift & 0xFFFFFFFF for shift in range(0, 128, 32)]
            assert row[9:] == [odd.all(), odd.any(), lane == lanes[0], odd.sum(), values.min(), values.max()]


def test_broadcast_and_quad_swap():
    @sk.kernel(workgroup_size=16)
    def exchange(out: sl.Buffer[sl.Vector[sk.int32, 3]]):
        lane = sl.subgroup_lane()
        out[sl.local_id(0)] = lane, sl.subgroup_broadcast(lane * 5, 2), sl.quad_swap(lane, 3)

    out = np.zeros((16, 3), np.int32)
    exchange(out, groups=1)
    assert (out[:, 1] == 10).all()
    assert (out[:, 2] == out[:, 0] ^ 3).all()


@pytest.mark.parametrize("bits", [128, 1024])
def test_other_subgroup_sizes_of_lavapipe(bits):
    if sk.default_device().target.driver != "lavapipe":
        pytest.skip("only lavapipe's subgroup size can be changed")
    files = [str(Path(__file__).with_name(f"test_{name}.py")) for name in ("subgroups", "workgroups", "cooperative")]
    files.append(str(Path(__file__).parents[1] / "sparse_tensors" / "test_large_products.py"))
    chosen = "int32-size2 or 64-None or 13-None or gpus_get or odd_sizes or in_windows"
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", chosen, *files]
    done = subprocess.run(
        command, env=os.environ | {"LP_NATIVE_VECTOR_WIDTH": str(bits)}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("subgroup_size", [4, 8, 16, 32, 64, 128])
def test_sums_at_every_subgroup_size_in_the_checker(subgroup_size):
    """No software driver has the largest sizes. The workgroup leaves its last subgroup partly filled."""

    @sk.kernel(workgroup_size=150)
    def sums(x, out):
        i = sl.local_id(0)
        out[0, i], out[1, i] = sl.subgroup_add(x[i]), sl.subgroup_scan(x[i])
        out[2, i], out[3, i] = sl.workgroup_reduce(x[i]), sl.workgroup_scan(x[i])

    x = np.random.default_rng(0).integers(-99, 99, 150, np.int32)
    out = sums.check(x, np.zeros((4, 150), np.int32), groups=1, subgroup_size=subgroup_size)["out"]
    parts = np.split(x, range(subgroup_size, 150, subgroup_size))
    np.testing.assert_array_equal(out[0], np.concatenate([np.full(len(part), part.sum()) for part in parts]))
    np.testing.assert_array_equal(out[1], np.concatenate([part.cumsum() for part in parts]))
    np.testing.assert_array_equal(out[2:], [np.full(150, x.sum()), x.cumsum()])
