"""What each PTX instruction computes, for those that touch nothing but registers.

Importing the modules fills the table. To add an instruction, add a row to one of them.
"""

from grkernel.devices.cpu.instructions import (  # noqa: F401
    approximate,
    bits,
    compare,
    convert,
    floating,
    fp8,
    half,
    integer,
    video,
)
