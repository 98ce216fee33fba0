"""What a plain `import polyglot` finds under `grkernel run`, which puts this folder on the path."""

import sys

from grkernel import polyglot

sys.modules[__name__] = polyglot
