"""Integer arrays and masks as indices, for reading, assigning and accumulating."""

import random

import numpy as np
import pytest
from tensor_checks import assert_matches, check, sample

import spvkit as sk
from spvkit.api.numpy.gathering import gather
from spvkit.api.numpy.scattering import scatter

pytestmark = pytest.mark.device


def random_key(dice, shape, masks):
    """With at least one array, whose entries may repeat and be negative."""
    common, parts, axis = dice.choice([(3,), (2, 3), (1,), (0,)]), [], 0
    forced, has_mask = dice.randrange(len(shape)), False
    while axis < len(shape):
        n, kind = shape[axis], "array" if axis == forced else dice.choice(["array", "int", "slice", "slice", "new"])
        if kind == "array" and masks and not has_mask and not any(isinstance(part, np.ndarray) for part in parts):
            lengths = shape[axis : axis + dice.randint(1, 2)]
            parts.append(np.array([dice.random() < 0.5 for _ in np.ndindex(lengths)]).reshape(lengths))
            axis, has_mask = axis + len(lengths), True
            continue
        if kind == "array" and not has_mask:
            own = dice.choice([common, common[-1:]])
            parts.append(np.array([dice.randrange(-n, n) for _ in np.ndindex(own)], np.int32).reshape(own))
        elif kind == "new":
            parts.append(None)
        else:
            parts.append(
                dice.randrange(-n, n) if kind == "int" else slice(dice.choice([None, 1]), None, dice.choice([1, -2]))
            )
        axis += kind != "new"
    if dice.random() < 0.3 and isinstance(parts[0], slice):
        parts[0] = ...
    return tuple(parts)


def on_device(key):
    return tuple(sk.asarray(part) if isinstance(part, np.ndarray) else part for part in key)


@pytest.mark.parametrize("seed", range(24))
def test_random_indices_read_write_and_add_as_numpy(seed):
    dice, is_jitted = random.Random(seed), seed % 3 == 0
    host = sample([dice.randint(2, 5) for _ in range(dice.randint(1, 4))], "int32", seed)
    key = random_key(dice, host.shape, masks=seed % 3 == 1)
    values = sample(host[key].shape[seed % 2 :], "int32", seed + 1)
    arrays = [part for part in on_device(key) if isinstance(part, sk.Array)]

    def work(x, values, *arrays):
        given = iter(arrays)
        own = tuple(next(given) if isinstance(part, np.ndarray) else part for part in key)
        read, added = x[own], sk.scatter_add(x, own, values)
        x[own] = values
        return read, added

    x = sk.asarray(host)
    read, added = (sk.jit(work) if is_jitted else work)(x, sk.asarray(values), *arrays)
    assert_matches(read, host[key])
    np.add.at(summed := host.copy(), key, values)
    assert_matches(added, summed)
    host[key] = values
    assert_matches(x, host)


@pytest.mark.parametrize("key", [[2, 0], ([0, 1], [3, 3]), (slice(None), [True, False, True, False]), True, False, []])
def test_lists_and_truth_values_are_indices(key):
    host = sample((3, 4))
    assert_matches(sk.asarray(host)[key], host[key])


def test_the_last_duplicate_wins_and_the_value_may_overlap_its_target():
    def shuffle(xp, x, index):
        x[index] = x
        x[::-1][index[:50]] += 1
        return x

    check(shuffle, sample(3000, "int32") * 7, np.random.default_rng(0).integers(0, 99, 3000, np.int32))


def test_assigning_one_value_through_a_mask_needs_no_count():
    def floor(xp, x):
        x[x < 0] = 0
        x[x[:, 0] > 0.5] = x[0]
        return x

    check(floor, sample((9, 4)))


@pytest.mark.parametrize(
    "key",
    [
        lambda x: (x[:, 0, 0] > 0, slice(None)),
        lambda x: (slice(None, None, -2), x[0] > 0),
        lambda x: (..., x[0, 0] > 0),
        lambda x: (1, None, x[0, :, 0] > 0, -1),
        lambda x: (x[:, 0, 0] > 0, ..., 2),
        lambda x: (slice(1, None), x[0, 0, 0] > 0),
    ],
)
def test_a_mask_among_slices_and_integers_needs_no_count_either(key):
    check(lambda xp, x: (x.__setitem__(key(x), 7), x)[1], sample((5, 4, 4)))


def test_a_mask_of_an_empty_array_is_assigned_through_under_jit():
    check(lambda xp, x: (x.__setitem__(x > 0, 1), x)[1], sample((0, 3)))


def test_a_ragged_value_is_a_shape_error():
    x = sk.ones((2, 2))
    for key in (x > 0, [0, 1], ...):
        with pytest.raises(sk.Error, match="rectangular"):
            x[key] = [[1, 2], [3]]


