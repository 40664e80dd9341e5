"""A pool's rate, with real runners and workers."""

import httpx

from tests.support.probes import eventually


def test_tasks_that_are_slow_to_load_do_not_start_in_a_bunch(site):
    site.up(
        """
        import time

        time.sleep(1.5)  # in each worker, for longer than the rate's span

        @workflow
        def flow():
            stamp = task(lambda n: time.time(), name="stamp", pool=Pool("api", rate="2/s"))
            task(lambda times: sorted(times), name="times")(stamp.map([*range(6)]))
        """
    )
    site.client.start("flow")
    (run,) = site.ended("flow")
    times = run.tasks["times"].result
    assert min(times[n + 2] - times[n] for n in range(4)) > 0.9


def test_why_and_the_console_show_the_rate(site):
    up = site.up(
        """
        @workflow
        def flow():
            api = Pool("api", rate="2/h")
            poll = sensor(lambda: False, name="poll", every="10ms", pool=api)()
            sleep("1s") >> empty("call", pool=api)
        """
    )
    run = site.client.start("flow")
    reason = "The pool api has reached its rate of 2/h. Its next task can start in "
    eventually(lambda: site.client.why(run).count(reason) == 2)
    assert "slots busy, 2 waiting to start" in site.cli("status").stdout

    def page(path):
        return httpx.get(
            up.url + path, headers={"authorization": f"Bearer {up.token}"}, timeout=60
        ).text

    assert "api, at a rate of 2/h" in page(f"/runs/{run}?task=call")
    assert "<td>2/h</td>" in page("/runners")
    assert "flow" in page("/")
