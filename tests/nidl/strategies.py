"""Random signatures, and their C++ spelt without any help from the product."""

import re

from grkernel.nidl.signature import Parameter, Signature
from grkernel.nidl.types import SCALARS, VECTORS, Pointer, Struct

CXX_NAMES = {
    "sint8": "signed char",
    "uint8": "unsigned char",
    "char8": "char8_t",
    "sint16": "int16_t",
    "uint16": "uint16_t",
    "char16": "char16_t",
    "sint32": "int32_t",
    "uint32": "uint32_t",
    "wchar": "wchar_t",
    "char32": "char32_t",
    "sint64": "int64_t",
    "uint64": "uint64_t",
    "sll64": "long long",
    "ull64": "unsigned long long",
    "bfloat16": "nv_bfloat16",
    "bfloat162": "nv_bfloat162",
    "float8_e4m3fn": "__nv_fp8_e4m3",
    "float8_e5m2": "__nv_fp8_e5m2",
    **{name: f"__nv_{name}" for name in VECTORS if name.startswith("fp8")},
    "complex64": "std::complex<float>",
    "complex128": "std::complex<double>",
}
STRUCTS = ("P", "aa::P", "aa::bb::Q", "cc::aa::P")
SCOPES = ("", "aa::", "aa::bb::", "cc::", "cc::aa::", "dd::dd::dd::")
PREAMBLE = """
#include <complex>
#include <cstdint>
#include <cuda_bf16.h>
#include <cuda_fp8.h>
#include <cuda_fp16.h>
struct P {}; namespace aa { struct P {}; namespace bb { struct Q {}; } }
namespace cc::aa { struct P {}; }
"""


def random_type(rng, depth=0):
    if rng.random() < 0.6 / (depth + 1):
        pointee = None if rng.random() < 0.1 else random_type(rng, depth + 1)
        return Pointer(pointee, rng.choice(("in", "out", "inout")))
    pool = rng.choice(([*SCALARS.values()], [*VECTORS.values()], [*map(Struct, STRUCTS)]))
    return rng.choice(pool)


def random_signature(rng, identifier):
    count = rng.choice((0, 1, 2, 3, 5, 8, 70))  # 70 needs substitutions of two digits
    parameters = tuple(Parameter(f"p{index}", random_type(rng)) for index in range(count))
    return Signature(rng.choice(SCOPES) + identifier, parameters)


NIDL_PIECES = (
    *("in", "out", "inout", "const", "pointer", "struct", "bytes", "cxx", "void", "string"),
    *("float", "arg0", "arg1", "x", "8", "$", "é"),
    *(" ", " ", "\n", "\xa0", "\0", "::", "/*", "//", "<int>", "(8 bytes)", *"()<>,:*"),
)


def mutated_text(rng, text, pieces=NIDL_PIECES, token=r"(?s)[\w.]+|."):
    """The text with a few tokens dropped, added, replaced or repeated."""
    tokens = re.findall(token, text)
    for _ in range(rng.choice((1, 1, 2, 4))):
        at = rng.randrange(len(tokens) + 1)
        new = rng.choice(([], [rng.choice(pieces)], tokens[at : at + 3] * rng.choice((2, 200))))
        tokens[at : at + rng.randrange(3)] = new
    return "".join(tokens)


def cxx(type_):
    if type_ is None:
        return "void"
    if isinstance(type_, Pointer):
        return cxx(type_.pointee) + (" const*" if type_.direction == "in" else "*")
    if isinstance(type_, Struct):
        return f"::{type_.name}"
    return CXX_NAMES.get(type_.name, type_.name)


def definition(signature):
    scope, _, identifier = signature.name.rpartition("::")
    text = f"void {identifier}({', '.join(cxx(p.type) for p in signature.parameters)}) {{}}"
    return f"namespace {scope} {{ {text} }}" if scope else text
