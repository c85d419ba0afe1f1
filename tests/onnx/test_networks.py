"""The examples and the export script, on small networks with random weights and on MiniLM as published."""

import runpy
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from onnx_checks import assert_alike, expected_of, floats
from PIL import Image

import spvkit.onnx

pytestmark = pytest.mark.device
ROOT = Path(__file__).resolve().parents[2]


def script(path):
    return runpy.run_path(str(ROOT / path))


def random_weights(shapes):
    return {name: floats(*shape, seed=seed) * 0.5 for seed, (name, shape) in enumerate(shapes.items())}


def small_decoder(width=24, layers=3):
    shapes = {"wte.weight": (50, width), "wpe.weight": (40, width), "ln_f.weight": (width,), "ln_f.bias": (width,)}
    parts = {"ln_1": (width,), "ln_2": (width,), "attn.c_attn": (width, 3 * width)}
    parts |= dict.fromkeys(("attn.c_proj", "mlp.c_fc", "mlp.c_proj"), (width, width))
    for layer in range(layers):
        for part, shape in parts.items():
            shapes |= {f"h.{layer}.{part}.weight": shape, f"h.{layer}.{part}.bias": shape[-1:]}
    weights = random_weights(shapes)
    # Weak positions would leave it repeating one token.
    weights["wpe.weight"] *= 8
    return script("tools/export_models.py")["gpt2"](weights, heads=2)


def test_a_decoder_picks_the_same_tokens_and_stops_compiling():
    proto, prompt = small_decoder(), [3, 1, 4, 1, 5, 9, 2, 6, 5]
    model, plans, tokens = spvkit.onnx.load(proto), [], []
    model.progress = lambda done, total: done or plans[-1].append(total)
    plans.append([])
    for token in script("examples/models/text_generation.py")["generate"](model, prompt, 16):
        tokens.append(token)
        plans.append([])
    assert not any(plans[2:])
    ids = np.array([prompt + tokens[:-1]])
    empty = {name: floats(1, 2, 0, 12) for name in model.inputs if "past" in name}
    logits = expected_of(proto, {"input_ids": ids, "attention_mask": np.ones_like(ids), **empty})[0]
    assert logits[0, len(prompt) - 1 :].argmax(-1).tolist() == tokens and len(set(tokens)) > 2


def test_one_saved_decoder_takes_a_prompt_with_no_past_and_then_its_tokens(tmp_path):
    spvkit.onnx.load(proto := small_decoder(width=4, layers=1)).compile().save(tmp_path)
    program, (keys, values) = spvkit.load(tmp_path, recompile=False), np.zeros((2, 1, 2, 0, 2), np.float32)
    for ids in np.array([[3, 1, 4]]), np.array([[1]]):
        inputs = {"input_ids": ids, "attention_mask": np.ones((1, keys.shape[2] + ids.size), np.int64)}
        inputs |= {"past_key_values.0.key": keys, "past_key_values.0.value": values}
        assert_alike(program(**inputs).values(), expected := expected_of(proto, inputs))
        _, keys, values = expected


def test_a_residual_network_classifies_an_image():
    shapes = {"fc.weight": (7, 4), "fc.bias": (7,)}
    block = ("conv1", "bn1", 3), ("conv2", "bn2", 3), ("downsample.0", "downsample.1", 1)
    for conv, norm, size in ("conv1", "bn1", 3), *((f"layer1.0.{c}", f"layer1.0.{n}", size) for c, n, size in block):
        shapes[f"{conv}.weight"] = 4, 3 if conv == "conv1" else 4, size, size
        shapes |= {f"{norm}.{part}": (4,) for part in ("weight", "bias", "running_mean", "running_var")}
    weights = {name: abs(x) + 0.5 if "var" in name else x for name, x in random_weights(shapes).items()}
    proto, example = (
        script("tools/export_models.py")["resnet"](weights),
        script("examples/models/image_classification.py"),
    )
    pixels = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)
    probabilities, classes = example["classify"](spvkit.onnx.load(proto), Image.fromarray(pixels), 3, side=16)
    scaled = (pixels / np.float32(255) - example["MEAN"]) / example["DEVIATION"]
    powers = np.exp(expected_of(proto, {"pixel_values": scaled.transpose(2, 0, 1)[None]})[0][0])
    assert classes == np.argsort(-powers)[:3].tolist()
    assert_alike([np.float32(probabilities)], [powers[classes] / powers.sum()])


def test_minilm_as_published_finds_the_answer(unavailable):
    from huggingface_hub import hf_hub_download

    example = script("examples/models/semantic_search.py")
    try:
        model, tokenizer = example["published"]()
    except OSError as problem:
        unavailable(f"MiniLM cannot be downloaded: {problem}")
    session = onnxruntime.InferenceSession(hf_hub_download(example["REPOSITORY"], "onnx/model.onnx"))

    def compared(**inputs):
        assert not inputs["attention_mask"].all()
        assert_alike((outputs := model(**inputs)).values(), session.run(None, inputs))
        return outputs

    sentences = ["Trains are late.", "Store a loaf in a box.", "Cats sleep."]
    assert example["search"](compared, tokenizer, "Keeping bread fresh", sentences, 1)[0][1] == sentences[1]
