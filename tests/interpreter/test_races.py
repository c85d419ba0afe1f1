"""Races: what is reported, and that it is exactly what a comparison of every pair of accesses finds."""

import itertools
import random
import re

import numpy as np
import pytest

import spvkit as sk
from spvkit import lang as sl
from spvkit.interpreter import machine


def ints(*shape):
    return np.arange(np.prod(shape), dtype=np.int32).reshape(shape)


def report(kernel, *arguments, **launch):
    """The error's text, with each place reduced to its colon."""
    with pytest.raises(sk.KernelError) as caught:
        kernel.check(*arguments, **launch)
    return re.sub(re.escape(__file__) + r":\d+:\d+", "", str(caught.value))


@sk.kernel(workgroup_size=64)
def reverse(x, waits: sl.Const[bool]):
    tile = sl.shared(64, sk.int32)
    i, lane = sl.global_id(0), sl.local_id(0)
    tile[lane] = x[i]
    if waits:
        sl.barrier()
    x[i] = tile[63 - lane]


def test_a_missing_barrier_names_both_lines_both_invocations_and_the_variable():
    assert report(reverse, ints(64), False, groups=1).splitlines() == [
        ": data race on tile: invocation 0 reads tile[63] here",
        "    x[i] = tile[63 - lane]",
        "           ^",
        ": invocation 63 writes it here, with no barrier between",
        "    tile[lane] = x[i]",
        "    ^",
    ]


def test_the_barrier_cures_it_and_the_arguments_are_left_alone():
    x = ints(192)
    assert np.array_equal(reverse.check(x, True, groups=3)["x"], ints(3, 64)[:, ::-1].ravel())
    assert np.array_equal(x, ints(192))


def test_a_loop_needs_a_barrier_after_its_reads_too():
    @sk.kernel(workgroup_size=8)
    def rotate(x):
        tile = sl.shared(8, sk.int32)
        lane = sl.local_id(0)
        for _ in range(2):
            tile[lane] = x[lane]
            sl.barrier()
            x[lane] = tile[(lane + 1) % 8]

    text = report(rotate, ints(8), groups=1)
    assert "invocation 0 writes tile[0] here" in text and "invocation 7 reads it here" in text


def test_a_barrier_does_not_order_workgroups_even_far_apart():
    @sk.kernel(workgroup_size=64)
    def wraps(x):
        i = sl.global_id(0)
        x[i] = i
        sl.barrier()
        if i == len(x) - 1:
            x[i] = x[3]

    text = report(wraps, ints(1 << 17), threads=1 << 17)
    assert "invocation 131071 (workgroup 2047) reads x[3] here" in text
    assert "invocation 3 (workgroup 0) writes it here, and nothing orders two workgroups" in text


def test_a_race_in_two_dimensions_gives_indices_and_ids_by_axis():
    @sk.kernel(workgroup_size=(4, 4))
    def transpose(a):
        x, y = sl.global_id(0), sl.global_id(1)
        a[y, x] = a[x, y]

    text = report(transpose, ints(4, 4), groups=1)
    assert "invocation 1 writes a[0, 1] here" in text and "invocation (0, 1, 0) reads it" in text


@sk.kernel(workgroup_size=4)
def shift(source, destination):
    i = sl.global_id(0)
    destination[i] = source[(i + 1) % 4]


def test_one_array_passed_twice_is_one_memory():
    x = ints(4)
    assert shift.check(x, x.copy(), groups=1)["destination"].tolist() == [1, 2, 3, 0]
    assert "invocation 3 reads it as source here" in report(shift, x, x, groups=1)


@pytest.mark.device
def test_views_of_one_device_array_race_only_where_they_overlap():
    x = sk.asarray(ints(20))
    assert shift.check(x[18:10:-2], x[11:19:2], groups=1)["destination"].tolist() == [16, 14, 12, 18]
    assert "data race on destination" in report(shift, x[3:7], x[5:9], groups=1)
    assert np.array_equal(np.asarray(x), ints(20))


def test_neighbouring_bools_do_not_race():
    flags = np.array([True, False, False, False])
    assert shift.check(flags, flags.copy(), groups=1)["destination"].tolist() == [False, False, False, True]


NOTHING, READ, WRITE, ATOMIC = range(4)


@sk.kernel(workgroup_size=3)
def scripted(kinds, places, waits, buffer, is_shared: sl.Const[bool]):
    memory = buffer
    if is_shared:
        memory = sl.shared(3, sk.int32)
        memory[sl.local_id(0)] = 0
        sl.barrier()
    i = sl.global_id(0)
    for step in range(len(kinds)):
        if kinds[step, i] == READ:
            _ = memory[places[step, i]]
        elif kinds[step, i] == WRITE:
            memory[places[step, i]] = 1
        elif kinds[step, i] == ATOMIC:
            sl.atomic_add(memory, places[step, i], 1)
        if waits[step, sl.group_id(0)]:
            sl.barrier()


def racing_pairs(kinds, places, waits, is_shared):
    accesses = [(step, i) for step, i in np.ndindex(kinds.shape) if kinds[step, i]]
    for a, b in itertools.permutations(accesses, 2):
        conflict = places[a] == places[b] and a[1] != b[1] and (kinds[a] != kinds[b] or kinds[a] == WRITE)
        first, last = sorted((a[0], b[0]))
        same_group = a[1] // 3 == b[1] // 3
        if conflict and (not waits[first:last, a[1] // 3].any() if same_group else not is_shared):
            yield a[1], b[1], places[a]


@pytest.mark.parametrize("is_shared", [False, True])
@pytest.mark.parametrize("lanes", [3, 1024])
def test_a_race_is_reported_exactly_when_there_is_one(is_shared, lanes, monkeypatch):
    monkeypatch.setattr(machine, "_MAX_LANES", lanes)
    chance, outcomes = random.Random(lanes), []
    for _ in range(120):
        groups = chance.choice((1, 1, 2, 3))
        weights = [12 * groups, *chance.choice(((8, 1, 0), (0, 1, 8), (2, 2, 2), (6, 0, 1)))]
        kinds = np.array(chance.choices(range(4), weights, k=12 * groups), np.int32).reshape(4, -1)
        places = np.array(chance.choices(range(2), k=12 * groups), np.int32).reshape(4, -1)
        waits = np.array(chance.choices((False, True), (1, 2), k=4 * groups)).reshape(4, -1)
        races = set(racing_pairs(kinds, places, waits, is_shared))
        outcomes.append(bool(races))
        if races:
            text = report(scripted, kinds, places, waits, ints(3), is_shared, groups=groups)
            a, place, b = map(int, re.match(r".*?invocation (\d+).*?\[(\d)\].*?invocation (\d+)", text, re.S).groups())
            assert (a, b, place) in races
        else:
            scripted.check(kinds, places, waits, ints(3), is_shared, groups=groups)
    assert 20 < sum(outcomes) < 100
