import os
import pickle
import stat
from pathlib import Path

import pytest
from spirv.samples import SHADERS, assembled, compute

from spvkit.api.modules.module import Module
from spvkit.base.errors import ArgumentError, FileError, InvalidModuleError

DATA = assembled("two_entry_points.spvasm")


def test_a_module_is_its_bytes():
    source = bytearray(DATA)
    module = Module(source)
    source[-1] ^= 1
    assert bytes(module) == DATA
    assert {module: 1}[Module(memoryview(DATA))] == 1
    assert module != Module(compute())
    assert module != DATA
    module.reflect()
    assert pickle.loads(pickle.dumps(module)) == module


def test_the_views():
    module = Module(DATA)
    module.validate("vulkan1.3")
    assert "OpEntryPoint GLCompute" in module.disassemble()
    assert "%filled" in module.disassemble()
    assert "%filled" not in module.disassemble(raw_id=True)
    assert [entry["name"] for entry in module.reflect().to_dict()["entry_points"]] == ["fill", "copy"]


@pytest.mark.parametrize(
    ("value", "message"), [("m.spv", r"Module\.load"), (Path("m.spv"), r"Module\.load"), (20, "int")]
)
def test_only_bytes_make_a_module(value, message):
    with pytest.raises(ArgumentError, match=message):
        Module(value)


def test_errors_name_the_file_and_the_callers_line(tmp_path):
    with pytest.raises(InvalidModuleError, match=r"layouts\.comp: not a SPIR-V module: it is GLSL") as wrong:
        Module.load(SHADERS / "layouts.comp")
    with pytest.raises(FileError, match=r"cannot read .*absent\.spv: No such file") as absent:
        Module.load(tmp_path / "absent.spv")
    (tmp_path / "cut.spv").write_bytes(DATA[:-4])
    module = Module.load(tmp_path / "cut.spv")
    for view in (module.validate, module.reflect, module.disassemble):
        with pytest.raises(InvalidModuleError, match=r"cut\.spv: damaged at word") as cut:
            view()
    assert {caught.value.location.file for caught in (wrong, absent, cut)} == {__file__}


def test_saving_follows_links_and_keeps_permissions(tmp_path):
    target, link = tmp_path / "mon modèle.spv", tmp_path / "link.spv"
    target.touch(0o600)
    link.symlink_to(target)
    Module(DATA).save(link)
    assert Module.load(str(target)) == Module(DATA)
    assert stat.S_IMODE(target.stat().st_mode) == 0o600
    assert sorted(tmp_path.iterdir()) == [link, target]


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def fill_the_disk(path, data):
        with path.open("wb") as file:
            file.write(data[:10])
        raise OSError(28, "No space left on device")

    path = tmp_path / "m.spv"
    path.write_bytes(b"old")
    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    with pytest.raises(FileError, match=r"cannot write .*m\.spv: No space left"):
        Module(DATA).save(path)
    assert [(file, file.read_bytes()) for file in tmp_path.iterdir()] == [(path, b"old")]


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    Module(DATA).save(tmp_path / "pipe")
    received = os.read(reader, 1 << 16)
    os.close(reader)
    assert received == DATA
