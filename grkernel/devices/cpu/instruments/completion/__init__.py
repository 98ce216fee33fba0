"""Whether a kernel waits for its bulk copies, and for the other blocks of its cluster.

The engine ends each copy at once, and never frees shared memory, so a missing wait would pass by
luck. This is on by default, for the kernels that have such instructions. `state` says how it tells,
`hooks` emits the calls, `native` is what they call, and `reports` answers in Python.
"""

from functools import partial

from grkernel.devices.cpu.instruments.completion.hooks import CompletionHooks
from grkernel.devices.cpu.instruments.completion.native import ROUTINES
from grkernel.devices.cpu.instruments.completion.reports import CompletionMonitor
from grkernel.devices.cpu.instruments.completion.state import CompletionRoutine
from grkernel.devices.cpu.instruments.interface import Instrument

COMPLETION = Instrument(
    "completion",
    lambda _: None,
    CompletionHooks,
    partial(CompletionRoutine.module_ir, ROUTINES),
    ROUTINES,
    CompletionMonitor,
)
