"""`spvkit devices`, `doctor` and `setup`. Set-up runs the real apt, against a repository made in a temporary folder."""

import argparse
import hashlib
import os
import shutil
import subprocess
import sys

import pytest

from spvkit.base.errors import DeviceError
from spvkit.cli import drivers
from spvkit.vulkan import diagnosis, discovery
from spvkit.vulkan.adapters import adapters
from spvkit.vulkan.diagnosis import Probe


def spvkit(*arguments, **variables):
    command = [sys.executable, "-m", "spvkit", *arguments]
    return subprocess.run(command, env={**os.environ, **variables}, capture_output=True, text=True, timeout=120)


@pytest.mark.device
def test_devices_marks_the_default():
    last = adapters()[-1]
    done = spvkit("devices", "--verbose", SPVKIT_DEVICE=str(last.index))
    assert (done.returncode, done.stderr) == (0, "")
    assert f"* {last.index}: {last.name} ({last.kind}, Vulkan 1." in done.stdout
    assert f"max_shared_bytes: {last.target.max_shared_bytes}\n" in done.stdout


@pytest.mark.device
def test_an_unknown_device_is_answered_with_the_choices():
    done = spvkit("devices", SPVKIT_DEVICE="abacus")
    assert done.returncode == 1
    assert f"no device matches 'abacus'; the devices are:\n  0: {adapters()[0].name}" in done.stderr


@pytest.mark.device
def test_doctor_tries_the_default_device():
    done = spvkit("doctor")
    assert (done.returncode, done.stderr) == (0, "")
    assert "SPIRV-Tools  v20" in done.stdout and done.stdout.endswith(" works\n")


@pytest.mark.device
@pytest.mark.parametrize(
    ("manifest", "reason"),
    [
        (None, "No such file"),
        ("[]", "not a driver manifest"),
        ('{"file_format_version": "1.0.0", "ICD": {"library_path": "./gone.so", "api_version": "1.3.0"}}', "gone.so"),
    ],
)
def test_doctor_says_why_a_driver_is_missing(tmp_path, manifest, reason):
    path = tmp_path / "driver.json"
    if manifest:
        path.write_text(manifest)
    done = spvkit("doctor", VK_DRIVER_FILES=str(path))
    assert done.returncode == 1
    assert reason in next(line for line in done.stdout.splitlines() if line.startswith(f"driver       {path}: "))
    assert "no usable Vulkan device" in done.stdout and "correct or unset it" in done.stdout


GPU, NOTHING = Probe("A GPU", "discrete", "nvidia"), Probe(problem="no device")
SWIFTSHADER, LAVAPIPE = Probe("SwiftShader", "software", "swiftshader"), Probe("llvmpipe", "software", "lavapipe")


