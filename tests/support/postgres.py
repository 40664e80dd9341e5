"""A real PostgreSQL server on loopback, which tests may stop and start again."""

import os
import pwd
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import psycopg

from tests.support.servers import skip_for_lack_of

PASSWORD = "not-for-the-bus"


class Postgres:
    def __init__(self):
        self._programs = _find_programs()
        self._account = _unprivileged_account()
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"postgresql://headrace:{PASSWORD}@127.0.0.1:{self.port}/postgres"

    def __enter__(self):
        # Not under pytest's folder, which only its owner may enter.
        self._folder = Path(tempfile.mkdtemp(prefix="headrace-postgres-"))
        (self._folder / "password").write_text(PASSWORD)
        if self._account:
            for path in (self._folder, self._folder / "password"):
                shutil.chown(path, self._account["user"], self._account["group"])
        login = ("--username=headrace", "--pwfile=password", "--auth=scram-sha-256")
        self._run("initdb", *login, "--no-sync", "--no-locale", "--encoding=UTF8")
        self.start()
        return self

    def __exit__(self, *_):
        if (self._folder / "data" / "postmaster.pid").exists():
            self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        settings = f"-h 127.0.0.1 -p {self.port} -c unix_socket_directories= -c fsync=off"
        self._run("pg_ctl", "start", "--wait", "--log=log", f"--options={settings}")

    def stop(self):
        self._run("pg_ctl", "stop", "--wait", "--mode=fast")

    def execute(self, statement):
        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def _run(self, program, *arguments):
        done = subprocess.run(
            [self._programs / program, *arguments, "--pgdata=data"],
            cwd=self._folder,
            capture_output=True,
            text=True,
            timeout=60,
            **self._account,
        )
        assert done.returncode == 0, done.stdout + done.stderr


def _find_programs():
    if on_path := shutil.which("initdb"):
        return Path(on_path).resolve().parent
    if not (installed := sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))):
        skip_for_lack_of("these tests need PostgreSQL's server programs; initdb was not found")
    return installed[-1].parent


def _unprivileged_account():
    """PostgreSQL refuses to run as root."""
    if os.geteuid() != 0:
        return {}
    try:
        account = pwd.getpwnam("postgres")
    except KeyError:
        account = pwd.getpwnam("nobody")
    return {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
