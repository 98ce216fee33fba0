"""`Map`: wraps a function in a description of how to get its arguments."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from grkernel.errors import ArgumentError, UnsupportedError
from grkernel.grcuda.shredding import member, shred
from grkernel.wording import count, describe

_RESULT = "return"


class _Frame(NamedTuple):
    """One call of a wrapper."""

    arguments: dict[str, Any]
    values: dict[str, Any]


class _Recipe(NamedTuple):
    text: str
    evaluate: Callable[[_Frame], Any]
    parameters: tuple[str, ...] = ()  # those that it mentions, in order


class Spec:
    """How to get one value. `spec.name` and `spec[i]` are specs for parts of that value."""

    __slots__ = ("_recipe",)
    __iter__ = None  # Every index exists, so a loop would never end.

    def __init__(self, recipe: _Recipe) -> None:
        self._recipe = recipe

    def __getattr__(self, name: str) -> Spec:
        if name.startswith("_"):
            raise AttributeError(name)
        return self._then(f".{name}", lambda value: member(value, name))

    def __getitem__(self, key: Any) -> Spec:
        return self._then(f"[{key!r}]", lambda value: value[key])

    def map(self, function: Callable[[Any], Any]) -> Spec:
        return self._then(f".map({_name_of(function, 'map')})", function)

    def shred(self) -> Spec:
        return self._then(".shred()", shred)

    def describe(self) -> str:
        return self._recipe.text

    def _then(self, suffix: str, step: Callable[[Any], Any]) -> Spec:
        text, evaluate, parameters = self._recipe
        return Spec(_Recipe(text + suffix, lambda frame: step(evaluate(frame)), parameters))

    def __repr__(self) -> str:
        return f"<spec {self.describe()}>"


class MapFunction:
    """`Map(function, spec, ..., [description])` is a wrapper that calls `function`.

    It evaluates the specs from left to right, for the function's arguments. `spec.m`, `spec[i]`,
    `spec.map(function)` and `spec.shred()` are specs for a part or a function of a spec's value,
    and `spec.describe()` gives its text. For `ret`, the function's own result is
    `Map.value("return")`.
    """

    __slots__ = ("_result",)
    __module__ = "grkernel"

    def __init__(self, result: Spec | None = None) -> None:
        self._result = (result or self.value(_RESULT))._recipe

    def __call__(self, function: Callable[..., Any], *specs: Any) -> Callable[..., Any]:
        name, description = _name_of(function, "Map"), None
        if specs and isinstance(specs[-1], str):
            specs, description = specs[:-1], specs[-1]
        call, result = _applied(name, function, _recipes(specs, "Map")), self._result
        parameters = tuple(dict.fromkeys(call.parameters + result.parameters))

        def wrapper(*arguments: Any) -> Any:
            if len(arguments) != len(parameters):
                raise ArgumentError(
                    f"the Map of {name} takes {count(len(parameters), 'argument')} "
                    f"({', '.join(parameters)}), got {len(arguments)}"
                )
            frame = _Frame(dict(zip(parameters, arguments, strict=True)), {})
            frame.values[_RESULT] = call.evaluate(frame)
            return result.evaluate(frame)

        wrapper.__doc__ = description or call.text
        return wrapper

    def arg(self, name: str) -> Spec:
        """A parameter of the wrapper. Parameters come in the order of their first mention."""
        _check_name(name, "Map.arg")
        return Spec(_Recipe(f"arg({name!r})", lambda frame: frame.arguments[name], (name,)))

    def size(self, first: Spec, *others: Spec) -> Spec:
        """The length that these sequences have in common."""
        recipes = _recipes((first, *others), "Map.size")

        def common_length(*sequences: Any) -> int:
            found = [len(s) if hasattr(s, "__len__") else describe(s) for s in sequences]
            if isinstance(found[0], str) or len(set(found)) > 1:
                given = ", ".join(f"{r.text}: {n}" for r, n in zip(recipes, found, strict=True))
                raise ArgumentError(f"Map.size: expected sequences of one length, got {given}")
            return found[0]

        return Spec(_applied("size", common_length, recipes))

    def value(self, name: str, function: Callable[..., Any] | None = None, *specs: Spec) -> Spec:
        """The result of `function`, kept under `name` for this call. Without one, what is kept."""
        _check_name(name, "Map.value")
        if function is None and not specs:
            return Spec(_Recipe(f"value({name!r})", lambda frame: _recall(frame, name)))
        recipes = _recipes(specs, "Map.value")
        call = _applied(_name_of(function, "Map.value"), function, recipes)

        def store(frame: _Frame) -> Any:
            frame.values[name] = value = call.evaluate(frame)
            return value

        return Spec(_Recipe(f"value({name!r}, {call.text})", store, call.parameters))

    def ret(self, spec: Spec) -> MapFunction:
        """A `Map` whose wrappers return this, in place of the function's result."""
        _recipes((spec,), "Map.ret")
        return MapFunction(spec)

    def __reduce__(self) -> str:
        if self is not Map:
            raise UnsupportedError("Map.ret(...) cannot be pickled; call it on the other side")
        return "Map"

    def __repr__(self) -> str:
        return f"<Map returning {self._result.text}>"


def _applied(name: str, function: Any, recipes: list[_Recipe]) -> _Recipe:
    return _Recipe(
        f"{name}({', '.join(recipe.text for recipe in recipes)})",
        lambda frame: function(*[recipe.evaluate(frame) for recipe in recipes]),
        tuple(parameter for recipe in recipes for parameter in recipe.parameters),
    )


def _recall(frame: _Frame, name: str) -> Any:
    if name not in frame.values:
        raise ArgumentError(
            f"Map.value({name!r}) is used before it is made; put Map.value({name!r}, function, "
            "...) to the left of it"
        )
    return frame.values[name]


def _recipes(specs: Sequence[object], where: str) -> list[_Recipe]:
    for spec in specs:
        if not isinstance(spec, Spec):
            raise ArgumentError(
                f"{where}: expected a spec from Map.arg, Map.size or Map.value, "
                f"got {describe(spec)}"
            )
    return [spec._recipe for spec in specs if isinstance(spec, Spec)]


def _name_of(function: object, where: str) -> str:
    if not callable(function):
        raise ArgumentError(f"{where}: expected a function, got {describe(function)}")
    return str(getattr(function, "__name__", type(function).__name__))


def _check_name(name: object, where: str) -> None:
    if not isinstance(name, str):
        raise ArgumentError(f"{where}: expected a name, got {describe(name)}")


Map = map = MapFunction()
