"""The calendar, the stream and the search of runs."""

import re

import pytest
from playwright.sync_api import expect

from tests.services.console.browser.controls import box, press, region
from tests.support.user_topics import KafkaTopic

WORKFLOWS = """
    raw, totals = Asset("raw", period="day"), Asset("totals", period="day")

    @task(outlets=[totals])
    def add_up():
        if context().partition == "2021-03-03" and not context().variable("mended", ""):
            raise ValueError("no rows")

    @workflow(on=raw)
    def daily():
        add_up()

    orders = Topic("orders").where("data.paid").key_by("data.shop").params(size="data.size")

    @workflow(on=orders)
    def fulfil(size: int = 0):
        approval(name="ask")

    @workflow(on=Topic("picked") & Topic("packed") & Asset("paid"))
    def ship():
        empty()

    @task
    def check(region):
        if not context().variable("open", ""):
            raise ValueError("closed")

    @workflow(max_concurrent_runs=4)
    def export(region: str):
        check(region)

    @task(cache=True)
    def prices():
        import pyarrow
        return pyarrow.table({"shop": ["<b>north</b>", "south"], "price": [3, 4]})

    @workflow
    def pricing():
        task(lambda table: None, name="use")(prices())
"""


def period(page, name):
    return page.get_by_role("link", name=f"{name}:")


@pytest.mark.also_in_ci("phone")
def test_a_range_of_the_calendar_is_backfilled(served, visit):
    client = served.site.client
    for day in (1, 2, 3, 5):
        client.emit("raw", partition=f"2021-03-0{day}")
    served.site.ended("daily", 4)
    client.pause("daily")
    client.emit("raw", partition="2021-03-02")
    page = visit("/assets?at=asset:totals")
    page.get_by_role("link", name="Calendar").click()
    expect(region(page, "Calendar").locator(".period.pending").first).to_be_visible()
    page.goto("/assets/periods?asset=totals&until=2021-09")
    page.get_by_role("link", name="Earlier").click()
    for day, state in enumerate(("present", "stale", "failed", "missing", "present"), 1):
        expect(period(page, f"2021-03-0{day}")).to_have_accessible_name(re.compile(state))
    expect(period(page, "2021-02-28")).to_have_accessible_name(re.compile("before the first"))
    period(page, "2021-03-05").click()
    expect(page.locator(".period[aria-current]")).to_have_count(1)
    period(page, "2021-03-01").click()
    expect(page.locator(".period[aria-current]")).to_have_count(5)
    calendar = page.url

    client.set_variable("mended", "yes")
    page.get_by_role("link", name="Backfill 3 not present").click()
    press(page, "Start 3 runs")
    expect(page.locator("tbody .state")).to_have_text(["success"] * 3)
    page.goto(calendar)
    expect(page.locator(".chosen tbody .state")).to_have_text(["present"] * 5)


def test_a_calendar_is_refused_for_another_projects_asset_or_a_wrong_range(served, visit):
    token = served.site.client.create_token("stranger", "viewer", project="other").token
    page, path = visit("/"), "/assets/periods?asset=totals"
    for query in ("&until=soon", "&until=0001", "&start=9999-12-31", "&start=1950&end=2021"):
        assert page.request.get(path + query).status == 400, query
    page.goto(f"/?token={token}")
    for hidden in (path, "/workflows/fulfil/stream", "/workflows/fulfil/pending"):
        assert page.request.get(hidden).status == 404, hidden


