"""Uniform blocks, structs with their members, buffer addresses and indirect dispatch."""

import pickle

import numpy as np
import pytest

import spvkit as sk
from spvkit import lang as sl
from spvkit.base.errors import DTypeError, ShapeError

pytestmark = pytest.mark.device

Light = np.dtype([("power", "f4"), ("colour", "f4", 3)], align=True)
Scene = np.dtype(
    [
        ("count", "i4"),
        ("view", "f4", (2, 3)),
        ("is_lit", "?"),
        ("weights", "f4", 5),
        ("lights", Light, 3),
        ("seed", "u8"),
        ("small", "i2", 2),
    ]
)


@sk.kernel(workgroup_size=1)
def read_scene(scene: sl.Uniform[Scene], out: sl.Buffer[float]):
    i = sl.global_id(0)
    lit = sum(scene.lights[k].power for k in sl.static_range(3)) if scene.is_lit else 0.0
    out[i] = (scene.view @ scene.lights[i].colour).y + scene.weights[i + scene.count] + lit
    out[i] += sk.float32(scene.seed >> 40) + scene.small[i % 2] + scene.view[i % 2, i]


def a_scene():
    scene = np.zeros((), Scene)
    scene["count"], scene["is_lit"], scene["seed"], scene["small"] = 2, True, 5 << 40, (-3, 4)
    scene["view"], scene["weights"] = [[1, 2, 3], [4, 5, 6]], [10, 20, 30, 40, 50]
    scene["lights"] = [(1, (1, 0, 0)), (2, (0, 1, 0)), (3, (0, 1, 1))]
    lights = scene["lights"]
    return scene, lights["colour"] @ scene["view"][1] + [30, 40, 50] + 6 + 5 + [-3, 4, -3] + [1, 5, 3]


def test_a_uniform_block_by_every_way(tmp_path):
    scene, expected = a_scene()
    np.testing.assert_array_equal(read_scene.check(scene, sk.zeros(3), threads=3)["out"], expected)
    fields = {name: scene[name] for name in Scene.names}
    on_device = fields | {"view": sk.asarray(scene["view"]), "small": sk.asarray(scene["small"])}

    @sk.jit
    def jitted(out, count, view):
        read_scene({**fields, "count": count, "view": view * 1}, out, threads=3)

    jitted.compile(sk.zeros(3), 0, on_device["view"]).save(tmp_path / "saved")
    exported, unpickled = read_scene.compile().kernel(), pickle.loads(pickle.dumps(read_scene))
    for launch in (
        *(
            lambda out, value=value: read_scene(value, out, threads=3)
            for value in (scene[()], fields, on_device, sk.asarray(scene))
        ),
        lambda out: unpickled(tuple(fields.values()), out, threads=3),
        lambda out: exported(scene, out, threads=3),
        lambda out: jitted(out, 2, on_device["view"]),
        lambda out: sk.load(tmp_path / "saved")(out, 2, on_device["view"]),
    ):
        launch(out := sk.zeros(3))
        np.testing.assert_array_equal(out, expected)


def test_a_uniform_block_that_a_kernel_wrote():
    Tint = np.dtype([("colour", "f4", 3), ("power", "f4")])

    @sl.func
    def tinted(tint: Tint):
        return tint.colour * tint.power

    @sk.kernel
    def apply(tint: sl.Uniform[Tint], out: sl.Buffer[sl.vec3]):
        out[sl.global_id(0)] = tinted(tint)

    apply(sk.asarray(np.array([((1, 2, 3), 2)], Tint)), out := sk.zeros((1, 3)), threads=1)
    assert out.tolist() == [[2, 4, 6]]


