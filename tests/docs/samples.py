"""Runs the Python on a reference page.

The page's blocks make one module, which must validate. Its tests then run, with those of
`given/PAGE.py`, which are for samples that need something such as a file or a replaced task.
Last, `given/every_page.py` runs each workflow that no test names. Files in `given/PAGE/` are put
beside the module.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from tests.docs.pages import MANUAL, WALK_THROUGHS, blocks_in
from tests.support.packages import Packages
from tests.support.paths import CHECKOUT

GIVEN = Path(__file__).parent / "given"


def python_on(page):
    return "\n\n".join(block.text for block in blocks_in(page.read_text(), "python"))


def pages_with_python(*, airflow):
    return [
        page
        for page in MANUAL
        if (source := python_on(page))
        and page not in WALK_THROUGHS
        and airflow == bool(re.search(r"^from (headrace\.)?airflow", source, re.MULTILINE))
    ]


def run_samples(site, page):
    shutil.copytree(CHECKOUT / "examples/databricks/src", site.project / "src")  # files to name
    if (files := GIVEN / page.stem).is_dir():
        shutil.copytree(files, site.project, dirs_exist_ok=True)
    source = site.write("sample.py", python_on(page)).read_text()
    if "headrace_journal" in source:
        site.env["PYTHONPATH"] = str(Packages(site.folder / "packages").folder)
    if re.search(r"@workflow|@dag|DAG\(", source):
        warnings = site.json("validate", site.project)["warnings"]
        assert not warnings, warnings
    given = GIVEN / f"{page.stem}.py"
    parts = given.read_text() if given.exists() else "", (GIVEN / "every_page.py").read_text()
    if "DAG(" in source:  # only Headrace can import an Airflow 2 file, so DAGs' tests load them
        site.write("test_sample.py", given.read_text())
    else:
        site.write("test_sample.py", "\n".join(["from sample import *", *parts]))
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--tb=short", "test_sample.py"],
        cwd=site.project,
        env=os.environ | site.env | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
