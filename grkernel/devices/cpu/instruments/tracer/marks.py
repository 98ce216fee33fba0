"""What the tracer reports. A call of Python has a mark's number as its site, and words of data."""

from __future__ import annotations

import ctypes
from enum import Enum, auto
from itertools import product
from typing import NamedTuple

from grkernel.compiler.layouts.scopes import Declared
from grkernel.devices.cpu.workspace import Use, words
from grkernel.ptx.operands import TYPE_BITS
from grkernel.ptx.syntax import Location


class Event(Enum):
    START_WORKER = auto()  # It needs a `TracerState`.
    START_BLOCK = auto()  # the traced one; the data is the address of its shared memory
    EXHAUSTED = auto()  # A thread block has spent its budget.
    CALL = auto()
    RETURN = auto()


class Touch(NamedTuple):
    """A load, store or atomic is done. The data is its generic address, and then its values."""

    use: Use
    type: str
    length: int


class Assign(NamedTuple):
    """The data is the variable's value, or else its address."""

    variable: Declared
    is_address: bool = False
    is_new: bool = False  # memory that nothing has written


class Forget(NamedTuple):
    """The variable has a value that the debug information does not give."""

    variable: Declared


class Level(NamedTuple):
    """A function, which may be inlined into that of the level before."""

    location: Location
    variables: tuple[Declared, ...]  # An inner one comes after those that it hides.


class Line(NamedTuple):
    """Code of a source line begins, or goes on."""

    levels: tuple[Level, ...]  # only those in the user's files
    alive: frozenset[Declared]  # Every other variable of the function has no value here.
    is_in_library: bool = False  # in code that is inlined into the line, and is stepped over
    hidden: frozenset[Declared] = frozenset()  # Their values may be stale.


Mark = Event | Touch | Assign | Forget | Line
# Every kernel's marks start with these.
COMMON: list[Mark] = [*Event, *(Touch(*each) for each in product(Use, TYPE_BITS, (0, 1, 2, 4, 8)))]
NUMBERS = {mark: number for number, mark in enumerate(COMMON)}
NO_GROUP = 2**32 - 1


class TracerState(ctypes.Structure):
    """Each worker has one."""

    _fields_ = (
        *words("block warp lane"),  # those traced
        *words("group"),  # the warp while its block runs, and otherwise NO_GROUP
        *words("in_cluster"),  # whether its cluster runs
        *words("budget left"),  # of each thread block, in turns of a loop
        *words("written shared_bytes"),  # a byte for each of the traced block's shared memory
        *words("unreached"),  # a byte for each mark: whether any warp that gets there reports it
    )
