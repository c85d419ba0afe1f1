"""Saved programs as files: saving is safe, and loading refuses whatever is damaged or does not fit."""

import json
import os
import pickle
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from api import saved_example as example
from spirv.samples import compute

import spvkit as sk
from spvkit.api.programs.saved import folder as files
from spvkit.api.programs.saved.reader import read_program
from spvkit.base.target import named_target

MINIMAL = named_target("vulkan1.1")


@pytest.fixture
def saved(tmp_path):
    return Path(shutil.copytree(example.FIXTURE, tmp_path / "program"))


def read(folder, target=MINIMAL):
    return read_program(folder, lambda: target)


def manifest_of(folder):
    return json.loads((folder / "manifest.json").read_text())


def change(folder, path, value, reseal=True):
    """Sets one value. An attacker can compute the digest too, so no other check may lean on it."""
    place = manifest = manifest_of(folder)
    *keys, last = [int(key) if key.isdigit() else key for key in path.split(".")]
    for key in keys:
        place = place[key]
    place[last] = value
    if reseal:
        manifest["digest"] = files.digest_of(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


def contents(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def leaves(value, path=()):
    if not isinstance(value, dict | list):
        yield ".".join(map(str, path)), value
        return
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        yield from leaves(child, (*path, key))


@pytest.mark.device
@pytest.mark.parametrize("name", ["saved_v1", "saved_v1_with_itemsize"])
def test_the_first_release_s_programs_still_run(name, tmp_path):
    example.check(program := sk.load(example.FIXTURE.with_name(name)))
    program.save(tmp_path)
    example.check(sk.load(tmp_path))


@pytest.mark.device
def test_a_loaded_program_saves_the_same_files(tmp_path):
    example.compiled(None).save(tmp_path / "a" / "first")
    program = sk.load(tmp_path / "a" / "first" / "manifest.json")
    example.check(program)
    program.save(str(tmp_path / "zweite Größe"))
    assert contents(tmp_path / "zweite Größe") == contents(tmp_path / "a" / "first")


def test_saving_needs_no_driver_and_gives_the_same_bytes(tmp_path):
    script = "import sys; from api import saved_example as e; e.compiled().save(sys.argv[1])"
    environment = os.environ | {"VK_DRIVER_FILES": "none", "PYTHONPATH": str(example.FIXTURE.parents[1])}
    subprocess.run([sys.executable, "-c", script, tmp_path / "there"], env=environment, check=True)
    example.compiled().save(tmp_path / "here")
    assert contents(tmp_path / "here") == contents(tmp_path / "there")


def test_saving_again_removes_only_the_old_program(saved, tmp_path):
    (saved / "notes.txt").write_text("mine")
    (saved / "mine.0123456789abcdef.bin").write_text("mine")
    change(saved, "producer", "notes.txt")
    program = sk.jit(lambda x: x + 1).compile(np.zeros(1, np.int32), target=MINIMAL)
    program.save(saved)
    program.save(tmp_path / "fresh")
    assert contents(saved) == contents(tmp_path / "fresh") | {
        "notes.txt": b"mine",
        "mine.0123456789abcdef.bin": b"mine",
    }


@pytest.mark.parametrize("name", ["thesis.tex", "manifest.json"])
def test_no_other_folder_or_file_is_overwritten(tmp_path, name):
    (tmp_path / name).write_text('{"name": "my web app"}')
    with pytest.raises(sk.Error, match="holds files that are not a saved program"):
        example.compiled().save(tmp_path)
    with pytest.raises(OSError, match=r"cannot write .*Not a directory"):
        example.compiled().save(tmp_path / name)
    assert contents(tmp_path) == {name: b'{"name": "my web app"}'}


def test_saving_does_not_write_through_links(tmp_path):
    example.compiled().save(tmp_path / "program")
    (outside := tmp_path / "outside").write_text("mine")
    for path in (tmp_path / "program").glob("*.spv"):
        path.unlink()
        path.symlink_to(outside)
    example.compiled().save(tmp_path / "program")
    assert outside.read_text() == "mine"
    assert read(tmp_path / "program").compiled.name == "model"


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
@pytest.mark.parametrize("destination", ["program", "new"])
def test_a_save_that_stops_at_any_file_changes_nothing(saved, monkeypatch, destination, failure):
    program = sk.jit(lambda x: (x + example.WEIGHTS, x.sum())).compile(example.WEIGHTS, target=MINIMAL)
    before, replace = contents(saved.parent), files.replace_file
    for successes in range(len(program.modules) + 3):
        outcomes = iter([None] * successes + [failure])

        def replace_or_fail(path, data, outcomes=outcomes):
            # A process that is killed here cleans nothing up.
            assert read(saved).compiled.name == "model"
            if outcome := next(outcomes):
                raise outcome
            replace(path, data)

        monkeypatch.setattr(files, "replace_file", replace_or_fail)
        with pytest.raises(type(failure)):
            program.save(saved.parent / destination)
        assert contents(saved.parent) == before


def test_an_interrupt_just_after_the_manifest_keeps_the_new_program(saved, monkeypatch):
    def replace_then_stop(path, data, replace=files.replace_file):
        replace(path, data)
        if path.name == "manifest.json":
            raise KeyboardInterrupt

    monkeypatch.setattr(files, "replace_file", replace_then_stop)
    with pytest.raises(KeyboardInterrupt):
        sk.jit(lambda x: x + 1).compile(example.WEIGHTS, target=MINIMAL).save(saved)
    assert (len(read(saved).modules), len(contents(saved))) == (1, 3)


def test_a_first_save_that_was_killed_can_be_repeated(saved):
    (saved / "manifest.json").rename(saved / ".spvkit-0123456789ab")
    example.compiled().save(saved)
    assert read(saved).compiled.name == "model"


_SAVER = """
import sys, numpy as np, spvkit as sk
weights = [np.full(4, int(sys.argv[2]) + n, np.float32) for n in range(2)]
programs = [sk.jit(lambda x, w=w: x + w).compile(w, target="vulkan1.1") for w in weights]
for turn in range(150):
    programs[turn % 2].save(sys.argv[1])
"""


@pytest.mark.parametrize("exists", [False, True])
def test_savers_and_a_loader_at_once_always_see_one_whole_program(saved, exists):
    folder = saved if exists else saved.parent / "new"
    savers = [subprocess.Popen([sys.executable, "-c", _SAVER, folder, str(first)]) for first in range(2)]
    while any(saver.poll() is None for saver in savers):
        if (folder / "manifest.json").exists():
            read(folder)
    assert [saver.returncode for saver in savers] == [0, 0]
    assert (len(read(folder).modules), len(contents(folder))) == (1, 4)


def test_a_save_waits_while_windows_has_the_manifest_open(saved, monkeypatch):
    refusals = [PermissionError(13, "Access is denied") for _ in range(3)]

    def replace_or_refuse(path, data, replace=files.replace_file):
        if path.name == "manifest.json" and refusals:
            refusals[-1].winerror = 5
            raise refusals.pop()
        replace(path, data)

    monkeypatch.setattr(files, "replace_file", replace_or_refuse)
    sk.jit(lambda x: x + 1).compile(example.WEIGHTS, target=MINIMAL).save(saved)
    assert len(read(saved).modules) == 1


@pytest.mark.device
@pytest.mark.parametrize("is_inside", [False, True])
@pytest.mark.parametrize(
    "views",
    [
        lambda t: [t[:4]],
        lambda t: [t[-4:, ::-1]],
        lambda t: [t[:, 1]],
        lambda t: [t[3:30:9].T, t[3:5], t[50, :1]],
        lambda t: [t[:0], t[7]],
    ],
)
def test_only_the_elements_of_a_captured_view_are_saved(views, is_inside, tmp_path):
    host = np.arange(1000, 1300, dtype=np.float32).reshape(100, 3) + np.float32(0.123)
    table = sk.asarray(host)
    parts = None if is_inside else views(table)
    program = sk.jit(lambda x: [x * part for part in parts or views(table)]).compile(2.0)
    program.save(tmp_path / "first")
    sk.load(tmp_path / "first").save(tmp_path / "again")
    assert contents(tmp_path / "again") == contents(tmp_path / "first")
    used = {value for part in views(host) for value in part.flat}
    for data in b"".join(contents(tmp_path / "first").values()), pickle.dumps(program):
        assert {value for value in host.flat if value.tobytes() in data} == used
    for copy in sk.load(tmp_path / "first"), pickle.loads(pickle.dumps(program)):
        assert [part.tolist() for part in copy(2.0)] == [(2 * part).tolist() for part in views(host)]


@dataclass(frozen=True)
class Settings:
    scale: float
    token: str


@pytest.mark.device
def test_no_path_or_text_of_an_object_is_saved(tmp_path):
    x, settings = np.ones(2, np.float32), Settings(2.0, "hunter2")
    program = sk.jit(lambda x, settings, module: x * settings.scale).compile(x, settings, example)
    program.save(tmp_path)
    for data in b"".join(contents(tmp_path).values()), pickle.dumps(program):
        assert b"hunter2" not in data and os.fsencode(Path(__file__).parent) not in data
    assert sk.load(tmp_path)(x, Settings(2.0, "hunter2"), example).tolist() == [2, 2]
    with pytest.raises(sk.Error, match="settings is compiled in"):
        sk.load(tmp_path)(x, Settings(3.0, "hunter2"))
    sk.jit(lambda x, change: change(x)).compile(x, lambda x: x + 1).save(tmp_path)
    assert sk.load(tmp_path)(x).tolist() == [2, 2]
    with pytest.raises(sk.Error, match="cannot tell if this is the same"):
        sk.load(tmp_path)(x, lambda x: x - 1)


@pytest.mark.device
@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("computed.0.function", "builtins.eval", "must be a known function"),
        ("computed.0.operands", [0, 1], "names x, which is not a number"),
        ("computed.0.operands", [3], "one of the 3 arguments and numbers"),
        ("literals.0", {"type": "str", "text": "a"}, "must be numbers"),
        ("literals.0.text", str(10**12), "more than 65,536 bits"),
        ("buffers.1.bytes", 8, "runs"),
    ],
)
def test_damaged_numbers_and_runs_are_refused(tmp_path, path, value, message):
    part = sk.ones(9)[2:3]
    sk.jit(lambda x, n: x * n**2 + part).compile(x := sk.ones(1), 3).save(tmp_path)
    change(tmp_path, path, value)
    with pytest.raises(sk.Error, match=message):
        sk.load(tmp_path)(x, 3)


