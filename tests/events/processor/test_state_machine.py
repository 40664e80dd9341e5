from datetime import UTC, datetime

from headrace_events.clock import Reading
from headrace_events.processor import state_machine
from headrace_events.processor.step import Core, Step, Table

NUMBERS = Table("number", int)
NOW = datetime(2026, 1, 1, tzinfo=UTC)


class State(dict):
    def scan(self, prefix, start=""):
        return [row for row in sorted(self.items()) if row[0].startswith(prefix)]


def test_a_full_cache_loses_no_change_before_or_after_its_commit(monkeypatch):
    monkeypatch.setattr(state_machine, "_CACHE_BYTES", 500)
    state = State({f"number/{key}": b"0" for key in "abcdef"})
    machine = state_machine.StateMachine(
        lambda step: Core(), None, state, None, Reading(NOW, 0, "")
    )

    def read(keys):
        return [Step(machine, NOW).get(NUMBERS, key) for key in keys]

    assert read("ab") == [0, 0]
    machine.step(lambda step: step.put(NUMBERS, "a", 1), NOW)
    machine.step(lambda step: step.delete(NUMBERS, "b"), NOW)
    assert read("abcdefab") == [1, None, 0, 0, 0, 0, 1, None]

    state["number/a"] = machine.pending.changes["number/a"]
    del state["number/b"]
    machine.committed()
    assert read("abcdefab") == [1, None, 0, 0, 0, 0, 1, None]
