"""People start, watch and mend runs in a real browser, which never reloads to show a change."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor

from playwright.sync_api import expect

from headrace_events import topics
from headrace_events.installation import connect
from headrace_events.records import Record
from headrace_events.settings import load_settings
from tests.support.site import Site

WORKFLOWS = """
    from datetime import date
    from typing import Literal

    @task
    def extract(region, day, account, shops):
        mark("extract")
        print("connected", flush=True)
        gate("extract")
        print("copied 12 rows")
        context().set("rows", 12)
        return [region, day.isoformat(), account, shops]

    @task(retries=1, retry_delay=0)
    def check(rows, strict):
        print("checking", "strictly" if strict else "loosely")
        if strict:
            raise ValueError("the totals differ")

    @workflow
    def nightly(
        day: date,
        region: Literal["eu", "us"] = "eu",
        strict: bool = False,
        account: int = 1,
        shops: list[str] = [],
    ):
        check(extract(region, day, account, shops), strict) >> empty("publish")

    @task
    def half(number):
        return 10 // number

    @group
    def prepare():
        empty("fetch") >> empty("clean")

    @workflow
    def release():
        prepare() >> approval("Ship it?", name="sign_off") >> empty("ship")

    @workflow
    def fan():
        half.map(task(lambda: [5, 0, *range(1, 24)], name="numbers")())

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
    def slow_fan():
        task(lambda n: n and gate("item"), name="item").map([0, 0, 1])

    @workflow
    def held():
        approval(name="ask")

    @task
    def talk(lines):
        print("\\n".join(f"line {n}" for n in range(lines)))

    @workflow
    def chatty():
        talk(320_000)
