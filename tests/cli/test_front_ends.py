"""`spvkit run` and `spvkit compile` on ONNX and MLIR files."""

import sys

import numpy as np
import pytest
from onnx_checks import floats, parsed

import spvkit as sk

X = floats(2, 40)
MLIR = b"""
func.func @other(%a: tensor<3xf32>) -> tensor<3xf32> { return %a : tensor<3xf32> }
func.func @less(%a: tensor<3xf32>, %b: tensor<3xf32>) -> tensor<3xf32> {
  %c = arith.subf %a, %b : tensor<3xf32>
  return %c : tensor<3xf32>
}
"""


@pytest.fixture
def files(tmp_path):
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "a.npy", X[0, :3])
    text = '(float[n, 40] "in/x:0") => (float[n, 40] "out/y:0") { "out/y:0" = Mul("in/x:0", w) }'
    return {"m.ONNX": parsed(text, weights={"w": floats(40)}).SerializeToString(), "f.mlir": MLIR}


@pytest.mark.device
@pytest.mark.parametrize("value", ["x.npy", "in/x:0=x.npy"])
def test_a_model_runs_and_so_does_its_compiled_folder(command, files, tmp_path, value):
    assert command("compile", "m.ONNX", "-a", value, files=files) == (0, "m: 1 module, for vulkan1.1\n", "")
    for file in "m.ONNX", "m":
        assert command("run", file, value, "-o", "y.npy") == (0, "y.npy\n", "")
        np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), X * floats(40))
    np.testing.assert_array_equal(np.asarray(sk.load(tmp_path / "m")(**{"in/x:0": X})["out/y:0"]), X * floats(40))


def test_a_terminal_shows_the_kernels_being_compiled(command, files, monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    shown = command("compile", "m.ONNX", "-a", "float32[2,40]", files=files).err.split("\r")
    assert [line[-11:] for line in shown if line.strip()] == ["0/1 kernels", "1/1 kernels"]
    assert shown[-2].isspace()


@pytest.mark.device
@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("run m.ONNX", 1, "the input 'in/x:0' is missing"),
        ("run m.ONNX int32[2,40]", 1, "must have the dtype float32, not int32"),
        ("run m.ONNX x.npy --groups 1", 2, "--groups is for a module"),
        ("run absent.onnx", 1, "cannot read absent.onnx"),
        ("run f.mlir --entry less c=a.npy", 1, "less takes a, b, not c"),
    ],
)
def test_a_mistake_is_named(command, files, arguments, status, cause):
    outcome = command(*arguments.split(), files=files)
    assert outcome.status == status and cause in outcome.err


@pytest.mark.device
def test_an_mlir_function_runs_and_compiles(command, files, tmp_path):
    assert command("compile", "f.mlir:less", files=files).status == 0
    for arguments in ("f.mlir", "--entry", "less"), ("f",):
        assert command("run", *arguments, "b=a.npy", "float32[3]", "-o", "y.npy").status == 0
        np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), -X[0, :3])
