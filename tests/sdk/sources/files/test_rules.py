"""The decisions that need no files: names, settling, versions, and what a user may write."""

from math import inf

import pytest

from headrace import FileArrival
from headrace.sources.files.patterns import Pattern
from headrace.sources.files.settling import Settling, Stamp
from headrace_events.messages.trigger_inbox import FilesSettled, SettledFile
from headrace_model.errors import DefinitionError
from headrace_model.triggers import Files
from tests.support.file_watching import Watch

SMALL, LARGE = Stamp(1, 1, "1"), Stamp(2, 2, "2")


@pytest.mark.parametrize(
    ("pattern", "path", "matches"),
    [
        ("*.csv", "a.csv", True),
        ("*.csv", "a.CSV", False),
        ("*.csv", "day/a.csv", False),
        ("*/*.csv", "day/a.csv", True),
        ("**/*.csv", "a.csv", True),
        ("**/*.csv", "year/day/a.csv", True),
        ("**/*.csv", ".staging/a.csv", False),
        ("eu/**", "eu/day/a", True),
        ("eu/**", "us/day/a", False),
        *[("*", name, False) for name in (".a", "a.part", "a.filepart", "a.TMP", "~$a.xlsx")],
        ("*", "a.crdownload", False),
        *[("*", f"a.csv{end}", False) for end in ("._COPYING_", ".partial", ".inprogress", "~")],
        *[("*", f"a.csv{end}", False) for end in ("_.gstmp", ".crswap", ".temp", ".uploading")],
        ("**/*.csv", "out/_temporary/0/task_1/part-0.csv", False),
        ("**/*.csv", "out/__magic_job-1/part-0.csv", False),
        ("**/*.csv", "a.csv.download/a.csv", False),
        ("**", "_task_tmp.-ext-10000/000000_0", False),
        ("**", "_tmp.000000_0", False),
        ("*", "_orders.csv", True),
        ("*.partial", "a.partial", True),
        ("_temporary/*", "_temporary/a", True),
        ("_temporary/*", "_temporary/a.part", False),
    ],
)
def test_which_names_match(pattern, path, matches):
    assert Pattern(Files("/in", pattern)).matches(tuple(path.split("/"))) is matches


def test_only_folders_that_could_hold_a_match_are_entered():
    pattern = Pattern(Files("/in", "eu/*/*.csv"))
    folders = [("eu",), ("eu", "day"), ("us",), ("eu", "day", "hour"), ("eu", ".git")]
    assert list(filter(pattern.may_hold_matches, folders)) == [("eu",), ("eu", "day")]


@pytest.mark.parametrize(
    ("marker", "name"),
    [("{name}.done", "a.csv.done"), ("{stem}[ok]", "a[ok]"), ("_SUCCESS", "_SUCCESS")],
)
def test_a_marker_lies_beside_its_file_and_is_not_data(marker, name):
    pattern = Pattern(Files("/in", marker=marker))
    assert pattern.marker_of("/in/a.csv") == f"/in/{name}"
    assert (pattern.matches(("a.csv",)), pattern.matches((name,))) == (True, False)


def test_a_change_starts_the_wait_anew():
    settling = Settling(2, was_reported=lambda path, stamp: False)
    settling.observe("a", SMALL, now=0)
    settling.observe("a", LARGE, now=1)
    settling.observe("a", LARGE, now=2)
    assert settling.take_batch(2.9) == {}
    assert settling.take_batch(3) == {"a": LARGE}
    assert settling.next_batch_at() == inf


def test_a_file_waits_for_those_just_behind_it_but_not_for_a_whole_stream():
    settling = Settling(2, was_reported=lambda path, stamp: False)
    for name, now in {"a": 0, "b": 0.25, "c": 0.5, "d": 0.75}.items():
        settling.observe(name, SMALL, now)
    assert settling.take_batch(2.25) == {}
    assert list(settling.take_batch(2.5)) == ["a", "b", "c"]
    assert list(settling.take_batch(2.75)) == ["d"]


def test_a_file_that_goes_before_it_settles_is_forgotten():
    settling = Settling(2, was_reported=lambda path, stamp: False)
    settling.observe("a", SMALL, now=0)
    settling.observe("a", None, now=1)
    assert (settling.take_batch(9), settling.known) == ({}, {})


async def test_a_report_cut_short_and_then_repeated_fires_each_file_once():
    core = Watch("/in")
    a, b = SettledFile("/in/a", 1, 1), SettledFile("/in/b", 1, 1)
    await core.publish(FilesSettled("ingest", core.source, (a,), continues=True))
    await core.publish(FilesSettled("ingest", core.source, (a,), continues=True))
    await core.publish(FilesSettled("ingest", core.source, (b,)))
    await core.publish(FilesSettled("ingest", core.source, (a, b, SettledFile("/in/c", 1, 1))))
    assert [await core.next_run(), await core.next_run()] == [["a", "b"], ["c"]]


@pytest.mark.parametrize(
    ("path", "options", "complaint"),
    [
        ("", {}, "needs a folder"),
        ("inbox/*.csv", {}, "must be a folder"),
        ("inbox", {"pattern": "../*"}, "must be relative"),
        ("inbox", {"marker": "{name}"}, "beside the data"),
        ("inbox", {"marker": "{file}.done"}, "beside the data"),
        ("inbox", {"max_files": 0}, "from 1 to 100,000"),
        ("inbox", {"poll": "1s"}, "are for URLs"),
        ("s3://bucket", {"poll": 0}, "longer than zero"),
        ("s3://bucket", {"secret": '{"key": "k"}'}, "not its value"),
        ("sftp://vendor:password@host/in", {}, "password in a URL"),
    ],
)
def test_a_trigger_that_cannot_work_is_refused(path, options, complaint):
    with pytest.raises(DefinitionError, match=complaint):
        FileArrival(path, **options)