def test_what_cannot_be_saved_is_refused_before_anything_is_written(tmp_path):
    deep = np.zeros(1, np.int32)
    for _ in range(33):
        deep = [deep]
    with pytest.raises(TypeError, match="nested at most 32 deep"):
        sk.jit(lambda tree: None).compile(deep, target=MINIMAL).save(tmp_path / "program")
    with pytest.raises(TypeError, match="cannot have a tuple as a result or as the key"):
        sk.jit(lambda: {(1, 2): 3}).compile(target=MINIMAL).save(tmp_path / "program")
    assert contents(tmp_path) == {}


def test_no_single_value_can_change_unnoticed(saved):
    original = (saved / "manifest.json").read_bytes()
    for path, value in leaves(json.loads(original)):
        other = not value if type(value) is bool else value + 1 if type(value) is int else f"{value}x"
        change(saved, path, other, reseal=False)
        with pytest.raises(sk.Error, match=r"manifest\.json|cannot run on"):
            read(saved)
        (saved / "manifest.json").write_bytes(original)


def test_the_manifest_s_layout_does_not_matter(saved):
    text = json.dumps(manifest_of(saved), indent="\t", sort_keys=True).replace("\n", "\r\n")
    (saved / "manifest.json").write_bytes(text.encode("utf-8-sig"))
    assert read(saved).compiled.plan == read(example.FIXTURE).compiled.plan


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("version", 5, "format is version 5, but spvkit .* reads up to 4; upgrade"),
        ("version", True, "version must be an integer"),
        ("format", "other", "not the manifest of a saved program"),
        ("modules.0.file", "../outside.spv", "must be the plain name of a file"),
        ("modules.0.file", "..", "must be the plain name of a file"),
        ("buffers.2.file", "/outside.bin", "must be the plain name of a file"),
        ("buffers.2.file", "C:\\outside.bin", "must be the plain name of a file"),
        ("buffers.2.file", "absent.bin", "absent.bin: No such file"),
        ("buffers.2.file", "0_model_rows.832ac562bb4cd128.spv", "a file that an earlier entry names"),
        ("buffers.2.bytes", 2**32 - 1, "is 4,294,967,295, but constant2 has 12 elements"),
        ("buffers.0.bytes", 16, "is 16, but x has 8 elements"),
        ("buffers.3.bytes", -1, r"buffers\[3\].bytes must be an integer from 0"),
        ("buffers.3.bytes", 20, r"results\[0\] reaches outside the 20 bytes"),
        ("buffers.1.written", False, "not marked as written, but the module writes"),
        ("buffers.0.argument", 3, "names scale, which is not an array"),
        ("buffers.0", {"role": "temporary", "bytes": 32}, "must stand before the temporaries"),
        ("arguments.0.shape", [2**20, 2**20], "more than the limit"),
        ("arguments.0.dtype", "int32", "is x, of int32, but the module has another type"),
        ("arguments", [], "has 0 items, but must have 5"),
        ("modules.0.entry_point", "main", "must be 'model_rows'"),
        ("modules.0.scalar_bytes", 128, "must be 4"),
        ("dispatches", [], r"buffers\[3\] is written by no dispatch"),
        ("dispatches.0.module", 4, "one of the 4 modules"),
        ("dispatches.0.buffers", [0, 2], "has 2 items, but must have 3"),
        ("dispatches.0.buffers.0", -1, "one of the 6 buffers"),
        ("dispatches.0.buffers.0", 4, "read before any dispatch writes it"),
        ("dispatches.0.groups", [0, 1, 1], "must be an integer from 1"),
        ("dispatches.0.groups", [65535] * 3, "more than its buffers have bytes"),
        ("dispatches.0.scalars.0.name", "gain", "must be 'scale' at offset 0"),
        ("dispatches.0.scalars.0.dtype", "int32", "the module has float32"),
        ("dispatches.0.scalars.0.argument", 4, "names power, which is not a number"),
        ("results.0.strides", [-1, 3], "reaches outside"),
        ("results.0.buffer", 4, "must be a result"),
        ("results.2.type", "pickle", "must be one of none, bool"),
        ("returns", {"type": "tuple", "name": "a;b", "fields": [], "items": []}, "cannot be a named tuple's"),
        ("returns", json.loads('{"type": "list", "items": [' * 33 + "]}" * 33), "more than the limit of 32 deep"),
        ("results", [0] * 70_000, "has 70,000 items"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_manifest_that_does_not_fit_is_refused(saved, path, value, message):
    change(saved, path, value)
    with pytest.raises(sk.InvalidModuleError, match=rf"manifest\.json: .*{message}"):
        sk.load(saved)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"", "not JSON"),
        (b"\x80\x04K\x01.", "not JSON"),
        (b"[]", "not the manifest"),
        (b'{"version": 1, "version": 2}', "the key 'version' twice"),
        (b"[" * 200_000, "nested too deeply"),
        (b" " * (files.MAX_MANIFEST_BYTES + 1), "can have at most 16,777,216"),
    ],
    ids=range(6),
)
def test_a_manifest_that_cannot_be_read(saved, text, message):
    (saved / "manifest.json").write_bytes(text)
    with pytest.raises(sk.InvalidModuleError, match=message):
        sk.load(saved)


