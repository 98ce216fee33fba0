"""The device code that a program registers as it starts. It is loaded when it is first used."""

from __future__ import annotations

import ctypes
import re
import struct
from contextlib import suppress
from functools import cached_property
from itertools import count, takewhile

from grkernel.compiler.binaries.architectures import Kind, architecture_number, runs_on
from grkernel.compiler.binaries.containers import Member
from grkernel.compiler.binaries.containers.fatbin import read_fatbins
from grkernel.compiler.binaries.linking import linked
from grkernel.compiler.image import Image
from grkernel.compiler.preparing.text import read_source
from grkernel.devices.cpu import architectures
from grkernel.devices.cpu.device import CpuModule
from grkernel.devices.cpu.heap import HostMemory
from grkernel.errors import CompileError
from grkernel.forking import new_lock
from grkernel.nidl.demangle import demangle
from grkernel.programs.callers import is_users
from grkernel.programs.cudart import allocations, backlog, contexts, status
from grkernel.programs.cudart.allocations import Allocation
from grkernel.programs.cudart.boxes import Box
from grkernel.programs.cudart.conditionals import SETTER
from grkernel.programs.cudart.contexts import Context, device
from grkernel.programs.cudart.dispatch import Ref, api, api_without_context, ignore, offer
from grkernel.programs.cudart.status import Mistake
from grkernel.ptx.parse_module import parse_module
from grkernel.ptx.scan import source_files

_WRAPPER = struct.Struct("<4xiQQ")  # in fatbinary_section.h: version, fatbin, prelinked fatbins
_LINKED = 2  # the version that `-dc` gives
_FATBIN_HEADER = struct.Struct("<6xHQ")  # its own size, and that of the rest
_ORIGIN = "the program"


class Fatbin:
    def __init__(self, wrapper: int) -> None:
        self._wrapper = wrapper
        self.handle = ctypes.c_uint64(wrapper)  # Programs get its address.
        self.managed: dict[str, int] = {}  # where the host keeps each variable's address
        self.variables: dict[tuple[Context, str], Allocation] = {}
        self._shared: dict[str, Allocation] = {}  # the managed ones, which all devices share
        self._lock = new_lock()
        self._loaded: dict[Context, CpuModule] = {}
        self._initial: dict[Allocation, bytes] = {}

    @cached_property
    def _fatbins(self) -> list[list[Member]]:
        """Its own, then those that `-dc` has linked into it."""
        version, own, table = _WRAPPER.unpack(ctypes.string_at(self._wrapper, _WRAPPER.size))
        words = (ctypes.c_uint64.from_address(table + 8 * at).value for at in count())
        return list(map(_members, [own, *(takewhile(bool, words) if version == _LINKED else ())]))

    @cached_property
    def architecture(self) -> str:
        """The GPU that it is run as: the one that is set, or else one that it was built for."""
        built = {each.architecture for members in self._fatbins[:2] for each in members}
        wanted = device.target.replace("compute", "sm")
        if architectures.from_environment() or not built:
            return wanted
        older = [each for each in built if runs_on("ptx", each, wanted)]
        return max(older, key=architecture_number) if older else min(built, key=architecture_number)

    @cached_property
    def image(self) -> Image:
        own, *parts = self._fatbins
        cubins = [m for m in self._usable(own, "cubin") if m.kind == "cubin"]
        cubin = cubins[-1].unpack() if cubins else b""
        texts = list(filter(None, map(self._ptx, parts or [own])))
        if not texts:
            built = ", ".join(sorted({each.architecture for each in own}))
            problem = f"the code is built for {built}, and has no PTX for {self.architecture}"
            raise Mistake("NoKernelImageForDevice", problem)
        if any(".extern .func cudaGraphSetConditional" in text for text in texts):
            texts.append(SETTER)
        ptx = texts[0] if len(texts) == 1 else linked(texts, with_lines=bool(cubin))
        sources = {}
        for path in filter(is_users, source_files(ptx).values()):
            with suppress(CompileError):
                sources[path] = read_source(path)
        return Image(_ORIGIN, b"", ptx, sources, architecture=self.architecture, cubin=cubin)

    def _usable(self, members: list[Member], kind: Kind) -> list[Member]:
        """The best comes last."""
        usable = (m for m in members if runs_on(kind, m.architecture, self.architecture))
        return sorted(usable, key=lambda m: (m.kind == kind, architecture_number(m.architecture)))

    def _ptx(self, members: list[Member]) -> str:
        return next((each.read().ptx for each in self._usable(members, "ptx")[-1:]), "")

    def load(self) -> CpuModule:
        """On the current device."""
        with self._lock:
            if (context := contexts.current()) not in self._loaded:
                self._loaded[context] = self._load(context)
            return self._loaded[context]

    def _load(self, context: Context) -> CpuModule:
        declared = parse_module(self.image.ptx).variables
        for symbol in (self.managed.keys() & declared.keys()) - self._shared.keys():
            # With pages of its own, it can be guarded. Only a module can fill in addresses.
            if not (variable := declared[symbol]).relocations:
                own = allocations.reserve(variable.size, "managed", "", _described(symbol))
                ctypes.memmove(own.address, variable.initial, len(variable.initial))
                self._shared[symbol] = own
        boxes = {symbol: Box(own.address, own.nbytes) for symbol, own in self._shared.items()}
        shared = {symbol: HostMemory(box.view().reshape(-1)) for symbol, box in boxes.items()}
        run_as = architectures.nearest(architecture_number(self.architecture))
        loaded = CpuModule(self.image, run_as, context.heap, shared)
        loaded.program.printer = status.hold_output
        loaded.program.patience = backlog.patience
        loaded.program.stack_limit = context.stack_limit
        for symbol, memory in loaded.program.variables.items():
            own = Allocation(memory.address, memory.nbytes, "device", name=_described(symbol))
            if symbol in self.managed:
                ctypes.c_uint64.from_address(self.managed[symbol]).value = memory.address
                own.kind = "managed"
                own = self._shared.setdefault(symbol, own)
            self.variables[context, symbol] = own
            if not own.is_live:
                allocations.begin(own)
                self._initial[own] = ctypes.string_at(own.address, len(declared[symbol].initial))
        return loaded

    def reset(self) -> None:
        """Give the current device's variables their first values again."""
        for each, initial in self._initial.items():
            if each.home is contexts.current():
                ctypes.memset(each.address, 0, each.nbytes)
                ctypes.memmove(each.address, initial, len(initial))


