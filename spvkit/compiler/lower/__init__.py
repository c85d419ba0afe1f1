"""From the logical IR to strided primitives and launches, for one target."""
