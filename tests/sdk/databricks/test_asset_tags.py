from headrace_model.triggers import Asset

TASK = {"task_key": "load", "condition_task": {"op": "EQUAL_TO", "left": "a", "right": "a"}}


def test_tags_name_the_assets_that_start_a_job_and_that_it_updates(folder):
    folder.job(TASK, tags={"headrace.on": "raw  rates", "headrace.outlets.load": "clean"})

    assert folder.workflow().trigger.sources == (Asset("raw"), Asset("rates"))
    assert [update.asset for update in folder.run().updates] == ["clean"]


def test_a_mistaken_tag_is_an_error(folder):
    folder.job(TASK, tags={"headrace.outlets.laod": "clean", "headrace.onn": "raw"})

    unknown_task, unknown_tag = folder.errors()

    assert "Did you mean 'load'?" in unknown_task
    assert "headrace.on and headrace.outlets.TASK_KEY" in unknown_tag
