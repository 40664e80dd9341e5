"""The debugger at a real terminal, and `debug` on a run that has happened."""

import fcntl
import json
import os
import pty
import subprocess
import termios
from contextlib import contextmanager, suppress

import pytest

from headrace_events.bus import open_bus
from headrace_events.records import Partition
from tests.support.site import HEADRACE, is_gone


class Terminal:
    def __init__(self, keyboard, process):
        self._keyboard, self._process, self._unread = keyboard, process, ""

    def until(self, text):
        """What is printed before it."""
        while text not in self._unread:
            try:
                self._unread += os.read(self._keyboard, 4096).decode()
            except OSError:
                raise AssertionError(f"It ended without {text!r}:\n{self._unread}") from None
        before, _, self._unread = self._unread.partition(text)
        return before

    def type(self, text):
        os.write(self._keyboard, text.encode())

    def ask(self, command):
        self.type(f"{command}\n")
        return self.until("(Pdb) ").partition("\n")[2].strip()

    def exit_status(self):
        with suppress(OSError):
            while os.read(self._keyboard, 4096):
                pass
        return self._process.wait()


@contextmanager
def terminal(site, *arguments):
    keyboard, screen = pty.openpty()
    with subprocess.Popen(
        [*HEADRACE, *map(str, arguments)],
        cwd=site.project,
        env=os.environ | site.env,
        **dict.fromkeys(("stdin", "stdout", "stderr"), screen),
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    ) as process:
        os.close(screen)
        try:
            yield Terminal(keyboard, process)
        finally:
            process.kill()
            os.close(keyboard)


STOPS = """
    import json

    @task(timeout=0.001, retries=3)
    def double(n: int) -> int:
        breakpoint()
        return n * 2

    @task
    def parse(n: int):
        text = f"{n} rows"
        return json.loads(text)

    @workflow
    def flow(): parse(double(21))
"""


def test_run_stops_at_a_breakpoint_past_its_timeout_and_then_where_a_task_fails(site):
    site.define(STOPS)
    with terminal(site, "run", ".", "--debug") as person:
        assert "double()" in person.until("(Pdb) ")
        assert person.ask("p n, context().task") == "(21, 'double')"
        person.ask("!n = 4")
        assert "--Return--" in person.ask("next")
        stop = person.ask("continue")
        assert "JSONDecodeError" in stop
        assert "-> return json.loads(text)" in stop
        assert person.ask("p text, context().task") == "('8 rows', 'parse')"
        person.type("continue\n")
        assert person.exit_status() == 1


def test_quitting_fails_the_task_with_no_retry(site):
    site.define(STOPS)
    command = [*HEADRACE, "run", site.project, "--debug", "--json"]
    done = subprocess.run(command, input="p n + 1\nquit\n", capture_output=True, text=True)
    double = json.loads(done.stdout)["tasks"]["double"]
    assert (double["attempts"], double["error"]) == (1, "The debugger was quit.")
    assert "(Pdb) 22" in done.stderr


def test_without_debug_a_breakpoint_is_passed_over(site):
    site.define(STOPS.replace("timeout=0.001, ", "").replace("json.loads(text)", "text"))
    done = site.cli("run", site.project, "--json")
    assert json.loads(done.stdout)["tasks"]["parse"]["result"] == "42 rows"
    assert "Passed over a breakpoint(). To stop there, use `headrace run --debug`" in done.stderr


FLOWS = """
    from datetime import date
    import pyarrow as pa

    @task
    def read() -> pa.Table:
        mark("read")
        context().set("day", date(2026, 3, 1))
        return pa.table({"n": range(50_000)})

    @task(outlets=[Asset("shares")], cache=True)
    def share(parts: int, rows: pa.Table, region: str):
        mark(os.getpid())
        here = context()
        here.report("Shared")
        here.emit("seen")
        here.set("all", rows)
        here.set("long", "x" * 200_000)
        print("token", here.secret("token"))
        facts = [region, here.ds, here.key, here.events[0].data, here.get("read", "day").day]
        return [len(rows) // parts, *facts]

    @workflow
    def flow(region: str = "eu"):
        share.map([5, 0], rows=read(), region=region)
"""


async def ends(site):
    async with open_bus(site.bus, site.namespace, create=False) as bus:
        layout = await bus.layout()
        return await bus.ends([Partition(it, n) for it in layout for n in range(layout[it])])


@pytest.mark.integration
async def test_debug_runs_todays_code_on_a_runs_inputs_and_changes_nothing(any_site):
    site = any_site
    site.env["HEADRACE_SECRET_TOKEN"] = "hunter22"
    up = site.up(FLOWS)
    given = ("-p", "region=us", "--at", "2026-03-02", "--key", "k", "--event", '{"id": 7}')
    run = site.json("start", "flow", *given, "--wait", status=1)["id"]
    up.terminate()
    up.wait()
    before = await ends(site)

    with terminal(site, "debug", run[:6], "share[1]") as person:
        assert "ZeroDivisionError" in person.until("(Pdb) ")
        assert person.ask("p parts, len(rows)") == "(0, 50000)"
        person.type("\x03")
        assert person.exit_status() == 130
    assert is_gone(site.marks()[-1])

    site.define(FLOWS.replace("// parts", "// (parts or 1)"))
    done = site.cli("debug", run, "share[1]", site.project, "--json")
    task = json.loads(done.stdout)
    assert task["result"] == [50_000, "us", "2026-03-02", "k", {"id": 7}, 1]
    assert (set(task["values"]), len(task["reports"])) == ({"all", "long"}, 1)
    assert "token ***" in done.stderr

    assert site.marks().count("read") == 1
    assert await ends(site) == before


def test_debug_says_why_a_task_cannot_be_run(site):
    site.up("""
        @task
        def fail(n): raise Fail("No.")
        @task
        def after(n): ...
        @task
        def step():
            assert context().previous != 2
            return (context().previous or 0) + 1
        @workflow
        def flow():
            after(fail.map([1]))
            step.repeat(until=lambda n: n > 5, max=9)
    """)
    run = site.client.start("flow", wait=True).id

    def debug(task, status=2, **options):
        done = site.cli("debug", run, task, site.project, status=status, **options)
        return done.stdout + done.stderr

    assert "Did you mean 'after'?" in debug("aftr")
    assert "Name one, such as 'fail[0]'" in debug("fail")
    assert "the result of 'fail', which has none" in debug("after")
    assert "AssertionError" in debug("step[2]", status=1)
