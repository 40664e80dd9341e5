from sample import github, on_push

from headrace import testing


def test_only_a_push_is_built():
    requests = [
        testing.event(github, {"after": "abc"}, headers={"x-github-event": name})
        for name in ("ping", "push")
    ]
    (run,) = testing.feed(on_push, requests).runs
    assert (run.state, run.params) == ("success", {"commit": "abc"})
