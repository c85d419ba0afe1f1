"""Times the GLSL trials beside this file over their settings, checked against PyTorch. One JSON line a setting.

    python sweep.py build DIR       # needs glslang 16, cc and Vulkan's headers (INCLUDE names their folder)
    python sweep.py run DIR [family ...]      # on the card; ROBUST=1 turns robustBufferAccess on
    SMALL=1 ...                     # both steps, to check the KHR trials on lavapipe 26
"""

import ctypes as c
import itertools
import json
import os
import subprocess
import sys
import time
from pathlib import Path

HERE, SMALL = Path(__file__).parent, bool(os.environ.get("SMALL"))
LANES, T = (8, 8) if SMALL else (32, 16)


def grid(names, *axes):
    """Every combination of the axes; a tuple on an axis sets several names."""
    rows = (sum((v if isinstance(v, tuple) else (v,) for v in row), ()) for row in itertools.product(*axes))
    return [dict(zip(names.split(), row)) for row in rows]


SETTINGS = {
    "matmul_khr": grid("BM BN BK WM WN STAGES NT", [
        (128, 128, 32, 4, 2, 2), (128, 128, 32, 2, 2, 2), (128, 128, 32, 2, 2, 1), (128, 128, 64, 2, 2, 1), (128, 128, 64, 4, 2, 1),
        (128, 256, 32, 2, 4, 1), (256, 128, 32, 4, 2, 1), (128, 256, 16, 2, 4, 2), (64, 128, 64, 2, 2, 1), (64, 64, 64, 2, 2, 2)], [0, 1]),
    "matmul_nv2": grid("BM BN BK SIZE UNROLL NT CLAMP ALIGNED", [
        (128, 256, 32, 256), (128, 256, 64, 256), (256, 128, 64, 256), (128, 128, 32, 128), (128, 128, 64, 128), (128, 128, 64, 256), (64, 128, 64, 128)],
        [1, 4], [0, 1], [(0, 1)]) + grid("BM BN BK SIZE UNROLL NT CLAMP ALIGNED", [(128, 256, 64, 256)], [1, 8], [1], [(1, 1), (0, 0), (1, 0)]),
    "matmul_f32": grid("BM BN BK RM RN", [(128, 128, 8, 2, 2), (128, 128, 16, 2, 2), (128, 128, 8, 4, 2), (128, 128, 16, 4, 2), (128, 128, 8, 2, 4),
                                         (128, 256, 8, 2, 4), (256, 128, 8, 4, 2), (64, 128, 16, 2, 2), (64, 64, 16, 1, 1)]),
    "attention_nv2": grid("BR BC SIZE D CAUSAL", [(64, 64, 128), (64, 32, 128), (128, 64, 128), (128, 64, 256), (128, 128, 256), (64, 128, 128)], [(64, 0), (128, 1)]),
    "attention_khr": grid("WM BC D CAUSAL", [(4, 32), (8, 32), (4, 64)], [(64, 0)]) + grid("WM BC D CAUSAL", [(4, 32), (8, 32)], [(128, 1)]),
    "gemv": grid("SIZE ROWS UNROLL", [64, 256], [1, 2, 4], [1, 4]),
    "softmax": grid("SIZE WIDTH", [128, 256, 512, 1024], [8192]),
    "add": grid("SIZE VECTOR UNROLL", [256], ["float", "vec4"], [1, 4]),
}


def module(folder, family, setting):
    return Path(folder, "-".join([family, *map(str, setting.values())]) + ".spv")


def compile_trial(folder, family, setting, lanes=LANES):
    defines = [f"-D{name}={value}" for name, value in (setting | {"LANES": lanes, "T": T}).items()]
    options = "--quiet", "--target-env", "vulkan1.3", "-P#extension GL_GOOGLE_include_directive : require"
    path = module(folder, family, setting)
    subprocess.run([os.environ.get("GLSLANG", "glslang"), *options, *defines, HERE / f"{family}.comp", "-o", path], check=True)
    return path


def build(folder):
    Path(folder).mkdir(exist_ok=True)
    subprocess.run(["cc", "-O1", "-shared", "-fPIC", f"-I{os.environ.get('INCLUDE', '.')}", HERE / "host.c", "-o", f"{folder}/host.so", "-l:libvulkan.so.1"], check=True)
    for family, settings in SETTINGS.items():
        for setting in settings:
            compile_trial(folder, family, setting)


