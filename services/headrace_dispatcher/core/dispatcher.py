"""The dispatcher's core: assignments, and the leases of the runners that hold them.

It trusts its view of the runners only while it is *in sync*: caught up with its inputs, with no
gap since. After a takeover, a pause or an outage, its last heartbeats are old, and the silence
in between was not the runners' fault.

A deferred attempt stays with its runner, under the same lease, but gives up its slot. Once it has
woken it queues for one again, on that runner.
"""

from datetime import datetime, timedelta
from itertools import islice
from typing import Any

from msgspec import Struct, json
from msgspec.structs import replace

from headrace_dispatcher.core import explanations
from headrace_dispatcher.core.backlog import Backlog, Lane
from headrace_dispatcher.core.limit_usage import Usage, for_key, held_by, limits_of
from headrace_dispatcher.core.rates import Rates, StartsExpire
from headrace_dispatcher.core.state import (
    ASSIGNMENTS,
    COUNTERS,
    DEPARTED,
    RUNNERS,
    TASKS,
    Assignment,
    QueuedTask,
    Runner,
)
from headrace_events import topics
from headrace_events.clock import Jump
from headrace_events.messages.attempts import (
    AttemptEnded,
    AttemptRevoked,
    Deferral,
    HeartbeatProbe,
    Outcome,
    Result,
    RollCall,
    RunnerStatus,
    SlotGiven,
    TaskAssigned,
    TaskReady,
    TaskWithdrawn,
)
from headrace_events.messages.back_pressure import CountReady
from headrace_events.messages.operations import AskDispatcher, AskDispatcherBlobs
from headrace_events.messages.payloads import blob_ids
from headrace_events.messages.replies import QueueLoad
from headrace_events.processor.step import SOON, Core, Step
from headrace_events.records import Partition, Positions
from headrace_model.durations import describe_duration
from headrace_model.policy import Limit

_LONGEST_TICK = timedelta(seconds=1)
_TICKS_IN_A_GAP = 4
_ASSIGNMENTS_PER_STEP = 200
_DEPARTURE_KEPT = timedelta(minutes=10)
_SKEW_REPORTED_SECONDS = 30  # well above the time that a heartbeat takes to arrive
_DEPARTURES_PRUNED = 1000


class Tick(Struct, frozen=True, tag=True):
    """Fires only once the inputs are read up to `due`, which is how we know we are caught up."""

    due: datetime


class Assign(Struct, frozen=True, tag=True):
    """Comes after the inputs at hand, so that tasks that arrive together are ranked together."""


