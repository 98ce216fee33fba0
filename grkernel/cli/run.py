"""Run a program. Python is the default; .js, .rb and .R files run in node, ruby and Rscript.

A .cu or C++ file is built with nvcc, unless it is in the cache, and its main() is run.

In Python, `import polyglot` and `from java.lang import System` work as they do under GraalVM.
So does --grcuda.Option=value, before the script. On the CPU device, `import cupy` and
`import pycuda` give stand-ins. The exit status is the program's.

examples:
  grkernel run saxpy.py 1000
  grkernel run --check reduce.py
  grkernel run --analyze transpose.cu
  grkernel run --debug --break 12 reduce.py
  grkernel run --check -DTILE=16 --with kernels.cu main.cu 1000
"""

from __future__ import annotations

import argparse
import os
from pathlib import Path
from typing import NoReturn

from grkernel.cli.scripts import check_script, is_python, run_python
from grkernel.cli.settings import add_settings, apply_grcuda_options, apply_settings
from grkernel.cli.terminal import UsageError

_PROGRAM_SUFFIXES = (".cu", ".cpp", ".cc", ".cxx", ".c")
# Each one's names, its value's name, how nvcc spells it, and its help.
_BUILD_OPTIONS = (
    (("--with",), "FILE", "{}", "another source, object or library"),
    (("--define", "-D"), "NAME[=VALUE]", "-D{}", "define a macro"),
    (("--include-dir", "-I"), "FOLDER", "-I{}", "look for headers here too"),
    (("--arch", "-arch"), "sm_NN", "-arch={}", "the architecture (default: the device's own)"),
    (("--option",), "OPTION", "{}", "any of nvcc's, as in --option=-O2"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_settings(parser)
    parser.add_argument(
        "--analyze",
        action="store_true",
        help="run on the CPU device, and print what a GPU would make of each kernel's launches",
    )
    parser.add_argument(
        "--debug",
        action="store_true",
        help="run on the CPU device, with a prompt in the first launch and at any fault",
    )
    parser.add_argument(
        "--break",
        dest="breaks",
        action="append",
        default=[],
        metavar="[FILE:]LINE",
        help="as --debug, but stop at this line or function, not at the first launch",
    )
    parser.add_argument(
        "--max-steps",
        type=int,
        metavar="N",
        help="for --debug: the steps to record (default: 10000)",
    )
    group = parser.add_argument_group("for a .cu or C++ file")
    for names, metavar, form, help in _BUILD_OPTIONS:
        group.add_argument(
            *names,
            dest="for_nvcc",
            action="append",
            type=form.format,
            default=[],
            metavar=metavar,
            help=help,
        )
    parser.add_argument(
        "program", nargs=argparse.PARSER, metavar="script", help="the script, then its arguments"
    )


def run(arguments: argparse.Namespace) -> int:
    script, *rest = arguments.program[arguments.program[0] == "--" :]
    if arguments.analyze:
        _start_analyzing(script, arguments.device)
    is_program = Path(script).suffix.lower() in _PROGRAM_SUFFIXES and os.path.isfile(script)
    if arguments.debug or arguments.breaks or arguments.max_steps is not None:
        _start_debugging(script, is_program, arguments)
    if is_program:
        _run_source(Path(script), rest, arguments)
    check_script(script)
    if arguments.for_nvcc:
        raise UsageError(f"compiler options are for a .cu or C++ file, and {script} is neither")
    apply_grcuda_options(arguments.grcuda_options)
    apply_settings(arguments)
    if not is_python(script):
        from grkernel.bridge.launching import run_script

        return run_script(script, rest)
    return run_python(script, rest)


def _start_analyzing(script: str, device: str | None) -> None:
    from grkernel.measuring.analysis.watching import analyze_launches

    _require_cpu_launches("--analyze", script, device)
    analyze_launches()


def _start_debugging(script: str, is_program: bool, arguments: argparse.Namespace) -> None:
    from grkernel.cli.debug import start

    if arguments.analyze:
        raise UsageError("give either --analyze or --debug")
    _require_cpu_launches("--debug", script, arguments.device)
    start(arguments, Path(script) if is_program else None)


def _require_cpu_launches(option: str, script: str, device: str | None) -> None:
    if device not in (None, "cpu"):
        raise UsageError(f"{option} runs on the CPU device, so leave out --device {device}")
    if not is_python(script):
        raise UsageError(f"{option} takes a Python script or a CUDA program, got {script}")


def _run_source(source: Path, rest: list[str], arguments: argparse.Namespace) -> NoReturn:
    from grkernel.programs.running import MissingMainError, run_here

    if arguments.device:  # `apply_settings` would start the driver before a GPU is chosen.
        os.environ["GRKERNEL_DEVICE"], arguments.device = arguments.device, None
    apply_settings(arguments)
    try:
        run_here(source, arguments.for_nvcc, rest)
    except MissingMainError as error:
        raise UsageError(str(error)) from None
