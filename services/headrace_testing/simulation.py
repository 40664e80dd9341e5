"""Delivers the services' messages as the bus would, and skips time when everything is waiting."""

from collections import Counter, deque
from collections.abc import Collection, Iterable
from datetime import datetime, timedelta
from typing import Any

import msgspec
from msgspec.structs import replace

from headrace_events.installation.catalog import Definition
from headrace_events.messages.attempts import (
    AttemptEnded,
    AttemptStarted,
    Outcome,
    Result,
    TaskReady,
    TaskWithdrawn,
)
from headrace_events.messages.base import Message
from headrace_events.messages.payloads import Blob, Payload, digest_of
from headrace_events.messages.public import AssetUpdate, DeadLetter, RunStatus, TaskStatus
from headrace_events.messages.runs import Release, RunRequest
from headrace_events.messages.trigger_inbox import FindPartner
from headrace_model.approvals import FOR_APPROVAL, asked_by
from headrace_model.errors import HeadraceError
from headrace_model.spec import Workflow
from headrace_model.states import TaskState
from headrace_testing import runner
from headrace_testing.answers import Answers, answer_to
from headrace_testing.driver import Driver
from headrace_testing.fed_events import FedEvent, arrivals
from headrace_testing.project import Project
from headrace_testing.ready_tasks import ReadyTasks
from headrace_testing.results import Fed, Run, Update
from headrace_testing.trigger_service import TriggerService

NO_BUNDLE = Blob("", "", 0, 0, 0)
_MOST_GENERATIONS = 100


class NeverEnds(HeadraceError):
    """The run waits for something that will not happen in this test."""


