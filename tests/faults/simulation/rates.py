"""A pool with a rate, and its promise, which is judged by when task code really starts."""

from headrace import Pool
from tests.faults.simulation.scheduler import seconds

POOL = Pool("partner", rate="2/s")
_CLOCK_SKEW = 0.04  # the most by which two dispatchers' clocks differ


class RatePromise:
    def __init__(self, promises, runners):
        self._promises = promises
        self._runners = runners
        self._starts = []

    def on_start(self, ready, runner):
        if POOL not in ready.limits:
            return
        if self._runners[runner].has_had_a_fault:  # it may be starting what was written off
            return
        self._promises.seen["starts under a rate"] += 1
        since = seconds() - POOL.rate.seconds + _CLOCK_SKEW
        self._starts = [*(at for at in self._starts if at > since), seconds()]
        is_kept = len(self._starts) <= POOL.rate.count
        self._promises.require(is_kept, "a pool keeps to its rate", ready.attempt.id)
