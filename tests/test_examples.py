"""Every example runs as a user would run it. Each compares its own result with NumPy's."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.device
EXAMPLES = Path(__file__).resolve().parents[1] / "examples"


def run(example, folder, *arguments):
    environment = os.environ | {"TMPDIR": str(folder)}
    command = [sys.executable, EXAMPLES / example, *arguments]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("example", sorted(path.name for path in EXAMPLES.glob("*.py")))
def test_an_example_checks_and_times_itself(example, tmp_path):
    done = run(example, tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert "matches NumPy" in done.stdout and re.search(r"\d ms", done.stdout)


def test_the_picture_goes_where_the_user_says(tmp_path):
    assert run("mandelbrot.py", tmp_path, "set.png").returncode == 0
    assert [path.read_bytes()[:4] for path in tmp_path.rglob("*.png")] == [b"\x89PNG"]
    assert (tmp_path / "set.png").exists()
