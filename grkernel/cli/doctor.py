"""Check the packages, driver, GPUs, NVRTC, headers and cache, then launch a kernel.

The exit status is 1 if a check fails. Having no GPU is no failure: the CPU device stands in.
"""

from __future__ import annotations

import argparse
import platform
from collections.abc import Iterator

import grkernel
from grkernel.cli.checkups import CHECKUPS, REINSTALL, Finding
from grkernel.cli.terminal import add_json_option, print_json, printable, styled


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_json_option(parser)


def run(arguments: argparse.Namespace) -> int:
    if not arguments.json:
        print(f"grkernel {grkernel.__version__}, Python {platform.python_version()}\n")
    checks = []
    for name, finding in _findings():
        checks.append({"name": name, **finding._asdict()})
        if not arguments.json:
            _print_finding(name, finding)
    is_well = all(check["status"] != "error" for check in checks)
    if arguments.json:
        versions = {"grkernel": grkernel.__version__, "python": platform.python_version()}
        print_json({"ok": is_well, **versions, "checks": checks})
    else:
        print(f"\n{'grkernel works.' if is_well else 'Something needs fixing; see above.'}")
    return 0 if is_well else 1


def _findings() -> Iterator[tuple[str, Finding]]:
    for name, checkup in CHECKUPS.items():
        try:
            yield name, checkup()
        except Exception as error:  # A broken installation is what this command is for.
            yield name, Finding("error", f"{type(error).__name__}: {error}", REINSTALL)


def _print_finding(name: str, finding: Finding) -> None:
    text = finding.detail + (f"\nfix: {finding.fix}" if finding.fix else "")
    indented = printable(text).replace("\n", "\n" + " " * 18)
    print(f"{styled(finding.status.ljust(8), finding.status)} {name:<8} {indented}", flush=True)
