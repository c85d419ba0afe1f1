import gc
import json
import pickle
import struct
import sys
import tracemalloc
import weakref
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from gguf_cases import dequantized, random_blocks, write_gguf
from safetensors.numpy import save_file

import spvkit as sk
from spvkit import weights as loader
from spvkit.base.errors import BadValueError, FileError

pytestmark = pytest.mark.usefixtures("on_a_device")

ARRAYS = {
    "matrix": np.arange(12, dtype=np.float32).reshape(3, 4),
    "half": np.float16([1.5, -2, 3]),
    "wide": np.int64([[1 << 40]]),
}
METADATA = {"name": "tiny", "layers": 2, "tokens": ["a", "", "ü"], "scores": [0.5, 1.0], "nested": [[1], [2, 3]]}


def assert_same(weights, arrays):
    assert weights.keys() == arrays.keys()
    for name, array in arrays.items():
        np.testing.assert_array_equal(np.asarray(weights[name]), array, strict=True)


def test_safetensors(tmp_path, monkeypatch):
    monkeypatch.setattr(loader, "_CHUNK_BYTES", 16)
    others = {"brain": np.array([1, 3], ml_dtypes.bfloat16), "flags": np.array([True, False]), "none": np.zeros((0, 2))}
    arrays = ARRAYS | others | {"scalar": np.array(7, np.uint8)}
    save_file(arrays, tmp_path / "model.safetensors", {"format": "pt"})
    for weights in (
        sk.load_weights(tmp_path),
        pickle.loads(pickle.dumps(sk.load_weights(tmp_path / "model.safetensors"))),
    ):
        assert_same(weights, arrays)
        assert weights.metadata == {"format": "pt"}


def test_gguf_whole_and_split(tmp_path):
    weights = sk.load_weights(write_gguf(tmp_path / "a.gguf", ARRAYS, METADATA))
    assert_same(weights, ARRAYS)
    assert weights.metadata == {"general.architecture": "llama", **METADATA}
    (folder := tmp_path / "split").mkdir()
    write_gguf(folder / "b.gguf", ARRAYS, split_max_tensors=2)
    assert_same(sk.load_weights(folder), ARRAYS)
    with pytest.raises(BadValueError, match="name the first"):
        sk.load_weights(folder / "b-00002-of-00002.gguf")


def test_weights_are_a_dict_to_jit_and_keep_their_metadata(tmp_path):
    blocks, x = random_blocks("q8_0", (3, 32), is_tame=True), np.ones(32, np.float32)
    weights = sk.load_weights(write_gguf(tmp_path / "a.gguf", {"w": (blocks, "q8_0"), "b": x[:3]}, METADATA))

    def layer(weights):
        return sk.nn.linear(x, weights["w"], weights["b"]) * weights.metadata["layers"]

    for y in sk.jit(layer)(weights), sk.jit(lambda: layer(weights))(), sk.jit(layer).compile(weights)(weights):
        np.testing.assert_allclose(y, 2 * (dequantized(blocks, "q8_0").sum(1) + 1), rtol=1e-5)


def test_a_jitted_function_does_not_keep_the_weights_that_it_read(tmp_path):
    model = SimpleNamespace(weights=sk.load_weights(write_gguf(tmp_path / "a.gguf", ARRAYS)))
    doubled, matrix = sk.jit(lambda model: 2 * model.weights["matrix"]), weakref.ref(model.weights["matrix"])
    np.testing.assert_array_equal(doubled(model), 2 * ARRAYS["matrix"])
    del model
    gc.collect()
    assert matrix() is None


