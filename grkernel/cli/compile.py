"""Compile CUDA C++ with NVRTC, or nvcc where that fails. It needs no GPU.

The result keeps its PTX and its kernels' signatures, so `bindkernel(file, "name")` takes it on a
GPU and on the CPU device. A fatbin has machine code and PTX for each sm_ architecture.

examples:
  grkernel compile saxpy.cu
  grkernel compile saxpy.cu --arch sm_80,sm_90 -o saxpy.fatbin
  grkernel compile fill.cu --kernel 'fill<float>' -DTILE=16 --ptx -o -
"""

from __future__ import annotations

import argparse
import os
import sys
from pathlib import Path

from grkernel.cli.compiling import add_source_options, architectures, source_unit, without_instances
from grkernel.cli.fatbin import make_fatbin
from grkernel.cli.terminal import UsageError, report
from grkernel.compiler.source import SourceUnit
from grkernel.errors import CompileError
from grkernel.runtime.files import write_whole

_FORMATS = ("cubin", "ptx", "fatbin")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", help="the CUDA C++ source")
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="default: NAME.cubin and so on, here; - is stdout"
    )
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument(
        "--format",
        choices=_FORMATS,
        help="default: the output's suffix, else cubin for one architecture and fatbin for more",
    )
    for name in _FORMATS:
        formats.add_argument(
            f"--{name}", dest="format", action="store_const", const=name, help=f"--format={name}"
        )
    add_source_options(parser)


def run(arguments: argparse.Namespace) -> int:
    targets = architectures(arguments)
    kind = _format(arguments, targets)
    output = arguments.output or f"{Path(arguments.file).stem}.{kind}"
    if os.path.exists(output) and os.path.samefile(output, arguments.file):
        raise UsageError(f"{output} is the source itself; choose another output with -o")
    if output == "-" and kind != "ptx" and sys.stdout.isatty():
        raise UsageError(f"a {kind} is not text; redirect it, or name a file with -o")

    unit = source_unit(arguments)
    if kind == "ptx":
        targets = [targets[0].replace("sm", "compute")]
    _check_kernels(unit, targets[0])
    builds = {target: unit.portable_module(target) for target in targets}
    if kind == "fatbin":
        data = make_fatbin(builds)
    else:
        data = builds[targets[0]].cubin if kind == "cubin" else builds[targets[0]].ptx.encode()
    if output == "-":
        sys.stdout.buffer.write(data)
    else:
        write_whole(output, data)
    return 0


def _format(arguments: argparse.Namespace, targets: list[str]) -> str:
    suffix = Path(arguments.output or "").suffix.lower()[1:]
    is_virtual = targets[0].startswith("compute")
    usual = "fatbin" if len(targets) > 1 else "ptx" if is_virtual else "cubin"
    kind: str = arguments.format or (suffix if suffix in _FORMATS else usual)
    if suffix in _FORMATS and suffix != kind:
        raise UsageError(f"{arguments.output} is no name for a {kind}; end it with .{kind}")
    if len(targets) > 1 and kind != "fatbin":
        raise UsageError(f"a {kind} file has one architecture; for several, make a fatbin")
    if is_virtual and kind == "cubin":
        real = targets[0].replace("compute", "sm")
        raise UsageError(f"{targets[0]} has no machine code; for a cubin, name {real}")
    return kind


def _check_kernels(unit: SourceUnit, target: str) -> None:
    kernels = unit.kernels(target)
    left_out = without_instances(unit, kernels)
    problem = "it has no __global__ function"
    if left_out:
        problem = (
            f"a template has code only for its instances, and there is none of "
            f"{', '.join(left_out)}; name each one, as in --kernel '{left_out[0]}<...>'"
        )
    if not kernels:
        raise CompileError(f"{unit.origin} gives no kernel: {problem}")
    if left_out:
        report("warning", problem)
