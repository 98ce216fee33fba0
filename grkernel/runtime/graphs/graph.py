"""`capture` and `Graph`: launches and copies that are recorded once and replayed as one."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

from grkernel.errors import ArgumentError, UnsupportedError
from grkernel.forking import new_lock
from grkernel.hal.device import Device
from grkernel.hal.scope import Scope, current_scope, refuse_while_recording
from grkernel.memory.region import Region
from grkernel.memory.storage import drop_all_host_views
from grkernel.runtime.graphs.rebinding import require_apart, swapper
from grkernel.runtime.graphs.replaying import GraphOperation
from grkernel.runtime.placement import DeviceHandle, current
from grkernel.runtime.streams import as_stream
from grkernel.runtime.submit import NoAliasGroup, Recorder, Work, recorder
from grkernel.wording import count, describe


class Graph:
    """What `with capture() as graph:` recorded. `graph()` replays it."""

    __slots__ = ("__weakref__", "_device", "_groups", "_lock", "_operation", "_problem")
    __module__ = "grkernel"

    def __init__(self, device: Device | None = None) -> None:
        if not isinstance(device, Device):
            raise ArgumentError("a Graph is not made directly; use `with capture() as graph:`")
        self._device = device
        self._lock = new_lock()
        self._problem: str | None = "is still being captured; leave the `with` block first"
        self._operation = GraphOperation(device)
        self._groups: list[NoAliasGroup] = []

    @property
    def device(self) -> DeviceHandle:
        return DeviceHandle(self._device)

    @property
    def nodes(self) -> tuple[Node, ...]:
        """The launches and copies, in the order in which they were recorded."""
        self._require_complete()
        return tuple(Node(self, index) for index in range(len(self._operation.nodes)))

    def __call__(self, stream: Any = None) -> Graph:
        """Replay it. Like a launch, this returns before the work ends on a GPU."""
        self._require_complete()
        scope = current_scope.get() if stream is None else as_stream(stream)._scope
        is_here = scope is not None and scope.device is self._device
        if stream is not None and not is_here:
            raise ArgumentError(
                f"graph: it was captured on {self._device.name}; pass a stream of that device"
            )
        if (outer := recorder()) is not None:
            outer.require_device("graph", self._device)
            outer.groups += [each.shifted(len(outer.nodes)) for each in self._groups]
            outer.nodes += self._operation.nodes
            return self
        with self._lock:
            self._operation.run(scope.stream if scope and is_here else None)
        return self

    def rebind(self, arrays: Mapping[Any, Any] | None = None, /, **parameters: Any) -> Graph:
        """Change arguments for later replays: `rebind({old: new})`, `rebind(alpha=0.5)`.

        A name changes that parameter in every launch that has it. Views follow their array.

        `old` and `new` are contiguous arrays of one type and shape, and `{a: b, b: a}` swaps two. A
        name reaches your own launches and BLAS calls, not the kernels that grkernel generates or
        ships, and takes whatever a launch would.

        Arithmetic, fused functions and BLAS calls were planned for the arrays that they had, so
        what they write may not come to overlap another of their arrays. Only work of one element at
        a time may be rebound to run in place.

        A refused call changes nothing, and replays that are under way are not affected. A GPU
        updates its graph in place, unless an edge or a copy changes. Returns the graph.
        """
        self._require_complete()
        self._rebind(range(len(self._operation.nodes)), arrays, parameters)
        return self

    def _rebind(self, indices: Sequence[int], arrays: object, values: dict[str, Any]) -> None:
        if not (arrays is None or isinstance(arrays, Mapping)):
            raise ArgumentError(
                f"rebind: expected {{old array: new array}} or name=value, got {describe(arrays)}"
            )
        swap, unmet = swapper(arrays or {})
        with self._lock:
            old = self._operation.nodes
            names = dict.fromkeys(name for at in indices for name in old[at].operation.parameters())
            if unknown := [name for name in values if name not in names]:
                raise ArgumentError(
                    f"rebind: no launch here has a parameter {unknown[0]!r}; the names are "
                    f"{', '.join(names) or 'none'}"
                )
            changed = {}
            for at in indices:
                new = old[at].operation.rebound(old[at].accesses, swap, values)
                if new.operation is not old[at].operation or not _same_arrays(new, old[at]):
                    changed[at] = new
            if unmet:
                raise ArgumentError(
                    "rebind: the array to replace is not used here; after a rebind, name the "
                    "array that took its place"
                )
            if all(_same_arrays(new, old[at]) for at, new in changed.items()):
                self._operation.replace_scalars(changed)
            else:
                for group in self._groups:
                    require_apart(group, old, changed)
                self._operation.set_nodes([changed.get(*each) for each in enumerate(old)])

    def to_dot(self) -> str:
        """The nodes and their dependencies, in Graphviz's language."""
        from grkernel.runtime.graphs.drawing import dot

        return dot(*self._picture())

    def _repr_svg_(self) -> str | None:
        from grkernel.runtime.graphs.drawing import svg

        return None if self._problem else svg(*self._picture())

    def _picture(self) -> tuple[list[str], Sequence[Sequence[int]]]:
        self._require_complete()
        with self._lock:
            return [each.label for each, _ in self._operation.nodes], self._operation.edges()

    def _require_complete(self) -> None:
        if self._problem:
            raise UnsupportedError(f"this graph {self._problem}")

    def __repr__(self) -> str:
        size = "incomplete" if self._problem else count(len(self._operation.nodes), "node")
        return f"<graph on {self._device.name}: {size}>"

    def __reduce__(self) -> NoReturn:
        raise UnsupportedError("a Graph cannot be pickled or copied; capture it where it is used")


class Node:
    """One launch or copy of a graph."""

    __slots__ = ("_graph", "_index")

    def __init__(self, graph: Graph, index: int) -> None:
        self._graph, self._index = graph, index

    @property
    def name(self) -> str:
        """The name of the kernel or the library routine, or "copy"."""
        return self._graph._operation.nodes[self._index].operation.name

    @property
    def dependencies(self) -> tuple[int, ...]:
        """The positions of the nodes that it directly follows."""
        with self._graph._lock:
            return self._graph._operation.edges()[self._index]

    def rebind(self, arrays: Mapping[Any, Any] | None = None, /, **parameters: Any) -> None:
        """As `Graph.rebind`, for this node alone."""
        self._graph._rebind([self._index], arrays, parameters)

    def __repr__(self) -> str:
        return f"<node {self._index}: {self.name}>"


@contextmanager
def capture() -> Iterator[Graph]:
    """`with capture() as graph:` records this thread's launches and copies, and runs none."""
    refuse_while_recording("starting another capture")
    graph, recording = Graph(current()), Recorder(current())
    drop_all_host_views()  # They would let element accesses past the capture.
    Scope(recording.device, None, recording).enter()
    try:
        yield graph
        graph._operation.set_nodes(recording.nodes)
        graph._groups, graph._problem = recording.groups, None
    except BaseException:
        graph._problem = "is incomplete, because its capture ended with an error; capture it again"
        raise
    finally:
        recording.is_open, recording.nodes = False, []
        Scope.leave()


def _same_arrays(first: Work, second: Work) -> bool:
    return len(first.accesses) == len(second.accesses) and all(
        one is other
        or (isinstance(one.data, Region) and type(other.data) is Region and one == other)
        for one, other in zip(first.accesses, second.accesses, strict=True)
    )