class Simulation:
    def __init__(
        self,
        planner: Driver,
        project: Project,
        inline_runner: runner.InlineRunner,
        answers: Answers,
        max_polls: int,
        events: Iterable[FedEvent] = (),
    ) -> None:
        self.definitions = {
            name: _definition(built.spec, planner) for name, built in project.workflows.items()
        }
        self.dead_letters: list[str] = []
        triggers = [each.trigger for each in self.definitions.values()]
        sources = (it for each in triggers for it in (*each.leaves, *each.listens_to))
        self._arrivals = arrivals(events, set(map(str, sources)), planner.now)
        self._planner = planner
        self._project = project
        self._runner = inline_runner
        self._answers = answers
        self._max_polls = max_polls
        self._messages: deque[Message] = deque()
        self._ready = ReadyTasks(planner.now)
        self._runs: dict[str, Run] = {}
        self._generations: Counter[str] = Counter()  # how many ancestors each run has
        self._is_chain = False
        self._causes: Counter[str] = Counter()  # how many runs led to each, one after the other
        self._waiting: dict[tuple[str, str], TaskStatus] = {}  # by run id and task, as is the next
        self._polls: dict[tuple[str, str], int] = {}

    def run(self, request: RunRequest) -> Run:
        """Run this one request. No trigger fires."""
        self._deploy((), self._planner.now)
        self._messages.append(request)
        while self._take_a_step():
            pass
        return self._ended(self._runs[request.run_id])

    def feed(self, workflows: Collection[str], ticks_for: timedelta) -> Fed:
        """Let these workflows' triggers start their runs. Several also start each other."""
        self._is_chain = len(workflows) > 1
        times = [self._planner.now + ticks_for, *(each.event.time for each in self._arrivals)]
        self._deploy(workflows, max(times))
        while self._take_a_step():
            pass
        runs = [self._ended(run) for run in self._runs.values() if not self._generations[run.id]]
        states = list(map(self._triggers.state_of, workflows))
        missing = {state.workflow: state.missing for state in states}
        return Fed(runs, self.dead_letters, sum(state.pending for state in states), missing)

    def _deploy(self, triggered: Collection[str], last_tick: datetime) -> None:
        definitions = []
        for name, each in self.definitions.items():
            trigger = replace(
                each.trigger,
                on=each.trigger.on if name in triggered else None,
                end=min(each.trigger.end or last_tick, last_tick),
                deadline=None,
                starts_paused=False,
                pauses_for_past_ticks=False,
            )
            definitions.append(replace(each, trigger=trigger))
        self._triggers = TriggerService(self._planner, definitions, self._arrivals)

    def _ended(self, run: Run) -> Run:
        if not run.state.ended:
            raise NeverEnds(
                f"The run of {run.workflow} would never end.\n{''.join(self._describe_waits())}"
                "Give such a task a stand-in in `replace`, an approval its answer in `approve`, "
                "or feed the event that it waits for."
            )
        return run

    def _take_a_step(self) -> bool:
        if self._messages:
            self._deliver(self._messages.popleft())
        elif ready := self._ready.take():
            self._attempt(ready)
        elif (due := self._next_due()) and not self._has_only_spent_sensors():
            due = max(due, self._planner.now)
            self._ready.advance_to(due)
            self._messages += self._planner.advance_to(due)
            self._messages += self._triggers.advance_to(due)
        else:
            return False
        return True

    def _next_due(self) -> datetime | None:
        dues = (self._planner.next_due, self._ready.next_due, self._triggers.next_due)
        return min(filter(None, dues), default=None)

    def _deliver(self, message: Message) -> None:
        match message:
            case TaskReady():
                self._ready.add(message)
            case TaskWithdrawn(attempt) if self._ready.remove(attempt.id):
                cancelled = Result(Outcome.CANCELLED)
                self._send_to_planner(AttemptEnded(attempt, self._planner.now, cancelled))
            case RunStatus():
                self._on_run_status(message)
                if self._is_chain and message.state.ended:
                    self._messages += self._triggers.tell_followers(message)
            case TaskStatus():
                self._on_task_status(message)
            case AssetUpdate(asset, _, partition, data, str(run_id)):
                self._runs[run_id].updates.append(Update(asset, partition, self._load(data)))
                tell = self._triggers.publish if self._is_chain else self._triggers.tell_listeners
                self._messages += tell(message)
            case DeadLetter():
                self.dead_letters.append(message.reason)
            case FindPartner(workflow) if workflow not in self.definitions:
                pass  # a partner from outside the test is taken to be deployed, and never to run
            case _ if message.topic is FindPartner.topic:
                self._messages += self._triggers.send(message)
            case _ if message.topic is RunRequest.topic:
                self._send_to_planner(message)

    def _attempt(self, ready: TaskReady) -> None:
        now, key = self._planner.now, (ready.attempt.run_id, ready.task)
        self._send_to_planner(AttemptStarted(ready.attempt, now, runner.NAME))
        result = self._runner.execute(ready)
        self._messages += self._runner.undelivered
        self._runner.undelivered.clear()
        if result.outcome is Outcome.RESCHEDULED:
            self._polls[key] = self._polls.get(key, 0) + 1
        self._send_to_planner(AttemptEnded(ready.attempt, now, result))

    def _on_run_status(self, status: RunStatus) -> None:
        if status.run_id not in self._runs:
            nodes = self._project.workflows[status.workflow].spec.root.nodes
            self._runs[status.run_id] = run = Run.requested(status, (node.name for node in nodes))
            if status.parent_run_id:
                self._add_child(run, self._runs[status.parent_run_id])
        self._runs[status.run_id].note(status, self._load(status.events, status.events_blob))
        if self._is_chain and status.state.ended:
            self._require_an_end(self._runs[status.run_id])

    def _require_an_end(self, run: Run) -> None:
        earlier = (self._causes[it.run_id] for it in run.events if it.run_id and not it.context)
        self._causes[run.id] = max(earlier, default=0) + 1
        if self._causes[run.id] > _MOST_GENERATIONS:
            raise NeverEnds(
                f"Runs go on starting each other, over {_MOST_GENERATIONS} in a row. "
                f"Leave {run.workflow} out of the list, or replace the task that starts it."
            )

    def _add_child(self, child: Run, parent: Run) -> None:
        parent.children.append(child)
        self._generations[child.id] = self._generations[parent.id] + 1
        if self._generations[child.id] > _MOST_GENERATIONS:
            raise NeverEnds(
                f"Child runs go on starting others, for over {_MOST_GENERATIONS} generations. "
                f"Replace the task of {parent.workflow} that runs {child.workflow}."
            )

    def _on_task_status(self, status: TaskStatus) -> None:
        result = self._load(status.result, status.result_blob)
        values = self._load(status.values, status.values_blob)
        given = self._runner.as_given(status, result, values)
        self._runs[status.run_id].note_task(status, *given, self._runner.reports_in(values))
        key = status.run_id, status.task
        if status.state is TaskState.WAITING and not status.retry_at:
            self._waiting[key] = status
            self._answer_if_approval(status, values)
        else:
            self._waiting.pop(key, None)
        if status.state.ended:
            # What a sensor looks for may have just been made, so each starts its count again.
            self._polls = {other: 0 for other in self._polls if other != key}

    def _answer_if_approval(self, status: TaskStatus, values: Any) -> None:
        if (reason := status.reason or "").startswith(FOR_APPROVAL):
            answer = answer_to(status, asked_by(reason, values), self._answers)
            self._messages += [answer] if answer else []

    def _has_only_spent_sensors(self) -> bool:
        """Whether all that waits for a timer or a rate is sensors that have had all their polls."""
        spent = [key for key in self._waiting if self._polls.get(key, 0) >= self._max_polls]
        if self._triggers.next_due:
            return False
        state = self._planner.state
        timers = len(state.scan("timer/")) - len(state.scan("timer/expire/"))
        return bool(spent) and len(spent) == timers + len(self._ready)

    def _describe_waits(self) -> Iterable[str]:
        for key, status in self._waiting.items():
            polls = self._polls.get(key)
            what = f"was still false after {polls:,} polls" if polls else f"waits {status.reason}"
            yield f"  {status.task} in {status.workflow} {what}\n"

    def _send_to_planner(self, message: Message) -> None:
        self._messages += self._planner.send(message)

    def _load(self, json: str | None, blob: Blob | None = None) -> Any:
        return msgspec.json.decode(self._planner.unpack(Payload(json, blob)))


def _definition(spec: Workflow, planner: Driver) -> Definition:
    encoded = msgspec.json.encode(spec)
    release = Release(digest_of(encoded), planner.pack(encoded), NO_BUNDLE)
    return Definition(spec.name, release, spec.trigger)
