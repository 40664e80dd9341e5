"""A task runs the function and the closure that it was deployed with, or fails by name."""

import textwrap

import pytest

from headrace.loaders.project import load_project
from headrace_events.config.settings import Settings

# An order that differs between the loader and a worker, as that of a folder's files may.
ORDER = """
    IN_WORKER = "headrace_runner" in sys.argv[0]

    def in_any_order(items):
        return list(items)[:: -1 if IN_WORKER else 1]
"""


def results(document):
    return [task["result"] for task in document["tasks"].values()]


def test_iterating_a_set_works(site):
    document = site.run(
        """
        def make_task(table, columns):
            return task(lambda given: [given, table, columns], name="load")

        @workflow
        def flow():
            for table in set("abcdefgh"):
                make_task(table, list(set("stuvwxyz")))(table)
        """
    )
    assert sorted(table for _, table, _ in results(document)) == list("abcdefgh")
    assert all(given == table for given, table, _ in results(document))


def test_a_node_finds_its_function_in_whatever_order_the_graph_is_built(site):
    (libraries := site.folder / "libraries").mkdir()
    (libraries / "company.py").write_text("def make(t):\n    return lambda given: [given, t]\n")
    site.env["PYTHONPATH"] = str(libraries)
    document = site.run(
        ORDER
        + """
    import argparse, company, dataclasses, functools

    @dataclasses.dataclass
    class Loader:
        table: str
        def run(self, given): return [given, self.table]
        __call__ = run

    def pair(table, given): return [given, table]

    def logged(function):
        @functools.wraps(function)
        def wrapper(given): return function(given)
        return wrapper

    def local_class(t):
        class Local:
            def run(self, given): return [given, t]
        return Local().run

    def of_a_library(options): return lambda given: [given, options.table]

    ON_ONE_LINE = {"a": lambda given: [given, "a"], "b": lambda given: [given, "b"]}
    MAKERS = [
        lambda t: lambda given: [given, t],
        lambda t: lambda given, table=t: [given, table],
        lambda t: functools.partial(pair, t),
        lambda t: Loader(t).run,
        Loader,
        lambda t: logged(lambda given: [given, t]),
        lambda t: functools.cache(lambda given: [given, t]),
        lambda t: of_a_library(argparse.Namespace(table=t)),
        local_class,
        company.make,
        ON_ONE_LINE.get,
    ]

    @workflow
    def flow():
        for make in MAKERS:
            for table in in_any_order("ab"):
                task(make(table), name="load")(table)
    """
    )
    assert sorted(results(document)) == [["a", "a"]] * 11 + [["b", "b"]] * 11


def test_a_captured_value_that_differs_on_the_runner_fails_the_task_by_name(site):
    document = site.run(
        ORDER
        + """
    @workflow
    def flow():
        schema, table = "dev" if IN_WORKER else "prod", "orders"

        @task
        def load():
            mark(f"{schema}.{table}")

        load()
    """,
        status=1,
    )
    error = document["tasks"]["load"]["error"]
    assert "'load' captures another value of `schema` on this runner" in error
    assert site.marks() == []


def test_what_only_looks_different_on_the_runner_is_the_same_closure(site):
    site.write("query.sql", "select 1")
    document = site.run(
        f"""
        import logging, sqlite3, threading
        from pathlib import Path

        def make_task(calls=[]):
            here, fixed = Path(__file__).parent, {str(site.project / "out")!r}
            log, lock = logging.getLogger("mine"), threading.Lock()
            database, loop = sqlite3.connect(":memory:"), []
            loop.append(loop)

            @task
            def load():
                calls.append([log, lock, database, loop])
                return [(here / "query.sql").read_text(), fixed]
            return load

        @workflow
        def child():
            make_task()()

        @workflow
        def flow():
            make_task()() >> make_task()() >> run_workflow("child")
        """,
        *("flow", "--slots", 1),
    )
    assert results(document)[:2] == [["select 1", str(site.project / "out")]] * 2


def test_a_clock_reading_that_the_code_keeps_renewing_is_not_a_captured_value(site):
    document = site.run(
        """
        def rate_limited(function):
            last = time.monotonic()
            def wrapper():
                nonlocal last
                last = time.monotonic()
                return function()
            return wrapper

        class Client:
            def __init__(self, table):
                self.table, self.expires = table, time.time()
            def fetch(self):
                self.expires = time.time() + 3600
                return self.table

        @workflow
        def flow():
            task(rate_limited(lambda: "limited"))()
            task(Client("orders").fetch)()
        """
    )
    assert sorted(results(document)) == ["limited", "orders"]


async def load(site, body, module=""):
    site.define(
        "import datetime as dt, random, uuid; from datetime import date, datetime\n"
        f"{module}\n"
        "@task\n"
        "def use(value=None): return datetime.now().isoformat()\n"
        f"@workflow\ndef flow{textwrap.dedent(body)}\n"
    )
    return await load_project(site.project, Settings())


JOB = """class Job:
    def __init__(self): self.until = datetime.now()
    def run(self): return str(datetime.now() - self.until)"""


@pytest.mark.parametrize(
    ("body", "module", "line"),
    [
        ("(): use(datetime.now().isoformat())", "", 7),
        ("(): shell(f'echo {dt.date.today() - dt.timedelta(1):%Y%m}')", "", 7),
        ("(): use(YEAR)", "YEAR = time.strftime('%Y')", 3),
        ("(): use(today())", "def today(): return str(date.today())", 3),
        ("(day: date = date.today()): use(day)", "", 7),
        ("(): now = time.time(); task(lambda: now)()", "", 7),
        ("(): task(Job().run)()", JOB, 4),
    ],
)
async def test_a_time_that_would_stay_that_of_the_deploy_is_refused(site, body, module, line):
    (error,) = (await load(site, body, module)).errors
    assert f"flows.py:{line}" in error
    assert "context().logical_time" in error


async def test_a_random_value_that_every_run_would_share_is_refused(site):
    (error,) = (await load(site, "(): use(uuid.uuid4().hex)")).errors
    assert "uuid.uuid4" in error
    assert "context().run_id" in error


async def test_a_clock_that_does_not_shape_the_graph_is_only_warned_of(site):
    loaded = await load(site, "(): use()", "TODAY = date.today()")
    (warning,) = loaded.warnings
    assert (loaded.errors, warning[:11]) == ([], "flows.py:3:")


async def test_a_clock_in_a_task_and_a_seeded_random_value_pass_in_silence(site):
    loaded = await load(site, "(): use(random.random())", "random.seed(1)")
    assert (loaded.errors, loaded.warnings) == ([], [])


async def test_a_library_object_that_differs_at_each_load_is_not_blamed_on_the_clock(site):
    module = """import tempfile
STARTED = time.time()
def make(folder): return task(lambda: folder.name, name="use")"""
    loaded = await load(site, "(): [make(tempfile.TemporaryDirectory())() for _ in 'ab']", module)
    assert loaded.errors == []
