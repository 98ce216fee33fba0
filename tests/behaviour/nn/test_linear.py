import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import grkernel as cu
from tests.behaviour.nn import oracle


def check(dtype, batch, features, depth, has_bias=True):
    shapes = (*batch, depth), (features, depth), (features,) if has_bias else None
    arrays = oracle.randoms(dtype, *shapes)
    oracle.assert_close(cu.nn.linear(*arrays), oracle.linear(*arrays), dtype)


@pytest.mark.parametrize("dtype", oracle.EACH_TYPE)
@pytest.mark.parametrize("batch", [(2, 35), (), (0,)])
@pytest.mark.parametrize("depth", [100, 0])
def test_through_blas(dtype, batch, depth):
    check(dtype, batch, 130, depth)


@pytest.mark.parametrize("dtype", ["half", "bfloat16"])
def test_the_bias_is_added_before_the_sums_are_rounded(dtype):
    values = [[256, 1]] * 2, [[256, 64], [8, 1]], [-61440, -2048]
    x, w, bias = (cu.array(each, dtype) for each in values)
    assert cu.nn.linear(x, w, bias).tolist() == [[256 * 256 + 64 - 61440, 1]] * 2


@pytest.mark.parametrize("dtype", oracle.EACH_TYPE)
def test_the_kernel_over_several_tiles(no_blas, dtype):
    check(dtype, (2, 35), 130, 200)


@settings(max_examples=30, suppress_health_check=list(HealthCheck))
@given(
    batch=st.sampled_from([(), (1, 1), (0,), (2,), (3, 0, 2), (5, 13), (64,)]),
    features=st.sampled_from([0, 1, 7, 128, 129]),
    depth=st.sampled_from([0, 1, 15, 64, 67, 264, 301]),
    has_bias=st.booleans(),
)
def test_the_kernels_on_any_shape(no_blas, batch, features, depth, has_bias):
    check("half", batch, features, depth, has_bias)


@pytest.mark.parametrize("rows", [1, 5])
@pytest.mark.parametrize("by_kernel", [False, True])
def test_what_is_not_finite_stays_in_its_row_and_column(request, by_kernel, rows):
    if by_kernel:
        request.getfixturevalue("no_blas")
    x, w = oracle.randoms("half", (rows, 67), (9, 67))
    x[1:2, -1], x[3:4, 0], w[2, -1], w[4, 0], w[5, -1] = np.inf, np.nan, -np.inf, np.nan, 0
    oracle.assert_close(cu.nn.linear(x, w), oracle.linear(x, w), "half")


def test_views_need_not_be_dense_or_aligned(no_blas):
    x, w = oracle.randoms("half", (1 + 3 * 64,), (64, 10))
    x, w = x[1:].reshape(3, 64), w.T[::-2]
    oracle.assert_close(cu.nn.linear(x, w), oracle.linear(x, w), "half")


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(2, 3), (4, 2)], r"\(outputs, inputs\), got \(2, 3\) and \(4, 2\)"),
        ([(), (4, 1)], r"got \(\) and"),
        ([(2, 3), (4, 3), (3,)], r"a bias of shape \(4,\), got \(3,\)"),
        ([(2, 3), None], "expected an array for w, got None"),
    ],
)
def test_shapes_that_do_not_fit_are_refused(shapes, message):
    with pytest.raises(cu.ArgumentError, match=message):
        cu.nn.linear(*oracle.randoms("float", *shapes))


@pytest.mark.parametrize("types", [("float", "half"), ("double", "double"), ("int", "int")])
def test_other_types_are_refused(types):
    with pytest.raises(cu.ArgumentError, match=r"all float, all half or all bfloat16, got .* x"):
        cu.nn.linear(*(cu.DeviceArray(each, 2, 2) for each in types))
