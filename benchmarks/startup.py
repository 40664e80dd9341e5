"""How long the command line takes to answer, from the start of its process to the end."""

import time
from statistics import median

from benchmarks.stage import stage

ONE_TASK = """
    from headrace import task, workflow

    @task
    def greet():
        return "hello"

    @workflow
    def hello():
        greet()
"""


def measure():
    with stage() as site:
        file = site.write("hello.py", ONE_TASK)
        for arguments, limit in ((["run", file], 1), (["--help"], 0.25)):
            times = [timed(site, arguments) for _ in range(16)][1:]
            spread = f"{min(times):.2f} to {max(times):.2f}"
            finding = f"headrace {arguments[0]}: {median(times):.2f} s ({spread}; under {limit})"
            yield finding, median(times) < limit


def timed(site, arguments):
    began = time.monotonic()
    site.cli(*arguments)
    return time.monotonic() - began
