"""The process's one Vulkan instance."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import threading
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from spvkit.base.errors import DeviceError
from spvkit.vulkan import discovery, validation
from spvkit.vulkan.binding import Handle, check, extension_names, result_name, struct, unpack_version, vk

NEWEST_VERSION = (1, 3)
FORKED = (
    "Vulkan was started before this process forked, and drivers do not survive a fork; "
    'use multiprocessing.get_context("spawn"), or fork before the first use of a device'
)

_PORTABILITY = "VK_KHR_portability_enumeration"
_FIRST_LOADER_THAT_ADDS_DRIVERS = (1, 3, 207)


class Loader(NamedTuple):
    path: str
    version: tuple[int, int, int]


def no_device(causes: list[str], remedy: str | None = None) -> DeviceError:
    lines = ["no usable Vulkan device", *(f"  {cause}" for cause in causes), remedy or discovery.remedy()]
    return DeviceError("\n".join(lines))


def open_loader() -> Loader:
    causes = []
    for path in discovery.loaders():
        try:
            vk.open(path)
        except OSError as error:
            causes.append(f"no Vulkan loader: {discovery.load_failure(error)}")
            continue
        if not hasattr(vk, "vkEnumerateInstanceVersion"):
            causes.append(f"{path} is a Vulkan 1.0 loader, and spvkit needs 1.1")
            continue
        version = vk.ffi.new("uint32_t*")
        check(vk.vkEnumerateInstanceVersion(version), "read the loader's version")
        return Loader(path, unpack_version(version[0]))
    raise no_device(causes, discovery.how_to_install())


@contextlib.contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    """The loader and the layers take settings only from the environment; other code must not inherit them."""
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def _driver_variables(loader: Loader, drivers: list[discovery.Driver]) -> dict[str, str]:
    added = [str(driver.manifest) for driver in drivers]
    if loader.version >= _FIRST_LOADER_THAT_ADDS_DRIVERS:
        name, others = "VK_ADD_DRIVER_FILES", os.environ.get("VK_ADD_DRIVER_FILES", "").split(os.pathsep)
    elif sys.platform == "linux":
        # An older loader (Ubuntu 22.04 has one) knows only the oldest variable, and only as the whole list.
        if listed := os.environ.get("VK_DRIVER_FILES"):
            return {"VK_ICD_FILENAMES": listed}
        name, others = "VK_ICD_FILENAMES", [str(manifest) for manifest in discovery.system_manifests()]
    else:
        return {}
    return {name: os.pathsep.join(filter(None, others + added))} if added else {}


class Instance:
    def __init__(self) -> None:
        self.loader = open_loader()
        self.version = min(self.loader.version[:2], NEWEST_VERSION)
        self.problems: list[str] = []
        """Why drivers that spvkit tried to add are missing."""
        self.open_devices = 0
        self.process = os.getpid()

        validate = validation.requested()
        if validate and not validation.installed():
            raise DeviceError(
                f"SPVKIT_VALIDATE is set, but the layer {validation.LAYER} is not installed; install the Vulkan SDK "
                "or the package vulkan-validationlayers, or name the folder of its manifest in VK_ADD_LAYER_PATH"
            )
        drivers = [driver for driver in discovery.added_drivers() if self._preload(driver)]
        with _environment(_driver_variables(self.loader, drivers) | (validation.SETTINGS if validate else {})):
            self.handle = self._create(validate)
        self._messenger = validation.Messenger(self.handle) if validate else None
        atexit.register(self._close)

    def _preload(self, driver: discovery.Driver) -> bool:
        """A library that is already loaded satisfies a dependency on it, wherever it came from."""
        try:
            for library in driver.preload:
                vk.ffi.dlopen(str(library), vk.ffi.RTLD_NODELETE)
        except OSError as error:
            self.problems.append(f"{driver.manifest}: {discovery.load_failure(error)}")
            return False
        return True

    def _create(self, validate: bool) -> Handle:
        # The loader hides drivers such as MoltenVK from an application that does not ask for them.
        portable = _PORTABILITY in extension_names(vk.vkEnumerateInstanceExtensionProperties, vk.ffi.NULL)
        extensions = [_PORTABILITY] * portable + list(validation.EXTENSIONS) * validate
        major, minor = self.version
        info = struct(
            "VkInstanceCreateInfo",
            pNext=validation.instance_features() if validate else vk.ffi.NULL,
            flags=vk.VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR if portable else 0,
            pApplicationInfo=struct("VkApplicationInfo", pEngineName="spvkit", apiVersion=major << 22 | minor << 12),
            ppEnabledLayerNames=[validation.LAYER] * validate,
            ppEnabledExtensionNames=extensions,
        )
        handle = vk.ffi.new("VkInstance*")
        result = vk.vkCreateInstance(info, vk.ffi.NULL, handle)
        if result == vk.VK_ERROR_LAYER_NOT_PRESENT:
            raise DeviceError("the library of a Vulkan layer cannot be loaded; VK_LOADER_DEBUG=error shows why")
        if result < 0:
            raise no_device([f"the loader {self.loader.path} started no driver: {result_name(result)}", *self.problems])
        return handle[0]

    def _close(self) -> None:
        if self.process != os.getpid():
            return
        # Nobody will wait again, so this is the last chance to show them.
        for message in validation.take_messages():
            print(f"spvkit: the Vulkan validation layer reports: {message}", file=sys.stderr)
        if self._messenger:
            self._messenger.close()
        if not self.open_devices:
            vk.vkDestroyInstance(self.handle, vk.ffi.NULL)


_instance: Instance | None = None
_started_in: int | None = None
_starting = threading.Lock()


def instance() -> Instance:
    global _instance, _started_in
    # This comes before the lock, which a thread that a fork left behind may hold.
    if _started_in not in (None, os.getpid()):
        raise DeviceError(FORKED)
    with _starting:
        if _instance is None:
            _started_in = os.getpid()
            _instance = Instance()
    return _instance
