"""examples/models/chat.py on tiny generated models, beside a decoder in NumPy that has no cache."""

import json
import sys
from importlib import import_module
from itertools import islice
from pathlib import Path

import gguf
import numpy as np
import pytest
from gguf_cases import dequantized, kind_of, write_gguf
from safetensors.numpy import save_file

import spvkit as sk

pytestmark = pytest.mark.device
WIDTH, HEADS, KV_HEADS, HEAD, LAYERS, THETA, EPS = 64, 4, 2, 16, 2, 500.0, 1e-3
TOKENS = ["<|im_start|>", "<|im_end|>", *"abcdefghijklmnopqrstuvwxyz12Ġ", "ab", "Ġab", "12"]
MERGES = ["a b", "Ġ ab", "1 2"]
TEMPLATE = "<|im_start|>{{ messages[0].content }}<|im_end|>{% if add_generation_prompt %}z{% endif %}"
PROMPT = [0, 31, 32, 28, 29, 1, 27]
"""Of "ab ab12". Qwen's pattern keeps digits apart."""
LLAMA3 = {"factor": 8, "low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": 32}


@pytest.fixture
def chat(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).resolve().parents[2] / "examples/models")
    return import_module("chat")


def weights_of(family):
    layer = {"input_layernorm": (WIDTH,), "post_attention_layernorm": (WIDTH,)}
    layer |= {f"mlp.{name}_proj": (WIDTH, WIDTH) for name in ("gate", "up", "down")}
    layer |= {f"self_attn.{name}_proj": (HEAD * (KV_HEADS if name in "kv" else HEADS), WIDTH) for name in "qkvo"}
    layer |= {f"self_attn.{name}_norm": (HEAD,) for name in "qk" if family == "qwen3"}
    shapes = {f"model.layers.{at}.{name}.weight": shape for at in range(LAYERS) for name, shape in layer.items()}
    if family == "qwen2":
        biased = [name for name in shapes if name.endswith(("q_proj.weight", "k_proj.weight", "v_proj.weight"))]
        shapes |= {name.replace("weight", "bias"): shapes[name][:1] for name in biased}
    shapes |= {"model.embed_tokens.weight": (len(TOKENS), WIDTH), "model.norm.weight": (WIDTH,)}
    shapes |= {"lm_head.weight": (len(TOKENS), WIDTH)} if family != "qwen3" else {}
    random = np.random.default_rng(1)
    values = {
        name: random.standard_normal(shape, np.float32) / shape[-1] ** (len(shape) / 2 - 0.5)
        for name, shape in shapes.items()
    }
    # Rounded so that a file holds them exactly, packed or not.
    return {name: dequantized(packed(w), "q8_0") if w.ndim == 2 else w for name, w in values.items()}


def packed(matrix):
    return gguf.quantize(matrix, kind_of("q8_0"))


