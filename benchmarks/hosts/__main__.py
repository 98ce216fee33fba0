"""`python -m benchmarks.hosts [LANGUAGE...]`"""

import sys

from benchmarks import hosts, report

hosts.run(sys.argv[1:])
sys.exit(f"\nMissed: {', '.join(report.missed)}" if report.missed else 0)
