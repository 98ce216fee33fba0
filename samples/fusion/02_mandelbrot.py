"""The Mandelbrot set from index grids and a Python loop. It writes mandelbrot.png.

One function runs twice: on NumPy's arrays, and on lazy ones.
"""

import struct
import zlib
from pathlib import Path

import numpy as np

import grkernel as cu

HEIGHT, WIDTH, STEPS = 400, 600, 32


def escape_times(row, column):
    real, imaginary = column * (3 / WIDTH) - 2.1, row * (2 / HEIGHT) - 1
    x, y, times = real, imaginary, 0
    for _ in range(STEPS):
        times = times + (x * x + y * y <= 4)  # Once out, a point stays out, or becomes NaN.
        x, y = x * x - y * y + real, 2 * x * y + imaginary
    return times


def colours(times):
    heat = (times % STEPS / STEPS)[..., None]
    return (255 * heat ** np.array([1.2, 0.7, 0.4])).astype(np.uint8)


def write_png(path, pixels):
    def chunk(kind, data):
        check = zlib.crc32(kind + data)
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", check)

    height, width, _ = pixels.shape
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
    rows = chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels)))
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + header + rows + chunk(b"IEND", b""))


times = cu.compute(escape_times(*cu.indices((HEIGHT, WIDTH), np.float32)))
with np.errstate(over="ignore", invalid="ignore"):
    expected = escape_times(*np.indices((HEIGHT, WIDTH), np.float32))
np.testing.assert_array_equal(times, expected)

write_png(Path("mandelbrot.png"), cu.fuse(colours)(times).numpy())
print(f"Every pixel on {cu.device()} equals NumPy's. The picture is in mandelbrot.png.")