@pytest.mark.parametrize("pattern", ["manifest.json", "0_*.spv", "*.bin"])
def test_only_regular_unchanged_files_are_read(saved, pattern):
    (path,) = saved.glob(pattern)
    outside = path.rename(saved.parent / "outside")
    path.symlink_to(outside)
    with pytest.raises(sk.InvalidModuleError, match="it is a link"):
        sk.load(saved)
    path.unlink()
    os.mkfifo(path)
    with pytest.raises(sk.InvalidModuleError, match="not a regular file"):
        sk.load(saved)
    path.unlink()
    path.write_bytes(outside.read_bytes()[:-4] + b"oops")
    with pytest.raises(sk.InvalidModuleError, match=r"has changed since it was saved|not JSON"):
        sk.load(saved)


def test_other_things_than_a_program_s_folder(saved):
    with pytest.raises(OSError, match=r"absent.manifest\.json: No such file"):
        sk.load(saved / "absent")
    with pytest.raises(OSError, match=r"a saved program is a folder; Module\.load"):
        sk.load(next(saved.glob("*.spv")))


def test_a_replaced_module_is_checked_like_any_other(saved):
    original = next(saved.glob("0_*.spv")).read_bytes()
    invalid = original[:-8] + original[-4:]
    for data, message in (
        (b"#version 450\n", "it is GLSL"),
        (compute(), "only storage buffers"),
        (invalid, "invalid for"),
    ):
        entry = files.describe_file("other", "spv", data)
        (saved / entry["file"]).write_bytes(data)
        change(saved, "modules.0", manifest_of(saved)["modules"][0] | entry)
        with pytest.raises(sk.InvalidModuleError, match=f"{entry['file']}: .*{message}"):
            read(saved)


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("vulkan", [1, 9], r"needs Vulkan 1\.9"),
        ("features", ["shaderFloat64"], "needs the feature shaderFloat64"),
        ("extensions", ["VK_X\x1b"], r"needs the extension VK_X\\x1b"),
        ("subgroup_operations", ["quad"], "needs the subgroup operations quad"),
        ("subgroup_size", 4, "needs subgroups of 4, and the device's are not fixed"),
        ("limits.maxComputeWorkGroupCount", [1, 65536, 1], "maxComputeWorkGroupCount of 1 x 65536 x 1"),
    ],
)
def test_a_device_that_lacks_a_need_is_refused(saved, path, value, message):
    change(saved, f"requires.{path}", value)
    with pytest.raises(sk.DeviceError, match=message):
        read(saved)


