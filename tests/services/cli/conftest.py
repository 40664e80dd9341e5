import atexit
import gc
import signal
import sys

import pytest

from headrace_cli.app import main
from tests.support.in_process import client  # noqa: F401


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Runs a command in this process, checks its exit status, and gives its `out` and `err`."""
    monkeypatch.chdir(tmp_path)
    # `main` sets these for the whole process.
    monkeypatch.setattr(gc, "set_threshold", lambda *_: None)
    monkeypatch.setattr(atexit, "register", lambda function, *_: function)
    on_interrupt = signal.getsignal(signal.SIGINT)

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["headrace", *arguments])
        with pytest.raises(SystemExit) as exited:
            main()
        printed = capsys.readouterr()
        assert exited.value.code == status, printed
        return printed

    yield run
    signal.signal(signal.SIGINT, on_interrupt)
