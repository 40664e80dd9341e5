"""An action does what the page showed, once."""

import re

import pytest
from playwright.sync_api import expect

from tests.services.console.browser.controls import press, run_state
from tests.services.console.browser.dead_letters import publish_junk
from tests.support.probes import eventually

WORKFLOWS = """
    @workflow
    def questions():
        for number in range(3):
            approval("Go on?", name=f"ask_{number}")

    @workflow(on=Asset("orders"))
    def plain():
        empty()

    @workflow(
        on=Cron("0 22 * * *", timezone="America/New_York"), start="2021-03-02", end="2021-03-06"
    )
    def nightly(note: str = "none"):
        empty()

    @task
    def check(region):
        mark(region)
        raise Fail("No such region.")

    @workflow
    def checked(region: str = "eu"):
        check(region) >> empty("publish")

    @task
    def half(number):
        mark(f"half {number}")
        return 10 // (number % 4)

    @workflow
    def fan():
        half.map([1, 4, 2, 8, 3]) >> empty("total")

    @workflow
    def chain(suffix: str | None = "", label: str | None = None):
        task(lambda: context().variable("mended"), name="first")() >> empty("second")

    @workflow(max_concurrent_runs=1)
    def single():
        approval(name="ask")
"""
TUNED = "@workflow\ndef tuned(rows: int = {0}, note: str = '{0}'): shell('exit 1', name='load')"
PAYMENT = "@workflow\ndef payment(): approval('Pay {0}?', name='ask')"
OUT_OF_DATE = "The page was out of date, so nothing was sent."


def double_click(page, button, between):
    """The page changes between the two clicks, as it may on a quick connection."""
    button.hover()
    for count in (1, 2):
        page.mouse.down(click_count=count)
        page.mouse.up(click_count=count)
        if count == 1:
            between()
            expect(page.locator("[aria-busy], [aria-disabled]")).to_have_count(0)
    expect(page.locator("[aria-busy]")).to_have_count(0)


def send_to_background(page):
    """It then hears of no change."""
    page.evaluate("""() => {
        Object.defineProperty(document, "hidden", { value: true });
        document.dispatchEvent(new Event("visibilitychange"));
    }""")
    page.wait_for_load_state("networkidle")


def deployed_anew(site, write):
    def versions():
        return {each.version for each in site.client.workflows()}

    before = versions()
    write()
    while versions() == before:
        pass


@pytest.mark.also_in_ci("phone")
def test_a_double_click_answers_one_question(served, visit):
    client = served.site.client
    page = visit(f"/runs/{(run := client.start('questions'))}")
    approve = page.get_by_role("button", name="Approve")
    expect(approve).to_have_count(3)
    double_click(page, approve.first, lambda: expect(approve).to_have_count(2))
    assert [each.verb for each in client.audit(run)].count("approve") == 1

    # Someone else answers the question that the pointer is on, just before the click.
    page.evaluate("""() => {
        const main = document.querySelector("main");
        const buttons = () => [...main.querySelectorAll(".notices [data-post] .primary")];
        main.addEventListener("refreshed", () => {
            if (buttons().length !== 1 || "clicked" in document.body.dataset) return;
            buttons()[0].click();
            document.body.dataset.clicked = "";
        });
    }""")
    client.approve(run, page.locator(".notices [name=task]").first.input_value())
    expect(page.locator("body[data-clicked]")).to_be_attached()
    expect(page.locator("[aria-busy], [aria-disabled]")).to_have_count(0)
    assert [each.verb for each in client.audit(run)].count("approve") == 2
    press(page, "Approve")
    expect(run_state(page)).to_have_text("success")


def test_a_double_click_pauses_once_and_dismisses_one_letter(served, visit):
    page = visit("/workflows/plain")
    pause, resume = (page.get_by_role("button", name=name) for name in ("Pause", "Resume"))
    double_click(page, pause, expect(resume).to_be_visible)
    assert "was paused" in served.site.client.why("plain")
    double_click(page, resume, expect(pause).to_be_visible)
    assert "was paused" not in served.site.client.why("plain")

    publish_junk(served.site, b"one", b"two")
    page.goto("/dead-letters")
    dismiss = page.get_by_role("button", name="Dismiss")
    expect(dismiss).to_have_count(2)
    double_click(page, dismiss.first, lambda: expect(dismiss).to_have_count(1))
    assert len(served.site.client.dead_letters()) == 1


