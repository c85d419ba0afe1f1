"""The Khronos validation layer, with synchronization checks, and the messages that it sends."""

from __future__ import annotations

import os
from collections import deque
from typing import Any

from spvkit.base.errors import DeviceError
from spvkit.vulkan.binding import Handle, Struct, check, listing, struct, text, vk

LAYER = "VK_LAYER_KHRONOS_validation"
EXTENSIONS = ("VK_EXT_debug_utils", "VK_EXT_validation_features")
# Newer layers see no hazard between dispatches without this. Older ones ignore a variable that they do not
# know, where the same setting in VK_EXT_layer_settings would draw a warning.
SETTINGS = {"VK_KHRONOS_VALIDATION_SYNCVAL_SHADER_ACCESSES_HEURISTIC": "true"}

_messages: deque[str] = deque(maxlen=100)


def requested() -> bool:
    return os.environ.get("SPVKIT_VALIDATE", "") not in ("", "0")


def installed() -> bool:
    layers = listing(vk.vkEnumerateInstanceLayerProperties, "VkLayerProperties")
    return any(text(layer.layerName) == LAYER for layer in layers)


def take_messages() -> list[str]:
    """The warnings and errors that have not been reported yet."""
    return [_messages.popleft() for _ in range(len(_messages))]


def raise_messages() -> None:
    if _messages:
        raise DeviceError("\n".join(["the Vulkan validation layer reports:", *take_messages()]))


def instance_features() -> Struct:
    checks = [vk.VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT]
    return struct("VkValidationFeaturesEXT", pEnabledValidationFeatures=checks)


def _collect(severity: int, kinds: int, data: Struct, user_data: Any) -> int:
    name = text(data.pMessageIdName) if data.pMessageIdName else "message"
    # The loader uses the same channel for its remarks on other drivers and layers.
    if name != "Loader Message":
        _messages.append(f"{name}: {text(data.pMessage)}")
    return 0


class Messenger:
    """Collects the layer's messages until it is closed."""

    def __init__(self, instance: Handle) -> None:
        self._instance = instance
        self._info = struct(
            "VkDebugUtilsMessengerCreateInfoEXT",
            messageSeverity=vk.VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT
            | vk.VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
            messageType=vk.VK_DEBUG_UTILS_MESSAGE_TYPE_GENERAL_BIT_EXT
            | vk.VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT
            | vk.VK_DEBUG_UTILS_MESSAGE_TYPE_PERFORMANCE_BIT_EXT,
            pfnUserCallback=vk.ffi.callback("PFN_vkDebugUtilsMessengerCallbackEXT", _collect),
        )
        handle = vk.ffi.new("VkDebugUtilsMessengerEXT*")
        create = self._function("vkCreateDebugUtilsMessengerEXT")
        check(create(instance, self._info, vk.ffi.NULL, handle), "listen to the validation layer")
        self._handle = handle[0]

    def _function(self, name: str) -> Any:
        return vk.ffi.cast(f"PFN_{name}", vk.vkGetInstanceProcAddr(self._instance, name.encode()))

    def close(self) -> None:
        self._function("vkDestroyDebugUtilsMessengerEXT")(self._instance, self._handle, vk.ffi.NULL)
