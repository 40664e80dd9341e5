"""Whole projects as teams lay them out, with Cosmos and dag-factory, through the command line."""

import shutil
import subprocess

import pytest

from headrace.bundles.archive import names_in
from headrace.loaders.project import load_project
from headrace_events.config.settings import Settings
from tests.sdk.airflow.dags import dag_file
from tests.support.dbt import PROFILE, PROGRAM, put_dbt_on_path
from tests.support.paths import CASES, CHECKOUT
from tests.support.servers import skip_for_lack_of
from tests.support.site import results, states

LIBRARIES = CHECKOUT / ".tools/dag-libraries"
YAML_DAG = """
    %s:
      tasks:
        - task_id: say
          operator: airflow.providers.standard.operators.bash.%s
          bash_command: echo $WORD
"""


@pytest.fixture
def libraries(site, monkeypatch):
    if not LIBRARIES.exists():
        skip_for_lack_of("this test needs Cosmos and dag-factory, which `make setup` installs")
    put_dbt_on_path(site)
    (temp := site.folder / "temp").mkdir()  # where Cosmos keeps its other caches
    # With no telemetry, from either of them or from dbt.
    site.env |= {"PYTHONPATH": str(LIBRARIES), "TMPDIR": str(temp), "DO_NOT_TRACK": "1"}
    for name in ("PATH", "PYTHONPATH", "TMPDIR", "DO_NOT_TRACK"):
        monkeypatch.setenv(name, site.env[name])


def case(site, name):
    if not (folder := CASES / "projects" / name).exists():
        pytest.skip(f"the recorded project {name} is not here")
    return shutil.copytree(folder, site.folder / name)


def query(database, sql):
    program = f"import duckdb; print(duckdb.connect({str(database)!r}).sql({sql!r}).fetchall())"
    return subprocess.check_output([PROGRAM.with_name("python"), "-c", program], text=True).strip()


@pytest.mark.integration
def test_recorded_one_bad_file(site):
    dags = case(site, "one-bad-file") / "dags"
    done = site.cli("run", dags, "good")
    assert "stale.py:3" in done.stderr


@pytest.mark.integration
def test_recorded_executor_config(site):
    (warning,) = site.json("validate", case(site, "executor-config") / "dags")["warnings"]
    assert "executor_config" in warning


@pytest.mark.integration
def test_recorded_postgres_operator(site):
    assert site.json("validate", case(site, "postgres-operator-advice") / "dags")["workflows"]


@pytest.mark.integration
def test_recorded_outside_dags(site):
    root = case(site, "outside-dags")
    assert list(site.json("validate", root)["workflows"]) == ["greet"]
    assert results(site.json("run", root / "dags")) == {"say": "hello"}
    assert not list(site.folder.rglob("*.marker"))


@pytest.mark.integration
def test_recorded_factory_yaml(site, libraries):
    assert results(site.json("run", case(site, "factory-yaml-not-shipped"))) == {"say": "hi"}


@pytest.mark.integration
@pytest.mark.timeout(400)
def test_recorded_cosmos(site, libraries):
    site.env["SHOP_DB"] = str(database := site.folder / "shop.duckdb")
    run = site.json("run", case(site, "cosmos"))
    assert states(run) == {"dbt.fruit_seed": "success", "dbt.total_run": "success"}
    assert query(database, "select total from total") == "[(7,)]"


async def test_given_dags_what_it_uses_beside_it_is_shipped_and_nothing_else(site):
    source = """
        from dags.common import NAME
        with DAG(NAME):
            @task
            def say():
                from lib.words import WORD
            say()
    """
    site.write("dags/etl.py", dag_file(source))
    site.write("dags/common.py", "import os\nNAME = open(os.environ['AIRFLOW_HOME'] + '/n').read()")
    site.write("n", "etl")
    for name in ("lib/words.py", "include/q.sql", "plugins/p.py", "scripts/wipe.py"):
        site.write(name, "")

    loaded = await load_project(site.project / "dags/etl.py", Settings())

    assert (loaded.errors, [each.name for each in loaded.workflows]) == ([], ["etl"])
    assert names_in(loaded.bundle) == [
        *("dags/common.py", "dags/etl.py", "include/q.sql", "lib/words.py", "n", "plugins/p.py")
    ]


@pytest.mark.integration
def test_each_dags_folder_has_its_own_helpers(site):
    for team in ("a", "b"):
        source = f"from names import NAME\nwith DAG(NAME): task(lambda: NAME, task_id='{team}')()"
        site.write(f"{team}/dags/etl.py", dag_file(source))
        site.write(f"{team}/dags/names.py", f"NAME = {team!r}")
    assert results(site.json("run", site.project, "b")) == {"b": "b"}


@pytest.mark.integration
def test_dag_factory_finds_its_yaml_and_a_broken_one_keeps_its_dag(site, libraries):
    site.write(
        "dags/load.py", "# For Airflow\nimport dagfactory\ndagfactory.load_yaml_dags(globals())"
    )
    site.write("dags/defaults.yml", "default_args: {env: {WORD: hi}}")
    site.write("dags/.airflowignore", "defaults.yml")  # or dag-factory makes a DAG of it
    site.write("dags/other.yml", "[not, a, dag]")
    for name in ("one", "two"):
        site.write(f"dags/team/{name}.yml", YAML_DAG % (name, "BashOperator"))
    assert site.json("deploy", site.project)["added"] == ["one", "two"]

    site.write("dags/team/two.yml", YAML_DAG % ("two", "Misspelt"))
    result = site.json("deploy", site.project, "--keep-going")

    (error,) = result["errors"]
    assert error.startswith("dags/team/two.yml: dag-factory cannot load it")
    assert result["kept"] == ["two"]
    assert results(site.json("run", site.project / "dags", "one")) == {"say": "hi"}


@pytest.mark.integration
@pytest.mark.timeout(400)
async def test_a_cosmos_project_runs_on_duckdb_with_no_settings(site, libraries):
    database = site.folder / "zoo.duckdb"
    files = {
        "dbt_project.yml": "name: zoo\nprofile: shop",
        "profiles.yml": PROFILE % f"type: duckdb, path: '{database}'",
        "seeds/animals.csv": "name,legs\nant,6\nemu,2\n",
        "models/legs.sql": "select sum(legs) as n from {{ ref('animals') }}",
        "models/schema.yml": "models: [{name: legs, columns: [{name: n, data_tests: [not_null]}]}]",
        "export.csv": "private",
    }
    for name, text in files.items():
        site.write(f"dbt/zoo/{name}", text)
    source = """
        # For Airflow
        import os
        from cosmos import DbtDag, ProfileConfig, ProjectConfig

        ZOO = f"{os.environ['AIRFLOW_HOME']}/dbt/zoo"
        zoo = DbtDag(
            dag_id="zoo",
            project_config=ProjectConfig(ZOO),
            profile_config=ProfileConfig("shop", "dev", f"{ZOO}/profiles.yml"),
        )
    """
    site.write("dags/zoo.py", source)

    loaded = await load_project(site.project, Settings())
    run = site.json("run", site.project / "dags")

    assert (loaded.errors, loaded.warnings) == ([], [])
    shipped = {name for name in names_in(loaded.bundle) if name.startswith("dbt/")}
    assert shipped == {f"dbt/zoo/{name}" for name in files if name != "export.csv"}
    assert states(run) == dict.fromkeys(["animals_seed", "legs.run", "legs.test"], "success")
    assert query(database, "select n from legs") == "[(8,)]"
    assert len(list(site.folder.glob(".cache/airflow/cosmos/*"))) == 1
