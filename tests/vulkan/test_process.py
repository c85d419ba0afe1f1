"""What shows only from outside a process: its start, its exit, signals, forks and the validation layer."""

import os
import sys

import pytest

from spvkit.vulkan import validation
from spvkit.vulkan.adapters import adapters, choose


def outcome(done):
    return done.returncode, done.stdout, done.stderr


def test_importing_loads_nothing_native(run_script):
    done = run_script("import sys; print([name for name in ('_cffi_backend', 'vulkan') if name in sys.modules])")
    assert outcome(done) == (0, "[]\n", "")


@pytest.mark.device
def test_the_environment_is_left_as_it_was(run_script):
    done = run_script("import os; before = dict(os.environ); open_bench(); print(before == dict(os.environ))")
    assert outcome(done) == (0, "True\n", "")


EXIT_WITH_WORK_IN_FLIGHT = """
    benches = [open_bench(force_staging) for force_staging in (False, True)]
    for bench in benches:
        array = bench.count_turns(60_000, count=256)
        bench.add(array, array, 1, work=1 << 40)
        bench.add(array, array, 1)
"""


@pytest.mark.device
def test_exit_with_work_in_flight_is_silent(run_script):
    assert outcome(run_script(EXIT_WITH_WORK_IN_FLIGHT)) == (0, "", "")


@pytest.mark.device
@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_ends_every_wait_and_the_process(run_script):
    if choose(adapters(), os.environ.get("SPVKIT_DEVICE")).kind != "software":
        pytest.skip("an endless kernel would hang a real GPU")
    done = run_script("""
        import signal
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        bench = open_bench()
        spare = bench.array([0] * 4)
        # Where the driver cuts each loop short, there are enough of them to outlast the test.
        launches = 100 if bench.context.target.max_loop_iterations else 1
        target = bench.count_turns(1, mask=1, count=60_000, launches=launches)

        def launch_until_held_back():
            while True:
                bench.add(bench.array([0] * 4), spare, 1, pipeline=bench.pipeline(), work=1 << 40)

        for wait in (bench.context.synchronize, lambda: bench.read(target), launch_until_held_back):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.2)
                wait()
            except KeyboardInterrupt:
                print("interrupted")
    """)
    assert outcome(done) == (0, "interrupted\n" * 3, "")


@pytest.mark.device
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_gets_an_error_and_the_parent_goes_on(run_script):
    done = run_script(
        """
        import os, sys
        from spvkit.base.errors import DeviceError
        bench = open_bench()
        array = bench.array([1, 2, 3, 4])
        if os.fork() == 0:
            for use in (lambda: bench.read(array), open_bench):
                try:
                    use()
                except DeviceError as error:
                    print("do not survive a fork" in error.message)
            sys.exit()
        print(os.wait()[1], bench.read(array))
        """,
        PYTHONWARNINGS="ignore::DeprecationWarning",
    )
    assert outcome(done) == (0, "True\nTrue\n0 [1, 2, 3, 4]\n", "")


@pytest.fixture
def run_validated(run_script, unavailable):
    if not validation.installed():
        unavailable("the Khronos validation layer is not installed")
    return lambda code: run_script(code, SPVKIT_VALIDATE="1")


@pytest.mark.device
def test_exit_leaks_nothing(run_validated):
    assert outcome(run_validated(EXIT_WITH_WORK_IN_FLIGHT)) == (0, "", "")


@pytest.mark.device
def test_a_leak_would_be_reported(run_validated):
    assert "VUID-vkDestroyDevice-device" in run_validated("open_bench().context._device.create('Fence')").stderr


@pytest.mark.device
@pytest.mark.parametrize(("second", "hazard"), [("b, c", "READ-AFTER-WRITE"), ("c, a", "WRITE-AFTER-READ")])
def test_a_removed_barrier_is_reported_by_the_next_wait(run_validated, second, hazard):
    done = run_validated(f"""
        bench = open_bench()
        a, b, c = (bench.array([0] * 4) for _ in range(3))
        for barriers in ("kept", "removed"):
            bench.add(a, b, 1)
            bench.add({second}, 1)
            bench.context.synchronize()
            print(barriers)
            type(bench.context._queue._encoder).barrier = lambda self: None
    """)
    assert done.stdout == "kept\n"
    assert "the Vulkan validation layer reports" in done.stderr and f"SYNC-HAZARD-{hazard}" in done.stderr


@pytest.mark.device
def test_a_missing_layer_is_an_error(run_script, tmp_path):
    done = run_script("open_bench()", SPVKIT_VALIDATE="1", VK_LAYER_PATH=str(tmp_path), VK_ADD_LAYER_PATH="")
    assert "SPVKIT_VALIDATE is set, but the layer VK_LAYER_KHRONOS_validation is not installed" in done.stderr
