"""The larger example, and what needs several runs or a person, on live services."""

from tests.support.paths import CHECKOUT
from tests.support.site import states

CHURN = CHECKOUT / "examples" / "churn"


def test_the_churn_example(site):
    assert "add --with partner_export" in site.cli("run", CHURN, "churn", status=2).stderr
    assert site.json("validate", CHURN)["warnings"] == []

    run = site.json("run", CHURN, "churn", "--with", "partner_export", "--at", "2026-03-01")

    assert {name for name, state in states(run).items() if state != "success"} == {"reweigh"}
    assert len(run["tasks"]["model.train"]["items"]) > 2
    accuracy = run["tasks"]["model.validate"]["result"]
    assert (site.folder / "churn.log").read_text() == f"2026-03-01: accuracy {accuracy}\n"
    assert accuracy > 0.85


def test_waits_hold_no_slot_and_end_when_answered(any_site):
    site = any_site
    site.up(
        """
        @workflow
        def partner(): empty()

        @workflow
        def child(): approval("Ship it?")

        @workflow
        def flow():
            sensor(lambda: os.path.exists("marks"), every="20ms")()
            [wait_for_run("partner"), run_workflow("child")] >> task(mark)("done")
        """,
        *("--slots", 1),
    )
    run_id = site.client.start("flow", at="2026-03-01")
    child = site.reaches("waiting", task="approval").run_id
    assert site.client.start("partner", at="2026-03-01", wait=True).state == "success"
    assert "Ship it?" in site.cli("show", child).stdout
    site.cli("approve", child, "--comment", "Checked")
    assert set(states(site.client.wait(run_id)).values()) == {"success"}
    assert site.client.show(child).tasks["approval"].result["comment"] == "Checked"


def test_what_is_past_a_limit_fails_by_name_and_other_runs_carry_on(any_site):
    site = any_site
    site.up(
        """
        @workflow
        def big_value(): task(lambda: "x" * 2**24)()

        @workflow
        def big_map(): task(abs).map(task(lambda: list(range(100_001)))())

        @workflow
        def fine(): task(len)(task(lambda: "x" * 2_000_000)())
        """
    )
    value, items, fine = map(site.client.start, ("big_value", "big_map", "fine"))
    assert "past the limit of 16 MiB" in site.client.wait(value).reason
    assert "past the limit of 100,000 items a map" in site.client.wait(items).reason
    assert site.client.wait(fine).tasks["len"].result == 2_000_000
