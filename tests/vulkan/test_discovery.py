import os
import shutil
import sys
from pathlib import Path

import pytest

from spvkit.base import folders
from spvkit.vulkan import discovery
from spvkit.vulkan.instance import Loader, _driver_variables

MANIFEST = discovery.SWIFTSHADER_MANIFEST
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="plays the other systems from Linux")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("VK_", "XDG_", "VULKAN_", "SPVKIT_CACHE")):
            monkeypatch.delenv(name)
    home = tmp_path / "Zoë's [own] home"
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("LOCALAPPDATA", str(home))
    return home


def touch(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    return path


@pytest.mark.parametrize(
    ("platform", "folder", "loader"),
    [
        ("win32", "Microsoft/Edge/Application/131.0.2903.86", "vulkan-1.dll"),
        (
            "darwin",
            "Applications/Chromium.app/Contents/Frameworks/Chromium Framework.framework/Versions/Current/Libraries",
            "libvulkan.dylib",
        ),
    ],
)
def test_a_browser_lends_its_swiftshader_and_loader(home, monkeypatch, platform, folder, loader):
    manifest, library = touch(home / folder / MANIFEST), touch(home / folder / loader)
    monkeypatch.setattr(sys, "platform", platform)
    assert discovery.added_drivers() == [discovery.Driver(manifest)]
    assert list(discovery.loaders())[-1] == str(library)


def test_the_loader_of_the_sdk_is_found_on_macos(home, monkeypatch):
    loader = touch(home / "VulkanSDK/macOS/lib/libvulkan.1.dylib")
    monkeypatch.setenv("VULKAN_SDK", str(loader.parents[1]))
    monkeypatch.setattr(sys, "platform", "darwin")
    assert str(loader) in discovery.loaders()


@pytest.mark.parametrize(
    ("platform", "cache", "data"),
    [
        ("win32", "spvkit/cache", "spvkit/share"),
        ("darwin", "Library/Caches/spvkit", "Library/Application Support/spvkit"),
        ("linux", ".cache/spvkit", ".local/share/spvkit"),
    ],
)
def test_files_go_where_each_system_keeps_them(home, monkeypatch, platform, cache, data):
    monkeypatch.setattr(sys, "platform", platform)
    assert (folders.cache_folder(), folders.data_folder()) == (home / cache, home / data)


def test_only_one_swiftshader_is_added(home, monkeypatch):
    monkeypatch.setattr(discovery, "_browser_places", lambda: [(home, "chrome*")])
    chrome, _ = touch(home / "chrome" / MANIFEST), touch(home / "chrome-beta" / MANIFEST)
    assert discovery.added_drivers() == [discovery.Driver(chrome)]
    unpacked = touch(discovery.drivers_folder() / "swiftshader" / MANIFEST)
    assert discovery.added_drivers() == [discovery.Driver(unpacked)]


@pytest.mark.parametrize("variable", ["VK_DRIVER_FILES", "VK_ICD_FILENAMES"])
def test_a_users_list_is_the_whole_list_but_may_use_our_loader(monkeypatch, variable):
    loader = touch(touch(discovery.drivers_folder() / "swiftshader" / MANIFEST).with_name("libvulkan.so.1"))
    monkeypatch.setenv(variable, "/mine.json")
    assert discovery.added_drivers() == []
    assert list(discovery.loaders())[:2] == ["libvulkan.so.1", str(loader)]
    assert f"{variable} is set to /mine.json" in discovery.remedy()


def test_drivers_are_added_in_the_way_that_the_loader_knows(home, monkeypatch):
    ours, new, old = [discovery.Driver(Path("/ours.json"))], Loader("", (1, 3, 239)), Loader("", (1, 3, 204))
    monkeypatch.setenv("VK_ADD_DRIVER_FILES", "/theirs.json")
    assert _driver_variables(new, ours) == {"VK_ADD_DRIVER_FILES": "/theirs.json:/ours.json"}
    assert _driver_variables(new, []) == _driver_variables(old, []) == {}
    installed = touch(home / ".local/share/vulkan/icd.d/gpu.json")
    assert {str(installed), "/ours.json"} <= set(_driver_variables(old, ours)["VK_ICD_FILENAMES"].split(":"))
    monkeypatch.setenv("VK_DRIVER_FILES", "/only.json")
    assert _driver_variables(old, []) == {"VK_ICD_FILENAMES": "/only.json"}


@pytest.mark.parametrize(
    ("platform", "tools", "command"),
    [
        ("linux", {"apt-get", "apt-cache", "dpkg-deb"}, "spvkit setup"),
        ("linux", {"dnf"}, "sudo dnf install mesa-vulkan-drivers vulkan-loader"),
        ("darwin", set(), "brew install molten-vk vulkan-loader"),
        ("win32", set(), "winget install Google.Chrome"),
    ],
)
def test_each_system_is_told_one_command(monkeypatch, platform, tools, command):
    monkeypatch.setattr(sys, "platform", platform)
    monkeypatch.setattr(shutil, "which", tools.__contains__)
    assert discovery.remedy().endswith(f"run: {command}")
