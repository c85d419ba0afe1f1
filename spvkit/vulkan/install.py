"""Unpacks a software driver and a loader from the system's apt repositories into the user's folder, without root."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal, TypeAlias

from spvkit.base.errors import DeviceError, FileError
from spvkit.vulkan import discovery

DriverName: TypeAlias = Literal["swiftshader", "lavapipe"]

_SWIFTSHADER_PACKAGE = "chromium-common"
_LAVAPIPE_PACKAGES = ("mesa-vulkan-drivers", "libvulkan1")
_LOADER = "libvulkan.so.1"


def install(wanted: DriverName | None, report: Callable[[str], None]) -> Path:
    """Returns the driver's folder. With no preference it is SwiftShader, where the repositories have it."""
    if not discovery.can_unpack():
        raise DeviceError(f"spvkit can unpack a driver only on a system with apt; {discovery.how_to_install()}")
    drivers = discovery.drivers_folder()
    try:
        drivers.mkdir(parents=True, exist_ok=True)
        # The driver is gathered beside its final place, so that one rename shows all of it or none.
        with tempfile.TemporaryDirectory() as downloads, tempfile.TemporaryDirectory(prefix=".", dir=drivers) as beside:
            apt = _Apt(Path(downloads))
            report("Reading the package lists")
            apt.update()
            name = wanted or ("swiftshader" if apt.offers(_SWIFTSHADER_PACKAGE) else "lavapipe")
            gathered = Path(beside, "new")
            gathered.mkdir()
            (_gather_swiftshader if name == "swiftshader" else _gather_lavapipe)(apt, gathered, report)
            _publish(gathered, drivers / name)
    except OSError as error:
        raise FileError(f"cannot unpack a driver into {drivers}: {error}") from None
    return drivers / name


def _publish(gathered: Path, folder: Path) -> None:
    if folder.exists():
        folder.rename(gathered.with_name("old"))
    try:
        gathered.rename(folder)
    except OSError:
        # Another set-up got there first, and its folder is as whole as this one.
        if not folder.is_dir():
            raise


def _run(*command: str | Path, cwd: Path | None = None, variables: Mapping[str, str] | None = None) -> str:
    done = subprocess.run(
        command,
        cwd=cwd,
        env={**os.environ, "LC_ALL": "C", **(variables or {})},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
    )
    if done.returncode:
        raise DeviceError(f"{command[0]} failed with status {done.returncode}:\n{done.stderr.strip()}")
    return done.stdout + done.stderr


class _Apt:
    """apt with lists and a cache of its own: the system's may be empty or stale, and only root may write them."""

    def __init__(self, folder: Path) -> None:
        self._archives = folder / "archives"
        self._tree = folder / "tree"
        self._update_log = ""
        for needed in (folder / "lists/partial", self._archives / "partial"):
            needed.mkdir(parents=True)
        # A file given with -c is read last. The hooks that it clears would refresh the system's own caches.
        self._settings = folder / "apt.conf"
        self._settings.write_text(
            f'Dir::State::Lists "{folder / "lists"}";\n'
            f'Dir::Cache "{folder}";\n'
            f'Dir::Cache::Archives "{self._archives}";\n'
            'Debug::NoLocking "true";\n'
            'Acquire::Languages "none";\n'
            'Acquire::Retries "3";\n'
            "#clear APT::Update::Pre-Invoke;\n"
            "#clear APT::Update::Post-Invoke;\n"
            "#clear APT::Update::Post-Invoke-Success;\n",
            encoding="utf-8",
        )

    def _get(self, *arguments: str) -> str:
        return _run("apt-get", "-c", self._settings, "-q", "-y", *arguments, cwd=self._archives)

    def update(self) -> None:
        self._update_log = self._get("update")

    def offers(self, package: str) -> bool:
        return bool(re.search(r"Candidate: \d", _run("apt-cache", "-c", self._settings, "policy", package)))

    def unpack(self, *packages: str, with_dependencies: bool) -> Path:
        """The root of a tree that holds the packages, and if asked, those of their dependencies not installed."""
        for package in packages:
            if not self.offers(package):
                # apt only warns when it cannot reach a repository, so the cause shows up here.
                failures = re.findall(r"^[WE]: (Failed to fetch .*)", self._update_log, re.MULTILINE)
                raise DeviceError("\n".join([f"apt's repositories do not offer {package}", *failures]))
        if with_dependencies:
            self._get("install", "--download-only", "--no-install-recommends", *packages)
        self._get("download", *packages)
        for archive in self._archives.glob("*.deb"):
            _run("dpkg-deb", "--extract", archive, self._tree)
        return self._tree


def _find(tree: Path, pattern: str) -> Path:
    found = next(tree.rglob(pattern), None)
    if found is None:
        raise DeviceError(f"the downloaded packages hold no {pattern}")
    return found


def _gather_swiftshader(apt: _Apt, folder: Path, report: Callable[[str], None]) -> None:
    report(f"Downloading SwiftShader, from the package {_SWIFTSHADER_PACKAGE}")
    tree = apt.unpack(_SWIFTSHADER_PACKAGE, with_dependencies=False)
    for name in (discovery.SWIFTSHADER_MANIFEST, "libvk_swiftshader.so", _LOADER):
        shutil.copyfile(_find(tree, name), folder / name)


def _gather_lavapipe(apt: _Apt, folder: Path, report: Callable[[str], None]) -> None:
    report(f"Downloading lavapipe, from the package {_LAVAPIPE_PACKAGES[0]} and its dependencies")
    tree = apt.unpack(*_LAVAPIPE_PACKAGES, with_dependencies=True)
    driver = _find(tree, "libvulkan_lvp.so")
    needed = _unpacked_dependencies(driver, tree)
    # A library needs all that its dependencies need and more, so this order puts it after them.
    needed.sort(key=lambda library: len(_unpacked_dependencies(library, tree)))
    for library in (*needed, driver, _find(tree, _LOADER)):
        shutil.copyfile(library, folder / library.name)
    (folder / discovery.PRELOAD_LIST).write_text("".join(f"{library.name}\n" for library in needed), encoding="utf-8")
    manifest = json.loads(_find(tree, "lvp_icd*.json").read_bytes())
    manifest["ICD"]["library_path"] = f"./{driver.name}"
    (folder / discovery.LAVAPIPE_MANIFEST).write_text(json.dumps(manifest), encoding="utf-8")


def _unpacked_dependencies(library: Path, tree: Path) -> list[Path]:
    """The libraries in `tree` that `library` needs, directly or not."""
    folders = sorted({str(found.parent) for found in tree.rglob("lib*.so*")})
    listed = _run("ldd", library, variables={"LD_LIBRARY_PATH": os.pathsep.join(folders)})
    resolved = re.findall(r"=> (.+) \(0x", listed)
    return [Path(path) for path in resolved if Path(path).is_relative_to(tree)]
