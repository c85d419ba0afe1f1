import errno
import os
import pickle
import signal
import sys
from pathlib import Path

import pytest

from spvkit.runtime import disk_cache
from spvkit.runtime.disk_cache import cached

CODE = bytes(range(256)) * 40
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SPVKIT_CACHE_DIR", str(tmp_path / "Zoë's cache"))
    return tmp_path / "Zoë's cache" / "modules"


def compilations(description="a"):
    """How many it takes to get the right code."""
    calls = []
    assert cached(description, lambda: calls.append(1) or CODE) == CODE
    return len(calls)


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda data: b"", id="empty"),
        pytest.param(lambda data: data[:32], id="only the checksum"),
        pytest.param(lambda data: data[:-4], id="truncated"),
        pytest.param(lambda data: data + bytes(4), id="longer"),
        pytest.param(lambda data: data[:99] + b"?" + data[100:], id="corrupt"),
        pytest.param(lambda data: bytes(len(data)), id="zeroed"),
        pytest.param(lambda data: pickle.dumps(CODE), id="a pickle"),
    ],
)
def test_a_damaged_entry_is_rebuilt(folder, damage):
    assert [compilations(), compilations()] == [1, 0]
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [compilations(), compilations()] == [1, 0]


def test_an_entry_under_another_name_is_not_believed(folder):
    cached("b", lambda: b"other code")
    (other,) = folder.iterdir()
    compilations()
    other.replace(next(entry for entry in folder.iterdir() if entry != other))
    assert compilations() == 1


def test_a_read_only_cache_is_still_read(monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    compilations()
    for owner, name in ((Path, "write_bytes"), (Path, "unlink"), (os, "utime")):
        monkeypatch.setattr(owner, name, refuse)
    assert [compilations(), compilations("b"), compilations("b")] == [0, 1, 1]


def test_a_file_in_the_place_of_the_folder(folder):
    folder.parent.write_text("mine")
    assert [compilations(), compilations(), folder.parent.read_text()] == [1, 1, "mine"]


def test_a_user_with_no_home(monkeypatch):
    def homeless():
        raise RuntimeError("Could not determine home directory.")

    monkeypatch.setattr(disk_cache, "cache_folder", homeless)
    assert compilations() == 1


WRITE_PAST_A_LIMIT = """
    import resource, signal, sys
    from spvkit.runtime.disk_cache import cached
    signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[1]))
    sys.dont_write_bytecode = True
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
    print(len(cached("a", lambda: bytes(range(256)) * 40)))
"""


@posix
def test_a_full_disk_leaves_nothing_behind(folder, run_script):
    assert run_script(WRITE_PAST_A_LIMIT, "SIG_IGN") == (0, f"{len(CODE)}\n", "")
    assert not list(folder.iterdir())


@posix
def test_a_kill_in_mid_write_leaves_no_entry(folder, run_script):
    assert run_script(WRITE_PAST_A_LIMIT, "SIG_DFL")[0] == -signal.SIGXFSZ
    assert [draft.stat().st_size for draft in folder.iterdir()] == [1000]
    assert [compilations(), compilations()] == [1, 0]


def test_the_folder_is_bounded_and_keeps_what_is_used(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "MAX_BYTES", 20 * len(CODE))
    monkeypatch.setattr(disk_cache, "_compiler_identity", bytes)
    compilations("old")
    compilations("used")
    (folder / ".spvkit-left-by-a-kill").write_bytes(CODE)
    for path in folder.iterdir():
        os.utime(path, (0, 0))
    for number in range(300):
        assert [compilations(str(number)), compilations("used")] == [1, 0]
    assert len(list(folder.iterdir())) < 100 and not list(folder.glob(".*")) and compilations("old") == 1


def test_most_writes_do_not_look_at_the_whole_folder(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "MAX_BYTES", 3200 * len(CODE))
    monkeypatch.setattr(disk_cache, "_compiler_identity", bytes)
    monkeypatch.setattr(disk_cache, "trim", (looks := []).append)
    for number in range(1000):
        compilations(str(number))
    assert 1 <= len(looks) <= 12


def test_eight_processes_share_a_folder_that_each_keeps_trimming(start_script, folder):
    code = """
        import random, sys
        from spvkit.runtime import disk_cache
        disk_cache.MAX_BYTES = 100_000
        names = [str(number) for number in range(100)] * 3
        random.Random(sys.argv[1]).shuffle(names)
        print(all(disk_cache.cached(name, lambda: name.encode() * 2000) == name.encode() * 2000 for name in names))
    """
    processes = [start_script(code, seed, OPENBLAS_NUM_THREADS="1") for seed in range(8)]
    assert [process.communicate(timeout=120) for process in processes] == [("True\n", "")] * 8
    assert not list(folder.glob(".*"))