def slowing(family):
    """By how much Llama 3 divides each frequency."""
    wavelengths = 2 * np.pi * THETA ** (np.arange(0, HEAD, 2) / HEAD)
    kept = np.clip((32 / wavelengths - 1) / (4 - 1), 0, 1) if family == "llama" else np.ones(HEAD // 2)
    return 1 / (kept + (1 - kept) / 8)


def expected_logits(family, tokens):
    w, count = weights_of(family), len(tokens)
    turn = np.exp(1j * np.arange(count)[:, None, None] / THETA ** (np.arange(0, HEAD, 2) / HEAD) / slowing(family))

    def norm(x, name):
        return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + EPS) * w[f"{name}.weight"]

    def linear(x, name):
        return x @ w[f"{name}_proj.weight"].T + w.get(f"{name}_proj.bias", 0)

    def turned(x, name):
        x = norm(x, f"{name}_norm") if family == "qwen3" else x
        return (x[..., : HEAD // 2] + 1j * x[..., HEAD // 2 :]) * turn

    x = w["model.embed_tokens.weight"][tokens].astype(float)
    for at in (f"model.layers.{layer}." for layer in range(LAYERS)):
        h, shared = norm(x, at + "input_layernorm"), np.arange(HEADS) // (HEADS // KV_HEADS)
        q, k, v = (linear(h, f"{at}self_attn.{name}").reshape(count, -1, HEAD) for name in "qkv")
        scores = np.einsum(
            "ihd,jhd->hij", turned(q, at + "self_attn.q"), turned(k, at + "self_attn.k").conj()[:, shared]
        )
        shares = np.tril(np.exp(scores.real / HEAD**0.5))
        h = np.einsum("hij,jhd->ihd", shares / shares.sum(-1, keepdims=True), v[:, shared])
        x = x + linear(h.reshape(count, -1), at + "self_attn.o")
        gate, up = (linear(norm(x, at + "post_attention_layernorm"), f"{at}mlp.{name}") for name in ("gate", "up"))
        x = x + linear(gate / (1 + np.exp(-gate)) * up, at + "mlp.down")
    return norm(x, "model.norm") @ w.get("lm_head.weight", w["model.embed_tokens.weight"]).T


def expected_reply(family, count):
    tokens = list(PROMPT)
    for _ in range(count):
        tokens.append(int(expected_logits(family, tokens)[-1].argmax()))
    return tokens[len(PROMPT) :]


def as_folder(family, folder, **changes):
    save_file(weights_of(family), folder / "model.safetensors")
    config = {"model_type": family, "hidden_size": WIDTH, "num_hidden_layers": LAYERS, "rms_norm_eps": EPS}
    config |= {"num_attention_heads": HEADS, "num_key_value_heads": KV_HEADS, "rope_theta": THETA}
    config |= {"rope_scaling": {"rope_type": "llama3", **LLAMA3} if family == "llama" else None}
    as_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    tokenizer = {
        "version": "1.0",
        "added_tokens": [{"id": at, "content": TOKENS[at], "special": True, **flags} for at in range(2)],
        "model": {"type": "BPE", "vocab": {token: at for at, token in enumerate(TOKENS)}, "merges": MERGES[:2]},
        "pre_tokenizer": as_bytes,
        "decoder": as_bytes,
    }
    files = {"config": config | changes, "tokenizer": tokenizer, "tokenizer_config": {"chat_template": TEMPLATE}}
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder


def as_gguf(family, folder):
    arrays, names = {}, gguf.get_tensor_name_map(gguf.MODEL_ARCH[family.upper()], LAYERS)
    for name, w in weights_of(family).items():
        if family == "llama" and name.endswith(("q_proj.weight", "k_proj.weight")):
            w = w.reshape(-1, 2, HEAD // 2, WIDTH).swapaxes(1, 2).reshape(w.shape)
        arrays[names.get_name(name, (".weight", ".bias"))] = (packed(w), "q8_0") if w.ndim == 2 else w
    arrays |= {"rope_freqs.weight": slowing(family).astype(np.float32)} if family == "llama" else {}
    sizes = {"block_count": LAYERS, "embedding_length": WIDTH, "rope.freq_base": THETA, "attention.head_count": HEADS}
    sizes |= {"attention.head_count_kv": KV_HEADS, "attention.layer_norm_rms_epsilon": EPS}
    text = {"model": "gpt2", "pre": "qwen2", "tokens": TOKENS, "merges": MERGES, "eos_token_id": 1}
    text["token_type"] = [3, 3] + [1] * (len(TOKENS) - 2)
    metadata = {f"{family}.{key}": value for key, value in sizes.items()} | {"tokenizer.chat_template": TEMPLATE}
    metadata |= {f"tokenizer.ggml.{key}": value for key, value in text.items()}
    return write_gguf(folder / "model.gguf", arrays, metadata, arch=family)


def run(chat, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["chat.py", *map(str, arguments)])
    chat.main()


@pytest.mark.parametrize("write", [as_folder, as_gguf])
@pytest.mark.parametrize("family", ["llama", "qwen2", "qwen3"])
def test_each_family_gives_the_logits_of_numpy(chat, family, write, tmp_path):
    model = chat.Model(*(chat.from_gguf if write is as_gguf else chat.from_folder)(write(family, tmp_path)), 32)
    tokens = np.random.default_rng(0).integers(len(TOKENS), size=16, dtype=np.int32)
    logits = sk.jit(lambda tokens, end: model.logits(model.forward(tokens, 8, end)))
    found = np.concatenate([logits(tokens[:8], 8), logits(tokens[8:], 16)])
    np.testing.assert_allclose(found, expected_logits(family, tokens), atol=2e-4)


def test_float16_factors_give_nearly_the_same_logits(chat, tmp_path):
    model = chat.Model(*chat.from_gguf(as_gguf("qwen3", tmp_path)), 8, dtype=sk.float16)
    found = sk.jit(lambda tokens: model.logits(model.forward(tokens, 7, 7)))(np.int32(PROMPT))
    np.testing.assert_allclose(found, expected_logits("qwen3", PROMPT), atol=0.02)


@pytest.mark.parametrize("write", [as_folder, as_gguf])
def test_the_command_streams_the_likeliest_reply(chat, write, tmp_path, monkeypatch, capsys):
    run(chat, monkeypatch, write("llama", tmp_path), "--prompt", "ab ab12", "--tokens", 9, "--greedy")
    reply, (out, err) = expected_reply("llama", 9), capsys.readouterr()
    assert len(set(reply)) > 3 and min(reply) > 1
    assert out == "".join(TOKENS[token] for token in reply).replace("Ġ", " ") + "\n"
    assert "Prompt: 7 tokens" in err and "Reply: 9 tokens" in err


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "tokenizer_config.json"])
def test_a_text_file_may_have_a_bom_and_is_named_if_it_is_damaged(chat, name, tmp_path, monkeypatch, capsys):
    file = (folder := as_folder("llama", tmp_path)) / name
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes())
    run(chat, monkeypatch, folder, "--prompt", "ab ab12", "--tokens", 1, "--greedy")
    assert "Prompt: 7 tokens" in capsys.readouterr().err
    file.write_bytes(file.read_bytes()[:20])
    with pytest.raises(SystemExit, match=f"cannot read .*{name}: "):
        run(chat, monkeypatch, folder, "--prompt", "ab")


