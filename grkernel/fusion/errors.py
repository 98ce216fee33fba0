"""Errors that are grkernel's, and also of the class that NumPy raises for the same mistake."""

from grkernel.errors import ArgumentError, UnsupportedError


class OutOfRangeError(ArgumentError, OverflowError):
    """A Python integer does not fit the type of the array that it meets."""


class UntraceableError(UnsupportedError, TypeError):
    """The operation cannot be part of a graph."""
