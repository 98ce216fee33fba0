"""The four kinds of kernel of the stand-in for CuPy."""

import io

import ml_dtypes
import numpy as np
import pytest

import grkernel as cu
from grkernel.emulation import cupy as cp

SOURCE = """
struct Span { float* data; int n; };
__constant__ float weights[2];
extern "C" {
__global__ void scale(float* x, float by, int first) { x[first + (int)threadIdx.x] *= by; }
__global__ void wide(long long* out, long long n, unsigned mask) { out[0] = n; out[1] = mask; }
__global__ void weigh(Span s) { s.data[threadIdx.x] *= weights[threadIdx.x % s.n]; }
__global__ void follow(float** rows) { rows[0][threadIdx.x] = 1; }
__global__ void racy(float* x) { x[0] = threadIdx.x; }
}
__global__ void mangled() {}
"""
TWO = np.float32(2)


def kernel(name):
    return cp.RawModule(code=SOURCE).get_function(name)


@pytest.mark.parametrize("passed", [lambda x: x, lambda x: x.data, lambda x: x.data.ptr])
def test_every_form_of_pointer_is_bounded(passed):
    x = cp.ones(4, "float32")
    kernel("scale")((1,), (4,), (passed(x), TWO, 0))
    assert x.tolist() == [2, 2, 2, 2]
    with pytest.raises(cu.KernelFault, match="parameter 'x', which has 4 elements"):
        kernel("scale")((1,), (5,), (passed(x), TWO, 0))


def test_an_address_reaches_its_whole_allocation_and_a_view_only_its_span():
    x = cp.ones(4, "float32")
    kernel("scale")((1,), (4,), (x[2:].data.ptr, TWO, -2))
    kernel("scale")((1,), (3,), (x[::2], TWO, 0))  # as it lies, like CuPy
    assert x.tolist() == [4, 4, 4, 2]
    for pointer, first in (x[2:].data.ptr, -3), (x[2:], -1), (x[:2], 2):
        with pytest.raises(cu.KernelFault):
            kernel("scale")((1,), (1,), (pointer, TWO, first))


def test_addresses_in_memory_and_in_structs():
    x = cp.zeros(4, "float32")
    rows = cp.array([x.data.ptr], "uint64")
    kernel("follow")((1,), (4,), (rows,))
    weights = cp.ndarray((2,), "float32", cp.RawModule(code=SOURCE).get_global("weights"))
    weights[...] = cp.array([3, 5])
    span = np.array((x.data.ptr, 2), np.dtype([("data", "u8"), ("n", "i4")], align=True))
    kernel("weigh")((1,), (4,), (span,))
    assert x.tolist() == [3, 5, 3, 5]
    assert kernel("weigh").const_size_bytes == 8
    with pytest.raises(cu.KernelFault):
        kernel("follow")((1,), (5,), (rows,))


@pytest.mark.parametrize(
    ("position", "value", "message"),
    [
        (0, np.ones(4, "float32"), "Unsupported type"),
        (0, np.ones(1, "float32"), "passed by value"),
        pytest.param(0, np.ones(4).ctypes.data, "not an address in device memory", id="host"),
        (0, cp.ones(4), "array of float64"),
        (0, cp.ones(4, "int64"), "array of int64"),
        (0, cp.ones(4, "int32"), "array of int32"),
        (0, cp.ones(4, bool), "array of bool"),
        (1, 2.0, r"garbage.*numpy\.float32"),
        (1, 2, "garbage"),
        (1, cp.ones(1, "float32").sum(), "address would be read as float"),
        (2, 1.0, "garbage"),
        (2, 2**32, "garbage"),
        (2, np.int16(1), "only 2 of its 4 bytes"),
    ],
)
def test_garbage_is_refused(position, value, message):
    arguments = [x := cp.ones(4, "float32"), TWO, 0]
    arguments[position] = value
    with pytest.raises(TypeError, match=message):
        kernel("scale")((1,), (1,), arguments)
    assert x[0] == 1


def test_spare_arguments_are_ignored_as_by_the_driver():
    x = cp.ones(1, "float32")
    kernel("scale")((1,), (1,), (x, TWO, 0, 99))
    assert x == 2


def test_integers_pass_by_their_low_bytes():
    out = cp.zeros(2, "int64")
    kernel("wide")((1,), (1,), (out, -(2**40), -1))
    assert out.tolist() == [-(2**40), 2**32 - 1]


