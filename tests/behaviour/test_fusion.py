"""Fused functions, custom operations and eager arithmetic, on every device."""

import collections
import math
import operator
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import grkernel as cu
from tests.fusion.oracle import assert_same, sample
from tests.fusion.programs import check_program

X = sample((4, 6))
SPLIT = """
__global__ void split(const float* x, int n, float2 line, float* mapped, int* positives) {
    int i = threadIdx.x;
    if (i < n) mapped[i] = line.x * x[i] + line.y;
    if (i < n && x[i] > 0) atomicAdd(positives, 1);
}"""


@cu.fuse
def centred(x, by=1.0):
    for _ in range(3):
        x = x - x.max(0)
    return x * by


def counted(function):
    def traced(*arguments, **named):
        fused.traces += 1
        return function(*arguments, **named)

    fused = cu.fuse(traced)
    fused.traces = 0
    return fused


@pytest.mark.parametrize("seed", range(100, 104))
def test_random_program(seed):
    check_program(seed)


def test_device_arrays_are_read_by_compute_and_host_arrays_by_lazy():
    device, host = cu.array(X), X.copy()
    total = cu.lazy(device) + cu.lazy(host)
    device[...], host[...] = 1, 100
    assert_same(cu.compute(total), X + 1)
    device.free()
    with pytest.raises(cu.ArgumentError, match="freed"):
        cu.compute(total)


def test_floats_vary_without_a_new_trace_and_stay_weak():
    scaled = counted(lambda x, by: x * (1 - by / 2))
    for by in (0.5, 3.0, -1e-3):
        assert_same(scaled(X, by=by), X * (1 - by / 2), exact=True)
    assert scaled.traces == 1


@pytest.mark.parametrize(
    "factor",
    [
        lambda t: 2 if t > 1 else 3,
        lambda t: math.sqrt(t + 1),
        lambda t: np.float32(2) * t,
        lambda t: np.array([t] * 6, np.float32),
        lambda t: isinstance(t, float) + t**2,
    ],
)
def test_a_float_that_python_looks_at_is_part_of_the_key(factor):
    scaled = counted(lambda x, t: x * factor(t))
    for t in (0.5, 3.0, 0.5):
        assert_same(scaled(X, t), X * factor(t), exact=True)
    assert scaled.traces == 2


def test_arguments_and_results_may_be_nested():
    Pair = collections.namedtuple("Pair", "total size")
    nested = cu.fuse(lambda terms, options: {"a": Pair(sum(terms[1:], terms[0]), options["n"])})
    a = cu.array(X)
    for terms in ([a, a], [a, cu.array(2 * X)]):
        result = nested(terms, {"n": 3})["a"]
        assert_same(result.total, X + terms[1].numpy())
        assert result.size == 3


def test_arrays_from_outside_are_read_at_each_call():
    weights = cu.array(X, "double")

    class Layer:
        @cu.fuse
        def apply(self, x):
            return x + weights.astype("float") * 2

    layer = Layer()
    assert_same(layer.apply(X), 3 * X)
    weights[...] = 1
    assert_same(layer.apply(X), X + 2)
    assert len(layer.apply.kernels(X)) == 1


def test_replays_leave_earlier_results_alone_in_any_thread():
    inputs = [sample((4, 6), seed=seed) for seed in range(12)]
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(centred, inputs, map(float, range(12))))
    for by, (x, result) in enumerate(zip(inputs, results, strict=True)):
        assert_same(result, (x - x.max(0)) * by)


def test_fused_functions_nest_pickle_and_follow_streams():
    outer = cu.fuse(lambda x: centred(x) * 2.0)
    assert len(outer.kernels(X)) == len(centred.kernels(X))
    for _ in range(3):
        with cu.Stream():
            assert_same(centred(X), X - X.max(0))
    assert_same(pickle.loads(pickle.dumps(centred))(X), X - X.max(0))


def test_a_capture_records_all_of_it():
    x, out = cu.array(X), cu.DeviceArray("double", 4, 12)
    with cu.capture() as graph:
        out[:, ::2] = centred(x).astype("double")
        x += 1
    for seed in (1, 2):
        x[...] = values = sample((4, 6), seed=seed)
        graph()
        assert_same(out[:, ::2], (values - values.max(0)).astype(float))
        assert_same(x, values + 1)


def test_mistakes_in_a_fused_function():
    a, leaked = cu.array(X), []
    cu.fuse(lambda x: leaked.append(x) or x)(a)
    for call, words in [
        (lambda: cu.fuse(lambda x: x if x.sum() > 0 else -x)(a), "branch"),
        (lambda: cu.fuse(lambda x: None)(a), "must return"),
        (lambda: cu.fuse(lambda x: operator.iadd(a, x))(a), "cannot write"),
        (lambda: cu.fuse(lambda x, options: x)(a, set()), "hashable"),
        (lambda: cu.fuse(lambda x: cu.compute(x))(a), "no contents"),
        (lambda: cu.fuse(lambda x: x + leaked[0])(a), "no contents"),
        (lambda: cu.fuse(lambda x: x + np.cumsum(a, 0))(a), "np.cumsum is not supported"),
        (lambda: cu.fuse(lambda x: x + np.asarray(a))(a), "later calls"),
        (lambda: cu.fuse(lambda x: x * float(a[0, 0, ...]))(a), "later calls"),
        (lambda: cu.fuse(lambda x: x if a[:1, 0] else -x)(a), "later calls"),
        (lambda: cu.fuse(lambda x: (operator.isub(x, 1), x.sum())[1])(a), "is lost"),
        (lambda: cu.fuse(lambda x: (y := -x, operator.iadd(y[0], 1))[0])(a), "is lost"),
        (lambda: cu.fuse(lambda x: (y := -x, operator.iadd(y, 1))[0])(a), "is lost"),
    ]:
        with pytest.raises(cu.GrKernelError, match=words):
            call()
    assert_same(a, X)


