"""Systems that have no SPIRV-Tools, and Metal."""

import shutil
import subprocess

import numpy as np
import pytest
from kernels.math_reference import samples, ulp_errors

import spvkit as sk
from spvkit.base.target import Target
from spvkit.spirv import installation, library, tools
from spvkit.spirv.rewrite import for_metal

NO_TOOLS = """
from spvkit.spirv import library
library.tools_library = lambda: "no-such-library"
"""


@pytest.mark.device
def test_kernels_run_without_spirv_tools_and_what_needs_them_says_so(run_script, tmp_path):
    code = """
@sk.kernel
def double(x: sl.Buffer[sk.float32], y: sl.Buffer[sk.float32]):
    y[sl.global_id(0)] = 2 * x[sl.global_id(0)]

x = sk.ones(64)
double(x, x, groups=1)
print(float(sk.sum(x @ sk.ones((64, 2)))))
double.compile().save(path := sys.argv[1])
for command in (["dump", path], ["doctor"], ["validate", path]):
    print(command[0], main(command))
try:
    sk.Module.load(path).kernel()
except sk.Error as error:
    print(error)
"""
    imports = "import sys\nfrom spvkit.cli.main import main\n"
    status, output, errors = run_script(imports + NO_TOOLS + code, tmp_path / "m.spv", SPVKIT_CACHE_DIR=str(tmp_path))
    assert status == 0, errors
    assert output.startswith("256.0\n") and all(line in output for line in ("dump 0", "doctor 0", "validate 1"))
    assert output.count(installation.GET_TOOLS) == 2 and installation.GET_TOOLS in errors


def test_the_systems_library_is_found_beside_its_programs(monkeypatch, tmp_path):
    for name in ("bin/spirv-val", installation._LIBRARY):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch(0o755)
    monkeypatch.setattr("sys.path", [])
    monkeypatch.delenv("VULKAN_SDK", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    assert installation.tools_library() == str(tmp_path / installation._LIBRARY)
    monkeypatch.setenv("PATH", "")
    assert "/" not in installation.tools_library()


@pytest.mark.parametrize(("version", "is_used"), [("v2023.1", False), ("v2025.5", True), ("v2026.1.rc1", True)])
def test_an_old_validator_does_not_judge_spvkits_own_modules(monkeypatch, version, is_used):
    monkeypatch.setattr(library, "version", lambda: version)
    assert tools.can_validate.__wrapped__() == is_used


MOLTENVK = Target(
    "Apple M2",
    (1, 3),
    "integrated",
    vendor="apple",
    driver="moltenvk",
    features=(
        *("shaderFloatControls2", "shaderInt64", "shaderInt16", "storageBuffer16BitAccess"),
        *("shaderRoundingModeRTEFloat32", "shaderSignedZeroInfNanPreserveFloat32"),
    ),
    subgroup_size=32,
    subgroup_operations=("basic", "arithmetic", "ballot", "shuffle"),
    max_workgroup_size=(1024,) * 3,
    max_workgroup_invocations=1024,
    max_shared_bytes=32 << 10,
    max_storage_buffers=31,
)
FOR_METAL = {
    "softmax": (sk.nn.softmax, [(64, 2000)], "float32"),
    "layer": (lambda x, w: sk.nn.gelu(x @ w), [(512, 512)] * 2, "float16"),
    "attention": (sk.nn.attention, [(2, 4, 512, 64)] * 3, "float16"),
    "functions": (lambda x: sk.sin(x) ** sk.log(x) // x, [(100,)], "float32"),
    "float64": (lambda x: x * x / 3, [(100,)], "float64"),
    "sums": (lambda x: sk.cumsum(sk.sum(x, axis=0)), [(300, 300)], "float32"),
}


@pytest.mark.parametrize("name", FOR_METAL)
def test_metal_gets_no_call_that_it_cannot_inline(unavailable, name):
    if not shutil.which("spirv-cross"):
        unavailable("spirv-cross is not installed")
    function, shapes, dtype = FOR_METAL[name]
    for module in sk.jit(function).compile(*(sk.ArraySpec(shape, dtype) for shape in shapes), target=MOLTENVK).modules:
        tools.validate(code := for_metal(bytes(module)), "vulkan1.3")
        command = ["spirv-cross", "-", "--msl", "--msl-version", "30000"]
        source = subprocess.run(command, input=code, capture_output=True, check=True).stdout.decode()
        assert "kernel void" in source and "optnone" not in source


def test_a_module_that_metal_would_compile_with_fast_math_keeps_its_marks():
    (module,) = sk.jit(sk.exp).compile(sk.ArraySpec((4,), sk.float32), target="vulkan1.1").modules
    assert "NoContraction" in module.disassemble() and for_metal(bytes(module)) == bytes(module)


@pytest.mark.device
def test_the_module_for_metal_means_the_same(open_device, monkeypatch):
    target = sk.default_device().target
    if target.driver != "swiftshader":
        pytest.skip("of the drivers, only SwiftShader leaves an Fma alone, as Metal does")
    rewritten = []
    monkeypatch.setattr("spvkit.runtime.executable.for_metal", lambda code: rewritten.append(code) or for_metal(code))
    device = open_device(target=target._replace(driver="moltenvk", features=(*target.features, "shaderFloatControls2")))
    arrays = samples("pow", 5000)
    found = np.asarray(sk.pow(*(sk.asarray(array, device=device) for array in arrays)))
    assert rewritten and ulp_errors("pow", arrays, found).max() <= 1