def _members(fatbin: int) -> list[Member]:
    nbytes = sum(_FATBIN_HEADER.unpack(ctypes.string_at(fatbin, _FATBIN_HEADER.size)))
    with suppress(CompileError):  # It is empty, or holds only what -dlto makes.
        return read_fatbins(ctypes.string_at(fatbin, nbytes), _ORIGIN)[0]
    return []


def _described(symbol: str) -> str:
    return f"the variable '{re.sub(r'.*::', '', str(demangle(symbol).name))}'"


fatbins: dict[int, Fatbin] = {}
# Each kernel and variable, by the address of what stands for it in the host's code.
kernel_symbols: dict[int, tuple[Fatbin, str]] = {}
_variable_symbols: dict[int, tuple[Fatbin, str]] = {}


def gpu() -> architectures.Architecture:
    """The GPU that the CPU device stands in for."""
    numbers = (architecture_number(each.architecture) for each in list(fatbins.values()))
    return architectures.nearest(max(numbers, default=device.architecture.number))


def variable(symbol: int) -> Allocation:
    if symbol in _variable_symbols:
        fatbin, name = _variable_symbols[symbol]
        fatbin.load()
        if own := fatbin.variables.get((contexts.current(), name)):
            return own
    found = allocations.find(symbol)  # The host names a managed variable by its real address.
    if found and found.address == symbol and found.kind == "managed" and not found.freed_by:
        return found
    problem = "the symbol is not a __device__, __constant__ or __managed__ variable"
    raise Mistake("InvalidSymbol", f"{problem}; pass the variable itself, with no & and no quotes")


@api_without_context
def __cudaRegisterFatBinary(wrapper: int) -> int:
    if not fatbins:  # The context has ended with the last library that `dlclose` unloaded.
        status.faults.pop(status.program, None)
    allocations.watch_frees(wrapper)
    fatbin = Fatbin(wrapper)
    fatbins[ctypes.addressof(fatbin.handle)] = fatbin
    return ctypes.addressof(fatbin.handle)


@api_without_context
def __cudaUnregisterFatBinary(handle: int) -> None:
    """Its kernels are kept, since a later static destructor may launch one."""
    del fatbins[handle]


@api_without_context
def __cudaRegisterFunction(handle: int, host: int, _: int, name: int) -> None:
    kernel_symbols[host] = fatbins[handle], ctypes.string_at(name).decode()


@api_without_context
def __cudaRegisterVar(handle: int, host: int, _: int, name: int) -> None:
    _variable_symbols[host] = fatbins[handle], ctypes.string_at(name).decode()


@api_without_context
def __cudaRegisterManagedVar(handle: int, host: int, _: int, name: int) -> None:
    __cudaRegisterVar(handle, host, _, name)
    fatbins[handle].managed[ctypes.string_at(name).decode()] = host


@api_without_context
def __cudaInitModule(handle: int) -> int:
    """The host is about to use a managed variable."""
    fatbins[handle].load()
    return True


@api
def cudaGetSymbolAddress(out: Ref, symbol: int) -> None:
    out[0] = variable(symbol).address


@api
def cudaGetSymbolSize(out: Ref, symbol: int) -> None:
    out[0] = variable(symbol).nbytes


offer("__cudaRegisterFatBinaryEnd __cudaRegisterHostVar", ignore, needs_context=False)
