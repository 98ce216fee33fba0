"""List the kernels of a source, cubin, PTX, fatbin or library, with the resources that they use.

Registers and local memory are those of the machine code. A source or PTX is compiled to find them.

examples:
  grkernel inspect saxpy.cu --arch sm_90
  grkernel inspect kernels.cubin --nidl > kernels.nidl
"""

from __future__ import annotations

import argparse
from contextlib import suppress
from pathlib import Path
from typing import Any

from grkernel.cli.compiling import add_source_options, architectures, source_unit, without_instances
from grkernel.cli.nidl_writer import nidl_text
from grkernel.cli.terminal import UsageError, add_json_option, print_json, printable, styled
from grkernel.compiler.binaries.architectures import architecture_number, runs_on
from grkernel.compiler.binaries.assemble import assemble
from grkernel.compiler.binaries.binary import BinaryUnit
from grkernel.compiler.binaries.containers import Member
from grkernel.compiler.binaries.containers.elf import read_resources
from grkernel.compiler.binaries.ptx import is_ptx
from grkernel.compiler.image import Resources
from grkernel.compiler.preparing.text import decoded
from grkernel.compiler.source import SourceUnit
from grkernel.compiler.verify import KernelInfo
from grkernel.errors import CompileError

_RESOURCES_SHOWN = ("registers", "shared_bytes", "local_bytes")
_BINARY_SUFFIXES = (".cubin", ".ptx", ".fatbin", ".so", ".o", ".a")
_SOURCE_SUFFIXES = (".cu", ".cuh")

_Usage = dict[str, tuple[str, Resources]]  # by symbol, with the architecture that it is for


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", help="CUDA C++, a cubin, PTX, a fatbin, or a library from nvcc")
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--nidl", action="store_true", help="print a NIDL file for bindall")
    add_json_option(formats)
    add_source_options(parser)


def run(arguments: argparse.Namespace) -> int:
    target, *others = architectures(arguments)
    if others:
        raise UsageError("--arch: inspect takes one architecture at a time")
    target = target.replace("compute", "sm")
    unit = _unit(arguments)
    kernels = list({kernel.symbol: kernel for kernel in unit.kernels(target)}.values())
    kernels.sort(key=lambda kernel: (kernel.name, kernel.symbol))
    templates = without_instances(unit, kernels)
    if arguments.nidl:
        print(nidl_text(kernels, templates), end="")
        return 0
    if isinstance(unit, SourceUnit):
        holds, usage = ["source"], _usage_of(unit.image(target).code, target, unit.origin)
    else:
        members = [member for module in unit.members() for member in module]
        holds = sorted({f"{member.kind} {member.architecture}" for member in members})
        usage = {}
        for module in unit.members():
            usage |= _usage_of_module(module, target, unit.origin)
    summary = {
        "file": arguments.file,
        "holds": holds,
        "kernels": [_facts(kernel, usage) for kernel in kernels],
        "templates": templates,
    }
    (print_json if arguments.json else _print_summary)(summary)
    return 0


def _unit(arguments: argparse.Namespace) -> SourceUnit | BinaryUnit:
    if not _is_binary(Path(arguments.file)):
        return source_unit(arguments)
    if arguments.kernel or arguments.define or arguments.include_dir or arguments.option:
        raise UsageError(f"{arguments.file} is compiled already; only --arch applies to it")
    return BinaryUnit(Path(arguments.file))


def _is_binary(path: Path) -> bool:
    if path.suffix in _BINARY_SUFFIXES + _SOURCE_SUFFIXES or not path.is_file():
        return path.suffix in _BINARY_SUFFIXES
    with path.open("rb") as file:
        start = decoded(file.read(1 << 16))
    return "\0" in start or is_ptx(start.lstrip("\ufeff"))


def _usage_of(cubin: bytes, architecture: str, origin: str) -> _Usage:
    return {name: (architecture, used) for name, used in read_resources(cubin, origin).items()}


def _usage_of_module(members: list[Member], target: str, origin: str) -> _Usage:
    """The resources of the code that `target` would run, or else of the nearest architecture."""
    code = max(
        members,
        key=lambda member: (
            runs_on(member.kind, member.architecture, target),
            member.kind == "cubin",
            -abs(architecture_number(member.architecture) - architecture_number(target)),
        ),
    ).read()
    if code.kind == "cubin":
        return _usage_of(code.data, code.architecture, origin)
    with suppress(CompileError):  # PTX may be newer than NVRTC. Its kernels are still listed.
        real = max(code.architecture, target, key=architecture_number)
        return _usage_of(assemble(code.ptx, origin, target), real, origin)
    return {}


def _facts(kernel: KernelInfo, usage: _Usage) -> dict[str, Any]:
    architecture, used = usage.get(kernel.symbol, (None, None))
    return {
        "name": kernel.name,
        "symbol": kernel.symbol,
        "signature": str(kernel),
        "architecture": architecture,
        **{key: used and getattr(used, key) for key in _RESOURCES_SHOWN},
        "runs_on_cpu": bool(kernel.image.ptx),
    }


def _print_summary(summary: Any) -> None:
    print(printable(f"{summary['file']}: {', '.join(summary['holds'])}"))
    if not summary["kernels"] and not summary["templates"]:
        print("\nno kernels")
    for kernel in summary["kernels"]:
        print(f"\n{styled(printable(kernel['signature']), 'bold')}")
        print(f"  symbol  {printable(kernel['symbol'])}")
        if kernel["architecture"]:
            registers, local = (
                "unknown" if kernel[key] is None else kernel[key]
                for key in ("registers", "local_bytes")
            )
            print(
                f"  {kernel['architecture']:<7} {registers} registers, "
                f"{kernel['shared_bytes']} bytes shared, {local} bytes local"
            )
        if not kernel["runs_on_cpu"]:
            print("  machine code alone: for the CPU device, build it with -lineinfo")
    for name in summary["templates"]:
        print(
            f"\n{styled(name, 'bold')} is a template; see an instance with --kernel '{name}<...>'"
        )
