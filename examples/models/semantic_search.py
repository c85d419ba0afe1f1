"""Semantic search with all-MiniLM-L6-v2, as it is published.

    pip install '.[onnx]' huggingface_hub 'tokenizers>=1'
    python examples/models/semantic_search.py "How do I keep bread fresh?" [sentences.txt]

The model turns each token into a vector. Their mean stands for the sentence, and sentences that mean alike things
point alike. The batch size and the length are symbolic in the file, and each call may have its own.
"""

import argparse
from pathlib import Path

import numpy as np

import spvkit as sk
import spvkit.onnx

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "A loaf stays soft for days in a closed box at room temperature.",
    "The train to the coast leaves every twenty minutes.",
    "Shaders are compiled to SPIR-V before the driver sees them.",
    "Tomato plants need sun, and water at the roots.",
    "The central bank left interest rates unchanged.",
    "Our cat sleeps on the radiator all winter.",
]


@sk.jit
def unit_means(vectors, mask):
    totals = sk.sum(vectors * mask[..., None], axis=1)
    return totals / sk.sqrt(sk.sum(totals * totals, axis=1, keepdims=True))


def published():
    from huggingface_hub import hf_hub_download
    from tokenizers import Padding, Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.padding = Padding()  # To the longest in each batch.
    return spvkit.onnx.load(hf_hub_download(REPOSITORY, "onnx/model.onnx")), tokenizer.compile()


def embed(model, tokenizer, sentences):
    tokens = tokenizer.encode_batch(sentences)
    ids, mask = np.array([each.ids for each in tokens]), np.array([each.attention_mask for each in tokens])
    outputs = model(input_ids=ids, attention_mask=mask, token_type_ids=np.zeros_like(ids))
    return unit_means(outputs["last_hidden_state"], mask)


def search(model, tokenizer, question, sentences, count=3):
    texts = [question, *sentences]
    vectors = sk.concat([embed(model, tokenizer, texts[start : start + 32]) for start in range(0, len(texts), 32)])
    scores, places = sk.topk(vectors[1:] @ vectors[0], min(count, len(sentences)))
    return [(score, sentences[place]) for score, place in zip(scores.tolist(), places.tolist(), strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("question", nargs="?", default="How do I keep bread fresh?")
    parser.add_argument("file", nargs="?", type=Path, help="a sentence on each line")
    arguments = parser.parse_args()
    lines = arguments.file.read_text(encoding="utf-8-sig").splitlines() if arguments.file else SENTENCES
    for score, sentence in search(*published(), arguments.question, list(filter(None, lines))):
        print(f"{score:5.2f}  {sentence}")


if __name__ == "__main__":
    main()
