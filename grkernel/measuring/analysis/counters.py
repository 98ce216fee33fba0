"""The counters that users see, from the probes' tallies."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

from grkernel.devices.cpu.instruments.counter.counting import Tally
from grkernel.devices.cpu.instruments.counter.state import BANK_BYTES, SECTOR_BYTES

Counters = dict[str, float]

USES = ("load", "store", "atomic")
# Each kind of access, and its counters besides `requests`.
ACCESSES = {
    **{f"global_{use}": ("sectors", "ideal_sectors") for use in USES},
    **{f"shared_{use}": ("wavefronts", "conflicts") for use in USES},
    **{f"local_{use}": ("sectors",) for use in USES[:2]},
    "constant_load": ("addresses",),
    "texture": (),
}
_SUMS = (
    *(f"{access}_{name}" for access, names in ACCESSES.items() for name in ("requests", *names)),
    *("atomic_collisions", "instructions", "branches", "divergent_branches", "flops"),
    *("bulk_copies", "bulk_bytes"),
)


def access_of(tally: Tally) -> str:
    """A key of `ACCESSES`, if it is one."""
    space = {"const": "constant"}.get(tally.probe.space, tally.probe.space)
    return f"{space}_{tally.probe.kind}".lstrip("_")


def units_of(tally: Tally) -> int:
    """Its sectors, wavefronts or addresses. Local memory was counted for one word of each lane."""
    return tally.units * (
        max(tally.probe.size // BANK_BYTES, 1) if tally.probe.space == "local" else 1
    )


def counters_of(tallies: Iterable[Tally]) -> Counters:
    sums: Counter[str] = Counter()
    for tally in tallies:
        for name, number in _terms(tally):
            sums[name] += number
    moved_bytes = SECTOR_BYTES * sum(sums[f"global_{use}_sectors"] for use in USES)
    moved_bytes += sums["bulk_bytes"]
    return {name: sums[name] for name in _SUMS} | {
        "active_lanes": sums["lanes"] / max(sums["instructions"], 1),
        "flops_per_byte": sums["flops"] / moved_bytes if moved_bytes else 0.0,
    }


def _terms(tally: Tally) -> Iterator[tuple[str, int]]:
    probe, access = tally.probe, access_of(tally)
    yield "instructions", tally.executions * probe.instructions
    yield "lanes", tally.lanes * probe.instructions
    yield "flops", tally.lanes * probe.flops
    if probe.kind == "branch":
        yield from (("branches", tally.executions), ("divergent_branches", tally.units))
    elif probe.kind == "bulk":
        yield from (("bulk_copies", tally.executions), ("bulk_bytes", tally.units))
    elif access in ACCESSES:
        special = {"ideal_sectors": tally.ideal, "conflicts": tally.units - tally.ideal}
        yield f"{access}_requests", tally.executions
        yield from ((f"{access}_{n}", special.get(n, units_of(tally))) for n in ACCESSES[access])
        yield "atomic_collisions", tally.collisions * (probe.kind == "atomic")
