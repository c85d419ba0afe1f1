"""GGUF files with random blocks, and what the gguf package makes of them."""

import gguf
import numpy as np

FORMATS = "q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq4_nl", "mxfp4"


def kind_of(format):
    return gguf.GGMLQuantizationType[format.upper()]


def random_blocks(format, shape, is_tame=False):
    """Bytes with any scales at all. Tame ones are finite, and not so far apart that a sum hides the small ones."""
    block, size = gguf.GGML_QUANT_SIZES[kind_of(format)]
    blocks = np.random.default_rng(0).integers(0, 256, (*shape[:-1], shape[-1] // block, size), np.uint8)
    if format == "mxfp4":
        blocks[..., 0] = blocks[..., 0] % 4 + 125 if is_tame else np.resize(np.arange(256), blocks.shape[:-1])
    elif is_tame:
        for at in {"q2_k": (81, 83), "q3_k": (109,), "q6_k": (209,)}.get(format, (1, 3)):
            blocks[..., at] = blocks[..., at] & 0x87 | 0x28
    return blocks.reshape(*shape[:-1], -1)


def dequantized(blocks, format):
    with np.errstate(all="ignore"):
        return gguf.dequantize(blocks, kind_of(format))


def write_gguf(path, arrays, metadata=(), arch="llama", **options):
    """An array is plain, or a pair of blocks and their format."""
    writer = gguf.GGUFWriter(path, arch, **options)
    for key, value in dict(metadata).items():
        kind = gguf.GGUFValueType.get_type(value)
        writer.add_key_value(key, value, kind)
    for name, array in arrays.items():
        data, format = array if isinstance(array, tuple) else (array, None)
        writer.add_tensor(name, data, raw_dtype=format and kind_of(format))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
