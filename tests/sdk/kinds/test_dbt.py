import io
import zipfile
from pathlib import Path

import duckdb
import pytest

from headrace import dbt
from headrace.loaders.project import load_project
from headrace_events.config.settings import Settings
from tests.support.dbt import PROFILE, PROJECT, put_dbt_on_path, write_dbt_project
from tests.support.one_task import error, mistake, result, until


@pytest.fixture
def shop(site):
    write_dbt_project(site)
    return site


@pytest.fixture
def real_dbt(shop):
    put_dbt_on_path(shop)
    return shop


def test_a_shipped_project_is_built(real_dbt):
    site = real_dbt
    document = site.run(
        """
        @workflow
        def nightly():
            dbt(project_dir="shop", vars={"day": "{{ ds }}"}, env={"DATABASE": "shop.duckdb"})
        """,
        *("--at", "2026-03-01"),
    )
    assert document["tasks"]["dbt"]["result"] == {"success": 2, "pass": 1}
    with duckdb.connect(site.folder / "shop.duckdb") as database:
        assert database.execute("select n from total").fetchall() == [(5,)]


@pytest.mark.long
def test_packages_are_installed_and_failures_are_named(real_dbt):
    site = real_dbt
    site.write("common/dbt_project.yml", "name: common")
    site.write("common/models/shared.sql", "select 1 as n")
    site.write("shop/packages.yml", "packages: [{local: ../common}]")
    document = site.run(
        """
        @workflow
        def nightly():
            commands = ["dbt seed", "dbt run --select shared total", "test"]
            env = {"DATABASE": "shop.duckdb"}
            dbt(commands, project_dir="shop", target="dev", vars={"day": "2020-01-01"}, env=env)
        """,
        status=1,
    )
    assert "dbt test failed. test.shop.not_null_total_n" in document["tasks"]["dbt"]["error"]
    with duckdb.connect(site.folder / "shop.duckdb") as database:
        assert database.execute("select n from shared").fetchall() == [(1,)]


@pytest.mark.long
def test_a_cancel_stops_dbts_query_on_the_server(real_dbt, postgres):
    site, active = real_dbt, "select 1 from pg_stat_activity where wait_event = 'PgSleep'"
    login = "user: headrace, password: \"{{ env_var('DBT_ENV_SECRET_DB') }}\", dbname: postgres"
    server = f"type: postgres, host: 127.0.0.1, port: {postgres.port}, schema: public, {login}"
    site.write("shop/profiles.yml", PROFILE % server)
    site.write(
        "shop/models/total.sql", "{{ config(materialized='table') }} select pg_sleep(600)::text"
    )
    site.up(
        """
        @workflow
        def nightly():
            dbt("run", project_dir="shop", env={"DBT_ENV_SECRET_DB": "{{ secret('db') }}"})
        """,
        env={"HEADRACE_SECRET_DB": "not-for-the-bus"},
    )
    run_id = site.cli("start", "nightly").stdout.strip()
    until(lambda: postgres.execute(active))
    site.cli("cancel", run_id)
    until(lambda: not postgres.execute(active))


async def test_a_single_file_ships_what_its_tasks_name_and_no_outputs(shop):
    shop.write("queries/load.sql", "select 1")
    shop.write("queries/other.sql", "select 2")
    file = shop.define("""
        @workflow
        def nightly():
            dbt(project_dir="shop")
            sql(file="queries/load.sql", connection="db")
    """)
    loaded = await load_project(file, Settings())
    shipped = set(zipfile.ZipFile(io.BytesIO(loaded.bundle)).namelist())
    inputs = {f"shop/{name}" for name in PROJECT.keys() - {"target/compiled.sql", "export.csv"}}
    assert shipped == inputs | {"flows.py", "marks.py", "queries/load.sql"}
    shop.write(".gitignore", "load.sql")
    (problem,) = (await load_project(file, Settings())).errors
    assert problem.startswith("flows.py:5: queries/load.sql would not reach the runners")


async def test_all_of_a_projects_definitions_are_shipped_and_no_credentials(shop):
    definitions = {"vars.yml", "osi/model.json", "unheard_of.yml", "new/kind/a.sql", "more/a.csv"}
    for name in (*definitions, "ignored.yml", "dbt_packages/a/b.sql", "out/c.sql", "key.json"):
        shop.write(f"shop/{name}", "{}")
    shop.write("shop/compose.yml", "services: {db: {environment: [POSTGRES_PASSWORD=hunter2]}}")
    shop.write("shop/.env", "PASSWORD=hunter2")
    shop.write("shop/dbt_project.yml", "name: shop\nnovel-paths: [more]\ntarget-path: out")
    shop.write(".gitignore", "ignored.yml")
    file = shop.define("""
        @workflow
        def nightly():
            dbt(project_dir="shop", profiles_dir="/etc/dbt")
    """)
    loaded = await load_project(file, Settings())
    names = zipfile.ZipFile(io.BytesIO(loaded.bundle)).namelist()
    shipped = {name.removeprefix("shop/") for name in names if "/models/" not in name}
    assert shipped == definitions | {"flows.py", "marks.py", "dbt_project.yml", ".dbtignore"}
    shop.write(".gitignore", "vars.yml")
    (problem,) = (await load_project(file, Settings())).errors
    assert "shop/vars.yml would not reach the runners" in problem


