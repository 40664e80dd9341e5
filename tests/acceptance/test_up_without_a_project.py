"""One server that has no project of its own, and that others deploy to."""

from tests.support.site import ready


def test_up_with_no_path_runs_what_is_deployed_through_its_console(site):
    up = ready(site.popen("up", "--port", 0))
    site.define("@workflow\ndef flow(): shell('echo done')")
    assert site.json("workflows") == []
    site.cli("deploy", site.project, "--url", up.link)
    assert site.client.start("flow", wait=True).tasks["shell"].result == "done"
    assert "need a PATH" in site.cli("up", "--project", "shop", status=2).stderr
