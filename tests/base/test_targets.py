import json
import pickle

import numpy as np
import pytest

import spvkit as sk
from spvkit import lang as sl
from spvkit.cli.main import main

DEVICE = {
    "extensions": {"VK_KHR_8bit_storage": 1},
    "features": {
        "VkPhysicalDeviceFeatures": {"shaderInt64": True, "shaderFloat64": False},
        "VkPhysicalDeviceVulkan12Features": {"shaderInt8": True, "storageBuffer8BitAccess": True},
    },
    "properties": {
        "VkPhysicalDeviceProperties": {
            "deviceName": "A card",
            "deviceType": "VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU",
            "vendorID": 0x10DE,
            "limits": {
                "maxComputeWorkGroupSize": [1024, 1024, 64],
                "maxPerStageDescriptorStorageBuffers": 64,
                "maxDescriptorSetStorageBuffers": 48,
            },
        },
        "VkPhysicalDeviceSubgroupProperties": {"supportedOperations": ["VK_SUBGROUP_FEATURE_ARITHMETIC_BIT"]},
        "VkPhysicalDeviceVulkan13Properties": {"minSubgroupSize": 32, "maxSubgroupSize": 32},
        "VkPhysicalDeviceFloatControlsProperties": {
            "roundingModeIndependence": "VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL",
            "shaderRoundingModeRTEFloat32": True,
        },
    },
}


def profile(device=DEVICE, version="1.4.303", **others):
    profiles = {"VP_card": {"api-version": version, "capabilities": ["device"]}, **others}
    doubles = {"features": {"VkPhysicalDeviceFeatures": {"shaderFloat64": True}}}
    return json.dumps({"capabilities": {"device": device, "doubles": doubles}, "profiles": profiles})


@sk.kernel
def brighten(x: sl.Buffer[sk.uint8]):
    x[sl.global_id(0)] += 1


def test_a_devices_profile(tmp_path):
    (path := tmp_path / "card #1.json").write_text(profile())
    target = sk.Target(path)
    assert (target.name, target.vulkan_version, target.kind, target.vendor) == ("A card", (1, 3), "discrete", "nvidia")
    assert target.features == ("shaderInt64", "shaderInt8", "shaderRoundingModeRTEFloat32", "storageBuffer8BitAccess")
    assert (target.subgroup_size, target.subgroup_operations) == (32, ("basic", "arithmetic"))
    assert (target.max_workgroup_size, target.max_storage_buffers, target.max_shared_bytes) == (
        (1024, 1024, 64),
        48,
        16384,
    )
    assert brighten.compile(target=path) == brighten.compile(target=str(path)) == brighten.compile(target=target)
    assert pickle.loads(pickle.dumps(target)) == target
    assert main(["compile", f"{__file__}:brighten", "--target", str(path), "-o", str(tmp_path / "m.spv")]) == 0
    assert "StorageBuffer8BitAccess" in sk.Module.load(tmp_path / "m.spv").reflect().capabilities


def test_one_of_several_profiles(tmp_path):
    more = {"api-version": "1.2.0", "profiles": ["VP_card"], "capabilities": [["doubles", "device"]]}
    (path := tmp_path / "p.json").write_text(profile(VP_more=more))
    assert sk.Target(f"{path}#VP_more") == sk.Target(f"{path}#VP_card", vulkan_version=(1, 2))
    with pytest.raises(ValueError, match=r"p\.json#NAME, with one of its profiles: \['VP_card', 'VP_more'\]"):
        sk.Target(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "is not a Vulkan profile"),
        ("[" * 100_000, "is not a Vulkan profile"),
        ("{}", "it lacks 'profiles'"),
        (profile({"features": 3}), "is not a Vulkan profile"),
        (profile({"properties": {"P": {"limits": {"maxPushConstantsSize": "1"}}}}), "must be a positive integer"),
        (profile(version="1.0.68"), "needs 1.1"),
    ],
    ids=range(6),
)
def test_a_bad_profile(tmp_path, text, message):
    (path := tmp_path / "p.json").write_text(text)
    with pytest.raises(ValueError, match=message):
        brighten.compile(target=path)


def test_an_unknown_target():
    with pytest.raises(ValueError, match=r"roadmap2024, or a profile's \.json file"):
        brighten.compile(target="roadmap2030")
    with pytest.raises(OSError, match="cannot read the profile"):
        brighten.compile(target="missing.json")


@pytest.mark.parametrize(("name", "has_bytes"), [("vulkan1.4", True), ("roadmap2022", False), ("roadmap2024", True)])
def test_a_named_target_uses_what_it_has(name, has_bytes):
    module = brighten.compile(target=name)
    assert module == brighten.compile(target=sk.Target(name))
    assert ("OpAtomic" not in module.disassemble()) == has_bytes


@sk.kernel(workgroup_size=(4, 2))
def swap_channels(pixels: sl.Buffer[sl.Vector[sk.uint8, 4], 2]):
    x, y = sl.global_id(0), sl.global_id(1)
    pixels[y, x] = pixels[y, x].bgra


@pytest.mark.parametrize("name", ["vulkan1.1", "roadmap2024"])
def test_a_pixel_is_one_store(name):
    text = swap_channels.compile(target=name).disassemble()
    assert (text.count("OpStore"), text.count("OpAtomic")) == (1, 0)


@pytest.mark.device
@pytest.mark.parametrize("start", [4, 3])
def test_pixels_may_start_at_any_byte(start):
    def launch(pixels):
        swap_channels(pixels, threads=(5, 3))

    exported = swap_channels.compile(target="vulkan1.1").kernel()
    expected = np.arange(70, dtype=np.uint8)
    expected[start:][:60] = expected[start:][:60].reshape(-1, 4)[:, [2, 1, 0, 3]].ravel()
    for run in (launch, sk.jit(launch), lambda pixels: exported(pixels, threads=(5, 3))):
        memory = sk.arange(70, dtype=sk.uint8)
        run(memory[start:][:60].reshape(3, 5, 4))
        assert memory.tolist() == expected.tolist()
