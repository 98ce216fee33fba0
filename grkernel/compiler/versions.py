"""The parts of cache keys that change when the code behind an entry does."""

from __future__ import annotations

import os
from functools import cache

from grkernel.compiler import installation

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


@cache
def of_toolchain() -> str:
    """Changes with NVRTC, with its headers, and with `of_compiler`."""
    library = installation.library_path("nvrtc", installation.cuda_major())
    if library is None:  # The system's copy has no path to look at.
        from grkernel.compiler import nvrtc

        version = str(nvrtc.version())
    else:
        version = of_file(library)
    return "\n".join((version, *map(of_file, installation.landmark_headers()), of_compiler()))


@cache
def of_compiler() -> str:
    """Changes with any file of grkernel's compiler or PTX parser."""
    return f"{of_folder('compiler')}\n{of_folder('ptx')}"


def of_folder(folder: str) -> str:
    """`folder` is relative to the package."""
    paths: list[str] = []
    for parent, subfolders, names in os.walk(os.path.join(_PACKAGE, folder)):
        subfolders[:] = [name for name in subfolders if name != "__pycache__"]
        paths += (f"{parent}/{name}" for name in names)
    return "\n".join(map(of_file, sorted(paths)))


def of_file(path: str) -> str:
    try:
        status = os.stat(path)
    except OSError:  # It was removed after it was found.
        return f"{path} {os.urandom(8).hex()}"
    return f"{status.st_size} {status.st_mtime_ns}"