class Dispatcher(Core):
    def __init__(self, step: Step, lease: timedelta, inboxes: int) -> None:
        self._lease = lease
        self._tick = min(lease / 5, _LONGEST_TICK)
        self._inboxes = inboxes
        self._is_in_sync = False
        self._caught_up_to = step.now
        self._backlog = Backlog(self._has_room)
        self._usage = Usage()
        self._rates = Rates(step)
        self._runners = {name: Runner(status) for name, status in step.scan(RUNNERS)}
        self._inbox_offsets: dict[int, int] = {}
        waiting = []
        for attempt_id, task in step.scan(TASKS):
            if assignment := step.get(ASSIGNMENTS, attempt_id):
                self._hold(attempt_id, replace(assignment, limits=limits_of(task.ready)))
            else:
                waiting.append(task)
        for task in sorted(waiting, key=lambda task: task.arrival):
            self._enqueue(task)
        step.set_timer("tick", step.now, Tick(step.now), stored=False)

    @property
    def runner_count(self) -> int:
        return len(self._runners)

    def queues(self) -> dict[str, QueueLoad]:
        return explanations.loads(self._runners, self._backlog, self._rates)

    def handle(self, step: Step, event: Any) -> None:
        if step.now - self._caught_up_to > _TICKS_IN_A_GAP * self._tick:
            self._is_in_sync = False
        match event:
            case Assign():
                return self._assign(step)
            case Tick(due):
                self._on_tick(step, due)
            case StartsExpire(window):
                self._rates.expire(step, window)
                self._backlog.unblock([event.limit_name])
            case TaskReady():
                task = QueuedTask(self._next_number(step, "arrivals"), event)
                step.put(TASKS, event.attempt.id, task)
                self._enqueue(task)
            case TaskWithdrawn(attempt):
                self._withdraw(step, attempt.id)
            case AskDispatcher():
                return explanations.explain(step, event, self._runners, self._backlog, self._rates)
            case AskDispatcherBlobs():
                run_ids = json.decode(step.unpack(event.run_ids))
                tasks = [task for id in run_ids for _, task in step.scan(TASKS, f"{id}/")]
                return step.reply(event, blob_ids(tasks))
            case CountReady(workflow):
                return step.emit(event.with_tasks(self._backlog.sizes_by_key(workflow)))
            case HeartbeatProbe():
                return None
            case RunnerStatus():
                self._on_status(step, event)
            case _:
                raise TypeError(f"{type(event).__name__} is not for the dispatcher")
        return step.set_timer("assign", SOON, Assign(), stored=False)

    def give_up(self, step: Step, event: Any, reason: str) -> None:
        if isinstance(event, TaskReady):
            failure = Result(Outcome.FAILED, error=reason, retryable=False)
            step.emit(AttemptEnded(event.attempt, step.now, failure))

    def on_clock_jump(self, step: Step, jump: Jump) -> None:
        self._caught_up_to += jump.by
        for runner in self._runners.values():
            runner.heard_at = runner.heard_at and runner.heard_at + jump.by
        if due := step.due_time("tick"):
            step.set_timer("tick", due, Tick(due), stored=False)

    def consumed_by_others(self) -> Positions:
        slowest = dict(self._inbox_offsets)
        for name, runner in self._runners.items():
            inbox = topics.partition_of(name, self._inboxes)
            slowest[inbox] = min(slowest.get(inbox, 0), runner.status.inbox_offset)
        return {Partition(topics.TASK_ASSIGNED.name, n): at for n, at in slowest.items() if at}

    def _on_tick(self, step: Step, due: datetime) -> None:
        self._caught_up_to = due
        is_late = step.now - due > (_TICKS_IN_A_GAP - 1) * self._tick
        next_due = step.now if is_late else step.now + self._tick
        step.set_timer("tick", next_due, Tick(next_due), stored=False)
        if is_late:
            self._is_in_sync = False
        elif not self._is_in_sync:
            self._is_in_sync = True
            for name, runner in self._runners.items():
                runner.heard_at, runner.silence = None, timedelta()
                step.emit(RollCall(name))
        else:
            for runner in list(self._runners.values()):
                self._count_silence(step, runner)

    def _count_silence(self, step: Step, runner: Runner) -> None:
        """Silence is counted in ticks, and each one writes a probe to the heartbeats' topic.
        If that topic refuses writes, which silences the runners, the count stops too."""
        runner.silence += self._tick
        if runner.silence > max(self._lease, runner.fresh_for):
            silence = describe_duration(runner.silence - self._tick)
            self._declare_lost(step, runner, f"nothing was heard for {silence}")
        elif runner.has_missed_a_beat:
            step.emit(RollCall(runner.status.runner))
            step.emit(HeartbeatProbe(runner.status.runner))

    def _on_status(self, step: Step, status: RunnerStatus) -> None:
        name = status.runner
        for gone in status.gone:
            if gone in self._runners:
                self._declare_lost(step, self._runners[gone], "its process has ended")
                self._record_departure(step, gone)
        if name not in self._runners:
            if step.get(DEPARTED, name):  # a timed-out write can land after its last heartbeat
                return
            self._runners[name] = Runner(status)
            step.put(RUNNERS, name, status)
        runner = self._runners[name]
        if status.beat < runner.status.beat:
            return
        runner.status, runner.heard_at, runner.silence = status, step.now, timedelta()
        if self._is_in_sync and step.origin and step.origin.appended_at:
            ahead = step.origin.appended_at - step.now.timestamp()
            runner.clock_ahead = ahead if abs(ahead) > _SKEW_REPORTED_SECONDS else 0
        inbox = topics.partition_of(name, self._inboxes)
        self._inbox_offsets[inbox] = max(self._inbox_offsets.get(inbox, 0), status.inbox_offset)
        listed = set(status.attempts)
        for attempt_id in sorted(listed - runner.assigned.keys()):
            step.emit(AttemptRevoked(name, attempt_id))
        for attempt_id, assignment in list(runner.assigned.items()):
            if assignment.sequence > status.received:
                if status.draining:
                    self._requeue(step, runner, attempt_id)
                continue
            if assignment.is_starting and attempt_id not in status.loading:
                self._count_start(step, attempt_id)
            if attempt_id not in listed:
                self._release(step, runner, attempt_id)
                step.delete(TASKS, attempt_id)
        for deferral in status.waits:
            self._on_deferral(step, runner, deferral)
        if status.draining and not listed:
            self._forget(step, name)
            self._record_departure(step, name)

    def _count_start(self, step: Step, attempt_id: str) -> None:
        self._rates.count_start(step, self._change(step, attempt_id, is_starting=False).limits)

    def _on_deferral(self, step: Step, runner: Runner, deferral: Deferral) -> None:
        if (held := runner.assigned.get(attempt_id := deferral.attempt_id)) is None:
            return
        if deferral.number > held.latest_deferral:
            held = self._change(step, attempt_id, is_deferred=True, latest_deferral=deferral.number)
        is_current = held.is_deferred and deferral.number == held.latest_deferral
        if is_current and deferral.has_woken and attempt_id not in self._backlog:
            self._enqueue(step.require(TASKS, attempt_id), woken_on=held.runner)

    @staticmethod
    def _record_departure(step: Step, name: str) -> None:
        for earlier, time in list(islice(step.scan(DEPARTED), _DEPARTURES_PRUNED)):
            if step.steady - time > _DEPARTURE_KEPT:
                step.delete(DEPARTED, earlier)
        step.put(DEPARTED, name, step.steady)

    def _assign(self, step: Step) -> None:
        if not self._is_in_sync:
            return
        available = [each for each in self._runners.values() if each.is_fresh(step.now)]

        def can_run(lane: Lane) -> bool:
            has_room = all(map(self._has_room, lane.limits))
            return has_room and any(runner.can_run(lane) for runner in available)

        for _ in range(_ASSIGNMENTS_PER_STEP):
            available = [runner for runner in available if runner.free_slots > 0]
            if (attempt_id := self._backlog.take(can_run)) is None:
                return
            if any(attempt_id in runner.deferred for runner in available):
                woken = self._change(step, attempt_id, is_deferred=False)
                step.emit(SlotGiven(woken.runner, attempt_id))
                continue
            ready = step.require(TASKS, attempt_id).ready
            # A runner that serves few queues goes first, leaving the others for what it cannot do.
            runner = max(
                (it for it in available if it.serves(ready.queue) and not it.status.draining),
                key=lambda runner: (-runner.queue_count, runner.free_slots),
            )
            name = runner.status.runner
            sequence = self._next_number(step, "assignments")
            assignment = Assignment(
                name,
                sequence,
                queue=ready.queue,
                limits=limits_of(ready),
                is_starting=ready.has_rate,
            )
            step.put(ASSIGNMENTS, attempt_id, assignment)
            self._hold(attempt_id, assignment)
            has_backlog = not runner.free_slots and self._backlog.has_any(can_run)
            step.emit(TaskAssigned(name, sequence, ready, has_backlog))
        step.set_timer("assign", SOON, Assign(), stored=False)

    def _has_room(self, limit: Limit) -> bool:
        return self._usage.room(limit) > 0 and self._rates.room([limit]) > 0

    def _withdraw(self, step: Step, attempt_id: str) -> None:
        if step.get(ASSIGNMENTS, attempt_id):
            held = self._change(step, attempt_id, is_withdrawn=True)
            step.emit(AttemptRevoked(held.runner, attempt_id, is_withdrawn=True))
        elif attempt_id in self._backlog:
            self._backlog.remove(attempt_id)
            self._end(step, attempt_id, Result(Outcome.CANCELLED))

    def _requeue(self, step: Step, runner: Runner, attempt_id: str) -> None:
        """The runner has promised never to begin this one, so it costs no attempt."""
        if self._release(step, runner, attempt_id).is_withdrawn:
            self._end(step, attempt_id, Result(Outcome.CANCELLED))
        else:
            self._enqueue(step.require(TASKS, attempt_id))

    def _declare_lost(self, step: Step, runner: Runner, why: str) -> None:
        """Its attempts may or may not have run, so each counts as one that failed."""
        name = runner.status.runner
        error = f"The runner {name} was lost: {why}."
        for attempt_id, assignment in list(runner.assigned.items()):
            if assignment.is_starting:
                self._count_start(step, attempt_id)
            self._release(step, runner, attempt_id)
            self._end(step, attempt_id, Result(Outcome.LOST, error=error))
            step.emit(AttemptRevoked(name, attempt_id))
        self._forget(step, name)

    def _enqueue(self, task: QueuedTask, woken_on: str | None = None) -> None:
        ready, attempt = task.ready, task.ready.attempt
        shared = tuple(it for it in limits_of(ready) if not it.per_key)
        per_key = tuple(it for it in ready.limits if it.per_key)
        if woken_on:
            shared, per_key = _to_resume(shared), _to_resume(per_key)
        lane = Lane(ready.queue, shared, (ready.background, -ready.priority), woken_on, per_key)
        own = tuple(for_key(it, ready.key) for it in per_key)
        self._backlog.add(attempt.id, lane, attempt.workflow, task.arrival, ready.key, own)

    def _hold(self, attempt_id: str, assignment: Assignment) -> None:
        runner = self._runners[assignment.runner]
        runner.assigned[attempt_id] = assignment
        self._usage.take(held_by(assignment))
        if assignment.is_starting:
            self._rates.reserve(assignment.limits)
        if assignment.is_deferred:
            runner.deferred.add(attempt_id)

    def _change(self, step: Step, attempt_id: str, **changes: Any) -> Assignment:
        runner = self._runners[step.require(ASSIGNMENTS, attempt_id).runner]
        assignment = replace(self._release(step, runner, attempt_id), **changes)
        step.put(ASSIGNMENTS, attempt_id, assignment)
        self._hold(attempt_id, assignment)
        return assignment

    def _release(self, step: Step, runner: Runner, attempt_id: str) -> Assignment:
        step.delete(ASSIGNMENTS, attempt_id)
        assignment = runner.assigned.pop(attempt_id)
        self._usage.give_back(held_by(assignment))
        if assignment.is_starting:
            self._rates.give_back(assignment.limits)
        self._backlog.unblock(limit.name for limit in assignment.limits)
        if assignment.is_deferred:
            runner.deferred.remove(attempt_id)
            if attempt_id in self._backlog:
                self._backlog.remove(attempt_id)
        return assignment

    def _forget(self, step: Step, name: str) -> None:
        del self._runners[name]
        step.delete(RUNNERS, name)

    @staticmethod
    def _end(step: Step, attempt_id: str, result: Result) -> None:
        step.emit(AttemptEnded(step.require(TASKS, attempt_id).ready.attempt, step.now, result))
        step.delete(TASKS, attempt_id)

    @staticmethod
    def _next_number(step: Step, name: str) -> int:
        count = (step.get(COUNTERS, name) or 0) + 1
        step.put(COUNTERS, name, count)
        return count


def _to_resume(limits: tuple[Limit, ...]) -> tuple[Limit, ...]:
    """To resume is not to start, so no rate applies."""
    return tuple(replace(it, rate=None) for it in limits if not it.counts_waiting)
