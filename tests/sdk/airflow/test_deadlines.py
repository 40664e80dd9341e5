"""A DAG's deadline alerts."""

import pytest

from headrace import testing
from headrace_model.errors import DefinitionError

SOURCE = """
    from airflow.sdk import AsyncCallback, BaseNotifier, DeadlineAlert, SyncCallback
    from airflow.sdk import DeadlineReference as Since

    def note(word, context):
        with open(%r, "a") as file:
            time = context["deadline"]["deadline_time"]
            print(word, context["dag_run"]["dag_id"], f"{time:%%H:%%M}", file=file)

    async def note_later(word, context):
        note(word, context)

    class Notifier(BaseNotifier):
        template_fields = ("word",)

        def __init__(self, word, **kwargs):
            super().__init__(**kwargs)
            self.word = word

        def notify(self, context):
            note(self.word, context)

        async def async_notify(self, context):
            note(self.word, context)

    def after(minutes, callback, since=Since.DAGRUN_LOGICAL_DATE):
        return DeadlineAlert(since, timedelta(minutes=minutes), callback)

    with DAG("d", schedule="0 6 * * *", deadline=[%s]):
        @task(retries=1, retry_delay=timedelta(minutes=30))
        def slow(ti=None):
            assert ti.try_number == %d

        slow()
"""


@pytest.fixture
def notes(load, tmp_path):
    """What is noted in one run, whose only retry comes after half an hour."""

    def notes(alerts, succeeds_on=2):
        (file := tmp_path / "notes.txt").touch()
        dag = load(SOURCE % (str(file), alerts, succeeds_on))["d"]
        (run,) = testing.feed(dag, at="2026-03-01T05:00", until="5h").runs
        assert run.state.value == ("success" if succeeds_on <= 2 else "failed")
        return file.read_text().splitlines()

    return notes


def test_each_deadline_that_passes_calls_back_once_and_the_run_goes_on(notes):
    assert notes("""
        after(20, AsyncCallback(note_later, {"word": "second"}), Since.DAGRUN_QUEUED_AT),
        after(10, SyncCallback(note, {"word": "first"})),
        after(25, SyncCallback(note, {"word": "third"}),
              Since.FIXED_DATETIME(datetime(2026, 3, 1, 6, 1, tzinfo=UTC))),
        after(40, SyncCallback(note, {"word": "never"})),
    """) == ["first d 06:10", "second d 06:20", "third d 06:26"]


def test_a_run_that_fails_misses_its_deadline(notes):
    alert = "after(40, SyncCallback(note, {'word': 'missed'}))"
    assert notes(alert, succeeds_on=3) == ["missed d 06:40"]


@pytest.mark.parametrize("kind", ["AsyncCallback", "SyncCallback"])
def test_a_notifier_is_rendered_and_sent(notes, kind):
    alert = f"after(5, {kind}(Notifier, {{'word': '{{{{ dag_run.run_type }}}}'}}))"
    assert notes(alert) == ["scheduled d 06:05"]


def test_a_deadline_by_the_average_is_refused(notes):
    with pytest.raises(DefinitionError, match="cannot count from AverageRuntimeDeadline"):
        notes("after(5, SyncCallback(note), Since.AVERAGE_RUNTIME())")
