"""The checker's reports other than races, and its arguments."""

import subprocess
import sys

import numpy as np
import pytest

import spvkit as sk
from spvkit import lang as sl
from spvkit.interpreter import machine


def zeros(*shape):
    return np.zeros(shape, np.int32)


def fault(kernel, *arguments, **launch):
    with pytest.raises(sk.KernelError) as caught:
        kernel.check(*arguments, **launch)
    assert caught.value.location.file == __file__
    return str(caught.value)


def test_a_bad_index_is_that_of_the_lowest_invocation_not_of_the_first_line():
    @sk.kernel(workgroup_size=8)
    def two_faults(x, out):
        i = sl.global_id(0)
        value = x[i + 3]
        out[i - 9 if i == 2 else i] = value

    text = fault(two_faults, zeros(8), zeros(8), groups=1)
    assert "bad index -7 in a write to out, whose length is 8, in invocation 2" in text


def test_the_lowest_invocation_of_a_wide_grid_may_be_in_a_later_workgroup():
    @sk.kernel(workgroup_size=(2, 2))
    def cells(a):
        x, y = sl.global_id(0), sl.global_id(1)
        a[y, x] = 1

    text = fault(cells, zeros(1, 5), groups=(3, 1))
    assert "bad index 5 in a write to a, whose length along axis 1 is 5, in invocation 5" in text


def test_an_empty_array_has_no_good_index():
    @sk.kernel
    def first(x):
        sl.atomic_add(x, 0, 1)

    assert "bad index 0 in a write to x, whose length is 0" in fault(first, zeros(0), groups=1)
    assert first.check(zeros(0), groups=0)["x"].shape == (0,)


def test_a_fault_in_a_helper_shows_its_caller():
    @sl.func
    def following(x, i):
        return x[i + 1]

    @sk.kernel(workgroup_size=4)
    def user(x, out):
        out[sl.global_id(0)] = following(x, sl.global_id(0))

    text = fault(user, zeros(4), zeros(4), groups=1)
    assert "return x[i + 1]" in text and "called from" in text and "= following(x" in text


def test_a_failed_assert_is_that_of_the_lowest_invocation():
    @sk.kernel(workgroup_size=4)
    def positive(x):
        i = sl.global_id(0)
        assert x[i] != 0
        assert x[i] > 0, f"x[{i}] is {x[i]}"

    assert "x[5] is -3, in invocation 5" in fault(positive, np.array([1, 1, 1, 1, 1, -3, 0, -1], np.int32), groups=2)


def test_prints_come_in_the_order_of_invocations(capsys):
    @sk.kernel(workgroup_size=2)
    def talks():
        print("a", sl.global_id(0))
        print("b", sl.global_id(0) / 10)

    talks.check(groups=2)
    assert capsys.readouterr().out == "".join(f"a {i}\nb {i / 10}\n" for i in range(4))


def test_an_endless_printer_shows_its_first_lines_and_counts_the_rest(capsys, monkeypatch):
    monkeypatch.setattr(machine, "_MAX_LINES", 1500)

    @sk.kernel(workgroup_size=1000)
    def babbles():
        while True:
            print("again")

    assert "after 50 iterations" in fault(babbles, groups=1, max_turns=50)
    assert capsys.readouterr() == ("again\n" * 1500, "spvkit: 48,500 more lines were printed than are kept\n")


@sk.kernel(workgroup_size=8)
def partly_filled(out, count):
    tile = sl.shared(8, sk.int32)
    lane = sl.local_id(0)
    if lane < count or sl.group_id(0) < 2:
        tile[lane] = lane
    sl.barrier()
    out[sl.global_id(0)] = tile[7 - lane]


def test_each_workgroup_must_write_its_own_shared_memory_before_reading_it():
    assert partly_filled.check(zeros(24), 8, groups=3)["out"].tolist() == [7, 6, 5, 4, 3, 2, 1, 0] * 3
    assert "invocation 16 reads tile[7], which has not been written" in fault(partly_filled, zeros(24), 6, groups=3)


def test_an_atomic_reads_too():
    @sk.kernel
    def counts():
        count = sl.shared(1, sk.int32)
        sl.atomic_add(count, 0, 1)

    assert "atomically updates count[0], which has not been written" in fault(counts, groups=1)


def test_a_local_array_made_in_a_loop_is_new_each_turn():
    @sk.kernel(workgroup_size=1)
    def keeps(out):
        for turn in range(2):
            scratch = sl.local(2, sk.int32)
            scratch[turn] = 1
            out[turn] = scratch[0]

    assert "reads scratch[0], which has not been written" in fault(keeps, zeros(2), groups=1)


@sk.kernel(workgroup_size=8)
def waits_in_turns(turns, leaves):
    if sl.global_id(0) >= leaves:
        return
    for _ in range(turns[sl.global_id(0)]):
        sl.barrier()


def test_workgroups_may_pass_different_numbers_of_barriers():
    turns = np.repeat(np.arange(4, dtype=np.int32), 8)
    assert np.array_equal(waits_in_turns.check(turns, 24, groups=4)["turns"], turns)


