"""Kernels on the CPU device, beside PoCL and OpenMP on the same cores."""

from collections.abc import Collection, Sequence
from contextlib import ExitStack
from statistics import geometric_mean
from typing import NamedTuple

from benchmarks import peer, report
from benchmarks.cases import KERNELS
from benchmarks.everyday_cases import ALL_CASES, EVERYDAY, TRIAD
from benchmarks.measuring import REPEATS, measure

NAMES = [*KERNELS, *EVERYDAY]
SKIPPABLE = "pocl", "openmp", "off", "all"


class Row(NamedTuple):
    """Each ratio is None where it was not measured."""

    pocl: float | None  # speed-up
    openmp: float | None
    bandwidth: float | None  # share of the triad's
    bounds: float | None  # time, over that with no checks
    all: float | None  # time, over that with the default checks


def _row(name: str, seconds: dict[str, float], bandwidth: float | None) -> Row:
    own, streamed = seconds["bounds"], ALL_CASES[name].streamed_bytes
    pocl, openmp, off, every = (
        seconds[side] / own if side in seconds else None
        for side in ("PoCL", "OpenMP", "off", "all")
    )
    share = streamed / own / bandwidth if streamed and bandwidth else None
    return Row(pocl, openmp, share, off and 1 / off, every)


def _print(name: str, *cells: str) -> None:
    print(f"{name:16}" + "".join(f"{cell:>10}" for cell in cells), flush=True)


def _print_row(name: str, seconds: dict[str, float], row: Row) -> None:
    sides = "bounds", "PoCL", "OpenMP"
    times = [report.duration(seconds[side]) if side in seconds else "-" for side in sides]
    formats = ".2f", ".2f", ".0%", ".2f", ".1f"
    ratios = ["-" if r is None else format(r, f) for r, f in zip(row, formats, strict=True)]
    _print(name, *times, *ratios)


def _summarise(title: str, rows: dict[str, Row], column: str, **targets: float) -> None:
    """`mean` and `least` are floors; `ceiling` is for the mean, and `most` for every kernel."""
    ratios = {name: r for name, row in rows.items() if (r := getattr(row, column)) is not None}
    if not ratios:
        return
    mean = geometric_mean(ratios.values())
    if "ceiling" in targets:
        limit, worst = targets["ceiling"], max(ratios, key=ratios.get)
        report.line(
            title, f"{len(ratios)} kernels", "mean", mean, f"at most {limit}", mean <= limit
        )
        most = targets.get("most")
        verdict = (f"at most {most}", ratios[worst] <= most) if most else ()
        report.line(f"{title}, most", "", worst, ratios[worst], *verdict)
        return
    worst = min(ratios, key=ratios.get)
    for label, which, ratio, floor in (
        (title, "mean", mean, targets.get("mean")),
        (f"{title}, least", worst, ratios[worst], targets.get("least")),
    ):
        target = f"at least {floor}" if floor else ""
        report.line(label, f"{len(ratios)} kernels", which, ratio, target, ratio >= (floor or 0))


def _report_targets(rows: dict[str, Row]) -> None:
    print(f"\n{'Geometric means, and the worst kernels':59}{'ratio':>10}   target")
    starting = {name: rows[name] for name in KERNELS}
    warps = {name: row for name, row in rows.items() if ALL_CASES[name].needs_warps}
    _summarise("PoCL, starting set", starting, "pocl", mean=3.5, least=1)
    _summarise("PoCL", rows, "pocl", mean=5, least=0.9)
    _summarise("OpenMP", rows, "openmp")
    _summarise("OpenMP, warp kernels", warps, "openmp")
    _summarise("share of bandwidth", rows, "bandwidth", mean=0.8)
    _summarise("cost of bounds checks", rows, "bounds", ceiling=1.15)
    _summarise("cost of all checks", rows, "all", ceiling=50, most=50)


def run(pocl_python: str, names: Sequence[str], skipped: Collection[str], rounds: int) -> None:
    levels = [level for level in ("off", "all") if level not in skipped]
    with ExitStack() as stack:
        pocl = [] if "pocl" in skipped else [stack.enter_context(peer.pocl(pocl_python))]
        openmp = [] if "openmp" in skipped else [stack.enter_context(peer.openmp())]
        for side in pocl + openmp:
            print(f"{side.name}: {side.ask('version')}")
        bandwidth = None
        for side in openmp:
            bandwidth = TRIAD.streamed_bytes / side.ask("seconds", "triad", 1, rounds * REPEATS)
            print(f"Memory bandwidth, by an OpenMP triad: {bandwidth / 1e9:.1f} GB/s")

        _print("\n".ljust(17), "time", "", "", "speed-up", "", "share of", "cost of", "")
        _print("Kernel", "grkernel", *["PoCL", "OpenMP"] * 2, "bandwidth", "bounds", "all")
        rows = {}
        for name in names:
            peers = openmp if ALL_CASES[name].needs_warps else pocl + openmp
            seconds = measure(name, levels, peers, rounds)
            rows[name] = _row(name, seconds, bandwidth)
            _print_row(name, seconds, rows[name])
        if set(rows) == set(NAMES):
            _report_targets(rows)
            for side in pocl:
                seconds = measure("small", [], [side], rounds, number=1000)
                report.heading("Launches", side.name, "time")
                report.at_most("saxpy on 128 elements", seconds["bounds"], seconds["PoCL"], 1 / 3)
