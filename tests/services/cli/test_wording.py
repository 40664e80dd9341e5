"""Messages that must tell a new user what happened, and what to do next."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
import typer

from headrace import Topic, approval, failed, run_workflow, sleep, workflow
from headrace.history.documents import TaskDocument
from headrace_cli.app import add_commands
from headrace_cli.display.formatting import print_tasks
from headrace_cli.framework import app
from headrace_model.states import TaskState
from headrace_model.triggers import describe_leaf, leaf_name
from tests.support.in_process import awaiting_review, client_of
from tests.support.probes import eventually


@workflow
def asking():
    approval("Go?")


@workflow
def parent():
    run_workflow("asking")


@workflow
def napping():
    paid = sleep("1ms", name="paid")
    sleep("1ms", name="remind", run_if=failed(paid))
    paid >> sleep("4m")


@workflow(on=Topic("shop.orders", start="earliest").key_by("data.customer"))
def fulfil():
    sleep("1ms")


@pytest.fixture
def shop(tmp_path, monkeypatch):
    with client_of((asking, parent, napping, fulfil), tmp_path, monkeypatch) as client:
        yield client


def test_status_counts_recent_failures_and_names_pauses(cli, client):
    assert not re.search("^(failed|paused)", cli("status").out, re.M)
    run = awaiting_review(client)
    client.approve(run, reject=True)
    client.wait(run)
    client.pause("ingest")
    out = cli("status").out
    assert "failed      1 of the runs requested in the last 24 hours: release (1)." in out
    assert "paused      ingest (by " in out
    client.wait(client.mark(run, "review", "success"))
    assert json.loads(cli("status", "--json").out)["failed"] == {}


def test_a_backfill_ends_with_its_failures_and_a_command_that_repairs_them(cli, shop):
    statuses = shop.watch("asking", tasks=True)

    def answer():
        waiting = (each.run_id for each in statuses if each.state == "waiting")
        for number in range(7):
            shop.approve(next(waiting), reject=number > 0)

    with ThreadPoolExecutor(1) as thread:
        answering = thread.submit(answer)
        out, err = cli("backfill", "asking", "--from", "2026-03-01", "--to", "2026-03-07", status=1)
        answering.result()
    assert out == f"{shop.runs()[0].backfill}\n"
    counts, *named, more, repair = err.splitlines()[-8:]
    assert counts == "The backfill has ended. Runs: 1 succeeded, 6 failed."
    first = shop.runs("asking", states="failed")[-1]
    assert named[0].startswith(f"Failed: run {first.id} of asking, for 2026-03-02")
    assert more.startswith("And 1 more.")
    assert cli(*repair.removeprefix("To repair: headrace ").split()).out == "Runs repaired: 6.\n"


def test_approving_a_parent_names_the_child_that_asks(cli, shop):
    statuses = shop.watch("asking", tasks=True)
    run = shop.start("parent")
    child = next(each.run_id for each in statuses if each.state == "waiting")
    for params in ((), ("-p", "amount=1")):
        assert f"Run: headrace approve {child}" in cli("approve", run, *params, status=2).err
    assert "approval is waiting for someone to answer: Go?" in cli("why", child).out
    assert f" is waiting for run {child} of asking.\n" in cli("why", run).out
    assert cli("approve", child).out == "The task 'approval' is approved.\n"


def test_why_gives_the_end_of_a_sleep_and_names_an_only_parent(cli, shop):
    began, statuses = datetime.now(UTC), shop.watch("napping", tasks=True)
    run = shop.start("napping")
    next(each for each in statuses if (each.task, each.state) == ("sleep", "waiting"))
    end = re.search(r"sleep is waiting until (\S+)\.", cli("why", run).out)[1]
    fell_asleep = datetime.fromisoformat(end) - timedelta(minutes=4)
    assert began.replace(microsecond=0) <= fell_asleep <= datetime.now(UTC)
    assert "It runs if failed(paid), but paid ended as success." in cli("why", run, "remind").out


def test_a_size_is_not_shown_as_if_it_were_the_result(capsys):
    large = TaskDocument(TaskState.SUCCESS, result="(2 MiB)", result_bytes=2 * 2**20)
    text = TaskDocument(TaskState.SUCCESS, result="(2 MiB)")
    print_tasks({"large": large, "text": text}, explains_sizes=True)
    *_, of_large, of_text = capsys.readouterr().out.splitlines()
    assert of_large.endswith("  a result of 2 MiB, which --json prints")
    assert of_text.endswith('  "(2 MiB)"')


def test_a_topics_start_is_shown_but_is_no_part_of_its_stored_name(cli, shop):
    assert "topic shop.orders start='earliest' key_by('data.customer')" in cli("workflows").out
    formula = Topic("orders", start="earliest").formula
    assert formula.describe(describe_leaf) == "topic orders start='earliest'"
    assert formula.describe(leaf_name) == "topic orders"


def test_a_dead_letter_has_the_users_topic_as_its_source(cli, shop):
    shop.produce("shop.orders", {"id": 1})
    eventually(shop.dead_letters)
    assert re.split(" {2,}", cli("dead-letters").out.splitlines()[1])[2] == "topic shop.orders"


def test_runs_takes_its_workflow_as_an_option_too(cli, client):
    run = client.start("report", wait=True).id
    awaiting_review(client)
    found = json.loads(cli("runs", "--workflow", "report", "--json").out)
    assert [each["id"] for each in found] == [run]
    assert "the workflow once" in cli("runs", "release", "--workflow", "report", status=2).err


def test_no_option_has_the_name_of_a_type_as_its_placeholder():
    add_commands()
    for name, command in typer.main.get_command(app).commands.items():
        context = command.make_context(name, [], resilient_parsing=True)
        records = filter(None, (each.get_help_record(context) for each in command.params))
        assert [usage for usage, _ in records if "<" in usage] == [], name
