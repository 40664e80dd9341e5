"""Work whose tasks write down that they ran, and the audit that holds Headrace to those marks."""

import json
import threading
import time
from collections import Counter

import psutil

from headrace_model.errors import Unreachable

ITEMS = 60
RETRIES = {"item": 2, "items": 2, "total": 2, "once": 0, "probe": 2}
PROBES = ("probe_a", "probe_b", "probe_d", "probe_e")
WORKFLOWS = f"""
    import os, subprocess, time

    from headrace import Asset, context, task, workflow
    from marks import mark

    done = Asset("done")

    def note():
        it = context()
        mark(f"{{it.run_id}} {{it.task}} {{it.attempt}} {{os.getpid()}}")

    @task(retries=2, retry_delay="200ms")
    def items():
        note()
        return list(range({ITEMS}))

    @task(retries=2, retry_delay="200ms")
    def item(number):
        note()
        if number == 0:  # it would outlive the whole test, unless its attempt's end took it
            subprocess.Popen(["sleep", "3600"], start_new_session=True)
            time.sleep(0.3)
        return number

    @task(retries=2, retry_delay="200ms", outlets=[done])
    def total(numbers):
        note()
        return sum(numbers)

    @workflow(on=Asset("work"), max_concurrent_runs=12)
    def batch():
        total(item.map(items()))

    @task
    def once():
        note()
        time.sleep(0.2)

    @workflow(on=done, max_concurrent_runs=12)
    def follow():
        once()

    @task(retries=2, retry_delay="200ms", priority=1)
    def probe():
        note()

    for name in {PROBES}:
        workflow(name=name, on=Asset("probe"))(lambda: probe())
"""
ENDED = ("success", "failed", "cancelled", "skipped")


class Feeder(threading.Thread):
    """Publishes updates at a steady pace. After an error it sends the same id again."""

    def __init__(self, client, seconds_apart, name="update", has_room=lambda accepted: True):
        super().__init__(daemon=True)
        self.accepted = []
        self.was_refused = threading.Event()
        self._client = client
        self._seconds_apart = seconds_apart
        self._prefix = name
        self._has_room = has_room
        self._is_finishing = False

    def run(self):
        while True:
            while not (self._is_finishing or self._has_room(len(self.accepted))):
                time.sleep(self._seconds_apart)
            id = f"{self._prefix}-{len(self.accepted)}"
            try:
                self._client.emit("work", id=id)
            except Unreachable:
                self.was_refused.set()
                time.sleep(0.5)
            else:
                self.accepted.append(id)
                if self._is_finishing:
                    return
                time.sleep(self._seconds_apart)

    def finish(self):
        self._is_finishing = True
        self.join()
        return self.accepted


class Audit:
    """Folds the public topics' JSON, however it was read."""

    def __init__(self):
        self.runs = {}
        self.tasks = {}
        self.errors = []
        self._ids = Counter()

    def take(self, value):
        status = json.loads(value)
        self._ids[status["id"]] += 1
        if "task" in status:
            self.tasks[status["run_id"], status["task"]] = status
            self.errors += [status["error"]] if status["error"] else []
        else:
            self.runs[status["run_id"]] = status

    def take_from(self, consumer):
        for record in consumer.consume(1000, 0.1):
            if not record.error():
                self.take(record.value())

    def _causes(self, workflow, field):
        runs = (run for run in self.runs.values() if run["workflow"] == workflow)
        return Counter(event[field] for run in runs for event in run["events"])

    def has_answered(self, probe):
        runs = (run for run in self.runs.values() if run["state"] in ENDED)
        return sum(run["events"][0]["id"] == probe for run in runs) == len(PROBES)

    def _outlets(self):
        totals = {run: status for (run, task), status in self.tasks.items() if task == "total"}
        return Counter(run for run, status in totals.items() if status["state"] == "success")

    def outstanding(self, accepted):
        successes = (id for id, run in self.runs.items() if run["state"] == "success")
        batches = {id for id in successes if self.runs[id]["workflow"] == "batch"}
        found = {
            "updates with no run": sorted(set(accepted) - self._causes("batch", "id").keys()),
            "outlets with no run": sorted(batches - self._causes("follow", "run_id").keys()),
            "runs not ended": [id for id, run in self.runs.items() if run["state"] not in ENDED],
            "tasks not ended": [
                key
                for key, status in self.tasks.items()
                if status["state"] not in (*ENDED, "upstream_failed")
            ],
        }
        return {what: which[:5] for what, which in found.items() if which}

    def verify(self, accepted, marks, is_excused):
        """`is_excused` says whether a task's error is down to a runner that was really struck."""
        assert self.outstanding(accepted) == {}
        assert self._causes("batch", "id") == Counter(accepted)
        assert self._causes("follow", "run_id") == self._outlets()
        assert [id for id, count in self._ids.items() if count > 1] == []
        assert [error for error in self.errors if not is_excused(error)] == []

        ran = Counter((run, task, int(attempt)) for run, task, attempt, _ in map(str.split, marks))
        assert [attempt for attempt, count in ran.items() if count > 1] == []
        for run, task, attempt in ran:
            assert attempt <= self.tasks[run, task]["attempts"]
            assert attempt <= 1 + RETRIES[task.partition("[")[0]]
        for (run, task), status in self.tasks.items():
            if status["state"] == "success" and task != "item":  # that is the map, and no code
                assert (run, task, status["attempts"]) in ran
            if status["state"] == "success" and task == "total":
                assert status["result"] == sum(range(ITEMS))
        for run, status in self.runs.items():
            if status["state"] == "success" and status["workflow"] == "batch":
                assert all(self.tasks[run, f"item[{n}]"]["result"] == n for n in range(ITEMS))
        lost = len({error for error in self.errors if "was lost" in error})
        failed = sum(run["state"] != "success" for run in self.runs.values())
        print(f"{len(ran):,} attempts ran in {len(self.runs):,} runs, of which {failed} failed")
        print(f"{lost} runners were written off")
        return len(ran)


def require_no_process_left(site):
    """Whatever a runner starts inherits the namespace, however it was orphaned."""
    left = [
        process
        for process in psutil.process_iter(["environ", "status"])
        if (process.info["environ"] or {}).get("HEADRACE_NAMESPACE") == site.namespace
    ]
    _, alive = psutil.wait_procs(left, timeout=10)
    assert [each.cmdline() for each in alive if each.status() != psutil.STATUS_ZOMBIE] == []
