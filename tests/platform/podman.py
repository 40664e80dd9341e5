"""A real Podman with a store of its own, and images that need no registry."""

import json
import os
import shutil
import ssl
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.paths import CHECKOUT
from tests.support.probes import eventually
from tests.support.servers import skip_for_lack_of

BASE = "localhost/headrace-base"
_HOME = CHECKOUT / ".tools" / "podman"  # kept, so that only the first run makes the base image
_SETTINGS = """
[containers]
default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
log_driver = "k8s-file"
netns = "none"

[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
tmp_dir = "{home}/tmp"
"""
_STORAGE = """
[storage]
driver = "overlay"
graphroot = "{home}/images"
runroot = "{home}/run"
"""


class Podman:
    def __init__(self):
        if os.geteuid() or not all(map(shutil.which, ("podman", "runc", "debootstrap"))):
            skip_for_lack_of("this needs Debian's podman, runc and debootstrap, and to be root")
        _HOME.mkdir(parents=True, exist_ok=True)
        self.env = {}
        for name, text in {
            "CONTAINERS_CONF": _SETTINGS,
            "CONTAINERS_STORAGE_CONF": _STORAGE,
        }.items():
            (_HOME / name).write_text(text.format(home=_HOME))
            self.env[name] = str(_HOME / name)
        if not self("images", "--quiet", BASE):
            self._make_base_image()

    def __call__(self, *arguments):
        with self.popen(*arguments, stdout=subprocess.PIPE) as process:
            output = process.stdout.read()
        assert process.returncode == 0, output
        return output.strip()

    def popen(self, *arguments, **options):
        command = ["podman", *map(str, arguments)]
        return subprocess.Popen(command, env=os.environ | self.env, text=True, **options)

    def containers(self):
        return self("ps", "--all", "--quiet").split()

    def inspect(self, container):
        return json.loads(self("inspect", container))[0]

    def remove_containers(self):
        self("rm", "--all", "--force", "--volumes", "--time=0")

    @contextmanager
    def service(self):
        """Gives the address of an engine whose containers are not its client's, as Docker's."""
        with tempfile.TemporaryDirectory() as folder:  # a socket's path must be short
            socket = Path(folder, "socket")
            with self.popen("system", "service", "--time=0", f"unix://{socket}") as process:
                try:
                    eventually(socket.exists)
                    yield f"unix://{socket}"
                finally:
                    process.terminate()

    def _make_base_image(self):
        with tempfile.TemporaryDirectory() as folder:
            root, archive = Path(folder, "root"), Path(folder, "root.tar")
            packages = "--include=python3-venv,python-is-python3,ca-certificates"
            subprocess.run(
                ["debootstrap", "--variant=minbase", packages, "bookworm", root], check=True
            )
            shutil.rmtree(root / "var/cache/apt/archives")
            # So that pip trusts the index that this machine trusts.
            shutil.copy(ssl.get_default_verify_paths().cafile, root / "etc/pip-authorities.pem")
            (root / "etc/pip.conf").write_text("[global]\ncert = /etc/pip-authorities.pem\n")
            subprocess.run(["tar", "-C", root, "-cf", archive, "."], check=True)
            path = "ENV=PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
            self("import", "--quiet", f"--change={path}", archive, BASE)
