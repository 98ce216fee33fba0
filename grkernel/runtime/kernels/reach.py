"""What a kernel may touch besides the arrays that it is given."""

from __future__ import annotations

import re

from grkernel.compiler.image import Entry, Image
from grkernel.nidl.types import Pointer, Scalar, Struct, Type, Vector

_ADDRESS_BYTES = 8
_TEXTURE_INSTRUCTION = re.compile(r"(?:tex|tld4|txq|suld|sust|sured|suq)\.\w[\w.]*\s")


def may_print(image: Image) -> bool:
    return "vprintf" in image.ptx or b"vprintf" in image.code


def reaches_beyond_arguments(entry: Entry) -> bool:
    """Whether every launch has to keep its order with all others of which this is true."""
    kinds = [parameter.type for parameter in entry.signature.parameters]
    return (
        bool(entry.image.variables)
        or may_print(entry.image)
        or any(map(_hides_address, kinds))
        or _may_use_textures(entry.image, kinds)
    )


def is_wide_integer(kind: Type | None) -> bool:
    """Such an argument counts as an address when its value is large enough to be one."""
    return isinstance(kind, Scalar) and kind.dtype_name in ("int64", "uint64")


def may_point_to_addresses(kind: Type) -> bool:
    """Whether an array for this parameter could plausibly be a table of `a.pointer` values."""
    if not isinstance(kind, Pointer):
        return False
    item = kind.pointee.element if isinstance(kind.pointee, Vector) else kind.pointee
    return not isinstance(item, Scalar) or is_wide_integer(item) or item.size == 1


def _may_use_textures(image: Image, kinds: list[Type]) -> bool:
    """Machine code does not say, so then any parameter that could be a handle counts."""
    if image.ptx:
        return _TEXTURE_INSTRUCTION.search(image.ptx) is not None
    return any(isinstance(kind, Scalar) and kind.dtype_name == "uint64" for kind in kinds)


def _hides_address(kind: Type | None) -> bool:
    if isinstance(kind, Pointer):
        item = kind.pointee
        is_word = isinstance(item, Scalar) and item.dtype_name == "uint64"
        return is_word or isinstance(item, Pointer) or _hides_address(item)
    if isinstance(kind, Struct):
        return kind.size is None or kind.size >= _ADDRESS_BYTES
    return isinstance(kind, Vector) and is_wide_integer(kind.element)
