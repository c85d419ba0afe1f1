import pytest

import spvkit as sk
from spvkit.ir.parser import parse_function

TYPES = [
    "int8",
    "vector<int8, 4>",
    "matrix<int8, 16, 32, a>",
    "shared<int8, 64>",
    "buffer<int8>",
    "atomic<int8>",
    "pointer<buffer, atomic<int8>>",
    "pointer<local, matrix<int8, 8, 8, accumulator>>",
    "pointer<shared, shared<int8, 3>>",
    "tensor<int8, 2, 3>",
]


def parsed(text):
    return parse_function(f"func f (%x: {text}) {{ }}").body.arguments[0].type


@pytest.mark.parametrize("text", TYPES)
def test_every_type_gives_its_element_and_reads_back(text):
    type = parsed(text)
    assert type.element is sk.int8
    assert str(type) == text
    assert parsed(text) is type


@pytest.mark.parametrize(
    "text", ["matrix<int8, 8, 8>", "matrix<int8, 8, 8, c>", "pointer<int8>", "pointer<local, pointer<local, int8>>"]
)
def test_a_malformed_type_is_refused(text):
    with pytest.raises(sk.CompileError, match="expected"):
        parsed(text)
