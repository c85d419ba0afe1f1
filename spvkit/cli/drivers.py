"""`spvkit devices`, `spvkit doctor` and `spvkit setup`."""

from __future__ import annotations

import argparse
import os
import platform
import sys
import textwrap

from spvkit.base.errors import DeviceError, Error
from spvkit.base.folders import cache_folder, data_folder
from spvkit.base.version import __version__
from spvkit.spirv import installation, library, tools
from spvkit.vulkan import diagnosis, discovery, install, validation
from spvkit.vulkan.adapters import Adapter, adapters, choose, survey
from spvkit.vulkan.diagnosis import Probe
from spvkit.vulkan.install import DriverName
from spvkit.vulkan.instance import instance


def configure_devices(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-v", "--verbose", action="store_true", help="show each device's limits and features too")


def configure_setup(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--force", action="store_true", help="unpack a driver afresh, even when one works")
    parser.add_argument("--driver", choices=("swiftshader", "lavapipe"), help="make sure that this one is unpacked")


def _summary(adapter: Adapter) -> str:
    major, minor = adapter.target.vulkan_version
    driver = f"{adapter.target.driver or 'driver'} {adapter.driver_version}"
    return f"{adapter.index}: {adapter.name} ({adapter.kind}, Vulkan {major}.{minor}, {driver})"


def default_adapter() -> Adapter:
    return choose(adapters(), os.environ.get("SPVKIT_DEVICE"))


def run_devices(args: argparse.Namespace) -> None:
    default = default_adapter()
    for adapter in adapters():
        print("*" if adapter is default else " ", _summary(adapter))
        for name, value in adapter.target._asdict().items() if args.verbose else ():
            shown = ", ".join(map(str, value)) if isinstance(value, tuple) else str(value)
            print(textwrap.fill(f"{name}: {shown}", 100, initial_indent=" " * 6, subsequent_indent=" " * 8))
    for reason in survey().left_out:
        print(f"  left out: {reason}")


def _line(topic: str, text: object) -> None:
    print(f"{topic:<12} {text}".replace("\n", "\n" + " " * 13), flush=True)


def run_doctor(args: argparse.Namespace) -> int:
    _line("spvkit", f"{__version__}, on Python {platform.python_version()}, {sys.platform} {platform.machine()}")
    _line("data", data_folder())
    _line("cache", cache_folder())
    for name, value in sorted(os.environ.items()):
        if name.startswith(("SPVKIT_", "VK_")):
            _line("variable", f"{name}={value}")
    status = 0
    for check in (_check_spirv_tools, _check_vulkan):
        try:
            check()
        except Error as error:
            _line("PROBLEM", error.message)
            status = 1
    return status


def _check_spirv_tools() -> None:
    """Kernels run without them, so their lack is no failure."""
    try:
        found = library.version()
    except Error:
        found = "not found, so modules from elsewhere and saved programs cannot be validated or run"
    if not tools.can_validate():
        oldest = "{}.{}".format(*tools.OLDEST_VALIDATOR)
        found += "\nonly spvkit's own verifier checks what it emits"
        found += f"\nfor version {oldest} or later, {installation.GET_TOOLS}"
    _line("SPIRV-Tools", found)


def _check_vulkan() -> None:
    try:
        loader = instance().loader
        _line("loader", "{}, version {}.{}.{}".format(loader.path, *loader.version))
        _line("validation", "the Khronos layer is " + ("installed" if validation.installed() else "not installed"))
    finally:
        # When no instance could start, these lines hold the reason.
        for driver in diagnosis.driver_files():
            _line("driver", f"{driver.manifest}: {diagnosis.load_problem(driver) or 'loads'}")
    for adapter in adapters():
        _line("device", _summary(adapter))
    for reason in survey().left_out:
        _line("left out", reason)
    default = default_adapter()
    diagnosis.try_out(default)
    _line("default", f"{default.name} works")


def run_setup(args: argparse.Namespace) -> None:
    found = diagnosis.probe()
    unpacked = [driver.manifest.parent.name for driver in discovery.unpacked_drivers()]
    all_listed = discovery.driver_list_variable() is not None
    on_other_software = found.kind == "software" and found.driver != "swiftshader"
    if args.force or (args.driver and args.driver not in unpacked):
        found = _unpack(args.driver)
    elif found.problem:
        # With the drivers listed by the user, all that unpacking can add is a loader.
        if discovery.can_unpack() and not (all_listed and unpacked):
            found = _unpack(args.driver)
    elif on_other_software and discovery.can_unpack() and not all_listed and not unpacked:
        try:
            found = _unpack("swiftshader")
        except Error as error:
            print(f"Going on without SwiftShader: {error.message}")
    if found.problem:
        raise DeviceError(found.problem)
    print(f"Ready: {found.name}")


def _unpack(name: DriverName | None) -> Probe:
    folder = install.install(name, lambda step: print(step, flush=True))
    print(f"Unpacked {folder.name} into {folder}")
    return diagnosis.probe()
