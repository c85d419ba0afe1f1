"""einsum, tensordot, vecdot, dot and outer against NumPy."""

import numpy as np
import pytest
from tensor_checks import check, sample

import spvkit as sk

pytestmark = pytest.mark.device


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("ij,jk", [(3, 4), (4, 5)]),
        ("aB", [(3, 4)]),
        ("ii", [(4, 4)]),
        ("...iji -> j...i", [(2, 3, 4, 3)]),
        ("...ij,...jk->...ki", [(2, 1, 3, 4), (5, 4, 2)]),
        ("bi,bi->b", [(3, 4), (3, 4)]),
        ("ij,ij->j", [(3, 1), (1, 4)]),
        ("ij,jk->ik", [(3, 1), (4, 2)]),
        ("i,,j->ji", [(3,), (), (4,)]),
        ("ia,ib,ic,cd->ab", [(3, 2), (3, 4), (3, 5), (5, 2)]),
        ("ij,jk->ik", [(2, 0), (0, 3)]),
        ("iij,k->ik", [(0, 0, 2), (1,)]),
    ],
)
def test_einsum(subscripts, shapes):
    arrays = [np.asarray(sample(shape, seed=seed)) for seed, shape in enumerate(shapes)]
    check(lambda xp, *operands: xp.einsum(subscripts, *operands), *arrays)


def test_einsum_takes_lists_of_numbers():
    check(lambda xp, a, b: xp.einsum(a, [..., 30, 1], b, [1], [30, ...]), sample((2, 3, 4)), sample(4))
    check(lambda xp, a: xp.einsum(a, [30, 1]), sample((3, 4)))


@pytest.mark.parametrize("dtype", ["bool", "int8", "complex64"])
def test_products_keep_the_type_and_wrap(dtype):
    a = (sample((2, 3), "int32") * (20 + 3j if dtype == "complex64" else 20)).astype(dtype)
    for product in (lambda xp: xp.einsum("ij,ij->i", a, a), lambda xp: xp.vecdot(a, a[0])):
        np.testing.assert_array_equal(np.asarray(product(sk)), product(np), strict=True)


def test_einsum_avoids_a_product_too_large_to_hold():
    tall = sk.ArraySpec((100_000, 2), sk.float32)
    chain = sk.jit(lambda a, b, c: sk.einsum("ia,ja,jb->ib", a, b, c))
    assert "100000, 100000" not in str(chain.compile(tall, tall, tall, target="vulkan1.1"))


@pytest.mark.parametrize(
    ("subscripts", "cause"),
    [
        ("ij", "for 1 operands"),
        ("i,jk", "rank 2"),
        ("ijk...,jk", "rank 2"),
        ("i1,jk", "letters"),
        ("ij,jk->i->k", "letters"),
        ("ij,jk->ii", "repeated"),
        ("ij,jk->z", "no operand"),
        ("...j,jk->k", "ellipsis"),
        ("ii,jk", "no diagonal"),
        ("ij,ik", "lengths 2 and 3"),
    ],
)
def test_bad_subscripts_are_named(subscripts, cause):
    with pytest.raises(ValueError, match=cause) as error:
        sk.einsum(subscripts, sk.ones((2, 3)), sk.ones((3, 4)))
    assert __file__ in str(error.value)


@pytest.mark.parametrize(
    ("product", "shapes"),
    [
        (lambda xp, a, b: xp.tensordot(a, b), [(2, 3, 4), (3, 4, 5)]),
        (lambda xp, a, b: xp.tensordot(a, b, 0), [(2, 3), (4,)]),
        (lambda xp, a, b: xp.tensordot(a, b, axes=([2, 0], [-1, 1])), [(2, 3, 4), (5, 2, 4)]),
        (lambda xp, a, b: xp.vecdot(a, b, axis=-2), [(2, 3, 1), (3, 5)]),
        (lambda xp, a, b: xp.dot(a, b), [(2, 3, 4), (5, 4, 2)]),
        (lambda xp, a, b: xp.dot(a, b) * xp.dot(2, a), [(4,), (4,)]),
        (lambda xp, a, b: xp.outer(a, b), [(2, 3), (4,)]),
    ],
)
def test_products(product, shapes):
    check(product, *(sample(shape, seed=seed) for seed, shape in enumerate(shapes)))


@pytest.mark.parametrize("name", ["tensordot", "vecdot", "dot"])
def test_a_summed_axis_does_not_broadcast(name):
    with pytest.raises(ValueError, match=r"match|one length"):
        getattr(sk, name)(sk.ones((3, 1)), sk.ones((3, 3)))