def test_understating_a_need_does_not_help(saved):
    change(saved, "requires.limits.maxComputeWorkGroupInvocations", 1)
    with pytest.raises(sk.DeviceError, match="maxComputeWorkGroupInvocations of 128"):
        read(saved, MINIMAL._replace(max_workgroup_invocations=64))


@pytest.mark.parametrize("schedule", ["plain", "gpu", "software"])
def test_a_driver_that_cuts_loops_refuses_only_long_ones(tmp_path, schedule):
    cutting = MINIMAL._replace(max_loop_iterations=65535)
    summary = sk.jit(lambda x: (x.sum(), x @ x.T % 3.0), schedule=schedule)
    summary.compile(sk.ArraySpec((3, 10_001), "float32"), target=MINIMAL).save(tmp_path)
    assert 0 < read(tmp_path, cutting).needs.loop_turns < 65535
    with pytest.raises(sk.DeviceError, match=r"it may loop .* times, and the driver stops at 20"):
        read(tmp_path, cutting._replace(max_loop_iterations=20))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: sk.searchsorted(sk.sort(x[0]), x),
        lambda x: sk.fft.rfft(x),
        lambda x: sk.nn.attention(x[:, :4], x[:, :4], x[:, :4], is_causal=True),
        lambda x: sk.linalg.inv(x[:3, :3]),
    ],
)
def test_a_portable_program_with_the_librarys_kernels_loads_where_loops_are_cut(tmp_path, function):
    sk.jit(function).compile(sk.ArraySpec((30, 30), "float32"), target=MINIMAL).save(tmp_path)
    assert 0 < read(tmp_path, MINIMAL._replace(max_loop_iterations=65535)).needs.loop_turns < 65535


