import json
import os
import subprocess
import sys

import pytest

import spvkit as sk
from spvkit.ir.parser import parse_function

SOURCE = b"""import spvkit as sk
from spvkit import lang as sl
from neighbour import BIAS

@sk.kernel(workgroup_size=8)
def scale(x: sl.Buffer[sk.float32], a: float):
    x[sl.global_id(0)] *= a + BIAS

@sk.kernel
def fill(x, n: sl.Const[int]):
    x[0, 0] = n

@sk.jit(static_argnames=("axis", "dtype"))
def total(x, weights, axis, dtype):
    return sk.astype((x * weights["w"]).sum(axis=axis), dtype)

@sk.jit
def mismatch(x):
    return x @ x

def plain():
    pass

print("imported")
if __name__ == "__main__":
    raise SystemExit("a script's own launches must not run")
"""
FILES = {"k.py": SOURCE, "neighbour.py": b"BIAS = 1.0\n"}
TOTAL = ("k.py:total", "-a", "float32[4,3]", "-a", "{'w': float32[3]}", "--arg", "axis=-1", "-a", "dtype=int32")
NAMED_TOTAL = tuple(text.replace("[4,", "[rows,") for text in TOTAL)


def test_a_kernel_compiles_with_no_driver(tmp_path):
    for name, data in FILES.items():
        (tmp_path / name).write_bytes(data)
    arguments = [sys.executable, "-m", "spvkit", "compile", tmp_path / "k.py:scale", "-o", "-", "--target", "vulkan1.2"]
    done = subprocess.run(arguments, env=os.environ | {"VK_DRIVER_FILES": "none"}, capture_output=True, check=True)
    assert done.stderr == b"imported\n"
    module = sk.Module(done.stdout)
    module.validate("vulkan1.2")
    assert (module.reflect().version, module.reflect().entry_point().workgroup_size) == ((1, 5), (8, 1, 1))


def test_types_and_constants_come_from_flags(command, tmp_path):
    status, out, _ = command("compile", "k.py:fill", "-a", "x=uint32[2,2]", "-a", "n=1234", files=FILES)
    assert (status, out) == (0, f"fill.spv: {(tmp_path / 'fill.spv').stat().st_size:,} bytes, for vulkan1.1\n")
    assert "OpConstant %uint 1234" in sk.Module.load(tmp_path / "fill.spv").disassemble()


def test_a_jitted_function_becomes_a_saved_program(command, tmp_path):
    assert command("compile", *TOTAL, files=FILES)[:2] == (0, "total: 1 module, for vulkan1.1\n")
    (result,) = json.loads((tmp_path / "total" / "manifest.json").read_text())["results"]
    assert (result["dtype"], result["shape"]) == ("int32", [4])


@pytest.mark.parametrize(
    ("arguments", "first"),
    [(("k.py:scale",), ["source"]), (TOTAL, ["tensor", "plan", "source"]), (NAMED_TOTAL, ["tensor", "plan", "source"])],
)
def test_emit_shows_each_stage_and_writes_nothing(command, tmp_path, arguments, first):
    status, out, _ = command("compile", "--emit", *arguments, files=FILES)
    stages = [line.strip("/- ") for line in out.splitlines() if line.startswith("// ----")]
    assert (status, stages[: len(first)], stages[-2:]) == (0, first, ["final", "spirv"])
    assert {path.name for path in tmp_path.iterdir()} - {"__pycache__"} == set(FILES)
    assert parse_function(command("compile", *arguments, "--stage", "final").out).attributes["workgroup_size"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (b"x = 1\ny = (\n", "bad.py:2:5: '(' was never closed\n    y = (\n        ^\n"),
        (b"import json\n\njson.loads('')\n", "bad.py:3: JSONDecodeError: Expecting value"),
        (b"import no_such_module\n", "bad.py:1: ModuleNotFoundError"),
        (b"import sys\nsys.exit(0)\n", "bad.py:2: SystemExit: 0\n    sys.exit(0)\n"),
        (b"import spvkit as sk\n@sk.jit\ndef f():\n    return 1 / 0\n", "bad.py:4: ZeroDivisionError"),
        (b"import spvkit as sk\n@sk.kernel\ndef f():\n    x = missing\n", "bad.py:4:9: "),
        ("x = 1\n".encode("utf-16"), "bad.py: "),
        (b"", "bad.py: name one kernel or jitted function, as in FILE:NAME; the file has none"),
    ],
)
def test_an_error_in_the_file_is_shown_at_its_line(command, source, message):
    status, out, err = command("compile", "bad.py", files={"bad.py": source})
    assert (status, out) == (1, "")
    assert err.startswith(f"error: {message}")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("absent.py:f",), "cannot read absent.py: No such file"),
        (("k.py:scal",), "there is no scal; the file has scale, fill, total, mismatch"),
        (("k.py:plain",), "plain in k.py is not decorated"),
        (("k.py:fill",), "fill's parameter x has no fixed type"),
        (("k.py:fill", "-a", "x=float31[2]"), "'float31' is not an element type"),
        (("k.py:fill", "-a", "x=float32[-2]"), "cannot have a negative length"),
        (("k.py:fill", "-a", "n=print(1)"), "cannot read the value 'print(1)'"),
        (("k.py:fill", "-a", "n=1", "-a", "n=2"), "n is given twice"),
        (("k.py:mismatch", "-a", "float32[2,3]"), "k.py:19: "),
        (("k.py:scale", "--stage", "last"), "the stages are source, "),
        ((*TOTAL, "-o", "-"), "name one with -o"),
        ((*TOTAL, "-o", "."), "holds files that are not a saved program"),
    ],
)
def test_bad_input(command, arguments, message):
    status, out, err = command("compile", *arguments, files=FILES)
    assert (status, out) == (1, "")
    assert message in err
