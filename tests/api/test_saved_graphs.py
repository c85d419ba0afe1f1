"""The graph in a saved program: it gives what jit gives, and is used only where it is safe and means the modules."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from api.test_saved import change, contents, manifest_of

import spvkit as sk
from spvkit.api.programs.saved import folder as files
from spvkit.ir.parser import parse_function
from spvkit.runtime import plans

pytestmark = [pytest.mark.device, pytest.mark.filterwarnings("error")]

X = np.random.default_rng(0).standard_normal((8, 8), np.float32)


@sk.kernel
def scaled(x, out, by: float):
    i = sk.lang.global_id(0)
    assert by != 7.0  # a secret remark
    out[i] = x[i] * by + sk.lang.num_groups(0)


def with_a_kernel(x, scale):
    out = sk.zeros(64)
    scaled((x @ x).reshape(-1), out, scale, threads=64)
    scaled(out, out, 2.0, threads=64)
    return out / 3


def with_control(x, scale):
    grown = sk.while_loop(lambda y: abs(y).sum() < 1000, lambda y: y * scale, x)
    return sk.cond(grown[0, 0] > 0, lambda: grown.T, lambda: -grown)


def with_a_write(x, scale):
    x[1:3] *= scale + 1
    return x.max(0), x[::-1], x.sum(1)


def with_a_large_sparse_matrix(x, scale):
    rows = sk.arange(8, dtype=sk.int32)
    matrix = sk.sparse.pack(x[0] * scale, [sk.arange(9, dtype=sk.int32), rows], (8, 1 << 30), "csr")
    return matrix.sum(axis=1)


FUNCTIONS = {
    "layer": lambda x, scale: sk.nn.softmax(x @ X * scale) / x,
    "work that a composite shares": lambda x, scale: (sk.nn.layer_norm(x), x.var(1), x.mean(1, keepdims=True)),
    "convolution": lambda x, scale: sk.nn.conv2d(x.reshape(1, 1, 8, 8), X[:3, :3].reshape(1, 1, 3, 3), padding=1),
    "attention": lambda x, scale: sk.nn.attention(x, x, x, is_causal=True),
    "sorting": lambda x, scale: (sk.cumsum(x, axis=1), sk.sort(x)),
    "solving": lambda x, scale: sk.linalg.solve(x, x[0] * scale),
    "sparse": with_a_large_sparse_matrix,
    "kernel": with_a_kernel,
    "control": with_control,
    "write": with_a_write,
}


def parts(result):
    return [np.asarray(part) for part in (result if isinstance(result, tuple) else [result])]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_loaded_program_is_compiled_for_the_device_from_its_graph(name, tmp_path):
    function = sk.jit(FUNCTIONS[name])
    program = function.compile(X, 1.0, target="vulkan1.1")
    program.save(tmp_path)
    assert "graph" in manifest_of(tmp_path)
    expected = parts(function(sk.asarray(X), 1.5))
    for copy in sk.load(tmp_path, recompile=False), sk.load(tmp_path), pickle.loads(pickle.dumps(program)):
        for found, wanted in zip(parts(copy(sk.asarray(X), 1.5)), expected, strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-6)
    (compiled,) = copy._on_device.values()
    assert compiled.target == sk.default_device().target
    launched = {step.kernel for step in compiled.plan.steps if step.is_hand_written}
    assert set(compiled.untrusted) == (launched if name == "kernel" else set())


def test_programs_run_the_modules_that_jit_runs(tmp_path):
    function, x = sk.jit(lambda x: x @ x / x), sk.ones((128, 128))
    function(x)
    modules = set(plans._modules.values())
    (program := function.compile(x)).save(tmp_path)
    for each in program, sk.load(tmp_path):
        assert each(x).tolist() == np.full((128, 128), 128).tolist()
        assert set(each._on_device[x.device].codes) <= modules
    assert sk.load(tmp_path, recompile=False)._on_device[x.device].codes == list(map(bytes, program.modules))


@pytest.mark.parametrize("strip", [False, True])
def test_the_graph_has_no_source_or_path_and_faults_keep_their_lines(strip, tmp_path):
    function = sk.jit(lambda x, at, scale: sk.take(with_a_kernel(x, scale), at))
    function.compile(X, np.int32([0]), 1.0, strip=strip).save(tmp_path)
    (text,) = (data.decode() for name, data in contents(tmp_path).items() if name.startswith("graph"))
    assert str(Path(__file__).parent) not in text and "7.0" not in text and "secret" not in text
    assert (Path(__file__).name in text) is not strip
    for at, scale, error in (64, 1.0, IndexError), (0, 7.0, sk.KernelError):
        texts = []
        for recompile in True, False:
            with pytest.raises(error) as fault:
                sk.load(tmp_path, recompile=recompile)(X, np.int32([at]), scale).tolist()
            texts.append(str(fault.value))
        assert texts[0] == texts[1]


def rewrite_graph(folder, old, new):
    entry = manifest_of(folder)["graph"]
    text = (folder / entry["file"]).read_bytes()
    assert old in text
    entry |= files.describe_file("graph", "ir", text := text.replace(old, new))
    (folder / entry["file"]).write_bytes(text)
    change(folder, "graph", entry)


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: rewrite_graph(folder, b'"subtract"', b'"add"'),
        lambda folder: rewrite_graph(folder, b"3.0:", b"4.0:"),
        lambda folder: rewrite_graph(folder, b"tensor.map", b"tensor.future"),
        lambda folder: rewrite_graph(folder, b"func", b"\xff"),
        lambda folder: change(folder, "graph.numbers", manifest_of(folder)["graph"]["numbers"][::-1]),
        lambda folder: change(folder, "graph.target", {"future": 1}),
        lambda folder: change(folder, "graph.options", None),
    ],
)
def test_a_graph_that_does_not_give_the_modules_is_not_used(damage, tmp_path):
    sk.jit(lambda x, a, b: x * a - b * x * 3).compile(X, 1.0, 1.0).save(tmp_path)
    sk.load(tmp_path)
    damage(tmp_path)
    with pytest.warns(RuntimeWarning, match="runs its saved modules") as seen:
        program = sk.load(tmp_path)
    assert seen[0].filename == __file__
    np.testing.assert_allclose(program(X, 2.0, 5.0), X * 2 - 5 * X * 3, rtol=1e-5)
    sk.load(tmp_path, recompile=False)


def test_a_graph_with_a_grid_that_no_launch_has_is_refused_at_once(tmp_path):
    sk.jit(with_a_kernel).compile(X, 1.0).save(tmp_path)
    rewrite_graph(tmp_path, b"groups = (1,", b"groups = (%d," % 2**50)
    with pytest.warns(RuntimeWarning, match="more groups"):
        sk.load(tmp_path)


def test_a_changed_graph_file_is_damage(tmp_path):
    sk.jit(lambda x: x + 2).compile(X).save(tmp_path)
    (path,) = tmp_path.glob("graph.*")
    path.write_text(path.read_text().replace("2.0", "3.0"))
    with pytest.raises(sk.InvalidModuleError, match=r"graph\.file .* has changed since it was saved"):
        sk.load(tmp_path)


@pytest.mark.parametrize(
    ("writes", "shape"),
    [("(0)", "4096"), ("()", "1048576, 1048577")],
    ids=["a write of more than the array holds", "more elements than an index counts"],
)
def test_a_graph_that_could_leave_its_buffers_is_not_used(writes, shape):
    graph = parse_function(f"""func f [writes = {writes}] (%x: tensor<float32, 4>) {{
      %y: tensor<float32, {shape}> = tensor.splat(1.0:float32) [shape = ({shape})]
      {"yield(%y)" * (writes != "()")}
    }}""")
    honest = sk.jit(lambda x: None).compile(X[0, :4])
    saved = honest._saved_graph._replace(text=str(graph).encode())
    with pytest.warns(RuntimeWarning, match="it writes another type|it has a tensor"):
        assert saved.compile(honest._compiled, [], sk.default_device().target) is honest._compiled
