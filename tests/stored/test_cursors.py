"""Sources carry on from the cursors and the unconsumed reports of 0.1.0."""

import json
import os
from pathlib import Path

import pytest

from headrace.authoring.triggers import Trigger
from headrace_events.messages.trigger_inbox import FilesSettled, SettledFile, TableAdvanced
from headrace_model.formula import only
from headrace_model.triggers import NewFiles
from tests.stored.polled import CHANGES, install_plugin, trigger_on
from tests.support.polling import Polling
from tests.support.triggering import Triggering

REPORTS = json.loads((Path(__file__).parent / "0.1.0/cursors.json").read_text())
DATA_OF_CHANGE = {
    "delta": lambda n: {"format": "delta", "from_version": n, "to_version": n, "recreated": False},
    "iceberg": lambda n: {
        "format": "iceberg",
        "from_snapshot_id": 99 + n,
        "to_snapshot_id": 100 + n,
        "rolled_back": False,
        "recreated": False,
    },
    "sql": lambda n: {"format": "sql", "previous": n - 1, "watermark": n},
    "plugin": lambda n: {"n": n},
}


@pytest.mark.parametrize("last_report", ["consumed first", "overtaken by the new watcher"])
@pytest.mark.parametrize("format", CHANGES)
async def test_each_change_fires_once(format, last_report, tmp_path, monkeypatch):
    for folder in install_plugin(tmp_path):
        monkeypatch.syspath_prepend(folder)
        monkeypatch.setenv("PYTHONPATH", folder, prepend=os.pathsep)
    for number in range(3):
        CHANGES[format](tmp_path, number)
    polling = Polling(trigger_on(format, tmp_path))
    reports = [TableAdvanced("flow", polling.source, **each) for each in REPORTS[format]]
    for report in reports if last_report == "consumed first" else reports[:-1]:
        await polling.publish(report)

    async with polling.watching():
        await polling.fired(2)
        if last_report == "consumed first":
            assert polling.reports == reports
        await polling.publish(reports[-1])
        CHANGES[format](tmp_path, 3)
        assert await polling.fired(3) == [DATA_OF_CHANGE[format](n) for n in (1, 2, 3)]

    places = {"delta": tmp_path / "lake", "iceberg": tmp_path, "sql": tmp_path / "shop.db"}
    origin = ("source", "journal orders") if format == "plugin" else ("table", str(places[format]))
    assert {(event["kind"], event["name"]) for event in polling.events} == {origin}


def test_an_unconsumed_baseline_of_new_files_keeps_them_from_firing():
    core = Triggering(Trigger(only(NewFiles("/inbox"))))
    old, new = (SettledFile(f"/inbox/{name}", 1, 1) for name in ("old", "new"))
    assert core.send(FilesSettled("flow", "new files in /inbox (only noted)", (old,))) == []
    assert core.send(FilesSettled("flow", "new files in /inbox", (old,))) == []
    assert len(core.send(FilesSettled("flow", "new files in /inbox", (new,)))) == 1
