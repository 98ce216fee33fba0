"""The signatures that a saved cubin carries, so that it binds again by name alone.

They are the initial value of a variable, which the cubin's PTX keeps as text.
"""

from __future__ import annotations

import re
from collections.abc import Mapping

from grkernel.compiler.probes import PREFIX
from grkernel.errors import UnsupportedError
from grkernel.nidl.signature import Signature

FORMAT = 1  # Raise it when the lines after the first change their meaning.

_VARIABLE = f"{PREFIX}_signatures"


def definition(signatures: Mapping[str, Signature]) -> str:
    """C++ that stores these signatures, by symbol."""
    lines = "".join(f"{symbol} {signature}\n" for symbol, signature in signatures.items())
    data = f"format {FORMAT}\n{lines}".encode()
    return f'extern "C" {{ __device__ unsigned char {_VARIABLE}[] = {{{str(list(data))[1:-1]}}}; }}'


def without_signatures(ptx: str) -> str:
    return re.sub(rf"(?m)^.*\b{_VARIABLE}\[\d+\]\s*=[^;]*;", "", ptx)


def stored_in(ptx: str, origin: str) -> dict[str, str]:
    """The NIDL text of each stored signature, by symbol."""
    match = re.search(rf"{_VARIABLE}\[\d+\]\s*=\s*\{{([\d,\s]*)\}}", ptx)
    if match is None:
        return {}
    data = bytes(int(byte) % 256 for byte in re.findall(r"\d{1,3}", match[1]))
    heading, *lines = data.decode("utf-8", "replace").splitlines() or [""]
    if heading != f"format {FORMAT}":
        found = heading if re.fullmatch(r"format [0-9]{1,9}", heading) else "an unknown format"
        raise UnsupportedError(
            f"{origin} was saved in {found}, and this grkernel reads format {FORMAT}; upgrade "
            "grkernel, or save the kernel again with this version"
        )
    return {symbol: text for symbol, _, text in (line.partition(" ") for line in lines)}
