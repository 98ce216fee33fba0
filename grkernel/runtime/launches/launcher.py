"""A kernel with its grid and block, ready to be called with arguments."""

from __future__ import annotations

from functools import lru_cache, partial, update_wrapper
from typing import Any, Never, Self

from grkernel.data.dlpack import is_tensor
from grkernel.entry_points import graph_break, hide_from_dynamo
from grkernel.errors import ArgumentError, GrKernelError, UnsupportedError
from grkernel.hal.kernels import Configuration
from grkernel.hal.scope import Scope, current_capture, current_scope
from grkernel.pickling import reduced
from grkernel.runtime.kernels.definition import KernelDefinition, LoadedKernel
from grkernel.runtime.kernels.documentation import PerKernel, help_text, launch_signature
from grkernel.runtime.launches import fastpath
from grkernel.runtime.launches.configuration import Coverage, Request, configure
from grkernel.runtime.launches.operation import Cache, ConfiguredKernel, LaunchOperation
from grkernel.runtime.placement import current
from grkernel.runtime.submit import submit
from grkernel.tracebacks import hide_own_frames

_LAUNCHERS_KEPT = 128
_HELP = PerKernel(help_text, "Call it with the kernel's arguments. Each call returns the launcher.")


class LauncherOwner:
    """A kernel or a launcher. Each caches the launchers that it has made."""

    __slots__ = ("__weakref__", "_definition", "_launchers")

    def __init__(self, definition: KernelDefinition) -> None:
        self._definition = definition
        self._launchers: dict[tuple[object, ...], Launcher] = {}

    def _keep(self, key: tuple[object, ...], launcher: Launcher) -> Launcher:
        if current_capture() is None:
            if len(self._launchers) >= _LAUNCHERS_KEPT:
                self._launchers = {}
            self._launchers[key] = launcher
            for part in key:
                if isinstance(part, Scope):
                    part.kept_by(self)
        return launcher

    def _forget(self, scope: Scope) -> None:
        launchers = self._launchers
        for key in launchers.copy():  # A finalizer calls this, while any thread may be adding.
            if scope in key:
                launchers.pop(key, None)

    def __copy__(self) -> Self:
        return self  # as for a function

    def __deepcopy__(self, memo: object) -> Self:
        return self


class Launcher(LauncherOwner):
    __doc__ = _HELP  # type: ignore[assignment, unused-ignore]
    __signature__ = PerKernel(launch_signature)
    __slots__ = ("_request", "_status", "_stream")

    def __init__(
        self, definition: KernelDefinition, request: Request, stream: Scope | None = None
    ) -> None:
        super().__init__(definition)
        self._request = request
        self._stream = stream
        self._status = ""  # what became of the last call that was not refused

    @graph_break
    def __call__(self, /, *arguments: Any, **named: Never) -> Launcher:
        try:
            hide_from_dynamo()
            return self._launch(arguments, named)
        except GrKernelError as error:
            hide_own_frames(error)
            raise

    @graph_break
    def _launch(self, arguments: tuple[Any, ...], named: dict[str, Never]) -> Launcher:
        """Pass the call to the launcher for the current scope and, in a template, these types."""
        definition, stream = self._definition, self._stream
        if named:
            raise ArgumentError(
                f"{definition.name}: pass arguments by position, got {next(iter(named))}=..."
                f"\n    {definition.signature or definition.name}"
            )
        kernel = definition.loaded(stream.device if stream else current(), arguments)
        current_capture()  # In a fused function this is a graph break, which changes the scope.
        key = (kernel, current_scope.get())
        if (delegate := self._launchers.get(key)) is None:
            delegate = self._keep(key, _bound_launcher(definition, self._request, kernel, stream))
        self._status = delegate(*arguments)._status
        return self

    def __repr__(self) -> str:
        signature = self._definition.signature
        names = ", ".join(each.name for each in signature.parameters) if signature else "..."
        status = self._status
        state = f"it {status}; call it again" if status else "nothing has run yet; call it"
        return f"<launcher {self._definition.name}{self._request}: {state} with ({names})>"

    def __reduce__(self) -> tuple[Any, ...]:
        if self._stream is not None:
            raise UnsupportedError(
                f"{self._definition.name}: a launcher with a stream cannot be pickled; leave the "
                "stream out, or send the kernel"
            )
        is_coverage = isinstance(self._request, Coverage)
        return reduced("launcher", self._definition, is_coverage, *self._request)


