"""Random matrices, and their fragments as the PTX ISA's formulas pack them."""

import re

import ml_dtypes
import numpy as np

FLOATS = {"f16": "f2", "bf16": ml_dtypes.bfloat16, "tf32": "f4", "f32": "f4", "f64": "f8"}
FLOATS |= {"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2}
LANE = np.arange(32)[:, None]
G, T = LANE >> 2, LANE % 4  # the ISA's groupID and threadID_in_group

# Row and column of element i, by the rows and columns of the matrix and the bits of an element.
A_PLACES = {
    (8, 4, 64): lambda i: (G, T + i),
    **{(16, k, 64): lambda i: (G + 8 * (i & 1), T + 4 * (i // 2)) for k in (4, 8, 16)},
    (8, 16, 8): lambda i: (G, T * 4 + i),
    (8, 32, 4): lambda i: (G, T * 8 + i),
    (8, 128, 1): lambda i: (G, T * 32 + i),
    (16, 4, 32): lambda i: (G + 8 * i, T),
    (16, 8, 32): lambda i: (G + 8 * (i & 1), T + 4 * (i >= 2)),
    (16, 8, 16): lambda i: (G + 8 * (i >= 2), T * 2 + (i & 1)),
    (16, 16, 16): lambda i: (G + 4 * (i & 2), T * 2 + (i & 1) + 8 * (i >= 4)),
    (16, 16, 8): lambda i: (G + 8 * (i >= 4), T * 4 + (i & 3)),
    (16, 32, 8): lambda i: (G + 2 * (i & 4), T * 4 + (i & 3) + 16 * (i >= 8)),
    (16, 32, 4): lambda i: (G + 8 * (i >= 8), T * 8 + (i & 7)),
    (16, 64, 4): lambda i: (G + (i & 8), T * 8 + (i & 7) + 32 * (i >= 16)),
    (16, 128, 1): lambda i: (G + 8 * (i >= 32), T * 32 + (i & 31)),
    (16, 256, 1): lambda i: (G + (i & 32) // 4, T * 32 + (i & 31) + 128 * (i >= 64)),
}
B_ROWS = {
    64: lambda i: T + 4 * i,
    32: lambda i: T + 4 * i,
    16: lambda i: T * 2 + (i & 1) + 8 * (i // 2),
    8: lambda i: T * 4 + (i & 3) + 16 * (i // 4),
    4: lambda i: T * 8 + (i & 7) + 32 * (i // 8),
    1: lambda i: T * 32 + (i & 31) + 128 * (i // 32),
}


def bits_of(type):
    return 8 if type[0] == "e" else int(re.search(r"\d+", type)[0])


def registers(elements, type):
    """A row of elements for each lane, packed from the low bits up."""
    if type in FLOATS:
        return np.ascontiguousarray(elements, FLOATS[type]).view("u8" if type == "f64" else "u4")
    bits = bits_of(type)
    fields = elements.reshape(32, -1, 32 // bits) % 2**bits
    return (fields << np.arange(0, 32, bits)).sum(-1).astype("u4")


def a_fragment(a, type):
    return registers(a[A_PLACES[*a.shape, bits_of(type)](np.arange(a.size // 32))], type)


def b_fragment(b, type):
    return registers(b[B_ROWS[bits_of(type)](np.arange(b.size // 32)), G], type)


def c_fragment(c, type):
    i = np.arange(c.size // 32)
    return registers(c[G + 8 * (i >= 2), T * 2 + (i & 1)], type)


def random_matrix(rng, type, *shape):
    if type in FLOATS or type == "s32":
        return rng.integers(-7, 8, shape)
    return rng.integers(0, 2 ** bits_of(type), shape) - (type[0] == "s") * 2 ** (bits_of(type) - 1)


def metadata_words(nibbles, bits):
    """Metadata for each lane that gives any, reordered as CUTLASS does it on the host."""
    per_item = 4 if bits >= 16 else 8
    items = (nibbles.reshape(16, -1, per_item) << np.arange(0, 4 * per_item, 4)).sum(-1)
    by_group = np.ascontiguousarray(items.reshape(2, 8, -1).transpose(1, 2, 0), f"u{per_item // 2}")
    return by_group.reshape(8, -1).view("u4")


def sparsified(rng, kept, type):
    """A matrix with these elements among as many zeros, and the nibbles that say where they are."""
    m, k = kept.shape[0], 2 * kept.shape[1]
    if type == "tf32":
        present = rng.permuted(np.tile([True, False], (m, k // 2, 1)), axis=-1)
        nibbles = np.where(present[..., 0], 0b0100, 0b1110)
    else:
        unit = 2 if bits_of(type) == 4 else 1
        present = rng.permuted(np.tile([True, True, False, False], (m, k // 4 // unit, 1)), axis=-1)
        nibbles = present.nonzero()[2].reshape(m, -1, 2) @ [1, 4]
        present = present.repeat(unit, axis=-1)
    a = np.zeros((m, k), int)
    a[present.reshape(m, k)] = kept.ravel()
    return a, nibbles


def sparse_metadata(rng, nibbles, type, selector):
    """A word for each lane. Those that the selector does not name have noise."""
    words, metadata = metadata_words(nibbles, bits_of(type)), rng.integers(0, 2**32, (8, 4), "u4")
    metadata.reshape(8, -1, words.shape[1])[:, selector] = words
    return metadata.ravel()
