"""Typed values and tables on real runners: repaired, shown, stored and pruned."""

import asyncio
import json
from datetime import timedelta

import httpx
import pytest

from headrace.client import pruning
from headrace.connections.value_store import StoreFailed, ValueStore
from headrace_events import topics
from headrace_events.config.loading import load_settings
from headrace_events.installation.installation import connect
from headrace_events.messages.payloads import Blob
from headrace_events.records import Partition
from headrace_model.errors import UsageError

FLOWS = """
    from dataclasses import dataclass
    from datetime import date
    import pyarrow as pa

    @dataclass
    class Batch:
        day: date
        rows: pa.Table

    @task
    def read(rows) -> Batch:
        table = pa.table({"note": pa.repeat("<b>[red]" + "x" * 1000, rows)})
        context().set("small", table.slice(0, 2))
        # The reference to this one is itself inside a blob.
        context().set("padded", [table.slice(0, 1), "x" * 60_000])
        return Batch(date(2026, 3, 1), table)

    @task(shared=True)
    async def count(batch):
        if not os.path.exists(os.environ["MENDED"]):
            raise Fail("not yet")
        return [batch.day.year, batch.rows.num_rows, context().get("read", "small").num_rows]

    @workflow
    def load(rows: int = 20_000):
        count(read(rows))

    @workflow
    def parent():
        batch = read(20_000)
        run_workflow("child", {"batch": batch, "small": batch.value("small")}, wait=False)

    @workflow
    def child(batch: Batch, small: pa.Table):
        sizes = task(lambda *tables: [each.num_rows for each in tables], name="sizes")
        approval() >> sizes(batch["rows"], small)
"""


def is_on_bus(site, reference):
    """By its last record, as Kafka keeps what a tombstone deletes until it compacts."""
    blob = Blob(**reference["$headrace.table"]["blob"])
    partition, prefix = Partition(topics.BLOBS.name, blob.partition), f"{blob.id}/".encode()

    async def chunks():
        async with (
            connect(load_settings(None, bus=site.bus, namespace=site.namespace)) as it,
            it.bus.read({partition: 0}) as reader,
        ):
            batches = reader.until(await it.bus.ends([partition]))
            return {each.key: each.value async for batch in batches for each in batch}

    return any(value for key, value in asyncio.run(chunks()).items() if key.startswith(prefix))


@pytest.mark.parametrize(
    "bus_address", ["embedded", pytest.param("kafka", marks=pytest.mark.long)], indirect=True
)
def test_tables_are_repaired_shown_and_pruned_with_their_run(any_site, monkeypatch):
    site = any_site
    store, mended = site.folder / "store", site.folder / "mended"
    monkeypatch.setenv("HEADRACE_VALUE_STORE", str(store))
    monkeypatch.setenv("MENDED", str(mended))
    monkeypatch.setattr(pruning, "BLOB_GRACE", timedelta(0))
    up, client = site.up(FLOWS), site.client

    run = client.start("load", wait=True)
    assert run.tasks["count"].error.startswith("Fail: not yet")
    mended.touch()
    client.repair(run.id)
    run = client.wait(run.id)
    assert run.tasks["count"].result == [2026, 20_000, 2]
    assert run.tasks["read"].result["day"] == "2026-03-01"
    assert list(run.tasks["read"].values) == ["small", "padded"]

    parent = client.start("parent", wait=True)
    child = site.reaches("waiting", "approval").run_id
    (file,) = (store / site.namespace / run.id).iterdir()
    file.write_bytes(b"")  # a preview reads none of it
    shown = site.cli("show", run.id).stdout
    assert "read['rows']: a table of 20,000 rows and 1 column\nnote\n<b>[red]xxx" in shown
    headers = {"authorization": f"Bearer {up.token}"}
    page = httpx.get(f"{up.url}/runs/{run.id}?task=read", headers=headers, timeout=60).text
    assert "is a table of 20,000 rows" in page
    assert ">&lt;b&gt;[red]xxx" in page

    assert "are not in the backup" in client.backup(site.folder / "backup").warnings[0]
    (store / site.namespace / "unknown").mkdir()
    pruned = client.prune("0s")
    assert (pruned.runs, pruned.still_needed) == (1, 1)
    assert {each.name for each in (store / site.namespace).iterdir()} == {parent.id, "unknown"}
    assert not is_on_bus(site, run.tasks["read"].values["small"])
    assert is_on_bus(site, parent.tasks["read"].values["padded"][0])
    client.approve(child)
    assert client.wait(child).tasks["sizes"].result == [20_000, 2]
    client.prune("0s")
    assert [each.name for each in (store / site.namespace).iterdir()] == ["unknown"]


