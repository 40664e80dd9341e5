"""Simulates many seeds on all cores, or replays one and tells its story."""

import argparse
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from tests.faults.simulation.guarantees import Broken
from tests.faults.simulation.world import simulate


def verdict_on(seed):
    try:
        return simulate(seed).seen
    except Broken as broken:
        print(broken, flush=True)
        return Counter({"SEEDS THAT BROKE A PROMISE": 1})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, help="replay this one")
    parser.add_argument("--seeds", type=int, default=10_000)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--processes", type=int)
    options = parser.parse_args()
    if options.seed is not None:
        print(simulate(options.seed, verbose=True).digest)
        return
    began, seeds = time.monotonic(), range(options.first, options.first + options.seeds)
    with ProcessPoolExecutor(options.processes) as pool:
        seen = sum(pool.map(verdict_on, seeds, chunksize=10), Counter())
    print(f"{len(seeds):,} seeds in {time.monotonic() - began:.0f} s")
    for what, count in sorted(seen.items()):
        print(f"{count:>12,}  {what}")
    sys.exit("SEEDS THAT BROKE A PROMISE" in seen)


if __name__ == "__main__":
    main()
