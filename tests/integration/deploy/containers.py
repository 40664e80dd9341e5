"""Runs what a container would, as a plain process on loopback."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

from tests.support.kafka import free_ports
from tests.support.paths import CHECKOUT
from tests.support.servers import skip_for_lack_of

DEPLOY = CHECKOUT / "deploy"


def require(program):
    if not shutil.which(program):
        skip_for_lack_of(f"{program} is not on the PATH; .ci/run shows how to install it")
    return program


def image_says(instruction):
    """The arguments of each such instruction in the Dockerfile's last stage."""
    stage = (DEPLOY / "Dockerfile").read_text().rpartition("\nFROM ")[2]
    return re.findall(f"^{instruction} (.*)", stage, re.MULTILINE)


class Container:
    """Its volumes are folders under `root`, and its network addresses are swapped as given."""

    def __init__(self, root, arguments, environment, volumes, addresses):
        self.port = free_ports(1)
        self._root = root
        self._volumes = volumes
        self._addresses = {"0.0.0.0": "127.0.0.1", "8080": str(self.port)} | addresses
        for volume in volumes:
            Path(self.swapped(volume)).mkdir(parents=True, exist_ok=True)
        of_the_image = dict(shlex.split(each)[0].split("=", 1) for each in image_says("ENV"))
        self._environment = {
            name: self.swapped(value)
            for name, value in (of_the_image | {"TMPDIR": "/tmp"} | environment).items()
            if name != "PATH"
        } | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        self._command = [*json.loads(image_says("ENTRYPOINT")[0]), *arguments]
        require(self._command[0])

    def swapped(self, text):
        if text.startswith("/"):
            assert any(map(Path(text).is_relative_to, self._volumes)), f"{text} is on no volume"
            return f"{self._root}{text}"
        pattern = "|".join(map(re.escape, self._addresses))
        return re.sub(pattern, lambda found: self._addresses[found[0]], text)

    def execute(self, command, **options):
        return subprocess.Popen(
            [self.swapped(each) for each in command],
            cwd=self.swapped(image_says("WORKDIR")[0]),
            env=self._environment,
            **options,
        )

    @contextmanager
    def running(self):
        with ExitStack() as stack:
            log = self._root / "log"
            stderr = stack.enter_context(log.open("w"))
            options = {"stdout": subprocess.PIPE, "stderr": stderr, "start_new_session": True}
            self.process = stack.enter_context(self.execute(self._command, text=True, **options))
            self.process.log = log
            try:
                yield self
            finally:
                if self.process.poll() is None:
                    # tini gives its child a process group of its own.
                    for child in psutil.Process(self.process.pid).children():
                        child.kill()
                print(f"--- {log}\n{log.read_text()[-2000:]}")
