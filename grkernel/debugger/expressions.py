"""C expressions without side effects or calls, evaluated with C's types."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from grkernel.compiler.layouts.scopes import ArrayType, Reference
from grkernel.data.elements import scalar_dtype
from grkernel.debugger.scene import Object
from grkernel.debugger.values import Data, bit_field, decoded, members_of
from grkernel.errors import ArgumentError
from grkernel.nidl.cxx import BUILTINS
from grkernel.nidl.types import SCALARS, Pointer, Scalar, Type, is_float8

MAX_LENGTH = 200  # This also bounds the nesting.
_MOST_BYTES = 1 << 20  # that one expression shows

_TOKEN = re.compile(
    r"\.?\d(?:[eE][-+]|[\w.])*|[^\W\d]\w*(?:::\w+)*|->|<<|>>|[<>=!]=|&&|\|\||\+\+|--|\S"
)
_INTEGER = re.compile(r"(0x[\da-f]+|0b[01]+|0[0-7]*|[1-9]\d*)(u?l{0,2}|l{1,2}u)")
_FLOAT = re.compile(r"((?:\d+\.\d*|\.\d+|\d+(?=e))(?:e[-+]?\d+)?)(f?)")
_INT, _BOOL, _ADDRESS = SCALARS["sint32"], SCALARS["bool"], SCALARS["uint64"]
_CASTS = {spelling: SCALARS[name] for _, spelling, name in BUILTINS if name}
_CASTS |= {"unsigned": SCALARS["uint32"], "size_t": _ADDRESS, "half": SCALARS["half"]}
# From the loosest to the tightest. As in gdb, `a[i]@4` is four elements from there on.
_LEVELS = ["||", "&&", "|", "^", "&", "== !=", "< <= > >=", "<< >>", "@", "+ -", "* / %"]
_PRECEDENCE = {sign: level for level, signs in enumerate(_LEVELS) for sign in signs.split()}
_COMPARISONS = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
_ARITHMETIC = {"+": "add", "-": "sub", "*": "mul", "/": "truediv"}
_BITWISE = {"&": "and_", "|": "or_", "^": "xor", "<<": "lshift", ">>": "rshift"}

_Lazy = Callable[[], Object]  # `&&`, `||` and `?:` leave an operand unevaluated


def evaluate(
    text: str, look_up: Callable[[str], Object], read: Callable[[int, int], Data]
) -> Object:
    """The result has its data. Raises ArgumentError, or what the two functions raise."""
    if len(text) > MAX_LENGTH:
        raise ArgumentError(f"an expression may have {MAX_LENGTH} characters")
    values = _Values(read)
    parser = _Parser(text, look_up, values)
    result = parser.expression()
    parser.expect("")
    with np.errstate(all="ignore"):
        return values.loaded(result())


class _Parser:
    def __init__(self, text: str, look_up: Callable[[str], Object], values: _Values) -> None:
        self._tokens = ["", *reversed(_TOKEN.findall(text))]
        self._look_up, self._values = look_up, values

    def _take(self) -> str:
        return self._tokens.pop() if self._tokens[-1] else ""

    def _accept(self, token: str) -> bool:
        return self._tokens[-1] == token and self._take() == token

    def expect(self, token: str) -> None:
        if not self._accept(token):
            wanted, found = (repr(each) if each else "the end" for each in (token, self._take()))
            raise ArgumentError(f"expected {wanted}, found {found}")

    def expression(self) -> _Lazy:
        condition = self._binary(0)
        if not self._accept("?"):
            return condition
        chosen = self.expression()
        self.expect(":")
        other = self.expression()
        return lambda: (chosen if self._values.number(condition()) else other)()

    def _binary(self, loosest: int) -> _Lazy:
        left = self._unary()
        while _PRECEDENCE.get(self._tokens[-1], -1) >= loosest:
            sign = self._take()
            left = partial(self._values.binary, sign, left, self._binary(_PRECEDENCE[sign] + 1))
        return left

    def _unary(self) -> _Lazy:
        token = self._take()
        if token in ("-", "+", "!", "~", "*", "&"):
            return partial(self._values.unary, token, self._unary())
        if token == "(" and self._tokens[-1] in _CASTS:
            words = []
            while self._tokens[-1].isidentifier():
                words.append(self._take())
            if (scalar := _CASTS.get(" ".join(words))) is None:
                raise ArgumentError(f"unknown type {' '.join(words)!r}")
            type_ = Pointer(scalar) if self._accept("*") else scalar
            self.expect(")")
            operand = self._unary()
            return lambda: _made(type_, self._values.number(operand()))
        if token == "(":
            result = self.expression()
            self.expect(")")
        elif token.replace("::", "").isidentifier() and token not in ("true", "false", "nullptr"):
            result = partial(self._look_up, token)
        else:
            result = partial(_literal, token)
        while (token := self._tokens[-1]) in ("[", ".", "->"):
            if self._take() == "[":
                result = partial(self._values.element, result, self.expression())
                self.expect("]")
            else:
                whole = partial(self._values.unary, "*", result) if token == "->" else result
                result = partial(self._values.member, whole, self._take())
        return result


class _Values:
    def __init__(self, read: Callable[[int, int], Data]) -> None:
        self._read = read

    def loaded(self, value: Object) -> Object:
        size = value.type.size or 0
        if not 0 < size <= _MOST_BYTES:
            raise ArgumentError("its size is not known, or too large; ask for a part of it")
        return value if value.data else value._replace(data=self._read(value.address or 0, size))

    def number(self, value: Object) -> Any:
        if isinstance(value.type, ArrayType) and value.address:
            return value.address
        if not isinstance(value.type, Scalar | Pointer):
            raise ArgumentError("a struct is no number; name one of its members")
        data = self.loaded(value).data
        type_ = value.type if isinstance(value.type, Scalar) else _ADDRESS
        if not data or (number := decoded(type_, data, ())) is None:
            raise ArgumentError("it depends on something that has no value yet")
        return number

    def _part(self, whole: Object, type_: Type, offset: int, size: int) -> Object:
        address = whole.address and whole.address + offset
        return Object(type_, address, whole.data and whole.data.part(offset, size))

    def member(self, operand: _Lazy, name: str) -> Object:
        whole = operand()
        members = {each.name: each for each in members_of(whole.type)}
        if (member := members.get(name)) is None:
            raise ArgumentError(f"no member {name!r}; it has {', '.join(members) or 'none'}")
        part = self._part(whole, member.type, member.offset, member.nbytes)
        if member.bits:
            data = part.data or self._read(part.address or 0, member.nbytes)
            return Object(member.type, None, bit_field(member, data))
        return self.unary("*", lambda: part) if isinstance(member.type, Reference) else part

    def element(self, operand: _Lazy, subscript: _Lazy) -> Object:
        whole, index = operand(), self.number(subscript())
        if not isinstance(index, int):
            raise ArgumentError("a subscript must be an integer")
        if isinstance(type_ := whole.type, ArrayType) and type_.count:
            if not 0 <= index < type_.count:
                raise ArgumentError(f"index {index} is outside the array's {type_.count} elements")
            size = type_.element.size or 0
            return self._part(whole, type_.element, index * size, size)
        if not ((pointee := _pointee(type_)) and pointee.size):
            raise ArgumentError("it is no array, and no pointer to a known type")
        return Object(pointee, (self.number(whole) + index * pointee.size) % 2**64)

    def unary(self, sign: str, operand: _Lazy) -> Object:
        if sign == "*":
            return self.element(operand, partial(_made, _INT, 0))
        if sign == "&":
            if (value := operand()).address is None:
                raise ArgumentError("it is in a register, so it has no address")
            return _made(Pointer(value.type), value.address)
        sign, constant = {"!": ("==", 0), "~": ("^", -1), "-": ("*", -1), "+": ("*", 1)}[sign]
        return self.binary(sign, operand, partial(_made, _INT, constant))

    def binary(self, sign: str, first: _Lazy, second: _Lazy) -> Object:
        if sign in ("&&", "||"):
            truths = (self.number(each()) for each in (first, second))
            return _made(_BOOL, (all if sign == "&&" else any)(truths))
        left, right = first(), second()
        b = self.number(right)
        if sign == "@":
            if left.address is None or not isinstance(b, int):
                raise ArgumentError("@ needs an element in memory, and a count")
            size = b * (left.type.size or 0)
            return Object(ArrayType("", size, element=left.type, count=b), left.address)
        a, pointee = self.number(left), _pointee(left.type)
        if pointee and sign in "+-":
            size = pointee.size or 1
            if _pointee(right.type):
                return _made(SCALARS["sint64"], (a - b) // size)
            return _made(Pointer(pointee), a + (b if sign == "+" else -b) * size)
        if sign == "+" and _pointee(right.type):
            return self.binary(sign, lambda: right, lambda: left)
        type_ = _common(left.type, _INT if sign in ("<<", ">>") else right.type)
        a, b = (self.number(_made(type_, each)) for each in (a, b))
        if sign in _COMPARISONS:
            return _made(_BOOL, getattr(operator, _COMPARISONS[sign])(a, b))
        return _made(type_, _computed(sign, a, b, type_))


def _computed(sign: str, a: Any, b: Any, type_: Scalar) -> Any:
    if type_.kind == "float":
        if sign not in _ARITHMETIC:
            raise ArgumentError(f"{sign} needs integers")
        return getattr(operator, _ARITHMETIC[sign])(np.float64(a), b)
    if sign in "/%":
        if not b:
            raise ArgumentError("division by zero")
        quotient = abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)
        return quotient if sign == "/" else a - quotient * b
    if sign in ("<<", ">>") and not 0 <= b < 8 * type_.size:
        raise ArgumentError(f"a shift by {b} is undefined")
    return getattr(operator, (_ARITHMETIC | _BITWISE)[sign])(a, b)


def _pointee(type_: Type) -> Type | None:
    if isinstance(type_, ArrayType):
        return type_.element
    return type_.pointee if isinstance(type_, Pointer) else None


def _common(*types: Type) -> Scalar:
    """C's usual arithmetic conversions."""
    scalars = [_INT, *(each if isinstance(each, Scalar) else _ADDRESS for each in types)]
    scalars += [SCALARS["float"]] * any(map(is_float8, types))  # C++ has no arithmetic on them.
    if any(each.kind == "complex" for each in scalars):
        raise ArgumentError("complex numbers can be printed, but not computed with")
    return max(scalars, key=lambda s: (s.kind == "float", s.size, s.kind == "unsigned"))