def test_start_makes_one_run_though_its_answer_is_lost_or_the_next_page_is_slow(served, visit):
    page = visit("/workflows/plain/start")

    def lose_answer(route):
        route.fetch()
        route.fulfill(status=200, body="cut sho")

    page.route("**/api/workflows/plain/runs", lose_answer, times=1)
    press(page, "Start the run")
    expect(page.get_by_role("alert")).to_contain_text("does not answer")

    # A page that is answered with 204 never comes, and the form stays.
    page.route(re.compile(r"/runs/\w+$"), lambda route: route.fulfill(status=204))
    with page.expect_request(re.compile(r"/runs/\w+$")):
        press(page, "Start the run")
    expect(page.get_by_role("form", name="Start a run")).to_have_attribute("aria-busy", "true")
    assert len(served.site.client.runs("plain")) == 1


def test_after_back_a_backfill_starts_what_its_form_shows(served, visit):
    page = visit("/workflows/nightly/backfill")
    preview, to = page.get_by_role("region", name="Preview"), page.get_by_label("To", exact=True)
    page.get_by_label("From").fill("2021-03-01")
    to.fill("2021-03-03")
    press(page, "Preview")
    # As typed, though it is the next day in the browser's Tokyo, and from the workflow's start.
    expect(preview.get_by_role("rowheader")).to_have_text(["2021-03-02 22:00", "2021-03-03 22:00"])
    to.fill("2021-03-31")
    page.get_by_label("note").fill("redo")
    page.get_by_label("Update assets").uncheck()
    press(page, "Preview")
    expect(preview).to_contain_text("5 runs would be requested")

    page.go_back()
    expect(preview).to_contain_text("2 runs would be requested")
    expect(to).to_have_value("2021-03-03")
    expect(page.get_by_label("note")).to_have_value("none")
    expect(page.get_by_label("Update assets")).to_be_checked()
    press(page, "Start 2 runs")
    expect(page.locator("tbody .state")).to_have_text(["success", "success"])
    assert [run.params for run in served.site.client.runs("nightly")] == [{"note": "none"}] * 2


def test_a_dialog_in_the_background_does_not_send_what_is_out_of_date(served, visit):
    client = served.site.client
    run = client.start("checked", wait=True).id
    page = visit(f"/runs/{run}")
    press(page, "Repair")
    send_to_background(page)
    client.wait(client.repair(run, {"region": "us"}))
    press(page, "Repair the run")
    expect(page.get_by_role("alert")).to_contain_text(OUT_OF_DATE)
    expect(page.get_by_label("region")).to_have_value("us")
    press(page, "Repair the run")
    expect(page.locator("#toast")).to_have_text("The repair has begun.")
    assert (client.wait(run).repairs, client.show(run).params) == (2, {"region": "us"})


def test_an_approval_in_the_background_does_not_answer_a_question_asked_since(served, visit):
    site, client = served.site, served.site.client
    deployed_anew(site, lambda: site.define(PAYMENT.format(10), "payment.py"))
    page = visit(f"/runs/{(run := client.start('payment'))}")
    expect(page.locator(".notices")).to_contain_text("Pay 10?")
    send_to_background(page)
    client.cancel(run)
    client.wait(run)
    deployed_anew(site, lambda: site.define(PAYMENT.format(9000), "payment.py"))
    client.repair(run)
    eventually(lambda: client.approvals(run))
    press(page, "Approve")
    expect(page.locator("#toast")).to_contain_text(OUT_OF_DATE)
    expect(page.locator(".notices")).to_contain_text("Pay 9000?")
    press(page, "Approve")
    expect(run_state(page)).to_have_text("success")


