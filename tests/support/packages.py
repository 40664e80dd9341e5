"""Installs the example plugin, and others, without an installer."""

import shutil
import tomllib

from tests.support.paths import CHECKOUT

EXAMPLE = CHECKOUT / "examples/plugin"


class Packages:
    """A folder on the path, with packages laid out as an installer would."""

    def __init__(self, folder):
        self.folder = folder
        shutil.copytree(EXAMPLE / "headrace_journal", folder / "headrace_journal")
        project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
        self.declare("headrace_journal", project["entry-points"])

    def declare(self, name, groups):
        metadata = self.folder / f"{name}-1.0.dist-info"
        metadata.mkdir()
        (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        sections = (
            f"[{group}]\n" + "".join(f"{key} = {value}\n" for key, value in entries.items())
            for group, entries in groups.items()
        )
        (metadata / "entry_points.txt").write_text("".join(sections))
