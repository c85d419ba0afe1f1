"""Each script here is written for NumPy or SciPy, and gives the same with only its imports changed.

What is compared is every global array or number whose name has no leading underscore. The tolerance is a share of the
largest magnitude in each: 1e-4, or the script's own `TOLERANCE`.
"""

import re
from pathlib import Path

import numpy as np
import pytest

import spvkit as sk

SCRIPTS = sorted(path for path in Path(__file__).parent.glob("*.py") if not path.name.startswith("test_"))
IMPORTS = re.compile(r"^(import|from) (numpy|scipy)\b", re.MULTILINE)


def run(source, path):
    names = {"__name__": "__main__"}
    exec(compile(source, str(path), "exec"), names)
    return names


@pytest.mark.device
@pytest.mark.parametrize("path", SCRIPTS, ids=lambda path: path.stem)
def test_a_script_runs_with_only_its_imports_changed(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = path.read_text(encoding="utf-8")
    expected, actual = run(source, path), run(IMPORTS.sub(r"\1 spvkit", source), path)
    results = [
        name for name, x in expected.items() if name[0] != "_" and isinstance(x, np.ndarray | np.generic | float)
    ]
    assert any(isinstance(actual[name], sk.Array) for name in results)
    for name in results:
        wanted, found = np.asarray(expected[name]), np.asarray(actual[name])
        assert (found.shape, found.dtype.kind) == (wanted.shape, wanted.dtype.kind), name
        if wanted.dtype.kind in "fc":
            scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
            np.testing.assert_allclose(found, wanted, 0, expected.get("TOLERANCE", 1e-4) * scale, err_msg=name)
        else:
            np.testing.assert_array_equal(found, wanted, err_msg=name)
