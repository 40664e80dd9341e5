"""Several file triggers in one workflow, and deploys that change them."""

import json
from pathlib import Path

from headrace import FileArrival
from headrace_events.messages.trigger_inbox import FilesSettled, SettledFile
from tests.support.file_watching import drop
from tests.support.triggering import Triggering

A, B, C = (FileArrival("/in", pattern) for pattern in ("*", "*.csv", "x.*"))


def report(core, trigger, name="x.csv", size=1, continues=False):
    """The files of each run that it starts."""
    files = (SettledFile(f"/in/{name}", size, 1),)
    runs = core.send(FilesSettled("flow", str(trigger.formula.leaf), files, continues))
    events = [json.loads(core.driver.unpack(run.events)) for run in runs]
    return [[Path(event["name"]).name for event in each] for each in events]


def test_each_side_of_an_and_sees_each_version_once():
    core = Triggering(A & B)
    for size in (1, 2):
        runs = [report(core, each, size=size) for each in (A, A, B, B, A)]
        assert runs == [[], [], [["x.csv", "x.csv"]], [], []]


def test_only_one_side_of_an_or_sees_a_version():
    core = Triggering(A | B)
    assert [report(core, each) for each in (B, A, B)] == [[["x.csv"]], [], []]


def test_an_or_within_an_and_takes_a_version_once():
    core = Triggering(A & (B | C))
    assert [report(core, each) for each in (A, C, B)] == [[], [["x.csv", "x.csv"]], []]
    assert report(core, A, "y") == []


def test_an_edited_pattern_fires_only_for_files_that_the_workflow_has_not_had():
    core = Triggering(B)
    report(core, B)
    core.deploy(A)
    assert [report(core, A), report(core, A, "y")] == [[], [["y"]]]


def test_an_edited_side_of_an_and_is_owed_nothing():
    core = Triggering(A & B)
    report(core, A)
    report(core, B)
    core.deploy(A & C)
    assert [report(core, C), report(core, A, "y")] == [[], []]


def test_what_was_owed_lapses_when_an_and_becomes_an_or():
    core = Triggering(A & B)
    report(core, A)
    assert len(core.deploy(A | B)) == 1
    assert report(core, B) == []


def test_a_removed_trigger_leaves_no_part_of_a_report_behind():
    core = Triggering(A)
    report(core, A, "stale", continues=True)
    core.deploy(B)
    core.deploy(A)
    assert report(core, A, "fresh") == [["fresh"]]


def test_a_restarted_watcher_reports_a_file_that_its_partner_has_already_taken(site):
    inbox = site.folder / "inbox"
    drop(inbox, "x.csv")
    up = site.up("""
        slow = FileArrival("inbox", "*.csv", settle=0, marker="{name}.ok")

        @workflow(on=FileArrival("inbox", "x.*v", settle=0) & slow)
        def ingest():
            task(lambda: [file.name for file in context().files]).options(name="read")()

        @workflow(on=FileArrival("inbox", "*.csv", settle="500ms"))
        def later():
            empty("nothing")
    """)
    site.ended("later")
    up.kill()
    up.wait()
    drop(inbox, "x.csv.ok")
    site.up()
    (run,) = site.ended("ingest")
    assert run.tasks["read"].result == ["x.csv"]