def test_checks_see_races_and_unwritten_arrays():
    with cu.check("all"):
        with pytest.raises(cu.KernelFault, match="data race"):
            kernel("racy")((1,), (64,), (cp.zeros(1, "float32"),))
        x = cp.empty(4, "float32")
        x[:3] = 1
        kernel("scale")((1,), (3,), (x, TWO, 0))
        with pytest.raises(cu.KernelFault, match="uninitialised"):
            kernel("scale")((1,), (4,), (x, TWO, 0))


def test_launches_that_cupy_refuses():
    arguments, scale = (cp.ones(1, "float32"), TWO, 0), kernel("scale")
    with pytest.raises(TypeError, match="tuples"):
        scale(1, 1, arguments)
    with pytest.raises(TypeError, match="expected 3 arguments"):
        scale((1,), (1,), arguments[:2])
    with pytest.raises(cp.cuda.driver.CUDADriverError, match='extern "C"'):
        kernel("mangled")
    with pytest.raises(cp.cuda.driver.CUDADriverError, match="max_dynamic_shared_size_bytes"):
        scale((1,), (1,), arguments, shared_mem=50000)
    scale.max_dynamic_shared_size_bytes = 50000
    scale((1,), (1,), arguments, shared_mem=50000)
    assert arguments[0] == 2


@pytest.mark.parametrize("start", ["#include <stdio.h>", "float pi = M_PI;", "int x = ;"])
def test_source_that_plain_nvrtc_refuses(start):
    with pytest.raises(cp.cuda.compiler.CompileException):
        cp.RawKernel(f'{start}\nextern "C" __global__ void k() {{}}', "k").compile()


def test_templates_need_name_expressions_and_warnings_go_to_the_log():
    code = "template <class T> __global__ void one(T* x) { *x = 1; } void f() { int unused; }"
    module = cp.RawModule(code=code, name_expressions=["one<short>"])
    module.get_function("one<short>")((1,), (1,), (x := cp.zeros(1, "int16"),))
    assert x == 1
    module.compile(log := io.StringIO())
    assert "unused" in log.getvalue()
    with pytest.raises(cp.cuda.driver.CUDADriverError, match="named symbol not found"):
        module.get_function("one<int>")


def test_the_log_has_unused_variables_with_jitify_too():
    code = 'extern "C" __global__ void k() { int unused; }'
    cp.RawKernel(code, "k", jitify=True).compile(log := io.StringIO())
    assert '(1): warning #177-D: variable "unused"' in log.getvalue()


def test_a_texture_follows_its_array():
    texture, runtime = cp.cuda.texture, cp.cuda.runtime
    channels = texture.ChannelFormatDescriptor(32, 32, 0, 0, runtime.cudaChannelFormatKindFloat)
    array = texture.CUDAarray(channels, 2, 3)
    image = texture.TextureObject(
        texture.ResourceDescriptor(runtime.cudaResourceTypeArray, cuArr=array),
        texture.TextureDescriptor(filterMode=runtime.cudaFilterModeLinear),
    )
    array.copy_from(cp.arange(12, dtype="f").reshape(3, 4))
    between = cp.ElementwiseKernel("U image", "float32 y", "y = tex2D<float2>(image, 1, i + .5f).y")
    assert between(image, cp.empty(4, "f")).tolist() == [2, 6, 10, 10]
    with pytest.raises(ValueError, match=r"shape \(3, 4\)"):
        array.copy_from(np.zeros((3, 2), "f"))


def test_a_module_from_ptx(tmp_path):
    (path := tmp_path / "k.ptx").write_text(cu.buildmodule(SOURCE).scale.ptx)
    x = cp.ones(2, "float32")
    cp.RawModule(path=str(path)).get_function("scale")((1,), (1,), (x, TWO, 1))
    assert x.tolist() == [1, 2]


def test_elementwise_broadcasts_and_takes_views_and_scalars():
    f = cp.ElementwiseKernel("T x, T y, int32 n", "T z, int64 at", "z = x * y + n; at = i")
    x, y = np.arange(12.0).reshape(3, 4).T, np.array([1.0, 10, 100])[::-1]
    z, at = f(cp.arange(12.0).reshape(3, 4).T, cp.array([1.0, 10, 100])[::-1], 7)
    np.testing.assert_array_equal(z.get(), x * y + 7)
    assert at.ravel().tolist() == list(range(12))
    for wrong, error in ((x, y, 7), "Unsupported"), ((z, z.astype("f"), 7), "mismatched"):
        with pytest.raises(TypeError, match=error):
            f(*wrong)


