"""`conv`: checks its arguments, and on a GPU launches `conv.cu` for each phase."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from grkernel.data.axes import BadValueError
from grkernel.data.layout import Layout
from grkernel.fusion.dispatch import run
from grkernel.fusion.fused import fuse
from grkernel.fusion.lazy_array import LazyArray
from grkernel.fusion.nest import ceiling
from grkernel.fusion.operations.table import ArrayFunction
from grkernel.libraries.nn.conv_axes import UNIT, Axis, weights_in_groups
from grkernel.libraries.nn.conv_shifted import convolve
from grkernel.libraries.nn.operations import (
    floats,
    instance,
    opaque,
    require_bias,
    require_countable,
    require_flag,
    whole_number,
)
from grkernel.runtime.arrays.array import DeviceArray
from grkernel.runtime.placement import current
from grkernel.wording import describe

_LEAST_FOR_PRODUCT = 4  # filters in a group


@fuse
def conv(
    x: Any,
    w: Any,
    bias: Any = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] | str = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    transposed: bool = False,
    output_padding: int | Sequence[int] = 0,
) -> Any:
    """PyTorch's `conv1d` to `conv3d`, or with `transposed`, its `conv_transpose1d` and the rest.

    `x` is (batch, channels, *sizes), and `w` is (filters, channels / groups, *taps), or if
    transposed, (channels, filters / groups, *taps).
    """
    options = (stride, padding, dilation, output_padding, transposed)
    return run(_CONV, (x, w, bias, groups, *options), {})


def _graph(x: Any, w: Any, bias: Any, groups: Any, *options: Any) -> LazyArray:
    x, w, bias = floats("conv", x=x, w=w, bias=bias)
    rank, transposed = w.ndim - 2, options[-1]
    require_flag("conv", "transposed", transposed)
    if not (1 <= rank <= 3 and x.ndim - rank in (1, 2) and all(w.shape[2:])):
        raise BadValueError(
            "conv: expected x of shape (batch, channels, *sizes), and w with two axes and then its "
            f"taps, in 1 to 3 dimensions; got shapes {x.shape} and {w.shape}"
        )
    groups = whole_number("conv", "groups", groups, 1)
    channels, filters = w.shape[1] * groups, w.shape[0]
    if transposed:
        channels, filters = filters, channels
    if w.shape[0] % groups:
        raise BadValueError(
            f"conv: {groups} groups do not divide the first axis of w, {w.shape[0]}"
        )
    if x.shape[-rank - 1] != channels:
        raise BadValueError(
            f"conv: with w of shape {w.shape} and groups={groups}, x must have {channels} "
            f"channels, but its shape is {x.shape}"
        )
    require_bias("conv", bias, filters)
    axes = _axes(x.shape[-rank:], w.shape[2:], *options)
    batch, sizes = x.shape[: -rank - 1], [axis.outputs for axis in axes]
    counts = {
        "images in all groups": math.prod(batch) * max(filters, groups),
        "inputs in a channel": math.prod(x.shape[-rank:]),
        "outputs of a filter": math.prod(sizes),
        "weights in a filter": channels // groups * math.prod(w.shape[2:]),
    }
    require_countable("conv", counts)
    shape = (*batch, filters, *sizes)
    if current().name != "cpu":
        return opaque("conv", _launch, (x, w, bias, groups, axes), shape, x.dtype)
    sums = convolve(x if batch else x[None], w, groups, axes).reshape(shape)
    return (sums if bias is None else sums + bias.reshape(filters, *[1] * rank)).astype(x.dtype)


_CONV = ArrayFunction(_graph)


def _axes(
    sizes: Sequence[int],
    taps: Sequence[int],
    stride: Any,
    padding: Any,
    dilation: Any,
    output_padding: Any,
    transposed: Any,
) -> list[Axis]:
    def each_axis(name: str, value: Any, least: int) -> list[int]:
        values = list(value) if isinstance(value, (tuple, list)) else [value]
        if len(values) not in (1, len(sizes)):
            raise BadValueError(
                f"conv: {name} must be one integer, or one for each of the {len(sizes)} "
                f"dimensions, got {describe(value)}"
            )
        return [whole_number("conv", name, x, least) for x in values] * (len(sizes) // len(values))

    strides, dilations = each_axis("stride", stride, 1), each_axis("dilation", dilation, 1)
    extras = each_axis("output_padding", output_padding, 0)
    if not isinstance(padding, str):
        margins = [2 * each for each in each_axis("padding", padding, 0)]
    elif padding == "valid":
        margins = [0] * len(sizes)
    elif padding == "same" and set(strides) == {1} and not transposed:
        margins = [(count - 1) * step for count, step in zip(taps, dilations, strict=True)]
    else:
        raise BadValueError(
            "conv: padding must be integers or 'valid', or 'same' if the stride is 1 and it is not "
            f"transposed; got {describe(padding)}"
        )
    axes = []
    for *numbers, margin, extra in zip(
        sizes, taps, strides, dilations, margins, extras, strict=True
    ):
        size, count, step, gap = numbers
        if extra and not (transposed and extra < max(step, gap)):
            raise BadValueError(
                "conv: output_padding is for the transposed form, and must be less than the stride "
                f"or the dilation; got {describe(output_padding)}"
            )
        axis = Axis(size, count, step, gap, margin // 2, ceiling(margin, 2) - extra, transposed)
        if axis.outputs < 1 or not size:
            raise BadValueError(
                f"conv: an axis of size {size} gives no output, with taps that span {axis.span} "
                f"and padding of {axis.before}"
            )
        longest = max(size + margin, axis.span, step, gap)
        require_countable("conv", {"elements along an axis, with padding or dilation": longest})
        axes.append(axis)
    return axes


def _launch(x: Any, w: Any, bias: Any, groups: int, axes: list[Axis], out: DeviceArray) -> None:
    batch, transposed = math.prod(x.shape[: -len(axes) - 1]), axes[0].transposed
    axes = [UNIT] * (3 - len(axes)) + axes
    weights = weights_in_groups((*w.shape[:2], *(axis.taps for axis in axes)), groups, transposed)
    outputs = Layout.dense(tuple(axis.outputs for axis in axes), 1, "C")
    _, filters, channels = weights.shape[:3]
    for phases in itertools.product(*(axis.phases() for axis in axes)):
        taps = weights.select((..., *(each.taps for each in phases)))[0]
        part = outputs.select(tuple(each.outputs for each in phases))[0]
        positions = part.size
        if filters >= _LEAST_FOR_PRODUCT:
            name, threads = "conv", 256
            blocks = groups * ceiling(filters, 64) * ceiling(batch * positions, 128)
        else:
            name, threads = "conv_direct", min(32 * ceiling(positions, 32), 256)
            blocks = batch * groups * filters * ceiling(positions, threads)
        settings: dict[str, Any] = {
            "batch": batch,
            "groups": groups,
            "channels": channels,
            "filters": filters,
            "first_weight": taps.offset,
            "group_step": taps.strides[0],
            "filter_step": taps.strides[1],
            "channel_step": taps.strides[2],
            "first_output": part.offset,
            "output_plane": outputs.size,
            "transposed": bool(transposed),
        }
        for at, (axis, phase) in enumerate(zip(axes, phases, strict=True)):
            settings["zyx"[at]] = {
                "inputs": axis.inputs,
                "outputs": part.shape[at],
                "taps": taps.shape[3 + at],
                "start": phase.start,
                "stride": phase.stride,
                "dilation": phase.dilation,
                "weight_step": taps.strides[3 + at],
                "output_step": part.strides[at],
            }
        instance("conv.cu", name, x.dtype)(blocks, threads)(x, w, bias, out, settings)
