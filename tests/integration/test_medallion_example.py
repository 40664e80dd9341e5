"""A bronze, silver and gold job on real Spark and Delta, with no settings."""

import shutil
from decimal import Decimal

import pytest
from deltalake import DeltaTable

from tests.support.paths import CHECKOUT
from tests.support.site import states
from tests.support.spark import real_spark  # noqa: F401


@pytest.mark.timeout(900)
@pytest.mark.usefixtures("real_spark")
def test_each_task_finds_the_table_before_it_and_the_last_table_starts_a_job(site):
    shutil.copytree(CHECKOUT / "examples/medallion", site.project, dirs_exist_ok=True)
    site.up()
    site.client.start("orders")

    (run,) = site.ended("orders")
    errors = [task.error for task in run.tasks.values()]
    assert states(run) == dict.fromkeys(("bronze", "silver", "gold"), "success"), errors
    revenue = DeltaTable(site.folder / ".catalog/tables/shop.gold.revenue").to_pyarrow_table()
    by_country = {row["country"]: row["revenue"] for row in revenue.to_pylist()}
    assert by_country == {"DE": Decimal("30.25"), "FR": Decimal("15.50")}
    (announced,) = site.ended("announce")
    assert "is at version 0." in site.cli("logs", announced.id, "say").stdout
