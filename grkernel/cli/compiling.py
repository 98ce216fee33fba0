"""The options with which `compile` and `inspect` build a source."""

from __future__ import annotations

import argparse
import re
from pathlib import Path

from grkernel.cli.terminal import UsageError
from grkernel.compiler import nvrtc
from grkernel.compiler.lookup import without_arguments
from grkernel.compiler.source import SourceUnit
from grkernel.compiler.unit import Unit
from grkernel.compiler.verify import KernelInfo
from grkernel.runtime.placement import current

_FIRST_WITH_SUFFIX = {"a": 90, "f": 100}


def add_source_options(parser: argparse.ArgumentParser) -> None:
    def repeatable(*names: str, metavar: str, help: str) -> None:
        parser.add_argument(*names, action="append", default=[], metavar=metavar, help=help)

    repeatable(
        "--arch",
        "-arch",
        metavar="sm_NN",
        help="architectures, such as sm_80,sm_90 (default: the GPU's own, or else sm_80)",
    )
    repeatable("--kernel", metavar="NAME", help="a template instance to build, such as 'f<int>'")
    repeatable("--define", "-D", metavar="NAME[=VALUE]", help="define a macro")
    repeatable("--include-dir", "-I", metavar="FOLDER", help="look for headers here too")
    repeatable("--option", metavar="OPTION", help="one of NVRTC's, as in --option=--use_fast_math")
    parser.add_argument(
        "--compiler",
        choices=("nvrtc", "nvcc"),
        help="default: NVRTC, and nvcc for what NVRTC cannot build",
    )


def source_unit(arguments: argparse.Namespace) -> SourceUnit:
    options = [*(f"--define-macro={macro}" for macro in arguments.define), *arguments.option]
    if any(re.match(r"-arch|--gpu-architecture", option) for option in arguments.option):
        raise UsageError("name the architecture with --arch, not with --option")
    return SourceUnit(
        Path(arguments.file),
        options,
        None,
        arguments.include_dir,
        arguments.kernel,
        arguments.compiler,
    )


def without_instances(unit: Unit, kernels: list[KernelInfo]) -> list[str]:
    """The unit's templates that have no instance among its `kernels`."""
    compiled = {without_arguments(kernel.name) for kernel in kernels}
    return [name for name in unit.kernel_names() if without_arguments(name) not in compiled]


def architectures(arguments: argparse.Namespace) -> list[str]:
    """Refuses one that NVRTC lacks, where a build for a GPU would take the nearest."""
    words = [word for given in arguments.arch for word in given.replace(",", " ").split()]
    return list(dict.fromkeys(map(_architecture, words or ["native"])))


def _architecture(word: str) -> str:
    if word == "native":
        return nvrtc.supported_target(current().target.replace("compute", "sm"))
    match = re.fullmatch(r"(sm|compute)?_?([0-9]{1,2})\.?([0-9])([af]?)", word.lower())
    known = nvrtc.architectures()
    number = int(match[2] + match[3]) if match else 0
    if not match or number not in known or number < _FIRST_WITH_SUFFIX.get(match[4], 0):
        names = ", ".join(f"sm_{each}" for each in known)
        raise UsageError(f"--arch: NVRTC has no {word!r}; choose from {names}")
    return f"{match[1] or 'sm'}_{number}{match[4]}"
