"""Reports in a real browser. `visit` fails on any script's error, or request to another host."""

import pytest
from playwright.sync_api import expect

from headrace import Client, UsageError

WORKFLOWS = '''
    TEXT = """
    # Orders
    Loaded **1,204** rows. See [the runs](/runs).

    - one is late
    - `two` are new

    | shop | total |
    |---|--:|
    | north | 12 |

    <script>document.title = "ran"</script> <img src=x onerror="document.title = 'ran'">
    [click](javascript:alert(1)) ![remote](http://localhost:1/pixel.png)
    """
    CHART = """<svg xmlns="http://www.w3.org/2000/svg" width="240" height="80">
    <script>console.error("ran")</script><rect width="200" height="30" fill="teal"/>
    <rect y="40" width="120" height="30" fill="orange"/></svg>"""

    @task
    def summarise():
        context().report(TEXT, title="<b>Summary</b>")
        context().report([{"shop": "<i>north</i>", "total": n} for n in range(3)], title="Totals")
        context().report(CHART, title="Chart")
        raise Fail("The totals differ.")

    @workflow
    def daily():
        summarise()
'''


def test_reports_are_shown_and_nothing_in_them_runs(served, visit):
    run = served.site.client.start("daily", wait=True)
    page = visit(f"/runs/{run.id}")
    page.get_by_role("link", name="Reports").click()

    text = page.get_by_role("region", name="<b>Summary</b>")
    expect(text.locator("strong")).to_have_text("1,204")
    expect(text).to_contain_text('<script>document.title = "ran"</script>')
    expect(text).to_contain_text("[click](javascript:alert(1))")
    expect(text.locator("img, script, b")).to_have_count(0)
    expect(text.locator(".prose a")).to_have_text(["the runs", "remote"])
    expect(page.get_by_role("cell", name="<i>north</i>")).to_have_count(3)
    expect(page.get_by_role("img", name="Chart")).to_have_js_property("naturalWidth", 240)
    address = page.get_by_role("img", name="Chart").get_attribute("src")
    assert page.request.get(address).headers["content-disposition"].startswith("attachment")

    text.get_by_role("link", name="summarise").click()
    expect(page.get_by_label("Task", exact=True).get_by_role("img", name="Chart")).to_be_visible()
    assert page.title() != "ran"

    assert served.site.cli("report", run.id, "summarise", 3).stdout.startswith("<svg")
    with Client(url=served.url, token=served.token) as remote:
        listed = remote.show(run.id).tasks["summarise"].reports
        assert [each.title for each in listed] == ["<b>Summary</b>", "Totals", "Chart"]
        assert remote.report(run.id, "summarise", 3).content.startswith(b"<svg")
        with pytest.raises(UsageError, match="no report 4: it has made 3"):
            remote.report(run.id, "summarise", 4)
