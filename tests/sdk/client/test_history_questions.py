"""A client with no cache gets the answers of one that has it, without reading all history."""

import asyncio
import itertools
import threading
from datetime import UTC, date, datetime

import pytest

from headrace import Client
from headrace.client import history_answers
from headrace.client.bus import backend, history_questions
from headrace_events.messages.public import TaskLog
from headrace_model.errors import NotFound, UsageError
from tests.support import counting
from tests.support.buses import long_on_kafka
from tests.support.in_process import awaiting_review, client_of, ingest, release, report

HISTORY = ("run-status", "task-status", "task-logs", "actions")
OTHER_RUNS = 20


@pytest.fixture
def client(tmp_path, monkeypatch, bus_address, namespace):
    """It has a cache, and some history."""
    monkeypatch.setenv("HEADRACE_NAMESPACE", namespace)
    monkeypatch.setenv("HEADRACE_PARTITIONS", "1")
    with client_of((report, release, ingest), tmp_path, monkeypatch, bus_address) as client:
        for run in add_history(client):
            log(client, run, "build", 0, "other\n")
        yield client


@pytest.fixture
def cold(client, tmp_path, monkeypatch):
    """Calls a function with a new client. Gives its result, and the records of history read."""
    monkeypatch.setattr(backend, "_RECORDS_PER_SHORT_CUT", 10)
    monkeypatch.setattr(history_questions, "_HEAD_START_SECONDS", 60)
    numbers = itertools.count()

    def call(function):
        monkeypatch.setenv("HEADRACE_CACHE_DIR", str(tmp_path / f"cold-{next(numbers)}"))
        with Client() as new:
            new.parameters("report")
            with counting.reads(of_thread=new._run(thread_id)) as reads:
                result = function(new)
        return result, sum(reads.records[topic] for topic in HISTORY)

    return call


async def thread_id():
    return threading.get_ident()


def add_history(client):
    runs = [client.start("report", {"rows": number}) for number in range(OTHER_RUNS)]
    return [client.wait(run).id for run in runs]


def log(client, run, task, position, text):
    piece = TaskLog(datetime.now(UTC), "report", run, task, 1, position, text)
    installation, _ = client._run(client._client.connect)
    client._run(lambda: installation.publish(piece))


def assert_same_and_cheap(client, cold, *functions):
    for function in functions:
        answer, records = cold(function)
        assert answer == function(client)
        assert records < OTHER_RUNS


@long_on_kafka
def test_a_repaired_run_amid_others_is_shown_listed_and_explained(client, cold):
    run = awaiting_review(client)
    log(client, run, "ship", 0, "first\n")
    client.approve(run, reject=True)
    assert client.wait(run).state == "failed"
    client.mark(run, "review", "success")
    log(client, run, "ship", 6, "second\n")
    assert client.wait(run).repairs == 1
    add_history(client)
    third = client.runs(limit=3)[-1].id

    assert [line.text for line in client.logs(run)] == ["first", "second"]
    assert_same_and_cheap(
        client,
        cold,
        lambda it: it.show(run[:8]),
        lambda it: it.wait(run),
        lambda it: list(it.logs(run, follow=True)),
        lambda it: it.why(run),
        lambda it: it.why("report"),
        lambda it: it.runs(before=third, limit=30),
        lambda it: it.runs("report", states="success", params={"rows": 3}, since=date(2020, 1, 1)),
    )


@long_on_kafka
def test_starting_a_run_and_waiting_for_it_needs_nobody_who_has_history(client, cold, monkeypatch):
    monkeypatch.setattr(history_answers, "_look_up", None)

    def start(new):
        new.acknowledged(run := new.start("report"), None)
        return run

    run, records = cold(start)
    assert records < OTHER_RUNS
    client.wait(run)
    document, records = cold(lambda it: it.start("report", wait=True))
    assert records < OTHER_RUNS
    assert document.tasks["build"].state == "success"
    assert document == client.show(document.id)


@pytest.mark.parametrize("bus_address", ["embedded"], indirect=True)
class TestOnOneBus:
    def test_a_run_is_followed_from_the_rows_that_were_sent(self, client, cold, monkeypatch):
        run, await_status = awaiting_review(client), backend.BusBackend.await_status

        async def approve_first(bus, *arguments):
            await asyncio.to_thread(client.approve, run)
            await await_status(bus, *arguments)

        client.show(run)
        monkeypatch.setattr(backend.BusBackend, "await_status", approve_first)
        document, records = cold(lambda it: it.wait(run))
        assert (document.state, document) == ("success", client.show(run))
        assert records < OTHER_RUNS

    def test_a_pruned_run_is_not_found_and_one_that_outlasted_the_prune_is(self, client, cold):
        pruned, kept = client.runs(limit=1)[0].id, awaiting_review(client)
        log(client, kept, "review", 0, "kept\n")
        assert client.prune("0s").runs == OTHER_RUNS
        add_history(client)

        def refusals(it):
            with pytest.raises(NotFound) as no_run:
                it.show(pruned)
            with pytest.raises(UsageError) as no_workflow:
                it.runs("reprot")
            return str(no_run.value), str(no_workflow.value)

        assert [line.text for line in client.logs(kept)] == ["kept"]
        assert_same_and_cheap(client, cold, refusals, lambda it: it.show(kept))
        assert cold(lambda it: list(it.logs(kept)))[0] == list(client.logs(kept))

    @pytest.mark.parametrize("fault", ["_look_up", "_reply"])
    def test_a_client_that_is_refused_or_unheard_reads_history(
        self, client, cold, monkeypatch, fault
    ):
        async def stay_silent(*_):
            pass

        monkeypatch.setattr(history_answers, fault, stay_silent if fault == "_reply" else None)
        monkeypatch.setattr(history_questions, "_HEAD_START_SECONDS", 0)
        run = client.runs(limit=1)[0].id
        document, records = cold(lambda it: it.show(run))
        assert document == client.show(run)
        assert records > OTHER_RUNS

    def test_a_client_that_keeps_asking_catches_up_instead(self, client, cold):
        def ask_often(new):
            for _ in range(10):
                new.runs()
            with counting.reads() as reads:
                new.runs()
            return reads.records["replies"]

        assert cold(ask_often)[0] == 0
