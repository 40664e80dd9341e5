"""What a task changes in its worker process is undone for the next task."""

import pytest

from tests.support.site import results

ONE_WORKER = ("--slots", 1)
# What a task does, and the expression by which the next one would notice.
CHANGES = {
    "decimal.getcontext().prec = 3": "decimal.Decimal('1234.56') + 1",
    "decimal.DefaultContext.rounding = decimal.ROUND_UP": "decimal.Context().rounding",
    "os.environ['TZ'] = 'Asia/Tokyo'; time.tzset()": "time.localtime(0).tm_hour",
    "socket.setdefaulttimeout(1)": "socket.getdefaulttimeout()",
    "logging.disable()": "logging.getLogger('a').isEnabledFor(logging.ERROR)",
    "logging.getLogger('b').setLevel(50)": "logging.getLogger('b').isEnabledFor(30)",
    "logging.getLogger('c').addHandler(logging.StreamHandler())": "logging.getLogger('c').handlers",
    "logging.root.handlers[0].setLevel(50)": "logging.root.handlers[0].level",
    "warnings.simplefilter('error')": "warnings.filters[0][0] == 'error'",
    "signal.signal(signal.SIGPIPE, signal.SIG_DFL)": "signal.getsignal(signal.SIGPIPE)",
    "signal.pthread_sigmask(0, [signal.SIGUSR1])": "signal.pthread_sigmask(0, [])",
    "signal.setitimer(signal.ITIMER_PROF, 500)": "signal.getitimer(signal.ITIMER_PROF)[0] > 0",
    "sys.path.insert(0, '/nowhere')": "'/nowhere' in sys.path",
    "sys.argv.append('--force')": "sys.argv[1:]",
    "sys.setrecursionlimit(500)": "sys.getrecursionlimit()",
    "sys.set_int_max_str_digits(0)": "sys.get_int_max_str_digits()",
    "sys.stdout.reconfigure(encoding='ascii')": "sys.stdout.encoding",
    "locale.setlocale(locale.LC_NUMERIC, 'C.UTF-8')": "locale.setlocale(locale.LC_NUMERIC)",
    "gc.disable()": "gc.isenabled()",
    "csv.field_size_limit(10)": "csv.field_size_limit()",
    "calendar.setfirstweekday(6)": "calendar.firstweekday()",
    "tempfile.tempdir = '/nowhere'": "tempfile.gettempdir()",
    "ssl._create_default_https_context = ssl._create_unverified_context": (
        "ssl._create_default_https_context.__name__"
    ),
    "urllib.request.install_opener(urllib.request.build_opener())": "urllib.request._opener",
    "sqlite3.register_adapter(list, str)": "len(sqlite3.adapters)",
    "multiprocessing.set_start_method('spawn')": "multiprocessing.get_start_method(True)",
    "resource.setrlimit(7, (99, resource.getrlimit(7)[1]))": "resource.getrlimit(7)",
    "TENANT.set('acme')": "TENANT.get(None)",
}
MODULES = """
    import calendar, contextvars, csv, decimal, gc, locale, logging, multiprocessing, random
    import resource, socket, sqlite3, ssl, tempfile, urllib.request, warnings
"""


def test_what_a_task_changes_in_its_process_is_undone_for_the_next(site):
    site.write("changes.py", f"CHANGES = {CHANGES!r}")
    document = site.run(
        MODULES
        + """
    from changes import CHANGES
    TENANT = contextvars.ContextVar("tenant")

    def look():
        return {"pid": os.getpid()} | {each: repr(eval(each)) for each in CHANGES.values()}

    @task
    def change():
        for statement in CHANGES:
            exec(statement)
        return look()

    @workflow
    def flow():
        task(look, name="before")() >> change() >> task(look, name="after")()
    """,
        *ONE_WORKER,
    )
    before, changed, after = map(results(document).get, ("before", "change", "after"))
    assert [each for each in before if before[each] == changed[each]] == ["pid"]
    assert after == before


def test_a_seed_lasts_for_its_own_task_alone(site):
    document = site.run(
        """
        import random

        @task
        def seed():
            import numpy
            random.seed(1)
            numpy.random.seed(1)

        @task
        def draw():
            import numpy
            return [random.random(), numpy.random.random()]

        @workflow
        def flow():
            seed() >> draw() >> seed() >> draw()
        """,
        *ONE_WORKER,
    )
    assert set(results(document)["draw"]).isdisjoint(results(document)["draw_2"])


@pytest.mark.parametrize(
    ("change", "look"),
    [("os.nice(5)", "os.nice(0)"), ("os.dup2(os.open('log', 65), 1)", "os.fstat(1).st_mode")],
)
def test_a_worker_is_replaced_if_a_change_cannot_be_undone(site, change, look):
    document = site.run(
        f"""
        look, change = task(lambda: {look}, name="look"), task(lambda: {change}, name="change")

        @workflow
        def flow(): look() >> change() >> look()
        """,
        *ONE_WORKER,
    )
    assert results(document)["look"] == results(document)["look_2"]


