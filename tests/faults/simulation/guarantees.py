"""Checks the promises as each write commits and each task begins, and once more at the end.

It sees what a user could: the topics, and what the tasks themselves did.
"""

import hashlib
import json
from collections import Counter, defaultdict

from headrace_events import topics
from headrace_events.codec import encoding
from headrace_events.messages.attempts import (
    AttemptEnded,
    Outcome,
    TaskAssigned,
    TaskReady,
    TaskWithdrawn,
)
from headrace_events.messages.public import AssetUpdate, DeadLetter, RunStatus, TaskStatus
from headrace_events.messages.runs import PauseChanged, RunRequest
from headrace_model.states import RunState
from tests.faults.simulation import rules, workload
from tests.faults.simulation.claims import ClaimPromises
from tests.faults.simulation.clock_jumps import ClockPromises
from tests.faults.simulation.keys import KeyPromises
from tests.faults.simulation.scheduler import moment, seconds, without_jumps
from tests.faults.simulation.waits import WaitPromises

_CLOCK_SLACK = 0.2
_PASSED_OVER = "The clock jumped"


class Broken(AssertionError):
    pass


def _is_spare(workflow, source, cause):
    """Sent only to complete the join, which may leave one side over."""
    return workflow == "report" and cause.startswith("spare")


def _events_taken(workflow, events):
    taken = [each for each in json.loads(events) if not each.get("context")]
    return [(workflow, each["name"], each["id"]) for each in taken]


