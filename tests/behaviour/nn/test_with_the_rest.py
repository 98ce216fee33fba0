"""The layers in graphs, in fused functions, as PyTorch's operators, and under the tools."""

import pickle
from functools import partial

import numpy as np
import pytest
import torch

import grkernel as cu
from grkernel.libraries.nn import operations
from tests.behaviour.nn import oracle

CALLS = {
    "linear": ([(3, 40), (9, 40), (9,)], {}),
    "conv": ([(2, 4, 6, 7), (4, 5, 3, 3), (5,)], {"stride": 2, "transposed": True}),
    "attention": ([(2, 2, 9, 8), (2, 1, 20, 8), (2, 1, 20, 8)], {"lengths": (20, 11)}),
}
each_layer = pytest.mark.parametrize("name", CALLS)


def sides(name):
    shapes, options = CALLS[name]
    own, peer = (partial(getattr(each, name), **options) for each in (cu.nn, oracle))
    return own, peer, oracle.randoms("half", *shapes)


@each_layer
def test_a_graph_replays_it_on_new_values_and_other_arrays(name):
    own, peer, (x, *rest) = sides(name)
    with cu.capture() as graph:
        out = own(x, *rest)
    x[...] = -x.numpy()
    graph()
    oracle.assert_close(out, peer(x, *rest), "half")
    graph.rebind({x: (other := cu.array(x.numpy() + 1))})
    graph()
    oracle.assert_close(out, peer(other, *rest), "half")


def test_a_rebind_by_name_reaches_no_layer_and_no_product():
    axpy = cu.buildkernel("""__global__ void axpy(float alpha, float beta, float* x, float* out) {
        out[0] = alpha * x[0] + beta; }""")
    one, other, total = cu.ones(1, "float"), cu.full(1, 2, "float"), cu.zeros(1, "float")
    cases, square = list(map(sides, CALLS)), cu.ones((4, 4), "float")
    with cu.capture() as graph:
        results, product = [own(*arrays) for own, _, arrays in cases], square @ square
        axpy(1, 1)(1, 0, one, one)
    graph.rebind(alpha=3, beta=4, x=other, out=total)()
    assert total[0] == 10
    assert (product.numpy() == 4).all()
    for result, (_, peer, arrays) in zip(results, cases, strict=True):
        oracle.assert_close(result, peer(*arrays), "half")
    with pytest.raises(cu.ArgumentError, match=r"the names are alpha, beta, x, out$"):
        graph.rebind(terms=0)


@each_layer
def test_it_is_part_of_fused_functions_and_lazy_graphs(name):
    own, peer, (x, *rest) = sides(name)
    expected = peer(cu.array(-x.numpy()), *rest).relu()

    def layer(x):
        return np.maximum(own(-x, *rest), 0)

    fused = cu.fuse(layer)
    for _ in range(3):  # Later runs replay a part of the plan.
        oracle.assert_close(fused(x), expected, "half")
    oracle.assert_close(cu.compute(layer(cu.lazy(x))), expected, "half")


def test_a_bias_after_blas_fuses_with_the_activation():
    layer = cu.fuse(lambda *arrays: np.maximum(cu.nn.linear(*arrays), 0))
    assert len(layer.kernels(*oracle.randoms("float", *CALLS["linear"][0]))) <= 1


@pytest.mark.long
@pytest.mark.cpu_only
@each_layer
def test_it_is_an_operator_of_pytorch(name):
    from grkernel.torch import op

    _, peer, arrays = sides(name)
    layer = partial(op(getattr(cu.nn, name)), **CALLS[name][1])
    tensors = [torch.from_numpy(each.numpy()) for each in arrays]
    compiled = torch.compile(lambda *x: layer(*x) * 1, fullgraph=True, backend="eager")
    for function in (layer, compiled):
        oracle.assert_close(cu.array(function(*tensors)), peer(*arrays), "half")


@each_layer
def test_it_takes_host_arrays_and_pickles(name):
    own, peer, arrays = sides(name)
    result = pickle.loads(pickle.dumps(own))(*(each.numpy() for each in arrays))
    oracle.assert_close(result, peer(*arrays), "half")


@pytest.mark.parametrize(
    ("layer", "shapes"),
    [
        (cu.nn.attention, lambda n: [(1, 1, 100 * n, 8)] * 3),
        (cu.nn.conv, lambda n: [(1, 4, 100 * n), (4, 4, 25 * n)]),
    ],
)
def test_ten_times_the_size_takes_ten_times_the_memory(layer, shapes):
    def allocated(n):
        arrays = oracle.randoms("half", *shapes(n))
        with cu.profile() as profile:
            layer(*arrays)
        return sum(each.nbytes for each in profile.events if each.kind == "allocation")

    assert 0 < allocated(10) <= 10.5 * allocated(1)


# The layer, its shapes and options, and the most sectors that it loads for each ideal one.
KERNELS = {
    "linear": ("linear", [(70, 128), (144, 128), (144,)], {}, 1),
    "linear_row": ("linear", [(1, 512), (16, 512)], {}, 1),
    "conv": ("conv", [(1, 16, 8, 32), (64, 16, 3, 3), (64,)], {"padding": 1}, 1.3),
    "conv_direct": ("conv", [(1, 2, 8, 64), (2, 1, 3, 3)], {"padding": 1, "groups": 2}, 1.3),
    "attention": ("attention", [(1, 1, 100, 64)] * 3, {"causal": True}, 1),
}


@pytest.mark.cpu_only
@pytest.mark.parametrize("dtype", oracle.EACH_TYPE)
@pytest.mark.parametrize("kernel", KERNELS)
def test_each_kernel_suits_a_gpu(no_blas, monkeypatch, kernel, dtype):
    name, shapes, options, waste = KERNELS[kernel]
    reports, shipped = {}, operations.shipped

    class Analyzed(str):
        def __getitem__(self, instance):
            def analyze(configuration, *arguments):
                launcher = shipped(str(self))[instance](*configuration)
                reports[instance.partition("<")[0]] = cu.analyze(launcher, *arguments)

            return lambda *configuration: partial(analyze, configuration)

    monkeypatch.setattr(operations, "shipped", Analyzed)
    getattr(cu.nn, name)(*oracle.randoms(dtype, *shapes), **options)
    report = reports[kernel]
    report.assert_at_most(
        global_load_sectors=waste * report.totals["global_load_ideal_sectors"],
        global_store_sectors=report.totals["global_store_ideal_sectors"],
        shared_load_conflicts=0,
        shared_store_conflicts=0,
        local_load_requests=0,
        spill_bytes=0,
    )


def check_all(name, shapes, options, dtype="half"):
    """With every size one less, so that no tile is full and no row is aligned."""
    arrays = oracle.randoms(dtype, *([n - (n > 16) for n in shape] for shape in shapes))
    with cu.check("all"):
        result = getattr(cu.nn, name)(*arrays, **options)
    oracle.assert_close(result, getattr(oracle, name)(*arrays, **options), dtype)


@pytest.mark.long
@pytest.mark.cpu_only
@pytest.mark.parametrize("kernel", KERNELS)
def test_each_kernel_is_silent_under_all_checks(no_blas, kernel):
    check_all(*KERNELS[kernel][:3])


@pytest.mark.long
@pytest.mark.cpu_only
@pytest.mark.parametrize("dtype", ["half", "bfloat16"])
def test_the_cpus_own_convolution_is_silent_under_all_checks(dtype):
    check_all("conv", *CALLS["conv"], dtype)
