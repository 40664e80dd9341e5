from dataclasses import dataclass

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.services.console.browser import chromium
from tests.support.servers import skip_for_lack_of
from tests.support.site import Site

PATIENCE_MS = 30_000
SCREENS = {
    "desktop": {"viewport": {"width": 1280, "height": 720}},
    "phone": {"viewport": {"width": 390, "height": 844}, "is_mobile": True, "has_touch": True},
}
# Each test runs once in each. "kafka" is a `serve console` of its own, seen on a desktop.
PASSES = ("desktop", "phone", "kafka")


@dataclass
class Served:
    site: Site
    url: str
    token: str
    screen: str


def pytest_generate_tests(metafunc):
    """CI has time for the first pass, and for those that a test's `also_in_ci` names."""
    if "served" in metafunc.fixturenames:
        marker = metafunc.definition.get_closest_marker("also_in_ci")
        in_ci = (PASSES[0], *(marker.args if marker else ()))
        passes = [pytest.param(it, marks=() if it in in_ci else pytest.mark.long) for it in PASSES]
        metafunc.parametrize("served", passes, indirect=True, scope="module")


@pytest.fixture(scope="module")
def browser():
    """Not for the session: while Playwright runs, no other event loop can."""
    if not chromium.find():
        skip_for_lack_of("the browser tests need `chromium` on PATH")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield chromium.launch(playwright)


@pytest.fixture(scope="module")
def served(request, tmp_path_factory):
    """An `up` of the module's WORKFLOWS, as the project "shop"."""
    folder = tmp_path_factory.mktemp("browser")
    is_kafka = request.param == "kafka"
    bus = request.getfixturevalue("kafka").address if is_kafka else str(folder / ".bus")
    with Site(folder, bus, folder.name if is_kafka else "headrace") as site:
        if is_kafka:
            site.env["HEADRACE_PARTITIONS"] = "2"  # each costs a service two more clients
        console = site.up(request.module.WORKFLOWS, "--project", "shop", "--port", 0)
        if is_kafka:
            (console,) = site.serve("console", arguments=("--port", 0))
        yield Served(site, console.url, console.token, "desktop" if is_kafka else request.param)


@pytest.fixture
def visit(browser, served):
    """Opens a page with a token. Any error in it, or request to another host, fails the test."""
    context = browser.new_context(
        base_url=served.url, locale="en-GB", timezone_id="Asia/Tokyo", **SCREENS[served.screen]
    )
    faults = []

    def on_message(message):
        is_refusal = "status of 4" in message.text and "/static/" not in message.location["url"]
        if message.type in ("error", "warning") and not (is_refusal and open_page.expects_refusals):
            faults.append(message.text)

    def open_page(path, token=served.token):
        page = context.new_page()
        page.goto(f"{path}{'&' if '?' in path else '?'}token={token}")
        return page

    open_page.expects_refusals = False
    context.on("console", on_message)
    context.on("weberror", lambda error: faults.append(str(error.error)))
    context.on("request", lambda r: r.url.startswith(f"{served.url}/") or faults.append(r.url))
    yield open_page
    context.close()
    assert faults == []