def restored(definition: KernelDefinition, is_coverage: bool, *request: Any) -> Launcher:
    return Launcher(definition, Coverage(*request) if is_coverage else Configuration(*request))


# For one loaded kernel in one scope. A subclass may have a generated `__call__`.
class _BoundLauncher(Launcher):
    __doc__ = _HELP  # type: ignore[assignment, unused-ignore]
    __slots__ = (
        "_cache",
        "_configured",
        "_host_kernel",
        "_may_take_tensors",
        "_scope",
        "_table",
        "_untracked",
        "_variables",
    )

    def __init__(
        self, configured: ConfiguredKernel, request: Request, stream: Scope | None
    ) -> None:
        definition, kernel, _, self._host_kernel = self._configured = configured
        super().__init__(definition, request, stream)
        self._scope = current_scope.get()
        self._variables = kernel.variables[0] if kernel.variables else None
        self._table: dict[object, Any] = {}  # its part of the device's launch cache
        self._cache: Cache | None = None
        self._may_take_tensors = type(self) is not _BoundLauncher
        if type(self) is not _BoundLauncher and (cache := kernel.device.launch_cache):
            self._cache = partial(fastpath.cache_launch, cache, self._table, kernel.checker)

    @graph_break
    def _launch(self, arguments: tuple[Any, ...], named: dict[str, Never]) -> Launcher:
        """The plain path, which serves every call and reports every error."""
        if named or current_scope.get() is not self._scope:
            super()._launch(arguments, named)
            if self._status != fastpath.HAS_RUN:  # A launch from the table would not reset it.
                self._table.clear()
            return self
        configured, scope = self._configured, self._stream or self._scope
        values, accesses = configured.kernel.checker.check(arguments)
        stream = scope.stream if scope else None
        submit(LaunchOperation(configured, values, self._cache), accesses, stream)
        if current_capture() is None:
            self._definition.launches += 1
            self._status = fastpath.HAS_RUN
            if self._may_take_tensors and any(map(is_tensor, values)):
                self._take_tensors()
        else:
            self._status = "was recorded, and runs with its graph"
        return self

    def _take_tensors(self) -> None:
        """From now on, on the fast path."""
        self._may_take_tensors = False
        _, kernel, configuration, host_kernel = self._configured
        if host_kernel is None:
            scope = self._stream or self._scope
            self._untracked = kernel.function.on_default_stream(configuration)
            needs_tracking = kernel.checker.always_may_alias or (scope and scope.stream)
            if needs_tracking or kernel.variables or self._untracked is None:
                return
        self.__class__ = _fast_class(*_shape_of(kernel), True)


def make_launcher(definition: KernelDefinition, request: Request, stream: Scope | None) -> Launcher:
    device = stream.device if stream else current()
    kernel = None if definition.is_template else definition.loaded(device, ())
    if kernel is not None and current_capture() is None:
        return _bound_launcher(definition, request, kernel, stream)
    configure(request, definition.name, device, kernel.function if kernel else None)
    return Launcher(definition, request, stream)


def _bound_launcher(
    definition: KernelDefinition, request: Request, kernel: LoadedKernel, stream: Scope | None
) -> Launcher:
    device, checker = kernel.device, kernel.checker
    configuration = configure(request, definition.name, device, kernel.function)
    is_empty = 0 in configuration.grid
    host_kernel = None if is_empty else kernel.function.prepare(configuration)
    kind = _BoundLauncher
    if fastpath.is_on() and not (is_empty or checker.escaping or checker.maps or current_capture()):
        kind = _fast_class(*_shape_of(kernel), False)
    return kind(ConfiguredKernel(definition, kernel, configuration, host_kernel), request, stream)


def _shape_of(kernel: LoadedKernel) -> tuple[Any, ...]:
    checker = kernel.checker
    return checker.types, checker.effective_parts, kernel.device, bool(kernel.variables)


@lru_cache(maxsize=256)
def _fast_class(*key: Any) -> type[_BoundLauncher]:
    """A class of its own saves a Python frame on each call. It holds no kernel and no array."""
    call = graph_break(update_wrapper(fastpath.generate_call(*key), Launcher.__call__))
    members = {"__slots__": (), "__call__": call, "__doc__": _HELP}
    return type("Launcher", (_BoundLauncher,), members)
