"""Drives Headrace as a user does: files in a folder, and the command line."""

import fcntl
import json
import os
import re
import subprocess
import sys
import textwrap
import time
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path

import psutil

from headrace import Client

HEADRACE = [sys.executable, "-m", "headrace_cli"]
PRELUDE = "import os, signal, subprocess, sys, time; from headrace import *; from marks import *\n"
MARKS = '''
import os

def mark(name):
    """Record that some task code ran."""
    with open({marks!r}, "a") as file:
        file.write(f"{{name}}\\n")

def gate(name):
    """Block until the test lets the task go on."""
    with open(os.path.join({gates!r}, name)) as pipe:
        pipe.read()
'''


class Gate:
    """A named pipe at which a task blocks, so that tests wait on events and never on the clock."""

    def __init__(self, path):
        os.mkfifo(path)
        self._path = path
        self._pipe = None

    def wait_for_task(self):
        self._pipe = self._pipe or self._path.open("w")

    def open(self):
        self.wait_for_task()
        self._pipe.close()
        self._pipe = None


class Site:
    def __init__(self, folder, bus, namespace, show_logs=True):
        self.folder = folder
        self._show_logs = show_logs
        self.bus = bus
        self.namespace = namespace
        self.project = folder / "project"
        self.env = {"HEADRACE_BUS": bus, "HEADRACE_NAMESPACE": namespace}
        self._cleanup = ExitStack()
        self._spawned = 0
        (folder / "gates").mkdir()
        self.write(
            "marks.py", MARKS.format(marks=str(folder / "marks"), gates=str(folder / "gates"))
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def write(self, name, text):
        file = self.project / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(text).lstrip("\n"))
        return file

    def define(self, source, name="flows.py"):
        """Write workflows. The imports are line 1, so the source starts on line 2."""
        return self.write(name, PRELUDE + textwrap.dedent(source).lstrip("\n"))

    def gate(self, name):
        return Gate(self.folder / "gates" / name)

    def marks(self):
        file = self.folder / "marks"
        return file.read_text().splitlines() if file.exists() else []

    @cached_property
    def client(self):
        return self._cleanup.enter_context(Client(self.bus, self.namespace))

    def cli(self, *arguments, status=0, env=None):
        done = subprocess.run(
            [*HEADRACE, *map(str, arguments)],
            cwd=self.folder,
            env=os.environ | self.env | (env or {}),
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, done.stdout + done.stderr
        assert not re.search("^Traceback", done.stderr, re.MULTILINE), done.stderr
        return done

    def json(self, *arguments, **options):
        return json.loads(self.cli(*arguments, "--json", **options).stdout)

    def run(self, source, *arguments, **options):
        """The document of one `headrace run` of this source."""
        self.define(source)
        return self.json("run", self.project, *arguments, **options)

    def popen(self, *arguments, cwd=None, env=None):
        self._spawned += 1
        log = self.folder / f"{self._spawned}-{arguments[0]}.log"
        process = subprocess.Popen(
            [*HEADRACE, *map(str, arguments)],
            cwd=cwd or self.folder,
            env=os.environ | self.env | (env or {}),
            stdout=subprocess.PIPE,
            stderr=self._cleanup.enter_context(log.open("w")),
            text=True,
        )
        process.log = log
        self._cleanup.callback(_end, process, self._show_logs)
        return process

    def up(self, source=None, *arguments, **options):
        if source:
            self.define(source)
        return ready(self.popen("up", self.project, *arguments, **options))

    def serve(self, *services, env=None, arguments=()):
        """Each in its own process, with a working directory and a disk of its own."""
        processes = []
        for service in services:
            home = self.folder / f"{service}-{self._spawned}"
            home.mkdir()
            own = {"HEADRACE_CACHE_DIR": str(home / "cache")} | (env or {})
            processes.append(self.popen("serve", service, *arguments, cwd=home, env=own))
            processes[-1].home = home
        return [ready(process) for process in processes]

    def freeze(self, process):
        """Between two commits: frozen with the embedded bus's lock, it would stop all writers."""
        with ExitStack() as held:
            if (lock := Path(self.bus, "bus.lock")).exists():
                fcntl.flock(held.enter_context(lock.open("ab")), fcntl.LOCK_EX)
            frozen = psutil.Process(process.pid)
            frozen.suspend()
            for thread in frozen.threads():
                with suppress(psutil.NoSuchProcess):
                    while psutil.Process(thread.id).status() != psutil.STATUS_STOPPED:
                        time.sleep(0.01)

    def ended(self, workflow, count=1):
        """The documents of the first `count` runs of a workflow to end, once they have."""
        ends = []
        for status in self.client.watch(workflow, from_start=True):
            if status.state in ("success", "failed", "cancelled", "skipped"):
                ends.append(status.run_id)
                if len(ends) == count:
                    break
        return [self.client.show(run_id) for run_id in ends]

    def reaches(self, state, task=None, run_id=None):
        """The first status in which a task, or else a run, has this state."""
        statuses = self.client.watch(from_start=True, tasks=True, triggers=True)
        return next(
            status
            for status in statuses
            if (status.state, status.task) == (state, task) and run_id in (None, status.run_id)
        )


def ready(process):
    line = process.stdout.readline()
    assert line.startswith("ready"), process.log.read_text()
    if " console at " in line:
        process.link = line.split()[-1]
        process.url, _, process.token = process.link.replace("/?", "?").partition("?token=")
    return process


def results(document):
    return {name: task["result"] for name, task in document["tasks"].items()}


def states(document):
    tasks = document["tasks"] if isinstance(document, dict) else document.tasks
    return {
        name: task["state"] if isinstance(task, dict) else task.state.value
        for name, task in tasks.items()
    }


def is_gone(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def _end(process, show_log):
    process.kill()
    process.wait()
    process.stdout.close()
    if show_log:  # pytest shows it if the test fails
        print(f"--- {process.log.name}\n{process.log.read_text()[-3000:]}")
