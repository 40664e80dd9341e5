"""What makes a cached task run again. Most tests call one task in several runs of a child."""

import os
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from types import SimpleNamespace

import pytest

from headrace import (
    Asset,
    Fail,
    branch,
    context,
    run_workflow,
    shell,
    sleep,
    task,
    testing,
    workflow,
)
from headrace_model.errors import DefinitionError
from headrace_runner.worker import fingerprints


@dataclass
class Source:
    path: Path


def hits(work, numbers, between=lambda: None, cache=True, pause="1s"):
    """Whether each run's `work` was a hit. It is given no argument."""

    @workflow
    def child(number: int):
        @task
        def before(number):
            context().set("number", number)

        before(number) >> task(work, name="work", cache=cache)()

    @workflow
    def parent():
        last = sleep("1s")
        for number in numbers:
            run = run_workflow("child", {"number": number})
            last >> run
            last = run >> task(between, name="between")() >> sleep(pause)

    run = testing.run(parent, workflows=[child], variables={"a": 1}, secrets={"token": "hunter22"})
    return [bool(each.tasks["work"].reason) for each in run.children]


def set_variable():
    context()._host.set_variable("a", "2")


@pytest.mark.parametrize(
    ("work", "expected"),
    [
        (lambda: 1, [False, True, True]),
        (lambda: [context().key, context().partition, context().ds], [False, True, True]),
        (lambda: len(context().secret("token")), [False, True, True]),
        (lambda: context().params["number"], [False, False, True]),
        (lambda: context().get("before", "number"), [False, False, True]),
        (lambda: context().variable("a") + context().variable("b", 0), [False, False, True]),
        (lambda: context().idempotency_key, [False, False, False]),
    ],
)
def test_only_what_it_reads_of_its_context_counts(work, expected):
    assert hits(work, [1, 2, 1], set_variable) == expected


def test_a_cached_task_sees_the_files_of_its_run(tmp_path):
    files = task(lambda: context().files, name="files", cache=True)
    run = testing.run(workflow(lambda: files(), name="flow"), files=[tmp_path / "a.csv"])
    assert run.tasks["files"].result == [str(tmp_path / "a.csv")]


def test_a_result_expires():
    assert hits(lambda: 1, [1, 1, 1, 1], cache="1d", pause="13h") == [False, True, False, True]


def test_a_failure_is_not_kept():
    calls = []

    def work():
        calls.append(1)
        if len(calls) == 1:
            raise Fail("not yet")

    @workflow(on=Asset("source"))
    def flow():
        task(work, cache=True)()

    fed = testing.feed(flow, [testing.event(Asset("source"), at=n) for n in (0, 60)])
    assert [each.state for each in fed.runs] == ["failed", "success"]
    assert len(calls) == 2


def test_a_file_that_the_result_names_must_be_as_it_was(tmp_path):
    file, ends = tmp_path / "out", []

    def work() -> Source:
        file.write_text("rows")
        return Source(file)

    def between():
        ends.append(1)
        if len(ends) == 2:
            file.unlink()

    assert hits(work, [1, 1, 1, 1], between) == [False, True, False, True]


def test_a_folder_counts_by_all_in_it_and_a_change_during_the_task_is_not_kept(tmp_path):
    (inner := tmp_path / "folder" / "inner").mkdir(parents=True)
    seen = []

    @task(cache=True)
    def work(source: Source):
        seen.append(len(list(inner.iterdir())))
        if len(seen) == 1:
            (inner / "new").touch()

    def until(_):
        seen.append("pass")
        if seen.count("pass") == 1:
            (inner / "new").unlink()  # as it was when the first pass began
        if seen.count("pass") == 3:
            (inner / "other").touch()
        return seen.count("pass") == 4

    @workflow
    def flow():
        work.repeat(Source(inner.parent), until=until, max=4)

    assert testing.run(flow).state == "success"
    assert seen == [0, "pass", 0, "pass", "pass", 1, "pass"]


def read_on_each_pass(name, file, texts):
    """What a cached task reads of `file`, which is given the next text after each pass."""
    file.write_text(texts[0])
    seen = []

    def until(text):
        seen.append(text)
        if len(seen) < len(texts):
            file.write_text(texts[len(seen)])
        return len(seen) == len(texts)

    read = task(lambda _: file.read_text(), name="read", cache=True)
    testing.run(workflow(lambda: read.repeat(name, until=until, max=9), name="flow"))
    return seen


@pytest.mark.parametrize("name", [str, PurePosixPath, lambda file: [{"in": f"{file.parent}/"}]])
def test_a_file_or_folder_counts_however_it_is_named(name, tmp_path):
    file = tmp_path / "input"
    assert read_on_each_pass(name(file), file, ["a", "bb"]) == ["a", "bb"]


@pytest.mark.parametrize("name", ["~/input", Path("~/input")])
def test_a_file_counts_if_it_is_named_from_the_home_folder(name, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert read_on_each_pass(name, tmp_path / "input", ["a", "bb"]) == ["a", "bb"]


@pytest.mark.parametrize("named_by", ["default", "variable"])
def test_a_file_counts_if_a_default_or_a_variable_names_it(named_by, tmp_path):
    (file := tmp_path / "input").write_text("a")
    seen = []

    def until(text):
        seen.append(text)
        file.write_text("bb")
        return len(seen) == 2

    works = {
        "default": lambda path=file: path.read_text(),
        "variable": lambda: Path(context().variable("input")).read_text(),
    }
    read = task(works[named_by], name="read", cache=True)
    flow = workflow(lambda: read.repeat(until=until, max=2), name="flow")
    testing.run(flow, variables={"input": str(file)})
    assert seen == ["a", "bb"]


def test_a_change_is_seen_where_files_have_their_times_in_whole_seconds(tmp_path, monkeypatch):
    file, stat = tmp_path / "input", os.stat

    def coarse(path, **options):
        status = stat(path, **options)
        if str(path) != str(file):
            return status
        time = status.st_ctime_ns // 10**9 * 10**9
        times = {"st_mtime_ns": time, "st_ctime_ns": time}
        return SimpleNamespace(st_mode=status.st_mode, st_size=status.st_size, **times)

    monkeypatch.setattr(os, "stat", coarse)
    assert read_on_each_pass(file, file, ["a", "b"]) == ["a", "b"]


def test_other_packages_or_another_secret_are_a_miss(monkeypatch):
    versions = ["1"]
    monkeypatch.setattr(fingerprints, "of_packages", lambda: versions)
    assert hits(lambda: 1, [1, 1], lambda: versions.append("2")) == [False, False]
    assert fingerprints.of_secret("old", "token") != fingerprints.of_secret("new", "token")


def test_an_update_for_the_period_of_the_run_is_not_replayed_for_another():
    daily = Asset("daily", period="day")

    @workflow(on=Asset("source", period="day"))
    def flow():
        task(lambda: context().emit(daily), name="work", cache=True)()

    days = ["2026-03-01", "2026-03-02", "2026-03-01"]
    events = [testing.event(Asset("source"), partition=day, at=n) for n, day in enumerate(days)]
    fed = testing.feed(flow, events)
    assert [each.updates[0].partition for each in fed.runs] == days
    assert [bool(each.tasks["work"].reason) for each in fed.runs] == [False, False, True]


@pytest.mark.parametrize(
    "body", [lambda: shell("true", cache=True), lambda: branch(lambda: None, cache="1h")()]
)
def test_only_a_python_task_can_be_cached(body):
    with pytest.raises(DefinitionError, match="only for a @task function"):
        testing.run(workflow(body, name="flow"))
