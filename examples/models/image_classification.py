"""Names what a photograph shows, with ResNet-18.

    pip install '.[onnx]' huggingface_hub safetensors pillow
    python tools/export_models.py models resnet18
    python examples/models/image_classification.py models/resnet18.onnx photo.jpg

A model can be called inside a jitted function, so the scaling before it and the softmax after it are fused with it.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import spvkit as sk
import spvkit.onnx

MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def classify(model, image, count=5, side=224):
    """The probabilities and the numbers of the likeliest classes."""

    @sk.jit
    def likeliest(pixels):
        scaled = (pixels / 255 - MEAN) / DEVIATION
        logits = model(pixel_values=sk.moveaxis(scaled, -1, 0)[None])["logits"]
        return sk.topk(sk.nn.softmax(logits[0]), count)

    middle = ImageOps.fit(ImageOps.exif_transpose(image).convert("RGB"), (side, side), Image.Resampling.BICUBIC)
    return [part.tolist() for part in likeliest(np.asarray(middle))]


def imagenet_labels():
    """ResNet-18's repository does not list them, and this one has the same classes."""
    from huggingface_hub import hf_hub_download

    return json.loads(Path(hf_hub_download("microsoft/resnet-50", "config.json")).read_bytes())["id2label"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("image")
    arguments = parser.parse_args()
    labels = imagenet_labels()
    for probability, number in zip(
        *classify(spvkit.onnx.load(arguments.model), Image.open(arguments.image)), strict=True
    ):
        print(f"{probability:6.1%}  {labels[str(number)]}")


if __name__ == "__main__":
    main()
