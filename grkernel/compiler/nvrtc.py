"""Finds NVRTC, and compiles one program with it. The library is loaded at the first cache miss."""

from __future__ import annotations

import ctypes
import glob
import marshal
import os
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache, partial

from grkernel import forking
from grkernel.compiler import installation, nvrtc_calls
from grkernel.compiler.binaries.architectures import architecture_number
from grkernel.compiler.interruptible import STACK_BYTES, interruptibly
from grkernel.compiler.nvrtc_calls import Nvrtc, Program
from grkernel.compiler.request import CompilerOutput
from grkernel.errors import CompileError, UnsupportedError

# In a folder that does not exist, so that NVRTC finds no header beside it on its own.
PROGRAM_NAME = "/<grkernel>/source.cu"

# The version that brought each of these options. An older NVRTC does without it.
_SINCE = {"--minimal": (12, 4), "--no-cache": (12, 9), "--frandom-seed=0": (12, 9)}
# CUDA 12 borrows CCCL and cuRAND from CUDA 13, and they expect that version's other headers.
_FOR_CUDA_12 = (
    "-D__NV_SILENCE_DEPRECATION_BEGIN=",
    "-D__NV_SILENCE_DEPRECATION_END=",
    "-DCCCL_DISABLE_NVFP6_SUPPORT",
)
# After a build with one of these, NVRTC optimises less for the rest of the process: it copies a
# struct parameter that is indexed to local memory.
_LASTING = re.compile(r"--?(G|device-debug|Ofc|Ofast-compile)\b")


@cache
def _library() -> Nvrtc:
    major = installation.cuda_major()
    paths = [f"libnvrtc.so.{major}"]
    if path := installation.library_path("nvrtc", major):
        # NVRTC 13.0 looks for this companion by name alone.
        pattern = f"{glob.escape(os.path.dirname(path))}/libnvrtc-builtins.so.{major}.*"
        paths = [*glob.glob(pattern), path]
    try:
        return Nvrtc(paths, CompileError)
    except OSError as error:
        raise CompileError(
            f"NVRTC {major}, which compiles kernels, cannot be loaded ({error}). Install it with: "
            f"{install_command()}"
        ) from error


def install_command() -> str:
    package = "nvidia-cuda-nvrtc-cu12" if installation.cuda_major() == 12 else "nvidia-cuda-nvrtc"
    return f"pip install --force-reinstall '{package}=={installation.cuda_major()}.*'"


def version() -> tuple[int, int]:
    return _library().version


def architectures() -> list[int]:
    """The architectures that NVRTC compiles for: 86 stands for sm_86."""
    return _library().architectures()


def supported_target(target: str) -> str:
    """`target`, or for a GPU that NVRTC does not know, the nearest target that runs on it."""
    kind, wanted = target.partition("_")[0], architecture_number(target)
    known = architectures()
    if wanted in known:
        return target
    older = [number for number in known if number < wanted]
    if not older:
        major, minor = version()
        raise UnsupportedError(
            f"this GPU has compute capability {wanted // 10}.{wanted % 10}, but NVRTC "
            f"{major}.{minor} compiles for {min(known) // 10}.{min(known) % 10} and up. Use a "
            "newer GPU, or set GRKERNEL_DEVICE=cpu"
        )
    nearest = max(older)
    return f"{kind if nearest // 10 == wanted // 10 else 'compute'}_{nearest}"


def compile_program(
    text: str, headers: Mapping[str, str], options: Sequence[str], expressions: Sequence[str]
) -> CompilerOutput:
    # NVRTC's own cache starts the CUDA driver, after which a forked child cannot use it.
    flags = [flag for flag in (*options, "--no-cache") if version() >= _SINCE.get(flag, (0, 0))]
    flags += _FOR_CUDA_12 if version() < (13, 0) else ()
    program = PROGRAM_NAME, text, dict(headers), flags, list(expressions)
    if any(map(_LASTING.match, flags)) and (output := _in_child(program)):
        return output
    stop = ctypes.create_string_buffer(2)
    run = partial(_library().compile, program, stop)
    return CompilerOutput(*interruptibly(run, cancel=partial(setattr, stop, "value", b"x")))


def _in_child(program: Program) -> CompilerOutput | None:
    """None where no child can do it, as in a frozen application."""
    import subprocess

    # Where Python is embedded or frozen, `sys.executable` would start the application again.
    python = "{}/bin/python{}.{}{}".format(
        sys.base_exec_prefix, *sys.version_info[:2], sys.abiflags
    )
    command = [python, "-I", "-S", nvrtc_calls.__file__]
    with suppress(OSError, EOFError, ValueError), forking.delayed():
        request = marshal.dumps((STACK_BYTES, _library().paths, program))
        # In a group of its own, it outlives a Ctrl-C that this process chooses to ignore.
        child = subprocess.run(command, input=request, capture_output=True, process_group=0)
        return CompilerOutput(*marshal.loads(child.stdout))
    return None
