"""What becomes one kernel. Compiling for a named target needs no device."""

import os
import subprocess
import sys

import pytest

import spvkit as sk
from spvkit.base.target import named_target
from spvkit.ir.parser import parse_function
from spvkit.ir.printer import print_function

ROOMY = named_target("vulkan1.1")._replace(max_storage_buffers=16)
MATRIX, ROW = sk.ArraySpec((96, 96), sk.float32), sk.ArraySpec(96, sk.float32)


def layer_norm(x, w, b):
    centred = x - x.mean(axis=-1, keepdims=True)
    return centred * sk.rsqrt((centred * centred).mean(axis=-1, keepdims=True) + 1e-5) * w + b


def dispatches(program):
    return int(str(program).split(": ")[1].split()[0])


@pytest.mark.parametrize(
    ("function", "kernels"),
    [
        (lambda x, w, b: x.T[::2].reshape(4, 12, 96), 0),
        (lambda x, w, b: sk.nn.gelu(x * w + b, approximate="tanh"), 1),
        (lambda x, w, b: (sk.exp(x).T + w)[1:].reshape(-1) * 2, 1),
        (lambda x, w, b: sk.sqrt(sk.sum((x - w) ** 2, axis=0)) + b, 1),
        (lambda x, w, b: sk.nn.softmax(x + b), 1),
        (layer_norm, 1),
        (lambda x, w, b: sk.argmax(x, axis=1), 1),
        (lambda x, w, b: sk.tanh(x @ w + b) + x, 1),
        (lambda x, w, b: (x * 2 + 1) @ sk.exp(w).T, 1),
        (lambda x, w, b: sk.nn.relu(x @ b + b), 1),
        (lambda x, w, b: sk.sum(x * w), 2),
        (lambda x, w, b: sk.nn.softmax(sk.tanh(x @ w + b)), 2),
        (lambda x, w, b: sk.nn.relu(x @ w + b) @ w + b, 2),
        (lambda x, w, b: sk.nn.rms_norm(x + x @ w, weight=b), 2),
    ],
)
@pytest.mark.parametrize("schedule", ["software", "gpu"])
def test_kernel_counts(function, kernels, schedule):
    program = sk.jit(function, schedule=schedule).compile(MATRIX, MATRIX, ROW, target=ROOMY)
    assert dispatches(program) == len(program.modules) == kernels


def test_fusion_stops_at_the_targets_bindings():
    program = sk.jit(lambda *terms: sum(terms)).compile(*[ROW] * 9, target="vulkan1.1")
    assert dispatches(program) == 4
    for module in program.modules:
        assert len({variable.binding for variable in module.reflect().variables} - {None}) <= 4


def test_long_chains_compile_and_their_temporaries_share_memory():
    def smooth(x):
        for _ in range(300):
            x = x + sk.flip(x) @ x * 1e-3
        return x

    program = sk.jit(smooth, schedule="plain").compile(MATRIX, target=ROOMY)
    assert f"300 dispatches, {2 * 96 * 96 * 4:,} bytes of temporaries" in str(program)
    assert len(program.modules) <= 3


def test_a_chain_of_stencils_is_not_recomputed_without_bound():
    def diffuse(x):
        for _ in range(30):
            x = x[1:] + x[:-1]
        return x

    assert dispatches(sk.jit(diffuse).compile(ROW, target=ROOMY)) == 15


def test_an_update_in_place_is_one_kernel():
    def bump(x, b):
        x[::2] += b

    assert dispatches(sk.jit(bump).compile(MATRIX, ROW, target=ROOMY)) == 1


@pytest.mark.parametrize(("schedule", "uses_shared_memory"), [("gpu", True), ("software", False)])
@pytest.mark.parametrize("target", ["vulkan1.1", "vulkan1.2", "vulkan1.3"])
def test_storage_classes_of_matmul(schedule, uses_shared_memory, target):
    scaled = sk.jit(lambda x, w, scale: x @ w * scale, schedule=schedule)
    (module,) = scaled.compile(MATRIX, MATRIX, 2.0, target=target).modules
    module.validate(target)
    variables = module.reflect().variables
    assert {v.name: v.writable for v in variables if v.storage_class == "StorageBuffer"} == {
        "x": False,
        "w": False,
        "out": True,
    }
    assert [m.name for v in variables if v.storage_class == "PushConstant" for m in v.members] == ["scale"]
    assert any(v.storage_class == "Workgroup" for v in variables) == uses_shared_memory


def test_the_plan_names_the_source_lines():
    def two_lines(x):
        y = x @ x
        return y + 1

    first = two_lines.__code__.co_firstlineno
    text = str(sk.jit(two_lines).compile(MATRIX, target="vulkan1.1"))
    assert f"from test_fusion.py:{first + 1}, test_fusion.py:{first + 2}" in text
    assert f"{2 * 96**3 + 96**2:,} operations, {2 * 96 * 96 * 4:,} bytes" in text


def test_tensor_ir_parses_back():
    text = print_function(sk.jit(lambda x, w, b: layer_norm(x @ w, w, b)).lower(MATRIX, MATRIX, ROW), locations=True)
    assert print_function(parse_function(text), locations=True) == text


def test_modules_are_reproducible_and_need_no_driver(tmp_path):
    code = """if True:
        import hashlib, sys, spvkit as sk
        spec = sk.ArraySpec((50, 50), "float32")
        f = sk.jit(lambda x, w, s: sk.nn.softmax((x * s) @ w + x.T) + x.std(axis=0) - w.max())
        print([hashlib.sha256(bytes(m)).hexdigest() for m in f.compile(spec, spec, 1.0, target="vulkan1.2").modules])
    """
    outputs = set()
    for seed in "123":
        environment = {"PYTHONHASHSEED": seed, "SPVKIT_CACHE_DIR": str(tmp_path / seed), "VK_DRIVER_FILES": "none"}
        outputs.add(subprocess.check_output([sys.executable, "-c", code], env=os.environ | environment))
    assert len(outputs) == 1
