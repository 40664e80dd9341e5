"""Calling a task as a function, inside `testing.context`."""

import asyncio
from datetime import date

import pandas as pd
import pytest

from headrace import UsageError, context, task, testing
from headrace_model.errors import BadValue


@task
def load(rows: int) -> str:
    here = context()
    here.set("table", pd.DataFrame({"n": range(50_000)}))
    here.set("since", here.get("extract", "since"))
    here.emit("orders", {"rows": rows})
    here.report("**Done**", title="Load")
    (here.work_dir / "part").touch()
    return f"{here.params['region']} {here.ds} {here.key} {here.variable('schema')}"


def test_a_task_reads_what_the_test_gave_and_the_test_what_it_left():
    day = date(2026, 2, 1)
    with testing.context(
        {"region": "eu"},
        at="2026-03-01",
        key=42,
        variables={"schema": "raw"},
        values={"extract": {"since": day}},
    ) as given:
        assert load(3) == "eu 2026-03-01 42 raw"
    assert (given.values_set["since"], len(given.values_set["table"])) == (day, 50_000)
    assert given.emitted == [testing.Update("orders", None, {"rows": 3})]
    assert [(each.title, each.content) for each in given.reports] == [("Load", b"**Done**")]
    assert not given.work_dir.exists()
    with pytest.raises(UsageError, match=r"inside `with headrace\.testing\.context"):
        load(3)


def test_an_async_task_has_events_files_and_secrets(tmp_path):
    @task
    async def read():
        here = context()
        return here.events[-1].data, here.files, here.secret("token"), str(here.logical_time)

    with testing.context(
        at="2026-03-01",
        timezone="Asia/Tokyo",
        events=[{"name": "orders", "data": 7}],
        files=[tmp_path / "a.csv"],
        secrets={"token": "hunter22"},
    ):
        found = asyncio.run(read())
    assert found == (7, [tmp_path / "a.csv"], "hunter22", "2026-03-01 00:00:00+09:00")


def test_what_is_missing_or_could_not_be_passed_on_is_an_error():
    with testing.context() as given:
        with pytest.raises(UsageError, match="Give it in `secrets`"):
            given.secret("token")
        with pytest.raises(UsageError, match=r"values=\{'extract': \{'since'"):
            given.get("extract", "since")
        with pytest.raises(BadValue, match="The value 'lock'"):
            given.set("lock", object())
