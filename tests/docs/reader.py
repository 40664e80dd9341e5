"""Does what a tutorial or guide says, in an empty folder, and compares what is printed.

- A block with `title="FILE"` is written to that file, and a `diff` block is applied to it.
- In a `console` block, each line that starts with `$ ` is run by bash, and the lines after it are
  what it must print. With none, it must only succeed. `up` and `serve` go on until a line `^C`.
- `...` stands for any text, or any lines. Spaces, durations and times of day need not be equal.
- An id of 16 digits stands for the one that is really printed, also in later commands.
- `kafka://localhost:9092` stands for the tests' broker, and port 8480 for a free port.
"""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.docs.pages import blocks_in
from tests.support.kafka import free_ports
from tests.support.probes import eventually

BROKER = "localhost:9092"
_SERVES = re.compile(r"headrace (up|serve) ")
# These change nothing, and so are repeated until the services have caught up.
_LOOKS = re.compile(
    r"(cat|ls|headrace (runs|show|logs|why|status|workflows|assets|partitions|runners|pending"
    r"|dead-letters|audit))\b"
)
_PATIENCE_SECONDS = 60
_ID = r"\b[0-9a-f]{16}\b"
_VARYING = {
    r"\.\.\.": r".*",
    r"\b\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(?:\.\d+)?": r"[\d-]+[ T][\d:.]+",
    r"\b\d+(?:\.\d+)?m?s\b": r"(?:[\d.]+(?:ms|[dhms]))+",
    r" +": r" +",
}
_PIECES = re.compile("|".join(f"({each})" for each in (*_VARYING, _ID)))


class Reader(ExitStack):
    def __init__(self, broker=BROKER):
        super().__init__()
        folder = Path(self.enter_context(TemporaryDirectory()))  # short, as output cuts long paths
        self.ids = {}  # the real one for each on the page
        self.link = None  # the latest sign-in link
        self._broker = broker
        self._notes = folder / "notes"
        self._servers = {}  # each with its log
        for name in ("notes", "home"):
            (folder / name).mkdir()
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        self._env = os.environ | {"PATH": path, "PWD": str(folder / "home"), "COLUMNS": "200"}
        self._env.pop("HEADRACE_CACHE_DIR", None)
        self._env["XDG_CACHE_HOME"] = str(self._notes / "cache")
        self.callback(self._stop_servers, signal.SIGKILL)

    def follow(self, text):
        text = re.sub(r"\b8480\b", str(free_ports(1)), text)
        for block in blocks_in(text.replace(BROKER, self._broker)):
            if block.file:
                self._save(block)
            elif block.language == "console":
                for step in filter(None, re.split(r"^(?=\$ |\^C$)", block.text, flags=re.M)):
                    self._type(*step.replace("\\\n", " ").splitlines())

    def _save(self, block):
        file, text = Path(self._env["PWD"], block.file), block.text
        if block.language == "diff":
            lines = text.splitlines()
            old, new = (
                "".join(f"{line[1:]}\n" for line in lines if not line.startswith(other))
                for other in "+-"
            )
            assert file.read_text().count(old) == 1, f"This does not fit {block.file}:\n{text}"
            text = file.read_text().replace(old, new)
        before = self._deploys()
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        if before and file.suffix == ".py" and not file.name.startswith("test_"):
            eventually(lambda: self._deploys() > before)

    def _deploys(self):
        logs = (log for each, log in self._servers.items() if "headrace up" in each.args[-1])
        return [log.read_text().count('"deployed"') for log in logs]

    def _type(self, line, *expected):
        if line == "^C":
            return self._stop_servers(signal.SIGINT)
        command = re.sub(_ID, lambda id: self.ids.get(id[0], id[0]), line.removeprefix("$ "))
        deadline = time.monotonic() + (_PATIENCE_SECONDS if _LOOKS.match(command) else 0)
        while True:
            status, printed = (self._serve if _SERVES.search(command) else self._run)(command)
            if self._matches(expected, printed) if expected else status == 0:
                return None
            assert time.monotonic() < deadline, "\n".join(
                [line, "--- The page has:", *expected, f"--- It gave status {status}:", printed]
            )
            time.sleep(0.2)

    def _run(self, command):
        env = self._notes / "env"  # which carries `cd` and `export` on to the next command
        script = f"{command}\nstatus=$?; env -0 > {env}; exit $status"
        process = self._start(script, stderr=subprocess.STDOUT)
        printed = process.communicate()[0]
        self._env = dict(each.split("=", 1) for each in env.read_text().split("\0")[:-1])
        return process.returncode, printed

    def _serve(self, command):
        log = self._notes / f"{time.monotonic_ns()}.log"
        process = self._start(f"exec env {command}", stderr=self.enter_context(log.open("w")))
        self._servers[process] = log
        line = process.stdout.readline()
        assert line.startswith("ready"), log.read_text()
        if " console at " in line:
            self.link = line.split()[-1]
        return 0, line

    def _start(self, script, stderr):
        where = {"cwd": self._env["PWD"], "env": self._env, "stdin": subprocess.DEVNULL}
        return subprocess.Popen(
            ["bash", "-c", script], stdout=subprocess.PIPE, stderr=stderr, text=True, **where
        )

    def _stop_servers(self, how):
        for process in self._servers:
            process.send_signal(how)
        for process in self._servers:
            process.communicate()
        self._servers.clear()

    def _matches(self, expected, printed):
        new_ids = set()

        def pattern_of(piece):
            if piece.lastindex <= len(_VARYING):
                return list(_VARYING.values())[piece.lastindex - 1]
            if (id := piece[0]) in self.ids:
                return self.ids[id]
            is_new = id not in new_ids
            new_ids.add(id)
            return f"(?P<id{id}>[0-9a-f]{{16}})" if is_new else f"(?P=id{id})"

        pattern = ""
        for line in filter(None, map(str.strip, expected)):
            start = 0
            for piece in _PIECES.finditer(line) if line != "..." else ():
                pattern += re.escape(line[start : piece.start()]) + pattern_of(piece)
                start = piece.end()
            pattern += r"(?:.*\n)*" if line == "..." else re.escape(line[start:]) + "\n"
        lines = filter(None, map(str.strip, printed.splitlines()))
        if found := re.fullmatch(pattern, "".join(f"{line}\n" for line in lines)):
            self.ids |= {id: found[f"id{id}"] for id in new_ids}
        return bool(found)
