"""Calls of library routines on arrays, which are ordered, recorded and replayed as launches are."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from grkernel import activity
from grkernel.runtime.device import CallStep, Code, Device, Queue, Step
from grkernel.runtime.nodes import Operation, Replace
from grkernel.runtime.placement import current_queue, recorder
from grkernel.runtime.residence import Operand, Resident, in_place, resident


class Plan(NamedTuple):
    operands: dict[str, Operand]
    # From the address of each operand's first element, the code to run. None if there is no work.
    prepare: Callable[[dict[str, int]], Code] | None


# It checks the arguments, raises ArgumentError if they do not fit, and changes nothing.
Planner = Callable[[Device, Mapping[str, Any]], Plan]


class Call(Operation):
    def __init__(
        self,
        name: str,
        device: Device,
        planner: Planner,
        arguments: Mapping[str, Any],
        *,
        has_parameters: bool = True,
    ) -> None:
        """With `has_parameters`, a graph can rebind the arguments by their names."""
        self._name, self._device, self._planner = name, device, planner
        self._arguments, self._has_parameters = arguments, has_parameters
        self._plan = planner(device, arguments)

    @property
    def name(self) -> str:
        return self._name

    @property
    def label(self) -> str:
        return self._name

    def submit(self) -> None:
        """Run it on the current stream, or inside a capture, record it."""
        if (capture := recorder()) is not None:
            capture.require_device(self._name, self._device)
            capture.operations.append(self)
        else:
            self.run(current_queue(self._device))

    def operands(self) -> list[tuple[Any, bool]]:
        return [operand[:2] for operand in self._plan.operands.values()]

    def parameters(self) -> Sequence[str]:
        return list(self._arguments) if self._has_parameters else ()

    def rebound(self, swap: Replace, values: Mapping[str, Any]) -> Operation:
        named = values if self._has_parameters else {}
        old = self._arguments
        new = {name: named[name] if name in named else swap(old[name]) for name in old}
        if all(new[name] is old[name] and name not in named for name in old):
            return self
        has_parameters = self._has_parameters
        return Call(self._name, self._device, self._planner, new, has_parameters=has_parameters)

    def step(self) -> Step | None:
        return self._step([in_place(operand) for operand in self._plan.operands.values()])

    def run(self, queue: Queue | None) -> None:
        with resident(self._device, list(self._plan.operands.values())) as places:
            if (step := self._step(places)) is not None:
                with activity.span("launch", self._name, self._device.name):
                    self._device.call(step, queue)

    def _step(self, places: Sequence[Resident]) -> CallStep | None:
        operands, prepare = self._plan
        if prepare is None:
            return None
        addresses = {name: place.address for name, place in zip(operands, places, strict=True)}
        return CallStep(self._name, prepare(addresses), tuple(place.span for place in places))
