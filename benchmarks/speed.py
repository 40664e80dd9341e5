"""A chain, a fan-out, an event's first task and a stream of runs, on both buses, beside Restate.

RIVAL is a command that prints Restate's results as a JSON line. It runs between our repeats, so
that both meet the same machine. PEERS names a file of such lines for other orchestrators, and
CHART an SVG file to write.
"""

import json
import os
import subprocess
import tempfile
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean, median, quantiles

from benchmarks import chart, floor
from benchmarks.race import track
from tests.support.kafka import Broker

EMBEDDED, KAFKA = "Headrace, embedded", "Headrace, one broker"
RIVAL = "Restate"
HOP, FAN, REACT = "chain_ms_per_hop", "fan_tasks_per_s", "react_ms"
STREAM, MEAN_HOP, PLANNED_HOP = "stream_runs_per_s", "chain_mean_ms_per_hop", "planned_hop_ms"
MEMORY, CPU = "idle_mb", "idle_cpu_pct"
# How many times as good as Restate each must be.
TARGETS = {
    EMBEDDED: {HOP: 4, REACT: 2.5, FAN: 2.5, STREAM: 2.5},
    KAFKA: {HOP: 1.25, REACT: 1, FAN: 1, STREAM: 1.5},
}
IDLE_CPU_UNDER = {EMBEDDED: 1, KAFKA: 3}
_FLOORS = {HOP: "hop", PLANNED_HOP: "planned hop", REACT: "event"}
_FIELDS = (HOP, MEAN_HOP, PLANNED_HOP, REACT, FAN, "fan_again", STREAM, MEMORY, CPU)


class ProductionBroker(Broker):
    java_options = ""


@contextmanager
def warm_broker():
    """A broker in service has compiled its code."""
    with tempfile.TemporaryDirectory() as folder, ProductionBroker(Path(folder)) as broker:
        floor.kafka_ms(broker.servers, rounds=500)
        with track(broker.address) as ready:
            for workload in ("stream", *["chain", "braid"] * 6):
                ready.run(workload, rest=0)
        yield broker


def measure():
    results = defaultdict(list)
    for line in Path(os.environ.get("PEERS") or os.devnull).read_text().splitlines():
        _enter_peer(results, line)
    with warm_broker() as broker:
        for _ in range(int(os.environ.get("REPEATS") or 3)):
            if rival := os.environ.get("RIVAL"):
                _enter_peer(results, subprocess.check_output(rival, shell=True, text=True))
            for name, on in ((EMBEDDED, None), (KAFKA, broker)):
                results[name].append(_race(on, with_idle=not results[name]))
        broker_mib = broker.nodes()[0].memory_full_info().pss / 2**20
        yield f"the broker, which the figures below leave out, holds {broker_mib:.0f} MiB", True

    medians = {name: _medians(repeats) for name, repeats in results.items()}
    for name, repeats in results.items():
        yield f"{name} ({len(repeats)}x): {describe(repeats)}", True
    if RIVAL not in medians:
        yield "not compared with Restate: set RIVAL to a command that measures it", True
    for name in TARGETS:
        yield from _judge(name, results[name], medians)
    yield _isolation()
    if path := os.environ.get("CHART"):
        Path(path).write_text(chart.draw(dict(sorted(medians.items(), key=lambda r: r[1][HOP]))))


def _enter_peer(results, line):
    if line.strip():
        result = json.loads(line)
        results[_name_of(result, results)].append(result)


def _name_of(result, results):
    """A peer's variants differ only in their notes, and must not be averaged together."""
    name = result["peer"].title().replace("Dbos", "DBOS")
    if name == RIVAL and "call to another service" not in result["notes"]:
        name += ", steps"  # which run before they are stored, so a crash repeats them
    while name in results and results[name][0]["notes"] != result["notes"]:
        name += "'"
    return name


def _race(broker, with_idle):
    with track(broker and broker.address) as ready:
        figures = (idle_figures(ready) if with_idle else {}) | figures_of(ready)
        planned = ready.hops_ms("braid")
        figures |= {STREAM: ready.stream_rate(), PLANNED_HOP: median(planned)}
    floors = floor.kafka_ms(broker.servers) if broker else floor.embedded_ms()
    return figures | {"planned hops": planned, "floors": floors}


def idle_figures(ready):
    return dict(zip((MEMORY, CPU), ready.idle(), strict=True))


def figures_of(ready):
    """In the peers' order, so the first fan-out finds only one worker that has run a task."""
    reacts, hops, cold = [ready.react_ms() for _ in range(5)], ready.hops_ms(), ready.fan_rate()
    return {
        HOP: median(hops),
        MEAN_HOP: fmean(hops),
        FAN: cold,
        REACT: median(reacts),
        "hops": hops,
        "react_samples_ms": reacts,
        "fan_again": ready.fan_rate(),
    }


def _values(repeats, field):
    return [each[field] for each in repeats if each.get(field) is not None]


def _medians(repeats):
    return {field: median(values) for field in _FIELDS if (values := _values(repeats, field))}


def describe(repeats):
    parts = []
    for field, middle in _medians(repeats).items():
        values, places = _values(repeats, field), 2 if middle < 10 else 1
        spread = f" ({min(values):.{places}f} to {max(values):.{places}f})" if values[1:] else ""
        parts.append(f"{field} {middle:.{places}f}{spread}")
    for field in ("hops", "planned hops", "react_samples_ms"):
        if samples := [sample for each in _values(repeats, field) for sample in each]:
            p99 = quantiles(samples, n=100, method="inclusive")[-1]
            parts.append(f"p99 of {len(samples)} {field} {p99:.1f}")
    return "; ".join(parts)


def _judge(name, repeats, medians):
    ours, theirs = medians[name], medians.get(RIVAL)
    for field, step in _FLOORS.items():
        least = median(each["floors"][step] for each in repeats)
        times = ours[field] / least
        yield f"{name}: the floor of each {step} is {least:.2f} ms; it takes {times:.1f}x", True
    cpu, most = ours[CPU], IDLE_CPU_UNDER[name]
    yield f"{name}: idles at {cpu:.1f}% of a core (under {most}%)", cpu < most
    if not theirs:
        return
    for field, target in TARGETS[name].items():
        ratio = ours[field] / theirs[field]
        ratio = ratio if field in (FAN, STREAM) else 1 / ratio
        yield f"{name}: {field} is {ratio:.2f}x as good as Restate's ({target}x)", ratio >= target
    for field, rivals in ((MEAN_HOP, MEAN_HOP), (PLANNED_HOP, HOP)):
        yield f"{name}: {field} is {theirs[rivals] / ours[field]:.2f}x as good as Restate's", True


def _isolation():
    with track() as plain, track(isolated=True) as isolated:
        pairs = [
            [(median(each.hops_ms()), each.fan_rate()) for each in (plain, isolated)]
            for _ in range(2)
        ]
    (plain_hop, plain_rate), (hop, rate) = pairs[-1]  # by then every worker has started
    return (
        f"isolated=True, embedded: a hop takes {hop:.1f} ms, {hop / plain_hop:.1f}x a plain one's, "
        f"and a task of a fan-out {1000 / rate:.1f} ms, {plain_rate / rate:.1f}x"
    ), True
