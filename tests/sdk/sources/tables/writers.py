"""Real tables, written as users' own programs write them."""

import json
import secrets
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pyarrow
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.table.snapshots import Operation, Snapshot, Summary
from pyiceberg.table.update import AddSnapshotUpdate, SetSnapshotRefUpdate

ROW = pyarrow.table({"id": [1]})


class Delta:
    def __init__(self, path):
        self.path = path

    @property
    def table(self):
        return DeltaTable(self.path)

    def append(self, times=1):
        for _ in range(times):
            write_deltalake(self.path, ROW, mode="append")

    def compact(self):
        assert self.table.optimize.compact()["numFilesRemoved"] > 1

    def vacuum(self):
        assert self.table.vacuum(0, dry_run=False, enforce_retention_duration=False)

    def clean_up_log(self):
        """Takes a version of its own, and leaves only that."""
        retention = {"delta.logRetentionDuration": "interval 0 seconds"}
        self.table.alter.set_table_properties(retention)
        self.table.create_checkpoint()
        self.table.cleanup_metadata()
        assert not (self.path / "_delta_log" / f"{0:020}.json").exists()


class Iceberg:
    identifier = "sales.orders"

    def __init__(self, folder):
        self.path = folder / "orders"
        self.catalog_file = folder / "catalog.db"
        self.catalog = SqlCatalog("lake", uri=f"sqlite:///{self.catalog_file}")
        self.catalog.create_namespace("sales")

    @property
    def table(self):
        return self.catalog.load_table(self.identifier)

    def create(self):
        self.catalog.create_table(self.identifier, ROW.schema, location=str(self.path))

    def append(self, rows=ROW):
        self.table.append(rows)
        return self.table.current_snapshot().snapshot_id

    def compact(self):
        """pyiceberg cannot rewrite files, so this commits the snapshot that Spark would."""
        rows = self.table.current_snapshot().summary["total-records"]
        return self.commit("replace", {"added-data-files": "1", "total-records": rows})

    def commit(self, operation, counts):
        """A snapshot with the summary that another writer would give it."""
        table = self.table
        parent = table.current_snapshot()
        snapshot = Snapshot(
            snapshot_id=secrets.randbits(62),
            parent_snapshot_id=parent.snapshot_id,
            sequence_number=table.metadata.next_sequence_number(),
            timestamp_ms=time.time_ns() // 1_000_000,
            manifest_list=parent.manifest_list,
            summary=Summary(Operation(operation), **counts),
        )
        main = SetSnapshotRefUpdate(
            ref_name="main", type="branch", snapshot_id=snapshot.snapshot_id
        )
        self.catalog.commit_table(table, (), (AddSnapshotUpdate(snapshot=snapshot), main))
        return snapshot.snapshot_id

    @property
    def metadata_file(self):
        with closing(sqlite3.connect(self.catalog_file)) as catalog:
            return Path(*catalog.execute("select metadata_location from iceberg_tables").fetchone())

    def edit_metadata(self, edit):
        metadata = json.loads(self.metadata_file.read_text())
        edit(metadata)
        self.metadata_file.write_text(json.dumps(metadata))

    def roll_back_to(self, snapshot_id):
        self.table.manage_snapshots().rollback_to_snapshot(snapshot_id).commit()

    def expire(self, *snapshot_ids):
        self.table.maintenance.expire_snapshots().by_ids(list(snapshot_ids)).commit()


def sqlite(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)
