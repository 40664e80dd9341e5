"""Filters, keys, parameters and joins by key."""

import json
from datetime import date

import pytest

from headrace import Asset, Cron, Topic, empty
from headrace_events.codec import encoding
from headrace_events.records import Delivery, Partition
from headrace_model.errors import BadValue
from tests.support.streams import Streaming

T, U = Topic("t"), Topic("u")
JOIN = T.key_by("data.k") & U.key_by("data.k")


def replay(flow, letter):
    value = flow.driver.blobs[letter.value_blob.digest] if letter.value_blob else letter.value
    partition = Partition(letter.source_topic, letter.source_partition)
    return flow.send(encoding.decode(Delivery(partition, 0, None, value, ())))


def test_a_filter_counts_what_it_passes_over():
    flow = Streaming(T.where("data.n > 1").where("data.n < 4"))
    runs = flow.read(*(flow.event(n, n=n) for n in range(6)))

    assert flow.keyed(runs) == ["None: 2", "None: 3"]
    assert [side.passed_over for side in flow.state().sides] == [4]


def test_rules_apply_to_an_assets_updates():
    flow = Streaming(Asset("a").where("partition != 'x'").key_by("id | upper"))
    assert flow.update("a", "e1", "x") == []
    assert [(run.key, run.partition) for run in flow.update("a", "e2", "y")] == [("E2", "y")]


@pytest.mark.parametrize("padding", [0, 100_000])
def test_an_event_that_fails_is_a_dead_letter_that_can_be_replayed_after_a_fix(padding):
    flow = Streaming(T.key_by("data.k"))
    runs = flow.read(
        flow.event(1, k="a"), flow.event(2, key="b", pad="x" * padding), flow.event(3, k=4)
    )

    assert flow.keyed(runs) == ["a: 1", "4: 3"]
    [letter] = flow.dead_letters
    assert letter.reason == (
        "The workflow 'flow' could not take the event '2' of topic t: "
        "key_by('data.k') failed: data has no field 'k'."
    )
    assert flow.state().sides[0].failed == 1
    flow.deploy(T.key_by("data.k | default(data.key)"))
    assert flow.keyed(replay(flow, letter)) == ["b: 2"]


def test_a_replay_for_a_trigger_that_is_gone_is_not_lost_in_silence():
    flow = Streaming(T.key_by("data.k"))
    flow.record(1, {})
    flow.deploy(U)
    with pytest.raises(BadValue, match="has no trigger topic t"):
        replay(flow, flow.dead_letters[0])


def test_an_event_that_fails_on_one_side_is_taken_by_none():
    flow = Streaming(T.key_by("data.a") | T.key_by("data.b"))
    assert flow.record(1, a="x") == []
    flow.deploy(T.key_by("data.a") | T.key_by("data.b | default('y')"))
    assert flow.keyed(replay(flow, flow.dead_letters[0])) == ["x: 1", "y: 1"]


def test_sides_of_or_that_agree_start_one_run_and_keep_the_order_of_events():
    flow = Streaming(T.where("data.a").key_by("'k'") | T.where("data.b").key_by("'k'"))
    runs = flow.read(flow.event(1, a=0, b=1), flow.event(2, a=1, b=1), flow.event(3, a=1, b=0))
    assert flow.keyed(runs) == ["k: 1", "k: 2", "k: 3"]


def test_parameters_are_checked_against_their_types():
    def body(day: date, count: int = 1):
        empty()

    flow = Streaming(T.params(day="data.at | ds", count="data.n"), body=body)
    runs = flow.read(
        flow.event(1, at="2026-03-01T10:00", n=2), flow.event(2, at="2026-03-01", n="2")
    )

    assert [json.loads(run.params) for run in runs] == [{"day": "2026-03-01", "count": 2}]
    assert flow.dead_letters[0].reason.endswith(
        "params(count='data.n') failed: the parameter must be a whole number, not '2'. "
        "To convert it, add `| int`."
    )


def test_and_joins_equal_keys_and_leaves_nothing_behind():
    flow = Streaming(JOIN)
    assert flow.read(flow.event(1, k=42), flow.event(2, k=7), flow.event(3, k=42)) == []
    flow.driver.restore()
    side = flow.state().sides[0]
    assert (side.unmatched, side.unmatched_keys, flow.state().pending) == (3, 2, 3)

    assert flow.keyed(flow.record(4, k="42", topic="u")) == ["42: 1 3 4"]
    assert flow.keyed(flow.record(5, k=7.0, topic="u")) == ["7: 2 5"]
    assert flow.left_behind() == []


