"""Have a release write an installation on each bus, and list the names that it stores.

    .venv/bin/python -m tests.stored.make_release_fixtures COMMIT PYTHON tests/stored/VERSION

PYTHON is the interpreter of an environment with that release installed. Like make_fixture.py, this
works in /srv/shop, which it makes and removes. It needs `faketime`: the release runs in the past,
so that its timers are due on any machine that runs the tests.
"""

import json
import lzma
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

from tests.stored.make_fixture import CHECKOUT, HERE, RELEASE, SHOP, unpack_release
from tests.support.kafka import Broker, dump_namespace

KEPT = ("facts.json", "executions", "kafka.json", "bus/**/*.sqlite", "cache/**/*.sqlite")
IN_THE_PAST = ("faketime", "--exclude-monotonic", "-f", "-1000d")
# Python's own sleep fails with EINVAL under libfaketime 0.9.10.
SLEEP = "import select, time\ntime.sleep = lambda seconds: select.select([], [], [], seconds)\n"


def make(commit, python, fixture):
    private = (socket.gethostname(), f"{Path.home()}/", CHECKOUT, Path(python).parents[1])
    fixture.mkdir(exist_ok=True)
    with shop(commit) as environment:
        names = subprocess.check_output([python, HERE / "names.py"], env=environment)
        (fixture / "names.txt.xz").write_bytes(lzma.compress(names))
        play(python, environment | {"HEADRACE_BUS": str(SHOP / "bus")})
        pack(fixture / "embedded.tar.xz", private)
    with shop(commit) as environment, tempfile.TemporaryDirectory() as logs, Broker(logs) as broker:
        environment |= {"HEADRACE_BUS": broker.address, "HEADRACE_PARTITIONS": "2"}
        play(python, environment | {"HEADRACE_CACHE_DIR": str(SHOP / "cache")})
        (SHOP / "kafka.json").write_text(json.dumps(dump_namespace(broker, "headrace")))
        pack(fixture / "kafka.tar.xz", private)


@contextmanager
def shop(commit):
    """Gives the environment in which the release runs."""
    SHOP.mkdir()
    try:
        roots = os.pathsep.join(map(str, unpack_release(commit)))
        with (RELEASE / "extras" / "sitecustomize.py").open("a") as file:
            file.write(SLEEP)
        shutil.copytree(HERE / "warehouse", SHOP / "project")
        for file in list((SHOP / "project").rglob("*.txt")):
            file.rename(file.with_suffix(""))
        yield {"PATH": os.defpath, "LOGNAME": "shop", "HOME": str(SHOP), "PYTHONPATH": roots}
    finally:
        shutil.rmtree(SHOP)


def play(python, environment):
    command = [*IN_THE_PAST, python, HERE / "warehouse_scene.py"]
    subprocess.run(command, cwd=SHOP, env=environment | {"NO_FAKE_STAT": "1"}, check=True)


def pack(target, private):
    with tarfile.open(target, "w:xz") as archive:
        for file in sorted(file for pattern in KEPT for file in SHOP.glob(pattern)):
            if file.suffix == ".sqlite":
                with closing(sqlite3.connect(file)) as database:
                    database.execute("VACUUM")
            for text in private:
                assert str(text).encode() not in file.read_bytes(), f"{file.name} holds {text}"
            entry = tarfile.TarInfo(str(file.relative_to(SHOP)))
            entry.size = file.stat().st_size
            with file.open("rb") as content:
                archive.addfile(entry, content)


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    make(sys.argv[1], os.path.abspath(sys.argv[2]), Path(sys.argv[3]))
