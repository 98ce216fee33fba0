"""8-bit floats as arrays, arguments and tensors. ml_dtypes is the oracle."""

import ctypes
import pickle

import ml_dtypes
import numpy as np
import pytest

import grkernel as cu
from tests.architectures import can_run

E4M3, E5M2 = np.dtype(ml_dtypes.float8_e4m3fn), np.dtype(ml_dtypes.float8_e5m2)
FORMATS = {E4M3: "e4m3", E5M2: "e5m2"}
LOOK_ALIKES = ["e4m3", "e4m3fnuz", "e4m3b11fnuz", "e5m2fnuz", "e3m4", "e8m0fnu"]
LOOK_ALIKES = [f"float8_{name}" for name in LOOK_ALIKES] + ["float6_e3m2fn", "float4_e2m1fn"]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
e5m2_is_long = pytest.mark.parametrize(
    "dtype", [E4M3, pytest.param(E5M2, marks=pytest.mark.long)], ids=str
)


@pytest.fixture(params=FORMATS, ids=FORMATS.values())
def dtype(request):
    return request.param


@pytest.fixture(scope="module")
def module():
    return cu.buildmodule("""#include <cuda_fp8.h>
    struct Tile { __nv_fp8_e4m3 values[2]; __nv_fp8x2_e5m2 pair; float scale; };
    __device__ __nv_fp8_e5m2 table[2];
    __global__ void fill(__nv_fp8_e4m3* a, __nv_fp8_e4m3 x) { a[threadIdx.x] = x; }
    __global__ void wide(__nv_fp8x4_e5m2* a, __nv_fp8x4_e5m2 x) { a[threadIdx.x] = x; }
    __global__ void tiles(const Tile* all, Tile one, float* out) {
      __nv_fp8_e4m3 second = all->values[1];
      __nv_fp8x2_e5m2 pair = one.pair;
      out[0] = float(second) * all->scale + float2(pair).y + float(table[1]);
    }
    template <class T> __global__ void first(const T* a, float* out) { *out = float(*a); }""")


def every(dtype):
    size = np.dtype(dtype).itemsize
    return np.arange(256**size).astype(f"u{size}").view(dtype)


def around_every_tie(dtype, wide):
    """Rounding is monotonic, so these and the values of a half pin down all the rest."""
    values = np.unique(np.nan_to_num(every(dtype).astype(wide), posinf=0, neginf=0))
    beyond = 2 * values[-1] - values[-2]
    values = np.concatenate([[-beyond], values, [beyond]])
    ties = (values[1:] + values[:-1]) / 2
    extremes = np.array([np.finfo(wide).max, np.finfo(wide).smallest_subnormal])
    nearby = [np.nextafter(ties, wide(way)) for way in (np.inf, -np.inf)]
    return np.concatenate([ties, *nearby, extremes, -extremes, every(np.float16)], dtype=wide)


def rounded_once(values, dtype):
    """Older ml_dtypes take a double through a float, which may make a tie of it."""
    singles = values.astype(np.float32)
    is_moved = (singles != values) & (singles.view(np.uint32) % 2 == 0)
    back = np.nextafter(singles, np.where(values > singles, np.inf, -np.inf).astype(np.float32))
    return np.where(is_moved, back, singles).astype(dtype)


def assert_same(got, want):
    """NaNs may differ, but zeros may not."""
    got, want = np.asarray(got), np.asarray(want)
    assert got.dtype == want.dtype
    got, want = got.astype(float), want.astype(float)
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(want[want == 0]))


def test_every_conversion_of_an_array(dtype):
    others = [np.float16, ml_dtypes.bfloat16, np.int16, np.uint8, *(set(FORMATS) - {dtype})]
    sources = [*map(every, others), np.array([0, -3, 463, 2**24 + 1, 2**62]), np.eye(2) > 0]
    sources.append(around_every_tie(dtype, np.float32))
    doubles, own = around_every_tie(dtype, np.float64), every(dtype)
    small = own[abs(own.astype(float)) < 128]
    pairs = [(each, dtype) for each in sources] + [(small, np.int8), (small, np.int64)]
    pairs += [(own, to) for to in (*others[:2], others[-1], np.float32, np.float64, bool)]
    results = cu.compute(*[cu.lazy(x).astype(to) for x, to in [(doubles, dtype), *pairs]])
    assert_same(results[0], rounded_once(doubles, dtype))
    for (x, to), result in zip(pairs, results[1:], strict=True):
        assert_same(result, x.astype(to))
    assert_same(cu.array(sources[-1]).astype(dtype), sources[-1].astype(dtype))


