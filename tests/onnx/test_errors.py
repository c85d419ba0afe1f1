"""Each kind of bad file, model and input gets a message that names its cause."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx_checks import assert_alike, floats, parsed

import spvkit as sk
import spvkit.onnx

LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 90387606\n"


def scaling():
    text = "(float[n, 40] x, float[n, 1] b) => (float[n, 40] y) { t = Mul(x, w) y = Add(t, b) }"
    return parsed(text, weights={"w": floats(40)})


def with_external_data(folder, location="weights é.bin"):
    folder.mkdir(exist_ok=True)
    proto = scaling()
    onnx.external_data_helper.set_external_data(weight := proto.graph.initializer[0], location, 8, 160)
    (folder / "weights é.bin").write_bytes(bytes(8) + weight.raw_data)
    weight.ClearField("raw_data")
    (folder / "m.onnx").write_bytes(proto.SerializeToString())
    return folder / "m.onnx"


def test_every_missing_op_is_listed_at_once_with_its_nodes():
    proto = parsed("""(float[2] x, bool c) => (float[2] y) {
        [first] a = local.Strange(x)
        [second] b = local.Strange(a)
        d = Relu <leak = 1> (b)
        y = If(c) <then_branch = t () => (float[2] e) { [inner] e = Multinomial(d) },
                   else_branch = f () => (float[2] g) { g = local.Own(d) }>
    } <domain: "local", opset_import: ["": 21]> Own (x) => (y) { [deep] y = StringSplit(x) }""")
    with pytest.raises(sk.CompileError) as caught:
        spvkit.onnx.load(proto)
    assert caught.value.message.splitlines()[1:] == [
        "  local.Strange: node 'first', node 'second'",
        "  Relu with the attribute leak: the node that makes 'd'",
        "  Multinomial: node 'inner'",
        "  StringSplit: node 'deep'",
    ]


@pytest.mark.device
@pytest.mark.parametrize(
    ("nodes", "lack"),
    [
        ("e = local.Strange(x)", "local.Strange"),
        ("e = local.Own(x)", "StringSplit"),
        ('s = Constant<value = string[1] {"1"}>() e = Cast<to = 1>(s)', "tensors of strings"),
        ("e = Cast<to = 1>(words)", "tensors of strings"),
        ("e = Relu<leak = 1>(x)", "the attribute leak"),
    ],
)
def test_an_op_that_is_never_reached_does_not_refuse_the_file(nodes, lack):
    model = spvkit.onnx.load(
        parsed(f"""(float[2] x, bool c) => (float[2] y) <string[1] unused = {{"a"}}> {{
            dead = local.Strange(x)
            y, "" = local.Second(x, c)
        }} <domain: "local", opset_import: ["": 21, "local": 1]> Second (x, c) => (y, unwanted) {{
            unwanted = Multinomial(x)
            y = If(c) <then_branch = t () => (float[2] e) <string[1] words = {{"1"}}> {{ {nodes} }},
                       else_branch = f () => (float[2] g) {{ g = Neg(x) }}>
        }} <domain: "local", opset_import: ["": 21]> Own (x) => (y) {{ y = StringSplit(x) }}
        <domain: "local", opset_import: ["": 21]> Uncalled (x) => (y) {{ y = ImageDecoder(x) }}""")
    )
    assert_alike(model(floats(2), False).values(), [-floats(2)])
    with pytest.raises(sk.CompileError, match=f"does not support: .*{lack}"):
        model(floats(2), True)


def test_every_standard_op_is_supported_in_every_opset_but_for_a_few():
    names = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
    lacking = set()
    for opset in range(7, onnx.defs.onnx_opset_version() + 1):
        proto = parsed("() => () {}", opset)
        for name in (name for name in names if onnx.defs.has(name, opset)):
            attributes = onnx.defs.get_schema(name, opset).attributes.keys() - {"format"}
            proto.graph.node.append(onnx.helper.make_node(name, [], [name], **dict.fromkeys(attributes, 0)))
            proto.graph.output.add(name=name)
        with pytest.raises(sk.CompileError) as caught:
            spvkit.onnx.load(proto)
        lacking.update(line.split(":")[0].strip() for line in caught.value.message.splitlines()[1:])
    on_strings = {"RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit"}
    on_strings |= {f"Constant with the attribute value_string{s}" for s in ("", "s")}
    on_strings |= {"TfIdfVectorizer with the attribute pool_strings"}
    assert lacking == {"ImageDecoder", "Multinomial", "SequenceMap", *on_strings}


@pytest.mark.parametrize(
    ("text", "opset", "cause"),
    [
        ("(float[2] x) => (float[2] y) { y = Add(x, x) }", 6, "Add of opset 6"),
        ("(float[2] x) => (float[2] y) { y = Add(x, x) }", 999, "has opset 999"),
        ("(string[2] x) => (string[2] y) { y = Identity(x) }", 21, "tensors of strings"),
        ("(float[2] x) => (float[2] y) { y = Add(x, z) }", 21, "'z' is used, but nothing makes it"),
        ("(float[2] x) => (float[2] y) { y = Add(x, z) z = Neg(y) }", 21, "has a cycle"),
        (
            '(float[2] x) => (float[2] y) { y = local.F(x) } <domain: "local"> F (x) => (y) { y = local.F(x) }',
            21,
            "recursive",
        ),
    ],
)
def test_an_invalid_model_is_refused_when_it_is_loaded(text, opset, cause):
    with pytest.raises(sk.Error, match=cause):
        spvkit.onnx.load(parsed(text, opset))


def test_a_file_cut_at_any_byte_is_called_truncated(tmp_path):
    proto = scaling()
    del proto.opset_import[1:]
    data = proto.SerializeToString()
    for size in range(1, len(data)):
        (tmp_path / "m.onnx").write_bytes(data[:size])
        with pytest.raises(sk.InvalidModuleError, match=rf"m\.onnx: .* truncated after {size} bytes"):
            spvkit.onnx.load(tmp_path / "m.onnx")


def test_a_damaged_file_loads_or_gets_an_error_of_ours():
    data, random, refused = scaling().SerializeToString(), np.random.default_rng(0), 0
    for _ in range(1000):
        damaged = bytearray(data)
        damaged[random.integers(len(data))] = random.integers(256)
        try:
            spvkit.onnx.load(bytes(damaged))
        except sk.Error:
            refused += 1
    assert 100 < refused < 900


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (LFS, "Git LFS pointer"),
        (b"\xef\xbb\xbf" + LFS, "Git LFS pointer"),
        (b"\r\n<html>", "HTML"),
        (b"", "empty"),
        (b"<!DOCTYPE html>", "HTML"),
        (b"PK\x03\x04", "zip"),
        (None, "No such"),
    ],
)
def test_another_kind_of_file_is_named(tmp_path, data, cause):
    if data is not None:
        (tmp_path / "m.onnx").write_bytes(data)
    with pytest.raises(sk.Error, match=cause):
        spvkit.onnx.load(tmp_path / "m.onnx")


@pytest.mark.device
def test_external_data_is_read_beside_the_model_or_where_its_link_leads(tmp_path):
    path, x = with_external_data(tmp_path / "blobs"), floats(2, 40)
    (tmp_path / "snapshot").mkdir()
    for file in path.parent.iterdir():
        (tmp_path / "snapshot" / file.name).symlink_to(file)
    for place in path, tmp_path / "snapshot" / "m.onnx":
        assert_alike(spvkit.onnx.load(place)(x, x[:, :1]).values(), [x * floats(40) + x[:, :1]])


@pytest.mark.parametrize(("data", "cause"), [(None, "is missing"), (bytes(99), "is truncated"), (LFS, "LFS pointer")])
def test_bad_external_data_is_named(tmp_path, data, cause):
    path = with_external_data(tmp_path)
    (tmp_path / "weights é.bin").unlink()
    if data:
        (tmp_path / "weights é.bin").write_bytes(data)
    with pytest.raises(sk.Error, match=f"'weights é.bin' of the tensor 'w' .*{cause}"):
        spvkit.onnx.load(path)


@pytest.mark.parametrize("location", ["../other.bin", "a/../../other.bin", "{}/other.bin", "link.bin"])
def test_external_data_outside_the_folder_is_refused(tmp_path, location):
    (tmp_path / "other.bin").write_bytes(bytes(200))
    path = with_external_data(tmp_path / "model", location.format(tmp_path))
    (tmp_path / "model" / "link.bin").symlink_to(tmp_path / "other.bin")
    with pytest.raises(sk.InvalidModuleError, match="outside the model's folder"):
        spvkit.onnx.load(path)
    with pytest.raises(sk.Error, match="load the model by its path"):
        spvkit.onnx.load(path.read_bytes())


@pytest.mark.device
@pytest.mark.parametrize(
    ("inputs", "kind", "cause"),
    [
        ({"z": floats(2, 40)}, TypeError, "there is no input 'z'; the model takes 'x', 'b'"),
        ({}, TypeError, "the input 'x' is missing"),
        ({"x": "text"}, TypeError, "the input 'x' must be an array, not str"),
        ({"x": np.zeros((2, 40))}, TypeError, "the input 'x' must have the dtype float32, not float64"),
        ({"x": floats(2, 4)}, ValueError, r"the input 'x' must be float32\[n, 40\], but has the shape \(2, 4\)"),
        ({"x": floats(40)}, ValueError, r"but has the shape \(40,\)"),
        ({"x": floats(3, 40)}, ValueError, r"'n' is 3 in the shape of the input 'x', but 2 in 'b'"),
    ],
)
def test_a_wrong_input_is_named_at_the_callers_line(inputs, kind, cause):
    with pytest.raises(kind, match=cause) as caught:
        spvkit.onnx.load(scaling())(b=floats(2, 1), **inputs)
    assert isinstance(caught.value, sk.Error) and caught.value.location.file == __file__


@pytest.mark.device
def test_a_token_outside_the_vocabulary_is_refused():
    model = spvkit.onnx.load(parsed("(int64[n] ids) => (float[n] y) { y = Gather(w, ids) }", weights={"w": floats(40)}))
    assert_alike(model([39, -40]).values(), [floats(40)[[39, 0]]])
    with pytest.raises(IndexError, match="the input 'ids' holds the index 40, for an axis of length 40") as refused:
        model([0, 40])
    with pytest.raises(IndexError) as fault:
        model(sk.asarray([0, 40]))["y"].tolist()
    assert refused.value.location.file == fault.value.location.file == __file__


def test_a_plain_model_loads_without_the_slow_imports(tmp_path):
    onnx.save(scaling(), tmp_path / "m.onnx")
    code = "import sys, spvkit.onnx; spvkit.onnx.load(sys.argv[1]); print({'ml_dtypes', 'onnx'} & set(sys.modules))"
    done = subprocess.run([sys.executable, "-c", code, tmp_path / "m.onnx"], capture_output=True, text=True, check=True)
    assert done.stdout == "set()\n"
