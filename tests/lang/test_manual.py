import importlib.util
import re
from pathlib import Path

import pytest

from spvkit import lang as sl

DOCS = Path(__file__).parents[2] / "docs"


def test_the_reference_lists_exactly_the_builtins():
    listed = re.findall(r"`sl\.(\w+)", (DOCS / "builtins.md").read_text(encoding="utf-8"))
    assert set(listed) == set(sl.__all__)


@pytest.mark.device
def test_the_examples_run(tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / "kernels.md").read_text(encoding="utf-8"), re.DOTALL)
    assert blocks
    assert all("\nassert " in block for block in blocks)
    path = tmp_path / "examples.py"
    path.write_text("\n".join(blocks), encoding="utf-8")
    spec = importlib.util.spec_from_file_location("examples", path)
    spec.loader.exec_module(importlib.util.module_from_spec(spec))
