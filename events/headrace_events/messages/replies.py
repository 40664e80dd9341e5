"""The JSON documents that services reply with, and how a core replies."""

from datetime import datetime

import msgspec
from msgspec import Struct

from headrace_events.messages.operations import Action, Reply, Request
from headrace_events.messages.work import Event
from headrace_events.processor.step import Step


class TriggerState(Struct, frozen=True):
    workflow: str
    paused_by: str | None
    pending: int  # batches of events: one update, one tick, or files that settled together
    missing: list[str]
    errors: dict[str, str]
    next_tick: datetime | None
    events: list[Event] = []


class RunnerState(Struct, frozen=True):
    id: str
    host: str
    slots: int
    busy: int
    queues: tuple[str, ...]
    heard_at: datetime | None
    draining: bool


class QueueLoad(Struct, frozen=True):
    waiting: int = 0
    running: int = 0
    demand: int = 0  # the slots it could use now: a task that a full pool holds back needs none


class PoolState(Struct, frozen=True):
    name: str
    slots: int
    busy: int
    waiting: int


class DispatchState(Struct, frozen=True):
    runners: list[RunnerState]
    waiting: dict[str, int]  # ready tasks, by queue
    reasons: dict[str, str]  # by task, for the run that was asked about
    load: dict[str, QueueLoad] = {}
    pools: list[PoolState] = []  # those that a task holds or waits for


def reply(step: Step, request: Request, answer: object = None) -> None:
    step.emit(Reply(request.request, step.pack(msgspec.json.encode(answer))))


def refuse(step: Step, request: Request, why: str) -> None:
    step.emit(Reply(request.request, refusal=why))


def audit(step: Step, request: Request, verb: str, subject: str, detail: str | None = None) -> None:
    """Add the request to the audit trail, in the same transaction that carries it out."""
    step.emit(
        Action(request.request, step.now, request.by, verb, subject, request.workflow, detail)
    )
