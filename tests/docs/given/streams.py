from sample import dispatch, fulfil, reindex, sync_users

from headrace import Topic, testing


def records(topic, *values):
    return [testing.event(Topic(topic), value) for value in values]


def test_only_a_placed_order_runs():
    values = ({"id": it, "customer": "alice", "status": it} for it in ("draft", "placed"))
    (run,) = testing.feed(fulfil, records("shop.orders", *values)).runs
    assert (run.state, run.key, run.params) == ("success", "alice", {"order": "placed"})


def test_a_batch_has_up_to_500_records():
    fed = testing.feed(sync_users, records("db.public.users", *[{}] * 501))
    assert [run.tasks["copy_users"].result for run in fed.runs] == [500, 1]


def test_an_order_is_dispatched_once_it_is_packed_and_paid():
    events = records("shop.packed", {"order": "A"}, {"order": "B"})
    events += records("shop.payments", {"order": "B", "amount": 2.5})
    (run,) = testing.feed(dispatch, events).runs
    assert (run.state, run.params) == ("success", {"order": "B", "amount": 2.5})


def test_a_burst_of_edits_is_indexed_once():
    (run,) = testing.feed(reindex, records("docs.edits", *[{"page": "home"}] * 3)).runs
    assert run.tasks["index"].result == 3
