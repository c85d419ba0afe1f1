"""Programs give the numbers that MLIR's own runner gives, and mean the same in custom and in generic syntax."""

import functools
import re

import pytest
from mlir_oracle import PROGRAMS, arguments_for, assert_same, on_cpu, on_device, opt, signatures

from spvkit import mlir
from spvkit.mlir.reading import symbols

FILES = sorted(PROGRAMS.glob("*.mlir"))
CASES = [(path, name) for path in FILES for name in re.findall(r"func.func @(\w+)", path.read_text())]


@functools.cache
def reference(path):
    calls = {name: arguments_for(inputs) for name, (inputs, _) in signatures(path.read_text()).items()}
    return calls, on_cpu(path.read_text(), calls)


@pytest.mark.device
@pytest.mark.parametrize(("path", "name"), CASES, ids=[f"{path.stem}-{name}" for path, name in CASES])
def test_numbers_are_those_of_the_cpu(path, name):
    calls, expected = reference(path)
    assert_same(on_device(mlir.load(path, name), calls[name]), expected[name])


def code_of(function, arguments):
    """Its IR and that of its kernels, without the names that come from the text."""
    lowered = function.lower(*arguments)
    kernels = [op.attributes["kernel"].function for op in lowered.body.walk() if "kernel" in op.attributes]
    return re.sub(r"%[\w#]+", "%", "\n".join(map(str, (lowered, *kernels))))


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_every_syntax_gives_the_same_code(path, tmp_path, monkeypatch):
    monkeypatch.setattr("spvkit.mlir.reading.symbols._parsed", functools.cache(symbols._parsed))
    (printed := tmp_path / "printed.mlir").write_text(opt(path.read_text(), "--mlir-print-debuginfo"))
    (generic := tmp_path / "generic.mlir").write_text(opt(path.read_text(), "--mlir-print-op-generic"))
    for name, (inputs, _) in signatures(path.read_text()).items():
        codes = [code_of(mlir.load(own, name), arguments_for(inputs)) for own in (path, printed, generic)]
        assert codes[1:] == [codes[0]] * 2, name
