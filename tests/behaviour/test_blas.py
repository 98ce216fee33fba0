"""`BLAS`, against NumPy."""

import itertools
import pickle

import numpy as np
import pytest

import grkernel as cu
from grkernel import BLAS

TYPES = {"S": np.float32, "D": np.float64, "C": np.complex64, "Z": np.complex128}
each_type = pytest.mark.parametrize("letter", TYPES)


class Maker:
    """Operands of whole numbers, with not one element more than the call needs."""

    def __init__(self, letter):
        self.dtype, self.random = np.dtype(TYPES[letter]), np.random.default_rng(0)

    def values(self, length):
        real, imaginary = self.random.integers(-4, 5, (2, length))
        return (real + 1j * imaginary if self.dtype.kind == "c" else real).astype(self.dtype)

    def on_device(self, values):
        """Complex numbers are sometimes pairs of real ones, as in grCUDA."""
        return cu.array(values.view(values.real.dtype) if self.random.integers(2) else values)

    def factor(self):
        value = self.values(1)
        return self.on_device(value) if self.random.integers(2) else value.item(), value[0]

    def vector(self, length, increment):
        """The array, a copy of all of it, and a view of the elements in that copy."""
        values = self.values((length - 1) * abs(increment) + 1)
        return self.on_device(values), values, values[::increment]

    def matrix(self, op, rows, columns):
        """The same with the leading dimension, for a matrix with that shape after the op."""
        rows, columns = (columns, rows) if op else (rows, columns)
        leading, size = max(rows, 1) + int(self.random.integers(3)), self.dtype.itemsize
        values = self.values((columns - 1) * leading + rows if rows and columns else 0)
        stored = np.lib.stride_tricks.as_strided(values, (rows, columns), (size, leading * size))
        return self.on_device(values), values, [stored, stored.T, stored.T.conj()][op], leading

    def check(self, array, expected):
        np.testing.assert_array_equal(array.numpy().view(self.dtype), expected)


@each_type
def test_axpy(letter):
    make, axpy = Maker(letter), getattr(BLAS, f"cublas{letter}axpy")
    for incx, incy in itertools.product([1, 3, -1, -2], repeat=2):
        (alpha, a), (x, _, u), (y, all_y, v) = (
            make.factor(),
            *map(make.vector, (5, 5), (incx, incy)),
        )
        assert axpy(5, alpha, x, incx, y, incy) == 0
        v += a * u
        make.check(y, all_y)


@each_type
def test_gemv(letter):
    make, gemv = Maker(letter), getattr(BLAS, f"cublas{letter}gemv")
    for op, incx, incy in itertools.product(range(3), [1, 2, -3], [1, -2]):
        (alpha, a), (beta, b), (matrix, _, w, lda) = (
            make.factor(),
            make.factor(),
            make.matrix(op, 3, 5),
        )
        (x, _, u), (y, all_y, v) = make.vector(5, incx), make.vector(3, incy)
        gemv(op, *((5, 3) if op else (3, 5)), alpha, matrix, lda, x, incx, beta, y, incy)
        v[:] = a * w @ u + b * v
        make.check(y, all_y)


@each_type
def test_gemm(letter):
    make, gemm = Maker(letter), getattr(BLAS, f"cublas{letter}gemm_v2")
    sizes = [(3, 4, 5), (2, 3, 0), (0, 2, 2)]
    for op_a, op_b, (m, n, k) in itertools.product(range(3), range(3), sizes):
        (alpha, p), (beta, q) = make.factor(), make.factor()
        (a, _, u, lda), (b, _, v, ldb) = make.matrix(op_a, m, k), make.matrix(op_b, k, n)
        c, all_c, w, ldc = make.matrix(0, m, n)
        gemm(op_a, op_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc)
        w[:] = p * u @ v + q * w
        make.check(c, all_c)


def test_a_result_is_not_read_where_beta_is_0():
    a, c, y = cu.array(np.eye(2)), cu.array(np.full(4, np.nan)), cu.array(np.full(2, np.nan))
    BLAS.cublasDgemm("N", "t", 2, 2, 2, 3, a, 2, a, 2, 0, c, 2)
    BLAS.cublasDgemv("N", 2, 2, 3, a, 2, a, 3, 0, y, 1)
    assert (c.tolist(), y.tolist()) == ([3, 0, 0, 3], [3, 3])