class Promises:
    def __init__(self, runners, slots, trace_event):
        self.broken = []
        self.runs = {}  # the latest status of each
        self.history = hashlib.sha256()
        self.seen = Counter()
        self.claims = ClaimPromises(self)
        self.keys = KeyPromises(self)
        self.waits = WaitPromises(self)
        self.clock = ClockPromises(self)
        self.rules = rules.RulePromises(self)
        self._runners = runners
        self._slots = slots
        self._trace_event = trace_event
        self._owed = set()  # (workflow, the event's source, its id or the run that caused it)
        self._consumed = Counter()
        self._passed_over = set()  # ticks that were skipped for a jump of the clock
        self._requests = {}
        # By run and version: the release that it was requested with, and those of later resumes.
        self._releases = defaultdict(dict)
        self._bundles = {}  # of each run's first task
        self._shown = {}  # each event in history, and the run that shows it
        self._status_ids = set()
        self._tasks = defaultdict(dict)
        self._started_at = {}
        self._first_ended_at = {}
        self._disturbed = set()  # runs that lost a runner, or were stopped or repaired
        self._assigned = {}
        self._begun = set()
        self._moved = set()
        self._withdrawn = set()
        self._ended = set()
        self._executions = Counter()
        self._running = {}

    def require(self, holds, promise, detail):
        if not holds:
            self.broken.append(f"{promise}: {detail} (at {seconds():.3f} s)")

    def on_commit(self, deliveries):
        for delivery in deliveries:
            self.history.update(b"%a %f %b" % (delivery[:2], seconds(), delivery.value))
            is_read = delivery.partition.topic != topics.BLOBS.name
            for message in encoding.decode_all(delivery) if is_read else ():
                self._trace_event(message)
                self._on_message(message)
                self.claims.on_message(message)
                self.keys.on_message(message)
                self.waits.on_message(message)
                self.clock.on_message(message)
                self.rules.on_message(message)

    def _on_message(self, message):
        match message:
            case AssetUpdate(asset, id, run_id=run_id):
                self._owe(asset, id or run_id)
            case RunRequest(run_id=run_id) if run_id not in self._requests:
                self._releases[run_id][message.release.version] = message.release
                self._on_request(message)
            case PauseChanged(paused=True):
                self.seen["pauses"] += 1
            case PauseChanged(workflow, release=release) if release:
                for run_id, request in self._requests.items():
                    if request.workflow == workflow and request.is_triggered:
                        self._releases[run_id][release.version] = release
            case RunStatus():
                self._on_run_status(message)
            case TaskStatus():
                self._on_task_status(message)
            case TaskReady(attempt, bundle=bundle):
                kept = bundle == self._bundles.setdefault(attempt.run_id, bundle)
                self.require(kept, "a run keeps its code", attempt.id)
            case TaskAssigned(runner, _, ready):
                self._assigned[ready.attempt.id] = runner
            case TaskWithdrawn(attempt):
                self._withdrawn.add(attempt)
            case AttemptEnded():
                self._on_attempt_end(message)
            case DeadLetter(reason=reason) if not self.rules.expects(message):
                self.require(False, "nothing is a dead letter", reason)

    def _owe(self, source, cause):
        self._owed |= {(each, source, cause) for each in workload.LISTENERS.get(source, ())}

    def _on_request(self, request):
        self._requests[request.run_id] = request
        for event in json.loads(request.events.json):
            if not event.get("context"):
                cause = event["time"] if event["kind"] == "cron" else event["id"]
                cause = event["run_id"] if event["name"] == "clean" and "run_id" in event else cause
                key = request.workflow, event["name"], cause
                if key in self._passed_over:  # it may still run, once the clock has gone back
                    self._passed_over.remove(key)
                    del self._consumed[key]
                if _PASSED_OVER in (request.skip_because or ""):
                    self._passed_over.add(key)
                self._consumed[key] += 1
                self.require(self._consumed[key] == 1, "no event is doubled", key)

    def _on_run_status(self, status):
        run_id, before = status.run_id, self.runs.get(status.run_id)
        self._require_new(status)
        is_late = before and before.state.ended and before.repairs == status.repairs
        self.require(not is_late, "an ended run stays ended", status.id)
        allowed = {before.version if before else self._requests[run_id].release.version}
        if not status.repairs and before and before.state is RunState.QUEUED:
            allowed = self._releases[run_id]
            self.seen["held runs that took new code"] += status.version != before.version
        self.require(status.version in allowed, "a run keeps its graph", status.id)
        if status.state.ended and (bundle := self._bundles.get(run_id)):
            release = self._releases[run_id].get(status.version)
            self.require(release and bundle == release.bundle, "a run keeps its code", status.id)
        self.runs[run_id] = status
        for event in _events_taken(status.workflow, status.events):
            if _PASSED_OVER in (status.reason or ""):
                continue
            is_once = self._shown.setdefault(event, run_id) == run_id
            self.require(is_once, "no event is doubled", event)
        self.seen["runs discarded"] += "Discarded" in (status.reason or "")
        if status.state is RunState.RUNNING:
            self._started_at[run_id] = without_jumps(status.time)
            self._first_ended_at.pop(run_id, None)  # as it may be a repair
        elif status.state is RunState.FAILED:
            self._owe(status.workflow, status.id)
        if status.repairs or status.state in (RunState.CANCELLED, RunState.SKIPPED):
            self._disturb(run_id)
        if "timed out" in (status.reason or ""):
            self._disturb(run_id)
            self._require_truly_late(run_id)

    def _require_truly_late(self, run_id):
        self.seen["runs timed out"] += 1
        due = self._started_at[run_id] + workload.RUN_TIMEOUT
        spare = (due - self._first_ended_at.get(run_id, due)).total_seconds()
        self.require(spare < _CLOCK_SLACK, "no timeout overtakes a result in the log", run_id)

    def _on_task_status(self, status):
        self._require_new(status)
        self._tasks[status.run_id][status.task] = status
        if not status.state.ended:
            return
        instance = status.run_id, status.node, status.indexes
        for attempt, runner in self._running.items():
            is_same = (attempt.run_id, attempt.node, attempt.indexes) == instance
            is_gone = not is_same or self._runners[runner].has_had_a_fault
            self.require(is_gone, "no process outlives its attempt", attempt.id)

    def _require_new(self, status):
        self.require(status.id not in self._status_ids, "no status is doubled", status.id)
        self._status_ids.add(status.id)

    def _on_attempt_end(self, ended):
        attempt = ended.attempt
        if attempt not in self._ended:
            self._ended.add(attempt)
            self._first_ended_at.setdefault(attempt.run_id, without_jumps(moment()))
        if ended.result.outcome is Outcome.LOST and attempt not in self._moved:
            self.seen["attempts lost with their runner"] += 1
            self._disturb(attempt.run_id)
            runner = self._runners[self._assigned[attempt.id]]
            self.require(runner.has_had_a_fault, "an outage costs no attempt", ended.result.error)

    def _disturb(self, run_id):
        self._disturbed.add(run_id)
        if parent := self._requests[run_id].parent:
            self._disturb(parent.run_id)

    def on_task_begins(self, ready, runner, method):
        attempt, promise = ready.attempt, "task code runs no more often than its retries allow"
        self.seen["tasks run" if method == "execute" else "waits resumed"] += 1
        self.require((attempt, method) not in self._begun, promise, f"{attempt.id} began again")
        self._begun.add((attempt, method))
        self._executions[key := (attempt.run_id, ready.task, method)] += 1
        tries = 1 + workload.RETRIES.get(attempt.node, 0) + (attempt.node == "landed")
        allowed = tries * (1 + self.runs[attempt.run_id].repairs)
        self.require(self._executions[key] <= allowed, promise, attempt.id)

        known = self._tasks[attempt.run_id].get(ready.task)
        is_ruled_out = known and known.state in ("upstream_failed", "skipped")
        self.require(not is_ruled_out, "a task begins only if its parents allow it", attempt.id)

        self._running[attempt] = runner
        if not self._runners[runner].has_had_a_fault:  # else it may be running what was written off
            is_over = known and known.state == "cancelled"
            self.require(not is_over, "no process outlives its attempt", f"{attempt.id} began late")
            busy = sum(on == runner and it.node != "idle[]" for it, on in self._running.items())
            self.require(busy <= self._slots, "a runner keeps to its slots", runner)
        sound = [it for it, on in self._running.items() if not self._runners[on].has_had_a_fault]
        self.keys.on_task_begins(ready, sound)
        in_pool = sum(each.node in ("load[]", "job") for each in sound)
        self.require(in_pool <= workload.POOL.slots, "a pool keeps to its slots", attempt.id)

    def on_task_ends(self, ready):
        self._running.pop(ready.attempt, None)

    def on_wait_moved(self, ready):
        """A drain, which must change no outcome."""
        self.seen["waits moved"] += 1
        self._moved.add(ready.attempt)

    def on_job_killed(self, ready):
        promise = "only a withdrawal kills a job"
        self.require(ready.attempt in self._withdrawn, promise, ready.attempt.id)

    def outstanding(self, dispatcher_state):
        """What must still happen, by the promise that it falls under."""
        unconsumed = [key for key in self._owed if not self._consumed[key] and not _is_spare(*key)]
        ticks = sum(workflow == "hurried" for workflow, _, _ in self._consumed)
        unended = [id for id, request in self._requests.items() if not self._has_ended(request)]
        held = [key for key in dispatcher_state if key.startswith(("task/", "assignment/"))]
        found = {
            "no event is lost": sorted(unconsumed)
            + [("hurried", at) for at in workload.TICKS[ticks:]],
            "no event is left waiting": self.rules.outstanding(),
            "every run ends": unended,
            "no slot leaks": held,
            "no process outlives its attempt": [each.id for each in self._running],
        }
        return {promise: what for promise, what in found.items() if what}

    def _has_ended(self, request):
        """A trigger's request that was merged ends with the run that shows its events."""
        run_ids = [request.run_id]
        if request.is_triggered and request.run_id not in self.runs:
            run_ids = map(self._shown.get, _events_taken(request.workflow, request.events.json))
        return all(id in self.runs and self.runs[id].state.ended for id in run_ids)

    def check_outcomes(self):
        promise = "an outcome does not depend on timing"
        for run_id in sorted(self.runs.keys() - self._disturbed):
            run, tasks = self.runs[run_id], self._tasks[run_id]
            if run.workflow in ("napping", "ticking"):
                continue
            if run.workflow == "checkout":  # its outcome depends on its events
                continue
            self.seen["outcomes compared"] += 1
            states = {name: status.state.value for name, status in tasks.items()}
            self.require(states == workload.OUTCOMES[run.workflow], promise, (run_id, states))
            expected = "failed" if run.workflow == "fragile" else "success"
            self.require(run.state == expected, promise, (run_id, run.state))
            if "load" in tasks:
                loaded = json.loads(tasks["load"].result or "null")
                self.require(loaded == workload.LOADED, promise, (run_id, loaded))