def test_pack_changes_no_weight_and_leaves_what_is_no_matrix_of_blocks(tmp_path):
    values = np.random.default_rng(0).standard_normal((5, 64), np.float32)
    arrays = {"f16": values.astype(np.float16), "bf16": values.astype(ml_dtypes.bfloat16)}
    others = {"single": values, "row": arrays["f16"][0], "odd": arrays["f16"].reshape(8, 40)}
    save_file(arrays | others, tmp_path / "model.safetensors")
    weights = sk.load_weights(tmp_path, pack=True)
    for format, array in arrays.items():
        assert weights[format].format == format
        np.testing.assert_array_equal(weights.pop(format).dequantize(), array.astype(np.float32))
    assert_same(weights, others)


def test_shards(tmp_path):
    (folder := tmp_path / "model").mkdir()
    for name, array in ARRAYS.items():
        save_file({name: array}, folder / f"{name}.safetensors")
    save_file(ARRAYS, tmp_path / "outside.safetensors")
    with pytest.raises(BadValueError, match="name one"):
        sk.load_weights(folder)
    index, homes = folder / "model.safetensors.index.json", {name: f"{name}.safetensors" for name in ARRAYS}
    index.write_text(json.dumps({"metadata": {"total_size": 62}, "weight_map": homes}))
    assert_same(sk.load_weights(folder), ARRAYS)
    assert sk.load_weights(index).metadata == {"total_size": 62}
    for home, kind, text in [
        ("../outside.safetensors", BadValueError, "outside its folder"),
        (str(tmp_path / "outside.safetensors"), BadValueError, "outside its folder"),
        ("wide.safetensors", BadValueError, "no such array"),
        ("absent.safetensors", FileError, "absent.safetensors"),
        (3, BadValueError, "weight_map"),
    ]:
        index.write_text(json.dumps({"weight_map": homes | {"half": home}}))
        with pytest.raises(kind, match=text):
            sk.load_weights(index)


@pytest.fixture(params=["gguf", "safetensors"])
def file(request, tmp_path):
    path = tmp_path / f"model.{request.param}"
    if request.param == "gguf":
        return write_gguf(path, ARRAYS | {"packed": (random_blocks("q4_0", (16, 32)), "q4_0")}, METADATA)
    save_file(ARRAYS, path)
    return path


def test_a_file_that_is_cut_anywhere_is_refused(file):
    whole = file.read_bytes()
    for length in range(0, len(whole), 3):
        file.write_bytes(whole[:length])
        with pytest.raises(BadValueError, match=f"cannot load .*{file.name}"):
            sk.load_weights(file)


def test_a_huge_number_anywhere_takes_no_memory(file):
    whole, refused = file.read_bytes(), 0
    sk.load_weights(file)
    tracemalloc.start()
    for at in range(min(len(whole), 480)):
        file.write_bytes(whole[:at] + struct.pack("<I", 0x7FFFFFF0) + whole[at + 4 :])
        try:
            assert sum(array.nbytes for array in sk.load_weights(file).values()) < 2 * len(whole)
        except BadValueError:
            refused += 1
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert refused > 150 and peak < 16 << 20


@pytest.mark.parametrize("name", ["modèle 1.gguf", "modèle 1.safetensors"])
def test_files_that_are_taken_for_weights_are_named(tmp_path, name):
    starts = {
        "Git LFS": b"version https://git-lfs.github.com/spec/v1\n",
        "web page": b"\n<!DOCTYPE html>",
        "torch.save": b"PK\3\4" + bytes(60),
    }
    for text, start in starts.items():
        (tmp_path / name).write_bytes(start)
        with pytest.raises(BadValueError, match=text):
            sk.load_weights(tmp_path / name)


def test_other_problems_are_explained(file, monkeypatch):
    with pytest.raises(FileError, match="No such file"):
        sk.load_weights(file.with_name("absent"))
    with pytest.raises(BadValueError, match="'w' has the type IQ2_XS"):
        sk.load_weights(write_gguf(file.with_name("other"), {"w": (random_blocks("iq2_xs", (1, 256)), "iq2_xs")}))
    monkeypatch.setitem(sys.modules, file.suffix[1:], None)
    with pytest.raises(ImportError, match="extra weights: pip install"):
        sk.load_weights(file)
