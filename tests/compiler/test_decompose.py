"""Long reductions over axes that are not neighbours in memory."""

import pytest
from tensor_checks import SCHEDULES, check, sample

pytestmark = pytest.mark.device

SCATTERED = {
    "outer axes": (lambda xp, x: xp.sum(x, axis=(0, 2)), (70, 3, 67)),
    "channels": (lambda xp, x: xp.sum(x * x, axis=(0, 2, 3)), (61, 3, 9, 8)),
    "planes too long for a run": (lambda xp, x: xp.max(x, axis=(0, 2, 3)), (2, 3, 66, 65)),
    "three axes to order": (lambda xp, x: xp.sum(xp.permute_dims(x, (1, 2, 0, 3)), axis=(2, 3)), (65, 2, 3, 64)),
    "a cycle of axes": (lambda xp, x: xp.sum(xp.permute_dims(x, (2, 0, 1, 3))[::-1], axis=(1, 2, 3)), (9, 8, 3, 64)),
    "a slice": (lambda xp, x: xp.min(x[1:, ::2, 3:], axis=(0, 2)), (70, 5, 70)),
    "part of a reshape": (lambda xp, x: xp.sum(xp.reshape(x[:, 1:], (-1,))[64:]), (80, 65)),
    "broadcast": (lambda xp, x: xp.sum(xp.broadcast_to(x, (70, 3, 64)), axis=(0, 2)), (3, 64)),
    "places": (lambda xp, x: xp.argmax(xp.permute_dims(x, (1, 0, 2))), (40, 3, 64)),
}


@pytest.mark.parametrize("name", SCATTERED)
def test_runs_are_reduced_in_any_order(name):
    function, shape = SCATTERED[name]
    check(function, sample(shape), schedules=SCHEDULES)
