"""How fast a backlog on a user's topic is read, filtered or batched, and what a record costs."""

import json
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.stage import stage
from tests.support.kafka import Broker
from tests.support.user_topics import KafkaTopic, fill

RECORDS = 400_000
WANTED_RATE = 20_000
MOST_GROWTH = 1.5  # of a record's cost, from the fewest keys to the most
FILTERED = """.where("data.status == 'placed'").key_by("data.customer")"""
# Its batches stay open, as the runs of 100,000 keys would measure the runner and not the reading.
BY_KEY = """.key_by("data.customer").batch(500, wait="1h")"""
CASES = (
    ("filtered", FILTERED, (1000, 100_000)),
    ("in batches of 500", """.batch(500, wait="1s")""", (1000,)),
    ("batched by key", BY_KEY, (1000, 100_000)),
)
WORKFLOW = """
    @workflow(on=Topic("{topic}"){rules})
    def flow():
        empty("nothing")
"""


def measure():
    yield from _measure_on("embedded", None)
    with tempfile.TemporaryDirectory() as folder, Broker(Path(folder)) as broker:
        yield from _measure_on("Kafka", broker)


def _measure_on(bus, broker):
    for case, rules, key_counts in CASES:
        costs = []
        for keys in key_counts:
            rate, cost, memory = read_backlog(broker, rules, keys)
            costs.append(cost)
            yield (
                f"{bus}, {case}, {keys:,} keys: {rate:,.0f} records a second, "
                f"{cost * 1e6:.0f} µs of CPU each, in {memory / 2**20:.0f} MiB",
                rate >= WANTED_RATE and cost <= MOST_GROWTH * costs[0],
            )


def read_backlog(broker, rules, keys):
    """Records a second, the CPU seconds that each costs `up`, and its memory at the end."""
    with stage(broker and broker.address) as site:
        topic = f"{site.namespace}-orders"
        if broker:
            KafkaTopic(broker, topic).create(4)
        up = psutil.Process(site.up(WORKFLOW.format(topic=topic, rules=rules)).pid)
        site.client.pause("flow")
        fill(site, topic, [order(number, keys) for number in range(RECORDS)])
        _await_lag(site, RECORDS)
        began, spent = time.monotonic(), sum(up.cpu_times()[:2])
        site.client.resume("flow")
        _await_lag(site, 0)
        seconds, cost = time.monotonic() - began, sum(up.cpu_times()[:2]) - spent
        return RECORDS / seconds, cost / RECORDS, up.memory_info().rss


def order(number, keys):
    """One in a thousand is placed."""
    customer = f"customer-{number * 7919 % keys}"
    status = "viewed" if number % 1000 else "placed"
    data = {"id": f"order-{number}", "customer": customer, "status": status, "total": 12.5}
    return customer.encode(), json.dumps(data | {"items": [{"sku": "a-1", "count": 2}]}).encode()


def _await_lag(site, records):
    while True:
        (flow,) = site.client.workflows()
        if flow.live and [each.records for each in flow.live.topics] == [records]:
            return
        time.sleep(0.2)
