import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import grkernel as cu
from tests.behaviour.nn import oracle


def check(dtype, q, k, v, **options):
    result = cu.nn.attention(q, k, v, **options)
    oracle.assert_close(result, oracle.attention(q, k, v, **options), dtype)


def paged(arrays, lengths, page_size):
    """Caches with their pages in any order, and NaN or -1 wherever there is no token."""
    batch, heads, tokens, _ = arrays[0].shape
    count = -(-tokens // page_size)
    pages = np.random.default_rng(1).permutation(batch * count).reshape(batch, count)
    pages[np.arange(count) * page_size >= np.array(lengths)[:, None]] = -1
    caches = []
    for each in (array.numpy() for array in arrays):
        cache = np.full((batch * count, heads, page_size, each.shape[3]), np.nan, each.dtype)
        for at, length in enumerate(lengths):
            page, slot = np.divmod(np.arange(length), page_size)
            cache[pages[at, page], :, slot] = each[at, :, :length].swapaxes(0, 1)
        caches.append(cu.array(cache))
    return *caches, cu.array(pages, "int")


@pytest.mark.parametrize("dtype", oracle.EACH_TYPE)
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("keys", [50, 150])
def test_it_is_pytorchs(dtype, causal, keys):
    arrays = oracle.randoms(dtype, (2, 4, 70, 40), (2, 2, keys, 40), (2, 2, keys, 24))
    expected = oracle.F.scaled_dot_product_attention(
        *oracle.doubles(*arrays), is_causal=causal, enable_gqa=True
    )
    oracle.assert_close(cu.nn.attention(*arrays, causal), expected, dtype)


@pytest.mark.long
@pytest.mark.parametrize("dtype", ["float", "half"])
def test_heads_wider_than_a_tile(dtype):
    check(dtype, *oracle.randoms(dtype, (1, 2, 9, 136), (1, 1, 70, 136), (1, 1, 70, 130)))


@settings(max_examples=40)
@given(data=st.data())
def test_any_shape_and_mask(data):
    def one_of(*values):
        return data.draw(st.sampled_from(values))

    def counts(most):
        return data.draw(st.none() | st.lists(st.integers(0, most), min_size=batch, max_size=batch))

    batch, heads, sharing = one_of(2, 1, 3, 0), one_of(1, 2), one_of(1, 3)
    tokens, keys = one_of(70, 1, 5, 64, 131, 0), one_of(150, 1, 64, 65, 0)
    size, value_size = one_of(16, 1, 7, 64), one_of(8, 1, 33, 64, 0)
    shapes = (heads * sharing, tokens, size), (heads, keys, size), (heads, keys, value_size)
    q, k, v = oracle.randoms("half", *((batch, *shape) for shape in shapes))
    options = {"causal": one_of(True, False), "scale": one_of(None, 0, -0.3)}
    options |= {"window": one_of(None, 1, 20, 70, 2**40)}
    options |= {"lengths": counts(keys), "query_lengths": counts(tokens)}
    expected = oracle.attention(q, k, v, **options)
    oracle.assert_close(cu.nn.attention(q, k, v, **options), expected, "half")
    if options["lengths"]:
        k, v, pages = paged([k, v], options["lengths"], one_of(16, 1, 100))
        oracle.assert_close(cu.nn.attention(q, k, v, pages=pages, **options), expected, "half")


def test_decoding_a_token_at_a_time_gives_the_rows_of_the_whole():
    q, k, v = oracle.randoms("half", (1, 4, 40, 16), *[(1, 2, 40, 16)] * 2)
    whole = oracle.attention(q, k, v, causal=True, window=20)
    for at in (0, 19, 20, 39):
        step = cu.nn.attention(q[:, :, at, None], k, v, causal=True, window=20, lengths=[at + 1])
        oracle.assert_close(step, whole[:, :, at, None], "half")


def test_many_keys_of_little_weight_still_count():
    q, k, v = cu.ones((1, 1, 1, 1), "half"), *(cu.zeros((1, 1, 4000, 1), "half") for _ in "kv")
    k[0, 0, 1:], v[0, 0, 1:] = -17.5, 1000
    check("half", q, k, v)


@pytest.mark.parametrize("scale", [100, -3e38])
def test_large_scores_do_not_overflow(scale):
    check("half", *oracle.randoms("half", *[(1, 1, 150, 16)] * 3), scale=scale, causal=True)


@pytest.mark.parametrize("dtype", oracle.EACH_TYPE)
@pytest.mark.parametrize(("name", "bad"), [("k", np.nan), ("v", np.nan), ("v", -np.inf)])
@pytest.mark.parametrize(
    ("options", "seeing"),
    [
        ({"causal": True}, np.s_[70:]),
        ({"window": 9}, np.s_[62:79]),
        ({"causal": True, "window": 20, "lengths": [95], "query_lengths": [80]}, np.s_[55:75]),
        ({"lengths": [70]}, np.s_[:0]),
    ],
)
def test_what_is_not_finite_reaches_only_the_queries_that_see_it(dtype, name, bad, options, seeing):
    q, k, v = oracle.randoms(dtype, (1, 2, 100, 8), *[(1, 1, 100, 8)] * 2)
    expected = oracle.attention(q, k, v, **options)
    {"k": k, "v": v}[name][0, 0, 70, 3] = bad
    expected[0, :, seeing, 3 if name == "v" else slice(None)] = bad
    oracle.assert_close(cu.nn.attention(q, k, v, **options), expected, dtype)


@pytest.mark.parametrize(
    ("table", "value", "message"),
    [
        ("lengths", 33, r"lengths must be from 0 to 32, but lengths\[1\] is 33"),
        ("lengths", -1, r"lengths\[1\] is -1"),
        ("query_lengths", 2**32, "query_lengths must be from 0 to 3,"),
        ("pages", 4, r"pages must be from 0 to 3, but pages\[1, 0\] is 4"),
        ("pages", -1, r"pages\[1, 0\] is -1"),
    ],
)
def test_a_bad_table_raises_and_in_a_replay_is_a_fault(table, value, message):
    q, k, v = oracle.randoms("half", (2, 1, 3, 8), *[(4, 1, 16, 8)] * 2)
    tables = {"lengths": [20, 20], "query_lengths": [3, 3], "pages": [[0, 1], [2, 3]]}
    tables = {name: cu.array(values) for name, values in tables.items()}
    with cu.capture() as graph:
        cu.nn.attention(q, k, v, **tables)
    tables[table][1] = value
    with pytest.raises(cu.ArgumentError, match=message):
        cu.nn.attention(q, k, v, **tables)
    if cu.device().name == "cpu":  # On a GPU a fault would end the context.
        with pytest.raises(cu.KernelFault, match="lengths_and_pages_are_in_range"):
            graph()


@pytest.mark.parametrize(
    ("shapes", "options", "message"),
    [
        ({"q": (4, 5, 8)}, {}, r"the axes \(batch, heads, tokens, size\)"),
        ({"q": (2, 3, 5, 8)}, {}, "must divide those of q"),
        ({"q": (1, 4, 5, 8)}, {}, "the same batch"),
        ({"q": (2, 4, 5, 9)}, {}, "the same size"),
        ({"v": (2, 2, 7, 8)}, {}, "only in their last axis"),
        ({}, {"window": 0}, "window must be at least 1"),
        ({}, {"window": 1.5}, "window must be an integer"),
        ({}, {"scale": "1"}, "scale must be a number"),
        ({}, {"scale": -1e39}, "scale must be finite as a float"),
        ({}, {"scale": 10**400}, "scale must be finite as a float"),
        ({}, {"scale": np.nan}, "scale must be finite as a float"),
        ({}, {"pages": [[0, 1], [1]], "lengths": [7, 1]}, "pages must be .* rows of one length"),
        ({}, {"lengths": [1, None]}, "lengths must be 64-bit integers"),
        ({}, {"causal": np.ones((5, 6), bool)}, "causal must be True or False"),
        ({}, {"lengths": [1]}, r"lengths of shape \(2,\), got \(1,\)"),
        ({}, {"lengths": [1.5, 2]}, "lengths must be an array of integers"),
        ({}, {"pages": [[0], [1]]}, "give lengths too"),
    ],
)
def test_bad_arguments_are_refused(shapes, options, message):
    shapes = {"q": (2, 4, 5, 8), "k": (2, 2, 6, 8), "v": (2, 2, 6, 8)} | shapes
    with pytest.raises(cu.ArgumentError, match=message):
        cu.nn.attention(*oracle.randoms("half", *shapes.values()), **options)
