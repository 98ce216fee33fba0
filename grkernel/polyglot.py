"""GraalVM's `polyglot` module, as far as grCUDA's Python programs use it.

Write `from grkernel import polyglot`, or start the program with `grkernel run`.
"""

from __future__ import annotations

import os as _os
import typing as _typing

from grkernel import errors as _errors
from grkernel.grcuda import evaluation as _evaluation

__all__ = ["eval"]


def eval(
    language: str = "grcuda",
    string: str | None = None,
    *,
    path: str | _os.PathLike[str] | None = None,
) -> _typing.Any:
    """The value of an expression of `language`, which is given as `string` or is in a file."""
    if language != "grcuda":
        raise _errors.UnsupportedError(
            f"polyglot.eval: grkernel evaluates the language 'grcuda', got {language!r:.60}; "
            "write eval(language='grcuda', string=...)"
        )
    if string is not None and path is None:
        return _evaluation.eval(string)
    if string is not None or path is None:
        raise _errors.ArgumentError("polyglot.eval: give either string= or path=")
    from grkernel.grcuda.binding import read_text

    return _evaluation.eval(read_text(_os.fspath(path)))
