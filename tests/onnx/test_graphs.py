"""Whole graphs: symbolic shapes, cuts, control flow, functions, and what is kept between calls."""

import pickle

import numpy as np
import pytest
from onnx_checks import assert_alike, check, expected_of, floats, parsed

import spvkit as sk
import spvkit.onnx
from spvkit.onnx import backend
from spvkit.runtime.storage import View

pytestmark = pytest.mark.device

LAYER = """(float[batch, length, 8] x) => (float[batch, rest] y) <int64[1] first = {0}, int64[1] open = {-1}> {
    product = MatMul(x, w)
    shape = Shape(x)
    batch = Gather(shape, first)
    target = Concat <axis = 0> (batch, open)
    y = Reshape(product, target)
}"""


def layer():
    return parsed(LAYER, weights={"w": floats(8, 6)})


def count_plans(model):
    plans = []
    model.progress = lambda done, total: done or plans.append(total)
    return plans


def test_shape_arithmetic_costs_no_kernel():
    program = spvkit.onnx.load(layer()).compile(sk.ArraySpec((2, 3, 8), "float32"), target="vulkan1.1")
    assert len(program.modules) == 1


def test_plans_are_kept_by_size_class_and_share_the_weights(monkeypatch):
    uploads, upload = [], View.upload.__func__
    monkeypatch.setattr(
        View,
        "upload",
        classmethod(lambda cls, device, host, *rest: uploads.append(host.shape) or upload(cls, device, host, *rest)),
    )
    model = spvkit.onnx.load(layer())
    plans = count_plans(model)
    for length, total in (0, 1), (0, 1), (5, 2), (0, 2), (6, 2), (7, 2), (9, 3), (0, 3):
        x = floats(2, length, 8)
        assert_alike(model(x=x).values(), [(x @ floats(8, 6)).reshape(2, length * 6)])
        assert len(plans) == total
    assert uploads.count((8, 6)) == 1


def test_arithmetic_on_shapes_leaves_their_lengths_open():
    proto = parsed("""(float[batch, n] x) => (float[m, 2] y, int64[2] z, float[batch, k] w)
    <int64 one = {1}, int64[1] first = {0}, int64[1] two = {2}, int64[1] last = {-1}> {
        shape = Shape(x)
        n = Gather(shape, one)
        positions = Range(one, n, one)
        size = ReduceProd(shape)
        doubled = Mul(size, two)
        rows = Div(doubled, two)
        pair = Concat <axis = 0> (rows, two)
        is_open = Equal(pair, last)
        wanted = Where(is_open, two, pair)
        column = Reshape(x, size)
        wide = Unsqueeze(column, last)
        y = Expand(wide, wanted)
        z = Sub(shape, one)
        w = Gather <axis = 1> (x, positions)
    }""")
    model = spvkit.onnx.load(proto)
    plans, program = count_plans(model), spvkit.onnx.load(proto).compile()
    for shape in (2, 10), (3, 11), (4, 64), (8, 9), (5, 33):
        for run in model, program:
            assert_alike(run(x=floats(*shape)).values(), expected_of(proto, {"x": floats(*shape)}))
    assert len(plans) == 2


@pytest.mark.parametrize(
    "body",
    [
        "a, y = Split <num_outputs = 2> (x)",
        "size = Size(x) count = Cast <to = 1> (size) root = Sqrt(count) y = Div(x, root)",
        "shape = Shape(x) sum = ReduceSum(shape) count = CastLike(sum, x) y = Mul(x, count)",
    ],
)
def test_a_program_splits_its_named_lengths_and_computes_with_them(body):
    proto = parsed(f"(float[batch, n] x) => (float[m, n] y) {{ {body} }}")
    program = spvkit.onnx.load(proto).compile(target="vulkan1.1")
    for shape in (2, 1), (3, 5), (8, 4):
        assert_alike(program(x=floats(*shape)).values(), expected_of(proto, {"x": floats(*shape)}))


@pytest.mark.parametrize(
    "body",
    [
        "pads = Concat <axis = 0> (zeros, n) y = Pad(x, pads)",
        "y = Resize(x, , scales)",
        "y = ConvTranspose <strides = [2]> (x, w)",
        'y = Conv <strides = [2], auto_pad = "SAME_UPPER"> (x, w)',
        "sum = ReduceSum(shape) m = Abs(sum) sizes = Concat <axis = 0> (m, m, m) y = ConstantOfShape(sizes)",
    ],
)
def test_these_ops_need_no_lengths_value(body):
    weights = {"zeros": np.zeros(5, np.int64), "scales": np.float32([1, 1, 3]), "w": floats(1, 1, 3)}
    head = "(float[1, 1, length] x) => (float[a, b, c] y) { shape = Shape(x) n = Shape <start = 2> (x)"
    proto = parsed(f"{head} {body} }}", weights=weights)
    assert_alike(
        spvkit.onnx.load(proto).compile()(x=floats(1, 1, 3)).values(), expected_of(proto, {"x": floats(1, 1, 3)})
    )


