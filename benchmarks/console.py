"""A 1,000-task graph, a 100,000-item map and 100,000 runs open within two seconds in Chromium,
and a change appears within one."""

import asyncio
import json
import statistics
import time
from datetime import timedelta
from itertools import islice
from types import SimpleNamespace

from msgspec.structs import replace
from playwright.sync_api import sync_playwright

from benchmarks.stage import stage
from headrace.history import fold
from headrace_events import topics
from headrace_events.config.loading import load_settings
from headrace_events.installation.installation import connect
from headrace_events.system.sqlite import Database
from headrace_model.names import derive_id
from tests.services.console.browser.chromium import launch

MANY = 100_000
WORKFLOWS = """
    import random

    @task
    def numbers(count):
        return list(range(count))

    @task
    def double(number):
        return 2 * number

    @workflow
    def fan(count: int):
        double.map(numbers(count))

    @workflow
    def daily():
        empty()

    @workflow
    def wide():
        chance, before = random.Random(1), []
        for layer in range(25):
            tasks = [empty(f"task_{layer}_{n}") for n in range(40)]
            for each in tasks if before else ():
                chance.sample(before, 2) >> each
            before = tasks
        approval(name="ask")

    @workflow
    def small():
        approval(name="ask")
"""
SHOWN = """new Promise(function look(done) {
    document.querySelector('.box.success[data-name=ask]') ? done() : setTimeout(look, 10, done);
})"""
PAINTED = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"


def measure():
    with stage() as site:
        up = site.up(WORKFLOWS, "--slots", 8, "--log-level", "error")
        wide, fan = make_history(site)
        with sync_playwright() as playwright:
            page = launch(playwright).new_page(base_url=up.url)
            page.goto(f"{up.url}/audit?token={up.token}")
            for what, path, selector, count in (
                ("a workflow of 1,000 tasks", "/workflows/wide/graph", ".box", 1001),
                ("its run", f"/runs/{wide}", ".box.success", 1000),
                ("its timeline", f"/runs/{wide}/timeline", ".track", 200),
                ("a map of 100,000", f"/runs/{fan}", ".box:has-text('100,000 items')", 1),
                ("its items", f"/runs/{fan}?task=double", ".panel td .link", 20),
                ("the last of them", f"/runs/{fan}?task=double&items=5000", "text=[99999]", 1),
                ("Home, with 100,000 runs", "/", "tbody tr", 4),
                ("the list of runs", "/runs", "tbody tr", 50),
                ("a search of them", f"/runs?q={derive_id(MANY - 1)}", "tbody tr", 1),
                ("their workflow", "/workflows/daily", ".trend .bar", 30),
                ("its grid", "/workflows/daily/grid", ".grid td .success", 40),
            ):
                times = [opening(page, path) for _ in range(3)]
                is_whole = page.locator(selector).count() == count
                finding = f"{what}: {figures(times)}" + ("" if is_whole else ", but incomplete")
                yield finding, is_whole and max(times) <= 2

            times = [changing(site, page, site.client.start("small")) for _ in range(10)]
            yield f"a change appears: {figures(times)}", max(times) <= 1
            seconds = changing(site, page, wide)
            yield f"a change appears among 1,000 tasks: {seconds:.2f} s", seconds <= 1


def make_history(site):
    """Gives the wide run, which still waits, and the one with the map."""
    wide = site.client.start("wide")
    fan = site.client.start("fan", {"count": 1}, wait=True).id
    daily = site.client.start("daily", wait=True).id
    statuses = site.client.watch("wide", from_start=True, tasks=True)
    successes = (status for status in statuses if status.state == "success")
    for _ in range(1000):
        next(successes)
    site.client.show(wide)  # history is now level with the bus
    asyncio.run(multiply(site, daily))
    return wide, fan


async def multiply(site, daily):
    """Fold copies of one real item's and one real run's statuses into the console's history.
    The pages cannot tell, and running them all would take ten minutes."""
    async with connect(load_settings(None, bus=site.bus)) as installation:
        real = [
            *[each async for _, each in installation.read_whole(topics.RUN_STATUS)],
            *[each async for _, each in installation.read_whole(topics.TASK_STATUS)],
        ]
        item = [each for each in real if getattr(each, "task", None) == "double[0]"]
        *_, whole = (each for each in real if getattr(each, "task", None) == "double")
        run = [each for each in real if each.run_id == daily]
        results = await installation.blobs.put(json.dumps([*range(0, 2 * MANY, 2)]).encode())

        def copies():
            for n in range(1, MANY):
                yield from (replace(each, task=f"double[{n}]", indexes=(n,)) for each in item)
                id, earlier = derive_id(n), timedelta(seconds=n / 2)
                yield from (replace(each, run_id=id, time=each.time - earlier) for each in run)
            yield replace(whole, result=None, result_blob=results)

        path = installation.cache_folder() / f"history-{fold.LAYOUT}.sqlite"
        async with Database.open(path, fold.SCHEMA, durable=False) as database:
            statuses, origin = copies(), SimpleNamespace(offset=0)
            while batch := list(islice(statuses, 20_000)):
                await database.write(lambda db: fold.fold(db, [(origin, it) for it in batch], {}))


def opening(page, path):
    page.goto("about:blank")
    began = time.monotonic()
    page.goto(path)
    page.evaluate(PAINTED)
    return time.monotonic() - began


def changing(site, page, run):
    """From the planner's own time for the change, to the paint that shows it."""
    page.goto(f"/runs/{run}")
    page.locator(".box.waiting").wait_for()
    page.get_by_text("Live", exact=True).wait_for()
    site.client.approve(run)
    page.evaluate(SHOWN)
    page.evaluate(PAINTED)
    shown_at = time.time()
    return shown_at - site.client.show(run).tasks["ask"].ended_at.timestamp()


def figures(times):
    return f"{statistics.median(times):.2f} s (slowest of {len(times)}: {max(times):.2f} s)"


if __name__ == "__main__":
    verdicts = []
    for finding, holds in measure():
        print("ok    " if holds else "MISSED", finding, flush=True)
        verdicts.append(holds)
    raise SystemExit(not all(verdicts))