def test_wide_numbers_are_rounded_to_bfloat16_once():
    """Each is just above a tie, which a float would make of it."""
    powers = {np.float64: 40, np.int32: 30, np.uint32: 31, np.int64: 62, np.uint64: 63}
    sources = [np.array([2**n + 2 ** (n - 8) + 1], wide) for wide, n in powers.items()]
    results = cu.compute(*[cu.lazy(x).astype(ml_dtypes.bfloat16) for x in sources])
    assert [each[0] for each in results] == [2**n + 2 ** (n - 7) for n in powers.values()]


@pytest.mark.parametrize("architecture", [80, 89, pytest.param(90, marks=pytest.mark.long)])
def test_every_conversion_of_cuda_s_header(architecture):
    with cu.device(cu.device() if can_run(architecture) else cu.getdevices()[-1]):
        if not can_run(architecture):
            pytest.skip(f"no GPU runs sm_{architecture}")
        source = """#include <cuda_fp8.h>
        template <class T, class T2, class T4> __global__ void convert(
            const float4* x, const double* y, int n, T4* fours, T2* twos, T* ones, T* open,
            const T2* codes, float2* decoded, __nv_fp8_interpretation_t format) {
          int i = blockIdx.x * blockDim.x + threadIdx.x;
          if (i >= n) return;
          if (i < n / 4) fours[i] = T4(x[i]);
          __half2 halves(__ushort_as_half(2 * i), __ushort_as_half(2 * i + 1));
          if (i < 1 << 15) twos[i] = T2(halves);
          ones[i] = T(y[i]);
          open[i].__x = __nv_cvt_float_to_fp8(((const float*)x)[i], __NV_NOSAT, format);
          if (i < 128) decoded[i] = float2(codes[i]);
        }"""
        module = cu.buildmodule(source, options=f"-arch=sm_{architecture}")
        for number, (dtype, name) in enumerate(FORMATS.items()):
            x, y = (around_every_tie(dtype, wide) for wide in (np.float32, np.float64))
            n, largest = x.size // 4 * 4, float(ml_dtypes.finfo(dtype).max)
            x, y, decoded = x[:n], y[:n], np.zeros(256, np.float32)
            fours, twos, ones, unlimited = (np.zeros(size, dtype) for size in (n, 2**16, n, n))
            types = ", ".join(f"__nv_fp8{count}_{name}" for count in ("", "x2", "x4"))
            outputs = fours, twos, ones, unlimited
            module[f"convert<{types}>"].over(n)(x, y, n, *outputs, every(dtype), decoded, number)
            for got, values in ((fours, x), (twos, every(np.float16)), (ones, y)):
                assert_same(got, rounded_once(values.astype(float).clip(-largest, largest), dtype))
            assert_same(unlimited, x.astype(dtype))
            assert_same(decoded, every(dtype).astype(np.float32))


def test_arithmetic_on_every_pair(dtype):
    def results(a, b):
        return [
            a + b,
            a - b,
            a * b,
            a / b,
            a < b,
            a == b,
            np.maximum(abs(a), abs(b)),
            -a,
            a * 3 + 1,
        ]

    a, b = every(dtype)[:, None], every(dtype)
    for got, want in zip(cu.compute(*results(cu.lazy(a), b)), results(a, b), strict=True):
        assert_same(got, want)


@e5m2_is_long
def test_the_array_library(dtype):
    x = np.array([[3, -0.5, 448, 16], [-448, 1.5, 448, -2]], dtype)
    a, wide = cu.array(x), x.astype(np.float32)
    assert_same(a.sum(0), wide.sum(0).astype(dtype))
    assert_same(a.max(1, where=a < 0, initial=-4), np.array([-0.5, -2], dtype))
    assert_same(np.sort(a), np.sort(wide).astype(dtype))
    assert_same(np.cumsum(a, 0), np.cumsum(x, 0))

    def widening(x):
        return x[:, :2] @ x[:, 1], np.dot(x[0], x[0]), np.clip(x, 0, np.inf), np.linalg.norm(x[0])

    for got, want in zip(cu.compute(*widening(cu.lazy(x))), widening(x), strict=True):
        assert_same(got, want)
    for each in (a, x):
        np.add.at(each, (np.array([0, 0, 1]), np.array([1, 1, 2])), x[0, [0, 3, 2]])
    assert_same(a, x)
    with pytest.raises(cu.GrKernelError, match=f"nan_to_num of {dtype}"):
        np.nan_to_num(cu.lazy(a))


