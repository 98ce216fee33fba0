"""`Texture`: a copy of an array that kernels sample, and may write as a surface."""

from __future__ import annotations

from typing import Any

import numpy as np

from grkernel.data.conversion import Array, Misfit, as_array, checked_values, naming
from grkernel.data.elements import DType, element_of
from grkernel.data.layout import Bytes
from grkernel.entry_points import entry_point
from grkernel.errors import ArgumentError
from grkernel.hal.scope import refuse_while_recording
from grkernel.memory.region import bytes_of
from grkernel.pickling import reduced
from grkernel.runtime.arrays.array import unwrapped
from grkernel.runtime.arrays.stores import host_values
from grkernel.runtime.placement import DeviceHandle, current
from grkernel.runtime.textures.arguments import Handle, HasHandle, Surface
from grkernel.runtime.textures.formats import checked_format
from grkernel.wording import describe


class Texture(HasHandle):
    """A copy of `data` on the current device. Pass it for a `cudaTextureObject_t`.

    The last axis of `data` is x, or the channels where `channels` is 2 or 4. Without a `geometry`,
    the number of axes chooses "1d", "2d" or "3d".

        geometry           axes                  largest side
        "buffer"           x                     2**28; `tex1Dfetch` gives 0 out of range
        "1d"               x                     131,072; as a surface 32,768
        "2d"               y, x                  65,536 in y, 131,072 in x
        "3d"               z, y, x               16,384
        "1d layered"       layer, x              32,768; 2,048 layers
        "2d layered"       layer, y, x           32,768; 2,048 layers
        "cubemap"          6 faces, y, x         32,768
        "cubemap layered"  layer, 6 faces, y, x  32,768; 341 layers

    `tex2Dgather` cannot read a surface, or a texture with a side over 32,768.
    """

    __slots__ = ("__weakref__", "_device", "_element", "_format", "_memory", "_settings", "_shape")
    __module__ = "grkernel"

    @entry_point
    def __init__(
        self,
        data: Any,
        geometry: str | None = None,
        *,
        channels: int = 1,
        filter: str = "point",
        address: str | tuple[str, ...] = "clamp",
        normalized_coords: bool = False,
        normalized_read: bool = False,
        surface: bool = False,
    ) -> None:
        self._settings: dict[str, Any] = {
            "channels": channels,
            "filter": filter,
            "address": address,
            "normalized_coords": bool(normalized_coords),
            "normalized_read": bool(normalized_read),
            "surface": bool(surface),
        }
        with naming("Texture"):
            values = host_values(unwrapped(data))
            values = values if isinstance(values, np.ndarray) else as_array(values)
            self._element = element_of(values.dtype, "Texture")
            self._shape: tuple[int, ...] = values.shape
            self._format = checked_format(self.dtype, values.shape, geometry, **self._settings)
            texels = self._bytes_of(values)
        self._device = current()
        self._memory = self._device.new_texture(self._format)
        self._memory.upload(texels)

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the array it was made from."""
        return self._shape

    @property
    def dtype(self) -> DType:
        return self._element.dtype

    @property
    def geometry(self) -> str:
        return self._format.geometry

    @property
    def device(self) -> DeviceHandle:
        return DeviceHandle(self._device)

    @property
    def handle(self) -> Handle:
        """The `cudaTextureObject_t` as an integer, for a struct or an array."""
        return Handle(self._memory.handle, self._memory, self._device)

    @property
    def surface(self) -> Surface:
        """The same texels, to be passed for a `cudaSurfaceObject_t`."""
        if not self._format.surface:
            raise ArgumentError("Texture: it has no surface; create it with surface=True")
        return Surface(Handle(self._memory.surface_handle, self._memory, self._device))

    @entry_point
    def numpy(self) -> Array:
        """A snapshot of the texels, after the launches so far."""
        refuse_while_recording("reading a Texture")
        out = np.empty(self._shape, self.dtype)
        self._memory.download(bytes_of(out))
        return out

    @entry_point
    def write(self, data: Any) -> None:
        """Replace the texels, after the launches so far, with data of the same shape."""
        refuse_while_recording("writing a Texture")
        with naming("Texture.write"):
            texels = self._bytes_of(host_values(unwrapped(data)))
        self._memory.upload(texels)

    def _bytes_of(self, data: Any) -> Bytes:
        values = checked_values(data, self._element)
        if values.shape != self._shape:
            raise Misfit(f"expected data of shape {self._shape}, got {describe(values)}")
        return bytes_of(np.ascontiguousarray(values, self.dtype))

    def __repr__(self) -> str:
        return f"<{self.geometry} texture of {self.dtype} {self._shape} on {self._device.name}>"

    @entry_point
    def __reduce__(self) -> tuple[Any, ...]:
        return reduced("texture", self.numpy(), self.geometry, self._settings)


def _rebuilt(data: Array, geometry: str, settings: dict[str, Any]) -> Texture:
    return Texture(data, geometry, **settings)