@pytest.mark.parametrize("wrap", [np.asarray, sk.asarray])
@pytest.mark.parametrize("bad", [5, -6, 2**40])
def test_an_index_out_of_range_is_refused_and_nothing_is_written(wrap, bad):
    x, index = sk.zeros((2, 5)), wrap(np.array([0, bad]))
    with pytest.raises(IndexError, match=f"index {bad} is out of bounds for axis 1"):
        x[:, index]
    with pytest.raises(IndexError, match="out of bounds"):
        x[:, index] = 1
    assert not np.asarray(x).any()


@pytest.mark.parametrize(
    ("key", "message"),
    [
        (np.array([0.5]), "integers or truth values"),
        (np.array(0.5), "integers or truth values"),
        ((slice(None), np.array([True, False])), "does not fit the lengths .4,. from axis 1"),
        (np.array([True, False]), "does not fit"),
        (([0, 1], [0, 1, 2]), "cannot be broadcast"),
        (([0], [0], [0]), "too many indices"),
        (([0], "a"), "cannot be a str"),
    ],
)
def test_bad_indices_are_index_errors(key, message):
    with pytest.raises(IndexError, match=message):
        sk.zeros((3, 4))[key]


def test_a_shape_that_depends_on_data_is_refused_under_jit():
    for function in (lambda x: x[x > 0], sk.nonzero, sk.unique_values):
        with pytest.raises(sk.CompileError, match="depends on data"):
            sk.jit(function)(sk.ones(3))


def test_take_and_its_kin():
    x, index = sample((3, 5, 2)), np.array([[4, -1], [0, 2]], np.int32)
    along = np.random.default_rng(0).integers(-5, 5, (3, 7, 1), np.int32)
    check(lambda xp, x, i: xp.take(x, i, axis=1) + 1, x, index)
    check(lambda xp, x, i: xp.take(x, i * 20, mode="wrap") + xp.take(x, i * 20, mode="clip"), x, index)
    check(lambda xp, x, i: xp.take_along_axis(x, i, axis=1), x, along)
    check(lambda xp, x, i: (xp.put_along_axis(x, i, 3.0, axis=1), x)[1], x, along)
    check(lambda xp, x, i: (xp.put_along_axis(x, i[0], 3.0, axis=None), x)[1], x, index)
    check(lambda xp, x, i: (xp.take(x, i.reshape(-1)[1:], axis=0, out=x), x)[1], x, index)


@pytest.mark.parametrize("mode", ["clip", "wrap"])
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_an_axis_may_be_longer_than_its_indices_can_count(mode, dtype):
    check(lambda xp, x, i: xp.take(x, i, mode=mode), sample(300), np.array([3, -1, 100]).astype(dtype))


@pytest.mark.parametrize("shape", [(0,), (7,), (3, 0), (30, 7, 5)])
def test_nonzero(shape):
    host = sample(shape, "bool") * np.float32(1e-40)
    for actual, expected in zip(sk.nonzero(host), np.nonzero(host), strict=True):
        assert_matches(actual, expected)


@pytest.mark.parametrize(
    ("dtype", "combine"),
    [
        ("float32", "add"),
        ("float32", "maximum"),
        ("int32", "multiply"),
        ("int64", "add"),
        ("bool", "add"),
        ("int8", "minimum"),
    ],
)
def test_scatter_combines_every_duplicate(dtype, combine):
    rng = np.random.default_rng(0)
    host, values = rng.integers(0, 2, 40).astype(dtype), rng.choice([-1, 1, 3], 2500).astype(dtype)
    index = np.minimum(rng.integers(-1, 99, 2500), 38).astype(np.int32)
    actual = scatter(host, (index,), values, combine)
    getattr(np, combine).at(host, index[index >= 0], values[index >= 0])
    np.testing.assert_array_equal(actual, host, strict=True)


def test_a_gather_fuses_with_its_source_its_indices_and_its_users():
    function = sk.jit(lambda x, i: sk.sum(gather(x * 2, i[:, None] // 2, sk.arange(8)) + 1, axis=1))
    x, i = sample((5, 8)), np.array([0, 9, 30, -4], np.int32)
    assert len(function.compile(x, i).modules) == 1
    assert_matches(function(x, i), (x[[0, 4, 4, 0]] * 2 + 1).sum(1))


def test_any_number_of_index_arrays_fits_four_bindings():
    def work(xp, x, *indices):
        x[indices] += x[indices[::-1]]
        return x

    x, indices = sample((3,) * 5, "int32"), np.random.default_rng(0).integers(-3, 3, (5, 9), np.int32)
    program = sk.jit(lambda *arrays: work(sk, *arrays)).compile(x, *indices, target="vulkan1.1")
    assert_matches(program(x.copy(), *indices.copy()), work(np, x, *indices))


@pytest.mark.parametrize("key", [0, slice(None), [0, 1], np.array([True, False])])
@pytest.mark.parametrize("make", [complex, np.complex64, np.complex128, np.asarray, sk.asarray])
def test_an_assignment_drops_no_imaginary_part(key, make):
    def assign(x, value):
        x[key] = value

    for call in (assign, sk.jit(assign)):
        with pytest.raises(sk.Error, match="imaginary part"):
            call(sk.zeros(2), make(1j))
