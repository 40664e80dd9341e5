"""The dispatcher's core: assignments, and the leases of the runners that hold them.

It trusts its view of the runners only while it is *in sync*: caught up with its inputs, with no
gap since. After a takeover, a pause or an outage, its last heartbeats are old, and the silence
in between was not the runners' fault.

An assignment is only a reservation until its runner claims it in a status. To give up on a runner,
the dispatcher writes that to the topic of the statuses, and acts when it reads it back. So the
log's order decides which attempts may have begun, and the rest are given out again at no cost.

A deferred attempt stays with its runner, under the same lease, but gives up its slot. Once it has
woken it queues for one again, on that runner.
"""

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from itertools import filterfalse, islice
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
    Attempt,
    AttemptEnded,
    AttemptRevoked,
    Deferral,
    HeartbeatProbe,
    Outcome,
    Result,
    RollCall,
    RunnerStatus,
    RunnerWrittenOff,
    SharedRevoked,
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
        self._next_status_offset = 0
        waiting = []
        for attempt_id, task in step.scan(TASKS):
            if assignment := step.get(ASSIGNMENTS, attempt_id):
                self._hold(task.ready, replace(assignment, limits=limits_of(task.ready)))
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
                self._withdraw(step, attempt)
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
            case RunnerWrittenOff(name, beat):
                if (runner := self._runners.get(name)) and runner.status.beat <= beat:
                    lease = describe_duration(max(self._lease, runner.fresh_for))
                    self._declare_lost(step, runner, f"nothing was heard for {lease}")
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
            step.emit(RunnerWrittenOff(runner.status.runner, runner.status.beat))
        elif runner.has_missed_a_beat:
            step.emit(RollCall(runner.status.runner))
            step.emit(HeartbeatProbe(runner.status.runner))

    def _on_status(self, step: Step, status: RunnerStatus) -> None:
        name = status.runner
        if step.origin:
            self._next_status_offset = step.origin.offset + 1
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
        for attempt_id in runner.ids_of(status.finished):  # true even if it was overtaken
            self._finish(step, runner, attempt_id)
        if status.beat < runner.status.beat:
            return
        if status.received > runner.status.received:
            step.put(RUNNERS, name, status)
        runner.status, runner.heard_at, runner.silence = status, step.now, timedelta()
        if self._is_in_sync and step.origin and step.origin.appended_at:
            ahead = step.origin.appended_at - step.now.timestamp()
            runner.clock_ahead = ahead if abs(ahead) > _SKEW_REPORTED_SECONDS else 0
        inbox = topics.partition_of(name, self._inboxes)
        self._inbox_offsets[inbox] = max(self._inbox_offsets.get(inbox, 0), status.inbox_offset)
        self._revoke_unknown(step, runner)
        self._update_assignments(step, runner)
        for deferral in status.waits:
            self._on_deferral(step, runner, deferral)
        if status.draining and not status.attempts and status.shared == ():
            self._forget(step, name)
            self._record_departure(step, name)

    @staticmethod
    def _revoke_unknown(step: Step, runner: Runner) -> None:
        """A runner that has come back may have missed that its attempts were declared lost."""
        status = runner.status
        unknown = [each for each in status.attempts if each not in runner.assigned]
        runner.being_killed = len(unknown)
        for attempt_id in unknown:
            step.emit(AttemptRevoked(status.runner, attempt_id))
        if sequences := tuple(filterfalse(runner.knows, status.shared or ())):
            step.emit(SharedRevoked(status.runner, sequences))

    def _update_assignments(self, step: Step, runner: Runner) -> None:
        status, unclaimed = runner.status, []
        listed = {*status.attempts, *(status.shared or ())}
        returned, loading = set(runner.ids_of(status.returned)), set(status.loading)
        described: Iterable[str] = runner.assigned
        if status.shared is None:
            described = runner.in_slots | runner.deferred | runner.starting | returned
        for attempt_id in sorted(described):
            assignment = runner.assigned[attempt_id]
            is_reserved = assignment.sequence > status.received
            is_unsaid = assignment.is_shared and status.shared is None
            if attempt_id in returned or (is_reserved and status.draining):
                unclaimed.append(attempt_id)
            elif is_reserved:
                continue
            elif not (is_unsaid or attempt_id in listed or assignment.sequence in listed):
                self._finish(step, runner, attempt_id)
            elif assignment.is_starting and assignment.sequence not in loading:
                self._count_start(step, attempt_id)
        self._requeue(step, runner, unclaimed)

    def _finish(
        self, step: Step, runner: Runner, attempt_id: str, unreported: Result | None = None
    ) -> None:
        """It was claimed, so it may have started."""
        if runner.assigned[attempt_id].is_starting:
            self._count_start(step, attempt_id)
        self._release(step, runner, attempt_id)
        if unreported:
            self._end(step, attempt_id, unreported)
        else:
            step.delete(TASKS, attempt_id)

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
        fresh = [(it, it.ahead) for it in self._runners.values() if it.is_fresh(step.now)]
        with_room = [(runner, ahead) for runner, ahead in fresh if runner.free_slots + ahead > 0]

        def able(lane: Lane) -> Iterator[Runner]:
            among = fresh if lane.is_shared else with_room
            return (runner for runner, ahead in among if runner.can_run(lane, ahead))

        def can_run(lane: Lane) -> bool:
            return all(map(self._has_room, lane.limits)) and any(able(lane))

        for _ in range(_ASSIGNMENTS_PER_STEP):
            if (taken := self._backlog.take(can_run)) is None:
                return
            attempt_id, lane = taken
            if lane.runner:
                self._change(step, attempt_id, is_deferred=False)
                step.emit(SlotGiven(lane.runner, attempt_id))
            else:
                best = max(able(lane), key=Runner.fit_for_shared if lane.is_shared else Runner.fit)
                self._reserve(step, best.status.runner, attempt_id)
        step.set_timer("assign", SOON, Assign(), stored=False)

    def _reserve(self, step: Step, runner: str, attempt_id: str) -> None:
        ready = step.require(TASKS, attempt_id).ready
        assignment = Assignment(
            runner,
            self._next_number(step, "assignments"),
            queue=ready.queue,
            limits=limits_of(ready),
            is_starting=ready.has_rate,
            needs_claim=True,
            is_shared=ready.is_shared,
        )
        step.put(ASSIGNMENTS, attempt_id, assignment)
        self._hold(ready, assignment)
        step.emit(TaskAssigned(runner, assignment.sequence, ready, self._next_status_offset))

    def _has_room(self, limit: Limit) -> bool:
        return self._usage.room(limit) > 0 and self._rates.room([limit]) > 0

    def _withdraw(self, step: Step, attempt: Attempt) -> None:
        if step.get(ASSIGNMENTS, attempt_id := attempt.id):
            held = self._change(step, attempt_id, is_withdrawn=True)
            step.emit(AttemptRevoked(held.runner, attempt_id, is_withdrawn=True))
        elif attempt_id in self._backlog:
            self._backlog.remove(attempt_id)
            self._end(step, attempt_id, Result(Outcome.CANCELLED))
        else:  # it has ended, or it is a successor
            for name, runner in self._runners.items():
                if attempt in runner.successors:
                    step.emit(AttemptRevoked(name, attempt_id, is_withdrawn=True))

    def _requeue(self, step: Step, runner: Runner, attempt_ids: list[str]) -> None:
        """The runner will never begin these, so they cost no attempt and keep their places."""
        for attempt_id in sorted(attempt_ids, key=lambda id: -runner.assigned[id].sequence):
            if self._release(step, runner, attempt_id).is_withdrawn:
                self._end(step, attempt_id, Result(Outcome.CANCELLED))
            else:
                self._enqueue(step.require(TASKS, attempt_id), is_first=True)

    def _declare_lost(self, step: Step, runner: Runner, why: str) -> None:
        """What it has claimed may or may not have run, so each counts as an attempt that failed."""
        name = runner.status.runner
        error = f"The runner {name} was lost: {why}."
        for attempt_id, assignment in list(runner.assigned.items()):
            step.emit(AttemptRevoked(name, attempt_id))
            if runner.has_claimed(assignment):
                self._finish(step, runner, attempt_id, Result(Outcome.LOST, error=error))
        self._requeue(step, runner, list(runner.assigned))
        self._forget(step, name)

    def _enqueue(
        self, task: QueuedTask, woken_on: str | None = None, *, is_first: bool = False
    ) -> None:
        ready, attempt = task.ready, task.ready.attempt
        common = tuple(it for it in limits_of(ready) if not it.per_key)
        per_key = tuple(it for it in ready.limits if it.per_key)
        if woken_on:
            common, per_key = _to_resume(common), _to_resume(per_key)
        rank = ready.background, -ready.priority
        lane = Lane(ready.queue, common, rank, woken_on, per_key, ready.is_shared)
        own = tuple(for_key(it, ready.key) for it in per_key)
        self._backlog.add(
            attempt.id, lane, attempt.workflow, task.arrival, ready.key, own, is_first=is_first
        )

    def _hold(self, ready: TaskReady, assignment: Assignment) -> None:
        successors = map(ready.attempt_of, ready.successors)
        self._runners[assignment.runner].hold(ready.attempt.id, assignment, successors)
        self._usage.take(held_by(assignment))
        if assignment.is_starting:
            self._rates.reserve(assignment.limits)

    def _change(self, step: Step, attempt_id: str, **changes: Any) -> Assignment:
        runner = self._runners[step.require(ASSIGNMENTS, attempt_id).runner]
        assignment = replace(self._release(step, runner, attempt_id), **changes)
        step.put(ASSIGNMENTS, attempt_id, assignment)
        self._hold(step.require(TASKS, attempt_id).ready, assignment)
        return assignment

    def _release(self, step: Step, runner: Runner, attempt_id: str) -> Assignment:
        step.delete(ASSIGNMENTS, attempt_id)
        assignment = runner.release(attempt_id)
        self._usage.give_back(held_by(assignment))
        if assignment.is_starting:
            self._rates.give_back(assignment.limits)
        self._backlog.unblock(limit.name for limit in assignment.limits)
        if assignment.is_deferred and attempt_id in self._backlog:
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
