import numpy as np
import pytest

import spvkit as sk
from spvkit import lang as sl

pytestmark = pytest.mark.device

RNG = np.random.default_rng(7)
A, B = RNG.standard_normal((2, 9, 3), np.float32)
M = RNG.standard_normal((9, 3, 3), np.float32)


@sk.kernel
def each(
    function: sl.Const, a: sl.Buffer[sl.vec3], b: sl.Buffer[sl.vec3], m: sl.Buffer[sl.mat3], out: sl.Buffer[sl.vec3]
):
    i = sl.global_id(0)
    if i < len(out):
        out[i] = function(a[i], b[i], m[i])


@sl.func
def arithmetic(a, b, m):
    return -a * b + 2 / (1 + abs(b)) - np.maximum(a, 0) + sum(a) * a[2] + a**2


@sl.func
def products(a, b, m):
    return m @ a + b @ m + (m @ m.T * 2 + a)[1] + a @ b + m[2, 0]


@sl.func
def branches_and_loops(a, b, m):
    for turn in range(4):
        if a[turn % 3] > 0:
            a = a - b
        elif all(a < 0):
            return b * 5
        else:
            a = m[turn % 3] * a
    return a


@pytest.mark.parametrize("function", [arithmetic, products, branches_and_loops])
def test_like_numpy(function):
    out = np.zeros_like(A)
    each(function, A, B, M, out, groups=1)
    np.testing.assert_allclose(out, list(map(function, A, B, M)), atol=1e-5, rtol=1e-5)


def test_geometry():
    @sl.func
    def function(a, b, m):
        return sl.cross(a, b) + sl.normalize(a) * sl.dot(a, b) + sl.norm(b) + sl.select(a > b, sl.exp(a), b.zxy)

    out = np.zeros_like(A)
    each(function, A, B, M, out, groups=1)
    lengths = np.linalg.norm([A, B], axis=-1, keepdims=True)
    expected = np.cross(A, B) + A / lengths[0] * (A * B).sum(1, keepdims=True) + lengths[1]
    np.testing.assert_allclose(out, expected + np.where(A > B, np.exp(A), B[:, [2, 0, 1]]), atol=1e-5)


def test_assigning_a_part_changes_one_variable():
    @sk.kernel(workgroup_size=1)
    def run(n: int, out: sl.Buffer[sl.vec4]):
        v = sl.vec4(sl.vec2(1, 2), 3, 4)
        kept, m = v, sl.mat2()
        for i in range(n):
            v.x += 10
            v[i] *= 2
            m[i % 2, 1] += i
            m[0].x -= 1
        v.wz = v.zw
        out[0], out[1], out[2] = v, kept, sl.vec4(m)
        out[3] = sl.vec4(sk.int32(sl.vector(1.5, -2.5) * n), v[n] - v[-1], sl.vec3(7).y)

    out = np.zeros((4, 4), np.float32)
    run(3, out, groups=1)
    assert out.tolist() == [[42, 4, 4, 6], [1, 2, 3, 4], [-3, 2, 0, 1], [4, -7, 0, 7]]


def test_a_component_in_memory_is_accessed_alone():
    @sk.kernel(workgroup_size=8)
    def run(points: sl.Buffer[sl.vec3], shift: sl.vec2):
        i, tile = sl.local_id(0), sl.shared(8, sl.vec2)
        tile[i] = shift * i
        sl.barrier()
        points[i].x += points[7 - i].y + tile[7 - i].y
        points[i, 2] = points[7 - i][1]

    expected = A[:8].copy()
    expected[:, 0] += A[7::-1, 1] + np.arange(7, -1, -1) * 3
    expected[:, 2] = A[7::-1, 1]
    np.testing.assert_allclose(run.check(A[:8], (2, 3), groups=1)["points"], expected, rtol=1e-6)
    strided = sk.asarray(A[:8].T.copy()).T
    run(strided, np.float32([2, 3]), groups=1)
    np.testing.assert_allclose(np.asarray(strided), expected, rtol=1e-6)


def test_the_last_axes_must_fit():
    with pytest.raises(ValueError, match=r"parameter b must have rank 2 and end in the extents \(3,\)"):
        each(products, A, B[:, :2], M, A, groups=1)


