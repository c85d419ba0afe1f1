"""Bad data raises at the next wait: under jit, in programs, and in the front ends."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from onnx_checks import parsed

import spvkit as sk
from spvkit import lang as sl

pytestmark = pytest.mark.device


def assigned(x, index):
    x[index] = x[:1]
    return x


USES = {
    "read": lambda x, index: x[index],
    "one integer": lambda x, index: x[index[1]] * 2,
    "part of a read": lambda x, index: x[index][:1] + 1,
    "unused read": lambda x, index: (x[index], x + 1)[1],
    "from a broadcast": lambda x, index: np.broadcast_to(x[0], x.shape)[index],
    "from a constant": lambda x, index: np.ones_like(x)[index] @ x.T,
    "every other row": lambda x, index: x[index][::2] + 1,
    "every sixth element": lambda x, index: x[index].reshape(-1)[::6, None] + x[0],
    "read again": lambda x, index: x[index][index * 0],
    "reduced": lambda x, index: x[index].sum(0),
    "multiplied": lambda x, index: x[index] @ x.T,
    "take_along_axis": lambda x, index: np.take_along_axis(x, index[:, None], 0),
    "write": assigned,
}


@pytest.mark.parametrize("name", USES)
def test_a_bad_index_under_jit(name):
    x, function = np.arange(15, dtype=np.float32).reshape(5, 3), sk.jit(USES[name])
    for bad in (5, -6, 2**32 + 1):
        result = function(sk.asarray(x), sk.asarray([0, bad, 4]))
        with pytest.raises(IndexError, match=f"index {bad} is out of bounds for axis 0, whose length is 5") as caught:
            np.asarray(result)
        assert caught.value.location.file == __file__ and "index" in str(caught.value).splitlines()[1]
    good = np.array([-5, 4, -1])
    np.testing.assert_array_equal(np.asarray(function(sk.asarray(x), good)), USES[name](x.copy(), good))


def test_the_sorter_of_a_search():
    with pytest.raises(IndexError, match=r"index 2 .* length is 2"):
        np.asarray(sk.searchsorted(sk.ones(2), sk.ones(1), sorter=sk.asarray([0, 2])))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "uint32", "uint64"])
def test_every_type_of_index(dtype):
    with pytest.raises(IndexError, match="index 100 is out of bounds for axis 1, whose length is 2"):
        np.asarray(sk.jit(lambda x, i: x[:, i])(sk.ones((300, 2)), sk.asarray(np.array([1, 100], dtype))))


@pytest.mark.parametrize("schedule", ["software", "gpu", "plain"])
def test_no_schedule_checks_what_lies_past_the_indices(schedule):
    table, ids = np.arange(70 * 37, dtype=np.float32).reshape(70, 37) % 7, np.full(1024, 9999, np.int32)
    ids[:1001] = np.arange(1001) % 70
    uses = (lambda t, i: t[i] + 1, lambda t, i: t[i].T * 2, lambda t, i: t[i] @ t.T, lambda t, i: t[i, 0].sum())
    for use in uses:
        function = sk.jit(lambda t, i, use=use: use(t, i[:1001]), schedule=schedule)
        np.testing.assert_array_equal(np.asarray(function(table, ids)), use(table, ids[:1001]))


def test_a_checked_gather_is_one_kernel_and_a_proved_one_reports_nothing():
    table, ids = sk.ArraySpec((5000, 64), "float32"), sk.ArraySpec(128, "int64")
    for function, index in ((lambda t, i: sk.tanh(t[i]) * 2, ids), (lambda t, i: t[i] + 1, 3)):
        assert len(sk.jit(function).compile(table, index)._compiled.plan.steps) == 1
    modules = sk.jit(lambda t, i: t[i % 5000]).compile(table, ids, target="vulkan1.1").modules
    assert not any(b"spvkit.report" in bytes(module) for module in modules)


def test_a_branch_that_is_not_taken_has_no_fault():
    function = sk.jit(lambda x, i: sk.cond(i < len(x), lambda: x[i], lambda: x[0] * 0))
    assert [function(sk.arange(3.0), sk.asarray(i)).item() for i in (2, 7)] == [2, 0]
    with pytest.raises(IndexError, match="index -4"):
        function(sk.arange(3.0), sk.asarray(-4)).item()


def test_an_array_function_names_the_line_of_each_call():
    table = sk.ones((4, 2))
    sk.nn.embedding(sk.asarray([1]), table)
    rows = sk.nn.embedding(sk.asarray([4]), table)
    with pytest.raises(IndexError, match=r"whose length is 4\n    rows = "):
        np.asarray(rows)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: sk.nanargmax(x * sk.nan),
        lambda x: sk.digitize(x, x),
        lambda x: sk.histogram(x, x)[0],
        lambda x: sk.histogram(x / 0, 2)[0],
        lambda x: sk.unravel_index(x.astype(int), (1, 2))[0],
        lambda x: sk.random.default_rng(0).choice(3, p=-x),
    ],
)
def test_what_is_refused_at_once_is_refused_under_jit(function):
    for call in (function, sk.jit(function)):
        with pytest.raises(ValueError):
            np.asarray(call(sk.asarray([1.0, 3.0, 2.0])))


@sk.kernel
def doubled(x: sl.Buffer[sk.float32]):
    assert x[sl.global_id(0)] != 1234.5  # A private remark.
    x[sl.global_id(0)] *= 2


@sk.jit
def picked(x, i):
    doubled(y := x[i], threads=len(i))
    return y


@pytest.mark.parametrize("strip", [False, True])
@pytest.mark.parametrize("way", ["loaded", "pickled"])
def test_a_program_reports_by_file_name_and_line(tmp_path, way, strip):
    x, i = np.float32([1, 1234.5, 3]), np.int32([0, 2])
    program = picked.compile(x, i, target="vulkan1.1", strip=strip)
    program.save(tmp_path)
    stored = b"".join([pickle.dumps(program), *(file.read_bytes() for file in tmp_path.iterdir())])
    assert not any(text.encode() in stored for text in (str(Path(__file__).parent), "1234.5", "private"))
    assert (Path(__file__).name.encode() in stored) is not strip
    program = sk.load(tmp_path) if way == "loaded" else pickle.loads(pickle.dumps(program))
    for bad, error, text in (([0, 3], IndexError, "index 3 .* length is 3"), ([1, 0], AssertionError, "failed")):
        with pytest.raises(error, match=text) as caught:
            np.asarray(program(x, np.int32(bad)))
        assert (caught.value.location.file == __file__) is strip
        assert "test_device_faults.py" in caught.value.location.file
    assert program(x, i).tolist() == [2, 6]


def test_source_text_is_there_only_on_request():
    x, i = np.float32([1]), np.int32([0])
    for compile in (lambda **more: doubled.compile(**more), lambda **more: picked.compile(x, i, **more).modules[-1]):
        plain, stripped, full = (compile(**more).disassemble() for more in ({}, {"strip": True}, {"source": True}))
        assert ["OpLine" in text for text in (plain, stripped, full)] == [True, False, True]
        assert ["private" in text for text in (plain, stripped, full)] == [False, False, True]
        assert str(Path(__file__).parent) not in full and '"doubled"' in stripped


def test_parameters_may_be_named_source_and_strip():
    @sk.kernel
    def copy(source, out, strip: sl.Const[bool]):
        out[0] = source[0] * strip

    x = np.float32([1])
    assert "source[0]" in copy.compile(x, x, source=True, strip=True).disassemble()
    assert "OpLine" in copy.compile(source=x, out=x, strip=True).disassemble()


def test_onnx_names_the_node(tmp_path):
    proto = parsed(
        """(float[n, 2] x) => (float[n, 2] y) <int64 zero = {0}, int64 one = {1}> {
            shape = Shape(x)
            n = Gather(shape, zero)
            places = Range(zero, n, one)
            [positions] rows = Gather(table, places)
            y = Add(x, rows)
        }""",
        weights={"table": np.ones((40, 2), np.float32)},
    )
    model, x = sk.onnx.load(proto), np.ones((43, 2), np.float32)
    model.compile(x).save(tmp_path)
    for run in (model, model, sk.jit(model), sk.load(tmp_path)):
        with pytest.raises(IndexError, match=r"positions.*: index 40 .* whose length is 40"):
            np.asarray(run(x=x)["y"])
        assert np.asarray(model(x=x[:40])["y"]).sum() == 160


ONNX = {
    "GatherElements<axis = 1>(x, rows)": "shape",
    "ScatterElements<axis = 1>(x, rows, updates)": "shape",
    "TensorScatter(x, step, far)": "index 4294967296",
    "RNN<hidden_size = 1>(x, step, step, , length)": "length of a sequence",
    "ReverseSequence(x, length)": "length of a sequence",
}


@pytest.mark.parametrize("node", ONNX)
def test_onnx_reads_and_writes_nothing_past_an_axis(node):
    weights = {"rows": np.zeros((3, 1, 1), np.int64), "updates": np.ones((3, 1, 1), np.float32)}
    weights |= {"step": np.ones((1, 1, 1), np.float32), "far": np.int64([2**32]), "length": np.int32([3])}
    model = sk.onnx.load(parsed(f"(float[2, 1, 1] x) => (float[] y) {{ y = {node} }}", 24, weights))
    with pytest.raises(sk.Error, match=ONNX[node]):
        np.asarray(model(np.ones((2, 1, 1), np.float32))["y"])


MLIR = {
    "extract": "%r = tensor.extract %t[%i] : tensor<4xf32>",
    "slice": """%s = tensor.extract_slice %t[%i] [1] [1] : tensor<4xf32> to tensor<1xf32>
        %r = tensor.extract %s[%c0] : tensor<1xf32>""",
    "past a slice": """%s = tensor.extract_slice %u[2] [4] [1] : tensor<8xf32> to tensor<4xf32>
        %r = tensor.extract %s[%i] : tensor<4xf32>""",
    "lane": """%v = arith.constant dense<5.0> : vector<4xf32>
        %r = vector.extract %v[%i] : f32 from vector<4xf32>""",
    "transfer in a loop": """%z = arith.constant 0.0 : f32
        %r = scf.for %k = %c0 to %i step %i iter_args(%last = %z) -> f32 {
          %v = vector.transfer_read %t[%i], %z {in_bounds = [true]} : tensor<4xf32>, vector<1xf32>
          %e = vector.extract %v[0] : f32 from vector<1xf32>
          scf.yield %e : f32
        }""",
    "loop": """%n = arith.addi %i, %c1 : index
        %z = arith.constant 0.0 : f32
        %r = scf.for %k = %c0 to %n step %c1 iter_args(%last = %z) -> f32 {
          %v = tensor.extract %t[%k] : tensor<4xf32>
          scf.yield %v : f32
        }""",
}


@pytest.mark.parametrize("name", MLIR)
def test_mlir(tmp_path, name):
    (path := tmp_path / "pick.mlir").write_text(f"""
        func.func @pick(%t: tensor<4xf32>, %u: tensor<8xf32>, %i: index) -> f32 {{
          %c0 = arith.constant 0 : index
          %c1 = arith.constant 1 : index
          {MLIR[name]}
          return %r : f32
        }}""")
    pick, u = sk.mlir.load(path), np.arange(8, dtype=np.float32)
    with pytest.raises(IndexError, match=r"pick.mlir:\d.*index 4 .* is 4"):
        np.asarray(pick(u[2:6], u, 4))
    with pytest.raises(IndexError):
        np.asarray(pick(u[2:6], u, 2**32 if name != "loop" else 5))
    assert np.asarray(pick(u[2:6], u, 3)) == 5
