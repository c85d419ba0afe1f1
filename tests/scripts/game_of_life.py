"""A glider on a torus, and some of the bookkeeping of a board game."""

import numpy as np

board = np.zeros((8, 8), dtype=np.uint8)
board.put(np.ravel_multi_index(([0, 1, 2, 2, 2], [1, 2, 0, 1, 2]), board.shape), 1)
rules = np.array([[0, 0, 0, 1, 0, 0, 0, 0, 0], [0, 0, 1, 1, 0, 0, 0, 0, 0]], np.uint8)
history = []
for _ in range(4):
    around = sum(np.roll(board, shift, axis=(0, 1)) for shift in np.argwhere(np.ones((3, 3))) - 1) - board
    board = np.choose(board, [rules[0][around], rules[1].take(around)])
    history.append(board.flatten("F"))

visited = np.logical_or.reduce(history).reshape(8, 8, order="F")
checkered = np.fromfunction(lambda i, j: (i + j) % 2, (8, 8), dtype=int)
on_black = np.extract(checkered, board).sum()
widths = np.trim_zeros(np.apply_along_axis(np.count_nonzero, 1, visited))


def score(neighbours):
    if neighbours > 3:
        return -1.0
    return neighbours / 2


scores = np.vectorize(score)(around)
np.save("board.npy", board)
again = np.load("board.npy")
np.testing.assert_array_equal(again, board)
print(np.array2string(board[:4, :4]), board.flags.c_contiguous)
