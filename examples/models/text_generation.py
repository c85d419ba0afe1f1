"""Continues a text with DistilGPT2, taking the likeliest token each time.

    pip install '.[onnx]' huggingface_hub safetensors 'tokenizers>=1'
    python tools/export_models.py models distilgpt2
    python examples/models/text_generation.py models/distilgpt2.onnx "The best way to learn a language is"

The model gives back the keys and values of all the tokens so far. They stay on the device as the next call's inputs,
and only the chosen token is read. The cache grows at each step, but one plan serves many lengths.
"""

import argparse
from collections.abc import Iterator

import numpy as np

import spvkit as sk
import spvkit.onnx


def generate(model, prompt: list[int], count: int) -> Iterator[int]:
    shapes = {name: input.shape for name, input in model.inputs.items() if name.startswith("past_key_values")}
    cache = {name: sk.zeros((1, heads, 0, width)) for name, (_, heads, _, width) in shapes.items()}
    fresh = prompt
    for total in range(len(prompt), len(prompt) + count):
        outputs = model(input_ids=[fresh], attention_mask=np.ones((1, total), np.int64), **cache)
        fresh = [int(sk.argmax(outputs.pop("logits")[0, -1]))]
        cache = {name.replace("present", "past_key_values"): value for name, value in outputs.items()}
        yield fresh[0]


def main():
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("prompt", nargs="?", default="The best way to learn a language is")
    parser.add_argument("--tokens", type=int, default=24)
    arguments = parser.parse_args()
    tokenizer = Tokenizer.from_file(hf_hub_download("distilbert/distilgpt2", "tokenizer.json")).compile()
    stream = tokenizer.decode_stream()
    prompt = list(tokenizer.encode(arguments.prompt).ids) or [tokenizer.token_to_id("<|endoftext|>")]
    print(arguments.prompt, end="", flush=True)
    for token in generate(spvkit.onnx.load(arguments.model), prompt, arguments.tokens):
        print(stream.step(token) or "", end="", flush=True)
    print()


if __name__ == "__main__":
    main()
