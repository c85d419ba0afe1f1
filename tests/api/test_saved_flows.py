"""Saved programs with branches, loops and kernels. The folders of version 2 are never saved again."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from api.test_saved import change, manifest_of, read

import spvkit as sk
from spvkit import lang as sl

FIXTURE = Path(__file__).with_name("saved_v2")


@sk.kernel(debug=True)
def require_positive(x):
    assert x[sl.global_id(0) % len(x)] > 0


@sk.jit
def roots(x, tolerance):
    require_positive(x, threads=4)
    start = sk.cond(x.max() > 100, lambda: x / 10, lambda: x)
    return sk.while_loop(lambda r: sk.max(abs(r * r / x - 1)) > tolerance, lambda r: (r + x / r) / 2, start)


def compiled():
    return roots.compile(sk.ArraySpec(4, sk.float32), 0.0, target="vulkan1.1")


@pytest.mark.device
@pytest.mark.parametrize("name", ["saved_v2", "saved_v2_with_full_path", None])
def test_a_program_with_control_flow_runs_after_saving(name, tmp_path):
    if not name:
        compiled().save(tmp_path)
    program = sk.load(FIXTURE.with_name(name) if name else tmp_path)
    for x in np.float32([[1, 2, 9, 50], [1, 4, 9, 400]]):
        np.testing.assert_allclose(program(x, 1e-6), np.sqrt(x), rtol=1e-6)
    with pytest.raises(sk.KernelError):
        np.asarray(program(np.float32([1, 0, 1, 1]), 1.0))


def test_every_program_is_saved_in_one_format(tmp_path):
    sk.jit(sk.sort).compile(sk.ArraySpec(40, sk.float32), target="vulkan1.1").save(tmp_path / "plain")
    compiled().save(tmp_path / "loop")
    plain, loop = manifest_of(tmp_path / "plain"), manifest_of(tmp_path / "loop")
    assert (plain["version"], plain.keys()) == (loop["version"], loop.keys())


def test_the_plan_shows_its_branches_and_loops():
    words = [line.split()[0] for line in str(compiled()).splitlines()]
    assert [word for word in words if word in ("if", "else:", "loop:", "leave", "swap")] == [
        "if",
        "else:",
        "loop:",
        "leave",
        "swap",
    ]


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("while", 99, "position of one of the"),
        ("do", [], "each dispatch stands once"),
        ("swap", [[0, 1]], "two temporaries of one size"),
        ("test", {}, "must be a list"),
    ],
)
def test_a_damaged_flow_is_refused(key, value, message, tmp_path):
    folder = Path(shutil.copytree(FIXTURE, tmp_path / "program"))
    (loop,) = [at for at, item in enumerate(manifest_of(folder)["flow"]) if isinstance(item, dict) and "while" in item]
    change(folder, f"flow.{loop}.{key}", value)
    with pytest.raises(sk.InvalidModuleError, match=message):
        read(folder)
