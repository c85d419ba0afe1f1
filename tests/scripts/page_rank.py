"""Ranks the pages of a small web by power iteration, and finds the shortest paths between them."""

import numpy as np

links = np.array([(0, 1), (0, 2), (1, 2), (2, 0), (3, 2), (3, 4), (4, 5), (5, 3), (5, 0), (0, 1)])
source, target = links.T
n = links.max() + 1
counts = np.zeros((n, n))
np.add.at(counts, (target, source), 1)
leaving = np.add.reduce(counts, axis=0)
transition = np.divide(counts, leaving, out=np.full_like(counts, 1 / n), where=leaving > 0)

rank = np.repeat(1 / n, n)
for _ in range(25):
    rank = 0.85 * transition.dot(rank) + 0.15 / n
order = np.argsort(rank)[::-1]

distance = np.where(counts.T > 0, 1.0, np.inf)
distance[np.diag_indices_from(distance)] = 0
for k in range(n):
    np.minimum(distance, np.add.outer(distance[:, k], distance[k]), out=distance)
farthest = np.max(distance, axis=1, where=np.isfinite(distance), initial=0)
unreached = np.setdiff1d(np.arange(n), np.flatnonzero(np.isfinite(distance[0])))
by_site = np.add.reduceat(rank, [0, 3])
both_ways = np.block([[np.zeros((n, n)), counts], [counts.T, np.eye(n)]])
for (page,), score in np.ndenumerate(rank):
    print(f"page {page}: {score:.3f}")
