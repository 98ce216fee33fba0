"""Writes the files that users ask for."""

from __future__ import annotations

import os
from contextlib import suppress


def write_whole(path: str | os.PathLike[str], data: bytes) -> None:
    """A reader sees the old file or the new one, never a part."""
    target = os.path.realpath(path)
    if os.path.exists(path) and not os.path.isfile(path):  # A pipe is not ours to replace.
        with open(path, "wb") as file:
            file.write(data)
        return
    temporary = os.path.join(os.path.dirname(target), f".grkernel-{os.urandom(8).hex()}")
    try:
        with open(temporary, "xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with suppress(OSError):
            os.unlink(temporary)
