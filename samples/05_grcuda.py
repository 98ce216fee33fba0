"""A program in grCUDA's manner, which binds a kernel and a C library from ready NIDL files.

Under `grkernel run`, a plain `import polyglot` works too.
"""

import tempfile
from pathlib import Path

from grkernel import polyglot

cu = polyglot.eval(language="grcuda", string="CU")
cu.bindall("libm", "libm.so.6", "libm.nidl")

matrix = polyglot.eval(language="grcuda", string="float[2][3]")
result = polyglot.eval(language="grcuda", string="float[3][2]")
for row in range(2):
    for column in range(3):
        matrix[row][column] = cu.libm.ldexp(row + 1, column)

with tempfile.TemporaryDirectory() as folder:
    cubin = Path(folder, "transpose.cubin")
    cu.buildkernel(Path(__file__).with_name("transpose.cu")).save(cubin)
    cu.bindall("samples", cubin, "transpose.nidl")
    cu.samples.transpose(1, (16, 16))(matrix, result, 2, 3)

assert result.tolist() == [[1, 2], [2, 4], [4, 8]]
print(f"{matrix}\ntransposed is\n{result}")
