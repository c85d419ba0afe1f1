import numpy as np
import pytest

import spvkit as sk
from spvkit import lang as sl

pytestmark = pytest.mark.device


def particle(align, order="<"):
    inner = np.dtype([("hit", "?"), ("count", order + "i4")], align=align)
    fields = [("alive", "?"), ("at", order + "f4", 3), ("tag", order + "u4"), ("flags", "?", 2), ("logs", inner, 2)]
    return np.dtype([*fields, ("turn", order + "f4", (2, 2))], align=align)


SPARSE = np.dtype(
    {"names": particle(True).names, "formats": [f[0] for f in particle(True).fields.values()]}
    | {"offsets": [101, 4, 21, 1, 32, 64], "itemsize": 103}
)
LAYOUTS = {"aligned": particle(True), "packed": particle(False), "swapped": particle(False, ">"), "sparse": SPARSE}


def filled(dtype, shape):
    rng, array = np.random.default_rng(8), np.zeros(shape, dtype)
    for field in (array["alive"], array["flags"], array["logs"]["hit"]):
        field[...] = rng.random(field.shape) < 0.5
    for field in (array["at"], array["tag"], array["logs"]["count"], array["turn"]):
        field[...] = rng.integers(0, 2**20, field.shape)
    return array


def assert_same(a, b):
    for name in a.dtype.names:
        np.testing.assert_array_equal(a[name], b[name].astype(a[name].dtype), name)


@sk.kernel
def step(p, out):
    i = sl.global_id(0)
    if i < len(p):
        p[i].at += p[i].turn[1, 0]
        p[i]["tag"] ^= 0xF0F0F0F0
        p.logs[i, i % 2].count -= 2**24
        q = p[i]
        for k in range(2):
            if q.flags[k]:
                q.logs[k].hit = not q.alive
        q.alive = not q.alive
        out[len(p) - 1 - i] = q


@pytest.mark.parametrize("name", LAYOUTS)
def test_layouts(name):
    p, out = filled(LAYOUTS[name], 13), np.zeros(13, LAYOUTS[name])
    expected = p.copy()
    expected["at"] += p["turn"][:, 1, :1]
    expected["tag"] ^= 0xF0F0F0F0
    expected["logs"]["count"][np.arange(13), np.arange(13) % 2] -= 2**24
    step(p, out, threads=13)
    assert_same(p, expected)
    expected["logs"]["hit"] = np.where(p["flags"], ~p["alive"][:, None], p["logs"]["hit"])
    expected["alive"] ^= True
    assert_same(out[::-1], expected)


@pytest.mark.parametrize("name", ["aligned", "packed"])
def test_device_copies_shared_memory_and_parameters(name):
    Particle = LAYOUTS[name]

    @sk.kernel(workgroup_size=(3, 2))
    def mirror(p: sl.Buffer[Particle, 2], extra: Particle):
        i, j = sl.local_id(0), sl.local_id(1)
        tile, own = sl.shared((3, 2), Particle), sl.local(1, Particle)
        own[0] = p[i, j]
        tile[i, j] = own[0]
        sl.barrier()
        p[i, j] = extra if i == j else Particle(tag=5, at=(1, 2, 3)) if i == 1 else tile[2 - i, 1 - j]

    host = filled(Particle, (3, 2))
    expected, device = host[::-1, ::-1].copy(), sk.asarray(host)
    expected[0, 0] = expected[1, 1] = host[2, 0]
    expected[1, 0] = np.zeros((), Particle)
    expected[1, 0]["tag"], expected[1, 0]["at"] = 5, (1, 2, 3)
    mirror(device, host[2, 0], groups=1)
    assert_same(np.asarray(device), expected)
    assert (len(device), device.shape, device.dtype) == (3, (3, 2), Particle)


def test_atomics_on_fields_and_no_false_race():
    Cell = np.dtype([("weight", "f4"), ("count", "i4"), ("least", "i4"), ("seen", "u4")])

    @sk.kernel
    def tally(cells: sl.Buffer[Cell]):
        i = sl.global_id(0)
        sl.atomic_add(cells.weight, i % 2, cells[1 - i % 2].seen * 0.5)
        sl.atomic_add(cells.count, i % 2, -1)
        sl.atomic_min(cells["least"], i % 2, 5 - i)

    cells = np.array([(1, 0, 0, 1), (0, 0, 0, 2)], Cell)
    expected = [(33, -32, -57, 1), (16, -32, -58, 2)]
    assert tally.check(cells, groups=1)["cells"].tolist() == expected
    tally(cells, groups=1)
    assert cells.tolist() == expected


def test_wrong_structs_are_refused():
    @sk.kernel
    def typed(p: sl.Buffer[particle(align=True)]):
        pass

    with pytest.raises(TypeError, match="with other offsets"):
        typed(np.zeros(2, LAYOUTS["packed"]), groups=1)
    with pytest.raises(TypeError, match="not of float32"):
        typed(np.zeros(2, np.float32), groups=1)
    with pytest.raises(TypeError, match="parameter p: in the field wide, element type object is not supported"):
        step(np.zeros(2, [("wide", "O")]), np.zeros(2), groups=1)


Sprite = np.dtype([("at", "f4", 2), ("color", "u1", 4), ("depth", "f2"), ("layer", "i2")])


def test_a_vector_member_and_a_word_of_narrow_fields_are_one_access_each():
    @sk.kernel
    def shift(sprites: sl.Buffer[Sprite], order: sl.Buffer[int]):
        s = sprites[order[sl.global_id(0)]]
        sprites[order[sl.global_id(0)]] = Sprite(s.at.yx, s.color.bgra, -s.depth, -s.layer)

    text = shift.compile(target="vulkan1.1").disassemble()
    assert (text.count("OpStore"), text.count("OpAtomic"), text.count("OpLoad %v2float")) == (3, 0, 1)
    sprites = np.array([((1, 2), (3, 4, 5, 250), 0.5, 7)] * 2, Sprite)
    expected = np.array([sprites[0], ((2, 1), (5, 4, 3, 250), -0.5, -7)], Sprite)
    assert (shift.check(sprites, np.int32([1]), threads=1)["sprites"] == expected).all()
    shift(sprites, np.int32([1]), threads=1)
    assert (sprites == expected).all()


def test_the_components_of_a_vector_member_keep_their_order_among_other_accesses():
    @sk.kernel(workgroup_size=1, check_bounds=False)
    def run(s: sl.Buffer[Sprite], i: int, j: int):
        x = s[i].at.x
        s[j].at.y = 5
        y = s[i].at.y
        s[i].at.x = x + y
        s[j].at.x = 1
        s[i].at.y = s[j].at.x + x + y
        s[i + 1].at.x = 2
        s[i + 1].at.x = 3
        s[i + 1].at.y = 4

    run(sprites := np.full(2, 10, Sprite), 0, 0, groups=1)
    assert sprites["at"].tolist() == [[1, 16], [3, 4]]
