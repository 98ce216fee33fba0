"""Checks a user's script, and runs one in Python, for `run`, `profile` and `repl`."""

from __future__ import annotations

import os
import runpy
import sys
from pathlib import Path

import grkernel
from grkernel.cli.terminal import UsageError
from grkernel.emulation.importing import emulate_for_script
from grkernel.tracebacks import hide_own_frames

_HOST_SUFFIXES = (".js", ".mjs", ".cjs", ".rb", ".r")
_KERNEL_SUFFIXES = (".cu", ".cuh", ".ptx", ".cubin", ".fatbin")
_GRAAL_MODULES = str(Path(__file__).with_name("graal"))


def check_script(script: str) -> None:
    path = Path(script)
    if not path.exists():
        raise UsageError(f"cannot open {script}: no such file")
    if path.is_dir() and not (path / "__main__.py").exists():
        raise UsageError(f"{script} is a folder with no __main__.py; name a script")
    if path.suffix.lower() in _KERNEL_SUFFIXES:
        raise UsageError(
            f"{script} holds kernels, which a script must launch; see `grkernel inspect {script}`"
        )
    if path.is_file() and os.access(path, os.X_OK) and path.read_bytes().startswith(b"\x7fELF"):
        raise UsageError(
            f"{script} runs by itself; set GRKERNEL_CHECK=all for --check, or GRKERNEL_ANALYZE=1"
        )
    if path.suffix.lower() == ".ipynb":  # Python might take its JSON for a dict, and do nothing.
        raise UsageError(f"{script} is a notebook; open it in Jupyter, or use `jupyter execute`")


def is_python(script: str) -> bool:
    return Path(script).suffix.lower() not in _HOST_SUFFIXES


def run_python(script: str, arguments: list[str]) -> int:
    """As `python script arguments` would, in this process. `sys.exit` passes through."""
    path = os.path.abspath(script)
    sys.argv = [script, *arguments]
    prepare_imports(os.path.dirname(os.path.realpath(path)), path)
    try:
        runpy.run_path(path, run_name="__main__")
    except (Exception, KeyboardInterrupt) as error:
        if isinstance(error, grkernel.GrKernelError):
            hide_own_frames(error)
        trace = error.__traceback__
        while trace and trace.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
            trace = trace.tb_next
        sys.excepthook(type(error), error.with_traceback(trace), trace)
        return 130 if isinstance(error, KeyboardInterrupt) else 1
    return 0


def prepare_imports(own_folder: str, script: str | None = None) -> None:
    """GraalVM's modules go on the path, where `multiprocessing` hands them to its workers."""
    replaced = 0 if sys.flags.safe_path else 1  # the folder that Python put first
    sys.path[:replaced] = [own_folder, _GRAAL_MODULES]
    emulate_for_script(script)