def test_dbt_is_given_all_of_the_project_even_if_its_folders_are_templates():
    settings = """name: shop\nseed-paths: ["{{ env_var('SEEDS', 'data') }}"]"""
    files = {"dbt_project.yml": settings, "vars.yml": "", "unheard_of.yml": "", "data/a.csv": ""}
    Path("shop/data").mkdir(parents=True)
    for name, text in files.items():
        Path("shop", name).write_text(text)
    Path("lister").write_text('#!/bin/bash\n(cd "${2#*=}" && find * -type f) > seen')
    Path("lister").chmod(0o755)
    result(lambda: dbt(project_dir="shop", program="./lister"))
    assert set(Path("seen").read_text().split()) == set(files)


@pytest.mark.parametrize(
    "line",
    [
        "api_key: hunter2",
        "apiKey: hunter2",
        "sslpassword: 1234",
        "fs.azure.account.key.shop.dfs.core.windows.net: hunter2",
        "connection_string: AccountName=shop;AccountKey=hunter2",
        "url: https://shop.example.com/a?sv=1&sig=hunter2",
        "headers: {Authorization: Bearer hunter2hunter2}",
        "attach: ['postgres://me:hunter2@db/shop']",
        "pem: '-----BEGIN PRIVATE KEY----- hunter2'",
        "password: my_env_var_hunter2",
        """password: "{{ env_var('DB', 'hunter2') }}\"""",
        """password: "{{ env_var('DB', default='hunter2') | as_text }}\"""",
        """password: "{{ env_var('DB', '') or 'hunter2' }}\"""",
        """path: "postgres://me:hunter2@{{ env_var('HOST') }}/shop\"""",
        """path: "{{ env_var('URL', 'postgres://me:hunter2@db/shop') }}\"""",
    ],
)
def test_a_credential_in_a_profile_is_refused(line):
    Path("dbt_project.yml").write_text("name: shop")
    Path("profiles.yml").write_text(f"shop:\n  {line}")
    said = mistake(dbt)
    assert said.startswith("profiles.yml:2: The secret in")
    assert "hunter2" not in said


def test_a_token_in_a_packages_url_is_refused():
    Path("dbt_project.yml").write_text("name: shop")
    Path("packages.yml").write_text(f"packages:\n- git: https://{'t0' * 20}@example.com/a.git")
    assert mistake(dbt).startswith("packages.yml:2: The secret in 'git'")


def test_a_profile_that_only_says_where_its_credentials_are_is_taken():
    Path("dbt_project.yml").write_text("name: shop")
    Path("profiles.yml").write_text("""
        password: "{{ env_var('A') if env_var('CI', 'no') == 'yes' else env_var('B', '') }}"
        private_key: "{{ env_var('KEY') | replace('|', '+') }}"
        token: "Bearer {{ env_var('TOKEN') }}"
        path: "postgres://me:{{ env_var('DB') }}@db/shop?password={{ env_var('DB') }}&a=1"
        host: "{{ env_var('HOST', 'db') }}"
        private_key_path: /keys/a.p8
        token_uri: https://example.com/token
        refresh_token: false
        pass:
    """)
    assert result(lambda: dbt(program="true")) == {}


def test_mistakes_are_found_at_load_time():
    assert "dbt_project.yml' does not exist" in mistake(dbt)
    Path("dbt_project.yml").write_text("name: shop\n  profile: [")
    assert mistake(dbt).startswith("dbt_project.yml:2: This is not YAML")
    Path("dbt_project.yml").write_bytes(b"\xef\xbb\xbfname: shop\r\n")
    assert "Did you mean 'build'" in mistake(lambda: dbt("dbt biuld"))
    assert "Pass it in env=" in mistake(lambda: dbt(vars={"key": "{{ secret('api') }}"}))
    assert "only as project_dir=" in mistake(lambda: dbt("run --project-dir x"))
    for line in ("password: hunter2", "path: md:a?motherduck_token=t", "path: postgres://a:b@c"):
        Path("profiles.yml").write_text(f"shop:\n  outputs:\n    dev:\n      {line}")
        assert mistake(dbt).startswith("profiles.yml:4: The secret in 'pa")


def test_values_are_neither_options_nor_templates_to_dbt():
    Path("dbt_project.yml").write_text("name: shop")
    options = {
        "using": {"option": "--full-refresh", "code": "{{ 1 }}", "yaml": "1, b: 2"},
        "program": "no-dbt",
    }
    assert "for an option" in error(lambda: dbt("run -s {{ option }}", **options))
    assert "as a template" in error(lambda: dbt(vars={"a": "{{ code }}"}, **options))
    assert "as YAML" in error(lambda: dbt("run --vars '{a: {{ yaml }}}'", **options))
    assert 'requirements = ["dbt-duckdb"]' in error(lambda: dbt(**options))


@pytest.mark.parametrize(
    ("ignored", "file"),
    [("*.csv", "data/a.csv"), ("data/", "data/a.csv"), ("made/", "models/made/a.sql")],
)
async def test_a_seed_or_model_that_git_ignores_is_not_left_out_silently(shop, ignored, file):
    async def load(choice=""):
        shop.write(".headraceignore", choice)
        loaded = await load_project(flows, Settings())
        return loaded.errors or zipfile.ZipFile(io.BytesIO(loaded.bundle)).namelist()

    shop.write(f"shop/{file}", "a")
    shop.write("shop/models/output.csv", "a")  # dbt reads neither this nor the draft
    shop.write(".gitignore", f"{ignored}\ndraft.sql\noutput.csv")
    flows = shop.define("""
        @workflow
        def nightly():
            dbt(project_dir="shop", profiles_dir="/etc/dbt")
    """)
    assert f"shop/{file} would not reach the runners" in (await load())[0]
    assert f"shop/{file}" in await load(f"!{ignored}")
    shipped = await load(ignored)
    assert "flows.py" in shipped
    assert f"shop/{file}" not in shipped
