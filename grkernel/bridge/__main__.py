"""`python -m grkernel.bridge VERSION`: serves one host on standard input and output."""

import sys

from grkernel.bridge.channel import VERSION, Channel
from grkernel.bridge.lifetime import Lifetime
from grkernel.bridge.output import Output
from grkernel.bridge.session import Session


def main() -> int:
    if len(sys.argv) != 2 or not sys.argv[1].isdecimal():
        print("grkernel's clients start this program; see docs/hosts.md", file=sys.stderr)
        return 2
    channel = Channel()
    try:
        channel.greet()
        if sys.argv[1] != str(VERSION):
            return 2
        return Session(channel, Output(channel), Lifetime(channel.requests)).serve()
    except ConnectionError:  # The host has gone.
        return 0


if __name__ == "__main__":
    sys.exit(main())
