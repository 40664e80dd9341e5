"""Runs on a release: fills an installation with unfinished work and unconsumed records."""

import asyncio
import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from history import read_history
from watched import commit_to_table, deliver_file

from headrace import Client, Unreachable
from headrace.client import following
from headrace_events.config.settings import Settings
from headrace_events.installation.installation import connect
from headrace_events.records import Partition, Record

HEADRACE = [sys.executable, "-m", "headrace_cli"]
SHOP = Path.cwd()
DELAY = 25  # seconds: the services must have stopped before a timer this long is due
UNTIL_TRIMMED = 66  # by then the services have reported their positions and trimmed their inputs


class Scene:
    def __init__(self, client, cleanup):
        self.client = client
        self.cleanup = cleanup
        self.runs = {}

    def serve(self, service, **settings):
        settings = {f"HEADRACE_{name.upper()}": value for name, value in settings.items()}
        command = [*HEADRACE, "serve", service]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | settings)
        self.cleanup.enter_context(process)
        self.cleanup.callback(process.kill)
        return process

    def start(self, workflow, params=None, *, label=None, **options):
        self.runs[label or workflow] = self.client.start(workflow, params, **options)

    def until(self, label, task, state):
        """The label is a run's, or else a workflow's name."""
        for each in self.client.watch(from_start=True, tasks=True):
            run = self.runs.get(label)
            is_meant = each.run_id == run if run else each.workflow == label
            if is_meant and (each.task, each.state) == (task, state):
                return

    def play(self):
        self.deploy()
        trigger, planner, notifier, runner = map(
            self.serve, ("trigger", "planner", "notifier", "runner")
        )
        dispatcher = self.serve("dispatcher", lease="10m")
        dock = self.serve("runner", queues="dock", lease="5s")
        for process in (trigger, planner, notifier, runner, dispatcher, dock):
            assert process.stdout.readline().startswith(b"ready")
        self.feed_triggers()
        time.sleep(UNTIL_TRIMMED)
        self.start_runs()
        self.start_timers()

        # Each reader stops before its writers, and so leaves records unconsumed.
        dock.kill()
        self.start("delivery")
        poll(lambda: any(each.busy for each in self.client.runners() if "dock" in each.queues))
        self.start("checkout")
        self.until("checkout", "double[1]", "queued")
        stop(dispatcher, trigger, notifier)
        self.start("plain", {"number": 8}, label="ready")
        self.until("ready", "double", "queued")
        self.client.approve(self.runs["discount"], reject=True)
        self.until("discount", None, "failed")
        stop(planner)
        (SHOP / "scales").write_text("50")
        stop(runner)
        self.leave_requests()

    def deploy(self):
        now = datetime.now(UTC).replace(microsecond=0)
        first, last = now - timedelta(seconds=40), now + timedelta(seconds=120)
        (SHOP / "project" / "moments.py").write_text(
            f"DELAY = {DELAY}\n"
            f"FIRST_TICK, LAST_TICK = {first.isoformat()!r}, {last.isoformat()!r}\n"
            f"DEADLINE = '{last.second} {last.minute} {last.hour} {last.day} {last.month} ?'\n"
        )
        commit_to_table(SHOP, 0)
        deliver_file(SHOP, "old.csv")
        os.mkfifo(SHOP / "scales")
        subprocess.run([*HEADRACE, "deploy", "project"], check=True)
        self.client.set_variable("ledger", "closed")
        self.client.set_variable("region", "Zürich")
        self.tokens = {name: self.client.create_token(name).token for name in ("kept", "revoked")}
        self.client.revoke_token("revoked")

    def feed_triggers(self):
        client = self.client
        client.pause("refunds")
        client.emit("returns", 1, id="return-1")
        client.emit("orders", "order 1", id="order-1")
        client.emit("counts", 1, id="count-1")
        asyncio.run(publish_malformed_update())
        self.until("ingest", None, "success")
        commit_to_table(SHOP, 1)
        for workflow in ("dispatch", "refresh", "ticking"):
            self.until(workflow, None, "success")
        poll(lambda: all(map(client.pending, ("refunds", "margins", "audits"))))
        poll(client.dead_letters)
        self.discarded = client.pending("audits")[0].id

    def start_runs(self):
        for workflow in ("stocktake", "bookkeeping", "discount", "every_kind", "parent"):
            self.start(workflow)
        for label in ("sale", "cancelled"):
            self.start("sale", label=label)
        self.start("overnight", {"number": 1})
        self.start("overnight", {"number": 2}, label="queued")
        self.client.backfill("daily", "2020-01-01", "2020-01-03")
        self.start("follower", at="2020-01-03")
        self.start("weighing")
        self.until("stocktake", None, "success")
        self.until("bookkeeping", None, "failed")
        self.until("every_kind", "go", "waiting")
        self.until("sale", "sign_off", "waiting")
        self.until("cancelled", "sign_off", "waiting")
        self.until("child", "double", "queued")
        self.until("follower", "wait", "waiting")
        self.until("weighing", "weigh", "running")

    def start_timers(self):
        self.start("timers")
        self.start("too_slow")
        for task in ("map[1]", "loop[2]", "sleep", "ledger_is_open"):
            self.until("timers", task, "waiting")

    def leave_requests(self):
        client = self.client
        self.start("plain", {"number": 9}, label="requested")
        self.start("job")
        client.cancel(self.runs["cancelled"])
        client.approve(self.runs["every_kind"])
        client.emit("orders", "a repeat", id="order-1")
        client.emit("orders", "order 2", id="order-2")
        client.emit("orders", "a repeat", id="order-2")
        client.emit("returns", 2, id="return-2")
        client.set_variable("ledger", "open")
        following.ANSWER_SECONDS = 0.1  # no service is there to answer
        with suppress(Unreachable):
            client.repair(self.runs["bookkeeping"])
        with suppress(Unreachable):
            client.pause("recalls")
        with suppress(Unreachable):
            client.discard("audits", [self.discarded])


async def publish_malformed_update():
    settings = Settings(bus=os.environ["HEADRACE_BUS"])
    async with connect(settings) as installation:
        await installation.bus.publish([Record(Partition("asset-updates", 0), None, b"{oops")])


def poll(is_done):
    while not is_done():
        time.sleep(0.05)


def stop(*processes):
    for process in processes:
        process.terminate()
    for process in processes:
        assert process.wait() == 0


if __name__ == "__main__":
    with Client() as client, ExitStack() as cleanup:
        scene = Scene(client, cleanup)
        scene.play()
        timers = client.show(scene.runs["timers"])
        assert timers.tasks["sleep"].state == "waiting", "Too slow: raise DELAY."
        facts = {"history": read_history(client), "runs": scene.runs, "tokens": scene.tokens}
        (SHOP / "facts.json").write_text(json.dumps(facts, indent=1))
