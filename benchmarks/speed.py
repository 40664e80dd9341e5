"""A chain, a fan-out and an event's first task, on both buses and beside other orchestrators.

PEERS names a file of their results, a JSON line each. RIVAL is a command that prints one such line
for the peer to beat. It runs between our repeats, so that both meet the same machine. CHART names
an SVG file to write.
"""

import json
import os
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median, quantiles

from benchmarks import chart, floor
from benchmarks.race import track
from tests.support.kafka import Broker

EMBEDDED, KAFKA = "Headrace, embedded", "Headrace, one broker"
RIVAL = "Temporal, tuned"
HOP, FAN, REACT = "chain_ms_per_hop", "fan_tasks_per_s", "react_ms"
MEMORY, CPU = "idle_mb", "idle_cpu_pct"
# How many times better than Temporal each must be.
TARGETS = {
    EMBEDDED: {HOP: 3, FAN: 5, REACT: 2, MEMORY: 1},
    KAFKA: {HOP: 1, FAN: 2, REACT: 0.5},
}
IDLE_CPU_UNDER = {EMBEDDED: 1, KAFKA: 3}


class ProductionBroker(Broker):
    java_options = ""


def measure():
    results = defaultdict(list)
    for line in Path(os.environ.get("PEERS") or os.devnull).read_text().splitlines():
        _enter_peer(results, line)
    with tempfile.TemporaryDirectory() as folder, ProductionBroker(Path(folder)) as broker:
        floor.kafka_ms(broker.servers, hops=1500)  # a broker in service has compiled its code
        for _ in range(int(os.environ.get("REPEATS") or 3)):
            if rival := os.environ.get("RIVAL"):
                _enter_peer(results, subprocess.check_output(rival, shell=True, text=True))
            results[EMBEDDED].append(_race() | {"floor": floor.embedded_ms()})
            results[KAFKA].append(_race(broker.address) | {"floor": floor.kafka_ms(broker.servers)})
            for name, kafka in ((EMBEDDED, None), (KAFKA, broker.address)):
                results[f"{name}, isolated"].append(_race(kafka, isolated=True))
        broker_mib = broker.nodes()[0].memory_full_info().pss / 2**20
        yield f"the broker, which the figures below leave out, holds {broker_mib:.0f} MiB", True

    medians = {
        name: {field: median(each[field] for each in repeats) for field in TARGETS[EMBEDDED]}
        for name, repeats in results.items()
    }
    for name, repeats in results.items():
        yield f"{name} ({len(repeats)}x): {describe(repeats)}", True
    for name in TARGETS:
        yield from _judge(name, results[name], medians)
    if path := os.environ.get("CHART"):
        Path(path).write_text(chart.draw(dict(sorted(medians.items(), key=lambda r: r[1][HOP]))))


def _enter_peer(results, line):
    if line.strip():
        result = json.loads(line)
        results[_name_of(result, results)].append(result)


def _name_of(result, results):
    """A peer's variants differ only in their notes, and must not be averaged together."""
    name = result["peer"].title().replace("Dbos", "DBOS")
    if name == "Temporal":
        name = RIVAL if "WAL mode" in result["notes"] else "Temporal, stock"
    while name in results and results[name][0]["notes"] != result["notes"]:
        name += "'"
    return name


def _race(kafka=None, *, isolated=False):
    with track(kafka, isolated=isolated) as ready:
        return figures_of(ready)


def figures_of(ready):
    """In the peers' order, so the first fan-out finds only one worker started."""
    memory, cpu = ready.idle()
    reacts, hops, cold = [ready.react_ms() for _ in range(5)], ready.hops_ms(), ready.fan_rate()
    return {
        HOP: median(hops),
        FAN: cold,
        REACT: median(reacts),
        MEMORY: memory,
        CPU: cpu,
        "hops": hops,
        "reacts": reacts,
        "fan_again": ready.fan_rate(),
    }


def describe(repeats):
    parts = []
    for field in (HOP, FAN, "fan_again", REACT, MEMORY, CPU):
        if values := [each[field] for each in repeats if field in each]:
            spread = f" ({min(values):.1f} to {max(values):.1f})" if values[1:] else ""
            parts.append(f"{field} {median(values):.1f}{spread}")
    for field in ("hops", "reacts"):
        if samples := [sample for each in repeats for sample in each.get(field, ())]:
            p99 = quantiles(samples, n=100, method="inclusive")[-1]
            parts.append(f"p99 of {len(samples)} {field} {p99:.1f}")
    return "; ".join(parts)


def _judge(name, repeats, medians):
    least, hop = median(each["floor"] for each in repeats), medians[name][HOP]
    yield (
        f"{name}: the floor of a hop is {least:.2f} ms, and it takes {hop / least:.1f}x that",
        True,
    )
    cpu, most = median(each[CPU] for each in repeats), IDLE_CPU_UNDER[name]
    yield f"{name}: idles at {cpu:.1f}% of a core (under {most}%)", cpu < most
    for field, target in TARGETS[name].items() if RIVAL in medians else ():
        ratio = medians[RIVAL][field] / medians[name][field]
        ratio = 1 / ratio if field == FAN else ratio
        yield f"{name}: {field} is {ratio:.2f}x as good as Temporal's ({target}x)", ratio >= target
