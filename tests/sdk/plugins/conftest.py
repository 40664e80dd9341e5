import os

import pytest

from tests.support.packages import Packages


@pytest.fixture
def packages(tmp_path, monkeypatch):
    packages = Packages(tmp_path / "packages")
    monkeypatch.syspath_prepend(packages.folder)
    monkeypatch.setenv("PYTHONPATH", str(packages.folder), prepend=os.pathsep)
    return packages