def test_values_from_the_host_round_but_do_not_overflow(dtype):
    values = around_every_tie(dtype, np.float32)
    stored = values.astype(dtype).astype(np.float32)
    fits = np.isfinite(stored) | np.isnan(values) | (stored == values)
    a = cu.array(values[fits], dtype)
    assert_same(a, values[fits].astype(dtype))
    assert a[3] == stored[fits][3]
    least = abs(values[~fits]).min()
    for value in [least, -float(least), 10**6, *[np.inf] * (dtype == E4M3)]:
        for store in (0, value), (slice(2), np.array([1, value], np.float32)):
            with pytest.raises(cu.ArgumentError, match=f"magnitude below .* \\({dtype}\\)"):
                a.__setitem__(*store)


@pytest.mark.parametrize("name", ["float8_e5m2", "fp8_e5m2", "__nv_fp8_e5m2", E5M2.type])
def test_names_printing_and_pickles(name):
    a = cu.DeviceArray(name, 256)
    a[:] = every(E5M2)
    copy = pickle.loads(pickle.dumps(a))
    assert (copy.dtype, copy.numpy().tobytes()) == (E5M2, bytes(range(256)))
    assert str(a[60:63]) == str(every(E5M2)[60:63])


def test_signatures_and_arguments(module):
    assert str(module.fill.signature) == "fill(a: inout pointer float8_e4m3fn, x: float8_e4m3fn)"
    assert str(module.wide.signature) == "wide(a: inout pointer fp8x4_e5m2, x: fp8x4_e5m2)"
    a, b, out = cu.zeros(2, E4M3), cu.zeros(2, "__nv_fp8x4_e5m2"), np.zeros(1, np.float32)
    module.fill(1, 2)(a, 0.3)
    module.wide(1, 2)(b, (1, -2, 0.3, np.inf))
    assert (a[1], b[1]) == (0.3125, (1, -2, 0.3125, np.inf))
    module.first(1, 1)(a, out)
    assert out[0] == 0.3125
    for array, value in ((a, 465), (a, np.inf), (cu.zeros(2, E5M2), 1), (np.zeros(2, "f2"), 1)):
        with pytest.raises(cu.ArgumentError, match="float8_e4m3fn"):
            module.fill(1, 2)(array, value)


def test_a_pointer_to_their_storage_takes_them(dtype):
    kernel = cu.buildkernel("""#include <cuda_fp8.h>
    __global__ void negate(__nv_fp8_storage_t* a) { a[threadIdx.x] ^= 0x80; }""")
    for a in (cu.array([1.5, -3], dtype), np.array([1.5, -3], dtype)):
        kernel(1, 2)(a)
        assert a.tolist() == [-1.5, 3]


@pytest.mark.gpu_only
def test_the_array_interface_names_a_type_that_numpy_can_read(dtype):
    interface = cu.zeros(4, dtype).__cuda_array_interface__
    assert np.dtype(interface["typestr"]) == np.dtype(interface["descr"])[0] == "V1"


def test_fields_and_variables(module):
    tiles, out = np.zeros(1, module.dtype("Tile")), np.zeros(1, np.float32)
    tiles["values"], tiles["scale"] = [1, 2.5], 2
    module.symbol("table", E5M2)[1] = 96
    module.tiles(1, 1)(tiles, {"values": [0, 0], "pair": (1, 0.25), "scale": 1}, out)
    assert out[0] == 5 + 0.25 + 96
    swapped = tiles.view([("values", E5M2, 2), ("pair", E5M2, 2), ("scale", "f4")])
    with pytest.raises(cu.ArgumentError, match="'values' is float8_e4m3fn"):
        module.tiles(1, 1)(swapped, tiles[0], out)


