"""A run's pages and Home state what happened, and all of it."""

import re
from datetime import timedelta

from playwright.sync_api import expect

from headrace_console.pages.views.formatting import duration
from tests.services.console.browser.controls import box, region, run_state
from tests.support.probes import eventually

WORKFLOWS = """
    @task
    def shops():
        return [{"shop": f"shop-{n}"} for n in range(12)]

    @task(retries=1, retry_delay=0)
    def load(shop, limit):
        time.sleep(0.2 * (shop == {"shop": "shop-5"}))
        if shop["shop"] in ("shop-2", "shop-10") and limit < 10:
            raise ValueError("too many rows")

    @workflow
    def fan(limit: int = 3):
        load.map(shops(), limit=limit)

    @task
    def fail(error=None):
        raise ValueError("no")

    def page_someone():
        raise ValueError("the pager is down")

    @branch
    def choose():
        return "taken"

    @workflow
    def mixed():
        choose() >> [empty("taken"), empty("not_taken")]
        flaky = shell("exit 1", name="flaky", retries=1, retry_delay="1s", run_if="all_done",
                      on_failure=page_someone)
        shell("exit 1", name="optional", allow_failure=True) >> flaky >> empty("blocked")

    @workflow
    def daily(ok: bool = True):
        task(lambda ok: 1 / ok, name="divide")(ok)

    @group
    def review(number):
        approval("Keep it?", name="ask")

    @workflow(max_concurrent_runs=2)
    def reviews():
        review.map(list(range(60)))

    @workflow(on=FileArrival("drop", settle="100ms"))
    def ingest():
        empty()

    @workflow(on=Asset("orders") & Asset("rates"))
    def joined():
        empty()

    @workflow
    def stuck():
        shell("true", name="train", pool=Pool("warehouse", 1))
"""
OTHER = """
    from headrace import *

    @workflow
    def payroll():
        rates = empty("rates", outlets=[Asset("rates")])
        rates >> shell("sleep 600", name="pay", pool=Pool("payroll_db", 1))
        rates >> shell("sleep 600", name="hold", pool=Pool("warehouse", 1))
"""


def test_items_show_their_inputs_keep_their_order_and_sort_by_duration(served, visit):
    client = served.site.client
    run = client.start("fan", wait=True).id
    page = visit(f"/runs/{run}?task=load")
    names = region(page, "Inside").locator("td a")
    expect(names).to_have_text([f"load[{n}]" for n in range(12)])
    page.get_by_role("link", name="longest first").click()
    items = client.show(run).tasks["load"].items
    longest_first = sorted(items, key=lambda name: items[name].started_at - items[name].ended_at)
    expect(names).to_have_text(longest_first)
    page.get_by_role("link", name="2 failed", exact=True).click()
    expect(names).to_have_count(2)
    page.get_by_role("link", name="in order").click()
    failed = region(page, "Inside").get_by_title("Its item")
    expect(failed).to_have_text(['{"shop": "shop-2"}', '{"shop": "shop-10"}'])
    names.last.click()
    inputs = region(page, "Inputs").locator("pre")
    expect(inputs).to_have_text(['{"shop": "shop-10"}', '{"shop": "shop-10"}', "3"])

    client.repair(run, {"limit": 50})
    expect(run_state(page)).to_have_text("success")
    ended = client.show(run)
    assert ended.idle_seconds > 0
    took = ended.ended_at - ended.started_at - timedelta(seconds=ended.idle_seconds)
    expect(page.locator("dt:text-is('Took') + dd")).to_have_text(duration(took))
    for item, limit in (("load[2]", "50"), ("load[3]", "3")):
        page.goto(f"/runs/{run}?task={item}")
        expect(inputs.last).to_have_text(limit)


def test_the_failure_its_callback_retry_waits_and_skips_are_all_shown(served, visit):
    run = served.site.client.start("mixed", wait=True).id
    page = visit(f"/runs/{run}")
    expect(box(page, "flaky:on_failure")).to_contain_text("1 callback failed")
    box(page, "flaky:on_failure").dispatch_event("click")
    expect(page.get_by_label("Error")).to_contain_text("the pager is down")
    page.get_by_role("link", name="Show the failure").click()
    expect(page.locator(".panel")).to_have_attribute("data-key", "flaky")

    page.goto(f"/runs/{run}/timeline")
    expect(page.locator("tr[data-key=not_taken] td").first).to_have_text("skipped")
    expect(page.locator("tr[data-key=blocked] td").first).to_have_text("upstream failed")
    flaky = page.locator("tr.critical[data-key=flaky]")
    expect(flaky.locator(".bar.pending")).to_have_count(1)
    expect(flaky.locator("td").last).to_have_text(re.compile(r"^[\d.]+s$"))  # and not ms


