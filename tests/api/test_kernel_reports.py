import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import spvkit as sk
from spvkit import lang as sl
from spvkit.kernels import report_layout
from spvkit.runtime import reports
from spvkit.spirv.tools import assemble

pytestmark = pytest.mark.device


@sl.func
def fetch(x, i):
    return x[i, 2 * i]


def gather(x, out):
    i = sl.global_id(0)
    if i >= 1:
        out[i] = fetch(x, i)


def positive(x):
    i = sl.global_id(0) + 100 * sl.global_id(1)
    assert x[i] > 0, f"x[{i}] is {x[i]:.1f}, {{not}} positive"
    assert i != 250


def fault_of(function, *arguments, **keywords):
    with pytest.raises(sk.KernelError) as caught:
        function(*arguments, **keywords)
    return caught.value


@pytest.mark.parametrize("check_bounds", [True, False])
def test_the_lowest_bad_index_is_reported(check_bounds):
    kernel, x, out = (
        sk.kernel(debug=not check_bounds, check_bounds=check_bounds)(gather),
        np.ones((900, 9), "f"),
        np.ones(4000, "f"),
    )
    fault = fault_of(kernel, x, out, threads=4000)
    assert fault.message == "bad index 10 in a read of x, whose length along axis 1 is 9, in invocation 5"
    assert isinstance(fault, IndexError) and fault.location.file == __file__
    assert "return x[i, 2 * i]" in str(fault)
    assert "out[i] = fetch(x, i)" in str(fault)
    assert str(fault) == str(fault_of(kernel.check, x, out, threads=4000))


@pytest.mark.parametrize(
    "wait", [sk.synchronize, lambda: sk.default_device().synchronize(), lambda: np.asarray(sk.zeros(1))]
)
def test_the_next_wait_raises_the_first_fault_once(wait):
    kernel = sk.kernel(gather)
    for length in range(3, 2 * reports.MAX_UNREAD + 5):
        kernel(sk.zeros((64, 128)), sk.zeros(length), groups=1)
    assert fault_of(wait).message == "bad index 3 in a write to out, whose length is 3, in invocation 3"
    wait()


def test_a_bad_index_of_a_table_is_reported_or_reads_zero():
    def look_up(out):
        out[sl.global_id(0)] = (5, 6, 7)[2 - sl.global_id(0)]

    out = np.ones(4, np.int32)
    sk.kernel(look_up, workgroup_size=4, bounds="zero")(out, groups=1)
    assert out.tolist() == [7, 6, 5, 0]
    fault = fault_of(sk.kernel(look_up, workgroup_size=4), out, groups=1)
    assert fault.message == "bad index -1 in a read of a vector of 3, in invocation 3"


def test_assertions():
    x, kernel = np.ones(400, np.float32), sk.kernel(workgroup_size=(10, 2))(positive)
    kernel(x, threads=(100, 2))
    sk.synchronize()
    kernel(x, threads=(100, 4))
    assert fault_of(sk.synchronize).message == "assertion failed: i != 250, in invocation (50, 2, 0)"
    x[[103, 97, 301]] = -1.25
    kernel(x, threads=(100, 4))
    assert fault_of(sk.synchronize).message == "assertion failed: x[97] is -1.2, {not} positive, in invocation 97"


def test_an_exported_module_reads_zero_unless_it_is_debugged(monkeypatch):
    kernel, x, out = sk.kernel(gather), np.ones((2, 9), "f"), np.ones(3, "f")
    module = kernel.compile(x, out, target="vulkan1.1")
    assert report_layout.BUFFER not in [variable.name for variable in module.reflect().variables]
    module.kernel()(x, out, groups=1)
    assert out.tolist() == [1, 1, 0]
    monkeypatch.setenv("SPVKIT_DEBUG", "1")
    debugged = kernel.compile(x, out, target="vulkan1.1").kernel()
    debugged(x, out, threads=2)
    assert "test_kernel_reports.py>:" in str(fault_of(debugged, x, out, threads=3))


def test_padding_has_faults_only_where_it_would_be_unchecked():
    x, out = np.ones((9, 18), "f"), np.ones(9, "f")
    for run in (sk.kernel(gather), sk.kernel(gather, debug=True), sk.kernel(gather).check):
        run(x, out, threads=9)
        assert fault_of(run, x, out, threads=10).message.endswith("invocation 9")
    for run in (sk.kernel(gather, check_bounds=False, debug=True), sk.kernel(gather, check_bounds=False).check):
        assert fault_of(run, x, out, threads=9).message.endswith("invocation 9")
    sk.kernel(positive, workgroup_size=(8, 8))(np.ones(205, "f"), threads=(5, 3))
    sk.synchronize()


