"""Loaded modules and their kernels, which the CPU engine runs from their PTX."""

import contextlib
import functools
import io
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from grkernel.compiler import nvrtc
from grkernel.compiler.binaries.containers.elf import read_resources
from grkernel.devices.cpu.architectures import nearest
from grkernel.errors import CompileError, KernelFault, UnsupportedError
from grkernel.hal.kernels import Configuration
from tests.nvidia_tools import ptxas_path
from tests.simulator import cubins, limits
from tests.simulator.memory import Block
from tests.simulator.status import Refusal, Status, beyond_the_simulator, require

_read_resources = functools.lru_cache(maxsize=64)(read_resources)
_read_kernels = functools.lru_cache(maxsize=64)(cubins.read_kernels)


class InvalidPtx(Exception):
    pass


@functools.lru_cache(maxsize=64)
def _assembled(ptx, architecture):
    """As a driver does, with NVIDIA's assembler: the engine would accept more."""
    special = re.search(r"\.target\s+(sm_\d+[af])", ptx)
    target = special[1] if special else nvrtc.supported_target(f"sm_{architecture}")
    with tempfile.TemporaryDirectory() as folder:
        source, cubin = Path(folder, "k.ptx"), Path(folder, "k.cubin")
        source.write_text(ptx)
        command = [ptxas_path(), f"-arch={target.replace('compute', 'sm')}", source, "-o", cubin]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode:
            raise InvalidPtx(result.stderr)
        return cubin.read_bytes()


class Module(Block):
    """A block too, as the launches that use its code must end before it is unloaded."""

    def __init__(self, context, code):
        super().__init__(0, len(code.data))
        self.context = context
        self.code = code
        is_cubin = code.kind == "cubin"
        cubin = bytes(code.data) if is_cubin else _assembled(code.ptx, context.architecture)
        self.facts, self.resources = _read_kernels(cubin), _read_resources(cubin, "a cubin")
        self.function_handles = {}
        self.program = None
        before = set(context.memory.allocations)
        if code.ptx:
            from grkernel.devices.cpu.program import Program  # slow, and many children load nothing

            try:
                with context.memory.all_opened():
                    self.program = Program(code.ptx, context.memory)
            except CompileError as error:
                raise InvalidPtx(error) from None
        self._addresses = set(context.memory.allocations) - before

    def variable(self, symbol):
        if self.program is None:
            require(symbol in self.code.variables, Status.NOT_FOUND)
            raise beyond_the_simulator("place the variables of a cubin that keeps no PTX")
        require(symbol in self.program.variables, Status.NOT_FOUND)
        return self.program.variables[symbol]

    def unload(self):
        self.note_release()
        for address in self._addresses:
            self.context.memory.allocations[address].note_release()
            self.context.memory.free(address)

    def __str__(self):
        return "a module"


class Function:
    def __init__(self, module, symbol):
        program, facts = module.program, module.facts.get(symbol)
        require(facts, Status.NOT_FOUND)
        self.context = module.context
        self.module = module
        self.symbol = symbol
        self._prepared = {}
        with _engine_limits():
            from grkernel.devices.cpu.kernel import CpuKernel

            resources, gpu = module.resources[symbol], nearest(self.context.architecture)
            self._kernel = kernel = program and CpuKernel(program, symbol, resources, gpu)
        self.parameters, self.registers = facts.parameters, facts.registers
        self.static_shared_bytes = resources.shared_bytes
        self.local_bytes = resources.local_bytes or 0
        self.max_threads_per_block = min(
            kernel.max_threads_per_block if kernel else limits.THREADS_PER_BLOCK,
            limits.warps_that_fit(self.registers) * limits.WARP,
        )
        self.required_block = kernel.required_block if kernel else None
        directives = program.module.functions[symbol].directives if program else {}
        cluster = directives.get("reqnctapercluster")
        self.required_cluster = (*cluster, 1, 1)[:3] if cluster else None
        self.needs_cluster = "explicitcluster" in directives
        (self.max_cluster_rank,) = directives.get("maxclusterrank", [limits.LARGEST_CLUSTER])

        self.max_dynamic_shared_bytes = limits.SHARED_BYTES - self.static_shared_bytes
        self.carveout = -1
        self.allows_large_clusters = False

    def blocks_per_multiprocessor(self, threads, dynamic_shared_bytes):
        gpu = self.context.generation
        too_much_shared = dynamic_shared_bytes > self.max_dynamic_shared_bytes
        if threads > self.max_threads_per_block or too_much_shared:
            return 0
        warps = -(-threads // limits.WARP)
        shared = self.static_shared_bytes + dynamic_shared_bytes + gpu.reserved_shared_bytes
        return min(
            gpu.blocks_per_multiprocessor,
            gpu.threads_per_multiprocessor // limits.WARP // warps,
            limits.warps_that_fit(self.registers) // warps,
            gpu.shared_bytes_per_multiprocessor // max(shared, 1),
        )

    def bind(self, launch):
        """What to run when the launch's turn comes."""
        kernel = self._kernel
        if kernel is None:
            raise beyond_the_simulator(f"run {self.symbol}: it is machine code with no PTX")
        key = (launch.grid, launch.block, launch.shared_bytes, launch.cooperative, launch.cluster)
        if key not in self._prepared:
            with _engine_limits():
                self._prepared[key] = kernel.prepare(Configuration(*key))
        packed = bytearray()
        for offset, value in zip(kernel.offsets, launch.arguments, strict=True):
            packed += bytes(offset - len(packed)) + value
        return functools.partial(self._run, self._prepared[key], bytes(packed))

    def _run(self, prepared, arguments):
        require(not self.module.released, Status.LAUNCH_FAILED)
        try:
            with _engine_limits(), _reachable_memory(self.context), self._buffered_output():
                prepared(arguments, ())
        except KernelFault as fault:
            if "assert" in str(fault).lower():
                print(fault, file=sys.stderr)  # as a driver does
                raise Refusal(Status.ASSERT) from None
            misaligned = "misaligned" in str(fault)
            status = Status.MISALIGNED_ADDRESS if misaligned else Status.ILLEGAL_ADDRESS
            raise Refusal(status) from None

    @contextlib.contextmanager
    def _buffered_output(self):
        if "vprintf" not in self.module.code.ptx:
            yield  # Swapping sys.stdout could catch other threads' output.
            return
        output = io.StringIO()
        try:
            with contextlib.redirect_stdout(output):
                yield
        finally:
            self.context.printed.append(output.getvalue())


@contextlib.contextmanager
def _reachable_memory(context):
    """Open a GPU's own memory to the engine, and what its peers have granted."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(context.memory.all_opened())
        for other in context.machine.gpus:
            shares_a_pool = any(context in pool.readers for pool in other.memory.pools)
            if other is not context and (other in context.peers or shares_a_pool):
                stack.enter_context(other.memory.all_opened())
                for allocation in filter(context.reaches, other.memory.allocations.values()):
                    context.memory.register(allocation.address, allocation.nbytes)
                    stack.callback(context.memory.unregister, allocation.address)
        yield


@contextlib.contextmanager
def _engine_limits():
    try:
        yield
    except UnsupportedError as error:
        raise beyond_the_simulator(f"run this kernel: {error}") from None


class Library:
    """Code that is loaded into each context when that context first needs it."""

    def __init__(self, image):
        self.image = image
        self.module_handles = {}  # by context
        self.kernel_handles = {}  # by symbol


class LibraryKernel:
    def __init__(self, library, symbol):
        self.library, self.symbol = library, symbol