def test_symbols_that_are_no_names_stay_apart_in_a_program():
    proto = parsed("(float[a, b] x) => (float[a, b] y) { y = Neg(x) }")
    for axis, symbol in zip(proto.graph.input[0].type.tensor_type.shape.dim, ("批次", "长度"), strict=True):
        axis.dim_param = symbol
    assert_alike(spvkit.onnx.load(proto).compile()(x=floats(2, 3)).values(), [-floats(2, 3)])


def test_a_model_and_its_copy_share_plans_whether_inputs_are_on_the_host_or_the_device():
    proto = parsed("(int64[n] at) => (float[n] y) { y = Gather(w, at) }", weights={"w": floats(40)})
    first, second, at = spvkit.onnx.load(proto), spvkit.onnx.load(proto), np.array([3, -40])
    plans = count_plans(first), count_plans(second)
    for model, given in (first, at), (first, sk.asarray(at)), (second, at):
        assert_alike(model(given).values(), [floats(40)[at]])
        with pytest.raises(IndexError, match="'at' holds the index 40, for an axis of length 40"):
            model(np.array([40, 0]))
    assert list(map(len, plans)) == [1, 0]


def test_a_fault_in_one_of_several_equal_layers_names_its_own_node():
    steady = "\n".join(f"s{{0}}_{at + 1} = Neg(s{{0}}_{at})" for at in range(24))
    layer = steady + "\nk{0} = Add(s{0}_24, at{0}) g{0} = Gather(table, k{0}) s{1}_0 = Sub(g{0}, g{0})\n"
    body = "".join(layer.format(number, number + 1) for number in range(3))
    inputs = "int64[1] s0_0, int64[n] table, int64[1] at0, int64[1] at1, int64[1] at2"
    model = spvkit.onnx.load(parsed(f"({inputs}) => (int64[1] s3_0) {{ {body} }}"))
    for length, bad in enumerate((None, None, 0, 1, 2), 40):
        result = model([0], np.arange(length), *([99 * (number == bad)] for number in range(3)))["s3_0"]
        if bad is not None:
            with pytest.raises(IndexError, match=f"makes 'g{bad}'"):
                np.asarray(result)


def test_an_input_that_is_a_shape_is_part_of_the_key():
    proto = parsed(
        "(float[12] x, int64[2] shape) => (float[a, b] y) { t = Neg(x) r = Reshape(t, shape) y = Transpose(r) }"
    )
    calls = [{"x": floats(12), "shape": np.array(shape)} for shape in ([3, 4], [4, 3], [3, 4])]
    model = check(proto, *calls)
    assert model(x=floats(12), shape=sk.asarray(np.array([2, 6])))["y"].shape == (6, 2)
    with pytest.raises(sk.CompileError, match="needs the elements of the input 'shape'"):
        model.compile()
    assert_alike(model.compile(**calls[0])(floats(12)).values(), expected_of(proto, calls[0]))


def test_a_shape_may_depend_on_data():
    proto = parsed("""(float[n] x) => (float[m] y, float[k] z) <float zero = {0}, int64[1] axis = {0}> {
        positive = Greater(x, zero)
        places = NonZero(positive)
        flat = Squeeze(places, axis)
        y = Gather(x, flat)
        last = ArgMax(x)
        z = Slice(x, axis, last)
    }""")
    model = check(proto, *({"x": x} for x in (floats(9), floats(9, seed=1), -abs(floats(9)))))
    with pytest.raises(sk.CompileError, match=r"\(NonZero\), shapes or control flow depend on data"):
        model.compile(floats(9))


def test_the_branches_of_an_if_may_differ_in_shape_and_read_outer_values():
    proto = parsed("""(float[3] x) => (float[n] y) <float zero = {0}> {
        total = ReduceSum <keepdims = 0> (x)
        positive = Greater(total, zero)
        y = If(positive) <
            then_branch = a () => (float[n] twice) { twice = Concat <axis = 0> (x, x) },
            else_branch = b () => (float[n] scaled) { scaled = Mul(x, total) }>
    }""")
    check(proto, *({"x": sign * abs(floats(3))} for sign in (1, -1, 1)))


LOOP = """(float[2] x, int64 turns, bool start) => (float[n] last, float[t] sums) <float limit = {20}> {
    last, sums = Loop(turns, start, x) <body = turn (int64 i, bool on, float[n] v) => (bool more, float[n] w, float s) {
        w = %s
        s = ReduceSum <keepdims = 0> (w)
        more = %s
    }>
}"""


@pytest.mark.parametrize(
    ("step", "condition"),
    [("Add(v, x)", "Identity(on)"), ("Add(v, v)", "Less(s, limit)"), ("Concat <axis = 0> (v, x)", "Identity(on)")],
)
def test_a_loop_ends_by_its_count_or_its_condition(step, condition):
    starts = (6, True), (0, True), (3, False)
    calls = ({"x": np.float32([1, 2]), "turns": np.array(turns), "start": np.array(on)} for turns, on in starts)
    check(parsed(LOOP % (step, condition)), *calls)