def test_a_barrier_after_a_return_is_divergent():
    text = fault(waits_in_turns, zeros(24) + 1, 19, groups=3)
    assert "divergent barrier: invocation 16 reaches it, but invocation 19 does not" in text
    assert "they part ways here\n    if sl.global_id(0) >= leaves:" in text


@pytest.mark.parametrize("how", ["continue", "break", "second return", "return from a loop"])
def test_a_divergent_barrier_names_the_branch_that_jumped(how):
    @sk.kernel(workgroup_size=4)
    def jumps(x):
        if len(x) == 0:
            return
        if how == "second return":  # noqa: SIM102
            if sl.local_id(0) == 2:
                return
        for _ in range(len(x)):
            if sl.local_id(0) == 2:
                if how == "continue":
                    continue
                if how == "break":
                    break
                return
            if how != "return from a loop":
                sl.barrier()
        sl.barrier()

    line = "for _ in range" if how == "return from a loop" else "if sl.local_id(0) == 2:"
    assert f"they part ways here\n    {line}" in fault(jumps, zeros(3), groups=1)


def test_a_barrier_in_a_loop_that_some_leave_early_is_divergent():
    text = fault(waits_in_turns, np.array([2, 2, 2, 1, 2, 2, 2, 2], np.int32), 8, groups=1)
    assert "invocation 0 reaches it, but invocation 3 does not" in text
    assert "they part ways here\n    for _ in range" in text


def test_a_loop_that_makes_no_progress_is_stopped_at_once():
    @sk.kernel
    def forgets(x):
        k, total = 0, 0
        while k < len(x):
            total += x[k]
            if sl.global_id(0) != 5:
                k += 1
        x[0] = total

    assert "invocation 5 never leaves this loop" in fault(forgets, zeros(100), groups=1, max_turns=1000)


def test_a_loop_whose_progress_is_in_memory_is_let_finish():
    @sk.kernel(workgroup_size=1)
    def counts(x):
        while x[0] < 300:
            x[0] += 1

    assert counts.check(zeros(1), groups=1)["x"][0] == 300


def test_any_other_endless_loop_is_stopped_after_max_turns():
    @sk.kernel
    def steps_over(n):
        k = 0
        while k != n:
            k += 2

    assert "is still in this loop after 500 iterations" in fault(steps_over, 7, groups=1, max_turns=500)
    assert steps_over.check(1000, groups=1, max_turns=500) == {}


def test_counted_loops_may_take_ten_times_as_many_turns_in_all():
    @sk.kernel
    def nest(n):
        for _i in range(n):
            for _j in range(9):
                pass

    assert nest.check(50, groups=2, max_turns=50) == {}
    assert "after 500 iterations of all its loops" in fault(nest, 2**31 - 1, groups=1, max_turns=50)


@sk.kernel(workgroup_size=(3, 2))
def copy(source, destination):
    x, y = sl.global_id(0), sl.global_id(1)
    destination[y, x] = source[y, x]


SOURCE = np.arange(6, dtype=np.int32).reshape(2, 3)


@pytest.mark.parametrize(
    "source", [np.asfortranarray(SOURCE), SOURCE.astype(">i4"), SOURCE[::-1], np.broadcast_to(SOURCE[0], (2, 3))]
)
def test_awkward_host_arrays_are_read_as_numpy_reads_them(source):
    assert np.array_equal(copy.check(source, zeros(2, 3), groups=1)["destination"], source)


@pytest.mark.parametrize(
    ("launch", "problem"),
    [
        ({"groups": 1, "subgroup_size": 5}, "subgroup_size must be a power of two from 4 to 128"),
        ({"groups": 1, "max_turns": "many"}, "max_turns must be an integer"),
        ({"groups": (2**20, 2**20)}, "too many to interpret"),
    ],
)
def test_bad_settings_are_refused(launch, problem):
    with pytest.raises(sk.Error, match=problem):
        copy.check(SOURCE, SOURCE, **launch)


def test_a_kernel_too_large_for_any_device_is_refused_before_it_takes_memory():
    @sk.kernel
    def greedy():
        sl.local(2**30, sk.int32)[0] = 1

    with pytest.raises(sk.CompileError, match="too large to interpret"):
        greedy.check(groups=1)


def test_an_array_spec_has_nothing_to_check():
    with pytest.raises(TypeError, match="parameter source needs an array"):
        copy.check(sk.ArraySpec((2, 3), sk.int32), SOURCE, groups=1)


def test_checking_numpy_arrays_loads_no_driver(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys, numpy as np, spvkit as sk\n"
        "@sk.kernel(workgroup_size=1)\n"
        "def put(x):\n    x[0] = 7\n"
        "print(put.check(np.zeros(1, np.int32), groups=1)['x'], 'vulkan' in sys.modules)\n"
    )
    assert subprocess.run([sys.executable, script], capture_output=True, text=True, check=True).stdout == "[7] False\n"
