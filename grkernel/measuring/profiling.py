"""`profile`: where a program's time and transfers go."""

from __future__ import annotations

import json
import os
from time import perf_counter

from grkernel.errors import ArgumentError, GrKernelError, UnsupportedError
from grkernel.measuring.observing import listener
from grkernel.measuring.records import MOST_EVENTS, Log, Record
from grkernel.measuring.tables import Table, duration
from grkernel.measuring.trace import trace_events
from grkernel.runtime.files import write_whole
from grkernel.wording import describe


class Profile:
    """Print it for the tables, or `export` it as a timeline."""

    def __init__(self) -> None:
        self._log = Log()
        self._began: float | None = None
        self._ended: float | None = None

    def __enter__(self) -> Profile:
        if self._began is not None:
            raise UnsupportedError("this profile has been used; call grkernel.profile() again")
        self._began = perf_counter()
        listener.open(self._log)
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        try:
            listener.close(self._log)
        except GrKernelError:
            if kind is None:
                raise
        finally:
            self._ended = perf_counter()

    @property
    def events(self) -> tuple[Record, ...]:
        """Each launch, graph replay, transfer, compile and allocation, in the order of calls."""
        return tuple(sorted(self._current_log().records, key=lambda record: record._began))

    @property
    def seconds(self) -> float:
        """From the start of the block until its work had ended."""
        return 0.0 if self._began is None else (self._ended or perf_counter()) - self._began

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write a JSON trace, to be opened at ui.perfetto.dev."""
        if not isinstance(path, (str, os.PathLike)):
            raise ArgumentError(f"export: expected a path, got {describe(path)}")
        content = {"traceEvents": list(trace_events(self.events, self._began or 0.0))}
        write_whole(path, json.dumps(content, separators=(",", ":")).encode())

    def _current_log(self) -> Log:
        if self._ended is None:
            listener.catch_up()
        return self._log

    def _tables(self) -> list[Table]:
        if self._began is None:
            return [Table("A profile that has not begun; use `with profile() as p:`", (), ())]
        log = self._current_log()
        tables = list(log.tables())
        title = f"Profile of {duration(self.seconds)}"
        if devices := log.devices():
            title += f" on {', '.join(devices)}"
        if not tables:
            title += ": nothing was launched, transferred, compiled or allocated"
        if log.left_out:
            title += f". The tables count all events; the trace has the first {MOST_EVENTS:,}"
        return [Table(title, (), ()), *tables]

    def __repr__(self) -> str:
        return "\n\n".join(table.text() for table in self._tables())

    def _repr_html_(self) -> str:
        return f"<div>{''.join(table.html() for table in self._tables())}</div>"


def profile() -> Profile:
    """`with profile() as p:` records the launches, transfers and compiles of every thread.

    Leaving the block waits for the work that was queued in it.

    `p.seconds` is the block's length. Each of `p.events` has `kind`, `name`, `detail`, `seconds`,
    `device`, `nbytes`, `file` and `line`. The kinds are:

    - "launch": a kernel or library routine, with its grid and block. A GPU times it between two
      events on its own stream, so launches still overlap.
    - "graph": its kernels and its size, timed likewise as a whole.
    - "transfer": an "upload", "download", "copy" or "peer copy", with its cause. The time is the
      host's, without a download's wait for kernels, or a copy's on the GPU. The CPU device has
      none.
    - "compile": a source or kernel, with "NVRTC", "CPU translation", either with ", cache hit", or
      "load".
    - "allocation": its name is "memory". The first on a GPU includes opening it.

    In the trace of `p.export(path)`, a run's length is measured, and its place is the earliest that
    fits the times of the calls.
    """
    return Profile()