def test_a_backfill_leaves_todays_failure_on_home_and_the_grid_dates_each_run(served, visit):
    client = served.site.client
    failed = client.start("daily", {"ok": False}, wait=True).id
    client.backfill("daily", "2021-03-01", "2021-03-02")
    served.site.ended("daily", 3)
    page = visit("/")
    link = region(page, "Failing").get_by_role("link", name="daily")
    expect(link).to_have_attribute("href", f"/runs/{failed}")
    page.goto("/workflows/daily/grid")
    expect(page.locator(".grid .date")).to_contain_text(["2021-03-01", "2021-03-02"])


def test_many_approvals_are_one_entry_on_home_and_all_can_be_reached(served, visit):
    client = served.site.client
    run = client.start("reviews")
    client.start("stuck")  # which asks nobody
    page = visit("/")
    entry = region(page, "Waiting").get_by_role("listitem").filter(has_text="reviews")
    expect(entry).to_contain_text("60 tasks in 1 run")
    page.goto("/runs")
    page.get_by_role("link", name="needs approval").click()
    expect(page.locator("tbody tr")).to_contain_text(["needs approval"])
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_role("link", name=run[:8]).click()
    page.locator(".notices").get_by_role("link", name="Next").click()
    expect(page.locator(".notices")).to_contain_text("10 of 60 approvals")
    client.cancel(run)


def test_every_pending_event_is_counted_and_can_be_told_apart(served, visit):
    client, drop = served.site.client, served.site.folder / "drop"
    client.pause("ingest")
    (staged := served.site.folder / "staged").mkdir()
    for number in range(13):
        (staged / f"{number}.csv").write_text("1")
    staged.replace(drop)
    for number in range(52):
        client.emit("orders", {"rows": number}, id=f"o{number}", partition=f"p{number % 3}")
    page = visit("/")
    expect(region(page, "Waiting")).to_contain_text("It is paused, with 13 events pending")
    page.goto("/workflows/joined")
    expect(region(page, "Trigger")).to_contain_text("52 pending events")
    expect(region(page, "Trigger")).to_contain_text("for p0, p1, p2")
    page.get_by_role("link", name="All pending events").click()
    page.get_by_role("link", name="Next").click()
    rows = region(page, "Pending events").get_by_role("row")
    expect(rows).to_contain_text(['{"rows": 50}', "id o51 · partition p0"])
    page.get_by_label("Id, name, key or data").fill('"rows": 17')
    expect(rows).to_have_text([re.compile("id o17")])
    client.discard("joined")


def test_a_projects_viewer_sees_all_of_their_own_and_nothing_of_anothers(served, visit):
    client = served.site.client
    client.deploy(served.site.write("../hr/flows.py", OTHER).parent.resolve())
    payroll = client.start("payroll")
    for task in ("pay", "hold"):
        served.site.reaches("running", task)
    stuck = client.start("stuck")
    client.emit("salaries", by_hand=True)
    client.emit("orders", by_hand=True)
    joined = eventually(lambda: client.runs("joined", states=["success"]))[0].id
    paths = ("/", "/runners", "/audit", "/assets?at=asset:rates", f"/runs/{joined}/details")
    token = client.create_token("guest", "viewer", project="shop").token
    page = visit("/", token)
    expect(region(page, "Waiting")).to_contain_text("It is full, with 1 task waiting")
    expect(region(page, "Waiting")).not_to_contain_text("payroll")
    page.goto("/audit")
    expect(page.get_by_role("row").filter(has_text="emit")).to_have_text([re.compile("orders")])
    for path in (*paths, f"/api/runs/{joined}", "/api/runs", "/api/workflows", "/api/queues"):
        text = page.request.get(path).text()
        assert [each for each in (payroll[:8], "payroll", "salaries") if each in text] == [], path

    page.goto(f"/runners?token={served.token}")
    expect(region(page, "Pools")).to_contain_text("payroll_db")
    assert payroll in page.request.get(f"/runs/{joined}/details").text()
    client.cancel(stuck)
    client.cancel(payroll)
