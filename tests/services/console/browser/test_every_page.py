"""What holds on every page: text stays text, and a token shows no more than it allows."""

from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from tests.services.console.browser.dead_letters import publish_junk
from tests.support.probes import eventually

MARKUP = "\"'></textarea></title><b id=planted>bold</b>"
WORKFLOWS = f"""
    MARKUP = {MARKUP!r}

    @task(outlets=[Asset(MARKUP)])
    def echo(text):
        print(text)
        context().set(text, text)
        return text

    @task
    def fail(text):
        raise ValueError(text)

    @workflow(name="odd one", on=Asset(MARKUP + "!"))
    def odd(text: str = MARKUP, more: list[str] = [MARKUP]):
        {MARKUP!r}
        fail.map([echo(text)])

    @workflow(on=Asset(MARKUP + "?", period="day").key_by("data.shop"))
    def keyed():
        empty()

    @workflow
    def asking():
        approval(MARKUP)
"""
PAYROLL = """
    from headrace import *

    @workflow(on=Asset("payroll_hours"), tags=["payroll_tag"])
    def payroll():
        shell("exit 1", name="payroll_task")
"""
# A page's text, and how many elements match, as the browser parses it. Opening each takes longer.
PARSED = """async ([path, selector]) => {
    const response = await fetch(path);
    if (!response.ok) throw new Error(`${path}: ${response.status}`);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    return [page.body.textContent, page.querySelectorAll(selector).length];
}"""


@pytest.fixture(scope="module")
def history(served):
    """The pages that have MARKUP somewhere, and a run of another project."""
    client = served.site.client
    client.deploy(served.site.write("../hr/flows.py", PAYROLL).parent.resolve())
    client.emit("payroll_hours", by_hand=True)
    run = f"/runs/{client.start('odd one', {'text': MARKUP}, partition=MARKUP, wait=True).id}"
    asking = client.start("asking")
    served.site.reaches("waiting", "approval", asking)
    publish_junk(served.site, MARKUP.encode())
    client.emit(f"{MARKUP}?", {"shop": MARKUP}, partition="2021-03-01")
    served.site.ended("keyed")
    client.pause("keyed")
    client.emit(f"{MARKUP}?", {"shop": MARKUP}, id=MARKUP, partition="2021-03-02")
    eventually(lambda: client.pending("keyed"))
    pages = [
        *(f"/runs?key={quote(MARKUP)}", f"/assets/periods?asset={quote(MARKUP + '?')}"),
        *("/workflows/keyed/stream", "/workflows/keyed/pending"),
        *("/", "/runs", "/audit", f"/assets?at=asset:{quote(MARKUP)}", f"/runs/{asking}"),
        *(f"/workflows/odd one{view}" for view in ("", "/graph", "/grid", "/runs", "/source")),
        *(f"{run}{view}" for view in ("?task=echo", "/timeline?task=fail", "/logs", "/details")),
    ]
    return pages, served.site.ended("payroll")[0].id


def test_markup_in_names_parameters_results_and_logs_stays_text(served, history, visit):
    pages, _ = history
    page = visit("/dead-letters")
    for path in (*pages, "/workflows/odd one/start", "/workflows/odd one/backfill", page.url):
        text, planted = page.evaluate(PARSED, [path, "#planted"])
        assert (MARKUP in text, planted) == (True, 0), path
    page.get_by_role("button", name="Dismiss").click()
    expect(page.get_by_text("There are no dead letters")).to_be_visible()

    page.goto(next(path for path in pages if path.endswith("=echo")))
    expect(page.get_by_role("log")).to_contain_text(MARKUP)
    page.get_by_label("Search the log").fill("<b id")
    expect(page.get_by_role("log").locator("mark")).to_have_text("<b id")
    expect(page.get_by_role("region", name="Result")).to_contain_text("<b id=planted>")
    assert page.locator("#planted").count() == 0
    page.goto(f"/?q={quote(MARKUP)}")
    expect(page.get_by_label("Search workflows")).to_have_value(MARKUP)
    visit.expects_refusals = True
    assert page.goto(f"/runs/{quote(MARKUP.replace('/', ''))}").status == 404
    expect(page.locator("main")).to_contain_text("<b id=planted>")


def test_a_viewer_of_one_project_gets_no_controls_and_no_word_of_another(served, history, visit):
    pages, payroll_run = history
    controls = "[data-post], a[href$='/start'], a[href$='/backfill'], a[href='/dead-letters']"
    page = visit("/")
    text, found = page.evaluate(PARSED, ["/", controls])
    assert "payroll" in text
    assert found

    guest = served.site.client.create_token("guest", "viewer", project="shop")
    page.goto(f"/?token={guest.token}")
    for path in (*pages, "/assets", "/runners", "/runs?q=roll", "/audit?q=roll"):
        assert "payroll" not in page.request.get(path).text(), path
        assert page.evaluate(PARSED, [path, controls])[1] == 0, path

    refused = {
        404: ["/workflows/payroll", "/workflows/payroll/source", f"/runs/{payroll_run}"],
        403: ["/workflows/asking/start", "/workflows/asking/backfill", "/dead-letters"],
        400: ["/audit?page=many"],
    }
    refused[404] += [f"/runs/{payroll_run}/{file}" for file in ("log.txt", "result.json?task=a")]
    version = served.site.client.show(payroll_run).version
    refused[404].append(f"/workflows/asking/source?version={version}")
    for status, paths in refused.items():
        assert [page.request.get(path).status for path in paths] == [status] * len(paths)
