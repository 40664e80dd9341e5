from headrace import testing


def test_five_start_in_a_second():
    run = testing.run(ship_all, params={"orders": list("abcdef")})
    assert (run.state, int(run.elapsed.total_seconds())) == ("success", 1)
