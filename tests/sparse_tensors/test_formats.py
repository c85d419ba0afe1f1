"""Formats, and their place in the IR. None of it needs a device."""

import pytest
from sparse_tensors.matrices import C, D, S

import spvkit as sk
from spvkit.compiler.simplify import simplify
from spvkit.ir.parser import parse_function
from spvkit.sparse import Format, pack, unpack
from spvkit.tensor.formats import as_format


@pytest.mark.parametrize(
    ("name", "shape", "text"),
    [
        ("csr", (4, 6), "d0: dense, d1: compressed"),
        ("csc", (4, 6), "d1: dense, d0: compressed"),
        ("coo", (4, 6, 2), "d0: compressed, d1: singleton, d2: singleton"),
        ("dcsr", (4, 6), "d0: compressed, d1: compressed"),
        ("bsr", (4, 5), "d0 // 2: dense, d1 // 1: compressed, d0 % 2: dense, d1 % 1: dense"),
        ("csf", (4, 6, 2), "d0: compressed, d1: compressed, d2: compressed"),
    ],
)
def test_a_name_stands_for_a_list_of_levels(name, shape, text):
    format = as_format(name, shape)
    assert (format.text, format.name) == (text, name) and format == name != format.permuted([1, 0, 2][: len(shape)])
    assert format in {name} and format not in {"ell", format.permuted([1, 0, 2][: len(shape)])}


@pytest.mark.parametrize(
    ("make", "text"),
    [
        (lambda: Format([]), "1 to 16 levels"),
        (lambda: Format("dense"), "a list such as"),
        (lambda: Format([D, "sparse"]), "level 1 is 'sparse'"),
        (lambda: Format([D, S]), "must follow a compressed level"),
        (lambda: Format([D, C], order=[0, 2]), "naming every axis"),
        (lambda: Format([D, C], blocks=[2, 1]), "must name it twice"),
        (lambda: Format([D, C, D], order=[0, 1, 0], blocks=[0, 1]), "at least 1"),
        (lambda: as_format("ell", (2, 2)), "the names are csr"),
        (lambda: as_format("csr", (2, 2, 2)), "has 2 axes"),
        (lambda: as_format("csr", (2, 2**31)), "lengths from 0 to"),
        (lambda: as_format("bsr", (4, 4), (3, 2)), "not a whole number of blocks"),
        (lambda: as_format("csr", (4, 4), (2, 2)), "does not have blocks"),
    ],
)
def test_a_bad_format_is_refused(make, text):
    with pytest.raises(sk.Error, match=text):
        make()


def test_the_ir_has_the_format_and_folds_unpack_of_pack():
    @sk.jit
    def doubled(values, positions, coordinates):
        return unpack(2 * pack(values, [positions, coordinates], (3, 4), "csc"))

    function = doubled.lower(sk.ArraySpec(6, sk.float32), sk.ArraySpec(5, sk.int32), sk.ArraySpec(6, sk.int32))
    text = str(function)
    assert 'tensor<float32, 3, 4, "d1: dense, d0: compressed"> = sparse.pack(%' in text
    assert "sparse.unpack" in text and str(parse_function(text)) == text
    assert "sparse." not in str(simplify(function))


@pytest.mark.parametrize(
    ("op", "text"),
    [
        (
            'sparse.pack(%v, %p) [blocks = (1, 1), levels = "dense compressed", order = (0, 1), shape = (3, 4)]',
            "2 level",
        ),
        ('sparse.pack(%v, %p) [blocks = (1), levels = "singleton", order = (0), shape = (3)]', "bad format"),
        ("sparse.unpack(%v) [length = 6, part = 0]", "needs a sparse tensor"),
        ("tensor.view(%s) [offset = 0, shape = (6), strides = (1)]", "needs a dense tensor"),
    ],
)
def test_ill_formed_sparse_ir_is_refused(op, text):
    head = 'func f (%v: tensor<float32, 6>, %p: tensor<int32, 4>, %s: tensor<float32, 6, "d0: compressed">)'
    with pytest.raises(sk.CompileError, match=text):
        parse_function(f"{head} {{ %r: tensor<float32, 6> = {op} }}")
