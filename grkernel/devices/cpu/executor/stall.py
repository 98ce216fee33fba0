"""Detects whether a spinning thread block is waiting for another, or is making progress."""

from __future__ import annotations

import time

_IDLE_ROUNDS = 16
_IDLE_CALLS = 8
_MOST_ROUNDS = 1 << 16
# Seconds, for each thread of the launch, so that waiting never fills the cores.
_LONGEST_NAP = 100e-6
_LONG_SECONDS = 0.25  # a thread block whose state keeps changing may still be waiting
_DEADLOCK_SECONDS = 0.5
_CROWDED_SECONDS = 1.5  # with blocks that cannot start; this holds at every level of checking
_TIMED_SECONDS = 10  # what a wait that the clock may end is allowed first


class Stall:
    def __init__(self) -> None:
        self._since = time.monotonic()
        self.changed = self.seen = self._since
        self.has_time_limit = False
        self._state: int | None = None
        self._idle = False
        self._asked = False
        self._alone = 0  # calls in a row at which it was idle, and polled only shared memory
        self._rounds = _IDLE_ROUNDS
        self._nap = 0.0

    @property
    def is_hopeless(self) -> bool:
        """Whether it waits for its own threads alone, which all wait too."""
        return self._alone > _IDLE_CALLS

    def wants_another_block(self, state: int, polls_outside: int) -> bool:
        """Whether it may be waiting for a thread block that has not started. True at most once."""
        self._idle, self._state = state == self._state, state
        self.seen = time.monotonic()
        self.changed = self.changed if self._idle else self.seen
        self._alone = self._alone + 1 if self._idle and not polls_outside else 0
        if self._asked or not polls_outside:
            return False
        self._asked = self._idle or self.seen - self._since > _LONG_SECONDS
        return self._asked

    def rest(self, other_threads: int) -> int:
        """Sleep if the thread block is idle. Returns the spins left before the next yield."""
        if self._idle:
            time.sleep(self._nap * (1 + other_threads))
        self._nap = min(2 * self._nap, _LONGEST_NAP) if self._idle else _LONGEST_NAP / 16
        self._rounds = _IDLE_ROUNDS if self._idle else min(4 * self._rounds, _MOST_ROUNDS)
        return self._rounds


def idle_seconds(stalls: list[Stall], workers: int) -> float:
    """The latest stretch of time throughout which every worker's thread block was idle."""
    current = sorted(stalls, key=lambda stall: stall.seen)[-workers:]
    idle = current[0].seen - max(x.changed + _TIMED_SECONDS * x.has_time_limit for x in current)
    return idle if len(current) == workers else 0


def is_stuck(idle: float, is_crowded: bool) -> bool:
    return idle > (_CROWDED_SECONDS if is_crowded else _DEADLOCK_SECONDS)
