import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import grkernel as cu
from grkernel.libraries.nn import conv_shifted
from tests.behaviour.nn import oracle


def check(dtype, *shapes, **options):
    arrays = oracle.randoms(dtype, *shapes)
    oracle.assert_close(cu.nn.conv(*arrays, **options), oracle.conv(*arrays, **options), dtype)


@pytest.mark.parametrize("dtype", oracle.EACH_TYPE)
@pytest.mark.parametrize(("w", "groups"), [((70, 12, 3, 3), 1), ((12, 1, 3, 3), 12)])
def test_each_type_over_several_tiles(dtype, w, groups):
    check(dtype, (2, 12, 17, 19), w, w[:1], padding=1, groups=groups)


def any_shape(dtype, data):
    def one_of(*values):
        return data.draw(st.sampled_from(values))

    def each_axis(least, most):
        return data.draw(st.tuples(*[st.integers(least, most)] * rank))

    rank, transposed, groups = one_of(2, 1, 3), one_of(False, True), one_of(1, 2, 3)
    batch, channels, filters = one_of((2,), (1,), (), (0,)), one_of(3, 1, 8), one_of(5, 1, 2, 17)
    sizes, taps, padding = each_axis(1, 9), each_axis(1, 4), each_axis(0, 3)
    stride, dilation = each_axis(1, 4), each_axis(1, 3)
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    w = (groups * channels, filters) if transposed else (groups * filters, channels)
    if transposed:
        extra = [data.draw(st.integers(0, max(x) - 1)) for x in zip(stride, dilation, strict=True)]
        options |= {"transposed": True, "output_padding": extra}
    bias = one_of((groups * filters,), None)
    arrays = oracle.randoms(dtype, (*batch, groups * channels, *sizes), (*w, *taps), bias)
    for at in one_of((), (1,), (0,), (0, 1)):
        oracle.spoil(arrays[at], data.draw(st.integers(0, 99)))
    try:
        expected = oracle.conv(*arrays, **options)
    except RuntimeError:
        with pytest.raises(cu.ArgumentError, match="gives no output"):
            cu.nn.conv(*arrays, **options)
        return
    assume(all(expected.shape[-rank:]))  # PyTorch lets some empty outputs pass.
    oracle.assert_close(cu.nn.conv(*arrays, **options), expected, dtype)


@pytest.mark.parametrize(
    ("dtype", "examples"),
    [("half", 12), *(pytest.param(x, 100, marks=pytest.mark.long) for x in ("float", "bfloat16"))],
)
def test_any_shape(dtype, examples):
    settings(max_examples=examples)(given(st.just(dtype), st.data())(any_shape))()


def test_an_input_that_is_not_finite_reaches_only_the_outputs_that_meet_it():
    x, w = oracle.randoms("half", (1, 4, 7), (4, 5, 3))
    x[0, 1, 3], x[0, 2, 0] = float("inf"), float("nan")
    options = {"transposed": True, "stride": 2, "dilation": 3, "groups": 2}
    oracle.assert_close(cu.nn.conv(x, w, **options), oracle.conv(x, w, **options), "half")


@pytest.mark.parametrize("filters", [5, 1])
@pytest.mark.parametrize("transposed", [True, False])
def test_a_weight_that_is_not_finite_meets_padding_unless_transposed(filters, transposed):
    x, w = oracle.randoms("half", (2, 3, 7), (3, filters, 4) if transposed else (filters, 3, 4))
    w[0, 0, 0], w[-1, -1, -1], x[0, 0, 3] = np.inf, np.nan, 0
    options = {"transposed": transposed, "stride": 2, "padding": 1}
    oracle.assert_close(cu.nn.conv(x, w, **options), oracle.conv(x, w, **options), "half")


def test_many_channels_of_small_images():
    check("half", (2, 20, 3, 4), (5, 20, 3, 5), padding=(1, 2))


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("x_scale", "w_scale"), [(1, 1), (2.0**-130, 2.0**100), (2.0**100, 2.0**-130), (2.0**-65,) * 2]
)
def test_bfloat16_in_pairs_keeps_subnormals(monkeypatch, x_scale, w_scale):
    """Small integers make the sums exact. Without the processor's instruction, it is only slow."""
    monkeypatch.setattr(conv_shifted, "_has_dot_product", lambda: True)
    random = np.random.default_rng(0)
    x, w = (
        cu.array(random.integers(-2, 3, shape) * scale, "bfloat16")
        for shape, scale in [((2, 6, 9), x_scale), ((6, 3, 3), w_scale)]
    )
    w[4, 1, 0] = np.inf
    options = {"transposed": True, "groups": 2}
    (result,) = oracle.doubles(cu.nn.conv(x, w, **options))
    np.testing.assert_array_equal(result, oracle.conv(x, w, **options))


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("padding", ["same", "valid"])
def test_padding_by_name(padding):
    check("half", (1, 2, 9, 8), (5, 2, 4, 2), padding=padding, dilation=(1, 3))


@pytest.mark.parametrize(
    ("w", "options", "message"),
    [
        ((6, 4), {}, "in 1 to 3 dimensions"),
        ((6, 4, 0, 3), {}, "in 1 to 3 dimensions"),
        ((6, 3, 3, 3), {}, "x must have 3 channels"),
        ((6, 4, 3, 3), {"transposed": True}, "x must have 6 channels"),
        ((5, 2, 3, 3), {"groups": 2}, "2 groups do not divide"),
        ((6, 4, 3, 3), {"groups": 0}, "groups must be at least 1"),
        ((6, 4, 3, 3), {"stride": (1, 0)}, "stride must be at least 1"),
        ((6, 4, 3, 3), {"stride": (1, 1, 1)}, "one for each of the 2 dimensions"),
        ((6, 4, 3, 3), {"dilation": 1.5}, "dilation must be an integer"),
        ((6, 4, 3, 3), {"padding": -1}, "padding must be at least 0"),
        ((6, 4, 3, 3), {"padding": 2**31}, "at most"),
        ((6, 4, 3, 3), {"padding": "same", "stride": 2}, "'same' if the stride is 1"),
        ((6, 4, 3, 3), {"output_padding": 1, "stride": 2}, "for the transposed form"),
        ((4, 6, 3, 3), {"output_padding": 1, "transposed": True}, "less than the stride"),
        ((4, 4, 3, 3), {"transposed": "False"}, "transposed must be True or False"),
        ((6, 4, 3, 6), {}, "size 5 gives no output, with taps that span 6"),
    ],
)
def test_bad_arguments_are_refused(w, options, message):
    with pytest.raises(cu.ArgumentError, match=message):
        cu.nn.conv(*oracle.randoms("float", (1, 4, 5, 5), w), **options)