"""


def box(page, name):
    return page.locator(f".box[data-name='{name}']")


def run_state(page):
    return page.get_by_role("status", name="The run's state")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def test_a_run_goes_from_its_form_through_failure_logs_and_repair_to_success(served, visit):
    gate, page = served.site.gate("extract"), visit("/")
    visit.expects_refusals = True
    page.get_by_role("link", name="Start nightly").click()
    page.get_by_label("day").fill("2026-03-01")
    page.get_by_label("region").select_option("us")
    page.get_by_label("strict").check()
    page.get_by_label("account").fill(str(2**60 + 1))
    page.get_by_label("shops").fill("[7]")
    press(page, "Start the run")
    expect(page.get_by_role("alert")).to_contain_text("The parameter 'shops' must be")
    page.get_by_label("shops").fill('["lyon"]')
    press(page, "Start the run")

    page.wait_for_url("**/runs/*")
    page.evaluate("window.wasNeverReloaded = true")
    expect(box(page, "extract")).to_contain_text("running")
    box(page, "extract").click()
    panel, log = page.get_by_role("complementary", name="Task"), page.get_by_role("log")
    expect(log).to_contain_text("connected")
    expect(log).not_to_contain_text("copied")
    gate.open()
    expect(log).to_contain_text("copied 12 rows")
    result = panel.get_by_role("region", name="Result")
    expect(result).to_contain_text(f'["us", "2026-03-01", {2**60 + 1}, ["lyon"]]')
    expect(panel.get_by_role("region", name="Values")).to_contain_text('{"rows": 12}')

    expect(run_state(page)).to_have_text("failed")
    expect(box(page, "publish")).to_contain_text("upstream failed")
    page.get_by_role("link", name="Show the failure").click()
    expect(panel.get_by_label("Error")).to_contain_text("ValueError: the totals differ")
    expect(panel.get_by_role("region", name="Why")).to_contain_text("check ended as failed")
    attempts = panel.get_by_role("region", name="Attempts").locator(".state")
    expect(attempts).to_have_text(["failed", "failed"])
    page.get_by_label("Search the log").fill("STRICTLY")
    expect(log.locator(".line mark")).to_have_text(["strictly"] * 2)
    expect(log.locator(".line")).to_have_count(2)

    press(page, "Repair")
    page.get_by_label("strict").uncheck()
    press(page, "Repair the run")
    expect(run_state(page)).to_have_text("success")
    expect(attempts).to_have_text(["failed", "failed", "success"])
    expect(log).to_contain_text("checking loosely")
    expect(box(page, "publish")).to_contain_text("success")
    assert page.evaluate("window.wasNeverReloaded")
    assert served.site.marks() == ["extract"]
    with page.expect_download() as download:
        page.get_by_role("link", name="Download the log").click()
    assert download.value.path().read_text().endswith(" check checking loosely\n")


def test_an_approval_is_found_from_home_and_given_by_keyboard_alone(served, visit):
    page, run = visit("/runs"), served.site.client.start("release")
    page.keyboard.type("gh")
    waiting = page.get_by_role("region", name="Waiting")
    expect(waiting).to_contain_text("sign_off waits for approval: Ship it?")
    tab_to(page, waiting.get_by_role("link", name="release"))
    page.keyboard.press("Enter")
    page.wait_for_url(f"**/runs/{run}?task=sign_off")
    page.keyboard.press("Escape")
    expect(page.get_by_role("complementary")).to_have_count(0)
    expect(box(page, "sign_off")).to_be_focused()

    expect(box(page, "prepare.fetch")).to_have_count(0)
    tab_to(page, page.get_by_role("link", name="Unfold prepare"), "Shift+Tab")
    page.keyboard.press("Enter")
    expect(box(page, "prepare.fetch")).to_contain_text("success")
    sheet = page.locator(".sheet")
    fitted = sheet.get_attribute("transform")
    page.keyboard.press("-")
    page.keyboard.press("ArrowDown")
    moved = sheet.get_attribute("transform")
    assert moved != fitted

    comment = page.get_by_label("Comment")
    tab_to(page, comment, "Shift+Tab")
    page.keyboard.type("looks right\n")  # Enter here must give neither answer
    served.site.client.cancel(served.site.client.start("release"))  # so the page is patched
    with page.expect_response(page.url):
        page.keyboard.type("!")
    expect(comment).to_be_focused()
    tab_to(page, page.get_by_role("button", name="Approve"))
    page.keyboard.press("Enter")
    expect(run_state(page)).to_have_text("success")
    assert served.site.client.show(run).tasks["sign_off"].result["comment"] == "looks right!"
    assert sheet.get_attribute("transform") == moved
    assert page.url.endswith("?open=prepare")


def tab_to(page, target, key="Tab"):
    for _ in range(40):
        if target.evaluate("(element) => element === document.activeElement"):
            return
        page.keyboard.press(key)
    raise AssertionError(f"{key} never reaches {target}")


def test_a_failed_item_is_found_in_a_folded_map_and_run_again(served, visit):
    run = served.site.client.start("fan", wait=True)
    page = visit(f"/runs/{run.id}")
    expect(box(page, "half")).to_contain_text("1 of 25 failed")
    box(page, "half").click()
    inside = page.get_by_role("region", name="Inside")
    inside.get_by_role("link", name="Next").click()
    expect(inside.get_by_role("row")).to_have_count(5)
    inside.get_by_role("link", name="1 failed").click()
    expect(inside.get_by_role("row")).to_have_text([re.compile(r"half\[1\].*ZeroDivision", re.S)])
    inside.get_by_role("link", name="half[1]").click()
    press(page, "Rerun from here")
    press(page, "Rerun")
    expect(page.get_by_role("region", name="Attempts").locator(".state")).to_have_count(2)
    expect(box(page, "half")).to_contain_text("1 of 25 failed")
    page.go_back()
    expect(inside.get_by_role("row")).to_have_count(1)


def test_a_running_map_shows_how_far_it_is(served, visit):
    gate = served.site.gate("item")
    page = visit(f"/runs/{served.site.client.start('slow_fan')}")
    expect(box(page, "item")).to_contain_text("2 of 3 done")
    gate.open()
    expect(box(page, "item")).to_contain_text("3 items · success")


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
    # 06:00 UTC, for a viewer in Tokyo.
    expect(preview.locator("time")).to_have_text(["1 Jan 2021, 15:00", "1 Jan 2022, 15:00"])
    assert served.site.client.runs("yearly") == []

    press(page, "Start 2 runs")
    expect(page.locator("tbody .state")).to_have_text(["success", "success"])
    assert [run.params for run in served.site.client.runs("yearly")] == [{"note": "redo"}] * 2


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


def test_a_graph_is_dragged_without_a_click_and_runs_are_rejected_and_cancelled(served, visit):
    first, second = (served.site.client.start("release") for _ in range(2))
    page = visit(f"/runs/{first}")
    expect(box(page, "sign_off")).to_contain_text("waiting")
    before = box(page, "ship").bounding_box()
    page.mouse.move(before["x"] + 20, before["y"] + 20)
    page.mouse.down()
    page.mouse.move(before["x"] - 80, before["y"] + 70, steps=3)
    page.mouse.up()
    after = box(page, "ship").bounding_box()
    assert [round(after[axis] - before[axis]) for axis in "xy"] == [-100, 50]
    assert page.url.endswith(first)

    press(page, "Reject")
    expect(page.locator(".notices")).to_contain_text("Rejected by")
    page.goto(f"/runs/{second}")
    press(page, "Cancel")
    press(page, "Cancel the run")
    expect(run_state(page)).to_have_text("cancelled")


def test_a_backfill_is_cancelled_from_its_list(served, visit):
    plan = served.site.client.backfill("held", "2021-01-01", "2021-01-03")
    page = visit(f"/runs?backfill={plan.id}")
    expect(page.locator("tbody .state")).to_have_text(["queued", "queued", "running"])
    press(page, "Cancel")
    press(page, "Cancel the backfill")
    expect(page.locator("tbody .state")).to_have_text(["cancelled"] * 3)
    expect(page.get_by_role("button", name="Cancel")).to_have_count(0)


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
    async def publish_junk():
        async with connect(load_settings(None, bus=served.site.bus)) as installation:
            (partition, *_) = installation.partitions(topics.ASSET_UPDATES)
            await installation.bus.publish([Record(partition, None, b"<b>junk</b>")])

    page = visit("/dead-letters")
    with ThreadPoolExecutor() as pool:  # Playwright has this thread's event loop
        pool.submit(asyncio.run, publish_junk()).result()
    letter = page.get_by_role("article")
    expect(letter).to_contain_text("<b>junk</b>")
    first = letter.get_attribute("data-key")
    press(page, "Replay")
    expect(page.locator(f"article:not([data-key='{first}'])")).to_contain_text("<b>junk</b>")
    expect(letter).to_have_count(1)
    press(page, "Dismiss")
    expect(page.get_by_text("There are no dead letters")).to_be_visible()


def test_a_very_long_log_is_counted_and_its_end_is_searched(served, visit):
    page = visit(f"/runs/{served.site.client.start('chatty')}/logs")
    expect(page.locator("[data-tally]")).to_have_text("320,000 lines, the last 2,000 shown")
    page.get_by_label("Search the log").fill("line 150000")
    expect(page.get_by_role("log").locator("mark")).to_have_text(["line 150000"])


def test_an_open_page_outlives_a_restart_of_up(browser, tmp_path):
    with Site(tmp_path, str(tmp_path / ".bus"), "headrace") as site, browser.new_page() as page:
        up = site.up("@workflow\ndef held(): approval(name='ask')", "--port", 0)
        token, run = (
            site.client.create_token("ops", project="project").token,
            site.client.start("held"),
        )
        page.goto(f"{up.url}/runs/{run}?token={token}")
        expect(box(page, "ask")).to_contain_text("waiting")
        page.evaluate("window.wasNeverReloaded = true")
        up.terminate()
        up.wait()
        expect(page.locator("#connection")).to_have_text("Offline: retrying")
        site.up(None, "--port", up.url.rpartition(":")[2])
        expect(page.locator("#connection")).to_have_text("Live")
        site.client.approve(run)
        expect(run_state(page)).to_have_text("success")
        assert page.evaluate("window.wasNeverReloaded")
