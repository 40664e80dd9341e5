"""Copies of every service, each a real process with a disk of its own."""

import json
import shutil
import signal
from contextlib import contextmanager

STATEFUL = ("trigger", "planner", "dispatcher", "notifier")


class Fleet:
    def __init__(self, site, env, copies):
        self._site = site
        self._env = env | {"HEADRACE_STATUS_FORMAT": "json", "TMPDIR": str(site.folder)}
        self._struck_runners = []
        names = [name for name, count in copies.items() for _ in range(count)]
        self.copies = {name: [] for name in copies}
        self._all = []
        for name, process in zip(names, site.serve(*names, env=self._env), strict=True):
            self._enlist(name, process)

    def _enlist(self, name, process):
        self.copies[name].append(process)
        self._all.append(process)

    def start(self, name, home=None):
        """With an empty disk, unless it is given the home of an earlier copy."""
        env = self._env | ({"HEADRACE_CACHE_DIR": str(home / "cache")} if home else {})
        self._enlist(name, *self._site.serve(name, env=env))
        self.copies[name][-1].cache_home = home or self.copies[name][-1].home

    def busiest(self, name):
        """Not one that stands by, as to strike that would show nothing."""
        return min(self.copies[name], key=lambda each: _last_word(each) == "standing by")

    @contextmanager
    def killed(self, name, *, wipe):
        process = self._strike(name, signal.SIGKILL)
        process.wait()
        self.copies[name].remove(process)
        home = getattr(process, "cache_home", process.home)
        while wipe and home.exists():  # a runner's workers remove their own files as they end
            shutil.rmtree(home, ignore_errors=True)
        yield
        self.start(name, None if wipe else home)

    @contextmanager
    def stopped(self, name):
        process = self._strike(name, signal.SIGSTOP)
        try:
            yield
        finally:
            process.send_signal(signal.SIGCONT)

    def _strike(self, name, signal_number):
        process = self.busiest(name)
        if name == "runner":
            self._struck_runners.append(_lines(process)[0]["runner"])
        process.send_signal(signal_number)
        return process

    def roll(self, name):
        for process in list(self.copies[name]):
            process.terminate()
            assert process.wait() == 0
            self.copies[name].remove(process)
            self.start(name)

    def is_excused(self, error):
        return any(runner in error for runner in self._struck_runners) or "items failed" in error

    def shut_down(self):
        """No copy may have died of its own accord, or have met an error it did not expect."""
        living = [process for copies in self.copies.values() for process in copies]
        assert [each.log.name for each in living if each.poll() is not None] == []
        for process in living:
            process.terminate()
        assert [process.wait() for process in living] == [0] * len(living)
        assert [
            line for each in self._all for line in _lines(each) if line["level"] == "error"
        ] == []


def _lines(process):
    """It fails on anything in a log that is not JSON."""
    return [json.loads(line) for line in process.log.read_text().split("\n")[:-1]]


def _last_word(process):
    events = (line["event"] for line in reversed(_lines(process)))
    return next((event for event in events if event in ("serving", "standing by")), None)
