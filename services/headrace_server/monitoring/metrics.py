"""Prometheus metrics. The series stay few: only the largest backlogs are labelled by workflow."""

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    Metric,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from headrace.history.documents import Backlog
from headrace.history.local_copy import History
from headrace_events import topics
from headrace_events.messages.attempts import AttemptEnded, Outcome
from headrace_events.messages.base import Message
from headrace_events.messages.public import ALERT_STATES, Alert, DeadLetter, RunStatus, TaskStatus
from headrace_events.processor.step import Step
from headrace_events.records import Positions
from headrace_model.bounded_cache import BoundedCache
from headrace_model.errors import Unreachable
from headrace_model.policy import DEFAULT_QUEUE
from headrace_model.states import RunState, TaskState
from headrace_server.monitoring.monitor import MAX_START_TIMES
from headrace_server.monitoring.queues import NO_LOAD, active_dispatcher
from headrace_server.wiring import Services
from headrace_trigger.core.triggers import Triggers

_LATENCY_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 30, 60, 300, 1800)
_LAG_SECONDS = 2
_LABELLED_BACKLOGS = 50


class Metrics:
    content_type = "text/plain; version=0.0.4; charset=utf-8"

    def __init__(self, names: Sequence[str]) -> None:
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        self._readings: list[Metric] = []
        self._registry.register(self)
        self._queued_at = BoundedCache[int, datetime](MAX_START_TIMES)

        def counter(name: str, help: str, *labels: str, of: str | None = None) -> Counter:
            registry = self._registry if of is None or of in names else None
            return Counter(f"headrace_{name}", help, labels, registry=registry)

        runs = counter("run_states", "Runs that entered a state.", "state", of="planner")
        tasks = counter("task_states", "Tasks that entered a state.", "state", of="planner")
        # All start at zero, or a rate would miss the first failure.
        self._runs = {state: runs.labels(state.value) for state in RunState}
        self._tasks = {state: tasks.labels(state.value) for state in TaskState}
        self._lost = counter("attempts_lost", "Attempts whose lease ran out.", of="dispatcher")
        self._alerts = counter("alerts", "Alerts raised.", "state")
        for state in ALERT_STATES:
            self._alerts.labels(state)
        self._dead_letters = counter("dead_letters", "Records that could not be acted on.")
        self._latency = Histogram(
            "headrace_dispatch_latency_seconds",
            "From a task being queued to its start on a runner.",
            buckets=_LATENCY_BUCKETS,
            registry=self._registry if "planner" in names else None,
        )

    def count(self, message: Message) -> None:
        match message:
            case TaskStatus():
                self._tasks[message.state].inc()
                self._time_dispatch(message)
            case RunStatus():
                self._runs[message.state].inc()
            case AttemptEnded() if message.result.outcome is Outcome.LOST:
                self._lost.inc()
            case Alert():
                self._alerts.labels(message.state).inc()
            case DeadLetter():
                self._dead_letters.inc()

    def _time_dispatch(self, status: TaskStatus) -> None:
        attempt = hash((status.run_id, status.task, status.repairs, status.attempts))
        if status.state is TaskState.QUEUED:
            self._queued_at.put(attempt, status.time)
        elif (queued_at := self._queued_at.take(attempt)) and status.state is TaskState.RUNNING:
            # The start is by the runner's clock, which may be behind.
            self._latency.observe(max(0, (status.time - queued_at).total_seconds()))

    async def page(
        self,
        services: Services | None,
        history: History | None,
        *,
        is_healthy: bool,
        reaches_bus: bool,
    ) -> bytes:
        readings: list[Metric] = [_gauge("healthy", "Whether /healthz answers 200.", is_healthy)]
        if services:
            readings += [*_partition_metrics(services), *_runner_metrics(services)]
            # A dispatcher that is cut off may have been replaced, and would be counted twice.
            if reaches_bus:
                readings += [
                    await _lag(services),
                    *_topic_lag(services),
                    *_dispatcher_metrics(services),
                ]
        if history and reaches_bus:
            with suppress(Unreachable, TimeoutError):
                await asyncio.wait_for(history.catch_up(topics.RUN_STATUS), _LAG_SECONDS)
                now = datetime.now(UTC)
                readings += backlog_metrics(history.backlogs.largest_first(now), now)
        self._readings = readings
        return generate_latest(self._registry)

    def collect(self) -> Iterable[Metric]:
        return self._readings


