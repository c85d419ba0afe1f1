"""MoltenVK is hidden from an instance that does not ask for it, and refuses a device that ignores its subset."""

import pytest

from spvkit.vulkan import features, instance
from spvkit.vulkan.binding import text, vk

ENUMERATION = "VK_KHR_portability_enumeration"


@pytest.mark.device
@pytest.mark.parametrize("offered", [set(), {ENUMERATION}])
def test_portable_drivers_are_asked_for_where_the_loader_knows_them(monkeypatch, offered):
    started, asked = instance.instance(), []

    def create(info, *_):
        asked.append((info.flags, {text(info.ppEnabledExtensionNames[n]) for n in range(info.enabledExtensionCount)}))
        return 0

    monkeypatch.setattr(instance, "extension_names", lambda *_: offered)
    monkeypatch.setattr(vk, "vkCreateInstance", create)
    started._create(validate=False)
    assert asked == [(len(offered), offered)]


def test_the_portability_subset_is_enabled_where_it_is_offered():
    assert features.wanted_extensions({"VK_KHR_portability_subset", "VK_KHR_swapchain"}) == (
        "VK_KHR_portability_subset",
    )
