"""Every verb, command and page, in an installation of a usual size and in one ten times that.

A case misses if its time grows faster than its job, or if one interface is far slower than the
client on the bus. The workflows and data are drawn at random: SEED repeats a draw. ONLY is a
pattern for the names of the cases to time, and BUS=kafka times them on one broker.
"""

import os
import random
import re
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from confluent_kafka.admin import AdminClient, NewTopic

from benchmarks.wide.cases import CASES
from benchmarks.wide.coverage import forgotten
from benchmarks.wide.estate import estate
from tests.support.kafka import Broker

CLIENT, HTTP, COMMAND, PAGE = "client", "HTTP", "command", "page"
# How many times as long the larger estate may take, if the job is the same and if it is tenfold.
MOST_GROWTH = {False: 2, True: 15}
MOST_OVER_CLIENT = 3
# The ms that are allowed on top. A command is also allowed the time of the quickest one.
NOISE = {CLIENT: 10, HTTP: 15, COMMAND: 150, PAGE: 50}
# A case that misses is timed again, and its best times count.
_TRIES = 3


def measure():
    seed = int(os.environ.get("SEED") or random.randrange(10**6))
    for name in forgotten():
        yield f"{name} has no case in benchmarks/wide/cases.py", False
    with ExitStack() as stack:
        kafka = None
        if os.environ.get("BUS") == "kafka":
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            broker = stack.enter_context(Broker(Path(folder)))
            admin, kafka = AdminClient({"bootstrap.servers": broker.servers}), broker.address
            admin.create_topics([NewTopic("clicks", 1)])["clicks"].result()
        estates = [stack.enter_context(estate(scale, seed, kafka)) for scale in (1, 10)]
        start_up = min(_ms(estates[0].site.cli, "runners") for _ in range(3))
        yield f"SEED={seed}. In ms, usual/tenfold; a command needs {start_up:.0f} to start", True
        for case in CASES:
            if re.search(os.environ.get("ONLY", ""), case.name):
                try:
                    yield _judge(case, estates, start_up)
                except Exception as error:  # the other cases are still worth their figures
                    yield f"{case.name}: {error!r}", False


def _judge(case, estates, start_up):
    times, faults = {}, dict.fromkeys(ways := _ways(case))
    for _ in range(_TRIES):
        for way in faults:
            for each in estates:
                spent = _time(case, ways[way], each, least=1 if way == COMMAND else 2)
                times[way, each.scale] = min(spent, times.get((way, each.scale), spent))
        faults = {way: why for way in ways if (why := _fault(case, way, times, start_up))}
        if not faults:
            break
    figures = ", ".join(f"{way} {times[way, 1]:.0f}/{times[way, 10]:.0f}" for way in ways)
    return "; ".join([f"{case.name}: {figures}", *faults.values()]), not faults


def _ways(case):
    """By interface, a function of the estate and of what the case is given."""
    ways = {
        CLIENT: case.call and (lambda e, it: case.call(e.client, e, it)),
        HTTP: case.call and case.over_http and (lambda e, it: case.call(e.remote, e, it)),
        COMMAND: case.command
        and (lambda e, it: e.site.cli(*(w.format(e=e, it=it) for w in case.command.split()))),
        PAGE: case.page and (lambda e, _: e.browser.get(case.page.format(e=e)).raise_for_status()),
    }
    return {way: act for way, act in ways.items() if act}


def _time(case, act, estate, least):
    """A first call fills caches, and a single quick one is mostly noise."""
    began, times = time.monotonic(), []
    while len(times) < least or (len(times) < 5 and time.monotonic() < began + 0.1):
        it = case.given and case.given(estate)
        times.append(_ms(act, estate, it))
        estate.quieten()
    return min(times)


def _ms(act, *arguments):
    began = time.perf_counter()
    act(*arguments)
    return (time.perf_counter() - began) * 1000


def _fault(case, way, times, start_up):
    fixed = start_up if way == COMMAND else 0
    usual, tenfold = (max(1, times[way, scale] - fixed) for scale in (1, 10))
    # A command's own work is lost in the noise of its start, but is no less than the client's.
    usual = max(usual, times.get((CLIENT, 1), 0))
    if tenfold > usual * MOST_GROWTH[case.grows] + NOISE[way]:
        return (
            f"the {way} grows {tenfold / usual:.0f}x for {'10x' if case.grows else 'the same'} work"
        )
    if way != CLIENT and case.call and tenfold > times[CLIENT, 10] * MOST_OVER_CLIENT + NOISE[way]:
        return f"the {way} takes {tenfold / times[CLIENT, 10]:.0f}x the client's time"
    return None
