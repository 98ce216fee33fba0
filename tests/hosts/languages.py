"""The host languages. Each has a folder here, whose `language.py` defines:

- `TOOLS`: the programs that must be on PATH;
- `SUFFIX`: that of its source files;
- `install(folder)`: installs the client from `hosts/` into an empty folder, as a user would;
- `build(source, folder)`: the command that runs a one-file program with that installation.

Beside it lies `scenario.SUFFIX`, a translation of `scenario.py`.
"""

import importlib
import shutil
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
NAMES = sorted(path.parent.name for path in HERE.glob("*/language.py"))


def load(name):
    return importlib.import_module(f"tests.hosts.{name}.language")


def missing_tools(name):
    return [tool for tool in load(name).TOOLS if not shutil.which(tool)]
