"""The files and the Delta table that the warehouse's triggers watch, the same on any day."""

import json
import os

WRITTEN_AT = 1_600_000_000


def deliver_file(folder, name):
    draft = folder / f".{name}"
    draft.write_text(f"{name}\n")
    os.utime(draft, (WRITTEN_AT, WRITTEN_AT))
    (folder / "inbox").mkdir(exist_ok=True)
    draft.rename(folder / "inbox" / name)


def commit_to_table(folder, version):
    actions = [
        {"commitInfo": {"timestamp": 1000 * (WRITTEN_AT + version)}},
        {"add": {"path": f"{version}.parquet", "dataChange": True}},
    ]
    log = folder / "lake" / "_delta_log"
    log.mkdir(parents=True, exist_ok=True)
    draft = folder / ".commit"
    draft.write_text("".join(f"{json.dumps(action)}\n" for action in actions))
    draft.rename(log / f"{version:020}.json")
