"""Runs nvcc so that it links the stub in place of NVIDIA's libraries."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence

from grkernel.compiler import installation
from grkernel.compiler.diagnostics import ASK_FOR_HOPPER, NEEDS_HOPPER
from grkernel.errors import ArgumentError, UnsupportedError
from grkernel.programs import arguments, process, toolkit, tools
from grkernel.programs.arguments import Option, has

# With any of these, nvcc makes no executable.
_OTHER_RESULTS = """
    c compile dc device-c dw device-w dlink device-link lib shared r relocatable-link cuda cubin
    fatbin ptx optix-ir ltoir E preprocess M generate-dependencies MM
    generate-nonsystem-dependencies V version h help arch-ls list-gpu-arch code-ls list-gpu-code
"""
_NO_EXECUTABLE = [dashes + name for name in _OTHER_RESULTS.split() for dashes in ("-", "--")]
_INSTALL_BY_HEADER = {
    "cublas": "in grkernel's folder, run: pip install '.[cublas]'",
    "cuda_profiler_api|nvtx3/|nvToolsExt|curand": installation.INSTALL_NVCC,
    "cufft": "run: pip install nvidia-cufft",
    "cusolver": "run: pip install nvidia-cusolver",
    "cusparse": "run: pip install nvidia-cusparse",
}
# nvcc puts names between double quotes in shell commands, where these would run something.
_SHELL_CODE = re.compile(r'`|\$[({[]|\\"')
_STATIC = re.compile(r"(?<![\w-])--?static(-pie)?(?![\w-])")


def command(options: list[Option]) -> list[str]:
    installation.gxx_path()
    headers = [f"-I{folder}" for folder in installation.nvcc_header_folders()[1:]]
    first = f"-L{toolkit.folder()}/lib"  # before any real toolkit that a Makefile names
    _refuse_shell_code([first, *headers, *_names(options)])
    if not has(options, *_NO_EXECUTABLE) and any(
        _STATIC.search(value or "") if name == "-Xcompiler" else _STATIC.fullmatch(name)
        for name, value in options
    ):
        raise UnsupportedError("a program that is linked with -static cannot load Python; drop it")
    return [str(installation.nvcc_path()), first, *arguments.rewritten(options), *headers]


def _names(options: list[Option]) -> Iterator[str]:
    """Macros and other tools' options are left out, since Makefiles write them for that shell."""
    for name, value in options:
        if not name.startswith(("-D", "--define-macro", "-X")):
            yield os.path.abspath(name) if os.path.isfile(name) else value or name


def _refuse_shell_code(names: list[str]) -> None:
    for name in names:
        if found := _SHELL_CODE.search(name):
            raise ArgumentError(
                f"nvcc would hand {name} to a shell, which would run part of it; "
                f"use a name without {found[0]}"
            )


def environment() -> dict[str, str]:
    """Without the variables that `arguments.parsed` has read."""
    return {name: text for name, text in os.environ.items() if name not in arguments.FLAG_VARIABLES}


def advice(log: str) -> str:
    """How to get a header of NVIDIA's that the compiler did not find, or a newer target."""
    for names, install in _INSTALL_BY_HEADER.items():
        if missing := re.search(rf"error: ((?:{names})[\w/]*\.h\w*): ", log):
            return f"grkernel: {missing[1]} is not installed; {install}\n"
    return f"grkernel: {ASK_FOR_HOPPER}\n" if NEEDS_HOPPER.search(log) else ""


def run(words: Sequence[str]) -> int:
    """As nvcc would, with its output and its exit status."""
    options = arguments.parsed(words)
    if not has(options, *_NO_EXECUTABLE):
        tools.require_libpython()
    _refuse_shell_code([os.environ.get("TMPDIR", "")])
    line = command(options)
    if has(options, "-v", "--verbose", "-dryrun", "--dryrun"):
        # CMake looks for the toolkit's libraries under the first such line.
        print(f"#$ TOP={toolkit.folder()}", file=sys.stderr, flush=True)
    if has(options, "-run", "--run"):
        process.restore_signals()
        os.execve(line[0], line, environment())
    log = b""
    # The descriptors stay open for make's job server.
    with subprocess.Popen(line, env=environment(), stderr=subprocess.PIPE, close_fds=False) as nvcc:
        for message in nvcc.stderr or ():
            log += message
            sys.stderr.buffer.write(message)
            sys.stderr.flush()
    sys.stderr.write(advice(log.decode(errors="replace")))
    return nvcc.returncode if nvcc.returncode >= 0 else 128 - nvcc.returncode
