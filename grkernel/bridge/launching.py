"""Runs a script written for grCUDA in its language's stock runtime, with our client loaded."""

from __future__ import annotations

import os
import shutil
import signal
import sys
from pathlib import Path
from typing import NoReturn

from grkernel.errors import UnsupportedError

_HERE = Path(__file__).resolve().parent


def clients_folder() -> Path:
    """`hosts/`: inside an installed package, or beside the package in a checkout."""
    shipped = _HERE / "hosts"
    return shipped if shipped.is_dir() else _HERE.parents[1] / "hosts"


def run_script(script: str, arguments: list[str]) -> NoReturn:
    """Become the script's interpreter, so that signals and the exit status are its own."""
    clients = clients_folder()
    path = os.path.join(os.curdir, script) if script.startswith("-") else script
    variables = {**os.environ, "GRKERNEL_PYTHON": sys.executable}
    suffix = Path(script).suffix.lower()
    if suffix == ".rb":
        command = ["ruby", "-I", str(clients / "ruby" / "lib"), "-r", "grkernel/polyglot", path]
    elif suffix == ".r":
        command = ["Rscript", path]
        # As a profile, the client leaves the script its own arguments. It then reads the user's.
        variables["GRKERNEL_R_PROFILE"] = os.environ.get("R_PROFILE_USER", "")
        variables["R_PROFILE_USER"] = str(clients / "r" / "inst" / "polyglot.R")
    else:
        command = ["node", "--require", str(clients / "node" / "polyglot.js"), path]
        search_path = [os.environ.get("NODE_PATH"), str(clients / "node" / "lib" / "provided")]
        variables["NODE_PATH"] = os.pathsep.join(filter(None, search_path))
    if shutil.which(command[0]) is None:
        raise UnsupportedError(f"{script} needs {command[0]}, which is not on PATH; install it")
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and exec keeps that.
        signal.signal(ignored, signal.SIG_DFL)
    os.execvpe(command[0], [*command, *arguments], variables)
