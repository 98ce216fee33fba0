"""What the runtime asks of a device for a tensor map, and the rules of `cuda.h` for one."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

MAP_BYTES = 128
MAX_RANK = 5


class DataType(NamedTuple):
    name: str
    size: int
    is_float: bool = False


# These are in the order of the enumerations in `cuda.h`, as far as compute capability 9.0 goes.
DATA_TYPES = (
    DataType("uint8", 1),
    DataType("uint16", 2),
    DataType("uint32", 4),
    DataType("int32", 4),
    DataType("uint64", 8),
    DataType("int64", 8),
    DataType("float16", 2, True),
    DataType("float32", 4, True),
    DataType("float64", 8, True),
    DataType("bfloat16", 2, True),
    DataType("float32_ftz", 4, True),
    DataType("tfloat32", 4, True),
    DataType("tfloat32_ftz", 4, True),
)
INTERLEAVES = (0, 16, 32)  # in bytes
SWIZZLES = (0, 32, 64, 128)
L2_PROMOTIONS = (0, 64, 128, 256)

_CORNER_BITS = {3: 16, 4: 8, 5: 5}  # by rank

# Names a field of the format, or one dimension of it, as the user knows it.
Namer = Callable[[str, int | None], str]


class Im2col(NamedTuple):
    lower_corner: tuple[int, ...]
    upper_corner: tuple[int, ...]
    channels: int
    pixels: int


class TensorMapFormat(NamedTuple):
    """Dimensions are innermost first, and enumerations have the numbers of `cuda.h`."""

    data_type: int
    sizes: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes, from the second dimension on
    box: tuple[int, ...]  # empty with im2col
    element_strides: tuple[int, ...]
    interleave: int = 0
    swizzle: int = 0
    l2_promotion: int = 0
    fills_nan: bool = False
    im2col: Im2col | None = None

    @property
    def alignment(self) -> int:
        """Of the address, and of the strides."""
        return max(INTERLEAVES[self.interleave], 16)

    def problems(self, name: Namer) -> Iterator[str]:
        """The rules that it breaks. Take the first, since later tests rely on earlier ones.

        `cuda.h` also has each stride cover the dimension before it. CUTLASS passes strides in
        any order, and of 0, so that is taken for an example.
        """
        rank, least = len(self.sizes), 3 if self.interleave or self.im2col else 1
        if not least <= rank <= MAX_RANK:
            reason = " with interleave" if self.interleave else ""
            yield f"{name('rank', None)} must be from {least} to {MAX_RANK}{reason}, got {rank}"
        for field, most in (("sizes", 2**31), ("box", 256), ("element_strides", 8)):
            for at, value in enumerate(getattr(self, field)):
                if not 1 <= value <= most:
                    yield f"{name(field, at)} must be from 1 to {most}, got {value}"
        for at, stride in enumerate(self.strides, 1):
            if stride % self.alignment or not 0 <= stride < 2**40:
                yield (
                    f"{name('strides', at)} must be a multiple of {self.alignment} bytes, from 0 "
                    f"and below 2**40, got {stride}"
                )
        if self.im2col:
            yield from self._im2col_problems(self.im2col, name)
        yield from self._row_problems(name)
        if self.fills_nan and not (kind := DATA_TYPES[self.data_type]).is_float:
            yield (
                f"{name('fills_nan', None)} can be NaN only for floats of 16 bits or more, and the "
                f"elements are copied as {kind.name}"
            )

    def _row_problems(self, name: Namer) -> Iterator[str]:
        span, size = SWIZZLES[self.swizzle], DATA_TYPES[self.data_type].size
        if INTERLEAVES[self.interleave] == 32 and span != 32:
            yield f"{name('swizzle', None)} must be 32 bytes with an interleave of 32, got {span}"
        if self.interleave:
            return
        field = name("channels", None) if self.im2col else name("box", 0)
        count = self.im2col.channels if self.im2col else self.box[0]
        given = f"got {count} elements of {size}, which are {count * size} bytes"
        if count * size % 16:
            yield f"{field} must span a multiple of 16 bytes, {given}"
        if 0 < span < count * size:
            yield f"{field} must span at most the swizzle's {span} bytes, {given}"

    def _im2col_problems(self, im2col: Im2col, name: Namer) -> Iterator[str]:
        limit = 1 << _CORNER_BITS[len(self.sizes)] - 1
        for field in ("lower_corner", "upper_corner"):
            for at, value in enumerate(getattr(im2col, field)):
                if not -limit <= value < limit:
                    yield f"{name(field, at)} must be from {-limit} to {limit - 1}, got {value}"
        corners = zip(self.sizes[1:], im2col.lower_corner, im2col.upper_corner, strict=False)
        for at, (size, lower, upper) in enumerate(corners):
            if lower >= size + upper:
                yield f"{name('lower_corner', at)} must be below {size + upper}, got {lower}"
        for field, most in (("channels", 256), ("pixels", 1024)):
            if not 1 <= (value := getattr(im2col, field)) <= most:
                yield f"{name(field, None)} must be from 1 to {most}, got {value}"
