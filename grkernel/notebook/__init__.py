"""The IPython extension: `%load_ext grkernel`."""

from __future__ import annotations

from typing import Any

from grkernel.notebook.magic import cuda_magic

__all__ = ["load_ipython_extension"]


def load_ipython_extension(shell: Any) -> None:
    """Add the `%%cuda` cell, and the completion of a launch's arguments."""
    from grkernel.notebook.completion import argument_matcher  # It needs IPython.

    shell.register_magic_function(cuda_magic(shell), "cell", "cuda")
    matchers, matcher = shell.Completer.custom_matchers, argument_matcher(shell)
    # `%reload_ext` comes here again.
    matchers[:] = [m for m in matchers if getattr(m, "__module__", "") != matcher.__module__]
    matchers.append(matcher)
