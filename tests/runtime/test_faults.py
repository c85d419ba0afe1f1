"""Faults as a user of arrays meets them. tests/vulkan injects them call by call."""

import os
import sys

import numpy as np
import pytest

import spvkit as sk
from spvkit import lang as sl
from spvkit.vulkan.binding import vk

pytestmark = pytest.mark.device
MIB = 1 << 20


@sk.kernel
def double(x: sl.Buffer[sk.float32]):
    x[sl.global_id(0)] *= 2


def test_out_of_memory_frees_garbage_then_gives_sizes_and_spares_other_arrays(open_device, monkeypatch):
    device, real = open_device(), vk.vkAllocateMemory
    kept = sk.arange(50, device=device) + 1
    assert kept.tolist() == list(range(1, 51))

    def with_64_mib(handle, info, *rest):
        fits = device.context._heap.reserved_bytes + info.allocationSize <= 64 * MIB
        return real(handle, info, *rest) if fits else vk.VK_ERROR_OUT_OF_DEVICE_MEMORY

    monkeypatch.setattr(vk, "vkAllocateMemory", with_64_mib)
    cycle = [sk.empty(10 * MIB, device=device)]
    cycle.append(cycle)
    del cycle
    large = sk.empty(8 * MIB, device=device)
    with pytest.raises(sk.DeviceError, match=r"test_faults.py:\d+: out of memory .* 33,554,432 bytes were asked for"):
        large + 1
    assert (kept + 1).tolist() == list(range(2, 52))


def test_a_lost_device_fails_each_later_use_and_spares_the_others(open_device, monkeypatch):
    device, negated = open_device(), sk.jit(lambda x: -x)
    x, elsewhere = sk.ones(4, device=device), sk.ones(4)
    uses = [
        lambda: x + 1,
        lambda: negated(x),
        lambda: double(x, threads=4),
        lambda: sk.empty(4, device=device),
        lambda: sk.asarray([1], device=device),
        lambda: np.asarray(x),
        lambda: x.to_device(elsewhere.device),
        device.synchronize,
    ]
    for use in uses:
        use()
    double(x, threads=4)

    def lost(handle, *_):
        vk.vkDeviceWaitIdle(handle)
        return vk.VK_ERROR_DEVICE_LOST

    with monkeypatch.context() as patch, pytest.raises(sk.DeviceError, match="is lost"):
        patch.setattr(vk, "vkWaitForFences", lost)
        device.synchronize()
    for use in uses:
        with pytest.raises(sk.DeviceError, match=r"test_faults.py:\d+: the device .* is lost"):
            use()
    assert (elsewhere + 1).tolist() == [2] * 4


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("meanwhile", ["np.asarray(x)", "time.sleep(100)"])
def test_one_ctrl_c_ends_a_program_whose_kernel_never_does(run_script, meanwhile):
    if sk.default_device().kind != "software":
        pytest.skip("an endless kernel would hang a real GPU")
    status, output, errors = run_script(f"""
        import signal, time

        @sk.kernel
        def forever(x: sl.Buffer[sk.int32]):
            while x[0] == 0:
                x[1 + sl.local_id(0)] += 1

        x = sk.zeros(65, sk.int32)
        forever(np.ones(65, np.int32), groups=1)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        # Where the driver cuts each loop short, there are enough of them to outlast the test.
        forever(x, groups=(60_000, 100) if x.device.target.max_loop_iterations else 1)
        {meanwhile}
    """)
    assert (status, output, errors.splitlines()[-1]) == (-2, "", "KeyboardInterrupt")


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_at_any_moment_of_a_busy_loop_is_raised_and_does_no_harm(run_script):
    code = """
        import signal, sys
        dropped = []
        sys.unraisablehook = dropped.append
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        x, step = sk.zeros(4, sk.int32), sk.jit(lambda x: x + 1)
        x = step(step(x))
        for moment in np.random.default_rng(0).uniform(1e-5, 5e-4, 300):
            if dropped:
                break
            try:
                signal.setitimer(signal.ITIMER_REAL, moment)
                while not dropped:
                    x = step(x)
            except KeyboardInterrupt:
                pass
        print((step(x) - x).tolist(), dropped)
    """
    assert run_script(code) == (0, "[1, 1, 1, 1] []\n", "")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_each_use_after_a_fork_is_refused_and_both_exit_with_work_in_flight(run_script):
    code = """
        import os
        x = sk.ones(1 << 20) + 1
        x + 1
        if os.fork() == 0:
            for use in (lambda: x + 1, lambda: np.asarray(x), lambda: sk.empty(1 << 20), sk.synchronize):
                try:
                    use()
                except sk.DeviceError as error:
                    print("spawn" in error.message)
        else:
            print(os.wait()[1], float(x[0]))
            y = x + 1
    """
    # The validation layer's own exit handler would hang the child.
    outcome = run_script(code, PYTHONWARNINGS="ignore::DeprecationWarning", SPVKIT_VALIDATE="0")
    assert outcome == (0, "True\n" * 4 + "0 2.0\n", "")