def test_a_long_prompt_goes_in_chunks_and_the_reply_ends_with_the_cache(chat, tmp_path, monkeypatch):
    monkeypatch.setattr(chat, "CHUNK", 3)
    model = chat.Model(*chat.from_gguf(as_gguf("llama", tmp_path)), 12)
    assert list(islice(model.generate(PROMPT, top_k=1), 20)) == expected_reply("llama", 6)


def test_tokens_are_drawn_from_the_softmax_of_the_likeliest(chat, tmp_path):
    model = chat.Model(*chat.from_gguf(as_gguf("llama", tmp_path)), 12, seed=0)
    counts = np.bincount([next(model.generate([5], 0.5, 4)) for _ in range(400)], minlength=len(TOKENS))
    logits = expected_logits("llama", [5])[0]
    shares = np.exp(logits / 0.5) * (logits >= np.sort(logits)[-4])
    np.testing.assert_allclose(counts / 400, shares / shares.sum(), atol=0.07)
    assert not counts[shares == 0].any()


def test_sentencepiece_merges_by_score_and_falls_back_on_bytes(chat):
    tokens = ["<s>", "▁", "a", "b", "c", "ab", "bc", "▁a", *(f"<0x{byte:02X}>" for byte in range(256))]
    given = {"model": "llama", "tokens": tokens, "token_type": [3] + [1] * 7 + [6] * 256, "bos_token_id": 0}
    given["scores"] = [0, 0, 0, 0, 0, -2, -1, -3] + [0] * 256
    tokenizer = import_module("chat_tokenizer").ChatTokenizer.from_gguf(
        {f"tokenizer.ggml.{k}": v for k, v in given.items()}
    )
    assert (found := tokenizer.encode("abc abé")) == [0, 7, 6, 1, 5, 8 + 0xC3, 8 + 0xA9]
    stream = tokenizer.stream()
    assert "".join(stream(token) or "" for token in found[1:]) == " abc abé"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "gemma"}, "architecture is gemma"),
        ({"rope_scaling": {"rope_type": "yarn"}}, "by yarn"),
        ({"use_sliding_window": True}, "sliding window"),
        ({"num_hidden_layers": 3}, "lacks 'attn_norm.weight'"),
        (None, "no file or folder"),
    ],
)
def test_a_model_that_it_cannot_run_is_refused_in_one_line(chat, changes, message, tmp_path, monkeypatch):
    path = as_folder("llama", tmp_path, **changes) if changes else tmp_path / "absent.gguf"
    with pytest.raises(SystemExit, match=message):
        run(chat, monkeypatch, path, "--prompt", "ab")
