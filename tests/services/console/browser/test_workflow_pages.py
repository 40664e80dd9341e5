"""People backfill, pause and feed workflows in a real browser."""

from playwright.sync_api import expect

from tests.services.console.browser.controls import press
from tests.services.console.browser.dead_letters import publish_junk

WORKFLOWS = """
    @workflow(on=Cron("0 6 1 1 *"), tags=["finance"])
    def yearly(note: str = "none"):
        empty()

    @workflow(on=Asset("orders") & Asset("rates"))
    def joined():
        empty()

    @workflow(on=Asset("stock") & FileArrival("drop", settle="100ms"))
    def restock():
        empty()

    @workflow
    def held():
        approval(name="ask")
"""


def test_a_backfill_starts_only_what_its_preview_listed(served, visit):
    page = visit("/workflows/yearly/backfill")
    preview = page.get_by_role("region", name="Preview")
    page.get_by_label("From").fill("2021-01-01")
    page.get_by_label("To", exact=True).fill("2020-01-01")
    press(page, "Preview")
    expect(preview).to_contain_text("ends before it starts")
    page.get_by_label("To", exact=True).fill("2024-01-01")
    press(page, "Preview")
    expect(preview).to_contain_text("4 runs would be requested")
    page.get_by_label("To", exact=True).fill("2022-06-01")
    expect(preview.get_by_role("button")).to_have_count(0)
    page.get_by_label("note").fill("redo")
    press(page, "Preview")
    expect(preview.get_by_role("rowheader")).to_have_text(["2021-01-01 06:00", "2022-01-01 06:00"])
    assert served.site.client.runs("yearly") == []

    press(page, "Start 2 runs")
    expect(page.locator("tbody .state")).to_have_text(["success", "success"])
    assert [run.params for run in served.site.client.runs("yearly")] == [{"note": "redo"}] * 2


def test_a_backfill_is_cancelled_from_its_list(served, visit):
    plan = served.site.client.backfill("held", "2021-01-01", "2021-01-03")
    page = visit(f"/runs?backfill={plan.id}")
    expect(page.locator("tbody .state")).to_have_text(["queued", "queued", "running"])
    press(page, "Cancel")
    press(page, "Cancel the backfill")
    expect(page.locator("tbody .state")).to_have_text(["cancelled"] * 3)
    expect(page.get_by_role("button", name="Cancel")).to_have_count(0)


def test_home_filters_pauses_and_shows_a_deploy_that_failed(served, visit):
    page = visit("/")
    names = page.get_by_role("region", name="Workflows").locator("a.name")
    page.get_by_role("link", name="finance").click()
    expect(names).to_have_text(["yearly"])
    page.get_by_role("link", name="all", exact=True).click()
    page.keyboard.type("/rates")
    expect(names).to_have_text(["joined"])
    page.get_by_role("switch").click()
    expect(page.get_by_role("switch")).not_to_be_checked()
    assert "was paused" in served.site.client.why("joined")
    page.get_by_role("switch").click()
    expect(page.get_by_role("switch")).to_be_checked()

    broken = served.site.define("raise KeyError('no such setting')", "broken.py")
    expect(page.locator(".notice")).to_contain_text("no such setting")
    broken.unlink()
    expect(page.locator(".notice")).to_have_count(0)

    press(page, "Switch between light and dark")
    page.goto("/workflows/joined")
    expect(page.locator("html")).to_have_css("color-scheme", "dark")
    sides = page.get_by_role("region", name="Trigger").locator(".state")
    expect(sides).to_have_text(["awaited", "awaited"])
    served.site.client.emit("orders", partition="p1")
    expect(sides).to_have_text(["1 arrived", "awaited for p1"])
    press(page, "Discard this event")
    press(page, "Discard")
    expect(sides).to_have_text(["awaited", "awaited"])


def test_of_two_assets_events_with_one_id_only_the_chosen_is_discarded(served, visit):
    client = served.site.client
    client.pause("joined")
    for asset in ("orders", "rates"):
        client.emit(asset, id="monday")
    page = visit("/workflows/joined")
    rows = page.get_by_role("region", name="Trigger").locator("tbody tr")
    expect(rows).to_have_count(2)
    for asset, left in [("orders", ["rates"]), ("rates", [])]:
        press(rows.filter(has_text=asset), "Discard this event")
        press(page, "Discard")
        expect(rows).to_have_count(len(left))
        assert [event.name for event in client.pending("joined")] == left
    client.resume("joined")


def test_home_asks_for_a_file_that_waits_and_an_update_reported_by_hand_joins_it(served, visit):
    page = visit("/")
    expect(page.get_by_text("Live", exact=True)).to_be_visible()
    assert float(page.locator("main").get_attribute("data-every")) < 1
    (served.site.folder / "drop").mkdir(exist_ok=True)
    (served.site.folder / "drop" / "shelves.csv").write_text("1")
    expect(page.get_by_role("region", name="Waiting")).to_contain_text("restock")

    page.goto("/assets?at=asset:stock")
    press(page, "Report an update")
    press(page, "Publish")
    expect(page.get_by_role("table", name="Partitions")).to_contain_text("(none)")
    assert served.site.ended("restock")[0].state == "success"
    assert served.site.client.audit("emit")[0].subject == "stock"


def test_a_dead_letter_is_replayed_and_dismissed(served, visit):
    page = visit("/dead-letters")
    publish_junk(served.site, b"<b>junk</b>")
    letter = page.get_by_role("article")
    expect(letter).to_contain_text("<b>junk</b>")
    first = letter.get_attribute("data-key")
    press(page, "Replay")
    expect(page.locator(f"article:not([data-key='{first}'])")).to_contain_text("<b>junk</b>")
    expect(letter).to_have_count(1)
    press(page, "Dismiss")
    expect(page.get_by_text("There are no dead letters")).to_be_visible()
