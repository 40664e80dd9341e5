import pytest

from headrace.history.runs import RunFilter
from headrace_model.errors import NotFound
from tests.support.history import action, deployment, run


async def test_a_deploy_replaces_its_projects_workflows_and_keeps_their_versions(history, publish):
    await publish(
        deployment("shop", 1, "c1", daily="v1", hourly="h1"),
        deployment("shop", 2, "c2", daily="v2"),
    )

    assert list(history.deployed()) == ["daily"]
    assert history.versions("daily") == [("v2", "c2", 2), ("v1", "c1", 1)]
    assert history.commit_of("h1") == "c1"
    with pytest.raises(NotFound, match="No workflow 'hourly'"):
        history.workflow("hourly")


async def test_a_refused_deploy_changes_nothing(history, publish):
    await publish(deployment("shop", 1, daily="v1"), deployment("hr", 2, daily="v2", pay="p1"))

    assert history.refusal_of("shop 1") is None
    assert "belongs to the project 'shop'" in history.refusal_of("hr 2")
    assert list(history.deployed()) == ["daily"]
    assert history.project("hr") is None


async def test_a_load_error_stays_until_the_next_good_deploy(history, publish):
    await publish(action("a1", "failed deploy", "shop", detail="SyntaxError"))
    assert history.load_errors() == [("shop", 1, "SyntaxError")]
    assert (history.load_error("shop"), history.load_error("hr")) == ("SyntaxError", None)
    assert history.limited_to("hr").load_errors() == []

    await publish(action("a2", "deploy", "shop"))
    assert history.load_errors() == []


async def test_a_project_sees_only_its_own(history, publish):
    await publish(
        *(deployment("shop", 1, daily="v1"), deployment("hr", 1, pay="p1")),
        *(run("r1", "running", 2), run("r2", "running", 2, "pay", "p1")),
        *(action("a1", "pause", "daily", "daily"), action("a2", "pause", "pay", "pay")),
    )

    hr = history.limited_to("hr")

    assert list(hr.deployed()) == ["pay"]
    assert not hr.may_see("daily")
    assert hr.versions("daily") == []
    assert hr.runs.find("r1") is None
    assert hr.runs.ids(RunFilter(states=["running"])) == ["r2"]
    assert hr.runs.count_since(0) == {"running": 1}
    assert [each.id for each in hr.actions.search("pause", 0, 9)] == ["a2"]
    assert hr.actions.count("") == 1


async def test_a_name_that_passes_to_another_project_leaves_its_past_behind(history, publish):
    await publish(
        *(deployment("shop", 1, daily="v1"), deployment("shop", 3)),
        deployment("hr", 4, daily="v2"),
        *(run("old", "success", 2), run("late", "queued", 5)),
        run("new", "queued", 5, version="v2"),
    )

    hr = history.limited_to("hr")

    assert hr.taken_over_at("daily") == 4
    assert [each.run_id for each in hr.runs.statuses(RunFilter())] == ["new"]
