"""What `TensorMap` takes, by the rules of `cuTensorMapEncodeTiled`, and where it may be passed."""

import copy
import pickle

import numpy as np
import pytest

import grkernel as cu

pytestmark = pytest.mark.usefixtures("hopper")

SOURCE = """
#include <cuda.h>
struct Held { char first; CUtensorMap maps[2]; unsigned long long* out; };
__device__ void show(const CUtensorMap* map, unsigned long long* out) {
    out[threadIdx.x] = map->opaque[threadIdx.x];
}
__global__ void by_value(char, const __grid_constant__ CUtensorMap map, unsigned long long* out) {
    show(&map, out);
}
__global__ void by_pointer(char, const CUtensorMap* map, unsigned long long* out) {
    show(map, out);
}
__global__ void in_struct(const __grid_constant__ Held held) { show(&held.maps[1], held.out); }
"""


@pytest.fixture
def m(hopper):
    return cu.buildmodule(SOURCE, options="-arch=sm_90a")


def floats(*shape):
    return cu.zeros(shape, "float")


@pytest.mark.parametrize(
    ("make", "box", "options", "message"),
    [
        (lambda: [1, 2], 4, {}, "expected a DeviceArray"),
        (lambda: floats(*[4] * 6), (4,) * 6, {}, "number of axes must be from 1 to 5, got 6"),
        (lambda: floats(8, 8), (8, 8), {"interleave": 16}, "from 3 to 5 with interleave, got 2"),
        (lambda: floats(0, 8), (8, 8), {}, "the length of axis 0 must be from 1"),
        (lambda: floats(8, 8), 8, {}, "box must be 2 integers"),
        (lambda: floats(8, 8), (8, 2.5), {}, "box must be 2 integers"),
        (lambda: floats(8, 8), (257, 8), {}, r"box\[0\] must be from 1 to 256, got 257"),
        (lambda: floats(8, 8), (8, 0), {}, r"box\[1\] must be from 1 to 256, got 0"),
        (lambda: floats(8, 8), (8, 6), {}, r"box\[1\] must span a multiple of 16 bytes.* 24 bytes"),
        (lambda: floats(8, 8), (8, 12), {"swizzle": 32}, "at most the swizzle's 32 bytes.* 48"),
        (lambda: floats(8, 6), (8, 4), {}, "stride of axis 0 must be a multiple of 16.*got 24"),
        (lambda: floats(8, 8)[::-1], (8, 4), {}, "stride of axis 0 .*got -32; describe a copy"),
        (lambda: floats(8, 8)[:, ::2], (8, 4), {}, "last axis must be contiguous.*a copy"),
        (lambda: floats(8, 8).T, (8, 4), {}, "last axis must be contiguous.*array.T"),
        (lambda: floats(8, 8)[:, 1:], (8, 4), {}, "aligned to 16 bytes, and it is 4 bytes past"),
        (lambda: floats(2, 2, 8), (1, 1, 8), {"interleave": 32}, "swizzle must be 32"),
        (lambda: floats(2, 2, 4), (1, 1, 4), {"interleave": 32, "swizzle": 32}, "multiple of 32"),
        (lambda: floats(8, 8), (8, 8), {"element_strides": (9, 1)}, r"strides\[0\].* to 8, got 9"),
        (lambda: floats(8, 8), (8, 8), {"element_strides": (1, 2)}, r"strides\[1\] must be 1"),
        (lambda: floats(8), 8, {"swizzle": 16}, "swizzle must be None or one of 32, 64, 128"),
        (lambda: floats(8), 8, {"swizzle": True}, "swizzle must be"),
        (lambda: floats(8), 8, {"l2_promotion": 32}, "l2_promotion must be"),
        (lambda: floats(8), 8, {"fill": 1}, "fill must be 'zero' or 'nan'"),
        (lambda: cu.zeros(8, "int"), 8, {"fill": "nan"}, "NaN only for floats"),
        (lambda: cu.zeros(8, "int"), 8, {"tf32": True}, "tf32 needs an array of float32"),
        (lambda: cu.zeros(8, "complex128"), 8, {}, "1, 2, 4 or 8 bytes"),
    ],
)
def test_a_broken_rule_is_named_with_its_value(make, box, options, message):
    with pytest.raises(cu.ArgumentError, match=f"TensorMap: .*{message}"):
        cu.TensorMap(make(), box, **options)


