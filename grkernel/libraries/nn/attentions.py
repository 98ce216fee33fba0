"""`attention`: checks its arguments, and launches `attention.cu`."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from grkernel.data.axes import BadValueError
from grkernel.errors import ArgumentError
from grkernel.fusion.dispatch import run
from grkernel.fusion.fused import fuse, holds_lazy
from grkernel.fusion.lazy_array import LazyArray, is_array, lazy
from grkernel.fusion.nest import ceiling
from grkernel.fusion.operations.table import ArrayFunction
from grkernel.libraries.nn.operations import (
    LIMIT,
    floats,
    instance,
    opaque,
    require_countable,
    require_flag,
    whole_number,
)
from grkernel.runtime.arrays.array import DeviceArray, array
from grkernel.runtime.submit import recorder
from grkernel.wording import describe

_LARGEST_FLOAT = float(np.finfo(np.float32).max)


@fuse
def attention(
    q: Any,
    k: Any,
    v: Any,
    causal: bool = False,
    scale: float | None = None,
    window: int | None = None,
    lengths: Any = None,
    query_lengths: Any = None,
    pages: Any = None,
) -> Any:
    """`softmax(scale * q @ k.mT) @ v`, for arrays of shape (batch, heads, tokens, size).

    `k` and `v` may have fewer heads than `q`. A query sees keys that are less than `window`
    positions away. `lengths` and `query_lengths` count each sequence's keys and queries; given
    `lengths`, the queries are a sequence's last tokens. With `pages`, which lists each sequence's
    pages, `k` and `v` are (pages, heads, tokens in a page, size).
    """
    # As arrays, and not as constants, other lengths need no other plan.
    convert = lazy if holds_lazy((q, k, v)) else array
    given = {"lengths": lengths, "query_lengths": query_lengths, "pages": pages}
    tables = [_as_array(name, each, convert) for name, each in given.items()]
    return run(_ATTENTION, (q, k, v, causal, _number(scale), window, *tables), {})


def _as_array(name: str, table: Any, convert: Callable[[Any], Any]) -> Any:
    try:
        return convert(table) if isinstance(table, (list, tuple, range)) else table
    except ArgumentError:
        rule = " in rows of one length (fill the short ones with -1)" * (name == "pages")
        raise ArgumentError(
            f"attention: {name} must be 64-bit integers{rule}, got {describe(table)}"
        ) from None


def _number(scale: Any) -> Any:
    if not isinstance(scale, numbers.Real):
        return scale
    number: Any = scale.item() if isinstance(scale, np.generic) else scale
    if not abs(number) <= _LARGEST_FLOAT:
        raise BadValueError(
            f"attention: scale must be finite as a float, so under 3.4e38; got {describe(scale)}"
        )
    return float(number)


def _graph(q: Any, k: Any, v: Any, causal: Any, scale: Any, window: Any, *tables: Any) -> LazyArray:
    q, k, v = floats("attention", q=q, k=k, v=v)
    lengths, query_lengths, pages = tables
    _require_shapes(q, k, v, pages is not None)
    (batch, heads, tokens, size), (page_count, key_heads, page_size, value_size) = q.shape, v.shape
    lengths, query_lengths, pages = (
        _table("lengths", lengths, batch, 1),
        _table("query_lengths", query_lengths, batch, 1),
        _table("pages", pages, batch, 2),
    )
    if pages is not None and lengths is None:
        raise ArgumentError("attention: with pages, give lengths too: the keys in each sequence")
    require_flag("attention", "causal", causal)
    if not (scale is None or isinstance(scale, numbers.Real)):
        raise ArgumentError(f"attention: scale must be a number, got {describe(scale)}")
    seen = LIMIT if window is None else min(whole_number("attention", "window", window, 1), LIMIT)
    rows = heads // key_heads * tokens
    pages_per_sequence = 1 if pages is None else pages.shape[1]
    counts = {"queries for a head of k": rows, "keys": pages_per_sequence * page_size}
    require_countable("attention", counts | {"elements in a head": max(size, value_size)})
    scale = max(size, 1) ** -0.5 if scale is None else scale
    settings = {
        "heads": key_heads,
        "rows": rows,
        "tokens": tokens,
        "size": size,
        "value_size": value_size,
        "page_count": page_count,
        "page_size": page_size,
        "pages_per_sequence": pages_per_sequence,
        "behind": seen - 1,
        "ahead": 0 if causal else seen - 1,
        "scale": min(max(scale, -1), 1),
        "sharpness": max(abs(scale), 1),
    }
    arguments = (q, k, v, lengths, query_lengths, pages, settings)
    has_tables = any(each is not None for each in tables)
    return opaque("attention", _launch, arguments, (*q.shape[:3], value_size), q.dtype, has_tables)


_ATTENTION = ArrayFunction(_graph)


def _require_shapes(q: LazyArray, k: LazyArray, v: LazyArray, is_paged: bool) -> None:
    if not q.ndim == k.ndim == v.ndim == 4:
        rule = "q, k and v must have the axes (batch, heads, tokens, size)"
    elif k.shape[:3] != v.shape[:3]:
        rule = "k and v may differ only in their last axis"
    elif q.shape[3] != k.shape[3]:
        rule = "q and k must have the same size, their last axis"
    elif not (is_paged or q.shape[0] == k.shape[0]):
        rule = "q and k must have the same batch, their first axis"
    elif not k.shape[1] or q.shape[1] % k.shape[1]:
        rule = "the heads of k, its second axis, must divide those of q"
    else:
        return
    raise BadValueError(f"attention: {rule}; got shapes {q.shape}, {k.shape} and {v.shape}")


def _table(name: str, table: Any, batch: int, ndim: int) -> Any:
    if table is None:
        return None
    if not is_array(table) or ((table := lazy(table)).dtype.kind not in "iu" and table.size):
        got = f"elements of {table.dtype}" if is_array(table) else describe(table)
        raise ArgumentError(f"attention: {name} must be an array of integers, got {got}")
    if table.ndim != ndim or table.shape[0] != batch:
        shape = f"({batch},{' pages in a sequence' * (ndim - 1)})"
        raise BadValueError(f"attention: expected {name} of shape {shape}, got {table.shape}")
    return table.astype(np.int64)


def _launch(*arguments: Any) -> None:
    *inputs, settings, out = arguments
    if recorder() is None:  # A replay cannot raise, so there the kernel asserts.
        _check_tables(settings, *inputs[3:])
    width = 64 if max(settings["size"], settings["value_size"]) <= 64 else 128
    tiles = ceiling(settings["rows"], 64) * ceiling(settings["value_size"], width)
    kernel = instance("attention.cu", "attention", out.dtype, width)
    kernel(len(out) * settings["heads"] * tiles, 128)(*inputs, out, settings)


def _check_tables(settings: dict[str, int], *tables: DeviceArray | None) -> None:
    lengths, query_lengths, pages = (each if each is None else each.numpy() for each in tables)
    page_size, per_sequence = settings["page_size"], settings["pages_per_sequence"]
    _require_within("lengths", lengths, per_sequence * page_size)
    _require_within("query_lengths", query_lengths, settings["tokens"])
    if pages is not None and lengths is not None:
        is_used = np.arange(per_sequence) * page_size < lengths[:, None]
        _require_within("pages", pages, settings["page_count"] - 1, is_used)


def _require_within(name: str, table: Any, most: int, where: Any = True) -> None:
    if table is not None and len(bad := np.argwhere(((table < 0) | (table > most)) & where)):
        raise BadValueError(
            f"attention: {name} must be from 0 to {most}, but {name}{bad[0].tolist()} is "
            f"{table[*bad[0]]}"
        )
