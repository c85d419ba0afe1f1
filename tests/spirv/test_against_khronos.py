"""Our shaders and real modules, held to the Khronos tools."""

import os
from pathlib import Path

import pytest
from spirv.corpus import modules_in
from spirv.oracles import CHECKS, against_as, against_cross, against_dis, against_val
from spirv.samples import SHADER_NAMES, compute

# Where Debian's packages are installed, or were unpacked with `dpkg -x`.
ROOT = Path(os.environ.get("SPVKIT_TEST_PACKAGES", "/"))
# Debian's spirv-cross is older than these extensions, or does not read OpenCL.
BEYOND_CROSS = ("opencl_spaces.spvasm", "tiles.spvasm", "work_graph.spvasm")


@pytest.mark.parametrize("check", [against_dis, against_as, against_val])
@pytest.mark.parametrize("name", SHADER_NAMES)
def test_our_shaders(shader, name, check):
    assert list(check(shader(name))) == []


@pytest.mark.parametrize("name", [name for name in SHADER_NAMES if name not in BEYOND_CROSS])
def test_our_shaders_reflect_as_spirv_cross_says(shader, needs, name):
    needs("spirv-cross")
    assert list(against_cross(shader(name))) == []


@pytest.mark.parametrize("check", [against_dis, against_as])
@pytest.mark.parametrize("debug", ["-g", "-gVS"])
def test_debug_information(shader, debug, check):
    assert list(check(shader("layouts.comp", debug))) == []


def test_an_invalid_module():
    assert list(against_val(compute(body="%sum = OpIAdd %float %zero %zero"))) == []


def test_piglit(needs, unavailable):
    needs("spirv-cross")
    patterns = [f"usr/lib/*/piglit/tests/spec/{name}" for name in ("arb_gl_spirv", "ext_external_objects")]
    modules = [module for pattern in patterns for folder in ROOT.glob(pattern) for module in modules_in(folder)]
    if not modules:
        unavailable(f"Debian's piglit is not under {ROOT}; SPVKIT_TEST_PACKAGES says where it is unpacked")
    assert len(modules) >= 100
    assert [(name, found) for name, data in modules for check in CHECKS.values() for found in check(data)] == []


def test_libclc(unavailable):
    path = ROOT / "usr/lib/clc/spirv64-mesa3d-.spv"
    if not path.exists():
        unavailable(f"Debian's libclc-15 is not under {ROOT}; SPVKIT_TEST_PACKAGES says where it is unpacked")
    assert [found for check in (against_dis, against_as, against_val) for found in check(path.read_bytes())] == []
