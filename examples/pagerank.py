"""PageRank of a graph in which a few pages get most of the links.

The links arrive unsorted and with repeats, which `pack` takes as they are. A product is quickest when the entries of
each result lie together, so the graph is converted once, on the device, to a row for each page that is linked to. Those
rows are very uneven; the product shares out entries, not rows, so that costs nothing.
"""

import timeit

import numpy as np

import spvkit as sk

PAGES, LINKS, DAMPING = 1000, 20_000, 0.85


@sk.jit
def pagerank(incoming, tolerance):
    pages, outgoing = incoming.shape[0], incoming.sum(axis=0)
    shares = incoming / sk.maximum(outgoing, 1)

    def iteration(state):
        ranks, _ = state
        # A page without links passes its rank to all.
        stranded = sk.sum(sk.where(outgoing == 0, ranks, 0))
        following = DAMPING * (shares @ ranks + stranded / pages) + (1 - DAMPING) / pages
        return following, sk.sum(abs(following - ranks))

    return sk.while_loop(lambda state: state[1] > tolerance, iteration, (sk.full(pages, 1 / pages), 1.0))[0]


def solved_on_host(sources, targets):
    links = np.zeros((PAGES, PAGES))
    np.add.at(links, (targets, sources), 1)
    links[:, links.sum(axis=0) == 0] = 1
    return np.linalg.solve(np.eye(PAGES) - DAMPING * links / links.sum(axis=0), np.full(PAGES, (1 - DAMPING) / PAGES))


def main():
    random = np.random.default_rng(0)
    sources = random.integers(0, PAGES * 9 // 10, LINKS, np.int32)
    targets = (PAGES ** random.random(LINKS)).astype(np.int32) - 1
    links = sk.sparse.pack(sk.ones(LINKS), [sources, targets], (PAGES, PAGES), "coo")
    incoming = links.T.asformat("csr")
    ranks = np.asarray(pagerank(incoming, 1e-5))
    np.testing.assert_allclose(ranks, solved_on_host(sources, targets), rtol=1e-3)
    seconds = min(timeit.repeat(lambda: np.asarray(pagerank(incoming, 1e-5)), number=1, repeat=3))
    print(
        f"Ranked {PAGES:,} pages in {seconds * 1e3:.1f} ms on {sk.default_device().name}; "
        f"page {ranks.argmax()} leads with {ranks.max():.1%}; matches NumPy"
    )


if __name__ == "__main__":
    main()
