import importlib.util

import pytest
from mlir_oracle import OPT, RUNNER, opt

from spvkit import mlir


@pytest.fixture(autouse=True)
def needs_mlir(unavailable):
    if not (OPT and RUNNER and importlib.util.find_spec("xdsl")):
        unavailable("needs xdsl, and mlir-opt-22 and mlir-runner-22 from mlir-22-tools")


@pytest.fixture
def load(tmp_path):
    """Loads text, which mlir-opt must accept unless the test says that it is invalid."""

    def load(text, function=None, is_valid=True):
        if is_valid:
            opt(text)
        (path := tmp_path / "f.mlir").write_text(text)
        return mlir.load(path, function)

    return load
