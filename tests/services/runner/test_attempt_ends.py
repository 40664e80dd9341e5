"""An attempt ends as a Python program would: threads, exit handlers, event loops and pools."""

import signal
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.site import results, states

ONE_WORKER = ("--slots", 1)
# What a task does, and the expression by which the next one would notice.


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
    site.freeze(up)
    gate.open()
    time.sleep(2.5)  # the pause itself
    up.send_signal(signal.SIGCONT)
    assert states(site.client.wait(run_id)) == {"work": "success"}