def _gauge(name: str, help: str, value: float) -> Metric:
    return GaugeMetricFamily(f"headrace_{name}", help, value)


def backlog_metrics(largest_first: Sequence[Backlog], now: datetime) -> Iterator[Metric]:
    runs = GaugeMetricFamily("headrace_backlog_runs", "Queued runs.", labels=["workflow"])
    age = GaugeMetricFamily(
        "headrace_backlog_age_seconds", "The wait of the oldest queued run.", labels=["workflow"]
    )
    groups = {each.workflow: [each] for each in largest_first[:_LABELLED_BACKLOGS]}
    if rest := list(largest_first[_LABELLED_BACKLOGS:]):
        groups["(others)"] = rest
    for label, group in groups.items():
        runs.add_metric([label], sum(each.runs for each in group))
        age.add_metric([label], max(0, (now - min(each.since for each in group)).total_seconds()))
    yield from (runs, age)


def _partition_metrics(services: Services) -> Iterator[Metric]:
    owned = GaugeMetricFamily(
        "headrace_partitions_owned", "Partitions in this copy's share.", labels=["service"]
    )
    restarts = CounterMetricFamily(
        "headrace_partition_restarts",
        "Times that a partition failed and was restored from the bus.",
        labels=["service", "partition"],
    )
    stopped = GaugeMetricFamily(
        "headrace_partition_stopped",
        "Whether a partition is stopped, as the bus is not what it was.",
        labels=["service", "partition"],
    )
    for name, health in services.health.items():
        owned.add_metric([name], len(health.partitions))
        for number, loop in health.partitions.items():
            restarts.add_metric([name, str(number)], loop.restarts)
            stopped.add_metric([name, str(number)], loop.is_stopped)
    yield from (owned, restarts, stopped)


async def _lag(services: Services) -> Metric:
    lag = GaugeMetricFamily(
        "headrace_lag_records",
        "Offsets of an input that a partition has yet to handle.",
        labels=["service", "topic", "partition"],
    )
    loops = [
        (name, number, loop)
        for name, health in services.health.items()
        for number, loop in health.partitions.items()
    ]
    ends: Positions = {}
    if inputs := {partition for *_, loop in loops for partition in loop.positions}:
        with suppress(Unreachable, TimeoutError):
            ends = await asyncio.wait_for(services.installation.bus.ends(inputs), _LAG_SECONDS)
    for name, number, loop in loops:
        for partition, at in loop.positions.items():
            if partition in ends:
                lag.add_metric([name, partition.topic, str(number)], max(0, ends[partition] - at))
    return lag


def _topic_lag(services: Services) -> Iterator[Metric]:
    if (health := services.health.get("trigger")) is None:
        return
    gauge = GaugeMetricFamily(
        "headrace_topic_lag_records",
        "Records of a user's topic that a workflow has yet to read.",
        labels=["workflow", "topic", "source"],
    )
    for loop in health.partitions.values():
        if loop.processor and isinstance(core := loop.processor.machine.core, Triggers):
            for lag in core.topic_lags(Step(loop.processor.machine, datetime.now(UTC))):
                gauge.add_metric([lag.workflow, lag.topic, lag.source], lag.records)
    yield gauge


def _dispatcher_metrics(services: Services) -> Iterator[Metric]:
    if (dispatcher := active_dispatcher(services)) is None:
        return
    yield _gauge("runners", "Runners that hold a lease.", dispatcher.runner_count)
    loads = {DEFAULT_QUEUE: NO_LOAD} | dispatcher.queues()
    for field, help in (
        ("waiting", "Ready tasks that have no runner yet."),
        ("running", "Tasks that a runner holds."),
        ("demand", "Running tasks, and those waiting that a new runner could take."),
    ):
        gauge = GaugeMetricFamily(f"headrace_tasks_{field}", help, labels=["queue"])
        for queue, load in loads.items():
            gauge.add_metric([queue], getattr(load, field))
        yield gauge


def _runner_metrics(services: Services) -> Iterator[Metric]:
    if runner := services.runner:
        yield _gauge("runner_slots", "Tasks it can hold.", services.installation.settings.slots)
        yield _gauge("runner_slots_busy", "Tasks it holds.", runner.busy_slots)
        yield _gauge("runner_workers", "Worker processes, busy or warm.", runner.worker_count)
