"""The shader examples, as an engine would take them."""

import runpy
import shutil
import subprocess
from pathlib import Path

import pytest

import spvkit as sk
from spvkit.cli.main import main

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


@pytest.mark.parametrize("example", ["bloom.py", "particles.py", "path_tracer.py"])
def test_the_exported_modules_cross_compile(example, tmp_path, unavailable):
    for program in ("spirv-cross", "glslangValidator"):
        if not shutil.which(program):
            unavailable(f"{program} is not installed")
    kernels = [value for value in runpy.run_path(EXAMPLES / example).values() if isinstance(value, sk.Kernel)]
    assert kernels
    for kernel in kernels:
        kernel.compile(target="roadmap2022").save(module := tmp_path / "m.spv")
        for language, word in (("glsl", "local_size_x"), ("hlsl", "numthreads"), ("msl", "kernel void")):
            # glslang reads no later HLSL.
            options = ["--std", "6.0"] * (language == "hlsl")
            assert main(["cross", str(module), "--to", language, *options, "-o", str(tmp_path / language)]) == 0
            assert word in (tmp_path / language).read_text()
        # Nothing here compiles MSL.
        for arguments in (["glsl"], ["-D", "-e", "main", "hlsl"]):
            subprocess.run(["glslangValidator", "--quiet", "-V", "-S", "comp", *arguments], cwd=tmp_path, check=True)