def problems(family, s):
    """For each size: its name, the operands' shapes and type, PyTorch's function, the push constants, the groups, the work."""
    import torch

    if family.startswith("matmul"):
        for side in [256] if SMALL else [4096] if family == "matmul_f32" else [1024, 4096, 8192]:
            product = (lambda a, b: a @ b.T) if s.get("NT") else torch.matmul
            yield side, [(side, side)] * 2, "float32" if family == "matmul_f32" else "float16", product, [side] * 3, [side // s["BN"], side // s["BM"]], 2 * side**3
    elif family.startswith("attention"):
        heads, length = (2, 256) if SMALL else (32, 4096) if s["CAUSAL"] else (64, 2048)
        attend = lambda q, k, v: torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=bool(s["CAUSAL"]))
        yield (f"{heads}x{length}", [(1, heads, length, s["D"])] * 3, "float16", attend, [length] * 2,
               [length // s.get("BR", s.get("WM", 0) * T), heads], 4 * heads * length**2 * s["D"] // (1 + s["CAUSAL"]))
    elif family == "gemv":
        rows = 512 if SMALL else 14336
        yield rows, [(1, 4096), (rows, 4096)], "float16", lambda x, w: x @ w.T, [1, rows, 4096], [rows * LANES // s["SIZE"] // s["ROWS"]], 2 * rows * 4096
    elif family == "softmax":
        rows = 8 if SMALL else 8192
        yield rows, [(rows, 8192)], "float32", lambda x: x.softmax(-1), [], [rows], 8 * rows * 8192
    else:
        for rows in [1, 8 if SMALL else 8192]:
            yield rows, [(rows, 8192)] * 2, "float32", torch.add, [], [8192 // s["SIZE"] // s["UNROLL"] // (4 if s["VECTOR"] == "vec4" else 1), rows], 12 * rows * 8192


def run(folder, families):
    import torch

    host, where = c.CDLL(f"{folder}/host.so"), "cpu" if SMALL else "cuda"
    host.buffer.restype = host.pipeline.restype = c.c_void_p
    host.run.restype = c.c_double
    if "matrices" in families:
        host.matrices()
    host.start(int(os.environ.get("ROBUST", 0)))
    buffers = [c.c_void_p(host.buffer(c.c_size_t(2**28))) for _ in range(4)]
    for family in (each for each in families if each in SETTINGS):
        jobs = [(s, p) for s in SETTINGS[family] for p in problems(family, s)]
        loaded, pipelines = None, {}
        for s, (size, shapes, dtype, function, push, groups, work) in sorted(jobs, key=lambda job: job[1][1]):
            if loaded != (shapes, dtype):
                loaded, tensors = (shapes, dtype), [torch.randn(shape, device=where).to(getattr(torch, dtype)) for shape in shapes]
                for to, tensor in zip([buffers[0], buffers[1], buffers[3]], (each.cpu() for each in tensors)):
                    host.upload(to, c.c_void_p(tensor.data_ptr()), c.c_size_t(tensor.nbytes))
            row, path = {"family": family, "size": size} | s, module(folder, family, s)
            if path not in pipelines:
                words, start = path.read_bytes(), time.perf_counter()
                pipelines[path] = host.pipeline(words, c.c_size_t(len(words)))
                row["compile_s"] = round(time.perf_counter() - start, 2)
            if not pipelines[path]:
                print(json.dumps(row | {"failed": "the driver refused it"}), flush=True)
                continue
            arguments = c.c_void_p(pipelines[path]), (c.c_void_p * 4)(*buffers), (c.c_uint32 * 4)(*push), (c.c_uint32 * 3)(*[*groups, 1, 1][:3])
            host.clear(buffers[2])
            host.run(*arguments, 1)
            repeats = 1 if SMALL else int(min(max(0.02 / host.run(*arguments, 1), 2), 400))
            seconds = sorted(host.run(*arguments, repeats) for _ in range(3))[1]
            wanted = function(*tensors)
            got = torch.empty(wanted.shape, dtype=wanted.dtype)
            host.download(buffers[2], c.c_void_p(got.data_ptr()), c.c_size_t(got.nbytes))
            error, start = float((got.to(where) - wanted).abs().max() / wanted.abs().max()), time.perf_counter()
            for _ in range(repeats):
                function(*tensors)
            getattr(torch, where).synchronize()
            peer = (time.perf_counter() - start) / repeats
            print(json.dumps(row | {"us": round(seconds * 1e6, 1), "tera": round(work / seconds / 1e12, 2), "share": round(peer / seconds, 2), "error": float(f"{error:.0e}")}), flush=True)


if __name__ == "__main__":
    build(sys.argv[2]) if sys.argv[1] == "build" else run(sys.argv[2], sys.argv[3:] or list(SETTINGS))
