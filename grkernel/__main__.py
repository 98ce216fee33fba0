"""`python -m grkernel`, the same as the `grkernel` command."""

import sys

from grkernel.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
