"""The kernel of attention: it meets the keys a block at a time, and rescales what it has summed so far."""

from __future__ import annotations

from math import inf, nan
from typing import Any

from spvkit import lang as sl
from spvkit.kernels.notation import Scalar
from spvkit.kernels.schedules.clusters import Cluster, from_lane

INVOCATIONS = 32


@sl.func
def score_of(product: Scalar, scale: Scalar, entry: Any, fill: Any, score_type: Any) -> Scalar:
    """Scaled, masked by the mask's entry if there is one, and rounded after each step."""
    score = scale.dtype(score_type(scale.dtype(score_type(product)) * scale))
    if entry is None:
        return score
    return sl.select(entry, score, fill) if entry.dtype.is_bool else scale.dtype(score_type(score + entry))


@sl.func
def _entry(mask: Any, place: Any) -> Any:
    """An axis of length 1 serves every position."""
    return None if mask is None else mask[tuple([min(at, n - 1) for at, n in zip(place, mask.shape, strict=True)])]


@sl.func
def _weights(scores: Any, peak: Scalar, total: Scalar) -> tuple[Any, Scalar, Scalar, Scalar]:
    """A block's weights, the factor for the earlier result, and the row's new greatest score and sum of powers."""
    new_peak = max(peak, *scores)
    # Until a row meets a key that it may see, its weights and its result are 0.
    shift = sl.select(new_peak == -inf, 0, new_peak)
    powers, earlier = [sl.exp(score - shift) for score in scores], total * sl.exp(peak - shift)
    new_total = earlier + sum(powers)
    inverse = sl.select(new_total == 0, 0, 1 / new_total)
    return [power * inverse for power in powers], earlier * inverse, new_peak, new_total


@sl.func
def _shared(array: Any, own: Any, feature: Scalar, dtype: Any, cluster: Cluster) -> list[Scalar]:
    """One feature of each key of a block. Each lane of a cluster loads only its `own` keys."""
    loaded = [dtype(array[column, feature]) for column in own]
    return [from_lane(value, lane, cluster) for value in loaded for lane in range(cluster.size)]


def attend(  # type: ignore[no-untyped-def]
    queries, keys, values, mask, scale, fill, out, state, first: int, stop: int, tile: sl.Const, flags: sl.Const
) -> None:
    """Takes the keys `first` to `stop` into `out`. The arrays are (batch, heads, positions, features).

    An invocation has a tile of queries by keys, and a workgroup reads the same keys, which its clusters share. `state`
    carries each row's peak and total from one launch to the next. It, `mask` and `fill` may be None.
    """
    known: Any = tile, flags
    (height, width, cluster), (is_causal, zeroes_masked_rows, score_type) = known
    has_state = state is not None
    dtype, heads, length = out.dtype, out.shape[1], out.shape[2]
    top, head, batch = sl.global_id(0) * height, sl.group_id(1), sl.group_id(2)
    lane = sl.local_id(0) % cluster.size
    if top - lane * height >= length:
        return
    query, key, value = [
        array[min(batch, len(array) - 1), head // (heads // array.shape[1])] for array in (queries, keys, values)
    ]
    # Rows past the end repeat the last. An invocation that has no others only serves its cluster.
    rows = [min(top + i, length - 1) for i in range(height)]
    peaks, totals = [dtype(-inf)] * height, [dtype(0)] * height
    if has_state and first > 0:
        peaks, totals = [[state[batch, head, row, part] for row in rows] for part in range(2)]
    if is_causal:
        stop = min(stop, (sl.group_id(0) + 1) * INVOCATIONS * height)
    for start in range(first, stop, width):
        places = [start + (j ^ lane if cluster.exchange == "quad" else j) for j in range(width)]
        columns = [min(place, stop - 1) for place in places]
        own = [min(start + j + lane, stop - 1) for j in range(0, width, cluster.size)]
        scores = [[dtype(0)] * width for _ in rows]
        for feature in range(queries.shape[3]):
            q, k = [dtype(query[row, feature]) for row in rows], _shared(key, own, feature, dtype, cluster)
            scores = [[sl.fma(q[i], k[j], scores[i][j]) for j in range(width)] for i in range(height)]
        blocks = []
        for i, row in enumerate(rows):
            line = [
                score_of(scores[i][j], scale, _entry(mask, (batch, head, row, columns[j])), fill, score_type)
                for j in range(width)
            ]
            seen = min(stop, row + 1) if is_causal else stop
            line = [sl.select(places[j] < seen, line[j], -inf) for j in range(width)]
            weights, factor, peak, total = _weights(line, peaks[i], totals[i])
            if not zeroes_masked_rows:
                factor = sl.select((total == 0) & (start + width >= len(key)), nan, factor)
            blocks.append((weights, factor, peak, total))
        peaks, totals = [block[2] for block in blocks], [block[3] for block in blocks]
        for feature in range(values.shape[3]):
            v = _shared(value, own, feature, dtype, cluster)
            earlier = [sl.select(start > 0, out[batch, head, row, feature], 0) for row in rows]
            results = []
            for old, (weights, factor, _, _) in zip(earlier, blocks, strict=True):
                result = old * factor
                for j in sl.static_range(width):
                    result = sl.fma(weights[j], v[j], result)
                results.append(result)
            if cluster.size == 1 or top < length:
                for row, result in zip(rows, results, strict=True):
                    out[batch, head, row, feature] = result
    if has_state and top < length:
        for i, row in enumerate(rows):
            state[batch, head, row, 0], state[batch, head, row, 1] = peaks[i], totals[i]
