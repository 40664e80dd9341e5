"""OpenTelemetry traces, made from the planner's statuses: one a run, with a span an attempt.

Every id is derived from the run's, so that spans sent before and after a restart fit together.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import NamedTuple

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import Decision

from headrace_events.messages.base import Message
from headrace_events.messages.public import RunStatus, TaskStatus
from headrace_events.system.threads import start_thread
from headrace_model.bounded_cache import BoundedCache
from headrace_model.names import derive_id
from headrace_model.states import RunState, TaskState
from headrace_server.monitoring.monitor import MAX_START_TIMES
from headrace_server.wiring import Listener

_FLUSH_SECONDS = 5
_ERROR_LENGTH = 1000


@contextmanager
def tracing() -> Iterator[Listener]:
    ids = _FixedIds()
    resource = Resource.create()
    if str(resource.attributes["service.name"]).startswith("unknown_service"):
        resource = resource.merge(Resource({"service.name": "headrace"}))
    provider = TracerProvider(resource=resource, id_generator=ids, shutdown_on_exit=False)
    # The usual queue would drop most of a large map's spans.
    queue = None if os.environ.get("OTEL_BSP_MAX_QUEUE_SIZE") else 16_384
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(), max_queue_size=queue))
    try:
        yield _Spans(provider, ids).on_message
    finally:
        with suppress(TimeoutError):  # a collector that is down must not hold up the exit
            start_thread(provider.shutdown).result(_FLUSH_SECONDS)


class _FixedIds(IdGenerator):
    trace_id = span_id = 0

    def generate_trace_id(self) -> int:
        return self.trace_id

    def generate_span_id(self) -> int:
        return self.span_id


class _Phase(NamedTuple):
    state: TaskState
    since: datetime
    is_between_attempts: bool = False


class _Spans:
    def __init__(self, provider: TracerProvider, ids: _FixedIds) -> None:
        self._tracer = provider.get_tracer("headrace")
        self._sampler = provider.sampler
        self._ids = ids
        self._runs = BoundedCache[int, datetime](MAX_START_TIMES)
        self._tasks = BoundedCache[int, _Phase](MAX_START_TIMES)

    def on_message(self, message: Message) -> None:
        if isinstance(message, RunStatus):
            self._on_run(message)
        elif isinstance(message, TaskStatus) and message.attempts:
            self._on_task(message)

    def _on_run(self, status: RunStatus) -> None:
        run = hash((status.run_id, status.repairs))
        began = self._runs.take(run)
        if status.state.ended:
            error = (status.reason or "failed") if status.state is RunState.FAILED else None
            self._send(status, began, error)
        else:
            self._runs.put(run, began or status.time)

    def _on_task(self, status: TaskStatus) -> None:
        task = hash((status.run_id, status.task, status.repairs))
        phase = self._tasks.take(task)
        if status.retry_at:
            self._tasks.put(task, _Phase(status.state, status.time, is_between_attempts=True))
        elif not status.state.ended:
            is_polling = phase and phase.state is TaskState.RUNNING
            since = phase.since if phase and is_polling else status.time
            self._tasks.put(task, _Phase(status.state, since))
            return
        if not (phase and phase.is_between_attempts):
            has_failed = status.retry_at or status.state.is_failure
            error = (status.error or "failed") if has_failed else None
            self._send(status, phase.since if phase else None, error)

    def _send(
        self, status: RunStatus | TaskStatus, began: datetime | None, error: str | None
    ) -> None:
        trace_id = int(derive_id(status.run_id, "high") + derive_id(status.run_id, "low"), 16)
        span_id = int(derive_id(status.run_id, status.repairs), 16)
        name, context = status.workflow, Context()
        attributes: dict[str, str | int] = {
            "headrace.workflow": status.workflow,
            "headrace.run_id": status.run_id,
            "headrace.state": status.state.value,
        }
        if isinstance(status, TaskStatus):
            name, context = status.node, self._parent_context(trace_id, span_id)
            span_id = int(derive_id(span_id, status.task, status.attempts), 16)
            attributes |= {"headrace.task": status.task, "headrace.attempt": status.attempts}
            if status.retry_at:
                attributes["headrace.state"] = "retried"
        if began is None:
            attributes["headrace.start_unknown"] = True
        self._ids.trace_id, self._ids.span_id = trace_id, span_id
        start = _nanoseconds(min(began or status.time, status.time))
        span = self._tracer.start_span(name, context, attributes=attributes, start_time=start)
        if error:
            span.set_status(trace.StatusCode.ERROR, error[:_ERROR_LENGTH])
        span.end(_nanoseconds(status.time))

    def _parent_context(self, trace_id: int, span_id: int) -> Context:
        """The run's span is made last, so predict what the sampler will say of it."""
        decision = self._sampler.should_sample(Context(), trace_id, "").decision
        is_sampled = decision is Decision.RECORD_AND_SAMPLE
        flags = trace.TraceFlags(trace.TraceFlags.SAMPLED if is_sampled else 0)
        parent = trace.SpanContext(trace_id, span_id, is_remote=False, trace_flags=flags)
        return trace.set_span_in_context(trace.NonRecordingSpan(parent), Context())


def _nanoseconds(moment: datetime) -> int:
    return round(moment.timestamp() * 1e6) * 1000
