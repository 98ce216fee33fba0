"""Instruments observe a kernel as it runs. `interface.py` says what one consists of."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from grkernel.devices.cpu.instruments.interface import Instrument
    from grkernel.devices.cpu.program import Program
    from grkernel.ptx.operands import PtxFunction

_ASYNCHRONOUS = re.compile(r"async\.bulk|expect_tx|\bmapa\.")


def instruments_for(level: str, program: Program, kernel: PtxFunction) -> tuple[Instrument, ...]:
    """The instruments that a level of checking turns on. Bounds checks are not an instrument."""
    found: tuple[Instrument, ...] = ()
    if level != "off" and _is_asynchronous(program, kernel):
        from grkernel.devices.cpu.instruments.completion import COMPLETION

        found = (COMPLETION,)
    if level != "all":
        return found
    from grkernel.devices.cpu.instruments.sanitizer import SANITIZER
    from grkernel.devices.cpu.instruments.undefined import undefined_values

    if "malloc" in program.module.functions:
        program.heap.mallocs.open()
    return *found, SANITIZER, undefined_values(in_global_memory=bool(program.heap.unwritten))


def _is_asynchronous(program: Program, kernel: PtxFunction) -> bool:
    if not any(re.match(r"sm_(9\d|\d{3})", target) for target in program.module.targets):
        return False
    from grkernel.ptx.call_graph import CallGraph

    functions = CallGraph(program.module).reachable(kernel)
    return any(_ASYNCHRONOUS.search(function.body or "") for function in functions)