def test_elementwise_raw_arrays_are_bounded_and_keep_their_shape():
    code = "int at[] = {int(i), 1}; y[i] = x[at] + x[i] + x.shape()[1]"
    f, x = cp.ElementwiseKernel("raw T x", "raw T y", code), np.arange(6).reshape(2, 3).T
    assert f(cp.asarray(x), size=3).tolist() == (x[:, 1] + x.ravel()[:3] + 2).tolist()
    with pytest.raises(cu.KernelFault, match="parameter 'x'"):
        f(cp.asarray(x), size=4)
    with pytest.raises(ValueError, match="Loop size is undecided"):
        f(cp.asarray(x))


def test_float16_and_cupys_atomics():
    f = cp.ElementwiseKernel(
        "T x, T s", "T y, raw float32 top", "y = x * s; y += 1; atomicMax(&top[0], float(x))"
    )
    y, top = f(x := cp.arange(5, dtype="e"), 0.5, cp.empty_like(x), cp.zeros(1, "f"))
    assert (y.tolist(), top.item()) == ([1, 1.5, 2, 2.5, 3], 4)


def test_complex_functions_agree_with_numpy():
    names = (
        "exp log log10 sqrt sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh conj abs"
    )
    forms = [f"{name}(z)" for name in names.split()]
    forms += ["z / (1.0 - z * z)", "2.0 / z", "pow(z, z)", "pow(z, 3)"]
    code = "".join(f"out[{len(forms)} * i + {at}] = {form};" for at, form in enumerate(forms))
    z = np.array([0.3 + 0.4j, -2 + 0.1j, 1.5 - 3j, -0.2 - 0.7j, complex(-4, 0), complex(4, -0.0)])
    out = cp.ElementwiseKernel("T z", "raw T out", code)(
        cp.array(z), cp.empty((6, len(forms)), "D")
    )
    expected = [eval(form, vars(np).copy(), {"z": z}) for form in forms]
    np.testing.assert_allclose(out.get().T, expected, rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize(
    ("axis", "keepdims"), [(None, False), (0, False), (-1, False), ((0, 2), False), (1, True)]
)
def test_reduction(axis, keepdims):
    norm = cp.ReductionKernel("T x, T w", "T y", "w * x * x", "a + b", "y = sqrt(a)", "0")
    x, w = np.random.default_rng(0).random((3, 300, 5)), np.arange(5.0)
    with cu.check("all"):
        y = norm(cp.asarray(x), cp.asarray(w), axis=axis, keepdims=keepdims)
    expected = np.sqrt((w * x * x).sum(axis, keepdims=keepdims))
    assert (type(y), y.shape) == (cp.ndarray, expected.shape)
    np.testing.assert_allclose(y.get(), expected)


def test_reduction_by_position_with_its_own_type():
    argmax = cp.ReductionKernel(
        "T x",
        "int64 at",
        "Best{x, _J}",
        "a.x < b.x ? b : a",
        "at = a.at",
        "Best{-1, 0}",
        reduce_type="Best",
        preamble="struct Best { T x; long long at; };",
    )
    x = np.random.default_rng(1).random((7, 40))
    assert argmax(cp.asarray(x), axis=1).tolist() == x.argmax(1).tolist()


def test_8_bit_floats_pass_as_themselves_or_as_bits():
    source = """#include <cuda_fp8.h>
    extern "C" __global__ void put(__nv_fp8_e4m3* a, __nv_fp8_e4m3 x) { *a = x; }"""
    put, e4m3 = cp.RawKernel(source, "put"), ml_dtypes.float8_e4m3fn
    for dtype, value in ((e4m3, e4m3(2.5)), (np.uint8, np.uint8(0x42))):
        put((1,), (1,), (a := cp.zeros(1, dtype), value))
        assert a.get().tobytes() == b"\x42"
    for dtype, value in (
        (e4m3, ml_dtypes.float8_e5m2(2.5)),
        (e4m3, np.float32(2.5)),
        (ml_dtypes.float8_e5m2, e4m3(1)),
        (ml_dtypes.float8_e4m3, e4m3(1)),
        (np.float32, e4m3(1)),
    ):
        with pytest.raises(TypeError, match="garbage"):
            put((1,), (1,), (cp.zeros(1, dtype), value))
