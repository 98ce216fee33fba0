"""Jacobi's method for the heat in a plate with one hot edge. Each sweep is one kernel."""

import numpy as np

import grkernel as cu

SIDE, SWEEPS, ROUNDS = 48, 20, 15


def sweep(inside):
    plate = np.pad(inside, 1, constant_values=((100, 0), (0, 0)))
    return (plate[:-2, 1:-1] + plate[2:, 1:-1] + plate[1:-1, :-2] + plate[1:-1, 2:]) / 4


def relax(inside):
    for _ in range(SWEEPS):
        before, inside = inside, sweep(inside)
    return inside, abs(inside - before).max()


fused_relax = cu.fuse(relax)  # Its sweeps take turns in two temporaries, as a launch graph.
expected = np.zeros((SIDE, SIDE), np.float32)
heat = cu.array(expected)
for _ in range(ROUNDS):
    heat, change = fused_relax(heat)
    expected, expected_change = relax(expected)

np.testing.assert_array_equal(heat, expected)
assert change == expected_change
print(f"{SWEEPS * ROUNDS} sweeps on {cu.device()} equal NumPy's; the last moved by {change:.4f}.")
