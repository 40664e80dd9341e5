"""The example of hours, days and months does what its README says."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support.paths import CHECKOUT

pytestmark = pytest.mark.integration


def test_a_late_hour_completes_its_month_and_a_correction_flows_on(site):
    shutil.copytree(CHECKOUT / "examples/clicks", site.project, dirs_exist_ok=True)
    assert site.client.deploy(site.project).warnings == []
    site.up()
    script = site.project / "send_clicks.py"
    subprocess.run([sys.executable, script], env=os.environ | site.env, check=True)

    days = {run.partition: run.tasks["add_up_hours"].result for run in site.ended("daily", 30)}
    assert days == {f"2026-03-{n:02}": 230 if n == 29 else 240 for n in range(1, 32) if n != 30}
    assert "for 2026-03-30, which lacks 2026-03-30T07." in site.client.why("daily")
    assert len(site.client.pending("daily")) == 23

    def month_totals(count):
        return sorted(run.tasks["add_up_days"].result for run in site.ended("monthly", count))

    site.cli("emit", "clicks", "--partition", "2026-03-30T07", "--data", '{"clicks": 10}')
    assert month_totals(1) == [7430]
    site.cli("emit", "clicks", "--partition", "2026-03-28T12", "--data", '{"clicks": 80}')
    assert month_totals(2) == [7430, 7500]
    averages = site.ended("weekly_average", 25 + 4)
    last_day = [
        run.tasks["average_of_days"].result for run in averages if run.partition == "2026-03-31"
    ]
    assert sorted(map(round, last_day)) == [239, 249]
