"""People start, watch and mend runs in a real browser, which never reloads to show a change."""

import re

import pytest
from playwright.sync_api import expect

from tests.services.console.browser.controls import box, press, run_state, tab_to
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

    @workflow
    def slow_fan():
        task(lambda n: n and gate("item"), name="item").map([0, 0, 1])

    @task
    def talk(lines):
        print("\\n".join(f"line {n}" for n in range(lines)))

    @workflow
    def chatty():
        talk(320_000)
"""


@pytest.mark.also_in_ci("kafka")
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
    expect(page.locator("[data-line-count]")).to_contain_text("2 of ")
    page.get_by_label("Search the log").clear()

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


@pytest.mark.also_in_ci("kafka")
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
    assert sheet.get_attribute("transform") != fitted

    comment = page.get_by_label("Comment")
    tab_to(page, comment, "Shift+Tab")  # which pans to each box on the way that is out of view
    moved = sheet.get_attribute("transform")
    assert moved != fitted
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


def test_a_graph_is_dragged_without_a_click_and_runs_are_rejected_and_cancelled(served, visit):
    first, second = (served.site.client.start("release") for _ in range(2))
    page = visit(f"/runs/{first}")
    expect(box(page, "sign_off")).to_contain_text("waiting")
    before = box(page, "sign_off").bounding_box()
    page.mouse.move(before["x"] + 20, before["y"] + 20)
    page.mouse.down()
    page.mouse.move(before["x"] - 80, before["y"] + 70, steps=3)
    page.mouse.up()
    after = box(page, "sign_off").bounding_box()
    assert [round(after[axis] - before[axis]) for axis in "xy"] == [-100, 50]
    assert page.url.endswith(first)

    press(page, "Reject")
    expect(page.locator(".notices")).to_contain_text("Rejected by")
    page.goto(f"/runs/{second}")
    press(page, "Cancel")
    press(page, "Cancel the run")
    expect(run_state(page)).to_have_text("cancelled")


def test_a_very_long_log_is_counted_and_its_end_is_searched(served, visit):
    page = visit(f"/runs/{served.site.client.start('chatty')}/logs")
    expect(page.locator("[data-line-count]")).to_have_text("320,000 lines")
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