def test_forms_follow_a_deploy_and_say_which_code_runs(served, visit):
    site = served.site
    deployed_anew(site, lambda: site.define(TUNED.format(1), "tuned.py"))
    run = site.client.start("tuned", wait=True)
    page = visit("/workflows/tuned/start")
    page.get_by_label("note").fill("mine")
    repair = visit(f"/runs/{run.id}")
    press(repair, "Repair")
    dialog = repair.get_by_role("dialog")
    expect(dialog).to_contain_text(f"It runs version {run.version[:8]}")
    expect(dialog).to_contain_text("the same code that the run had")

    many = visit("/workflows/tuned/runs?state=failed")
    press(many, "Repair 1 run")
    expect(many.get_by_role("dialog")).to_contain_text(f"It runs version {run.version[:8]}")

    site.define("raise KeyError('half a fix')", "tuned.py")
    for each in (dialog, page.get_by_role("form"), many.get_by_role("dialog")):
        expect(each).to_contain_text(re.compile("did not load.*half a fix", re.S))
    site.define(TUNED.format(2), "tuned.py")
    expect(dialog).to_contain_text(f"The run had {run.version[:8]}")
    expect(dialog).not_to_contain_text("did not load")
    expect(page.get_by_label("rows")).to_have_value("2")
    press(page, "Start the run")
    page.wait_for_url("**/runs/*")
    assert site.client.runs("tuned")[0].params == {"rows": 2, "note": "mine"}

    site.define("@workflow\ndef tuned(): empty('other')", "tuned.py")
    expect(repair.get_by_label("rows")).to_have_count(0)
    visit.expects_refusals = True
    press(repair, "Repair the run")
    expect(repair.get_by_role("alert")).to_contain_text("Tick “Use the code that the run had”")
    repair.get_by_label("Use the code that the run had").check()
    expect(dialog.get_by_text("It runs version")).to_be_hidden()
    press(repair, "Repair the run")
    expect(repair.locator("#toast")).to_have_text("The repair has begun.")
    assert site.client.wait(run.id).version == run.version


def test_a_rerun_says_what_will_run_and_is_not_offered_if_nothing_would(served, visit):
    site = served.site
    run = site.client.start("fan", wait=True).id
    page = visit(f"/runs/{run}?task=total")
    panel, dialog = page.get_by_role("complementary"), page.get_by_role("dialog")
    expect(panel).to_contain_text("The run did not reach it")
    expect(panel.get_by_role("button", name="Rerun")).to_have_count(0)

    page.goto(f"/runs/{run}?task=half")
    press(page, "Rerun all 5")
    expect(dialog).to_contain_text("All 5 tasks inside it run again")
    press(page, "Back")
    page.get_by_role("link", name="2 failed").click()
    press(page, "Rerun 2 failed")
    expect(dialog).to_contain_text(re.compile(r"again: half\[[13]\], half\[[13]\]\."))
    expect(dialog).to_contain_text("Also run what follows: total")
    before = len(site.marks())
    press(page, "Rerun")
    expect(page.locator("#toast")).to_have_text("The rerun has begun.")
    site.client.wait(run)
    assert sorted(site.marks()[before:]) == ["half 4", "half 8"]


def test_a_blocked_task_is_rerun_once_what_blocked_it_has_succeeded(served, visit):
    client = served.site.client
    run = client.start("chain", wait=True).id
    assert "first ended as failed" in served.site.cli("rerun", run, "second", status=2).stderr
    client.set_variable("mended", "yes")
    client.wait(client.rerun(run, "first"))
    client.delete_variable("mended")
    page = visit(f"/runs/{run}?task=second")
    press(page, "Rerun from here")
    press(page, "Rerun")
    expect(run_state(page)).to_have_text("success")


def test_a_repair_does_not_turn_an_empty_text_into_none(served, visit):
    client = served.site.client
    run = client.start("chain", wait=True).id
    page = visit(f"/runs/{run}")
    press(page, "Repair")
    press(page, "Repair the run")
    expect(page.locator("#toast")).to_have_text("The repair has begun.")
    assert client.wait(run).params == {"suffix": "", "label": None}


def test_a_run_that_was_cancelled_in_the_queue_is_repaired(served, visit):
    client = served.site.client
    first, second = (client.start("single") for _ in range(2))
    client.cancel(second)
    client.cancel(first)
    page = visit(f"/runs/{second}")
    press(page, "Repair")
    expect(page.get_by_role("dialog")).to_contain_text("It never started, so all of it runs.")
    press(page, "Repair the run")
    press(page, "Approve")
    expect(run_state(page)).to_have_text("success")