def test_blocks_of_one_matrix_update_another_block():
    model = np.arange(25.0).reshape(5, 5)
    a = cu.array(model, order="F")
    BLAS.cublasDgemm(0, 0, 3, 3, 2, -1, a[2:, :2], 5, a[:2, 2:], 5, 1, a[2:, 2:], 5)
    model[2:, 2:] -= model[2:, :2] @ model[:2, 2:]
    np.testing.assert_array_equal(a.numpy(), model)


def test_axpy_may_add_a_vector_to_itself_or_repeat_one_element():
    y = cu.array([1.0, 2.0, 3.0])
    BLAS.cublasDaxpy(3, 2, y, 1, y, 1)
    BLAS.cublasDaxpy(n=3, alpha=1, x=cu.array([10.0]), incx=0, y=y, incy=1)
    assert y.tolist() == [13, 16, 19]


def test_a_repeated_call_takes_new_arrays_and_factors_and_is_still_checked():
    def scaled(alpha, x, y):
        BLAS.cublasSgemv("N", 2, 2, alpha, cu.array(np.eye(2), "float"), 2, x, 1, 0, y, 1)
        return y.tolist()

    for alpha in (2, 3.0, cu.array([4], "float"), cu.array([5], "float"), np.array([6], "f4"), 7):
        value = np.asarray(alpha).item()
        assert scaled(alpha, cu.array([1, value], "float"), floats(2)) == [value, value**2]
    x, gone = floats(2), floats(2)
    gone.free()
    for arguments, message in [
        ((1, x, x), "shares elements"),
        ((1, gone, x), r"\(x\).*freed"),
        ((1, x, gone), r"\(y\).*freed"),
        ((1e39, x, floats(2)), "alpha"),
        ((None, x, floats(2)), "alpha"),
        ((1, x, floats(1)), "needs 2 elements"),
        ((1, x, floats(4)[::2]), "strided view"),
        ((1, x, cu.DeviceArray("int", 2)), "float32"),
    ]:
        with pytest.raises(cu.ArgumentError, match=message):
            scaled(*arguments)


def test_a_size_that_is_read_from_an_array_is_read_at_each_call():
    n, x, y = cu.array(1), cu.array([1.0, 1.0]), cu.array([0.0, 0.0])
    for n[()] in (1, 2):
        BLAS.cublasDaxpy(n, 1, x, 1, y, 1)
    assert y.tolist() == [2, 1]


def test_numpy_arrays_are_used_in_their_own_order():
    a, c = np.asfortranarray([[1.0, 2], [3, 4]]), np.zeros((2, 2), order="F")
    BLAS.cublasDgemm(0, 1, 2, 2, 2, np.ones(1), a, 2, a, 2, 0, c, 2)
    np.testing.assert_array_equal(c, a @ a.T)


def floats(*shape):
    return cu.DeviceArray("float", *shape)


def freed():
    (array := floats(12)).free()
    return array


GEMM_MISTAKES = [
    ("opA", lambda: 3, "expected 0 or 'N'"),
    ("opB", lambda: "X", "expected 0 or 'N'"),
    ("m", lambda: -1, "0 or more"),
    ("n", lambda: 2.5, "whole number"),
    ("k", lambda: 2**31, "whole number"),
    ("alpha", lambda: 1j, "real number"),
    ("alpha", lambda: floats(0), "needs 1 element; the array has 0"),
    ("beta", lambda: cu.array([1.0]), "array of float32, got one of float64"),
    ("A", lambda: floats(7), "needs 8 elements; the array has 7"),
    ("A", lambda: [0.0] * 8, "grkernel.array"),
    ("A", lambda: floats(16)[::2], "strided view"),
    ("A", lambda: floats(8)[::-1], "strided view"),
    ("lda", lambda: 1, "at least 2"),
    ("B", freed, "freed"),
    ("B", lambda: floats(11), "needs 12 elements"),
    ("ldb", lambda: 3, "at least 4"),
    ("C", lambda: floats(5), "needs 6 elements"),
    ("C", lambda: np.frombuffer(bytes(24), np.float32), "read-only"),
    ("ldc", lambda: 0, "at least 2"),
]


