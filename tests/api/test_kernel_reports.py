import subprocess
import sys

import numpy as np
import pytest

import spvkit as sk
from spvkit import lang as sl
from spvkit.kernels import report_layout
from spvkit.runtime.reports import MAX_UNREAD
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
        sk.kernel(debug=True, check_bounds=check_bounds)(gather),
        np.ones((900, 9), "f"),
        np.ones(4000, "f"),
    )
    fault = fault_of(kernel, x, out, threads=4000)
    assert fault.message == "bad index 10 in a read of x, whose length along axis 1 is 9, in invocation 5"
    assert "return x[i, 2 * i]" in str(fault)
    assert "out[i] = fetch(x, i)" in str(fault)
    assert str(fault) == str(fault_of(kernel.check, x, out, threads=4000))


@pytest.mark.parametrize(
    "wait", [sk.synchronize, lambda: sk.default_device().synchronize(), lambda: np.asarray(sk.zeros(1))]
)
def test_the_next_wait_raises_the_first_fault_once(wait):
    kernel = sk.kernel(debug=True)(gather)
    for length in range(3, 2 * MAX_UNREAD + 5):
        kernel(sk.zeros((64, 128)), sk.zeros(length), groups=1)
    assert fault_of(wait).message == "bad index 3 in a write to out, whose length is 3, in invocation 3"
    wait()


def test_a_bad_index_of_a_table_reads_zero_or_is_reported():
    def look_up(out):
        out[sl.global_id(0)] = (5, 6, 7)[2 - sl.global_id(0)]

    out = np.ones(4, np.int32)
    sk.kernel(look_up, workgroup_size=4)(out, groups=1)
    assert out.tolist() == [7, 6, 5, 0]
    fault = fault_of(sk.kernel(look_up, workgroup_size=4, debug=True), out, groups=1)
    assert fault.message == "bad index -1 in a read of a vector of 3, in invocation 3"


def test_assertions():
    x, kernel = np.ones(400, np.float32), sk.kernel(workgroup_size=(10, 2), debug=True)(positive)
    kernel(x, threads=(100, 2))
    sk.synchronize()
    kernel(x, threads=(100, 4))
    assert fault_of(sk.synchronize).message == "assertion failed: i != 250, in invocation (50, 2, 0)"
    x[[103, 97, 301]] = -1.25
    kernel(x, threads=(100, 4))
    assert fault_of(sk.synchronize).message == "assertion failed: x[97] is -1.2, {not} positive, in invocation 97"


def test_debug_mode_is_off_until_the_environment_asks(monkeypatch):
    kernel, x = sk.kernel(positive), sk.zeros(64)
    for _ in range(2):
        kernel(x, groups=1)
    sk.synchronize()
    assert report_layout.BUFFER not in [v.name for v in kernel.compile(x, target="vulkan1.1").reflect().variables]
    monkeypatch.setenv("SPVKIT_DEBUG", "1")
    kernel(x, groups=1)
    assert "x[0] is 0.0" in fault_of(sk.synchronize).message


def test_a_fault_in_a_split_grid_has_its_own_id():
    @sk.kernel(workgroup_size=1, debug=True)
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
    kernel(np.float32([0.1, np.nan, -np.inf]), groups=2)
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
        "@sk.kernel(workgroup_size=1, debug=True)\n"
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
    assert __file__ in text
    with pytest.raises(sk.KernelError) as caught:
        sk.Module(assemble(text.replace(__file__, str(secret)))).kernel()(n=1, groups=1)
        sk.synchronize()
    assert str(caught.value).endswith(r"assertion failed: \x1b[2J, in invocation 0")
    with pytest.raises(sk.InvalidModuleError, match="sites is damaged"):
        sk.Module(assemble(text.replace("fault", "other"))).kernel()(n=1, groups=1)
