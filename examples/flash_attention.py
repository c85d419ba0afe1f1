"""Attention in one pass over the keys, written with tiles: FlashAttention-2 (Dao, 2023).

A workgroup keeps one block of queries and meets the keys a block at a time. It never stores the scores. Each row keeps
its greatest score so far, and whenever that rises, what the row has summed is scaled down to match.
"""

import timeit

import numpy as np

import spvkit as sk
from spvkit import lang as sl


# fast_math takes the driver's own exp, which is good enough for weights that are rounded to float16.
@sk.kernel(workgroup_size=128, fast_math=True)
def flash(q, k, v, out, sizes: sl.Const, is_causal: sl.Const[bool]):
    height, width, features = sizes
    head, top = sl.group_id(1), sl.group_id(0) * height
    rows, columns = top + sl.arange(height)[:, None], sl.arange(features)
    queries = sl.load(q, (head, rows, columns))
    peak = sl.full((height, 1), -1e30)
    total = sl.full((height, 1), 0.0)
    acc = sl.full((height, features), 0.0)
    # A causal block of queries skips the keys after its last row.
    for start in range(0, min(k.shape[1], top + height) if is_causal else k.shape[1], width):
        keys = start + sl.arange(width)
        values = sl.load(v, (head, keys[:, None], columns))
        scores = queries @ sl.load(k, (head, keys[:, None], columns)).T * features**-0.5
        # Only a block at the end or on the diagonal has keys to hide.
        if start + width > k.shape[1] or (is_causal and start + width > top):
            seen = sl.minimum(rows + 1, k.shape[1]) if is_causal else k.shape[1]
            scores = sl.select(keys < seen, scores, -1e30)
        higher = sl.maximum(peak, scores.max(axis=1, keepdims=True))
        weights, fade = sl.exp(scores - higher), sl.exp(peak - higher)
        peak, total = higher, total * fade + weights.sum(axis=1, keepdims=True)
        acc = sl.dot(weights.astype(v.dtype), values, acc * fade)
    sl.store(out, (head, rows, columns), acc * (1 / total))


def tile_for(dtype):
    """Queries and keys. Without matrix units the factors are kept in 32 bits, and fewer fit in shared memory."""
    return (64, 32) if dtype.name in dict(sk.default_device().target.cooperative_matrices) else (32, 16)


@sk.jit
def attention(q, k, v, is_causal=False):
    """Of arrays that are (heads, positions, features)."""
    heads, length, features = q.shape
    (height, width), out = tile_for(q.dtype), sk.empty_like(q)
    flash(q, k, v, out, (height, width, features), is_causal, groups=(-(-length // height), heads))
    return out


def main():
    random = np.random.default_rng(0)
    q, k, v = (random.standard_normal((2, 100, 32)).astype(np.float16) for _ in range(3))
    powers = np.exp(q.astype(float) @ k.astype(float).mT / 32**0.5) * np.tri(100)
    expected = powers / powers.sum(-1, keepdims=True) @ v
    np.testing.assert_allclose(np.asarray(attention(q, k, v, is_causal=True)), expected, atol=4e-3)
    seconds = min(timeit.repeat(lambda: np.asarray(attention(q, k, v, is_causal=True)), number=1, repeat=3))
    print(f"2 heads of 100 positions in {seconds * 1e3:.2f} ms on {sk.default_device().name}; matches NumPy")


if __name__ == "__main__":
    main()