def _made(type_: Scalar | Pointer, number: Any) -> Object:
    if isinstance(type_, Scalar) and type_.kind in ("float", "bool"):
        return Object(type_, None, Data.of(np.array(number).astype(scalar_dtype(type_)).tobytes()))
    if not isinstance(number, int) and not (isinstance(number, float) and np.isfinite(number)):
        raise ArgumentError(f"{number} cannot become an integer")
    return Object(
        type_, None, Data.of((int(number) % 256**type_.size).to_bytes(type_.size, "little"))
    )


def _literal(token: str) -> Object:
    if token in ("true", "false", "nullptr"):
        return _made(Pointer(None) if token == "nullptr" else _BOOL, token == "true")
    if match := _FLOAT.fullmatch(token.lower()):
        return _made(SCALARS["float" if match[2] else "double"], float(match[1]))
    if not (match := _INTEGER.fullmatch(token.lower())):
        raise ArgumentError(f"expected a value, found {repr(token) if token else 'the end'}")
    digits, suffix = match.groups()
    number = int(digits, 8 if digits.isdecimal() and digits[0] == "0" else 0)
    signs = "u" if "u" in suffix else "su" if digits[0] == "0" else "s"
    names = (f"{sign}int{bits}" for bits in (32, 64)["l" in suffix :] for sign in signs)
    fitting = (n for n in names if number < 2 ** (int(n[4:]) - (n[0] == "s")))
    return _made(SCALARS[next(fitting, "uint64")], number)
