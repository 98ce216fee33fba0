"""Builds, checks and times one candidate after another."""

from __future__ import annotations

import copy
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any, NamedTuple

from grkernel.compiler.source import SourceUnit
from grkernel.compiler.unit import Unit
from grkernel.compiler.warn import warn
from grkernel.errors import ArgumentError, GrKernelError, KernelFault
from grkernel.hal.checking import at_least_bounds, time_limit
from grkernel.measuring.timing import LEAST_SAMPLES, Timing, timed
from grkernel.measuring.tuning.checking import ResultChecker
from grkernel.measuring.tuning.copies import Copies, CopyPlan, plan_copies
from grkernel.measuring.tuning.isolation import TrialProcess
from grkernel.measuring.tuning.space import Candidate
from grkernel.nidl.signature import Signature
from grkernel.runtime.kernels.building import Path
from grkernel.runtime.kernels.definition import KernelDefinition, LoadedKernel
from grkernel.runtime.kernels.kernel import Kernel, Module
from grkernel.runtime.kernels.naming import read_name
from grkernel.runtime.kernels.variables import Variables
from grkernel.runtime.launches.launcher import Launcher, make_launcher
from grkernel.runtime.placement import current
from grkernel.runtime.streams import Stream

_MOST_SAMPLES = 200


class TuningTarget:
    """The source or binary that is being tuned. It builds a kernel for each candidate."""

    def __init__(self, kernel: Any, options: Sequence[str], include_dirs: Sequence[Path]) -> None:
        self.unit: Unit
        self.name: str | None = None
        self.declared: Signature | None = None
        if isinstance(kernel, Launcher):
            raise ArgumentError(
                "tune: pass the kernel without its grid and block, which tune chooses"
            )
        if not isinstance(kernel, (Kernel, Module)):
            self.unit = SourceUnit(kernel, options, None, include_dirs)
            self._variables = Variables()
        elif options or include_dirs:
            raise ArgumentError(
                "tune: a kernel keeps the options and include_dirs that it was built with; to "
                "change them, pass its source"
            )
        elif isinstance(kernel, Module):
            self.unit, self._variables = kernel._unit, kernel._variables
        else:
            definition = kernel._definition
            self.unit, self._variables = definition.unit, definition.variables
            self.name, self.declared = definition.asked_name, definition.declared
        self._latest: tuple[str, Unit] = ("{}", self.unit)

    def definition(self, candidate: Candidate, *, is_trial: bool) -> KernelDefinition:
        """A trial gets a copy of the module's variables."""
        if self._latest[0] != (key := repr(candidate.defines)):
            unit = self.unit.with_defines(candidate.defines) if candidate.defines else self.unit
            self._latest = key, unit
        name, declared = self.name, self.declared
        if candidate._name is not None:
            name, declared = read_name("tune", candidate._name)
        variables = copy.copy(self._variables) if is_trial else self._variables
        return KernelDefinition(self._latest[1], variables, name, declared)


class Trial(NamedTuple):
    """A candidate that has given the right result."""

    candidate: Candidate
    launcher: Launcher
    written: list[int]  # positions among the arguments


class TrialRunner:
    def __init__(
        self,
        subject: TuningTarget,
        arguments: tuple[Any, ...],
        checker: ResultChecker,
        timeout: float | None,
        isolation: TrialProcess | None = None,
    ) -> None:
        self.first_error: GrKernelError | None = None
        self._subject, self._arguments, self._checker = subject, arguments, checker
        self._timeout, self._isolation = timeout, isolation
        self._plan: CopyPlan | None = None
        self._stream = Stream()
        self._has_checked = False

    @cached_property
    def _copies(self) -> Copies:
        assert self._plan is not None
        return Copies(self._plan)

    def checked(self, candidate: Candidate) -> Trial | None:
        """Run it once and check the result. A failure goes into `candidate.error`."""
        with self._recording_errors(candidate), self._stream:
            definition = self._subject.definition(candidate, is_trial=True)
            launcher = make_launcher(definition, candidate._configuration, None)
            loaded = definition.loaded(current(), self._arguments)
            loaded.checker.require_count(self._arguments)
            for each in enumerate(self._arguments):
                loaded.checker.require_plain(*each, copies_maps=True)
        if candidate.error:
            return None
        plan = self._plan = self._plan or plan_copies(loaded, self._arguments)
        copies = self._copies
        trial = Trial(candidate, launcher, copies.written_by(loaded))
        with self._recording_errors(candidate), self._stream:
            if self._isolation is not None:
                self._isolation.try_out(plan, definition, candidate._configuration)
            copies.reset()
            self._launch_checked(launcher)
            self._stream.synchronize()
        if not candidate.error:
            candidate.error = self._checker.find_error(str(candidate), loaded, copies)
        if candidate.error:
            return None
        self._warn_if_unchanged(loaded, trial)
        return trial

    def _launch_checked(self, launcher: Launcher) -> None:
        token = time_limit.set(self._timeout)
        try:
            with at_least_bounds():
                launcher(*self._copies.arguments)
        finally:
            time_limit.reset(token)

    def count(self, trial: Trial) -> None:
        """The CPU's times say little about a GPU, so give what a GPU would do beside them."""
        from grkernel.measuring.analysis.report import analyze  # It loads LLVM.

        with suppress(GrKernelError):
            report = analyze(trial.launcher, *self._arguments)
            trial.candidate.counters = report.totals | {"occupancy": report.occupancy}

    def sample(self, trial: Trial, seconds: float) -> None:
        """Time more launches. Each launch starts from the same data, as the checked one did."""
        candidate, copies = trial.candidate, self._copies
        samples: list[float] = []
        until = time.perf_counter() + seconds
        with self._recording_errors(candidate), self._stream:
            copies.reset()
            trial.launcher(*copies.arguments)  # The warm-up.
            while len(samples) < LEAST_SAMPLES or (
                len(samples) < _MOST_SAMPLES and time.perf_counter() < until
            ):
                copies.reset(trial.written)
                samples.append(timed(self._stream._stream, trial.launcher, *copies.arguments)[0])
            earlier = candidate.timing.samples if candidate.timing else ()
            name = trial.launcher._definition.name
            candidate.timing = Timing(name, current().name, (*earlier, *samples))

    @contextmanager
    def _recording_errors(self, candidate: Candidate) -> Iterator[None]:
        try:
            yield
        except GrKernelError as error:
            self._require_device(candidate, error)
            self.first_error = self.first_error or error
            candidate.timing, candidate.error = None, f"{type(error).__name__}: {error}"

    def _require_device(self, candidate: Candidate, error: GrKernelError) -> None:
        try:
            current().synchronize()
        except GrKernelError:
            if isinstance(error, KernelFault):
                raise KernelFault(f"tune: while trying {candidate}: {error}") from None
            raise error from None

    def _warn_if_unchanged(self, loaded: LoadedKernel, trial: Trial) -> None:
        is_first, self._has_checked = not self._has_checked, True
        if is_first and trial.written and all(map(self._copies.is_unchanged, trial.written)):
            warn(
                f"tune: {loaded.entry.signature.name} changed none of its arrays, so a candidate "
                "that skips work would pass too; pass outputs that do not hold the result yet"
            )
