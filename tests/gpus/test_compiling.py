"""A GPU's own compiler takes every kind of module, and keeps those of the GPU schedules in registers."""

import os
import re
import runpy
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse
from compiler.random_kernels import GROUPS, Case
from gpus.networks import ROOT, resnet18

import spvkit as sk
import spvkit.onnx
from spvkit.cli.main import main

GPU = os.environ["SPVKIT_SIMULATED"]
# By the names of RADV, NVK, Turnip and Honeykrisp. NVK's "Spills to reg" are moves from predicates, and stay on chip.
SPILLS = "Spilled VGPRs", "Spilled SGPRs", "Spills to memory", "STP Count", "Spills"
MATRIX_INSTRUCTIONS = {"rdna3": "v_wmma", "rdna4": "v_wmma", "ampere": "hmma"}


def assert_no_spills(pipelines):
    assert pipelines
    for name, (statistics, _) in pipelines:
        spills = {key: statistics[key] for key in SPILLS if key in statistics}
        assert spills and not any(spills.values()), f"{name}: {statistics}"


def run(function, shapes, dtype):
    function(*(sk.empty(shape, dtype=dtype) for shape in shapes))
    sk.synchronize()


def padded_conv(x, w):
    return sk.nn.relu(sk.nn.conv2d(x, w, padding=1, groups=x.shape[1] // w.shape[1]))


def strided_conv(x, w, b):
    return sk.nn.silu(sk.nn.conv2d(x, w, b, stride=2, padding=1))


def masked_attention(q, k, v):
    return sk.nn.attention(q, k, v, k[0, 0, :, 0] > q[0, 0, :, :1])


SQUARE, IMAGES = (4096, 4096), (16, 128, 56, 56)
TUNED = {
    "matmul": (sk.matmul, [SQUARE] * 2, "float32"),
    "small matmul": (sk.matmul, [(200, 300), (300, 100)], "float32"),
    "odd matmul with GELU": (lambda a, b: sk.nn.gelu(a.T @ b.T), [(3001, 4003), (2005, 3001)], "float32"),
    "split depth": (sk.matmul, [(64, 8192), (8192, 64)], "float32"),
    "float16 matmul": (sk.matmul, [SQUARE] * 2, "float16"),
    "bfloat16 matmul": (sk.matmul, [(2048, 1000), (1000, 4096)], "bfloat16"),
    "int8 matmul": (lambda a, b: a.astype(sk.int32) @ b.T.astype(sk.int32), [SQUARE] * 2, "int8"),
    "vector times matrix": (sk.matmul, [(4096,), (4096, 200)], "float16"),
    "matrix times vector": (sk.matmul, [SQUARE, (4096,)], "float16"),
    "convolution": (padded_conv, [IMAGES, (128, 128, 3, 3)], "float32"),
    "strided convolution": (strided_conv, [(32, 128, 57, 57), (256, 128, 3, 3), (256,)], "float32"),
    "float16 convolution": (padded_conv, [IMAGES, (128, 128, 3, 3)], "float16"),
    "depthwise convolution": (padded_conv, [IMAGES, (128, 1, 3, 3)], "float16"),
    "attention": (sk.nn.attention, [(2, 8, 1024, 64)] * 3, "float32"),
    "float16 attention": (sk.nn.attention, [(2, 8, 1024, 64)] * 3, "float16"),
    "causal attention": (lambda *qkv: sk.nn.attention(*qkv, is_causal=True), [(2, 8, 1024, 128)] * 3, "float16"),
    "masked attention": (masked_attention, [(2, 8, 1000, 80)] * 3, "float16"),
    "wide attention": (sk.nn.attention, [(1, 4, 1024, 256)] * 3, "float16"),
    "decoding attention": (sk.nn.attention, [(1, 32, 1, 128), *[(1, 32, 4096, 128)] * 2], "float16"),
    "softmax": (sk.nn.softmax, [SQUARE], "float32"),
    "layer norm": (sk.nn.layer_norm, [(4096, 768)], "float16"),
    "sums": (lambda x: (sk.sum(x), sk.sum(x, axis=0), sk.argmax(x, axis=1)), [SQUARE], "float32"),
    "elementwise": (lambda x, y: sk.sin(x) / sk.sqrt(y), [SQUARE] * 2, "float32"),
    "transpose": (lambda x: x.T + 1, [SQUARE], "float32"),
    "scan": (sk.cumsum, [(1 << 20,)], "float32"),
}
OTHERS = {
    "sort": (sk.sort, [(100_000,)], "float32"),
    "scatter": (lambda x: sk.bincount(x.astype(sk.int32) & 63, minlength=64), [(100_000,)], "uint8"),
    "fft": (sk.fft.fft2, [(256, 384)], "complex64"),
    "factorizations": (
        lambda a: (sk.linalg.cholesky(a), sk.linalg.solve(a, a), sk.linalg.qr(a)),
        [(96, 96)],
        "float32",
    ),
    "float64": (lambda a: sk.exp(a @ a) / a, [(128, 128)], "float64"),
    "int64": (lambda a: sk.sum(a // (a + 3), axis=1), [(128, 128)], "int64"),
    "float8": (lambda a: (a * a).astype(sk.int4), [(128, 128)], "float8_e4m3fn"),
    "random": (lambda a: a + sk.random.default_rng(0).standard_normal(a.shape), [(128, 128)], "float32"),
    "sparse": (
        lambda x: sk.sparse.from_scipy(scipy.sparse.eye_array(5000, dtype="f4").tocsr()) @ x,
        [(5000,)],
        "float32",
    ),
}


def test_the_target_knows_the_hardware():
    target = sk.default_device().target
    assert target.kind != "software" and target.vendor and target.driver and target.subgroup_size
    assert bool(target.matrix_block("float16")) == (GPU in MATRIX_INSTRUCTIONS)
    assert bool(target.compute_units) == (target.vendor in ("amd", "nvidia"))


@pytest.mark.parametrize("name", TUNED)
def test_a_gpu_schedule_spills_nothing(name, pipelines):
    function, *arguments = TUNED[name]
    run(sk.jit(function), *arguments)
    assert_no_spills(pipelines)


@pytest.mark.parametrize("name", ["matmul", "float16 matmul", "strided convolution", "causal attention", "softmax"])
def test_nor_does_it_with_sizes_as_push_constants(name, pipelines):
    run(*TUNED[name])
    assert_no_spills(pipelines)


def test_resnet18_spills_nothing(pipelines):
    spvkit.onnx.load(resnet18())(np.zeros((1, 3, 224, 224), np.float32))
    assert_no_spills(pipelines)


@pytest.mark.parametrize("family", ["software", "plain"])
@pytest.mark.parametrize("name", ["small matmul", "depthwise convolution", "softmax", "sums", "transpose"])
def test_the_other_families_compile(name, family):
    function, shapes, dtype = TUNED[name]
    program = sk.jit(function, schedule=family).compile(*(sk.ArraySpec(shape, dtype) for shape in shapes))
    assert all(module.statistics() for module in program.modules)


@pytest.mark.parametrize("name", OTHERS)
def test_library_kernels_compile(name, pipelines):
    run(*OTHERS[name])
    assert pipelines


@pytest.mark.parametrize("seed", range(2000, 2020))
def test_generated_kernels_compile(seed, pipelines):
    case = Case(seed, barriers=seed % 4 == 0)
    case.kernel(**case.arguments(), groups=GROUPS)
    assert pipelines


# Dask's workers are new processes, which would not have the simulated device.
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("example", sorted({path.name for path in ROOT.glob("examples/*.py")} - {"dask_cluster.py"}))
def test_an_example_compiles(example, pipelines, monkeypatch, tmp_path):
    """Nothing executes, so its checks are left out."""
    for check in ("assert_allclose", "assert_array_equal", "assert_array_less", "assert_equal"):
        monkeypatch.setattr(np.testing, check, lambda *arguments, **options: None)
    monkeypatch.setattr(subprocess, "run", lambda *arguments, **options: None)
    monkeypatch.setattr(sys, "argv", [example])
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    runpy.run_path(str(ROOT / "examples" / example), run_name="__main__")
    assert pipelines
    if example == "digits.py":
        assert_no_spills(pipelines)


def machine_code(function, *specs):
    return sk.jit(function).compile(*specs).modules[0].kernel().inspect().machine_code


def test_matmul_uses_the_matrix_units_and_orders_only_shared_memory():
    code = machine_code(sk.matmul, *[sk.ArraySpec(SQUARE, sk.float16)] * 2)
    assert MATRIX_INSTRUCTIONS.get(GPU, "") in code
    assert not re.search(r"membar\S*gpu|buffer_gl1_inv|buffer_wbinvl1", code)


def test_rows_are_reduced_by_subgroups():
    program = sk.jit(sk.nn.softmax).compile(sk.ArraySpec((512, 512), sk.float32))
    assert "GroupNonUniformArithmetic" in program.modules[0].reflect().capabilities


def test_dump_shows_the_drivers_figures_and_code(tmp_path, capsys):
    module = sk.jit(lambda x: x * x).compile(sk.ArraySpec((64,), sk.float32)).modules[0]
    module.save(path := tmp_path / "square.spv")
    assert main(["dump", "--stats", str(path)]) == 0
    figures = capsys.readouterr().out
    assert sk.default_device().name in figures and all(name in figures for name in module.statistics())
    assert main(["dump", "--isa", str(path)]) == 0
    assert ("no machine code" if GPU == "m1" else "mul") in capsys.readouterr().out.removeprefix(figures)


@pytest.mark.skipif(GPU != "renoir", reason="the other integrated GPUs have one heap")
def test_an_integrated_gpu_uses_all_its_heaps():
    # More than the first heap holds, in a size that the other tests reuse.
    arrays = [sk.empty(SQUARE) for _ in range(24)]
    assert len({array.storage.allocation.block.heap for array in arrays}) == 2
