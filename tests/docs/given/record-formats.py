from sample import sync_users

from headrace import Topic, testing


def test_a_delete_runs_and_its_tombstone_does_not():
    users, key = Topic("db.public.users"), {"id": 7}
    delete = testing.event(users, {"op": "d", "after": None}, key=key)
    fed = testing.feed(sync_users, [delete, testing.event(users, key=key)])
    assert [(run.key, run.state) for run in fed.runs] == [("7", "success")]
