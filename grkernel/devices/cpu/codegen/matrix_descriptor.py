"""Where a matrix descriptor of `wgmma` puts an operand in shared memory."""

from __future__ import annotations

from grkernel.devices.cpu.codegen.builder import BOOL, U32, U64, Cell, Value, concatenate, select
from grkernel.devices.cpu.groups import WARP_SIZE
from grkernel.devices.cpu.matrix.warpgroups import CORE_ROWS, ROW_BYTES

DEFINED_BITS = 0xC00E_3FFF_3FFF_3FFF
_ADDRESSES = 1 << 18
_MIXER = 0x9E3779B1


class Descriptor:
    def __init__(self, bits: Value, is_transposed: Value | bool) -> None:
        self.builder = bits.builder
        self.start, leading, stride = ((bits >> at & 0x3FFF).to(U32) << 4 for at in (0, 16, 32))
        self._base_offset = (bits >> 49 & 7).to(U32)
        self.swizzle_bits = -(bits >> 62).to(U32) & 3  # 0 for none, up to 3 for 128 bytes
        transposed = self.builder.constant(BOOL, 0).like(is_transposed)
        is_swizzled = self.swizzle_bits.ne(0)
        # A swizzled row holds that row of several core matrices: of tiles if it is transposed.
        self._tile_bits = select(transposed, self.swizzle_bits, 0)
        self._across = select(transposed & is_swizzled, leading, stride)
        self._along = select(is_swizzled, select(transposed, stride, ROW_BYTES), leading)

    def address(self, tile: Value, core: Value | int, row: Value) -> Value:
        """Of one row of one of a tile's core matrices."""
        band = tile >> self._tile_bits
        corner = self.start + band * self._across + (tile - (band << self._tile_bits)) * ROW_BYTES
        plain = corner + self._along * core + (row * ROW_BYTES << self.swizzle_bits)
        pattern = (plain >> 7) - self._base_offset & (plain.like(1) << self.swizzle_bits) - 1
        return (plain ^ pattern * ROW_BYTES) & _ADDRESSES - 1

    def rows(self, tile: Value, core: Value | int) -> Value:
        return self.address(tile, core, self.builder.vector(U32, range(CORE_ROWS)))


def load_core(shared: Value, rows: Value, limit: Value) -> Value:
    """A word for each lane, as `ldmatrix` has them. Rows past `limit` are not followed."""
    rows = rows.min(limit).to(U64)
    return concatenate(
        [rows.builder.load(shared.at(rows.lane(n)), U32, 4) for n in range(CORE_ROWS)]
    )


def survey(
    shared: Value, limit: Value, where: Descriptor, tiles: Value, cores: Value
) -> list[Value]:
    """An operand's checksum, and the address of its highest row."""
    builder = shared.builder
    sums, highest = Cell(builder, U32, WARP_SIZE), Cell(builder, U32, CORE_ROWS)
    sums.set(0)
    highest.set(0)
    with builder.counting(tiles) as tile, builder.counting(cores) as core:
        rows = where.rows(tile, core)
        highest.set(highest.get().max(rows))
        mixed = (sums.get() ^ load_core(shared, rows, limit)) * _MIXER
        sums.set(mixed ^ mixed >> 15)
    weights = builder.vector(U64, [_MIXER ** (lane + 1) % 2**64 for lane in range(WARP_SIZE)])
    return [(sums.get().to(U64) * weights).reduce("add"), highest.get().reduce("max")]
