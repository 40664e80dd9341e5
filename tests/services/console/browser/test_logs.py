"""Logs are followed, read and searched in a real browser."""

import pytest
from playwright.sync_api import expect

from tests.services.console.browser.controls import press, run_state

WORKFLOWS = """
    def count(start, end):
        print("\\n".join(f"line {n}" for n in range(start, end)), flush=True)

    @task
    def talk():
        count(0, 2500)
        gate("talk")
        count(2500, 8000)
        raise Fail("Enough.")

    @workflow
    def chatty():
        talk()

    @task
    def copy():
        print("connected\\r\\n10%\\r\\x1b[K50%\\r", end="", flush=True)
        gate("copy")
        print("100%")
        count(0, 20)

    @workflow
    def load():
        copy()

    @workflow
    def held():
        shell("echo begun", name="begin") >> approval(name="ask")
"""
TOP_LINE = """(box) => {
    const { left, top } = box.getBoundingClientRect();
    return document.elementFromPoint(left + 30, top + 12).closest(".line").lastChild.textContent;
}"""


def test_many_windows_follow_a_log_and_cancel_is_still_answered(served, visit):
    run = served.site.client.start("held")
    pages = [visit(f"/runs/{run}/logs") for _ in range(7)]
    for page in pages:
        expect(page.get_by_role("log")).to_contain_text("begun")
    press(pages[0], "Cancel")
    press(pages[0], "Cancel the run")
    for page in pages:
        expect(run_state(page)).to_have_text("cancelled")


def test_a_reader_who_has_scrolled_up_keeps_their_place(served, visit):
    gate, client = served.site.gate("talk"), served.site.client
    page = visit(f"/runs/{(run := client.start('chatty'))}/logs")
    log, count = page.get_by_role("log"), page.locator("[data-line-count]")
    expect(count).to_have_text("2,500 lines")
    log.get_by_text("line 900", exact=True).scroll_into_view_if_needed()
    place = log.evaluate(TOP_LINE)
    gate.open()
    expect(count).to_contain_text("8,00")
    expect(run_state(page)).to_have_text("failed")
    assert log.evaluate(TOP_LINE) == place

    client.repair(run)
    expect(count).to_contain_text("10,50")
    assert log.evaluate(TOP_LINE) == place
    log.press("Home")
    expect(log.get_by_text("line 0", exact=True)).to_be_attached()
    press(page, "Go to the end")
    expect(log.get_by_text("line 2499", exact=True)).to_be_in_viewport()
    gate.open()
    expect(log.get_by_text("line 7999", exact=True)).to_be_in_viewport()


@pytest.mark.also_in_ci("phone")
def test_a_progress_bar_is_one_line_and_a_search_shows_what_is_around(served, visit):
    gate, run = served.site.gate("copy"), served.site.client.start("load")
    page, held = visit("/"), []
    page.route("**/log-pieces*", lambda route: held.append(route), times=1)
    with page.expect_request("**/log-pieces*"):
        page.goto(f"/runs/{run}/logs")
    log = page.get_by_role("log")
    expect(log).to_have_attribute("data-empty", "Loading…")
    held[0].continue_()

    texts = log.locator(".line > :last-child")
    expect(texts).to_have_text(["connected", "50%"])
    gate.open()
    expect(texts).to_have_text(["connected", "100%", *(f"line {n}" for n in range(20))])
    assert texts.first.bounding_box()["width"] > 320

    page.get_by_label("Search the log").fill("LINE 9")
    expect(texts).to_have_text([f"line {n}" for n in range(6, 13)])
    expect(page.locator("[data-line-count]")).to_have_text("1 of 22 lines")
    page.get_by_label("Search the log").fill("copy")
    expect(texts).to_have_count(0)

    for query, name in (("", f"load-{run[:8]}.log"), ("?task=copy", f"load-{run[:8]}-copy.log")):
        page.goto(f"/runs/{run}/logs{query}")
        with page.expect_download() as download:
            page.get_by_role("link", name="Download the log").click()
        assert download.value.suggested_filename == name
