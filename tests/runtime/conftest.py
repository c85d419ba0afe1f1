import os
import subprocess
import sys
import textwrap

import pytest


@pytest.fixture
def start_script(tmp_path):
    """Starts code from a file, as kernels need, in a new process that ends with the test."""
    started = []

    def start(code, *arguments, **variables):
        path = tmp_path / f"script{len(started)}.py"
        path.write_text(
            "import numpy as np\nimport spvkit as sk\nfrom spvkit import lang as sl\n" + textwrap.dedent(code)
        )
        command = [sys.executable, path, *map(str, arguments)]
        pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
        started.append(subprocess.Popen(command, env=os.environ | variables, text=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture
def run_script(start_script):
    """Gives the status, the output and the errors."""

    def run(code, *arguments, **variables):
        process = start_script(code, *arguments, **variables)
        output, errors = process.communicate(timeout=120)
        return process.returncode, output, errors

    return run