def test_a_scan_runs_along_any_axis_in_either_direction():
    proto = parsed("""(float[3] h, float[3, n] x) => (float[3] last, float[3, n] all) {
        last, all = Scan(h, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
                                scan_output_axes = [-1], scan_output_directions = [1],
            body = step (float[3] a, float[3] b) => (float[3] c, float[3] d) { c = Add(a, b) d = Mul(c, h) }>
    }""")
    check(proto, {"h": floats(3), "x": floats(3, 5)})


def test_the_models_own_functions_take_attributes_and_call_each_other():
    proto = parsed("""(float[5] x) => (float[5] y) { a = local.Twice <slope = 0.5> (x) y = local.Twice(a) }
        <domain: "local", opset_import: ["": 21, "local": 1]>
        Twice <slope: float = 3.0> (x) => (y) { a = local.Once <k: float = @slope> (x) y = Add(a, x) }
        <domain: "local", opset_import: ["": 21]>
        Once <k> (x) => (y) { y = LeakyRelu <alpha: float = @k> (x) }""")
    check(proto, {"x": -abs(floats(5))})


def test_sequences_pass_through_a_graph():
    proto = parsed("""(float[5, 2] x, seq(float[n, 2]) more) => (seq(float[n, 2]) parts, float[m, 2] y) {
        two = Constant <value_int = 2> ()
        split = SplitToSequence(x, two)
        y = ConcatFromSequence <axis = 0> (more)
        parts = SequenceInsert(split, y, two)
    }""")
    check(proto, {"x": floats(5, 2), "more": [floats(1, 2), floats(2, 2)]})


def test_nodes_may_be_out_of_order_and_an_initializer_is_a_default():
    proto = parsed(
        "(float[40] x, float[40] w) => (float[40] y) { y = Neg(t) t = Mul(x, w) }", weights={"w": floats(40)}
    )
    check(proto, {"x": floats(40)}, {"x": floats(40), "w": floats(40, seed=1)}, {"x": floats(40)})


def test_writing_to_a_result_changes_nothing_else():
    text = (
        "(float[40] x) => (float[40] a, float[40] b, float[40] c) { a = Identity(w) b = Identity(x) c = Identity(w) }"
    )
    model, x = spvkit.onnx.load(parsed(text, weights={"w": floats(40)})), sk.asarray(floats(40))
    a, b, c = model(x).values()
    a[...], b[...] = 0, 0
    assert_alike([c, x, model(x)["a"]], [floats(40)] * 3)


def test_a_model_pickles_before_and_after_it_ran_and_runs_inside_jit():
    model, inputs = spvkit.onnx.load(layer()), {"x": floats(2, 3, 8)}
    expected = expected_of(layer(), inputs)
    for _ in range(2):
        assert_alike(pickle.loads(pickle.dumps(model))(**inputs).values(), expected)
        assert_alike(model(**inputs).values(), expected)
    assert_alike([sk.jit(lambda x: -model(-x)["y"])(inputs["x"])], expected)


def test_the_backend_takes_lists_and_dicts_and_single_nodes():
    x = floats(2, 3, 8)
    assert backend.supports_device("CPU") and backend.supports_device("Vulkan") and not backend.supports_device("CUDA")
    assert_alike(backend.run_model(layer(), [x]), expected := expected_of(layer(), {"x": x}))
    assert_alike([backend.prepare(layer(), "Vulkan").run({"x": x})["y"]], expected)
    assert_alike(backend.run_node(layer().graph.node[0], [x, floats(8, 6)]), [x @ floats(8, 6)])


def test_the_exported_atan2_of_a_spectrum_is_pytorchs_also_where_a_bin_is_real_or_zero():
    atan2 = """y = Gather<axis = -1>(s, one) x = Gather<axis = -1>(s, first) q = Div(y, x) a = Atan(q)
        up = Add(a, pi) down = Sub(a, pi) above = Greater(y, zero) left = Less(x, zero)
        turned = Where(above, up, down) phase = Where(left, turned, a)"""
    numbers = {"first": np.int64(0), "one": np.int64(1), "step": np.int64(20)}
    numbers |= {"zero": np.float32(0), "pi": np.float32(np.pi), "w": np.hanning(21)[:20].astype("f4")}
    text = f"(float[1, 80] signal) => (float[] phase, float[] s) {{ s = STFT(signal, step, w) {atan2} }}"
    signal = np.concatenate([np.full(20, -0.03), np.zeros(20), floats(40) - 1]).astype("f4")
    phase, parts = map(np.asarray, spvkit.onnx.load(parsed(text, weights=numbers))(signal[None]).values())
    assert_alike([phase], [np.arctan2(parts[..., 1] + 0, parts[..., 0] + 0)])
    assert_alike([phase[0, 2:]], [np.angle(np.fft.rfft(signal.reshape(4, 20)[2:] * numbers["w"])).astype("f4")])
    plain = parsed(f"(float[2, 2] s) => (float[] phase) {{ {atan2} }}", weights=numbers)
    check(plain, {"s": np.float32([[0, 0], [-1, 0]])})