@pytest.mark.cpu_only
def test_the_debugger_shows_their_values(module):
    tiles = np.zeros(1, module.dtype("Tile"))
    tiles["values"], tiles["pair"] = [1, 2.5], (3, -4)
    steps = cu.debug(module.tiles(1, 1), tiles, tiles[0], np.zeros(1, np.float32))
    assert (steps[-1].variables["second"], steps[-1].variables["pair"]) == (2.5, {"x": 3, "y": -4})


def test_bits_still_pass_as_they_did_when_these_were_structs(module):
    class Code(ctypes.Structure):
        _fields_ = (("x", ctypes.c_uint8),)

    source = (
        "#include <cuda_fp8.h>\n__global__ void f(__nv_fp8_e4m3* a, __nv_fp8_e4m3 x) { *a = x; }"
    )
    old = cu.buildkernel(
        source, "f(a: inout pointer struct __nv_fp8_e4m3, x: struct __nv_fp8_e4m3)"
    )
    records, out = np.array([(0x42,)], [("x", "u1")]), np.zeros(1, np.float32)
    for array, value in ((np.zeros(1, np.uint8), records[0]), (np.zeros_like(records), Code(0x42))):
        old(1, 1)(array, value)
        assert array.tobytes() == b"\x42"
    tiles = np.array([([0, 0x42], 0, 2)], [("values", "u1", 2), ("pair", "u2"), ("scale", "f4")])
    module.symbol("table", np.uint8)[1] = 0
    module.tiles(1, 1)(tiles, tiles[0], out)
    assert out[0] == 5


@pytest.mark.parametrize("name", [name for name in LOOK_ALIKES if hasattr(ml_dtypes, name)])
def test_look_alikes_are_refused(module, name):
    values = np.ones(4, getattr(ml_dtypes, name))
    for attempt in (
        lambda: cu.array(values),
        lambda: cu.DeviceArray(name, 4),
        lambda: cu.zeros(4, E4M3).astype(values.dtype),
        lambda: cu.array(values.view([("x", values.dtype)])),
        lambda: module.fill(1, 1)(values, 1),
        lambda: module.wide(1, 1)(values, (1, 1, 1, 1)),
    ):
        with pytest.raises(cu.ArgumentError, match=name):
            attempt()


def test_a_host_function_cannot_take_one_by_value():
    with pytest.raises(cu.UnsupportedError, match="cannot take or return float8_e5m2"):
        cu.bind("libm.so.6", "cosf(x: float8_e5m2): float")(1)


@pytest.mark.cpu_only
@e5m2_is_long
def test_tensors(module, dtype):
    import torch

    tensor = torch.arange(256).to(torch.uint8).view(getattr(torch, dtype.name))
    a = cu.from_dlpack(tensor)
    assert_same(a, every(dtype))
    back = torch.from_dlpack(a)
    assert (back.dtype, back.data_ptr()) == (tensor.dtype, tensor.data_ptr())
    kernel = cu.buildkernel(f"""__global__ void scale(at::F{dtype.name[1:]}* x) {{
      x[threadIdx.x] = x[threadIdx.x] * 1.75f; }}""")
    expected = (tensor.float() * 1.75).to(tensor.dtype)
    kernel(1, 256)(tensor)
    assert_same(tensor.float().numpy(), expected.float().numpy())
    limits = cu.buildkernel(f"""__global__ void limits(float* out) {{
      using L = std::numeric_limits<c10::F{dtype.name[1:]}>;
      out[0] = L::lowest(), out[1] = L::max(), out[2] = L::min(), out[3] = L::epsilon(); }}""")
    limits(1, 1)(out := np.zeros(4, np.float32))
    known = torch.finfo(tensor.dtype)
    assert out.tolist() == [known.min, known.max, known.tiny, known.eps]
    for other in (torch.float8_e4m3fnuz, torch.float8_e5m2fnuz, torch.float8_e8m0fnu):
        with pytest.raises(cu.ArgumentError, match="not supported"):
            kernel(1, 256)(tensor.view(other))


@pytest.mark.parametrize("name", ["fp8", "E4M3", "e5m2"])
def test_a_guessed_name_gets_the_real_ones(name):
    with pytest.raises(cu.ArgumentError, match="'float8_e4m3fn' and 'float8_e5m2'"):
        cu.zeros(1, name)
