import runpy

import numpy as np
import pytest
from gpus.networks import ROOT


@pytest.mark.parametrize("example", ["bloom", "particles", "path_tracer"])
def test_an_example_is_about_as_short_as_its_glsl(example, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools/bench")
    counts = runpy.run_path(ROOT / "tools/bench/shaders.py")["counts"](example)
    ours, theirs = np.sum(list(counts.values()), axis=0)
    assert ours <= 1.1 * theirs, counts
