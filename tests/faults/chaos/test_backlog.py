"""Ten million records wait on a topic, and cost the services nothing."""

import psutil
import pytest

from headrace_model.limits import MIB
from tests.support.probes import eventually
from tests.support.user_topics import fill

RECORDS, KEYS = 10_000_000, 100_000
WORKFLOWS = """
    @task(pool=Pool("partner", rate="5/s"))
    def call():
        mark("called")

    @workflow(on=Topic("orders").key_by("key"))
    def flow():
        call()

    @workflow
    def other():
        empty()
"""


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_memory_and_queued_runs_do_not_grow_with_the_backlog(site):
    site.define(WORKFLOWS)
    up = psutil.Process(site.up().pid)
    records = [(b"k%d" % number, b"1") for number in range(KEYS)]

    def measure(written):
        def lag():
            live = next(it.live for it in site.client.workflows() if it.name == "flow")
            return live.topics[0].records if live and live.topics else 0

        calls = len(site.marks())
        eventually(lambda: len(site.marks()) > calls + 100)
        eventually(lambda: lag() > written - KEYS // 2)
        unfinished, memory = written - lag() - len(site.marks()), up.memory_info().rss
        print(f"{lag():,} records wait, with {unfinished:,} runs, in {memory // MIB} MiB")
        assert unfinished < 1500
        return memory

    fill(site, "orders", records)
    at_first = measure(KEYS)
    fill(site, "orders", records * (RECORDS // KEYS - 1))
    assert measure(RECORDS) < at_first + 100 * MIB
    assert site.client.start("other", wait=True).state == "success"
