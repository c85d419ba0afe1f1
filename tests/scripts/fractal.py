"""How long each point of a grid takes to escape from a Julia set."""

import numpy as np

y, x = np.ogrid[-1.2:1.2:24j, -1.6:1.6:32j]
start = x + 1j * y
_z = start.copy()
escape = np.full(start.shape, 6, dtype=np.intc)
inside = np.ones_like(start, dtype=bool)
with np.errstate(over="ignore", invalid="ignore"):
    for step in range(6):
        np.multiply(_z, _z, out=_z, where=inside)
        np.add(_z, -0.4 + 0.6j, _z, where=inside)
        left = inside & (np.abs(_z) > 2)
        np.putmask(escape, left, step)
        inside &= ~left

rows, columns = np.mgrid[:24, :32]
centre = np.r_[rows.mean(where=inside), columns.mean(where=inside)]
area = inside.sum() * np.ediff1d(x.flat[:2])[0] * np.ptp(y) / 23
picture = np.packbits(inside, axis=1)
print(f"{inside.sum()} points stay, in an area of {area:.3f}")
