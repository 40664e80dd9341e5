from headrace.history.documents import Backlog
from headrace_server.monitoring.metrics import backlog_metrics
from tests.support.history import at
from tests.support.probes import Probed, eventually


def test_only_the_largest_backlogs_have_a_series_of_their_own():
    backlogs = [Backlog(f"w{n}", 100 - n, at(100 - n), 0, False) for n in range(52)]
    runs, ages = (
        {each.labels["workflow"]: each.value for each in metric.samples}
        for metric in backlog_metrics(backlogs, at(100))
    )
    assert (len(runs), runs["w0"], runs["(others)"], ages["(others)"]) == (51, 100, 99, 51)


def test_a_schedule_that_falls_behind_shows_everywhere_until_it_is_paused(site):
    site.define("""
        @workflow(on=Cron("* * * * * ?"), max_concurrent_runs=1, overlap="queue")
        def flow():
            sleep("1h")
    """)
    up = Probed(site, "up", site.project)
    eventually(lambda: up.samples("backlog_runs").get(("flow",), 0) >= 2)
    assert up.samples("backlog_age_seconds")["flow",] > 0
    (problem,) = site.client.status().problems
    assert problem.startswith("flow is falling behind its schedule")
    assert "is falling behind its schedule" in site.client.why("flow")
    home = up.get("/")[1]
    assert "queued, the oldest" in home
    assert "It is falling behind its schedule." in home
    site.client.pause("flow")
    assert not site.client.status().problems
    assert "falling behind" not in site.client.why("flow")
    home = up.get("/")[1]
    assert "runs queued." in home
    assert "falling behind" not in home
