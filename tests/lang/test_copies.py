"""A write that NumPy would make in the original is made there, or refused."""

import numpy as np
import pytest

import spvkit as sk
from spvkit import lang as sl

pytestmark = pytest.mark.device

Particle = np.dtype([("position", "f4", 3), ("life", "i4")])


@sl.func
def age(p):
    p.life -= 1


@sl.func
def aged(p):
    p.life -= 1
    return p


@sl.func
def double(v):
    v *= 2


@sl.func
def squared_life(p):
    p.life *= p.life
    return p.life


def lost_in_a_loop(ps, vs):
    for p in ps:
        p.life -= 1


def lost_though_read(ps, vs):
    for p in ps:
        p.life -= 1
        vs[0].x += p.life


def lost_in_enumerate(ps, vs):
    for i, p in enumerate(ps):
        p.position[0] = i


def lost_in_zip(ps, vs):
    for p, v in zip(ps, vs):  # noqa: B905
        v += p.position


def lost_in_a_vector(ps, vs):
    for v in vs:
        v.x = 0


def lost_in_a_tuple(ps, vs):
    for v in (vs[0], vs[1]):
        v[1] = 0


def lost_in_a_helper_of_a_copy(ps, vs):
    p = ps[0]
    age(p)


def lost_in_a_helper_in_a_loop(ps, vs):
    for p in ps:
        age(p)


def lost_in_a_helper_that_rebinds(ps, vs):
    def renew(p):
        p.life = 1
        p = ps[1]
        return p.life

    vs[0].x = renew(ps[0])


def lost_when_the_result_is_dropped(ps, vs):
    aged(ps[0])


def lost_after_an_assignment(ps, vs):
    p = ps[0]
    p.life -= 1


def lost_beside_another_field(ps, vs):
    p = ps[0]
    p.life -= 1
    vs[0] = p.position


def lost_in_a_field(ps, vs):
    v = ps[0].position
    v.x = 1


def lost_in_a_list(ps, vs):
    pair = [ps[0], ps[1]]
    pair[0].life = 0


def lost_in_an_inner_function(ps, vs):
    def clear():
        v.x = 0

    v = vs[0]
    clear()
    vs[0] = v


def lost_in_each_turn(ps, vs):
    for i in range(len(ps)):
        p = ps[i]
        if p.life > 0:
            p.life -= 1


@sk.kernel(workgroup_size=1)
def run(function: sl.Const, ps: sl.Buffer[Particle], vs: sl.Buffer[sl.vec3]):
    function(ps, vs)


def arrays():
    ps = np.zeros(2, Particle)
    ps["life"] = 5
    return ps, np.ones((2, 3), np.float32)


@pytest.mark.parametrize("function", [f for name, f in globals().items() if name.startswith("lost_")])
def test_a_lost_write_is_refused(function):
    with pytest.raises(sk.CompileError, match=r"(?s)test_copies\.py:\d+.* is a copy"):
        run(function, *arrays(), threads=1)


def kept_by_storing(ps, vs):
    for i, p in enumerate(ps):
        p.life -= 1
        ps[i] = p


def kept_by_returning(ps, vs):
    for i in range(len(ps)):
        ps[i] = aged(ps[i])


def kept_by_storing_the_field(ps, vs):
    for i, p in enumerate(ps):
        p.life -= 1
        ps[i].life = p.life


def kept_from_an_explicit_copy(ps, vs):
    for i, p in enumerate(ps):
        q = p
        q.life -= 3
        ps[i].life = q.life + 2


def kept_in_an_array_of_a_field(ps, vs):
    lives = ps.life
    for i in range(len(lives)):
        lives[i] -= 1


@pytest.mark.parametrize("function", [f for name, f in globals().items() if name.startswith("kept_")])
def test_a_write_that_is_kept_works(function):
    ps, vs = arrays()
    run(function, ps, vs, threads=1)
    assert ps["life"].tolist() == [4, 4]


@sl.func
def survives(p):
    if p.life <= 2:
        return False
    age(p=p)
    double(p.position)
    return True


def test_a_helper_changes_its_argument():
    def function(ps, vs):
        while survives(ps[0]):
            vs[0].x += 1
        p, v = Particle(position=1, life=3), sl.vec3(1, 2, 3)
        vs[0].yz = squared_life(p), squared_life(p) + aged(p).life
        for i in range(p.life):
            if i % 40 == 0:
                double(v)
        vs[1], ps[1] = v, p

    ps, vs = arrays()
    ps["position"] = 1
    checked = run.check(function, ps, vs, threads=1)
    run(function, ps, vs, threads=1)
    for particles, vectors in ((ps, vs), (checked["ps"], checked["vs"])):
        assert particles["life"].tolist() == [2, 81] and particles["position"][:, 0].tolist() == [8, 1]
        assert vectors.tolist() == [[4, 9, 161], [8, 16, 24]]


def test_a_helper_writes_only_the_fields_that_it_changes():
    @sl.func
    def count_neighbours(p, ps):
        for other in ps.position:
            p.life += sl.distance(p.position, other) < 1

    @sk.kernel(workgroup_size=2)
    def count(ps: sl.Buffer[Particle]):
        count_neighbours(ps[sl.global_id(0)], ps)

    assert count.check(arrays()[0], groups=1)["ps"]["life"].tolist() == [7, 7]


def test_a_helper_may_change_a_value_that_no_one_else_sees():
    @sl.func
    def folded(v):
        v *= 2
        v.x += 1
        return v.x + v.y

    @sk.kernel(workgroup_size=1)
    def use(out, start: sl.vec2):
        start.y += 1
        out[0] = folded(start + 1) + folded(start)

    use(out := np.zeros(1, np.float32), (0, 0), threads=1)
    assert out[0] == 10


def test_a_row_is_a_view():
    @sl.func
    def clear(row):
        row[0] = 0

    @sk.kernel(workgroup_size=1)
    def edit(x):
        for row in x:
            row[1] += 1
            clear(row)

    edit(x := np.ones((2, 2), np.int32), threads=1)
    assert x.tolist() == [[0, 2], [0, 2]]
