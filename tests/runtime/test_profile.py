import json

import pytest

import spvkit as sk
from spvkit import lang as sl
from spvkit.runtime.profiling import profile
from spvkit.vulkan import timestamps
from spvkit.vulkan.binding import vk

pytestmark = pytest.mark.device


@sk.kernel
def step(x: sl.Buffer[sk.int32]):
    x[sl.global_id(0)] += 1


def test_every_launch_of_the_block_is_timed_in_order(monkeypatch):
    monkeypatch.setattr(timestamps, "_POOL_LAUNCHES", 4)
    x = sk.zeros(640, sk.int32)
    step(x, groups=10)
    with profile() as outer:
        for groups in range(1, 10):
            step(x, groups=groups)
        with profile() as inner:
            y = x + 1
    step(x, groups=10)
    sk.synchronize()
    assert [launch.groups[0] for launch in outer.launches[:-1]] == list(range(1, 10))
    assert [launch.name for launch in outer.launches] == ["step"] * 9 + [inner.launches[0].name]
    for before, after in zip(outer.launches, outer.launches[1:], strict=False):
        assert 0 < before.seconds <= after.start - before.start + 1e-9
    assert (len(inner.launches), int(y[0])) == (1, 11)


def test_ticks_become_a_table_and_a_trace_though_the_counter_wraps(open_device, monkeypatch, tmp_path):
    device = open_device()
    device.context._device.limits.timestampPeriod, device.context._timestamps._mask = 1000, 2**36 - 1

    def results(device, pool, first, count, nbytes, ticks, *_):
        ticks[0:6] = [tick % 2**36 for tick in (-500, 500, 1500, 4500, 4500, 10500)]
        return 0

    monkeypatch.setattr(vk, "vkGetQueryPoolResults", results)
    x = sk.zeros(128, sk.int32, device=device)
    with profile() as timed:
        for groups in (1, 1, 2):
            step(x, groups=groups)
        device.synchronize()
    index = str(device.index)
    assert [line.split() for line in str(timed).splitlines()[1:]] == [
        ["step", "2x1x1", index, "1", "6.000", "6.000", "6.000", "60.0%"],
        ["step", "1x1x1", index, "2", "4.000", "2.000", "1.000", "40.0%"],
        ["all", "3", "10.000"],
    ]
    timed.save(tmp_path / "trace.json")
    *spans, track = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [(round(span["ts"]), round(span["dur"])) for span in spans] == [(0, 1000), (2000, 3000), (5000, 6000)]
    assert track["args"]["name"] == device.name


def test_a_queue_without_timestamps_says_so_and_the_profile_ends(open_device):
    device = open_device()
    device.context._timestamps._mask = 0
    x = sk.zeros(64, sk.int32, device=device)
    with pytest.raises(sk.DeviceError, match="has no timestamps"), profile():
        step(x, groups=1)
    step(x, groups=1)
    assert x.tolist() == [1] * 64