@pytest.mark.parametrize(
    ("shape", "box", "options"),
    [
        ((5,), 256, {"fill": "nan", "tf32": True}),
        ((1, 5), (256, 4), {"element_strides": (8, 1), "l2_promotion": 256}),
        ((2, 2, 2, 2, 4), (1, 2, 3, 4, 32), {"swizzle": 128}),
        ((2, 2, 8), (1, 1, 3), {"interleave": 32, "swizzle": 32}),
    ],
)
def test_the_driver_takes_what_is_at_the_edge_of_the_rules(shape, box, options):
    assert len(cu.TensorMap(floats(*shape), box, **options).tobytes()) == 128


@pytest.mark.parametrize("form", ["by_value", "by_pointer", "in_struct", "as_bytes"])
def test_a_kernel_gets_the_encoded_map(m, form):
    tiles, out = cu.TensorMap(floats(9, 16)[1:, 4:], (4, 8), swizzle=64), cu.zeros(16, "uint64")
    for _ in range(3):
        if form == "in_struct":
            m.in_struct(1, 16)({"first": 1, "maps": [bytes(128), tiles], "out": out})
        elif form == "as_bytes":
            m.by_value(1, 16)(1, tiles.tobytes(), out)
        else:
            m[form](1, 16)(1, tiles, out)
    assert out.numpy().tobytes() == tiles.tobytes()


@pytest.mark.parametrize("name", ["by_value", "in_struct"])
def test_a_cubin_places_the_aligned_parameter(m, name, tmp_path):
    """In a GPU's bank of constants, the parameters start at no multiple of its alignment."""
    m[name].save(path := tmp_path / "saved.cubin")
    tiles, out = cu.TensorMap(floats(8), 8), cu.zeros(16, "uint64")
    arguments = (1, tiles, out) if name == "by_value" else [(1, [tiles, tiles], out)]
    cu.bindmodule(path)[name](1, 16)(*arguments)
    assert out.numpy().tobytes() == tiles.tobytes()


def test_it_is_refused_where_no_map_can_be_meant(m):
    tiles, out = cu.TensorMap(a := floats(8), 8), cu.zeros(16, "uint64")
    with pytest.raises(cu.ArgumentError, match=r"argument 2 .*expected a grkernel.TensorMap"):
        m.by_value(1, 16)(1, a, out)
    with pytest.raises(cu.ArgumentError, match=r"argument 3 .*pass its \.array"):
        m.by_value(1, 16)(1, tiles, tiles)
    with pytest.raises(cu.ArgumentError, match=r"argument 2 .*a list .*tobytes"):
        m.by_pointer(1, 16)(1, [tiles, tiles], out)
    a.free()
    with pytest.raises(cu.ArgumentError, match=r"argument 2 .*has been freed"):
        m.by_pointer(1, 16)(1, tiles, out)


def test_an_older_gpu_has_no_maps():
    with cu.device("cpu"), pytest.raises(cu.ArgumentError, match=r"tensor maps need.*-arch=sm_90a"):
        cu.buildmodule(SOURCE).by_value(1, 16)(1, cu.TensorMap(floats(8), 8), None)


def test_it_shows_what_it_was_made_from():
    tiles = cu.TensorMap(a := floats(9, 16), [5, 8], swizzle=64, element_strides=(2, 1))
    assert (tiles.array is a, tiles.box, tiles.shape, tiles.dtype) == (True, (5, 8), (9, 16), "f4")
    assert tiles.box_nbytes == 3 * 8 * 4
    settings = "box=(5, 8), swizzle=64, element_strides=(2, 1)"
    assert repr(tiles) == f"<tensor map of float32 (9, 16): {settings}>"


def test_a_pickle_has_the_array_and_keeps_its_rows_aligned():
    a = cu.array(np.arange(24, dtype=np.float32).reshape(3, 8))
    whole, ragged = cu.TensorMap(a, (2, 4), fill="nan"), cu.TensorMap(a[:, :5], (2, 4))
    b, new_whole, new_ragged = pickle.loads(pickle.dumps((a, whole, ragged)))
    assert new_whole.array is b
    assert copy.copy(whole).array is a
    assert (repr(new_whole), repr(new_ragged)) == (repr(whole), repr(ragged))
    assert new_ragged.array.tolist() == a[:, :5].tolist()
