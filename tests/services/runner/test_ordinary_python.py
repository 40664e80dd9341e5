"""Python in a task behaves as it does in a script, whatever ran before it in that worker."""

import signal
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest

from tests.support.site import states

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


def results(document):
    return {name: task["result"] for name, task in document["tasks"].items()}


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


def test_an_attempt_ends_when_python_would_and_within_its_timeout(site):
    document = site.run(
        """
        import multiprocessing, threading
        from concurrent.futures import ThreadPoolExecutor

        def upload(name):
            time.sleep(0.3)
            mark(name)

        @task
        def in_thread():
            threading.Thread(target=lambda: [upload("thread"), context().set("rows", 3)]).start()

        @task
        def in_pool():
            global pool
            pool = ThreadPoolExecutor(1)
            pool.submit(upload, "pool")
            pool.submit(upload, "queued")

        @task
        def in_process():
            multiprocessing.Process(target=upload, args=["process"]).start()

        @task(timeout="500ms")
        def for_ever():
            threading.Thread(target=threading.Event().wait).start()

        @workflow
        def flow():
            in_thread() >> in_pool() >> in_process() >> task(mark)("next")
            for_ever()
        """,
        status=1,
    )
    assert site.marks() == ["thread", "pool", "queued", "process", "next"]
    assert document["tasks"]["in_thread"]["values"] == {"rows": 3}
    assert states(document)["for_ever"] == "timed_out"


@pytest.mark.parametrize("isolated", [False, True])
def test_a_worker_that_stops_runs_its_exit_handlers_and_flushes_its_files(site, isolated):
    site.run(
        f"""
        import atexit

        @task(isolated={isolated})
        def send():
            global file
            file = open("buffered", "w")
            file.write("rows")
            atexit.register(mark, "flushed")

        @workflow
        def flow(): send()
        """
    )
    assert (site.marks(), (site.folder / "buffered").read_text()) == (["flushed"], "rows")


class KeepsAlive(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()


@pytest.fixture
def url():
    with ThreadingHTTPServer(("127.0.0.1", 0), KeepsAlive) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_modules_async_client_serves_one_task_after_another(site, url):
    document = site.run(
        f"""
        import asyncio, httpx
        client = httpx.AsyncClient(trust_env=False)

        @task
        async def fetch():
            await asyncio.to_thread(int)
            await client.get({url!r})
            return os.getpid()

        @task
        def own_loop():
            return asyncio.run(fetch())

        @workflow
        def flow():
            fetch() >> fetch() >> fetch()

        @workflow
        def own_loops():
            own_loop() >> own_loop() >> own_loop() >> fetch()
        """,
        *("flow", *ONE_WORKER),
    )
    assert len(set(results(document).values())) == 1
    site.cli("run", site.project, "own_loops", *ONE_WORKER)


def test_a_coroutine_that_a_task_leaves_running_does_not_run_in_the_next(site):
    site.run(
        """
        import asyncio

        async def background():
            try:
                await asyncio.Event().wait()
            finally:
                mark(f"cancelled in {context().task}")

        @task
        async def leave():
            global running
            running = asyncio.create_task(background())
            await asyncio.sleep(0)

        @workflow
        def flow(): leave() >> leave()
        """,
        *ONE_WORKER,
    )
    assert site.marks() == ["cancelled in leave", "cancelled in leave_2"]


def test_exiting_with_status_zero_is_success(site):
    document = site.run(
        """
        import typer

        @task
        def program():
            app = typer.Typer()
            app.command()(lambda: context().set("ran", True))
            app([])

        @task
        async def coroutine():
            sys.exit()

        @workflow
        def flow():
            program() >> coroutine() >> coroutine() >> task(lambda: sys.exit("0"), name="text")()
        """,
        status=1,
    )
    assert [name for name, state in states(document).items() if state != "success"] == ["text"]
    assert document["tasks"]["program"]["values"] == {"ran": True}


def test_a_task_function_can_be_given_to_a_process_pool(site):
    document = site.run(
        """
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor

        @task
        def square(number): return number * number

        def cube(number): return number**3

        def read(name): return context().secret(name) == name * 8

        def emit(): context().emit("orders")

        @task
        def fan_out(method):
            with ProcessPoolExecutor(2, multiprocessing.get_context(method)) as pool:
                functions = (square, square.options(retries=1), task(cube))
                return [pool.submit(function, 3).result() for function in functions]

        @task
        def use_context():
            with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool:
                return [all(pool.map(read, "ab" * 200)), str(pool.submit(emit).exception())]

        @workflow
        def flow():
            fan_out.map(["fork", "spawn"])
            use_context()
        """,
        env={"HEADRACE_SECRET_A": "a" * 8, "HEADRACE_SECRET_B": "b" * 8},
    )
    assert results(document)["fan_out"] == [[9, 9, 27]] * 2
    got_own_secrets, error = results(document)["use_context"]
    assert (got_own_secrets, "would be lost" in error) == (True, True)


def test_the_time_for_which_a_runner_was_paused_does_not_time_a_task_out(site):
    up = site.up(
        """
        @task(timeout="2s")
        def work():
            context().variable("any", None)  # the runner answers once it has started the timeout
            gate("work")
            print("x" * 200_000)  # more than a pipe holds, so it needs the runner to go on

        @workflow
        def flow(): work()
        """
    )
    gate, run_id = site.gate("work"), site.client.start("flow")
    gate.wait_for_task()
    up.send_signal(signal.SIGSTOP)
    while psutil.Process(up.pid).status() != psutil.STATUS_STOPPED:
        time.sleep(0.01)
    gate.open()
    time.sleep(2.5)  # the pause itself
    up.send_signal(signal.SIGCONT)
    assert states(site.client.wait(run_id)) == {"work": "success"}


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
