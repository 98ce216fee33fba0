"""Stores tuning results: one JSON file for each problem, written atomically.

The folder is not the compile cache, which is disposable. A file that cannot be read is a miss.
"""

from __future__ import annotations

import hashlib
import json
import math
import numbers
import os
from typing import Any

import numpy as np

from grkernel.compiler.warn import warn
from grkernel.hal.checking import current_level
from grkernel.measuring.timing import Timing
from grkernel.measuring.tuning.checking import ResultChecker
from grkernel.measuring.tuning.space import Candidate
from grkernel.measuring.tuning.trials import TuningTarget
from grkernel.runtime.files import write_whole
from grkernel.runtime.launches.tensor_map import TensorMap
from grkernel.runtime.placement import current

FORMAT = 1
VARIABLE = "GRKERNEL_TUNING_DIR"

_MOST_BYTES = 64 << 20
_unsaved: dict[str, bytes] = {}  # by path, where the folder cannot be written


def describe_problem(
    subject: TuningTarget,
    arguments: tuple[Any, ...],
    candidates: list[Candidate],
    checker: ResultChecker,
) -> dict[str, Any]:
    """The cache key of a result. Stored files are found by it, so its form must not change."""
    space = [
        (each._name, each.grid, each.block, each.shared_bytes, each.defines) for each in candidates
    ]
    return {
        "device": _device(),
        "source": subject.unit.digest(),
        "kernel": str(subject.declared or subject.name or ""),
        "arguments": list(map(_outline, arguments)),
        "candidates": digest(space),
        "checked": [checker.has_reference, *checker.tolerances],
    }


def _device() -> list[object]:
    """It leaves out the ordinal, so that GPUs of one model share their results."""
    device = current()
    checks = [current_level()] if device.name == "cpu" else []
    return [device.description, device.target, device.multiprocessors, *checks]


def _outline(argument: Any) -> object:
    """An integer is usually a size, so its value counts. A float's or an array's does not."""
    if isinstance(argument, (numbers.Integral, np.bool_)):
        return int(argument)
    if isinstance(argument, (tuple, list)):
        return list(map(_outline, argument))
    if isinstance(argument, np.void) and argument.dtype.names:
        return [_outline(argument[name]) for name in argument.dtype.names]
    if fields := getattr(argument, "_fields_", None):  # a ctypes structure
        return [_outline(getattr(argument, field[0])) for field in fields]
    if isinstance(argument, TensorMap):
        return repr(argument)
    if hasattr(argument, "shape") and hasattr(argument, "dtype"):
        order = "F" if getattr(argument, "order", None) == "F" else ""
        return f"{argument.dtype}{list(map(int, argument.shape))}{order}"
    return type(argument).__name__


def folder() -> str:
    if chosen := os.environ.get(VARIABLE):
        return os.path.expanduser(chosen)
    base = os.environ.get("XDG_DATA_HOME", "")
    base = base if os.path.isabs(base) else os.path.expanduser("~/.local/share")
    return os.path.join(base, "grkernel", "tuning")


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _path(problem: dict[str, Any]) -> str:
    """The format is in the name, so that releases which share a folder keep each other's files."""
    return os.path.join(folder(), f"{digest(problem)[:32]}.{FORMAT}.json")


def load(problem: dict[str, Any], candidates: list[Candidate]) -> bool:
    """Give each candidate its stored timing or error. Returns whether there is a winner."""
    path = _path(problem)
    try:
        if (data := _unsaved.get(path)) is None:
            with open(path, "rb") as file:
                data = file.read(_MOST_BYTES)
        stored = json.loads(data)
        for candidate, outcome in zip(candidates, stored["outcomes"], strict=True):
            _restore(candidate, tuple(map(float, outcome["seconds"])), outcome["error"])
            if counters := dict(outcome).get("counters"):
                candidate.counters = {name: +each for name, each in dict(counters).items()}
        is_ours = stored["format"] == FORMAT and digest(stored["problem"]) == digest(problem)
    except (OSError, ValueError, LookupError, TypeError, RecursionError, OverflowError):
        return False
    return is_ours and any(each.timing for each in candidates)


def _restore(candidate: Candidate, samples: tuple[float, ...], error: Any) -> None:
    is_whole = error is None if samples else isinstance(error, str)
    if not is_whole or not all(0 <= each < math.inf for each in samples):
        raise ValueError("a candidate has either times or an error")
    candidate.timing = Timing("", current().name, samples) if samples else None
    candidate.error = error


def save(problem: dict[str, Any], candidates: list[Candidate]) -> None:
    rows = [
        {"candidate": str(x), "seconds": x.timing.samples if x.timing else (), "error": x.error}
        | ({"counters": x.counters} if x.counters else {})
        for x in candidates
    ]
    data = json.dumps({"format": FORMAT, "problem": problem, "outcomes": rows}).encode() + b"\n"
    path = _path(problem)
    try:
        os.makedirs(folder(), exist_ok=True)
        write_whole(path, data)
        _unsaved.pop(path, None)
    except OSError as error:
        _unsaved[path] = data
        warn(
            f"tune cannot save its result in {folder()} ({error.strerror}), so only this process "
            f"remembers it; set {VARIABLE} to a folder that can be written"
        )
