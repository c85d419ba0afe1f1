"""A decoder's step is replayed whole, in one submission, also while its cache grows."""

import spvkit as sk


def test_a_new_length_is_replayed_in_one_submission(pipelines):
    caches, x = [sk.empty((2, 512, 64)) for _ in range(5)], sk.empty((2, 1, 64))

    @sk.jit
    def step(end):
        for cache in caches:
            x[...] = sk.nn.attention(x, cache[:, :end], cache[:, :end])

    stats = x.device.context.stats
    for end in range(301, 330):
        launched, submissions = stats.dispatches - stats.replayed, stats.submissions
        step(end)
        sk.synchronize()
    assert (stats.dispatches - stats.replayed, stats.submissions) == (launched, submissions + 1)
