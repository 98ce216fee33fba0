"""What `tune` returns."""

from __future__ import annotations

import math
from collections.abc import Iterator
from textwrap import fill
from typing import Any

from grkernel.entry_points import entry_point
from grkernel.errors import LaunchError
from grkernel.measuring.tables import Table, duration
from grkernel.measuring.tuning.coverage import TunedSizes
from grkernel.measuring.tuning.space import Candidate
from grkernel.runtime.html import tag
from grkernel.runtime.kernels.kernel import Kernel
from grkernel.runtime.launches.launcher import Launcher
from grkernel.wording import count

_MOST_ROWS = 20  # of those that ran, and again of those that failed
_LONGEST_ERROR = 160
_CPU_NOTICE = (
    "This ranking is the CPU's, and a GPU's may differ. For a GPU, prefer fewer sectors, conflicts "
    "and collisions, and more active lanes; grkernel.analyze explains them."
)
# Each column of counters: the ending of the names that it adds up, and its format.
_COUNTERS = {
    "sectors": ("_sectors", ",.0f"),
    "conflicts": ("_conflicts", ",.0f"),
    "collisions": ("_collisions", ",.0f"),
    "active lanes": ("active_lanes", ".1f"),
    "occupancy": ("occupancy", ".0%"),
}


def median_of(candidate: Candidate) -> float:
    return candidate.timing.median if candidate.timing else math.inf


class Tuned:
    """The fastest candidate. Calling it with the kernel's arguments launches that one.

    `kernel`, `grid`, `block`, `shared_bytes`, `defines` and `timing` are the winner's. `candidates`
    has all, the fastest first, each with its own settings and a `timing` or an `error`.
    `is_remembered` says whether the search was skipped.

    A call is refused where the tuned grid may be too small: for a larger array, or for a change to
    an input that the PTX compares with a thread or block index.

    - A number or field that limits the threads in one direction may change toward fewer: in `lo + i
      < hi`, a smaller `hi` or a larger `lo`. None may be negative.
    - Any other such number must stay, and so must the contents of such an array or variable, which
      each call reads on the host.
    - A multiplicative hash, a remainder, a sine or a float's square of an index does not count.
    - In a binary with no PTX, every argument but the arrays must stay.

    For any other call, give the grid: `best.kernel(grid, best.block, best.shared_bytes)(...)`.
    """

    def __init__(
        self,
        kernel: Kernel,
        candidates: list[Candidate],
        covered: tuple[Any, ...],
        is_remembered: bool,
    ) -> None:
        """`covered` has the tuned arguments, or is empty if the user fixed the grid."""
        self.kernel = kernel
        self.candidates = tuple(sorted(candidates, key=median_of))
        self.is_remembered = is_remembered
        self._sizes = TunedSizes(kernel, covered) if covered else None
        self._best = best = self.candidates[0]
        assert best.timing is not None
        self.grid, self.block, self.shared_bytes = best.grid, best.block, best.shared_bytes
        self.defines = dict(best.defines)
        self.timing = best.timing
        self.launcher: Launcher = kernel(self.grid, self.block, self.shared_bytes)

    @entry_point
    def __call__(self, /, *arguments: Any) -> Launcher:
        if excess := self._sizes and self._sizes.excess(arguments):
            raise LaunchError(
                f"{self.kernel.name}: {excess}; tune for this size, or give your own grid, as in "
                "best.kernel(grid, best.block, best.shared_bytes)(arguments). If the tuned grid "
                "is enough, call best.launcher(arguments)"
            )
        return self.launcher(*arguments)

    def _table(self) -> Table:
        timed = [each for each in self.candidates if each.timing]
        failed = [each for each in self.candidates if not each.timing]
        title = (
            f"{self.kernel.name} on {self.timing.device}: {self._best} is the fastest of "
            f"{count(len(self.candidates), 'candidate')}, at {duration(self.timing.median)}"
        )
        title += f"; {len(failed)} failed" * bool(failed) + " (remembered)" * self.is_remembered
        figures = ("block", *self._best._varying, "median", "middle half", "relative", *_COUNTERS)
        rows: list[tuple[str, ...]] = []
        for group in (timed, failed):
            rows += map(self._row, group[:_MOST_ROWS])
            if len(group) > _MOST_ROWS:
                rows.append(
                    ("...",) + ("",) * (len(figures) - 1) + (f"{len(group) - _MOST_ROWS} more",)
                )
        return Table(title, (*figures, "remark"), rows, figures)

    def _row(self, candidate: Candidate) -> tuple[str, ...]:
        choice = candidate._block_text, *(str(candidate.defines[x]) for x in candidate._varying)
        if (timing := candidate.timing) is None:
            return *choice, "", "", "", *_counters(candidate), brief(candidate.error or "")
        ratio = timing.median / self.timing.median if self.timing.median else 1.0
        times = duration(timing.median), timing._middle_half(), f"{ratio:.2f}"
        return *choice, *times, *_counters(candidate), ""

    def __repr__(self) -> str:
        return self._table().text() + f"\n{fill(_CPU_NOTICE, 100)}" * (self.timing.device == "cpu")

    def _repr_html_(self) -> str:
        return self._table().html() + tag("p", _CPU_NOTICE) * (self.timing.device == "cpu")


def _counters(candidate: Candidate) -> Iterator[str]:
    counters = {n: each for n, each in (candidate.counters or {}).items() if "ideal" not in n}
    for ending, form in _COUNTERS.values():
        total = sum(each for name, each in counters.items() if name.endswith(ending))
        yield format(total, form) if counters else ""


def brief(error: str) -> str:
    """One line. A compiler's first line says only that the source does not compile."""
    lines = error.splitlines() or [""]
    reasons = (f"CompileError: {line.strip()}" for line in lines[1:] if "error" in line)
    line = next(reasons, lines[0]) if error.startswith("CompileError") else lines[0]
    return line if len(line) <= _LONGEST_ERROR else f"{line[:_LONGEST_ERROR]}..."
