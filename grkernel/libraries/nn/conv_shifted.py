"""A convolution for the CPU device, where a gather costs as much as many multiply-adds.

The input is padded and rearranged so that each tap is a constant shift of the flat position.
`conv_shifted.cu` sums at every position, those in the margins too, and the result is cut from that.
Generated kernels make both copies, and so fuse with the work around the convolution.

Where the processor has a dot product for bfloat16, two channels share each word of x and of w, and
all else goes on as with half the channels.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from grkernel.data.conversion import Array
from grkernel.data.layout import Layout
from grkernel.devices.cpu.executor import jit
from grkernel.fusion.graph import OPERAND, OpaqueCall
from grkernel.fusion.lazy_array import LazyArray, called, lazy
from grkernel.fusion.nest import ceiling
from grkernel.fusion.operations.joining import pad
from grkernel.fusion.operations.rearranging import windows
from grkernel.libraries.nn.conv_axes import Axis, weights_in_groups
from grkernel.libraries.nn.operations import opaque
from grkernel.libraries.shipped import shipped

_THREADS = 256


class _Copies(NamedTuple):
    """An axis as several rows. Element i of row j is input `first + i * stride + j * gap`."""

    first: int
    stride: int
    gap: int
    rows: int
    length: int
    outputs: int  # of the longest phase
    phases: list[tuple[Array, Array, Array]]  # its taps, and the row and the shift of each


def _copies_of(axis: Axis) -> _Copies:
    phases = axis.phases()
    taps = [np.arange(axis.taps)[phase.taps] for phase in phases]
    met = [x.start + x.dilation * np.arange(len(y)) for x, y in zip(phases, taps, strict=True)]
    every = np.concatenate(met).tolist() or [0]
    first, stride, outputs = min(every), phases[0].stride, ceiling(axis.outputs, len(phases))

    def arranged(period: int) -> _Copies:
        """Taps that are a multiple of `period` apart share a row."""
        shifts, rests = np.divmod(np.array(every) - first, period)
        gap = math.gcd(*rests.tolist()) or 1
        places = [
            (each, (inputs - first) % period // gap, (inputs - first) // period)
            for each, inputs in zip(taps, met, strict=True)
        ]
        rows, length = int(rests.max()) // gap + 1, outputs + int(shifts.max())
        return _Copies(first, stride, gap, rows, length, outputs, places)

    shared, apart = arranged(stride), arranged(max(every) - first + 1)
    # A row for each tap has no margin, which is worth some memory if most sums would be in it.
    allowance = 4 if shared.length > 2 * outputs else 1
    return apart if apart.rows * outputs <= allowance * shared.rows * shared.length else shared


def convolve(x: LazyArray, w: LazyArray, groups: int, axes: Sequence[Axis]) -> LazyArray:
    """In float, from (batch, channels, ...) to (batch, groups, filters, ...)."""
    copies, rank, batch = list(map(_copies_of, axes)), len(axes), len(x)
    transposed = axes[0].transposed
    if transposed:  # It must skip the padding, which is then the only +0.
        x = np.where(x == 0, -abs(x), x)  # type: ignore[assignment]
    if x.dtype.name == "bfloat16" and x.shape[1] > groups and batch and _has_dot_product():
        x, w, has_tiny = _in_pairs(x, w, groups, transposed)
    else:
        x, w, has_tiny = x.astype("float"), w.astype("float"), None
    x = _rearranged(x, copies)
    x_steps = Layout.dense(x.shape, 1, "C").strides
    (_, filters, channels, *_), w_steps, *_ = weights_in_groups(w.shape, groups, transposed)

    shifts, offsets = [], []  # of each phase's terms, in x and in w
    for phase in itertools.product(*(each.phases for each in copies)):
        in_x, in_w = np.arange(channels) * x_steps[0], np.arange(channels) * w_steps[2]
        for at, (taps, rows, moves) in enumerate(phase):
            in_x = np.add.outer(in_x, rows * x_steps[1 + at] + moves * x_steps[at - rank])
            in_w = np.add.outer(in_w, taps * w_steps[3 + at])
        shifts.append(in_x.ravel())
        offsets.append(in_w.ravel())
    bounds = [0, *itertools.accumulate(map(len, shifts))]
    size = 4 if filters > 2 else 1
    packs = ceiling(filters, size)
    arguments: Any = (w, lazy(np.concatenate(offsets)), filters, *w_steps[:2])
    packed = opaque("conv", _pack, arguments, (groups, packs, bounds[-1], size), x.dtype)

    extents = (batch, *(each.outputs for each in copies))
    last = sum((n - 1) * step for n, step in zip(extents, x_steps[1 + rank :], strict=True))
    counts = [len(each.phases) for each in copies]
    group_size = channels * x_steps[0]
    arguments = (
        x,
        packed,
        lazy(np.concatenate(shifts)),
        has_tiny,
        bounds,
        last + 1,
        group_size,
        transposed,
    )
    shape = (*counts, groups, packs * size, *x.shape[1 + rank :])
    sums = opaque("conv", _sum, arguments, shape, x.dtype)[..., :filters, *map(slice, extents)]

    # Output i of an axis is element i // n of phase i % n.
    pairs = [each for at in range(rank) for each in (rank + 3 + at, at)]
    joined = (n * extent for n, extent in zip(counts, extents[1:], strict=True))
    sums = sums.transpose(rank + 2, rank, rank + 1, *pairs).reshape(batch, groups, filters, *joined)
    return sums[..., *(slice(axis.outputs) for axis in axes)]


def _has_dot_product() -> bool:
    return jit.host_processor().has_bf16_dot


def _in_pairs(x: LazyArray, w: LazyArray, groups: int, transposed: bool) -> tuple[LazyArray, ...]:
    """Both in words that pass for floats, and a flag that is set if an element is tiny."""
    pairs = ceiling(x.shape[1] // groups, 2)
    first = (groups * pairs, w.shape[1]) if transposed else (len(w), pairs)
    shapes = (len(x), groups * pairs, *x.shape[2:]), (*first, *w.shape[2:]), (1,)
    counts = len(x) * groups, groups if transposed else len(w)
    outputs = tuple((shape, np.dtype(np.float32)) for shape in shapes)
    return called(OpaqueCall("conv", _pair, (OPERAND, OPERAND, counts), outputs), [x, w])


def _pair(x: Any, w: Any, counts: tuple[int, int], *outputs: Any) -> None:
    *paired, has_tiny = outputs
    has_tiny.fill(0)
    for halves, words, count in zip((x, w), paired, counts, strict=True):
        if words.size:
            sizes = halves.size // count, words.size // count
            kernel = shipped("nn/conv_shifted.cu")["pair_channels"]
            kernel(count * ceiling(sizes[1], _THREADS), _THREADS)(halves, words, has_tiny, *sizes)


def _rearranged(x: LazyArray, copies: Sequence[_Copies]) -> LazyArray:
    """With the axes (channels, *rows, batch, *elements of a row), and perhaps a spare channel."""
    rank, widths, cuts = len(copies), [(0, 0)] * 2, []
    spans = [(each.rows - 1) * each.gap + 1 for each in copies]
    for each, span, size in zip(copies, spans, x.shape[2:], strict=True):
        # The zeros that begin a row can also end the one before. A spare channel ends the last.
        leading = -(each.first + span - 1) // each.stride
        needed = max(each.outputs, ceiling(size - each.first, each.stride))
        shared = min(leading, each.length - needed, each.length // 3)
        length = each.length
        if shared * x.shape[1] > length:
            length, widths[1] = length - shared, (0, 1)
        stop = each.first + (length - 1) * each.stride + span
        widths.append((before := max(-each.first, 0), max(stop - size, 0)))
        cuts.append(slice(before + each.first, before + stop))
    x = windows(pad(x, widths)[..., *cuts], spans, range(2, 2 + rank))
    steps = [each.stride for each in copies] + [each.gap for each in copies]
    x = x[..., *(slice(None, None, step) for step in steps)]
    return x.transpose(1, *range(2 + rank, 2 + 2 * rank), 0, *range(2, 2 + rank))


def _pack(w: Any, offsets: Any, filters: int, group_step: int, filter_step: int, out: Any) -> None:
    groups, packs, terms, size = out.shape
    kernel = shipped("nn/conv_shifted.cu")[f"pack_weights<{size}>"]
    launch = kernel(groups * packs * ceiling(terms, _THREADS), _THREADS)
    launch(w, offsets, out, terms, filters, group_step, filter_step)


def _sum(x: Any, packed: Any, shifts: Any, has_tiny: Any, *arguments: Any) -> None:
    bounds, positions, group_size, transposed, out = arguments
    groups, packs, terms, size = packed.shape
    phases = out.reshape(len(bounds) - 1, groups * packs * size, -1)
    sizes = (terms, groups, packs, group_size, positions, phases.shape[2])
    form = f"{size}, {int(has_tiny is not None)}, {int(transposed)}"
    kernel = shipped("nn/conv_shifted.cu")[f"conv_shifted<{form}>"]
    launch = kernel(groups * packs * ceiling(positions, _THREADS), _THREADS)
    for sums, (first, last) in zip(phases, itertools.pairwise(bounds), strict=True):
        launch(x, packed, shifts, has_tiny, sums, first, last, *sizes)
