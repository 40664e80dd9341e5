"""An audit of a stream that asks Headrace nothing: tasks write down the records that they see."""

import json
from collections import defaultdict

NOTING_TASK = """
    import json

    @task(retries=5, retry_delay="1s")
    def note():
        run = context()
        mark(json.dumps([run.key, run.run_id, [event.data for event in run.events]]))
"""


def numbered_records(prefix, keys, each):
    """Keys begin one after another, so that their batches do not all close at once."""
    for turn in range(2 * each):
        for key in range(keys):
            if 0 <= (number := turn - key % each) < each:
                name = f"{prefix}-{key}"
                yield name, json.dumps({"key": name, "number": number})


class SeenRecords:
    """A task whose runner dies is tried again, so a run may repeat its line before the next run."""

    def __init__(self, file):
        self._file = file
        self._read_up_to = 0
        self._last_run = {}
        self._next = defaultdict(int)
        self.records = self.runs = self.repeats = 0

    def catch_up(self):
        with self._file.open("rb") as file:
            file.seek(self._read_up_to)
            for line in file:
                if line.endswith(b"\n"):
                    self._read_up_to += len(line)
                    self._take(*json.loads(line))
        return self.records

    def _take(self, key, run, records):
        if self._last_run.get(key) == (run, records):
            self.repeats += 1
            return
        first = self._next[key]
        due = [{"key": key, "number": first + n} for n in range(len(records))]
        assert records == due, f"the run {run} of {key} should go on from number {first}"
        self._last_run[key] = run, records
        self._next[key] += len(records)
        self.records += len(records)
        self.runs += 1

    def verify(self, sent):
        """`sent` has the number of each key's records."""
        self.catch_up()
        assert self._next == sent, "a key has more or fewer records than were sent"
