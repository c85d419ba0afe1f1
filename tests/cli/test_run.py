import io
import pickle

import numpy as np
import pytest
from api import saved_example as example
from spirv.samples import assembled

import spvkit as sk
from spvkit import lang as sl
from spvkit.spirv.tools import assemble

pytestmark = pytest.mark.device
X = np.arange(6, dtype=np.float32).reshape(2, 3)
LAUNCH = ("run", "m.spv", "--threads", "2,3")


@sk.kernel
def shift(x: sl.Buffer[sk.float32, 2], out: sl.Buffer[sk.float32, 2], by: float, gain: sl.SpecConstant[int] = 1):
    i, j = sl.global_id(0), sl.global_id(1)
    out[i, j] = x[i, j] * gain + by


def npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


@pytest.fixture(scope="module")
def files():
    return {"m.spv": bytes(shift.compile()), "x.npy": npy(np.asfortranarray(X).astype(">f4"))}


def test_written_buffers_are_printed(command, files):
    done = command(*LAUNCH, "x.npy", "by=-1", "--constant", "gain=2", "float32[2,3]", files=files)
    assert done == (0, f"out: float32[2,3]\n{X * 2 - 1}\n", "")


@pytest.mark.parametrize(("output", "file"), [("a/b", "a/b/out.npy"), ("y.npy", "y.npy")])
def test_written_buffers_are_saved_and_inputs_kept(command, files, tmp_path, output, file):
    done = command(*LAUNCH, "out=x.npy", "x.npy", "--push", "[0.5]", "--constant", "0=3", "-o", output, files=files)
    assert done == (0, f"{file}\n", "")
    np.testing.assert_array_equal(np.load(tmp_path / file), X * 3 + 0.5)
    assert (tmp_path / "x.npy").read_bytes() == files["x.npy"]


def test_a_buffer_s_name_cannot_choose_the_output_s_place(command, tmp_path):
    text = sk.Module(assembled("two_entry_points.spvasm")).disassemble().replace('"filled"', '"../../filled"')
    arguments = ("run", "m.spv", "--entry", "fill", "--groups", "1", "uint32[1]", "-o", "a/b")
    assert command(*arguments, files={"m.spv": assemble(text)}).status == 0
    assert [str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*.npy")] == ["a/b/______filled.npy"]


def test_a_saved_program(command, tmp_path):
    x, state, scale, power = example.arguments()
    files = {"x.npy": npy(x), "t.npy": npy(state["total"])}
    arguments = ("run", str(example.FIXTURE), "x.npy", "state_total=t.npy", "-o", "out", "-1", str(scale))
    assert command(*arguments, files=files).status == 0
    state["floor"] = -1
    expected = example.model(x, state, scale, power)
    for name, array in (
        ("result_y", expected["y"]),
        ("result_large", expected["large"]),
        ("state_total", state["total"]),
    ):
        np.testing.assert_allclose(np.load(tmp_path / "out" / f"{name}.npy"), array, rtol=1e-5)
    assert "takes x, state_total, state_floor, scale, but was given 1 argument" in command(*arguments[:3]).err
    assert "give -o a folder" in command(*arguments, "-o", "one.npy").err
    assert command(*arguments, "--groups", "1").status == 2


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (npy(np.array([{}], object)), "Python objects"),
        (pickle.dumps(X), "not a .npy file"),
        (b"", "not a .npy file"),
        (npy(X)[:-1], "shorter than its header says"),
        (npy(X).replace(b"(2, 3), }" + b" " * 12, b"(2000000000000, 3), }"), "shorter than its header says"),
        (npy(X).replace(b"(2, 3)", b"((2, 3"), "not a .npy file"),
        (npy(X.astype(float)), "must be an array of float32, not of float64"),
    ],
    ids=range(7),
)
def test_a_bad_array_file(command, files, data, message):
    status, out, err = command(*LAUNCH, "bad.npy", "x.npy", "by=1", files=files | {"bad.npy": data})
    assert (status, out) == (1, "")
    assert message in err


@pytest.mark.parametrize(
    "options", [(), ("--groups", "1,2,3,4"), ("--groups", "1", "--constant", "2"), ("--grups", "1")]
)
def test_wrong_usage(command, files, options):
    assert command("run", "m.spv", *options, files=files).status == 2


@pytest.mark.parametrize(
    ("dtype", "stored"), [("tfloat32", "float32"), ("bfloat16", "float32"), ("index", "int32"), ("int4", "int32")]
)
def test_a_program_takes_types_that_numpy_lacks_as_they_are_saved(command, tmp_path, dtype, stored):
    @sk.jit
    def bump(x):
        x += 1

    bump.compile(sk.ArraySpec(X.shape, dtype), target="vulkan1.1").save(tmp_path / "p")
    assert command("run", "p", "x.npy", "-o", "y.npy", files={"x.npy": npy(X.astype(stored))}).status == 0
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), (X + 1).astype(stored), strict=True)
    assert command("run", "p", f"{dtype}[2,3]").status == 0