def test_a_loop_that_runs_off_an_array_ends():
    @sk.kernel
    def find(x, out):
        i = 0
        while x[i] != 7:
            i += 1
        out[0] = i

    out = np.zeros(1, np.int32)
    find(np.int32([1, 2, 7]), out, groups=1)
    assert out[0] == 2
    assert fault_of(find, np.int32([1, 2, 3]), out, groups=1).message.startswith("bad index 3 in a read of x")


def test_a_literal_negative_index_counts_from_the_end():
    @sk.kernel(workgroup_size=1)
    def ends(x, points: sl.Buffer[sl.vec2], back: sl.Const[int], out):
        own = sl.local(2, int)
        own[-1] = x[-1, back]
        sl.atomic_add(out, -2, own[1])
        out[-1] = int(points[-1][-2])

    x, points, out = np.int32([[1, 2, 3], [4, 5, 6]]), np.float32([[1, 2], [3, 4]]), np.zeros(3, np.int32)
    ends(x, points, -3, out, groups=1)
    assert out.tolist() == [0, 4, 3]
    for run in (ends, ends.check):
        assert fault_of(run, x, points, -4, out, groups=1).message.startswith("bad index -4 of x, whose length is 3")


@pytest.mark.parametrize("check_bounds", [True, False])
def test_load_gives_the_default(check_bounds):
    @sk.kernel(workgroup_size=5, check_bounds=check_bounds)
    def padded(x, points: sl.Buffer[sl.vec2], out):
        i = sl.global_id(0) - 1
        out[i + 1] = sl.load(x, (i, i), -1) + sl.load(points, i, (10, 20)).y + sl.load(x[0], -1)

    arguments = np.float32([[1, 2, 3], [4, 5, 6]]), np.float32([[0, 100], [0, 200], [0, 300]]), np.zeros(5, "f")
    padded(*arguments, groups=1)
    assert arguments[2].tolist() == padded.check(*arguments, groups=1)["out"].tolist() == [19, 101, 205, 299, 19]


def test_launches_that_may_fail_cost_no_barrier_fill_or_wait(open_device):
    device, kernel = open_device(), sk.kernel(positive)
    arrays = [sk.asarray(np.ones(64, "f"), device=device) for _ in range(20)]
    kernel(arrays[0], groups=1)
    device.synchronize()
    stats, reserved = device.context.stats, device.context._heap.reserved_bytes
    before = stats.barriers, stats.device_allocations, stats.dispatches + len(arrays)
    for x in arrays:
        kernel(x, groups=1)
    device.synchronize()
    assert (stats.barriers, stats.device_allocations, stats.dispatches) == before
    assert device.context._heap.reserved_bytes == reserved


def test_a_fault_outlasts_any_number_of_launches(monkeypatch):
    monkeypatch.setattr(reports, "MAX_LAUNCHES", 5)
    kernel, x = sk.kernel(positive), sk.ones(64)
    for launch in range(23):
        kernel(x[: 9 + launch] if launch in (7, 15) else x, groups=1)
    assert fault_of(np.asarray, x).message.startswith("bad index 16 ")
    sk.synchronize()


def test_a_fault_reaches_its_own_thread_and_the_first_to_wait():
    kernel, x = sk.kernel(positive), sk.ones(64)
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        for pool, length in ((first, 3), (second, 5)):
            pool.submit(kernel, x[:length], groups=1).result()
        assert fault_of(lambda: second.submit(sk.synchronize).result()).message.startswith("bad index 5 ")
        assert fault_of(sk.synchronize).message.startswith("bad index 3 ")
        sk.synchronize()
        assert fault_of(lambda: first.submit(sk.synchronize).result()).message.startswith("bad index 3 ")
        first.submit(sk.synchronize).result()


def test_a_fault_in_a_split_grid_has_its_own_id():
    @sk.kernel(workgroup_size=1)
    def fill(out):
        out[sl.global_id(0)] = 1

    assert fault_of(fill, np.zeros(66_000, "i4"), groups=70_000).message.endswith("66000, in invocation 66000")


@sk.kernel(workgroup_size=2)
def chatter(x: sl.Buffer[sk.float32]):
    i = sl.global_id(0)
    print("{}", i, x[i], i > 0, sk.uint32(i - 1), sep="|", end=";")
    for turn in range(i):
        print(f"{turn=:02d} {x[i]:.2e} {'é'!r}", (i, "a"), sl.vec2(i, 0.1), None)
    print()