@pytest.fixture
def data(tmp_path, monkeypatch):
    """An empty data folder, in an environment that picks no driver."""
    for name in ("VK_DRIVER_FILES", "VK_ICD_FILENAMES", "SPVKIT_DEVICE", "SPVKIT_VALIDATE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "données à moi"))
    return discovery.drivers_folder()


@pytest.mark.parametrize(
    ("found", "options", "unpacked"),
    [
        (GPU, {}, []),
        (SWIFTSHADER, {}, []),
        (LAVAPIPE, {}, ["swiftshader"]),
        (NOTHING, {}, [None]),
        (GPU, {"force": True}, [None]),
        (GPU, {"driver": "lavapipe"}, ["lavapipe"]),
    ],
)
def test_setup_unpacks_only_what_is_needed(data, monkeypatch, found, options, unpacked):
    asked = []
    monkeypatch.setattr(discovery, "can_unpack", lambda: True)
    monkeypatch.setattr(diagnosis, "probe", lambda: found)
    monkeypatch.setattr(drivers, "_unpack", lambda name: asked.append(name) or SWIFTSHADER)
    drivers.run_setup(argparse.Namespace(**{"force": False, "driver": None, **options}))
    assert asked == unpacked


def test_setup_without_apt_passes_on_the_remedy(data, monkeypatch):
    monkeypatch.setattr(discovery, "can_unpack", lambda: False)
    monkeypatch.setattr(diagnosis, "probe", lambda: NOTHING)
    with pytest.raises(DeviceError, match="no device"):
        drivers.run_setup(argparse.Namespace(force=False, driver=None))


class Repository:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        (folder / "Packages").touch()
        (folder / "status").touch()
        (folder / "sources.list").write_text(f"deb [trusted=yes] copy:{folder} ./\n")
        (folder / "apt.conf").write_text(
            f'Dir::Etc::SourceList "{folder}/sources.list"; Dir::Etc::SourceParts "-";\n'
            f'Dir::State::status "{folder}/status"; APT::Sandbox::User "root";\n'
        )

    def add(self, name, *files, depends=""):
        tree, archive = self.folder / name, self.folder / f"{name}.deb"
        for needed in ("DEBIAN", "usr/lib"):
            (tree / needed).mkdir(parents=True, mode=0o755)
        for file in files:
            shutil.copy(file, tree / "usr/lib")
        control = f"Package: {name}\nVersion: 1\nArchitecture: all\nMaintainer: tests\nDescription: a stand-in\n"
        control += f"Depends: {depends}\n" if depends else ""
        (tree / "DEBIAN/control").write_text(control)
        subprocess.run(["dpkg-deb", "-Znone", "--build", tree, archive], check=True, capture_output=True)
        digest, size = hashlib.sha256(archive.read_bytes()).hexdigest(), archive.stat().st_size
        with (self.folder / "Packages").open("a") as index:
            index.write(f"{control}Filename: ./{archive.name}\nSize: {size}\nSHA256: {digest}\n\n")


@pytest.fixture
def repository(tmp_path, monkeypatch, unavailable):
    if not discovery.can_unpack():
        unavailable("needs apt")
    made = Repository(tmp_path / "repository")
    monkeypatch.setenv("APT_CONFIG", str(made.folder / "apt.conf"))
    return made


@pytest.fixture(scope="module")
def swiftshader(unavailable):
    """A folder with a real driver and loader, to fill the packages with."""
    for driver in discovery.unpacked_drivers() + discovery.browser_drivers():
        if driver.manifest.name == discovery.SWIFTSHADER_MANIFEST:
            return driver.manifest.parent
    return unavailable("needs SwiftShader")


def test_setup_unpacks_swiftshader_once(swiftshader, data, repository):
    names = ["libvk_swiftshader.so", "libvulkan.so.1", discovery.SWIFTSHADER_MANIFEST]
    repository.add("chromium-common", *(swiftshader / name for name in names), __file__)
    first, again = spvkit("setup", "--driver", "swiftshader"), spvkit("setup", "--driver", "swiftshader")
    assert (first.returncode, first.stderr) == (0, "")
    assert again.stdout == first.stdout.splitlines(keepends=True)[-1] and again.stdout.startswith("Ready: ")

    (data / "swiftshader/libvk_swiftshader.so").write_text("damaged")
    assert spvkit("setup", "--force").returncode == 0
    assert sorted(path.name for path in data.rglob("*")) == sorted([*names, "swiftshader"])
    assert f"{data}/swiftshader/{discovery.SWIFTSHADER_MANIFEST}: loads" in spvkit("doctor").stdout


def test_setup_takes_lavapipe_and_its_dependencies_where_there_is_no_chromium(
    swiftshader, data, repository, tmp_path, unavailable
):
    if not shutil.which("gcc"):
        unavailable("needs gcc")

    def library(name, *needs):
        flags = ["-shared", "-nostdlib", f"-Wl,-soname,{name},--no-as-needed", "-o", tmp_path / name]
        subprocess.run(["gcc", *flags, "-x", "c", os.devnull, "-x", "none", *needs], check=True, capture_output=True)
        return tmp_path / name

    # The stand-in driver is empty: the loader finds SwiftShader's entry points among its dependencies.
    engine = swiftshader / "libvk_swiftshader.so"
    middle = library("libmiddle.so.1", engine)
    manifest = tmp_path / "lvp_icd.x86_64.json"
    manifest.write_text('{"file_format_version": "1.0.0", "ICD": {"library_path": "/usr/x", "api_version": "1.3.0"}}')
    repository.add("engine", engine, library("libunused.so.1"))
    repository.add("middle", middle, depends="engine")
    repository.add("mesa-vulkan-drivers", library("libvulkan_lvp.so", middle), manifest, depends="middle")
    repository.add("libvulkan1", swiftshader / "libvulkan.so.1")

    done = spvkit("setup", "--force")
    assert (done.returncode, done.stderr) == (0, "")
    assert (data / "lavapipe/preload.txt").read_text().split() == ["libvk_swiftshader.so", "libmiddle.so.1"]
    assert not (data / "lavapipe/libunused.so.1").exists()
    report = spvkit("doctor").stdout
    assert f"{data}/lavapipe/lvp_icd.json: loads" in report and "SwiftShader Device" in report


def test_a_failed_setup_leaves_nothing_behind(data, repository):
    assert "repositories do not offer mesa-vulkan-drivers" in spvkit("setup", "--force").stderr
    repository.add("chromium-common", __file__)
    done = spvkit("setup", "--force")
    assert done.returncode == 1 and "the downloaded packages hold no vk_swiftshader_icd.json" in done.stderr
    assert list(data.iterdir()) == []