@sk.kernel
def counts_by_three(out, first: int, stop: int):
    for i in range(first, stop, 3):
        out[0] += i


@sk.kernel
def counts_down(out, first: int, stop: int):
    while stop > first:
        out[0], stop = out[0] + stop, stop - 3


@pytest.mark.parametrize(
    ("kernel", "stop", "is_refused"),
    [
        (counts_by_three, 190_000, False),
        (counts_by_three, -5, False),
        (counts_by_three, 200_000, True),
        (counts_by_three, None, True),
        (counts_down, 200_000, True),
    ],
)
def test_a_launched_kernel_whose_loop_may_be_cut_is_refused(tmp_path, kernel, stop, is_refused):
    launch = sk.jit(lambda out, given: kernel(out, 10, stop or given, threads=1))
    launch.compile(sk.ArraySpec(1, "int32"), 0, target=MINIMAL).save(tmp_path)
    assert (read(tmp_path).needs.loop_turns > 65535) is is_refused


@pytest.mark.device
def test_a_loaded_module_cannot_reach_past_its_buffers(tmp_path):
    sk.jit(lambda x: x.__iadd__(1)).compile(sk.ArraySpec(4096, "float32")).save(tmp_path)
    for path, value in ("arguments.0.shape", [8]), ("buffers.0.bytes", 32), ("results.0.shape", [8]):
        change(tmp_path, path, value)
    x = sk.zeros(4096)
    with pytest.warns(RuntimeWarning, match="runs its saved modules"):
        sk.load(tmp_path)(x[:8])
    assert np.flatnonzero(np.asarray(x)).tolist() == list(range(8))
