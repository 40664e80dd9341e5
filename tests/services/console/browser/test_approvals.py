"""A person fills in an approval's form, in a real browser and on the command line."""

from playwright.sync_api import expect

from headrace import Client
from tests.services.console.browser.controls import press, run_state

WORKFLOWS = """
    from datetime import datetime

    @workflow(max_concurrent_runs=5)
    def launch():
        approval(
            "Launch <b>where</b>?",
            choices=["eu", "<i>us</i>", "asia"],
            multiple=True,
            params={"budget": int, "at": datetime, "note": str | None},
        )
"""
PARAMS = {"budget": 9007199254740993, "at": "2026-03-01T06:00:00+00:00", "note": None}


def waiting_run(site):
    statuses = site.client.watch("launch", tasks=True)
    run = site.client.start("launch")
    next(each for each in statuses if (each.run_id, each.state) == (run, "waiting"))
    return run


def answer_of(site, run):
    result = site.client.wait(run).tasks["approval"].result
    return result["choice"], result["params"]


def test_a_refused_answer_keeps_what_was_typed_and_can_be_mended(served, visit):
    visit.expects_refusals = True
    page = visit(f"/runs/{(run := waiting_run(served.site))}")
    press(page, "Answer")
    form = page.get_by_role("dialog", name="Launch <b>where</b>?")
    form.get_by_label("Choices").select_option(label=["asia", "<i>us</i>"])
    form.get_by_label("budget").fill(str(PARAMS["budget"]))
    form.get_by_label("at", exact=True).fill("soon")
    press(page, "Approve")
    expect(form.get_by_role("alert")).to_contain_text("'at' must be a time")
    form.get_by_label("at", exact=True).fill("2026-03-01T06:00:00Z")
    press(page, "Approve")
    expect(run_state(page)).to_contain_text("success")
    assert answer_of(served.site, run) == (["<i>us</i>", "asia"], PARAMS)


def test_a_rejection_needs_no_form(served, visit):
    page = visit(f"/runs/{waiting_run(served.site)}")
    page.get_by_label("Reason to reject").fill("Too soon")
    press(page, "Reject")
    expect(run_state(page)).to_contain_text("failed")
    expect(page.locator(".notices")).to_contain_text("Too soon")


def test_the_api_lists_the_form_and_the_command_reads_its_values_by_type(served):
    site, run = served.site, waiting_run(served.site)
    with Client(url=served.url, token=served.token) as remote:
        (waiting,) = remote.approvals(run)
    assert [each.name for each in waiting.approval.params] == list(PARAMS)
    typed = ("-p", f"budget={PARAMS['budget']}", "-p", f"at={PARAMS['at']}")
    assert "Choose one or more of" in site.cli("approve", run, *typed, status=2).stderr
    site.cli("approve", run, "--choice", "asia", "--choice", "eu", *typed)
    assert answer_of(site, run) == (["eu", "asia"], PARAMS)
