"""Fused functions, custom operations and eager arithmetic, on every device."""

import collections
import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import grkernel as cu
from tests.fusion.oracle import assert_same, sample
from tests.fusion.programs import check_function, check_program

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


@pytest.mark.parametrize("seed", range(100, 104))
@pytest.mark.simulated_once
def test_random_program(seed):
    check_program(seed)


@pytest.mark.parametrize("seed", range(100, 103))
@pytest.mark.simulated_once
def test_random_function_with_state(seed):
    check_function(seed)


def test_device_arrays_are_read_by_compute_and_host_arrays_by_lazy():
    device, host = cu.array(X), X.copy()
    total = cu.lazy(device) + cu.lazy(host)
    device[...], host[...] = 1, 100
    assert_same(cu.compute(total), X + 1)
    device.free()
    with pytest.raises(cu.ArgumentError, match="freed"):
        cu.compute(total)


def test_python_numbers_stay_weak():
    scaled = cu.fuse(lambda x, by: x * (1 - by / 2))
    for by in (0.5, 3.0, -1e-3):
        assert_same(scaled(X, by=by), X * (1 - by / 2), exact=True)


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
def test_python_may_look_at_a_float(factor):
    scaled = cu.fuse(lambda x, t: x * factor(t))
    for t in (0.5, 3.0, 0.5):
        assert_same(scaled(X, t), X * factor(t), exact=True)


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
    assert cu.compute(split(cu.lazy(X[:0]) * 2, (1, 0))[1]) == 0  # from an empty temporary
    with pytest.raises(cu.ArgumentError, match=r"split: outputs must give \(shape, dtype\)"):
        cu.custom_op(kernel, lambda x: 5, print)(X)


def test_elementwise_op():
    is_between = cu.elementwise("x, low", "T{low} < x && x < low + 3 /* strictly */", dtype=bool)
    is_between = pickle.loads(pickle.dumps(is_between))
    halves = cu.lazy(X).astype("half")
    assert_same(cu.compute(~is_between(halves, -1)), ~((X > -1) & (X < 2)))
    with pytest.raises(cu.CompileError, match="nonsense"):
        cu.elementwise("x", "nonsense(x)")(cu.lazy(X))
    with pytest.raises(cu.ArgumentError, match="2 arguments"):
        is_between(X)
    with pytest.raises(cu.ArgumentError, match="different names"):
        cu.elementwise("x + 1", "x")


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("x // 2", "comment"),
        ("x * 2 /* doubled", "not closed"),
        ("x # doubled", "preprocessor"),
        ("0 < x < 1", "chain"),
        ("fabs(x == y != 1)", "chain"),
        ("x, y", "comma"),
        ("(x, y) * 2", "comma"),
        ("x; y", "ignored"),
        ("x = y ? 1 : 0", "assigns"),
        ("--x", "subtract"),
        ("x + 010", "octal"),
        ("pow(x, 1/2)", "whole number"),
        ("int(x) & 1 == 0", "parentheses"),
        ("not x > y", "parentheses"),
        ("x; } int f() { return 1", "closes nothing"),
    ],
)
def test_an_expression_that_cpp_would_misread_is_refused(expression, words):
    with pytest.raises(cu.ArgumentError, match=words):
        cu.elementwise("x, y", expression)


def test_cpp_that_only_looks_like_a_mistake_is_taken():
    terms = {
        "static_cast<int>(x) > 0": X > 0,
        "x > 0 & x < 3": (X > 0) & (X < 3),
        "x < 0 ? x > -2 : x == 1": np.where(X < 0, X > -2, X == 1),
        "x * 1 / 2 + 1e+0 / 4": X / 2 + 0.25,
        "fmax(x, 0.0f) + '/'": np.maximum(X, 0) + ord("/"),
        "[](T v) { T n = 0; for (int i = 0; i < 2; ++i) n += v; return n; }(x)": 2 * X,
    }
    total = cu.elementwise("x", " + ".join(f"({each})" for each in terms) + ";")
    assert_same(total(X), sum(each.astype(X.dtype) for each in terms.values()))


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


def test_numpys_other_functions_take_snapshots():
    a, host = cu.array(X), X.copy()
    np.testing.assert_allclose(a, X)
    assert np.allclose(a, X) is np.array_equal(a, X) is True
    np.testing.assert_array_equal(np.unique(a), np.unique(X), strict=True)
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
        "a.real",
        "a.conj()",
        "np.astype(a, a.dtype, copy=False)",
        "np.broadcast_arrays(a[0], a[1])[1]",
        "np.diff(a, 0)",
        "np.atleast_3d(a[1, ::-1])",
        "np.rot90(a[:, 1:])",
        "np.einsum('iij->ij', a[:, :2])",
        "np.dsplit(a, 2)[1]",
        "np.ravel(a.T, 'K')",
    ],
)
def test_views_are_live_where_numpys_are(expression):
    expected = np.arange(24, dtype=np.int32).reshape(2, 3, 4)
    a = cu.array(expected)
    result, wanted = (eval(expression, {"np": np, "a": each}) for each in (a, expected))
    assert_same(result, wanted)
    result[...] = wanted[...] = -1
    assert_same(a, expected)


@pytest.mark.parametrize("wrap", [lambda function: function, cu.fuse], ids=["eager", "fused"])
def test_the_parts_of_complex_numbers_are_live(wrap):
    def edit(z):
        z.imag[0] = 9
        z.real *= 2
        z[1:].imag = z[1:].real
        w = z * 1j
        np.real(w)[...] = 0
        return w, w.imag

    expected = sample((3, 4), "complex64")
    z = cu.array(expected)
    for pair in zip(wrap(edit)(z), edit(expected), strict=True):
        assert_same(*pair)
    assert_same(z, expected)


