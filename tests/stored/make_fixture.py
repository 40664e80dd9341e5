"""Have a released commit write the installation that every later version must open.

    .venv/bin/python tests/stored/make_fixture.py COMMIT tests/stored/format-N
    .venv/bin/python tests/stored/make_fixture.py COMMIT tests/stored/killed-COMMIT

The first is stopped in good order. The second is killed while a pool's task runs and others queue.

It works in /srv/shop, which it makes and removes, and under made-up host and user names, because
all three are stored.
"""

import json
import lzma
import os
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parents[1]
SHOP = Path("/srv/shop")
RELEASE = SHOP / "release"


def make(commit, fixture):
    SHOP.mkdir()
    try:
        roots = unpack_release(commit)
        (SHOP / "project").mkdir()
        scene = "rush" if fixture.name.startswith("killed-") else "shop"
        shutil.copy(HERE / f"{scene}.py.txt", SHOP / "project" / f"{scene}.py")
        environment = {"PATH": os.defpath, "LOGNAME": "shop", "HOME": str(SHOP)}
        environment["PYTHONPATH"] = os.pathsep.join(map(str, roots))
        subprocess.run([sys.executable, __file__, scene], cwd=SHOP, env=environment, check=True)
        with closing(sqlite3.connect(SHOP / ".headrace" / "bus.sqlite")) as database:
            database.execute("VACUUM")
        fixture.mkdir()
        for file in (SHOP / ".headrace" / "bus.sqlite", SHOP / "history.json"):
            data = file.read_bytes()
            for private in (socket.gethostname(), f"{Path.home()}/", CHECKOUT, sys.prefix):
                assert str(private).encode() not in data, f"{file.name} holds {private}"
            (fixture / f"{file.name}.xz").write_bytes(lzma.compress(data))
    finally:
        shutil.rmtree(SHOP)


def unpack_release(commit):
    RELEASE.mkdir()
    archive = subprocess.check_output(["git", "archive", commit], cwd=CHECKOUT)
    subprocess.run(["tar", "-x", "-C", RELEASE], input=archive, check=True)
    extras = RELEASE / "extras"
    shutil.copytree(RELEASE / "schemas", extras / "headrace_schemas")
    (extras / "headrace_schemas" / "__init__.py").touch()  # or the installed copy joins in
    (extras / "sitecustomize.py").write_text("import socket\nsocket.gethostname = lambda: 'till'\n")
    return [RELEASE / "sdk", RELEASE / "events", RELEASE / "services", extras]


def keep_shop(scene):
    """Runs on the released code."""
    from history import read_history

    import headrace

    assert Path(headrace.__file__).is_relative_to(RELEASE)
    command = [sys.executable, "-m", "headrace_cli", "up", "project", "--queue", "default"]
    if scene == "rush":
        os.environ["HEADRACE_LEASE"] = "3s"  # the test waits it out
    with headrace.Client() as client:
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as services:
            try:
                assert services.stdout.readline().startswith("ready")
                {"shop": trade, "rush": jam_the_till}[scene](client)
            finally:
                services.send_signal(signal.SIGTERM if scene == "shop" else signal.SIGKILL)
        if scene == "shop":
            client.emit("returns", {"batch": 2}, id="return-2")  # which no service has read
        (SHOP / "history.json").write_text(json.dumps(read_history(client), indent=1))


def jam_the_till(client):
    client.set_variable("till", "jammed")
    client.start("rush")
    statuses = client.watch("rush", from_start=True, tasks=True)
    next(each for each in statuses if (each.task, each.state) == ("serve[0]", "running"))


def trade(client):
    def until(workflow, task, state):
        statuses = client.watch(workflow, from_start=True, tasks=True)
        next(each for each in statuses if (each.task, each.state) == (task, state))

    client.set_variable("ledger", "closed")
    client.pause("refunds")
    client.emit("returns", {"batch": 1}, id="return-1")
    client.emit("orders", {"batch": 1}, id="order-1")
    until("dispatch", None, "success")
    assert client.start("stocktake", {"region": "us"}, wait=True).state == "success"
    assert client.start("restock", wait=True).state == "failed"
    assert client.start("bookkeeping", wait=True).state == "failed"
    client.start("sale")
    until("sale", "sign_off", "waiting")
    client.start("overnight")
    until("overnight", "count", "queued")
    assert len(client.pending("margins")) == len(client.pending("refunds")) == 1


if __name__ == "__main__":
    if Path.cwd() == SHOP:
        keep_shop(sys.argv[1])
    elif len(sys.argv) == 3:
        make(sys.argv[1], Path(sys.argv[2]))
    else:
        sys.exit(__doc__)