@pytest.mark.parametrize(
    ("change", "error", "text"),
    [
        ({"count": 1.5}, DTypeError, "scene.count must be int32, not 1.5"),
        ({"count": 2**31}, OverflowError, "outside int32's range"),
        ({"weights": (1, 2)}, ShapeError, r"scene.weights must have the shape \(5,\)"),
        ({"lights": [(1, (1, 2, 3))]}, ShapeError, "a sequence of 3 structs"),
        ({"more": 1}, TypeError, "must have the fields count, view"),
    ],
)
def test_a_value_that_does_not_fit_is_named(change, error, text):
    scene = a_scene()[0]
    with pytest.raises(error, match=text):
        read_scene({name: scene[name] for name in Scene.names} | change, sk.zeros(3), threads=3)


Body = np.dtype(
    [
        ("at", "f4", 3),
        ("hits", "i4"),
        ("mass", "f4"),
        ("kind", "u1"),
        ("alive", "?"),
        ("lights", Light, 2),
        ("id", "i8"),
    ],
    align=True,
)


def test_an_exported_kernel_reaches_every_kind_of_member():
    @sk.kernel
    def step(bodies: sl.Buffer[Body, 2]):
        i = sl.global_id(0)
        body = bodies[i // 3, i % 3]
        bodies[i // 3, i % 3].at[i % 3] = body.lights[1].colour.z + body.kind
        bodies[i // 3, i % 3].lights[i % 2].power = 7.0
        bodies[i // 3, i % 3].id = body.id + (1 << 33)
        bodies[i // 3, i % 3].alive = True
        if i < 6:
            sl.atomic_min(bodies.hits, (0, 0), -i)
            sl.atomic_add(bodies.mass, (1, 1), 0.5)

    host = np.zeros((2, 3), Body)
    host["kind"], host["id"], host["lights"]["colour"] = 3, 5, np.arange(36).reshape(2, 3, 2, 3)
    expected = host.copy()
    for i, body in enumerate(expected.reshape(-1)):
        body["at"][i % 3], body["lights"][i % 2]["power"] = body["lights"][1]["colour"][2] + 3, 7
    expected["id"], expected["alive"], expected["hits"][0, 0], expected["mass"][1, 1] = 5 + (1 << 33), True, -5, 3
    module = step.compile()
    assert [m.name for m in module.reflect().variables[0].members[0].members][:4] == [
        "at",
        "hits",
        "mass",
        "kind_alive",
    ]
    for kernel in step, module.kernel():
        kernel(bodies := sk.asarray(host), threads=6)
        np.testing.assert_array_equal(np.asarray(bodies), expected)


Node = np.dtype([("next", "u8"), ("value", "f4")], align=True)


@sk.kernel
def copy(source: sl.Pointer[float], out: sl.Pointer[float]):
    out[sl.global_id(0)] = 2 * source[sl.global_id(0)]


def test_pointers_are_ordered_with_the_work_around_them():
    x, y = sk.arange(100.0), sk.zeros(200)
    address = y[50:150].address
    for turn in range(3):
        x += 1
        copy(x.address, address, threads=100)
        assert y.sum() == 2 * (4950 + 100 * (turn + 1))
    np.testing.assert_array_equal(copy.check(x[1:], y[:5], threads=5)["out"], 2 * np.arange(4, 9))
    copy.compile().kernel()(source=x, out=y.address, threads=64)
    assert y[:3].tolist() == [6, 8, 10]
    copy(x[:7], y, threads=8)
    with pytest.raises(IndexError, match="bad index 7 in a read of source"):
        sk.synchronize()


def test_a_linked_list_and_narrow_elements():
    @sk.kernel(workgroup_size=1)
    def walk(head: sk.uint64, marks: sl.Pointer[sk.uint8], out: sl.Buffer[float]):
        count = 0
        while head != 0:
            node = sl.Pointer[Node](head)
            out[0] += node[0].value
            marks[count] = sk.uint8(node[0].value)
            head, count = node[0].next, count + 1

    nodes, marks = [], sk.zeros(6, sk.uint8)
    for value in 1, 2, 4:
        nodes.append(sk.asarray(np.array([(nodes[-1].address if nodes else 0, value)], Node)))
    checked = walk.check(nodes[-1].address, marks[1:], out := sk.zeros(1), groups=1)
    assert (checked["out"][0], checked["marks"].tolist()) == (7, [4, 2, 1, 0, 0])
    walk(nodes[-1].address, marks[1:], out, groups=1)
    assert (out[0], marks.tolist()) == (7, [0, 4, 2, 1, 0, 0])
    with pytest.raises(sk.KernelError, match="outside every array"):
        walk.check(64, marks, out, groups=1)


def test_mistakes_with_pointers_are_named():
    x = sk.zeros(8)
    with pytest.raises(ValueError, match="not the address of an array that is alive"):
        copy(sk.zeros(1 << 12).address, x, threads=1)
    with pytest.raises(ValueError, match="multiple of 4"):
        copy(x.address + 2, x, threads=1)
    with pytest.raises(DTypeError, match="must point to float32, not to int64"):
        copy(sk.arange(3), x, threads=1)
    with pytest.raises(ValueError, match="only a contiguous array has an address"):
        copy(x[::2], x, threads=1)
    with pytest.raises(sk.KernelError, match="data race"):
        copy.check(x[1:], x, threads=4)
    with pytest.raises(sk.CompileError, match="copy follows pointers"):
        sk.jit(lambda a: copy(a, a, threads=1))(x)


@sk.kernel(workgroup_size=(4, 2))
def mark(out: sl.Buffer[int, 2]):
    out[sl.global_id(1), sl.global_id(0)] = 10 * sl.num_groups(0) + sl.num_groups(1)


@pytest.mark.parametrize("way", ["eager", "jit", "module", "check"])
def test_indirect_dispatch(way):
    def launch(counts, out, name):
        run = mark.compile().kernel() if way == "module" else mark.check if way == "check" else mark
        checked = run(out, **{name: counts + 0})
        return checked["out"] if checked else out

    run = sk.jit(launch, static_argnames="name") if way == "jit" else launch
    for name, counts, (height, width), value in [
        ("groups", [1, 2, 1], (4, 4), 12),
        ("groups", [2, 1, 1], (2, 8), 21),
        ("groups", [2, 0, 1], (0, 0), 0),
        ("threads", [9, 5, 1], (5, 9), 33),
        ("threads", [5], (2, 8), 21),
    ]:
        expected = np.zeros((5, 9))
        expected[:height, :width] = value
        np.testing.assert_array_equal(run(sk.asarray(counts), sk.zeros((5, 9), sk.int32), name), expected)


def test_a_jitted_grid_may_be_a_tuple_with_device_counts():
    out = sk.zeros((5, 9), sk.int32)
    sk.jit(lambda counts: mark(out, groups=(counts[1], 1)))(sk.asarray([0, 2]))
    assert np.argwhere(np.asarray(out) == 21).max(0).tolist() == [1, 7]


def test_an_indirect_dispatch_reports_faults_and_never_waits(tmp_path):
    out, context = sk.zeros((5, 9), sk.int32), sk.default_device().context
    mark(out, threads=sk.asarray(np.uint32(3)))
    for counts, text in (
        ([10], "bad index 9 in a write to out"),
        ([-1], "takes 0 to .* threads along axis 0, not -1"),
        ([1, 2**40], "axis 1"),
    ):
        mark(out, threads=sk.asarray(counts))
        assert not context.is_idle
        with pytest.raises(sk.KernelError, match=text):
            sk.synchronize()
    with pytest.raises(DTypeError, match="groups must be integers"):
        mark(out, groups=sk.ones(3))
    program = sk.jit(lambda x, n: mark(x, groups=n)).compile(out, sk.asarray([1]))
    with pytest.raises(sk.CompileError, match="mark is dispatched indirectly"):
        program.save(tmp_path / "saved")
