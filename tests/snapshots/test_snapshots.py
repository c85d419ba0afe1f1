"""Whole messages and modules. `SPVKIT_UPDATE_SNAPSHOTS=1` rewrites the files; read their diff."""

import inspect
import os
import subprocess
import sys
from pathlib import Path

import pytest
from snapshots import faulty_kernels, sample_kernels

import spvkit as sk

HERE = Path(__file__).parent


def assert_snapshot(name, text):
    if os.environ.get("SPVKIT_UPDATE_SNAPSHOTS"):
        (HERE / name).write_text(text, encoding="utf-8")
    assert text == (HERE / name).read_text(encoding="utf-8")


def test_errors():
    messages = []
    for name, function in vars(faulty_kernels).items():
        if inspect.isfunction(function) and function.__annotations__:
            with pytest.raises(sk.CompileError) as caught:
                sk.kernel(function).compile(target="vulkan1.1")
            messages.append(f"== {name}\n{caught.value}\n".replace(f"{HERE}{os.sep}", ""))
    assert_snapshot("errors.txt", "\n".join(messages))


@pytest.mark.parametrize("name", ["block_sums", "find"])
def test_modules(name):
    assert_snapshot(f"{name}.spvasm", getattr(sample_kernels, name).compile(target="vulkan1.1").disassemble())


BUILD = """
import hashlib, sys
sys.path.insert(0, sys.argv[1])
import numpy as np
from lang import test_cooperative, test_python_meaning, test_structs, support
from snapshots import sample_kernels
x, p = np.zeros(1, np.int32), np.zeros(1, test_structs.LAYOUTS["packed"])
launches = [(sample_kernels.block_sums,), (sample_kernels.find,), (test_structs.step, p, p)]
launches += [(test_cooperative.matmul(32, (8, 8), 8, "float16"), *[np.zeros((1, 1), np.float32)] * 3)]
launches += [(support.each, case, x, x) for case in test_python_meaning.CASES.values()]
order = list(enumerate(launches))[:: int(sys.argv[2])]
for n, (kernel, *arguments) in order:
    for target in ["vulkan1.1", "vulkan1.2", "vulkan1.3"][: 3 if n < 3 else 1]:
        print(n, target, hashlib.sha256(bytes(kernel.compile(*arguments, target=target))).hexdigest())
"""


def test_modules_are_the_same_in_every_process(tmp_path):
    def build(seed, order):
        environment = os.environ | {"PYTHONHASHSEED": seed, "SPVKIT_CACHE_DIR": str(tmp_path / seed)}
        command = [sys.executable, "-c", BUILD, str(HERE.parent), order]
        return sorted(subprocess.run(command, env=environment, capture_output=True, check=True).stdout.splitlines())

    first = build("1", "1")
    assert len(first) > 30
    assert first == build("2", "-1")
