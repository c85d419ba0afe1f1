"""Builds the C programs of examples/c_host, and runs them on the driver that the tests use."""

import os
import subprocess
from pathlib import Path

import spvkit as sk
from spvkit.vulkan import discovery, validation

SOURCES = Path(__file__).resolve().parents[1] / "examples" / "c_host"


def build(name, folder, unavailable):
    probe = "cc -E -include vulkan/vulkan.h -x c /dev/null"
    if subprocess.run(probe, shell=True, capture_output=True, check=False).returncode:
        unavailable("a C compiler or Vulkan's headers (libvulkan-dev) are not installed")
    flags = "-std=c11", "-Wall", "-Wextra", "-Werror", f"-I{folder}"
    subprocess.run(["cc", *flags, SOURCES / f"{name}.c", "-lvulkan", "-o", folder / name], check=True)
    return folder / name


def environment(validates):
    variables = dict(os.environ)
    if not discovery.driver_list_variable():
        is_swiftshader = sk.default_device().target.driver == "swiftshader"
        added = [driver.manifest for driver in discovery.added_drivers()]
        manifests = [m for m in (*discovery.system_manifests(), *added) if ("swiftshader" in m.name) == is_swiftshader]
        variables["VK_DRIVER_FILES"] = os.pathsep.join(map(str, manifests))
    if validates:
        variables["VK_INSTANCE_LAYERS"] = validation.LAYER
    return variables
