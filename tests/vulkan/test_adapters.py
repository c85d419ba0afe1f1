from types import SimpleNamespace

import pytest

from spvkit.base.errors import DeviceError
from spvkit.base.target import Target
from spvkit.vulkan import adapters as module
from spvkit.vulkan.adapters import Adapter, adapters, choose, max_loop_iterations, subgroups
from spvkit.vulkan.binding import vk
from spvkit.vulkan.context import Context

DEVICES = [
    ("llvmpipe (LLVM 15.0.6, 256 bits)", "software", "lavapipe"),
    ("SwiftShader Device (Subzero)", "software", "swiftshader"),
    ("Intel(R) UHD Graphics 630", "integrated", "intel"),
    ("NVIDIA GeForce RTX 4090", "discrete", "nvidia"),
]
ADAPTERS = [
    Adapter(index, name, kind, "", Target(name, kind=kind, driver=driver), None, None, 0)
    for index, (name, kind, driver) in enumerate(DEVICES)
]


@pytest.mark.parametrize("count", [1, 2, 3, 4])
@pytest.mark.parametrize("wanted", [None, ""])
def test_the_default_is_the_best_kind(count, wanted):
    assert choose(ADAPTERS[:count], wanted).index == count - 1


@pytest.mark.parametrize(("wanted", "index"), [("0", 0), (" 2 ", 2), ("SWIFT", 1), ("lavapipe", 0), ("4090", 3)])
def test_choice_by_index_or_name(wanted, index):
    assert choose(ADAPTERS, wanted).index == index


@pytest.mark.parametrize("wanted", ["5", "-1", "radeon"])
def test_no_match_lists_the_devices(wanted):
    with pytest.raises(DeviceError, match=f"no device matches '{wanted}'; the devices are:\n  0: llvmpipe"):
        choose(ADAPTERS, wanted)


@pytest.mark.parametrize(
    ("family", "version", "turns"),
    [
        ("lavapipe", "Mesa 22.3.6 (LLVM 15.0.6)", 65535),
        ("lavapipe", "a private build", 65535),
        ("lavapipe", "Mesa 26.2.3 (LLVM 23.1.1)", None),
        ("radv", "Mesa 22.3.6", None),
    ],
)
def test_loop_limits(family, version, turns):
    assert max_loop_iterations(family, version) == turns


@pytest.mark.device
def test_loops_run_as_long_as_the_target_says(bench):
    turns = bench.context.target.max_loop_iterations or 200_000
    assert bench.read(bench.count_turns(turns), 1) == [turns]


@pytest.mark.device
def test_targets_hold_what_vulkan_guarantees():
    least = Target("vulkan1.1")
    for index, adapter in enumerate(adapters()):
        target = adapter.target
        assert (adapter.index, adapter.name, adapter.kind) == (index, target.name, target.kind)
        assert (1, 1) <= target.vulkan_version <= (1, 3)
        assert "robustBufferAccess" in target.features and "basic" in target.subgroup_operations
        assert target.vulkan_version < (1, 3) or "maintenance4" in target.features
        assert target.binding_alignment <= least.binding_alignment
        for limit in (
            "workgroup_invocations",
            "shared_bytes",
            "push_constant_bytes",
            "storage_buffers",
            "binding_bytes",
        ):
            assert getattr(target, f"max_{limit}") >= getattr(least, f"max_{limit}")


@pytest.mark.device
@pytest.mark.parametrize("version", [(1, 1), (1, 2)])
def test_older_versions_get_the_same_features_through_extensions(monkeypatch, version):
    newest = adapters()
    monkeypatch.setattr(module.instance(), "version", version)
    for older, adapter in zip(module.survey.__wrapped__().adapters, newest, strict=True):
        assert older.target.vulkan_version == min(version, adapter.target.vulkan_version)
        assert set(adapter.target.features) - set(older.target.features) <= {
            "subgroupBroadcastDynamicId",
            "bufferDeviceAddress",
        }
        Context(older).close()


@pytest.mark.device
def test_unfit_devices_are_left_out_with_a_reason(monkeypatch):
    names, real = [adapter.name for adapter in adapters()], vk.vkGetPhysicalDeviceProperties

    def as_version_one(handle, properties):
        real(handle, properties)
        properties.apiVersion = 1 << 22

    monkeypatch.setattr(module, "survey", module.survey.__wrapped__)
    monkeypatch.setattr(module, "_compute_family", lambda handle: None)
    assert f"{names[0]} has no compute queue" in module.survey().left_out
    monkeypatch.setattr(vk, "vkGetPhysicalDeviceProperties", as_version_one)
    with pytest.raises(DeviceError, match=r"has Vulkan 1\.0, and spvkit needs 1\.1"):
        adapters()


@pytest.mark.parametrize(
    ("vendor", "driver", "default", "control", "expected"),
    [
        ("amd", "radv", 64, (32, 64, True), (64, True)),
        ("intel", "intel", 32, (8, 32, True), (16, True)),
        ("qualcomm", "turnip", 128, (64, 128, True), (64, True)),
        ("nvidia", "nvk", 32, (32, 32, False), (32, False)),
        ("apple", "moltenvk", 32, (4, 32, False), (32, False)),
        ("intel", "moltenvk", 32, (8, 32, False), (None, False)),
        ("arm", "arm", 16, None, (None, False)),
    ],
)
def test_a_subgroup_size_is_relied_on_only_if_it_is_certain(vendor, driver, default, control, expected):
    if control:
        least, most, can_pin = control
        control = SimpleNamespace(
            minSubgroupSize=least,
            maxSubgroupSize=most,
            requiredSubgroupSizeStages=0x20 * can_pin,
            maxComputeWorkgroupSubgroups=16,
        )
    assert subgroups(default, control, vendor, driver)[:2] == expected
