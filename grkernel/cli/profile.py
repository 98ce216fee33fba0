"""With a script, run it and tabulate its launches, graph replays, transfers and compiles.
The exit status is the script's.

Without one, time the device's basic operations: compiling, allocating, transferring, launching,
and direct launches against a graph replay.

examples:
  grkernel profile
  grkernel profile --trace trace.json simulate.py 1000
"""

from __future__ import annotations

import argparse
import os
import tempfile

import grkernel
from grkernel.cli.scripts import check_script, is_python, run_python
from grkernel.cli.settings import add_settings, apply_settings
from grkernel.cli.terminal import UsageError, add_json_option, print_json
from grkernel.measuring.survey import Cost, survey
from grkernel.measuring.tables import Table, duration, size

_SECONDS_EACH = 0.05


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_settings(parser)
    add_json_option(parser)
    parser.add_argument("--trace", metavar="FILE", help="write the script's timeline, for Perfetto")
    parser.add_argument(
        "program",
        nargs=argparse.REMAINDER,
        metavar="script",
        help="a Python script, then its arguments",
    )


def run(arguments: argparse.Namespace) -> int:
    program = arguments.program[arguments.program[:1] == ["--"] :]
    if program:
        return _profile_script(arguments, *program)
    if arguments.trace is not None:
        raise UsageError("--trace needs a script to run")
    apply_settings(arguments)
    _print_costs(_costs(), as_json=arguments.json)
    return 0


def _profile_script(arguments: argparse.Namespace, script: str, *rest: str) -> int:
    check_script(script)
    if not is_python(script):
        raise UsageError(f"expected a Python script, got {script}")
    if arguments.json:
        raise UsageError("--json would mix with the script's output; use --trace FILE")
    trace = None if arguments.trace is None else _trace_path(arguments, script)
    apply_settings(arguments)
    profile, process = grkernel.profile(), os.getpid()
    try:
        with profile:
            return run_python(script, list(rest))
    finally:
        if os.getpid() == process:  # A child that the script forks ends here too.
            if trace is not None:
                profile.export(trace)
            print(f"\n{profile}")


def _trace_path(arguments: argparse.Namespace, script: str) -> str:
    """Checked before a long run, and absolute, since the script may change folder."""
    path: str = os.path.abspath(arguments.trace)
    if path.endswith(".py") or (os.path.exists(path) and os.path.samefile(path, script)):
        raise UsageError(f"--trace would overwrite {arguments.trace}; name a .json file")
    place = path if os.path.exists(path) else os.path.dirname(path)
    if os.path.isdir(path) or not os.access(place, os.W_OK):
        raise UsageError(f"--trace: cannot write {arguments.trace}")
    return path


def _costs() -> list[Cost]:
    with tempfile.TemporaryDirectory(prefix="grkernel-profile-") as empty:
        os.environ["GRKERNEL_CACHE_DIR"] = empty
        return list(survey(_SECONDS_EACH))


def _print_costs(costs: list[Cost], *, as_json: bool) -> None:
    device = grkernel.device()
    if as_json:
        rows = [cost._asdict() for cost in costs]
        print_json({"device": device.name, "description": device.description, "costs": rows})
        return
    cells = [
        (group, operation, duration(seconds), f"{size(nbytes / seconds)}/s" if nbytes else "")
        for group, operation, seconds, nbytes in costs
    ]
    title = f"{device.name}: {device.description}"
    print(Table(title, ("group", "operation", "time", "rate"), cells, ("time", "rate")).text())
    print("\nA compile ends when the kernel has run. An upload or download includes a tiny launch.")
    if device == "cpu":
        print("The CPU device works in host memory, so its transfers are plain copies.")
    direct, replayed = (cost.seconds for cost in costs if cost.group == "graph")
    print(f"A graph replay takes {replayed / direct:.2f} times as long as the direct launches.")
