"""What Linux tells about the machine."""

from __future__ import annotations


def system_field(path: str, name: str) -> str:
    """The value of the first line `name: value` in a file under /proc; empty if there is none."""
    try:
        with open(path) as lines:
            values = (line.partition(":")[2] for line in lines if line.startswith(name))
            return next(values, "").strip()
    except OSError:
        return ""