def test_a_pruner_with_no_store_keeps_the_runs_that_have_tables_there(site):
    store = site.folder / "store"
    site.env["HEADRACE_VALUE_STORE"] = str(store)
    site.env["MENDED"] = str(site.folder)
    site.up(FLOWS)
    large, _ = (site.client.start("load", {"rows": rows}, wait=True) for rows in (20_000, 2))

    pruned = site.client.prune("0s")
    assert (pruned.runs, pruned.still_needed) == (1, 0)
    assert "`value_store`, which is not set here" in pruned.held_back
    assert [each.name for each in (store / site.namespace).iterdir()] == [large.id]
    site.cli("prune", "--older-than", "0s")
    assert list((store / site.namespace).iterdir()) == []


def test_the_tables_of_a_shared_task_are_written_and_read_off_the_event_loop(site):
    site.up("""
        import asyncio
        import pyarrow as pa

        def noting(function):
            def noted(*given, **named):
                mark("on" if asyncio._get_running_loop() else "off")
                return function(*given, **named)
            return noted

        pa.ipc.new_file, pa.ipc.open_file = noting(pa.ipc.new_file), noting(pa.ipc.open_file)

        @task(shared=True)
        async def gives():
            return {"rows": pa.table({"a": [1]})}

        @task(shared=True)
        async def takes(given):
            return given["rows"].num_rows

        @workflow
        def flow():
            takes(gives())
    """)

    assert site.client.start("flow", wait=True).tasks["takes"].result == 1
    assert site.marks() == ["off", "off"]


def test_with_no_store_the_error_says_how_to_set_one_and_validate_warns(site):
    source = f"""{FLOWS}
    @task
    def double(rows: int): ...

    @workflow
    def misfit():
        double(read(1))
    """
    site.define(source)
    done = site.cli("run", site.project, "load", status=1)
    printed = " ".join((done.stdout + done.stderr).split())
    assert "past the bus's limit of 16 MiB, and this runner has no `value_store`" in printed
    assert "'rows' of 'double' is annotated int, but is given Batch by 'read'" in printed


@pytest.mark.parametrize("scheme", ["", "file://"])
def test_a_store_is_a_folder_or_a_url(scheme, tmp_path):
    store = ValueStore(load_settings(None, value_store=f"{scheme}{tmp_path}/store"))
    assert store.runs() == []
    (file := tmp_path / "table").write_bytes(b"rows")
    name = store.put(file, "run1")
    assert store.fetch(name, tmp_path / "copy").read_bytes() == b"rows"
    restored = ValueStore(load_settings(None, value_store=f"{tmp_path}/store", namespace="other"))
    assert restored.fetch(name, tmp_path / "copy").read_bytes() == b"rows"
    assert (store.runs(), restored.runs()) == (["run1"], [])
    assert store.delete(["run1"]) == 4
    with pytest.raises(UsageError, match="All runners need the same `value_store`"):
        store.fetch(name, tmp_path / "copy")
    with pytest.raises(StoreFailed, match="cannot be written"):
        ValueStore(load_settings(None, value_store=f"{scheme}{__file__}")).put(file, "run1")


@pytest.mark.integration
def test_a_store_on_s3_with_its_login_in_a_secret(tmp_path, monkeypatch):
    from tests.support.object_stores import AWS_ENVIRONMENT, S3Server

    for name, value in AWS_ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    with S3Server() as server:
        server.client.create_bucket(Bucket="values")
        monkeypatch.setenv("HEADRACE_SECRET_VALUE_STORE", json.dumps(server.options))
        store = ValueStore(load_settings(None, value_store="s3://values/tables"))
        assert store.runs() == []
        (file := tmp_path / "table").write_bytes(b"rows")
        names = [store.put(file, run) for run in ("run1", "run10")]
        assert store.delete(["run1"]) == 4
        assert store.runs() == ["run10"]
        assert store.fetch(names[1], tmp_path / "copy").read_bytes() == b"rows"
