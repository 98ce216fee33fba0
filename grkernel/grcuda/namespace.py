"""`Namespace`: named functions and further namespaces, each loaded when it is first used."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn

from grkernel.errors import SignatureError, UnsupportedError

Loader = Callable[[], Any]


class MissingNameError(SignatureError, AttributeError, KeyError):
    """`hasattr` needs an AttributeError, and `namespace[name]` suggests a KeyError."""

    __str__ = Exception.__str__


class Namespace:
    """`ns.f` and `ns["f"]` are its members. It has no public methods, which would hide some."""

    __slots__ = ("__weakref__", "_loaders", "_members", "_path")

    def __init__(self, path: str) -> None:
        self._path = path
        self._members: dict[str, Any] = {}
        self._loaders: dict[str, Loader] = {}

    def __getattr__(self, name: str) -> Any:
        if name in Namespace.__slots__:
            raise AttributeError(name)
        return self[name]

    def __getitem__(self, name: str) -> Any:
        if name not in self._members:
            loader = self._loader(name)
            if loader is None:
                raise MissingNameError(f"{self._path} has no member {name!r}{hint(name, self)}")
            self._members.setdefault(name, loader())
        return self._members[name]

    def _loader(self, name: str) -> Loader | None:
        return self._loaders.get(name)

    def __contains__(self, name: str) -> bool:
        return name in self._members or self._loader(name) is not None

    def __iter__(self) -> Iterator[str]:
        return iter({**self._loaders, **self._members})

    def __dir__(self) -> list[str]:
        return list(self)

    def __repr__(self) -> str:
        return f"<namespace {self._path}: {', '.join(sorted(self)) or 'empty'}>"


class MissingLibrary:
    """Stands for one of grCUDA's libraries that grkernel does not have."""

    __slots__ = ("_instead", "_name")

    def __init__(self, name: str, instead: str) -> None:
        self._name, self._instead = name, instead

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise UnsupportedError(
            f"{self._name}::{name}: grkernel does not have grCUDA's {self._name} namespace. Use "
            f"{self._instead}, which can share a DeviceArray's memory, or bind the library's "
            "functions with bind"
        )

    def __repr__(self) -> str:
        return f"<namespace {self._name}: not supported>"


def hint(name: object, known: Iterable[str]) -> str:
    if not isinstance(name, str) or name.startswith("_"):
        return ""
    from difflib import get_close_matches

    close = get_close_matches(name[:100], list(known), 1, cutoff=0.75)
    return f"; did you mean {close[0]!r}?" if close else ""