@pytest.mark.parametrize(
    "expression",
    [
        "a.diagonal(1)",
        "np.diag(a)",
        "np.broadcast_to(a[1], (2, 6))",
        "np.lib.stride_tricks.sliding_window_view(a, 2, 0)",
        "a.imag",
    ],
)
def test_views_are_read_only_where_numpys_are(expression):
    expected, a = X.copy(), cu.array(X)
    view, wanted = (eval(expression, {"np": np, "a": each}) for each in (a, expected))
    for store in ("v[...] = 0", "v += 1", "v[0:1].T[...] = 0", "np.copyto(v, 0)"):
        with pytest.raises(ValueError, match="read-only"):
            exec(store, {"np": np, "v": view})
    a += 1
    expected += 1
    assert_same(view, wanted)


@pytest.mark.parametrize(
    "statement",
    [
        "r = np.where(a > 0)",
        "r = np.zeros_like(p)",
        "r = np.concatenate([p, p[::-1]])",
        "r = np.where([True, False], p, p[::-1])",
        "r = np.repeat(a, [1, 0, 2, 1], axis=0)",
        "r = np.pad(a, 1, 'mean')",
        "r = np.add.accumulate(a)",
        "r = np.frexp(a)",
        "r = np.sin(a * 1j)",
        "r = np.linalg.norm(a, 2)",
        "r = np.shares_memory(a[1:], a[:2])",
        "np.add(a, 1, out=a, where=a > 0)",
        "np.add.at(a, ([0, 0], [1, 1]), 5)",
        "np.cumsum(a[0], out=a[1])",
        "np.fill_diagonal(a, 7)",
        "np.copyto(a[1:], a[:-1])",
        "np.nan_to_num(a[0] / 0, copy=False)",
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_numpy_does_what_the_device_cannot(statement):
    records = np.array([(1, 2.5), (3, 4.5)], [("n", "i4"), ("mass", "f8")])
    expected = {"np": np, "a": X.copy(), "p": records, "r": 0}
    actual = expected | {"a": cu.array(X), "p": cu.array(records)}
    for names in (expected, actual):
        exec(statement, names)
    for name in "ar":
        np.testing.assert_array_equal(
            np.asarray(actual[name]), np.asarray(expected[name]), strict=True
        )


@pytest.mark.parametrize(
    "statement",
    [
        "np.add(a[:-2], a[2:], out=b[1:-1])",
        "b[...] = a[::-1] * 2",
        "b[::2] = a[:8]",
        "b[1:] = a[:-1]",
        "np.subtract(a, a.max(), out=b)",
        "np.matmul(a.reshape(4, 4), a.reshape(4, 4), out=b.reshape(4, 4))",
        "np.add(a, 1, out=b)",
        "fuse(lambda: (np.add(a, 1, out=b), np.add(a, 2, out=c)))()",
        "b[...] = fuse(lambda: a[::-1] + 1)()",
    ],
)
def test_a_rebind_that_makes_operands_alias_is_right_or_refused(statement):
    models = {name: sample(16, seed=at) for at, name in enumerate("abc")}
    arrays = {name: cu.array(each) for name, each in models.items()}
    with cu.capture() as inner:
        exec(statement, {"np": np, "fuse": cu.fuse, **arrays})
    with cu.capture() as graph:
        arrays["c"][:1] = arrays["c"][1:2]
        inner()
    try:
        graph.rebind({arrays["b"]: arrays["a"]})
        names = models | {"b": models["a"]}
    except cu.ArgumentError:
        assert statement != "np.add(a, 1, out=b)"
        names = models.copy()
    graph()
    exec("c[:1] = c[1:2];" + statement, {"np": np, "fuse": lambda function: function, **names})
    for name, model in models.items():
        assert_same(arrays[name], model, name)


def test_a_fused_function_updates_another_librarys_array_in_a_dict():
    class Tensor:
        def __dlpack__(self, **options):
            return a.__dlpack__(**options)

        def __dlpack_device__(self):
            return a.__dlpack_device__()

    @cu.fuse
    def step(state):
        state["w"] += 1
        return state["w"] * 2

    a, state = cu.array(X), {"w": (tensor := Tensor())}
    assert_same(step(state), 2 * X + 2)
    assert_same(a, X + 1)
    assert state["w"] is tensor


@pytest.mark.gpu_only
@pytest.mark.parametrize(
    "use",
    [
        lambda a, b: a.__setitem__(slice(1, None), a[:-1]),
        lambda a, b: a[1:].copyFrom(a[:-1]),
        lambda a, b: b.__setitem__(..., a),
        lambda a, b: b.copyFrom(a.copy()),
        lambda a, b: a.pointer,
        lambda a, b: b.copyFrom(np.from_dlpack(a)),
    ],
)
def test_what_follows_deferred_work_that_moves_an_array_finds_it_moved(use):
    def body(a, b):
        a += 1
        use(a, b)

    outcomes = []
    for function in (body, cu.fuse(body)):
        a, b = cu.array([1, 2, 3, 4], "int"), cu.DeviceArray("int", 4)
        with cu.device("cpu"):
            function(a, b)
        outcomes.append((a.tolist(), b.tolist(), a.device))
    assert outcomes[0] == outcomes[1]
