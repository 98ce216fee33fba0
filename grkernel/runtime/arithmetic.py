"""The operators of a `DeviceArray`."""


class Arithmetic:
    __slots__ = ()
