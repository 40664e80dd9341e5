"""`cache` on real runners: what is reused, what is a miss, and how long an entry lives."""

import os
import re
from datetime import timedelta

import httpx

from headrace.client import pruning

FLOWS = """
    from pathlib import Path
    import pyarrow as pa

    @task(cache=True, outlets=[Asset("lines")])
    def read(file: Path) -> pa.Table:
        mark("read")
        context().set("name", file.name)
        context().report(f"Read **{file.name}**", title="Source")
        context().emit("seen", data=file.name)
        return pa.table({"line": file.read_text().split()})

    @task(cache="1d", shared=True)
    async def count(lines: pa.Table):
        mark("count")
        return [lines.num_rows, context().get("read", "name")]

    @workflow
    def load(file: Path):
        count(read(file))
"""


def test_a_result_is_reused_until_its_file_or_code_changes(any_site):
    site, file = any_site, any_site.folder / "data" / "input"  # so that its name alone is no path
    file.parent.mkdir()
    file.write_text("a b")
    site.define(FLOWS)
    up, client = site.up(None, "--port", 0), site.client

    def ran():
        before = len(site.marks())
        run = client.start("load", {"file": file}, wait=True)
        assert run.tasks["count"].result == [len(file.read_text().split()), "input"]
        return run, site.marks()[before:]

    first, marks = ran()
    assert marks == ["read", "count"]
    second, marks = ran()
    assert marks == []
    said = f"cached from run {first.id}"
    assert said in (shown := site.cli("show", second.id).stdout)
    assert re.search(r"read +1 +Markdown .* Source", shown)
    assert said in client.why(second.id, "read")
    headers = {"authorization": f"Bearer {up.token}"}
    page = httpx.get(f"{up.url}/runs/{second.id}?task=read", headers=headers, timeout=60).text
    assert "success · cached" in page
    assert "Read <strong>input</strong>" in page
    assert "Not run: the result is cached from run" in page
    assert {it.name: it.updates for it in client.assets()} == {"lines": 2, "seen": 2}

    client.rerun(second.id, "read")
    assert client.wait(second.id).tasks["read"].reason is None
    assert site.marks()[2:] == ["read"]

    was = file.stat()
    file.write_text("abc")
    os.utime(file, ns=(was.st_atime_ns, was.st_mtime_ns))  # the same size and time
    assert ran()[1] == ["read", "count"]
    file.write_text("abc")
    assert ran()[1] == ["read"]  # it gave the same table

    site.write("helper.py", "LIMIT = 1")
    client.deploy(site.project)
    assert ran()[1] == ["read", "count"]


def test_another_runner_reuses_a_table_which_outlives_the_run_that_made_it(site, monkeypatch):
    monkeypatch.setattr(pruning, "BLOB_GRACE", timedelta(0))
    (file := site.folder / "input").write_text("a b")
    waits = FLOWS.replace(
        "        count(read(file))",
        "        lines = read(file)\n        lines >> approval() >> count(lines)",
    )
    site.define(waits)
    first_process, client = site.up(None, "--port", 0), site.client

    def start():
        run = client.start("load", {"file": file})
        site.reaches("waiting", "approval", run)
        return run

    def finish(run):
        client.approve(run)
        assert client.wait(run).tasks["count"].result == [2, "input"]

    finish(start())
    first_process.terminate()
    first_process.wait()
    site.up(None, "--port", 0)
    second = start()
    assert client.prune("0s").runs == 1
    finish(second)
    assert client.report(second, "read").content == b"Read **input**"
    assert site.marks() == ["read", "count", "count"]
    finish(start())
    assert site.marks()[3:] == ["read"]
    assert client.prune("0s").runs == 2


def test_a_file_at_a_url_is_not_taken_to_be_the_same(site):
    site.up("""
        @task(cache=True)
        def takes(url):
            mark("takes")

        @task(cache=True)
        def reads():
            mark("reads")
            return context().files[0]

        @workflow
        def load():
            takes(reads())
    """)
    for _ in range(2):
        site.cli("start", "load", "--file", "memory://inbox/a.csv", "--wait")
    assert site.marks() == ["reads", "takes"] * 2


def test_a_result_whose_rerun_has_failed_does_not_come_back(site):
    site.up(f"""
        @task(cache=True)
        def work():
            mark(context().params["day"])
            if os.path.exists("{site.folder}/broken"):
                raise Fail("broken")

        @workflow
        def flow(day: str):
            work()
    """)
    client = site.client
    doubted = client.start("flow", {"day": "a"}, wait=True)
    (site.folder / "broken").touch()
    client.rerun(doubted.id, "work")
    assert client.wait(doubted.id).state == "failed"
    (site.folder / "broken").unlink()
    for day in "ba":
        client.start("flow", {"day": day}, wait=True)
    assert site.marks() == ["a", "a", "b", "a"]
