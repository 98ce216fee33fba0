"""Which element of a matrix each lane holds.

A place is `(line, step)`. Lines are the rows of A, C and D, and the columns of B, so A and B both
step along K. Nearly every fragment is made of tiles of 8 lines, in which four neighbouring lanes
share a line and each holds a run of consecutive steps.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from itertools import product
from typing import NamedTuple

from grkernel.devices.cpu.groups import WARP_SIZE

ELEMENT_BITS = {
    **{"b1": 1, "s4": 4, "u4": 4, "s8": 8, "u8": 8, "e4m3": 8, "e5m2": 8},
    **{"b16": 16, "f16": 16, "bf16": 16, "tf32": 32, "f32": 32, "s32": 32, "f64": 64},
}
LANES = range(WARP_SIZE)

Place = tuple[int, int]
Holder = tuple[int, int]  # the number of an element among a lane's own, and the lane


class Fragment(NamedTuple):
    type: str
    places: tuple[tuple[Place, ...], ...]  # by element, then by lane

    @property
    def register_type(self) -> str:
        return "b64" if self.type == "f64" else "b32"

    @property
    def registers(self) -> int:
        return len(self.places) * ELEMENT_BITS[self.type] // int(self.register_type[1:])

    def holders(self) -> dict[Place, Holder]:
        """Where a fragment repeats itself, the first copy counts."""
        return {
            place: (element, lane)
            for element, places in reversed(list(enumerate(self.places)))
            for lane, place in enumerate(places)
        }


def _tabulate(type: str, elements: int, place: Callable[[int, int], Place]) -> Fragment:
    return Fragment(type, tuple(tuple(place(lane, i) for lane in LANES) for i in range(elements)))


def _tiled(type: str, run: int, corners: list[Place]) -> Fragment:
    def place(lane: int, element: int) -> Place:
        line, step = corners[element // run]
        return line + lane // 4, step + lane % 4 * run + element % run

    return _tabulate(type, run * len(corners), place)


def _corners(lines: int, steps: int, run: int, band: int) -> list[Place]:
    """Tiles go down a band of lines, then across it, and then on to the next band."""
    order = product(range(0, lines, band), range(0, steps, 4 * run), range(0, min(band, lines), 8))
    return [(first + line, step) for first, step, line in order]


@cache
def multiplicand(matrix: str, type: str, lines: int, steps: int, copies: int = 1) -> Fragment:
    """`matrix` is "a" or "b". A run fills one register."""
    run = max(32 // ELEMENT_BITS[type], 1)
    return _tiled(type, run, _corners(lines, steps, run, 16 if matrix == "a" else 8) * copies)


@cache
def accumulator(type: str, rows: int, columns: int) -> Fragment:
    return _tiled(type, 2, _corners(rows, columns, 2, 16))


@cache
def in_memory_order(type: str, lines: int, steps: int, by_lines: bool, run: int) -> Fragment:
    """Lanes take turns to hold `run` elements that are neighbours in memory."""

    def place(lane: int, element: int) -> Place:
        position = (element // run * WARP_SIZE + lane) * run + element % run
        return divmod(position, steps) if by_lines else (position % lines, position // lines)

    return _tabulate(type, lines * steps // WARP_SIZE, place)


@cache
def square_matrices(count: int, transposed: bool) -> Fragment:
    """The 8 by 8 matrices of `ldmatrix` and its kin, one below the other."""

    def place(lane: int, element: int) -> Place:
        row, column = lane // 4, lane % 4 * 2 + element % 2
        top = element // 2 * 8
        return (top + column, row) if transposed else (top + row, column)

    return _tabulate("b16", 2 * count, place)


# `mma.m8n8k4` on halves is four products, each in a quad of lanes and the quad 16 lanes on.
# Product p has lines 8p to 8p + 7 of A and of C, and those of B too.
_QUAD_PAIR_PLACES: dict[str, Callable[[int, int, int], Place]] = {
    "along": lambda upper, own, i: (upper + own, i),
    "across": lambda upper, own, i: (upper + i, own),
    "f32": lambda upper, own, i: (upper + (own & 1) + (i & 2), (i & 4) + (own & 2) + (i & 1)),
}


@cache
def quad_pairs(type: str, elements: int, along_lines: bool = True) -> Fragment:
    within = _QUAD_PAIR_PLACES[type if type == "f32" else "along" if along_lines else "across"]

    def place(lane: int, element: int) -> Place:
        line, step = within(lane // 16 * 4, lane % 4, element)
        return lane // 4 % 4 * 8 + line, step

    return _tabulate(type, elements, place)
