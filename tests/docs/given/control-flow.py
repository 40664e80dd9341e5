from headrace import testing


def test_the_branch_skips_what_it_does_not_choose():
    tasks = testing.run(nightly).tasks
    states = [tasks[name].state for name in ("rebuild", "append", "done")]
    assert states == ["success", "skipped", "success"]


def test_the_condition_is_false():
    tasks = testing.run(check).tasks
    assert (tasks["rebuild"].state, tasks["append"].state) == ("skipped", "success")


def test_a_mapped_group_gives_what_it_returns():
    assert testing.run(forecast).tasks["estimate"].result == [1400, 1000]


def test_the_loop_ends():
    assert testing.run(read_pages).tasks["next_page"].result == 3