def test_two_filters_of_one_topic_can_be_joined():
    placed, paid = (T.where(f"data.is == '{it}'").key_by("data.k") for it in ("placed", "paid"))
    flow = Streaming(placed & paid)
    kinds = [("a", "placed"), ("b", "paid"), ("a", "paid"), ("a", "paid")]
    runs = flow.read(*(flow.event(n, {"k": k, "is": it}) for n, (k, it) in enumerate(kinds)))
    assert flow.keyed(runs) == ["a: 0 2"]


def test_a_keyed_join_matches_partitions_and_an_event_without_one_matches_any():
    flow = Streaming(JOIN)
    flow.record(1, k="a", partition="p")
    assert flow.record(2, k="a", topic="u", partition="q") == []
    assert flow.record(3, k="ab", topic="u") == []

    runs = flow.record(4, k="a", topic="u") + flow.record(5, k="ab", partition="r")
    assert flow.keyed(runs) == ["a: 1 4", "ab: 5 3"]
    assert [run.partition for run in runs] == ["p", "r"]


def test_a_keyed_join_may_have_an_alternative_without_keys():
    flow = Streaming(JOIN | Cron("0 * * * *"))
    flow.record(1, k="a")
    assert flow.keyed(flow.advance(3600)) == ["None: tick"]
    assert flow.keyed(flow.record(2, k="a", topic="u")) == ["a: 1 2"]


def test_a_join_without_keys_does_not_depend_on_how_many_events_are_read_at_once():
    flow = Streaming(T & U)
    flow.record("u1", topic="u")
    assert flow.keyed(flow.read(*map(flow.event, range(5)))) == ["None: 0 u1"]
    assert flow.state().pending == 4
    assert flow.keyed(flow.record("u2", topic="u")) == ["None: 1 2 3 4 u2"]


def test_a_deploy_that_completes_a_keyed_join_starts_its_runs():
    flow = Streaming(JOIN & Topic("v").key_by("data.k"))
    for topic in "tu":
        flow.read(*(flow.event(f"{topic}{n}", k=n, topic=topic) for n in range(450)))

    runs = flow.deploy(JOIN)
    assert sorted(flow.keyed(runs)) == sorted(f"{n}: t{n} u{n}" for n in range(450))
    assert flow.left_behind() == []


def test_events_that_wait_for_a_partner_go_through_a_changed_rule():
    flow = Streaming(T & U)
    flow.read(flow.event(1, k="a"), flow.event(2, k="b"), flow.event(3, k="c"))

    assert flow.deploy(T.where("data.k != 'c'").key_by("data.k") & U.key_by("data.k")) == []
    assert flow.keyed(flow.record(4, k="b", topic="u")) == ["b: 2 4"]
    side = flow.state().sides[0]
    assert (side.passed_over, side.unmatched) == (1, 1)


def test_records_with_the_same_id_that_are_read_together_are_two_runs():
    flow = Streaming(T)
    assert len({run.run_id for run in flow.read(flow.event(1), flow.event(1))}) == 2


def test_a_batch_and_another_side_over_one_topic_keep_the_order_of_its_events():
    flow = Streaming(T.where("data.n < 9").batch(2, wait="1h") | T.where("data.n == 9"))
    runs = flow.read(*(flow.event(n, n=n) for n in (9, 1, 2)))
    assert flow.keyed(runs) == ["None: 9", "None: 1 2"]


def test_one_of_two_topics_records_with_the_same_id_can_be_discarded():
    flow = Streaming(Topic("a").key_by("data.k") & Topic("b").key_by("data.k"))
    flow.record("0:0", k="x", topic="a")
    flow.record("0:0", k="y", topic="b")
    with pytest.raises(BadValue, match="a/0:0 or b/0:0"):
        flow.discard("0:0")
    assert flow.keyed(flow.discard("b/0:0")) == ["-: 0:0"]
    assert [event.key for event in flow.state().events] == ["x"]


@pytest.mark.parametrize(("name", "value", "filter"), [("a", 7, "string"), ("b", "5.5", "float")])
def test_a_parameter_of_the_wrong_type_names_the_filter_that_converts_it(name, value, filter):
    def body(a: str = "", b: float = 0):
        empty()

    flow = Streaming(T.params(**{name: "data.v"}), body=body)
    flow.record(1, v=value)
    assert flow.dead_letters[0].reason.endswith(f"To convert it, add `| {filter}`.")