@pytest.mark.parametrize(("name", "make", "message"), GEMM_MISTAKES)
def test_a_mistake_is_named_and_changes_nothing(name, make, message):
    c = cu.array([7] * 6, "float")
    arguments = {"opA": 0, "opB": 0, "m": 2, "n": 3, "k": 4, "alpha": 1, "beta": 0}
    arguments |= {"A": floats(8), "lda": 2, "B": floats(12), "ldb": 4, "C": c, "ldc": 2}
    with pytest.raises(cu.ArgumentError, match=rf"cublasSgemm: argument \d+ \({name}\).*{message}"):
        BLAS.cublasSgemm(**arguments | {name: make()})
    assert c.tolist() == [7] * 6


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, y: BLAS.cublasSaxpy(4, 1, x, -3, y, 1), "needs 10 elements"),
        (lambda x, y: BLAS.cublasSaxpy(4, 1, x, 1, y, 0), "cannot be 0"),
        (lambda x, y: BLAS.cublasSaxpy(4, 1, y[1:], 1, y, 1), "shares elements with y"),
        (lambda x, y: BLAS.cublasSaxpy(4, 1, y, -1, y, 1), "shares elements with y"),
        (lambda x, y: BLAS.cublasSaxpy(4, y[2:], x, 1, y, 1), "shares elements with y"),
        (lambda x, y: BLAS.cublasCaxpy(5, 1, x, 1, y, 1), "needs 5 complex elements"),
        (lambda x, y: BLAS.cublasCaxpy(2, 1, x[1:], 1, y, 1), "whole complex64"),
        (lambda x, y: BLAS.cublasSgemv(1, 1, 9, 1, floats(9), 1, x, 1, 0, y, 1), r"\(y\).*needs 9"),
        (lambda x, y: BLAS.cublasSgemv(0, 2, 2, 1, x, 2, x, 0, 0, y, 1), "cannot be 0"),
        (lambda x, y: BLAS.cublasSaxpy(None, 4, 1, x, 1, y, 1), "6 arguments, and no handle"),
    ],
)
def test_vectors_are_checked(call, message):
    with pytest.raises(cu.ArgumentError, match=message):
        call(floats(8), floats(8))


@pytest.fixture(scope="module")
def square():
    return cu.buildkernel("__global__ void square(float* a) { a[threadIdx.x] *= a[threadIdx.x]; }")


def test_calls_keep_their_order_with_launches_on_any_stream(square):
    x, y, first, second = cu.array([2, 3], "float"), floats(2), cu.Stream(), cu.Stream()
    square(1, 2, stream=first)(x)
    with second:
        BLAS.cublasSaxpy(2, 1, x, 1, y, 1)
    square(1, 2)(x)
    square(1, 2, stream=first)(y)
    BLAS.cublasSaxpy(2, 1, x, 1, y, 1)
    x[0] = 0
    assert y.tolist() == [32, 162]


def test_a_graph_replays_and_rebinds_calls(square):
    x, y, other, alpha = floats(2), floats(2), floats(2), floats(1)
    with cu.capture() as graph:
        y[:] = 1
        square(1, 2)(x)
        BLAS.cublasSaxpy(2, alpha, x, 1, y, 1)
        square(1, 2)(y)
        square(1, 2)(y)
    assert [node.dependencies for node in graph.nodes] == [(), (), (0, 1), (2,), (3,)]
    assert graph.nodes[2].name == "cublasSaxpy"
    for factor, expected in ((1, [16, 625]), (-1, [0, 81])):
        x[:], alpha[0] = [1, 2], factor
        graph()
        assert y.tolist() == expected
    with pytest.raises(cu.ArgumentError, match="needs 3 elements"):
        graph.rebind(n=3)
    x[:] = [1, 2]
    graph.rebind({y: other}, alpha=2, n=1)(stream=cu.Stream())
    assert (other.tolist(), y.tolist()) == ([81, 1], [0, 81])


def test_the_namespace_lists_and_sends_its_routines():
    assert len(dir(BLAS)) == 24
    assert cu.CU["BLAS"]["cublasSaxpy"] is BLAS.cublasSaxpy
    assert pickle.loads(pickle.dumps(BLAS)) is BLAS
    y = floats(1)
    pickle.loads(pickle.dumps(BLAS.cublasSaxpy))(1, 2, cu.array([3], "float"), 1, y, 1)
    assert y[0] == 6
    with pytest.raises(AttributeError, match=r"it has cublas\?axpy"):
        _ = BLAS.cublasSdot
