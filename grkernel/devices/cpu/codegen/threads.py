"""The special registers, which tell a thread where it is."""

from __future__ import annotations

from time import CLOCK_MONOTONIC

from grkernel.devices.cpu.codegen.builder import BOOL, POINTER, U32, U64, IrBuilder, Value
from grkernel.devices.cpu.codegen.spaces import Spaces
from grkernel.devices.cpu.groups import WARP_SIZE, Groups
from grkernel.devices.cpu.workspace import RESERVED_SHARED_BYTES
from grkernel.devices.stack import stack_bytes
from grkernel.hal.kernels import Dim3
from grkernel.ptx.opcodes import CLOCKS


class Threads:
    """The scheduler sets these attributes before it emits the kernel's code."""

    block_index: dict[str, Value]
    rank: Value
    group: Value
    first_column: Value

    def __init__(
        self, builder: IrBuilder, spaces: Spaces, groups: Groups, cluster: Dim3 | None
    ) -> None:
        self.builder = builder
        self.spaces = spaces
        self.groups = groups
        self.cluster = dict(zip("xyz", cluster or (1, 1, 1), strict=True))
        self._has_cluster = cluster is not None
        with builder.in_prologue():
            self.grid = {axis: spaces.plan_value(f"grid_{axis}").to(U32) for axis in "xyz"}

    def start_row(self, row: Value) -> None:
        height = self.groups.block[1]
        self.row, self._row_index = row, {"y": row % height, "z": row / height}

    def lane_numbers(self) -> Value:
        return self.builder.vector(U32, range(self.groups.width))

    def first_thread(self) -> Value:
        """The number within its thread block of the group's lane 0."""
        return self.row * self.groups.row_length + self.first_column

    def group_in_cluster(self) -> Value:
        return self.rank * self.groups.total + self.group if self.spaces.ranks > 1 else self.group

    def special(self, name: str) -> Value | None:
        """A vector if the register is varying, else lane 0's value. None if it is unknown."""
        register, _, axis = name.partition(".")
        if axis in ("x", "y", "z"):
            if register == "%tid":
                return self._thread_index(axis)
            return self._block_register(register, axis)
        if name == "%cluster_ctarank":
            return self.rank
        if name == "%is_explicit_cluster":
            return self.builder.constant(BOOL, self._has_cluster)
        if name.startswith("%lanemask_"):
            return self._lane_mask(name.removeprefix("%lanemask_"))
        if name in CLOCKS:
            clock = self.builder.constant(U32, CLOCK_MONOTONIC)
            return self.builder.call("nanoseconds", [clock], U64) >> 32 * name.endswith("_hi")
        if name in ("%envreg1", "%envreg2"):  # cooperative groups find the grid's barrier here
            return self.spaces.plan_value("grid_barrier") >> 32 * (name == "%envreg1")
        if name == "%stack_limit":
            with self.builder.in_prologue():
                limit = self.builder.load(self.spaces.plan_value("stack_limit").to(POINTER), U64)
                return limit.min(stack_bytes())
        if name == "%warpid":
            return self.group
        if name == "%dynamic_smem_size":
            return self.spaces.plan_value("dynamic_shared")
        if name in ("%total_smem_size", "%aggr_smem_size"):
            return self.spaces.shared_bytes() + RESERVED_SHARED_BYTES * (name == "%aggr_smem_size")
        if name == "%cluster_nctarank":
            return self.builder.constant(U32, self.spaces.ranks)
        if name.startswith(("%envreg", "%pm")):
            return self.builder.constant(U32, 0)
        fixed = {"%gridid": 1, "%laneid": 0, "%nwarpid": 64, "%smid": 0, "%nsmid": 1}.get(name)
        return None if fixed is None else self.builder.constant(U32, fixed)

    def _block_register(self, name: str, axis: str) -> Value | None:
        index, count, size = self.block_index[axis], self.grid[axis], self.cluster[axis]
        if name in ("%ctaid", "%nctaid"):
            return index if name == "%ctaid" else count
        return {
            "%clusterid": index / size,
            "%nclusterid": count / size,
            "%cluster_ctaid": index % size,
            "%cluster_nctaid": index.like(size),
        }.get(name)

    def _thread_index(self, axis: str) -> Value:
        groups = self.groups
        x, y, _ = groups.block
        if groups.by_rows:
            return self.first_column if axis == "x" else self._row_index[axis]
        linear = self.group * groups.width
        if axis != "z" or x * y % groups.width:
            linear += self.lane_numbers()
        return linear % x if axis == "x" else linear / x % y if axis == "y" else linear / (x * y)

    def _lane_mask(self, relation: str) -> Value | None:
        own = [1 << lane for lane in range(WARP_SIZE)]
        masks = {
            "eq": own,
            "lt": [bit - 1 for bit in own],
            "le": [2 * bit - 1 for bit in own],
            "gt": [-2 * bit for bit in own],
            "ge": [-bit for bit in own],
        }.get(relation)
        return self.builder.vector(U32, masks) if masks else None
