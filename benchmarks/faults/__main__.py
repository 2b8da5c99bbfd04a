"""Train many jobs while their processes, servers and disks fail, and check that none suffers.

    python -m benchmarks.faults [--seed 1] [--embedded] [--jobs 1000] [--faults 500]

The seed fixes the order of the faults. Where each one lands is up to timing.
"""

import argparse
import sys
from contextlib import ExitStack

from benchmarks.faults import HARMS, run
from tests.support.servers import cluster_servers


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--embedded", action="store_true", help="run `chainrule serve` instead")
    parser.add_argument("--jobs", type=int, default=1000)
    parser.add_argument("--faults", type=int, default=500)
    options = parser.parse_args()
    with ExitStack() as stack:
        servers = None if options.embedded else stack.enter_context(cluster_servers())
        counts = run(options.jobs, options.faults, options.seed, servers)
    print("| | Count |\n|---|---|")
    for name, count in counts.items():
        print(f"| {name.capitalize()} | {count} |")
    sys.exit(any(counts[harm] for harm in HARMS))


main()
