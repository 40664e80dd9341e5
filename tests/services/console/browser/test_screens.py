"""Pages fit the screen, whatever the names, and speak of what is on them."""

import pytest
from playwright.sync_api import expect

from tests.services.console.browser.controls import box, press, swipe_up

pytestmark = pytest.mark.also_in_ci("phone")

LONG = "load_the_daily_orders_of_every_shop_in_the_northern_region_and_reconcile_them_all"
WORKFLOWS = f"""
    LONG = {LONG!r}

    @workflow(name=LONG, on=Asset(LONG + "_in"))
    def long():
        empty(LONG, outlets=[Asset(LONG)]) >> shell("exit 1", name="fail")

    @workflow(name=LONG + "_keyed", on=Asset(LONG + "_days", period="day").key_by("data.shop"))
    def keyed():
        empty()

    @workflow
    def release():
        approval("May the prices for the spring go out to all of the shops?", name="sign_off")

    def step(number):
        body = lambda: empty(outlets=[Asset(f"table_{{number + 1}}")])
        return workflow(body, name=f"step_{{number}}", on=Asset(f"table_{{number}}"))

    globals().update({{f"step_{{number}}": step(number) for number in range(12)}})
"""
# How much is too wide: of the page, and of any table's first two columns or on a desktop all.
EXCESS = """(isPhone) => Math.max(
    document.documentElement.scrollWidth - screen.width,
    ...[...document.querySelectorAll("tbody tr")].map((row) => {
        const cells = [...row.cells].slice(0, isPhone ? 2 : undefined);
        return cells.at(-1).getBoundingClientRect().right - screen.width;
    }),
)"""


def test_a_long_name_pushes_nothing_off_the_screen(served, visit):
    run = served.site.client.start(LONG, key=LONG, partition=LONG, wait=True).id
    served.site.client.pause(f"{LONG}_keyed")
    served.site.client.emit(f"{LONG}_days", {"shop": LONG}, id=LONG, partition="2021-03-01")
    page = visit("/")
    paths = [
        *(f"/runs?key={LONG}", f"/assets/periods?asset={LONG}_days&start=2021-03-01"),
        *(f"/workflows/{LONG}_keyed{it}" for it in ("/stream", "/pending")),
        *("/", "/runs", "/audit", "/runners", "/assets", f"/assets?at=asset:{LONG}"),
        *(f"/workflows/{LONG}{it}" for it in ("", "/grid", "/source", "/start", "/backfill")),
        *(f"/runs/{run}{it}" for it in (f"?task={LONG}", "/timeline", "/logs", "/details")),
    ]
    excess = {}
    for path in paths:
        assert page.goto(path).ok, path
        excess[path] = page.evaluate(EXCESS, served.screen == "phone")
    assert {path: pixels for path, pixels in excess.items() if pixels > 0} == {}


def test_a_question_and_a_chosen_task_are_in_view(served, visit):
    page = visit(f"/runs/{served.site.client.start('release')}")
    question = page.locator(".notices").get_by_text("May the prices")
    expect(question).to_be_in_viewport(ratio=1)
    assert question.bounding_box()["height"] < 70
    for name in ("Approve", "Reject"):
        expect(page.get_by_role("button", name=name)).to_be_in_viewport(ratio=1)

    if served.screen == "phone":
        page.set_viewport_size({"width": 390, "height": 600})
        assert page.evaluate("document.elementFromPoint(200, 550).closest('.canvas') !== null")
        swipe_up(page, 200, 550)
        expect(page.get_by_role("banner")).not_to_be_in_viewport(ratio=1)
    box(page, "sign_off").click()
    expect(page.get_by_role("heading", name="sign_off")).to_be_in_viewport(ratio=1)


def test_the_timeline_and_the_calendar_open_on_what_matters(served, visit):
    page = visit(f"/runs/{served.site.client.start(LONG, wait=True).id}/timeline")
    expect(page.get_by_role("columnheader", name="Took")).to_be_in_viewport(ratio=0.99)
    page.goto(f"/assets/periods?asset={LONG}_days&until=2021-03")
    expect(page.get_by_role("heading", name="March 2021")).to_be_in_viewport()


def test_the_lineage_of_thirteen_assets_can_be_read(served, visit):
    page = visit("/assets")
    name = box(page, "asset:table_0").locator(".name")
    expect(name).to_be_visible()
    assert name.bounding_box()["height"] >= 11


def test_errors_are_pages_that_name_fields_and_no_flags(served, visit):
    visit.expects_refusals = True
    page = visit("/")
    assert page.goto("/nothing/here").status == 404
    expect(page.locator("main")).to_contain_text("no page at this address")
    assert page.request.get("/api/nothing").json() == {"detail": "Not Found"}

    page.goto("/workflows/release/backfill?start=2021-01-02&end=2021-01-01")
    preview = page.get_by_role("region", name="Preview")
    expect(preview).to_contain_text("Swap “From” and “To”.")
    page.get_by_label("Only periods that its outlets lack").check()
    page.get_by_label("Also run times that have succeeded").check()
    press(page, "Preview")
    expect(preview).to_contain_text("Leave out “Also run times that have succeeded”.")
    expect(preview).to_be_in_viewport()
