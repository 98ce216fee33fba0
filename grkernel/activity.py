"""Where every layer reports its work, for as long as a profile listens."""

from __future__ import annotations

from typing import Any, Protocol


class Span:
    """Surrounds one piece of work. This one is for when nobody listens."""

    __slots__ = ()

    def __enter__(self) -> Span:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def note(self, detail: str) -> None:
        """Replace the detail that it began with."""


class Observer(Protocol):
    def span(self, kind: str, name: str, device: str, detail: str, nbytes: int) -> Span: ...

    def queued(self, start: Any, end: Any, stream: int) -> None:
        """The work of this thread's innermost span runs later, between these two markers."""


observer: Observer | None = None

_UNOBSERVED = Span()


def span(kind: str, name: str, device: str = "", detail: str = "", nbytes: int = 0) -> Span:
    """`kind` is "launch", "graph", "transfer", "compile" or "allocation"."""
    listener = observer
    return _UNOBSERVED if listener is None else listener.span(kind, name, device, detail, nbytes)