SKY = sl.vec3(0.25, sl.vec2(1, 2)) * 2


def test_constructors_follow_glsl():
    @sk.kernel(workgroup_size=1)
    def run(v: sl.vec4, out: sl.Buffer[sl.vec4], matrices: sl.Buffer[sl.mat3]):
        p = sl.ivec2(v)
        out[0] = sl.vec4(p, sl.uvec3(7, 8, 9))
        out[1] = sl.vec4(sl.bvec2(v.x, 0), sl.vec2(p) / 2)
        out[2] = sl.vec4(SKY.bgr * v.w, np.array([6]))
        matrices[0], matrices[1] = sl.mat3(v.w), sl.mat3(sl.mat2(v))
        matrices[2] = sl.mat3(sl.mat4(v, 2 * v, 3 * v, 4 * v))

    v, out, matrices = np.float32([1.5, -3.5, 5, 2]), np.zeros((3, 4), np.float32), np.zeros((3, 3, 3), np.float32)
    run(sl.vec4(v), out, matrices, groups=1)
    assert out.tolist() == [[1, -3, 7, 8], [1, 0, 0.5, -1.5], [8, 4, 1, 6]]
    expected = [2 * np.eye(3), [[1.5, -3.5, 0], [5, 2, 0], [0, 0, 1]], np.outer([1, 2, 3], v[:3])]
    np.testing.assert_array_equal(matrices, expected)
    np.testing.assert_array_equal([sl.mat3(2), sl.mat3(sl.mat2(v))], expected[:2])


@pytest.mark.parametrize("arguments", [(1, 2), (1, 2, 3, 4), ((1, 2, 3), 4)])
def test_a_constructor_needs_every_element_and_uses_every_argument(arguments):
    with pytest.raises(sk.CompileError, match="a vector of 3 takes 3 numbers or one"):
        each(lambda a, b, m: sl.vec3(*arguments), A, B, M, A.copy(), groups=1)


def test_a_constant_from_the_host_is_a_vector_and_is_watched():
    tint = sl.vec3(1, 2, 3)

    @sl.func
    def tinted(a, b, m):
        colour = tint
        for _ in range(2):
            colour *= a
        return colour

    for tint[0] in (1, 5):
        each(tinted, A, B, M, out := np.zeros_like(A), groups=1)
        np.testing.assert_allclose(out, A * A * tint, rtol=1e-6)


def test_a_swizzle_in_memory_touches_only_its_components():
    @sk.kernel(workgroup_size=2)
    def run(pixels: sl.Buffer[sl.vec4]):
        if sl.local_id(0):
            pixels[0].gr = pixels[0].st * 10
        else:
            pixels[0].ba += 1

    assert run.check(np.float32([[1, 2, 3, 4]]), groups=1)["pixels"].tolist() == [[20, 10, 4, 5]]


def test_a_swizzle_keeps_to_one_alphabet_and_assigns_each_component_once():
    @sl.func
    def twice(a, b, m):
        a.xx = b.xy
        return a

    for function, message in ((twice, "names a component twice"), (lambda a, b, m: a.xgz, "no attribute xgz")):
        with pytest.raises(sk.CompileError, match=message):
            each(function, A, B, M, A.copy(), groups=1)


@pytest.mark.parametrize(
    "function",
    [lambda a, b, m: sl.vec3(m * a), lambda a, b, m: sl.vec3(a * m), lambda a, b, m: sl.mat2x3() * sl.mat3x2()],
)
def test_a_product_as_glsl_writes_it_is_refused(function):
    with pytest.raises(sk.CompileError, match=r"write GLSL's m \* v as v @ m"):
        each(function, A, B, M, A.copy(), groups=1)


def test_a_matrix_is_scaled_by_elements():
    each(lambda a, b, m: (m * m * 2)[0] + sl.matrix_comp_mult(m, a)[1], A, B, M, out := np.zeros_like(A), groups=1)
    np.testing.assert_allclose(out, 2 * M[:, 0] ** 2 + M[:, 1] * A, atol=1e-5)
