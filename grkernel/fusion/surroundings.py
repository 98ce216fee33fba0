"""What a traced function reads besides its arguments: globals, closures, attributes and items.

A plan has their values built in, so it is good only until one of them is assigned again.
"""

from __future__ import annotations

import dis
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache, partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

MOST_WATCHED = 4096
_OPAQUE = frozenset({"grkernel", "numpy", "scipy", "ml_dtypes"})
_LIBRARIES = _OPAQUE | sys.stdlib_module_names - {"builtins"}  # `exec` puts classes there.
_MISSING = object()


class Surroundings:
    def __init__(self, roots: Iterable[Any]) -> None:
        self._watched: list[tuple[Callable[[], Any], Any]] = []
        self._waiting = list(roots)
        self._attributes: set[str] = set()  # that any of the code mentions
        owners: list[tuple[Mapping[str, Any], set[str]]] = []
        seen: dict[int, Any] = {}
        while self._waiting:
            for item in self._waiting:  # It grows meanwhile.
                if id(item) not in seen:
                    seen[id(item)] = item
                    self._watch_parts(item)
                    if namespace := self._namespace(item):
                        owners.append((namespace, set()))
            self._waiting = []
            for namespace, done in owners:
                self._watch_keys(namespace, self._attributes - done)
                done |= self._attributes

    def have_changed(self) -> bool:
        return not all(_is_same(read(), value) for read, value in self._watched)

    def forget_changed(self) -> None:
        """What the function itself changes, such as a count of calls, is not one of its inputs."""
        self._watched = [(read, value) for read, value in self._watched if _is_same(read(), value)]

    def _watch_parts(self, item: Any) -> None:
        kind = type(item)
        if kind is FunctionType and _package(item.__module__) not in _LIBRARIES:
            names, attributes = _mentioned(item.__code__)
            self._attributes |= attributes
            self._watch_keys(item.__globals__, names)
            for cell in item.__closure__ or ():
                self._watch(partial(_contents, cell))
            self._waiting += [item.__defaults__, item.__kwdefaults__]
        elif kind is MethodType:
            self._waiting += [item.__func__, item.__self__]
        elif kind in (staticmethod, classmethod):
            self._waiting.append(item.__func__)
        elif kind is partial:
            self._waiting += [item.func, item.args, item.keywords]
        elif kind is property:
            self._waiting.append(item.fget)
        elif issubclass(kind, (tuple, list, dict)) and len(item) < MOST_WATCHED:
            self._watch_items(item)

    def _namespace(self, item: Any) -> Mapping[str, Any] | None:
        """Where its own attributes are, unless they are a library's."""
        kind = type(item)
        if issubclass(kind, ModuleType):
            return None if _package(item.__name__) in _LIBRARIES else vars(item)
        if issubclass(kind, type):
            if _package(item.__module__) in _LIBRARIES:
                return None
            namespace: Mapping[str, Any] = vars(item)
            self._waiting += [*item.__bases__, namespace.get("__call__")]
            return namespace
        self._waiting.append(kind)
        namespace = getattr(item, "__dict__", {}) if kind.__dictoffset__ else {}
        self._waiting.append(namespace.get("__wrapped__"))  # as by `fuse`
        return None if _package(kind.__module__) in _OPAQUE else namespace

    def _watch_items(self, items: Any) -> None:
        if isinstance(items, tuple):
            self._waiting += items
            return
        self._watch(items.__len__)
        if isinstance(items, dict):
            self._watch_keys(items, list(items))
        else:
            for at in range(len(items)):
                self._watch(partial(_item, items, at))

    def _watch_keys(self, namespace: Mapping[Any, Any], keys: Iterable[Any]) -> None:
        for key in keys:
            if key in namespace:
                self._watch(partial(namespace.get, key, _MISSING))

    def _watch(self, read: Callable[[], Any]) -> None:
        if len(self._watched) < MOST_WATCHED:
            self._watched.append((read, value := read()))
            self._waiting.append(value)


def _is_same(now: Any, then: Any) -> bool:
    return now is then or (
        type(now) is type(then) and type(now) in (int, float, str) and repr(now) == repr(then)
    )


def _package(module: object) -> str:
    return str(module).partition(".")[0]


def _item(items: list[Any], at: int) -> Any:
    return items[at] if at < len(items) else _MISSING


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


@lru_cache(maxsize=1024)
def _mentioned(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """The globals and the attributes that it reads, or that a function inside it does."""
    codes, names, attributes = [code], set(), set()
    for each in codes:
        codes += [constant for constant in each.co_consts if isinstance(constant, CodeType)]
        for instruction in dis.get_instructions(each):
            if instruction.opname == "LOAD_GLOBAL":
                names.add(instruction.argval)
            elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"):
                attributes.add(instruction.argval)
    return frozenset(names), frozenset(attributes)