@pytest.mark.also_in_ci("phone")
def test_a_stream_leads_to_its_busiest_key_whose_runs_are_cancelled(served, visit, request):
    client = served.site.client
    if served.site.bus.startswith("kafka:"):
        KafkaTopic(request.getfixturevalue("kafka"), "orders").create()
    for shop, paid in [("north", True)] * 4 + [("south", True)] * 2 + [("south", False)] * 3:
        client.produce("orders", {"shop": shop, "paid": paid, "size": 1})
    page = visit("/workflows/fulfil")
    page.get_by_role("link", name="Stream").click()
    expect(region(page, "Rules of")).to_contain_text(re.compile(r"Passed over\s*3 events"))
    tiles = page.locator(".tiles .card")
    expect(tiles.filter(has_text="Backlog")).to_contain_text("4queued runs, the oldest for")
    expect(tiles.filter(has_text="Requested").locator("b")).to_have_text("1.2")
    expect(tiles.filter(has_text="records a minute").locator("b")).not_to_have_text("0")
    first = region(page, "Busiest keys").locator("tbody tr").first
    expect(first.locator("th, td.number")).to_have_text(["north", "3", "1", "0", "4"])

    client.pause("fulfil")
    client.produce("orders", {"shop": "west", "paid": True, "size": 1})
    expect(tiles.filter(has_text="Lag").locator("b")).to_have_text("1")
    expect(region(page, "Topic orders").first).to_contain_text("paused")
    first.get_by_role("link").click()
    icon = page.locator("tbody .source use").first.get_attribute("href")
    assert page.locator(icon).count() == 1
    press(page, "Cancel 4 runs")
    press(page, "Cancel them")
    expect(page.locator("tbody .state")).to_have_text(["cancelled"] * 4)
    assert {run.key for run in client.runs("fulfil", states=["queued", "running"])} == {"south"}


def test_of_two_topics_records_with_one_id_only_the_chosen_is_discarded(served, visit, request):
    client = served.site.client
    for topic in ("picked", "packed"):
        if served.site.bus.startswith("kafka:"):
            KafkaTopic(request.getfixturevalue("kafka"), topic).create()
        client.produce(topic, {})
    page = visit("/workflows/ship")
    rows = region(page, "Trigger").locator("tbody tr")
    expect(rows).to_have_count(2)
    press(rows.filter(has_text="picked"), "Discard this event")
    press(page, "Discard")
    expect(rows).to_have_count(1)
    assert [event.name for event in client.pending("ship")] == ["packed"]


def test_runs_are_found_by_parameter_and_partition_and_repaired(served, visit):
    client = served.site.client
    for name, partition in (("far east", "a"), ("far east", "a"), ("far east", "b"), ("eu", "a")):
        client.start("export", {"region": name}, partition=partition)
    served.site.ended("export", 4)
    page = visit("/runs")
    page.get_by_label("Parameters").fill('region="far')
    expect(page.get_by_text("The parameters are not complete")).to_be_visible()
    page.get_by_label("Parameters").fill('region="far east"')
    expect(page.locator("tbody .state")).to_have_count(3)
    page.get_by_label("Partition", exact=True).fill("a")
    expect(page.locator("tbody .state")).to_have_text(["failed"] * 2)
    client.set_variable("open", "yes")
    press(page, "Repair 2 runs")
    press(page, "Repair them")
    expect(page.locator("tbody .state")).to_have_text(["success"] * 2)
    assert len(client.runs("export", states=["failed"])) == 2

    page.goto("/runs?state=failed&q=expo")  # which the API could not repeat
    expect(page.locator("tbody .state")).to_have_count(2)
    expect(region(page, "All that match")).to_have_count(0)


def test_a_cache_hit_and_the_start_of_a_table_are_shown(served, visit):
    first, second = (served.site.client.start("pricing", wait=True).id for _ in range(2))
    page = visit(f"/runs/{second}?task=prices")
    expect(box(page, "prices")).to_contain_text("success · cached")
    expect(page.locator(".panel header").get_by_role("link", name=first[:8])).to_be_visible()
    cells = region(page, "Result").get_by_role("cell")
    expect(cells).to_have_text(["<b>north</b>", "3", "south", "4"])
    page.goto(f"/runs/{second}?task=use")
    expect(region(page, "Inputs")).to_contain_text("a table of 2 rows and 2 columns")
