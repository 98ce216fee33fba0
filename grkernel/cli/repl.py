"""Start Python with `cu` (grkernel), `np` (NumPy) and `polyglot` imported.

In a terminal it is IPython, with the %%cuda magic, if that is installed. With piped input, the
exit status is 1 if a statement failed.
"""

from __future__ import annotations

import argparse
import code
import sys
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy

import grkernel
from grkernel import polyglot
from grkernel.cli.scripts import prepare_imports
from grkernel.cli.settings import add_settings, apply_settings
from grkernel.cli.terminal import report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_settings(parser)
    parser.add_argument("--plain", action="store_true", help="use Python's own console")


def run(arguments: argparse.Namespace) -> int:
    apply_settings(arguments)
    prepare_imports("")
    names = {"__name__": "__main__", "cu": grkernel, "np": numpy, "polyglot": polyglot}
    device = grkernel.device()
    banner = (
        f"grkernel {grkernel.__version__} on {device.name} ({device.description})\n"
        "cu is grkernel, and np is NumPy. Try cu.DeviceArray('int', 8), or help(cu.buildkernel)."
    )
    if not sys.stdin.isatty():
        sys.ps1 = sys.ps2 = ""
        return int(_Console(names).run(""))
    if arguments.plain or find_spec("IPython") is None:
        _enable_completion(names)
        _Console(names).run(banner)
    else:
        print(f"{banner}\nA cell that starts with %%cuda defines kernels.")
        options = ["--ext=grkernel", "--no-banner"]
        import_module("IPython").start_ipython(options, user_ns=names)
    return 0


class _Console(code.InteractiveConsole):
    _has_failed = False

    def run(self, banner: str) -> bool:
        """Whether any statement failed."""
        self.interact(banner, exitmsg="")
        if self.buffer:  # Piped input may end inside a block.
            is_unfinished = self.push("")
            if is_unfinished:
                report("error", "the input ends inside a statement")
                return True
        return self._has_failed

    def showtraceback(self) -> None:
        self._has_failed = True
        super().showtraceback()

    def showsyntaxerror(self, *arguments: Any, **named: Any) -> None:
        self._has_failed = True
        super().showsyntaxerror(*arguments, **named)


def _enable_completion(names: dict[str, Any]) -> None:
    with suppress(ImportError):  # Python can be built without readline.
        import readline
        import rlcompleter

        readline.set_completer(rlcompleter.Completer(names).complete)
        readline.parse_and_bind("tab: complete")
