"""Where Vulkan loaders and drivers are on this system."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from spvkit.base.folders import data_folder

SWIFTSHADER_MANIFEST = "vk_swiftshader_icd.json"
LAVAPIPE_MANIFEST = "lvp_icd.json"
PRELOAD_LIST = "preload.txt"
"""In an unpacked driver's folder: the libraries beside it that it needs, each after those it needs itself."""

_DRIVER_LIST_VARIABLES = ("VK_DRIVER_FILES", "VK_ICD_FILENAMES")
_LOADER_NAMES = {"win32": ("vulkan-1.dll",), "darwin": ("libvulkan.1.dylib", "libvulkan.dylib")}
_HOMEBREW_LIBRARIES = ("/opt/homebrew/lib", "/usr/local/lib")

# Glob patterns for the folder that holds a browser's SwiftShader.
_LINUX_BROWSERS = (
    "usr/lib/chromium",
    "usr/lib64/chromium",
    "usr/lib/chromium-browser",
    "usr/lib64/chromium-browser",
    "opt/google/chrome*",
    "opt/microsoft/msedge*",
    "snap/chromium/current/usr/lib/chromium-browser",
)
_MACOS_BROWSERS = tuple(
    f"Applications/{name}.app/Contents/Frameworks/{name} Framework.framework/Versions/Current/Libraries"
    for name in ("Google Chrome", "Chromium", "Microsoft Edge")
)
_WINDOWS_BROWSERS = ("Google/Chrome/Application/*", "Chromium/Application/*", "Microsoft/Edge/Application/*")

_PACKAGE_COMMANDS = {
    "dnf": "sudo dnf install mesa-vulkan-drivers vulkan-loader",
    "pacman": "sudo pacman -S vulkan-swrast vulkan-icd-loader",
    "zypper": "sudo zypper install libvulkan_lvp libvulkan1",
    "apk": "sudo apk add mesa-vulkan-swrast vulkan-loader",
}


class Driver(NamedTuple):
    """A software driver that the loader would not find by itself."""

    manifest: Path
    preload: tuple[Path, ...] = ()


def drivers_folder() -> Path:
    return data_folder() / "drivers"


def driver_list_variable() -> str | None:
    """The variable with which the user has named the whole list of drivers, if any."""
    return next((name for name in _DRIVER_LIST_VARIABLES if os.environ.get(name)), None)


def unpacked_drivers() -> list[Driver]:
    """What `spvkit setup` has installed."""
    manifests = (
        drivers_folder() / "swiftshader" / SWIFTSHADER_MANIFEST,
        drivers_folder() / "lavapipe" / LAVAPIPE_MANIFEST,
    )
    return [_with_preload(manifest) for manifest in manifests if manifest.is_file()]


def _with_preload(manifest: Path) -> Driver:
    preload = manifest.with_name(PRELOAD_LIST)
    names = preload.read_text(encoding="utf-8").split() if preload.is_file() else []
    return Driver(manifest, tuple(manifest.with_name(name) for name in names))


def browser_drivers() -> list[Driver]:
    """The SwiftShader of each installed Chrome, Chromium or Edge."""
    return [
        Driver(manifest)
        for root, pattern in _browser_places()
        for manifest in sorted(root.glob(f"{pattern}/{SWIFTSHADER_MANIFEST}"))
    ]


def _browser_places() -> list[tuple[Path, str]]:
    roots: list[Path]
    patterns: tuple[str, ...]
    if sys.platform == "win32":
        variables = ("PROGRAMFILES", "PROGRAMFILES(X86)", "LOCALAPPDATA")
        roots, patterns = [Path(os.environ[name]) for name in variables if name in os.environ], _WINDOWS_BROWSERS
    elif sys.platform == "darwin":
        roots, patterns = [Path("/"), Path.home()], _MACOS_BROWSERS
    else:
        roots, patterns = [Path("/")], _LINUX_BROWSERS
    return [(root, pattern) for root in roots for pattern in patterns]


def added_drivers() -> list[Driver]:
    """The drivers that spvkit adds to the system's: those it unpacked, and at most one SwiftShader."""
    if driver_list_variable():
        return []
    drivers = unpacked_drivers()
    if any(driver.manifest.name == SWIFTSHADER_MANIFEST for driver in drivers):
        return drivers
    return drivers + browser_drivers()[:1]


def loaders() -> Iterator[str]:
    """Names and paths of loaders to try, the system's first."""
    names = _LOADER_NAMES.get(sys.platform, ("libvulkan.so.1",))
    yield from names
    folders = [Path(folder) for folder in _HOMEBREW_LIBRARIES] if sys.platform == "darwin" else []
    # macOS keeps the SDK's DYLD_LIBRARY_PATH from any program that a system shell starts.
    folders += [Path(sdk, "lib")] if (sdk := os.environ.get("VULKAN_SDK")) else []
    folders += [driver.manifest.parent for driver in unpacked_drivers() + browser_drivers()]
    yield from (str(folder / name) for folder in folders for name in names if (folder / name).is_file())


def system_manifests() -> list[Path]:
    """The driver manifests in the folders that a loader on Linux searches."""
    home = Path.home()
    search = (
        os.environ.get("XDG_CONFIG_HOME") or str(home / ".config"),
        os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg",
        "/etc",
        os.environ.get("XDG_DATA_HOME") or str(home / ".local/share"),
        os.environ.get("XDG_DATA_DIRS") or "/usr/local/share:/usr/share",
    )
    folders = dict.fromkeys(folder for entry in search for folder in entry.split(os.pathsep) if folder)
    return [manifest for folder in folders for manifest in sorted(Path(folder).glob("vulkan/icd.d/*.json"))]


def load_failure(error: OSError) -> str:
    """The system's own reason, without cffi's remarks on its second attempt."""
    return str(error).partition(".  Additionally")[0]


def can_unpack() -> bool:
    """Whether `spvkit setup` has what it needs to fetch a driver."""
    return sys.platform == "linux" and all(shutil.which(tool) for tool in ("apt-get", "apt-cache", "dpkg-deb"))


def remedy() -> str:
    """The one thing to do when a loader finds no usable driver."""
    if variable := driver_list_variable():
        return f"{variable} is set to {os.environ[variable]}, which hides every other driver; correct or unset it"
    return how_to_install()


def how_to_install() -> str:
    """The one command that gives this system a loader and a driver."""
    if can_unpack() and unpacked_drivers():
        return f"the driver in {drivers_folder()} does not work; to unpack it afresh, run: spvkit setup --force"
    if can_unpack():
        return "to get a software driver, run: spvkit setup"
    if sys.platform == "darwin":
        return "to get a driver, run: brew install molten-vk vulkan-loader"
    if sys.platform == "win32":
        return "to get a software driver, run: winget install Google.Chrome"
    for manager, command in _PACKAGE_COMMANDS.items():
        if shutil.which(manager):
            return f"to get a software driver, run: {command}"
    return "install Mesa's lavapipe and the Vulkan loader with this system's package manager"