def test_what_a_file_sets_on_import_holds_for_its_own_tasks_and_no_others(site):
    site.write("money.py", "import decimal, random\ndecimal.getcontext().prec = 5\nrandom.seed(7)")
    flow = """
        import decimal, random
        {imports}

        @task
        def look():
            mark(f"{name} {{decimal.getcontext().prec}} {{random.random() == 0.32383276483316237}}")

        @workflow
        def {name}(): look()
    """
    for name, imports in {"a": "import money", "b": "", "c": "import money"}.items():
        site.define(flow.format(name=name, imports=imports), f"{name}.py")
    source = """
        @workflow
        def flow():
            last = empty()
            for name in "abcabc":
                last = last >> run_workflow(name)
    """
    site.run(source, "flow", *ONE_WORKER)
    assert site.marks() == ["a 5 True", "b 28 False", "c 5 True"] * 2


def test_files_share_a_module_that_can_be_imported_only_once(site):
    site.write(
        "shared.py",
        "import os, prometheus_client\n"
        "os.environ['DATABASE'] = 'orders'\n"
        "ROWS = prometheus_client.Counter('rows', 'Loaded.')",
    )
    flow = """
        import shared

        @workflow
        def {name}(): task(lambda: mark(os.environ["DATABASE"]), name="look")(){then}
    """
    site.define(flow.format(name="child", then=""), "child.py")
    site.run(flow.format(name="flow", then=" >> run_workflow('child')"), "flow", *ONE_WORKER)
    assert site.marks() == ["orders", "orders"]


def test_a_file_that_fails_to_load_does_not_cost_the_next_its_settings(site):
    site.write("shared.py", "import os\nos.environ['DATABASE'] = 'orders'")
    flow = """
        import shared
        {check}

        @workflow
        def {name}(): task(lambda: mark(os.environ.get("DATABASE")), name="look")()
    """
    check = "assert 'headrace_runner' not in sys.argv[0]"
    site.define(flow.format(name="broken", check=check), "broken.py")
    site.define(flow.format(name="whole", check=""), "whole.py")
    source = """
        @workflow
        def flow(): run_workflow("broken") >> run_workflow("whole", run_if="all_failed")
    """
    site.run(source, "flow", *ONE_WORKER, status=1)
    assert site.marks() == ["orders"]


def test_a_module_that_a_task_imports_has_its_effects_in_each_task_that_imports_it(site):
    (libraries := site.folder / "libraries").mkdir()
    (libraries / "driver.py").write_text("import os\nos.environ['DRIVER'] = 'ready'")
    site.env["PYTHONPATH"] = str(libraries)
    site.write("money.py", "import decimal\ndecimal.getcontext().prec = 5")
    document = site.run(
        """
        @task
        def library():
            os.environ.setdefault("LEFT", context().task)
            import driver
            return [os.environ.get("DRIVER"), os.environ["LEFT"], os.getpid()]

        @task
        def own(imports):
            import decimal
            if imports:
                import money
            return decimal.getcontext().prec

        @workflow
        def flow():
            library() >> library() >> own(True) >> own(False) >> own(True)
        """,
        *ONE_WORKER,
    )
    found = results(document)
    assert found["library_2"] == ["ready", "library_2", found["library"][2]]
    assert [found["own"], found["own_2"], found["own_3"]] == [5, 28, 5]


def test_basic_config_configures_logging(site):
    site.run(
        """
        import logging

        @task
        def log(file):
            logging.basicConfig(filename=file, level=logging.DEBUG, format="%(message)s")
            logging.debug(file)

        @workflow
        def flow(): log("a.log") >> log("b.log")
        """,
        *ONE_WORKER,
    )
    assert [(site.folder / name).read_text() for name in ("a.log", "b.log")] == [
        "a.log\n",
        "b.log\n",
    ]


@pytest.mark.parametrize(
    "set_up",
    [
        "@functools.cache\ndef set_up(): decimal.getcontext().prec = 5",
        "done = False\ndef set_up():\n global done\n if not done: decimal.getcontext().prec = 5\n"
        " done = True",
        "class Once: done = []\ndef set_up():\n if not Once.done: decimal.getcontext().prec = 5\n"
        " Once.done.append(1)",
    ],
)
def test_a_set_up_that_runs_only_on_its_first_call_holds_for_each_task(site, set_up):
    site.write("money.py", f"import decimal, functools\n{set_up}")
    document = site.run(
        """
        import decimal, money

        @task
        def add():
            money.set_up()
            return decimal.getcontext().prec

        @workflow
        def flow(): add() >> add()
        """,
        *ONE_WORKER,
    )
    assert results(document) == {"add": 5, "add_2": 5}


def test_what_a_task_caches_in_a_module_stays_for_the_next(site):
    document = site.run(
        """
        import functools, tempfile

        @functools.cache
        def model(): mark(tempfile.gettempdir())

        @workflow
        def flow(): task(lambda: model())() >> task(lambda: model())()
        """,
        *ONE_WORKER,
    )
    assert (len(results(document)), len(site.marks())) == (2, 1)


def test_a_module_that_two_bodies_import_has_its_effects_in_both(site):
    site.write("money.py", "import decimal\ndecimal.getcontext().prec = 5")
    source = """
        import decimal
        look = task(lambda: mark(decimal.getcontext().prec), name="look")

        @workflow
        def child():
            import money
            look()

        @workflow
        def flow():
            import money
            look() >> run_workflow("child") >> look()
    """
    site.run(source, "flow", *ONE_WORKER)
    assert site.marks() == ["5"] * 3
