"""The dbt program that `make setup` installs, and a small project for it."""

import os

from tests.support.paths import CHECKOUT
from tests.support.servers import skip_for_lack_of

PROGRAM = CHECKOUT / ".tools/dbt/bin/dbt"
PROFILE = "shop: {target: dev, outputs: {dev: {%s}}}"
PROJECT = {
    "dbt_project.yml": "name: shop\nprofile: shop\nseed-paths: [data]",
    "profiles.yml": PROFILE % "type: duckdb, path: \"{{ env_var('DATABASE') }}\"",
    "data/orders.csv": "day,amount\n2026-03-01,2\n2026-03-01,3\n2026-03-02,9\n",
    "models/total.sql": """
        select sum(amount) as n from {{ ref('orders') }} where day = '{{ var('day') }}'
    """,
    "models/schema.yml": "models: [{name: total, columns: [{name: n, data_tests: [not_null]}]}]",
    "models/draft.sql": "select nonsense",
    ".dbtignore": "models/draft.sql",
    "target/compiled.sql": "",
    "export.csv": "",
}


def put_dbt_on_path(site):
    if not PROGRAM.exists():
        skip_for_lack_of("this test needs dbt in .tools/dbt, which `make setup` installs")
    site.env["PATH"] = os.pathsep.join((os.environ["PATH"], str(PROGRAM.parent)))


def write_dbt_project(site):
    for name, text in PROJECT.items():
        site.write(f"shop/{name}", text)
