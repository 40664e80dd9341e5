import textwrap

import pytest
import yaml

from headrace import testing
from headrace.databricks.job_files import load_jobs
from headrace_events.config.loading import load_settings
from tests.support.receivers import mailbox, webhook  # noqa: F401


class Folder:
    """A project of job files, loaded and run in this process."""

    def __init__(self, path):
        self.path = path
        self.write("ok.py", "")
        self.write("bad.py", "raise RuntimeError('it went wrong')")
        self.write("echo.py", "import json, sys; dbutils.notebook.exit(json.dumps(sys.argv[1:]))")

    def write(self, name, content):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict):
            content = yaml.safe_dump(content, sort_keys=False)
        is_text = isinstance(content, str)
        file.write_bytes(textwrap.dedent(content).lstrip("\n").encode() if is_text else content)
        return file

    def job(self, *tasks, key="job", **fields):
        return self.write(
            f"{key}.yml", {"resources": {"jobs": {key: {**fields, "tasks": list(tasks)}}}}
        )

    def load(self, name="", variables=None, **flags):
        return load_jobs(self.path / name, load_settings(self.path, variables, **flags))

    def workflow(self, *arguments, **flags):
        loaded = self.load(*arguments, **flags)
        assert loaded.errors == []
        (workflow,) = loaded.workflows
        return workflow

    def errors(self, *arguments, **flags):
        return self.load(*arguments, **flags).errors

    def run(self, key="job", **options):
        return testing.run(testing.load_jobs(self.path)[key], **options)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Folder(tmp_path / "project")
