"""Splits into a keeper and its worker, before anything large is imported."""

import os
import sys

from headrace_runner.worker import keeper

if __name__ == "__main__":
    channel, lifeline = int(sys.argv.pop(1)), int(sys.argv.pop(1))
    keeper.adopt_orphans()
    if worker := os.fork():
        os.close(channel)
        keeper.keep(worker, lifeline)
    os.close(lifeline)
    keeper.become_kept()

    from headrace_runner.worker.serving import serve

    serve(channel)
