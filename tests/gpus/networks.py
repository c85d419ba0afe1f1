"""ResNet-18 with random weights, as ONNX."""

import runpy
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]


def resnet18():
    random, weights = np.random.default_rng(0), {}

    def add(conv, norm, outputs, inputs, size):
        weights[f"{conv}.weight"] = random.normal(0, (inputs * size * size) ** -0.5, (outputs, inputs, size, size))
        for part in ("weight", "bias", "running_mean", "running_var"):
            weights[f"{norm}.{part}"] = random.uniform(0.5, 1, outputs)

    add("conv1", "bn1", inputs := 64, 3, 7)
    for layer, width in enumerate((64, 128, 256, 512), 1):
        for block in (f"layer{layer}.0", f"layer{layer}.1"):
            add(f"{block}.conv1", f"{block}.bn1", width, inputs, 3)
            add(f"{block}.conv2", f"{block}.bn2", width, width, 3)
            if inputs != width:
                add(f"{block}.downsample.0", f"{block}.downsample.1", width, inputs, 1)
            inputs = width
    weights |= {"fc.weight": random.normal(0, 0.05, (1000, 512)), "fc.bias": np.zeros(1000)}
    export = runpy.run_path(str(ROOT / "tools/export_models.py"))["resnet"]
    return export({name: array.astype(np.float32) for name, array in weights.items()})
