"""Arrays of structs do what NumPy's do."""

import copy
import pickle

import numpy as np
import pytest

import spvkit as sk
from spvkit import lang as sl

pytestmark = pytest.mark.device
FIELDS = [("position", "f4", 2), ("life", "f4"), ("alive", "?"), ("tag", [("id", "i2")])]
TYPES = {"aligned": np.dtype(FIELDS, align=True), "packed": np.dtype(FIELDS)}


def particles(dtype):
    return np.array([((n, -n), 5 * n % 7, n % 2, (n // 2,)) for n in range(6)], dtype)


def reading(xp, p):
    joined = xp.concatenate([p[::-2], xp.zeros(1, p.dtype), xp.take(p, [5, 0, 0]), xp.roll(p, 1)[:2]])
    chosen = xp.where(p["alive"], p, p[0]).reshape(2, 3).T
    return joined, chosen[..., 1], p["position"][1:, 0], p["tag"]["id"], p[2]["life"], p == p[1]


def writing(xp, p):
    p["life"] -= 1
    p[1:]["position"][:, 1] = 9
    p[0] = ((1, 2), 3, True, (4,))
    p[[4, 5]] = p[:2]
    p[["life", "alive"]][3] = (7, False)
    return (p,)


@pytest.mark.parametrize("function", [reading, writing])
@pytest.mark.parametrize(("layout", "jit"), [("aligned", True), ("packed", False)])
def test_they_give_what_numpy_gives(function, layout, jit):
    host = particles(TYPES[layout])
    device, run = sk.asarray(host), (sk.jit if jit else lambda f: f)(lambda p: function(sk, p))
    for actual, expected in zip((*run(device), device), (*function(np, host), host), strict=True):
        np.testing.assert_array_equal(np.asarray(actual), expected, strict=True)


def test_masks_sorting_and_copies():
    host = particles(TYPES["aligned"])
    device = sk.asarray(host)
    assert np.array_equal(np.asarray(device[device["life"] > 2]), host[host["life"] > 2])
    assert np.array_equal(
        np.asarray(np.sort(device[["alive", "life"]], order="alive")), np.sort(host[["alive", "life"]], order="alive")
    )
    for other in pickle.loads(pickle.dumps(device)), copy.deepcopy(device), sk.array(device), sk.copy(device):
        assert np.array_equal(np.asarray(other), host) and not sk.shares_memory(other, device)
    with pytest.raises(ValueError, match="no field 'age'"):
        device["age"]
    with pytest.raises(IndexError, match="too many"):
        device[0, 0]


@sk.kernel
def age(p):
    p[sl.global_id(0)].life += 1


@pytest.mark.parametrize("layout", TYPES)
def test_kernels_write_slices_and_one_trace_serves_every_array(layout, capsys):
    @sk.jit
    def step(p):
        print("traced")
        age(p[1:], threads=5)
        return p["life"].sum()

    for _ in range(2):
        host = particles(TYPES[layout])
        age((device := sk.asarray(host))[::2], threads=3)
        host["life"] += [1, 1, 2, 1, 2, 1]
        assert step(device) == host["life"].sum() and np.array_equal(np.asarray(device), host)
    assert capsys.readouterr().out == "traced\n"


@pytest.mark.parametrize("layout", TYPES)
def test_numpys_structs_are_arguments_of_jit_and_of_programs(layout, capsys):
    @sk.jit
    def step(state):
        print("traced")
        state["particles"]["life"] += 1
        return state["particles"]["life"].sum()

    host, expected = particles(TYPES[layout]), particles(TYPES[layout])
    for run in step, step, step.compile({"particles": host[::2]}):
        expected["life"][::2] += 1
        assert run({"particles": host[::2]}) == expected["life"][::2].sum() and np.array_equal(host, expected)
    assert capsys.readouterr().out == "traced\n" * 2


def test_structs_are_gathered_and_told_apart():
    def function(xp, p):
        return xp.full(2, p[1]), *xp.unique(xp.array([p[3], p[1], p[3]]), True, True, True)

    host = np.array([(n % 2, -n) for n in range(4)], "i4,f4")
    for actual, expected in zip(function(sk, sk.asarray(host)), function(np, host), strict=True):
        assert actual.tolist() == expected.tolist()
