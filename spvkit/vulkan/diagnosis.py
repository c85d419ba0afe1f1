"""What works on this system and why the rest does not, for `spvkit setup` and `spvkit doctor`."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from spvkit.base.errors import DeviceError
from spvkit.vulkan import discovery
from spvkit.vulkan.adapters import Adapter, adapters, choose
from spvkit.vulkan.binding import vk
from spvkit.vulkan.context import Context


class Probe(NamedTuple):
    """The default device, or the reason that there is none."""

    name: str = ""
    kind: str = ""
    driver: str = ""
    problem: str = ""


def try_out(adapter: Adapter) -> None:
    """Raises DeviceError unless the device opens and carries out a command."""
    context = Context(adapter)
    try:
        allocation, out = context.allocate(4), bytearray(4)
        context.fill(allocation, 0, 4, 0x07230203)
        context.download(allocation, 0, out)
    finally:
        context.close()
    if int.from_bytes(out, "little") != 0x07230203:
        raise DeviceError(f"{adapter.name} filled a buffer wrongly")


def probe() -> Probe:
    """Tries the default device in a new process: a loader reads its drivers once, and a broken one may crash."""
    package_parent = Path(__file__).parents[2]
    code = f"import sys; sys.path.append({str(package_parent)!a}); import {__name__} as m; m._print_probe()"
    # A missing validation layer must not pass for a missing driver.
    variables = {**os.environ, "SPVKIT_VALIDATE": "0"}
    done = subprocess.run([sys.executable, "-P", "-c", code], env=variables, capture_output=True, errors="replace")
    if done.returncode:
        return Probe(problem=f"starting Vulkan ended a process with status {done.returncode}\n{done.stderr}".strip())
    return Probe(*json.loads(done.stdout.splitlines()[-1]))


def _print_probe() -> None:
    try:
        adapter = choose(adapters(), None)
        try_out(adapter)
        found = Probe(adapter.name, adapter.kind, adapter.target.driver)
    except DeviceError as error:
        found = Probe(problem=error.message)
    print(json.dumps(found))


def driver_files() -> list[discovery.Driver]:
    """The manifests that the loader is given, or on Linux finds by itself."""
    if variable := discovery.driver_list_variable():
        return _listed(variable)
    system = discovery.system_manifests() if sys.platform == "linux" else []
    return [*map(discovery.Driver, system), *_listed("VK_ADD_DRIVER_FILES"), *discovery.added_drivers()]


def _listed(variable: str) -> list[discovery.Driver]:
    paths = [Path(entry) for entry in os.environ.get(variable, "").split(os.pathsep) if entry]
    manifests = [sorted(path.glob("*.json")) if path.is_dir() else [path] for path in paths]
    return [discovery.Driver(manifest) for group in manifests for manifest in group]


def load_problem(driver: discovery.Driver) -> str | None:
    """Why the loader cannot load this driver; it skips such a one without a word."""
    try:
        library = json.loads(driver.manifest.read_bytes())["ICD"]["library_path"]
        # A bare name is searched for; any other path starts from the manifest.
        path = library if Path(library).name == library else str(driver.manifest.parent / library)
        vk.ffi.dlopen(path, vk.ffi.RTLD_NOW)
    except OSError as error:
        return discovery.load_failure(error)
    except (ValueError, KeyError, TypeError):
        return "not a driver manifest"
    return None