CHATTER = """\
{}|0|0.1|False|4294967295;
{}|1|nan|True|0;turn=00 nan 'é' (1, 'a') [1.0, 0.1] None

{}|2|-inf|True|1;turn=00 -inf 'é' (2, 'a') [2.0, 0.1] None
turn=01 -inf 'é' (2, 'a') [2.0, 0.1] None

{}|3|0.0|True|2;turn=00 0.00e+00 'é' (3, 'a') [3.0, 0.1] None
turn=01 0.00e+00 'é' (3, 'a') [3.0, 0.1] None
turn=02 0.00e+00 'é' (3, 'a') [3.0, 0.1] None

"""


@pytest.mark.parametrize("saved", [False, True])
def test_print(capsys, saved):
    kernel = sk.Module(bytes(chatter.compile(target="vulkan1.1"))).kernel() if saved else chatter
    kernel(np.float32([0.1, np.nan, -np.inf]), threads=3)
    sk.synchronize()
    assert capsys.readouterr().out == CHATTER


def test_lines_past_the_room_are_counted(capsys):
    @sk.kernel
    def flood(v: sl.Vector[sk.int32, 62]):
        print(v)

    flood([0] * 62, threads=64 * 260)
    sk.synchronize()
    shown, warning = capsys.readouterr()
    assert shown.count("\n") == report_layout.PRINT_WORDS // 64
    assert f"{64 * 260 - shown.count(chr(10))} more lines" in warning


def test_what_no_wait_has_seen_is_shown_at_exit(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import spvkit as sk\n"
        "@sk.kernel(workgroup_size=1)\n"
        "def last(n):\n"
        "    print('n is', n)\n"
        "    assert n < 0\n"
        "last(3, groups=1)\n"
    )
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    assert done.stdout == "n is 3\n"
    assert "script.py:5:5: assertion failed: n < 0" in done.stderr


def test_a_saved_module_cannot_quote_any_file_or_drive_the_terminal(tmp_path):
    secret = tmp_path / "secret.txt"
    secret.write_text("hidden\n" * 999)

    @sk.kernel(workgroup_size=1, debug=True)
    def fail(n: int):
        assert n < 0, "\x1b[2J"

    text = fail.compile(target="vulkan1.1").disassemble()
    assert "test_kernel_reports.py" in text and __file__ not in text
    with pytest.raises(sk.KernelError) as caught:
        sk.Module(assemble(text.replace("test_kernel_reports.py", str(secret)))).kernel()(n=1, groups=1)
        sk.synchronize()
    assert str(caught.value).endswith(r"assertion failed: \x1b[2J, in invocation 0")
    with pytest.raises(sk.InvalidModuleError, match="sites is damaged"):
        sk.Module(assemble(text.replace("fault", "other"))).kernel()(n=1, groups=1)


@pytest.mark.parametrize("run", ["launch", "check"])
def test_padding_writes_nothing_at_an_index_that_it_read(run):
    @sk.kernel
    def scatter(x, places, out, counts):
        i = sl.global_id(0)
        out[places[i]] = x[i]
        sl.atomic_add(counts, (0, min(int(x[i] / 2), 2)), 1)

    arrays = {"x": np.float32([1, 2, 9]), "places": np.int32([2, 0, 1]), "out": np.zeros(3, "f4")}
    arrays["counts"] = np.zeros((1, 3), "i4")
    arrays = (scatter.check if run == "check" else scatter)(**arrays, threads=3) or arrays
    assert (arrays["out"].tolist(), arrays["counts"].tolist()) == ([2, 9, 1], [[1, 1, 1]])


def test_padding_adds_nothing_that_it_read_to_an_atomic():
    @sk.kernel
    def gather_up(x, least, total):
        value = x[sl.global_id(0)]
        sl.atomic_min(least, 0, value)
        sl.atomic_add(total, (), value + 1)

    least, total = np.float32([9]), np.zeros((), np.float32)
    gather_up(np.float32([3, 2, 4]), least, total, threads=3)
    assert (least[0], total) == (2, 12)


def test_a_range_with_a_step_of_zero():
    @sk.kernel
    def count(out, step: int):
        for _ in range(0, 4, step):
            out[0] += 1

    with pytest.raises(ValueError, match="step of a range cannot be zero"):
        count(np.int32([0]), 0, threads=1)
