"""The embedded bus, while `up` is killed, several processes write, and the disk fills."""

import json
import os
import random
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress

import pytest

from headrace import Client
from tests.faults.chaos.whole_history import audit_of
from tests.faults.chaos.workload import (
    WORKFLOWS,
    Feeder,
    require_no_process_left,
)
from tests.support.servers import skip_for_lack_of
from tests.support.site import Site

ENV = {"HEADRACE_STATUS_FORMAT": "json", "HEADRACE_LEASE": "5s"}


def after_more_tasks(site, count):
    wanted = len(site.marks()) + count
    for _ in site.client.watch(tasks=True):
        if len(site.marks()) >= wanted:
            return


def runner_of(process):
    lines = map(json.loads, process.log.read_text().splitlines())
    return next(line["runner"] for line in lines if line.get("service") == "runner")


@pytest.mark.parametrize(
    ("tasks", "most_between_kills"),
    [(250, 120), pytest.param(10_000, 400, marks=[pytest.mark.long, pytest.mark.timeout(1800)])],
)
async def test_up_is_killed_again_and_again_while_several_others_write(
    site, tasks, most_between_kills
):
    site.write("flows.py", WORKFLOWS)
    site.cli("deploy", site.project)
    env, killed, pick = ENV | {"TMPDIR": str(site.folder)}, [], random.Random(1)
    (survivor,) = site.serve("runner", env=env)
    with ExitStack() as stack:
        clients = [stack.enter_context(Client(site.bus, site.namespace)) for _ in range(3)]
        feeders = [Feeder(client, 2, f"writer{n}") for n, client in enumerate(clients)]
        for feeder in feeders:
            feeder.start()
        while len(site.marks()) < tasks:
            up = site.up(env=env)
            after_more_tasks(site, pick.randint(1, most_between_kills))
            killed.append(runner_of(up))
            up.kill()
            up.wait()
        up = site.up(env=env)
        accepted = [id for feeder in feeders for id in feeder.finish()]

    def is_excused(error):
        return any(runner in error for runner in killed) or "items failed" in error

    audit = await audit_of(site, accepted)
    audit.verify(accepted, site.marks(), is_excused)
    print(f"`up` was killed {len(killed)} times")
    assert site.client.dead_letters() == []
    for process in (survivor, up):
        process.terminate()
        assert process.wait() == 0
    require_no_process_left(site)


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", disk]
    if subprocess.run(mount, capture_output=True, check=False).returncode:
        skip_for_lack_of("filling a disk needs the right to mount a small one")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@contextmanager
def filled(disk):
    with (disk / "ballast").open("wb", buffering=0) as ballast, suppress(OSError):
        while True:
            ballast.write(bytes(4096))
    yield
    os.unlink(disk / "ballast")


async def test_a_full_disk_is_named_and_costs_nothing(tmp_path, small_disk, namespace, monkeypatch):
    monkeypatch.delenv("HEADRACE_CACHE_DIR")  # so that the caches are on that disk too
    with Site(tmp_path, str(small_disk / "bus"), namespace) as site:
        site.write("flows.py", WORKFLOWS)
        up = site.up(env=ENV)
        feeder = Feeder(site.client, 1.5)
        feeder.start()
        after_more_tasks(site, 30)
        with filled(small_disk):
            feeder.was_refused.wait()  # not at once, as the bus's file has some room of its own
            refusal = site.cli("emit", "work", "--data", json.dumps(["x" * 30_000]), status=3)
            assert f"The disk that holds {site.bus} is full. Free some space" in refusal.stderr
            time.sleep(6)  # longer than a lease
        accepted = feeder.finish()

        audit = await audit_of(site, accepted)
        audit.verify(accepted, site.marks(), is_excused=lambda error: False)
        assert {run["state"] for run in audit.runs.values()} == {"success"}
        assert up.poll() is None
        assert "is full. Free some space" in up.log.read_text()