@pytest.mark.parametrize("is_bound", [False, True])
def test_custom_op_with_two_outputs(is_bound, tmp_path):
    kernel = cu.buildkernel(SPLIT)
    if is_bound:
        kernel.save(tmp_path / "split.cubin")
        kernel = cu.bindkernel(tmp_path / "split.cubin")
    split = cu.custom_op(
        kernel,
        outputs=lambda x, line: [x, ((), "int")],
        launch=lambda kernel, x, line, *outputs: kernel(1, 32)(x, x.size, line, *outputs),
    )

    @cu.fuse
    def both(x, slope):
        mapped, positives = split(x.T, (slope, 1))
        return mapped, positives + 1

    for slope in (2.0, 3.0, 4.0):  # The count lies in a temporary, and must start from 0 each time.
        mapped, positives = both(X, slope)
        assert_same(mapped, X.T * slope + 1)
        assert positives == (X > 0).sum() + 1
    assert kernel in both.kernels(X, 1.0)
    assert_same(split(cu.array(X, order="F"), (1, 0))[0], X)
    with pytest.raises(cu.ArgumentError, match=r"split: outputs must give \(shape, dtype\)"):
        cu.custom_op(kernel, lambda x: 5, print)(X)


def test_elementwise_op():
    is_between = cu.elementwise("x, low", "T{low} < x && x < low + 3 // strictly", dtype=bool)
    is_between = pickle.loads(pickle.dumps(is_between))
    halves = cu.lazy(X).astype("half")
    assert_same(cu.compute(~is_between(halves, -1)), ~((X > -1) & (X < 2)))
    with pytest.raises(cu.CompileError, match="nonsense"):
        cu.elementwise("x", "nonsense(x)")(cu.lazy(X))
    with pytest.raises(cu.ArgumentError, match="2 arguments"):
        is_between(X)
    with pytest.raises(cu.ArgumentError, match="different names"):
        cu.elementwise("x + 1", "x")


def test_eager_arithmetic_stays_on_the_device():
    a = cu.array(X)
    assert_same(X - a * [1, 2, 3, 4, 5, 6], X - X * [1, 2, 3, 4, 5, 6])
    assert_same(np.where(a == 0, a, 7), np.where(X == 0, X, 7))
    assert_same(a @ a.T, X @ X.T)
    assert a.astype("float", copy=False) is a is not a.astype("float")
    assert_same(cu.compute(cu.lazy([[a[0, :2], a[1, :2]]])), X[None, :2, :2])
    total = np.sum(a)
    assert round(total) == X.sum()
    assert (total.shape, float(total), f"{total:.1f}") == ((), X.sum(), f"{X.sum():.1f}")
    with pytest.raises(cu.UnsupportedError, match="numpy"):
        np.spacing(a)


def test_numpys_other_functions_take_snapshots():
    a, host = cu.array(X), X.copy()
    np.testing.assert_allclose(a, X)
    assert np.allclose(a, X) is np.array_equal(a, X) is True
    np.testing.assert_array_equal(np.sort(a), np.sort(X), strict=True)
    host += a
    np.testing.assert_array_equal(host, 2 * X)
    assert not (a == None).any()  # noqa: E711


@pytest.mark.parametrize(
    "statement",
    [
        "a += a",
        "a[1:] += a[:-1]",
        "a += a.T",
        "a -= a[0]",
        "a[::2, ::-3] *= 2",
        "a @= a",
        "np.sum(a, axis=0, out=a[1])",
        "a[1:] = lazy(a[:-1]) * 2",
        "a[0, ::2] = lazy(a[1, ::2]) * 2",
        "a[...] = a.T",
    ],
)
def test_in_place_reads_all_before_it_writes(statement):
    expected = sample((40, 40))
    a = cu.array(expected)
    exec(statement, {"np": np, "a": a, "lazy": cu.lazy})
    exec(statement, {"np": np, "a": expected, "lazy": np.asarray})
    assert_same(a, expected)


def test_refused_operation_in_place_changes_nothing():
    a = cu.array([1, 2], "int8")
    for statement in ("a += 0.5", "a += 300", "a += [[1], [2]]", "a[:] = cu.lazy(a) + [1, 300]"):
        with pytest.raises(cu.ArgumentError):
            exec(statement, {"a": a, "cu": cu})
    assert a.tolist() == [1, 2]


@pytest.mark.parametrize(
    "expression",
    [
        "a.T",
        "a.transpose(1, 0, 2).mT",
        "a.reshape(6, -1)",
        "a[:, :, ::2].reshape(2, 2, 3)",
        "a[::-1].reshape(2, 2, 1, 6)",
        "a[:, 1:].reshape(-1)",
        "a.T.reshape(4, 6, order='F')",
        "a.T.ravel()",
        "a.flatten()",
        "np.moveaxis(a[:1], 0, 1).squeeze()",
    ],
)
def test_views_are_live_where_numpys_are(expression):
    expected = np.arange(24, dtype=np.int32).reshape(2, 3, 4)
    a = cu.array(expected)
    result, wanted = (eval(expression, {"np": np, "a": each}) for each in (a, expected))
    assert_same(result, wanted)
    result[...] = wanted[...] = -1
    assert_same(a, expected)
