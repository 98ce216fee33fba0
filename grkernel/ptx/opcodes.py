"""What each opcode reads, writes and orders. Passes ask `instruction.traits`, and keep no lists.

An opcode without a row computes its outputs from its inputs, and does nothing else.
"""

from __future__ import annotations

from typing import Literal, NamedTuple

# The functions that a driver defines. None writes through its arguments.
SYSTEM_CALLS = frozenset(["vprintf", "__assertfail", "malloc", "free"])

STATE_SPACES = frozenset(["global", "shared", "local", "const", "param"])

# How many coordinates each geometry of a texture has, padding included.
COORDINATES = {"1d": 1, "2d": 2, "3d": 4, "a1d": 2, "a2d": 4, "cube": 4, "acube": 4}

CLOCKS = ("%clock", "%clock64", "%clock_hi", "%globaltimer", "%globaltimer_lo", "%globaltimer_hi")

# The modifiers of PTX's memory consistency model.
ACQUIRING = frozenset(["acquire", "acq_rel"])
RELEASING = frozenset(["release", "acq_rel"])
MEMORY_ORDERS = ACQUIRING | RELEASING | {"relaxed"}
SCOPES = frozenset(["cta", "cluster", "gpu", "sys"])
# With one of these, an access is meant to see, or be seen by, threads that are still running.
ORDERED = MEMORY_ORDERS | {"volatile", "mmio", "cg", "cv"}
# The CPU engine's own, which say what an access was lowered from.
LOWERED = frozenset(["indivisible", "mbarrier", "async_copy", "bulk", "async_proxy"])


class Traits(NamedTuple):
    # Memory
    loads: bool = False  # reads the memory at its first input
    stores: bool = False  # writes the memory at its first input, with its other inputs
    is_read_only: bool = False  # the memory that it loads is global, and no thread writes it
    indirect: bool = False  # its first input is an address, but it is no plain load or store
    may_write: bool = False  # may write through any of its inputs, in a way that is not modelled
    is_texture: bool = False  # its inputs are a handle, then coordinates, then any others
    is_hint: bool = False  # changes nothing that a kernel can see

    # Other threads
    is_fence: bool = False
    is_barrier: bool = False  # `bar.warp.sync` too, until it is expanded
    is_collective: bool = False  # the lanes of a warp do it together
    is_warp_primitive: bool = False  # a collective that CUDA C++ has as a function
    takes_mask: bool = False  # its last input names the lanes that take part, if it synchronises
    syncs_warp: bool = False  # orders memory among the lanes, without a `.sync` modifier
    may_wait: bool = False  # a loop that has it probably waits for another thread
    is_matrix: bool = False
    shows_order: bool = False  # has a side effect that shows in which order threads ran
    varies: bool = False  # lanes with equal inputs may get different outputs

    # Control flow and registers
    branches: bool = False  # the thread need not go straight on to the next instruction
    reads_carry: bool = False
    uses_stack: bool = False  # moves or reads the stack pointer
    is_move: bool = False  # its output is its input, at most in another type or address space
    is_cheap: bool = False  # costs less to compute in every lane than to branch around
    takes_offset: bool = False  # its first input may be `name+offset`, as an access's may
    no_output: bool = False  # its first operand is an input, even without brackets
    # What becomes of an address among its inputs.
    addresses: Literal["copied", "offset", "scrambled", "dropped"] = "scrambled"

    is_internal: bool = False  # not PTX: only the CPU engine's passes may add it

    @property
    def is_access(self) -> bool:
        return self.loads or self.stores

    @property
    def is_plain_access(self) -> bool:
        """`ld` or `st`, which may reach any state space."""
        return self.loads != self.stores and not self.is_read_only

    @property
    def is_atomic(self) -> bool:
        return self.loads and self.stores

    @property
    def may_diverge(self) -> bool:
        """Whether lanes that were together before it may be apart after it."""
        return self.branches or self.is_barrier


PLAIN = Traits()
_WARP = Traits(is_collective=True, is_warp_primitive=True, takes_mask=True)
_MATRIX = Traits(is_collective=True, is_matrix=True)

