"""`tune`: loads a stored result, or tries every candidate."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

from grkernel.entry_points import entry_point
from grkernel.errors import GrKernelError, LaunchError
from grkernel.hal.scope import refuse_while_recording
from grkernel.measuring.tables import duration
from grkernel.measuring.timing import checked_seconds
from grkernel.measuring.tuning import store
from grkernel.measuring.tuning.checking import ResultChecker
from grkernel.measuring.tuning.isolation import TrialProcess
from grkernel.measuring.tuning.progress import Progress
from grkernel.measuring.tuning.result import Tuned, brief, median_of
from grkernel.measuring.tuning.space import Candidate, Choice, SearchSpace
from grkernel.measuring.tuning.trials import Trial, TrialRunner, TuningTarget
from grkernel.runtime.kernels.building import Path
from grkernel.runtime.kernels.kernel import Kernel, Module
from grkernel.runtime.placement import current

_FINALISTS, _FINAL_ROUNDS = 3, 3
_FAILURES_SHOWN = 10


@entry_point
def tune(
    kernel: Kernel | Module | Path,
    /,
    *arguments: Any,
    over: Any = None,
    grid: Any = None,
    block: Any = None,
    shared_bytes: int | Callable[[Choice], int] = 0,
    defines: Mapping[str, Any] | None = None,
    where: Callable[[Choice], object] | None = None,
    name: str | Callable[[Choice], str] | None = None,
    options: Sequence[str] = (),
    include_dirs: Sequence[Path] = (),
    expected: Mapping[str | int, Any] | None = None,
    check: Callable[..., object] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    seconds: float = 0.05,
    timeout: float | None = 10,
    again: bool = False,
    isolate: bool = True,
    quiet: bool = False,
) -> Tuned:
    """Find the fastest block and macros for a kernel, or for source, with these arguments.

        best = tune(src, a, n, over=n, block=[64, 128, 256], defines={"UNROLL": [1, 2, 4]})
        best(a, n)

    Candidates run on copies of the arrays. The outcome is remembered for this device.

    - `over` is the threads to cover, or `grid` the blocks to launch.
    - `block` is a list of blocks, or one; a tuple is one block. By default it is the usual ones
      with as many dimensions as `over`, or with one if that is a function.
    - `defines` has a list of values, or one, for each macro. A binary takes none.
    - `name` chooses the source's kernel, as in "sum<TILE>". `options` and `include_dirs` are as in
      `buildkernel`, and `shared_bytes` as in a launch.
    - `where(c)` says whether to try the macros' values in the dict `c`. `over`, `grid`, `block`,
      `shared_bytes` and `name` may be such functions too, and all but `block` find `c["block"]`.
    - `expected` has what the arguments must hold afterwards, by name or position. `check` is a
      function of them, with arrays as NumPy's; False or a failed `assert` rejects the candidate.
      With neither, each result is compared with the first candidate's.
    - `rtol` and `atol` are as in `np.isclose`. By default `rtol` is 1e-2 for half, 0.05 for
      bfloat16, 1e-4 for float and 1e-10 for double, and `atol` is that times the values' median
      size. Integers must be equal, and NaN equals NaN.
    - `seconds` is for timing each candidate, with 5 to 200 launches. The best three are then timed
      again, in turns.
    - `timeout` stops a candidate's first launch after that many seconds, or with None never.
    - `again=True` searches even if a result is remembered. `quiet=True` shows no progress bar.
    - `isolate=False` does without the second process on a GPU, and so without `timeout`.

    If all candidates fail in one way, that error is raised, and otherwise a `LaunchError`.
    """
    refuse_while_recording("tune")
    seconds = checked_seconds(seconds, "tune: seconds")
    timeout = None if timeout is None else checked_seconds(timeout, "tune: timeout")
    subject = TuningTarget(kernel, options, include_dirs)
    checker = ResultChecker(expected, check, rtol, atol)
    candidates = SearchSpace(name, block, over, grid, shared_bytes, defines, where).candidates()
    if candidates[0].defines:
        subject.unit.with_defines(candidates[0].defines)  # A binary refuses them all.
    problem = store.describe_problem(subject, arguments, candidates, checker)
    covered = arguments if over is not None or callable(grid) else ()
    is_stored = not again and store.load(problem, candidates)
    if is_stored and (result := _recalled(subject, candidates, covered)):
        if not checker.has_reference:
            return result
        # `expected` and `check` are not in the cache key, so they may have changed.
        if TrialRunner(subject, arguments, checker, timeout).checked(result.candidates[0]):
            return result

    isolation = TrialProcess(timeout, is_wanted=isolate and current().name != "cpu")
    with closing(isolation), closing(Progress(len(candidates), quiet=quiet)) as progress:
        runner = TrialRunner(subject, arguments, checker, timeout, isolation)
        _search(runner, candidates, seconds, progress)
    store.save(problem, candidates)
    return Tuned(_winner(subject, candidates), candidates, covered, is_remembered=False)


def _winner(subject: TuningTarget, candidates: list[Candidate]) -> Kernel:
    return Kernel(subject.definition(min(candidates, key=median_of), is_trial=False))


def _recalled(
    subject: TuningTarget, candidates: list[Candidate], covered: tuple[Any, ...]
) -> Tuned | None:
    """None if the winner can no longer be built or launched."""
    try:
        kernel = _winner(subject, candidates)
        for candidate in candidates:
            candidate.timing = candidate.timing and replace(candidate.timing, name=kernel.name)
        return Tuned(kernel, candidates, covered, is_remembered=True)
    except GrKernelError:
        return None


def _search(
    runner: TrialRunner, candidates: list[Candidate], seconds: float, progress: Progress
) -> None:
    finalists: list[Trial] = []
    for done, candidate in enumerate(candidates):
        leader = f", best {duration(median_of(finalists[0].candidate))}" if finalists else ""
        progress.show(done, f"{candidate}{leader}")
        candidate.timing = candidate.error = candidate.counters = None
        if trial := runner.checked(candidate):
            runner.sample(trial, seconds)
            if current().name == "cpu":
                runner.count(trial)
            finalists = _fastest([*finalists, trial])
    progress.show(len(candidates), "timing the best again")
    # In turns, so that a change in the machine's speed does not decide between close ones.
    for _ in range(_FINAL_ROUNDS if len(finalists) > 1 else 0):
        for trial in _fastest(finalists):
            runner.sample(trial, seconds / 2)
    if not any(candidate.timing for candidate in candidates):
        raise _no_winner(candidates, runner.first_error)


def _fastest(trials: list[Trial]) -> list[Trial]:
    timed = (trial for trial in trials if trial.candidate.timing)
    return sorted(timed, key=lambda trial: median_of(trial.candidate))[:_FINALISTS]


def _no_winner(candidates: list[Candidate], first_error: GrKernelError | None) -> GrKernelError:
    if first_error is not None and len({each.error for each in candidates}) == 1:
        return first_error  # All failed alike, so the cause is in the call itself.
    lines = [f"  {each}: {brief(each.error or '')}" for each in candidates[:_FAILURES_SHOWN]]
    if len(candidates) > _FAILURES_SHOWN:
        lines.append(f"  and {len(candidates) - _FAILURES_SHOWN} more")
    return LaunchError("\n".join(("tune: every candidate failed:", *lines)))