_ROWS = {
    "ld": Traits(loads=True),
    "ldu": Traits(loads=True, is_read_only=True),
    "st": Traits(stores=True, no_output=True),
    "atom": Traits(loads=True, stores=True, shows_order=True, varies=True),
    "red": Traits(loads=True, stores=True, no_output=True),
    "cp": Traits(indirect=True, no_output=True, takes_offset=True),
    "mbarrier tensormap": Traits(indirect=True, may_write=True),
    "multimem tcgen05": Traits(may_write=True),
    "tex tld4 suld": Traits(is_texture=True, varies=True, addresses="dropped"),
    "txq suq sust sured": Traits(is_texture=True, addresses="dropped"),
    "prefetch prefetchu applypriority": Traits(is_hint=True, addresses="dropped"),
    "discard": Traits(is_hint=True),
    "pmevent griddepcontrol": Traits(is_hint=True, no_output=True),
    # Synchronisation
    "membar fence": Traits(is_fence=True, may_wait=True),
    "bar barrier": Traits(is_barrier=True, no_output=True, addresses="dropped"),
    "nanosleep": Traits(may_wait=True, no_output=True, addresses="dropped"),
    "setmaxnreg": Traits(no_output=True, is_collective=True),
    "shfl": _WARP._replace(addresses="copied"),
    "vote match": _WARP._replace(addresses="dropped"),
    "redux elect": _WARP,
    "activemask": _WARP._replace(takes_mask=False),
    "mma": _MATRIX._replace(addresses="dropped"),
    "ldmatrix": _MATRIX._replace(indirect=True, addresses="dropped"),
    "stmatrix": _MATRIX._replace(indirect=True, no_output=True, addresses="dropped"),
    "wgmma": _MATRIX._replace(no_output=True, addresses="dropped"),  # but for `mma_async`
    "wmma": _MATRIX._replace(indirect=True),
    "movmatrix": _MATRIX,
    # Control flow and registers
    "bra brx call ret exit": Traits(branches=True),
    "alloca stacksave": Traits(uses_stack=True),
    "stackrestore": Traits(uses_stack=True, no_output=True),
    "addc subc madc": Traits(reads_carry=True),
    "mov": Traits(is_move=True, is_cheap=True, takes_offset=True, addresses="copied"),
    "cvta": Traits(is_move=True, takes_offset=True, addresses="offset"),
    "cvt": Traits(is_move=True, addresses="offset"),
    "selp slct": Traits(addresses="copied"),
    "add sub": Traits(is_cheap=True, addresses="offset"),
    "mad": Traits(addresses="offset"),
    "and or xor not min max": Traits(is_cheap=True),
    "setp": Traits(is_cheap=True, addresses="dropped"),
    "set testp isspacep getctarank createpolicy": Traits(addresses="dropped"),
    # The CPU engine's own
    "yield": Traits(is_internal=True, branches=True),  # lets other groups of threads run
    "host": Traits(is_internal=True, shows_order=True, varies=True),  # calls Python
    "syncwarp": _WARP._replace(is_internal=True, syncs_warp=True),  # `bar.warp.sync`
    # Tests whether all the lanes of a mask have arrived.
    "warp": Traits(is_internal=True, is_collective=True, syncs_warp=True, varies=True),
    "matrix": Traits(is_internal=True, is_collective=True, varies=True),  # on registers alone
    "warpgroup": Traits(is_internal=True),  # a step of `wgmma`, in a whole warp
    "accumulator": Traits(is_internal=True, varies=True),  # uses the registers of `wgmma`
    "sanitizer": Traits(is_internal=True, varies=True),  # for the instruments of `check`
    "dot": Traits(is_internal=True),  # adds the products of two pairs of bfloat16s to a single
    "probe": Traits(is_internal=True),  # shows its inputs to an instrument
    "track": Traits(is_internal=True, no_output=True),  # a step of an asynchronous copy
    "require": Traits(is_internal=True, no_output=True),  # faults unless its inputs keep a rule
    "cluster": Traits(is_internal=True),  # arrives at the cluster's barrier, or tests it
    "registers": Traits(is_internal=True),  # tries a `setmaxnreg`
    "named": Traits(is_internal=True),  # arrives at a barrier for some threads, or tests it
    "tally": Traits(is_internal=True),  # counts the votes at a barrier
    "loop": Traits(is_internal=True),  # should this iteration yield?
    "within": Traits(is_internal=True),  # checks an access to a stack frame
    "site": Traits(is_internal=True),  # marks a recursive call, so that a fault can name it
    "firstlane": Traits(is_internal=True),  # the input of the first active lane
    "undefined": Traits(is_internal=True),  # defines a register that is read before it is written
}
TRAITS = {opcode: traits for opcodes, traits in _ROWS.items() for opcode in opcodes.split()}
