"""Which runs a rerun of a range of dates takes."""

from headrace import Asset, Topic, sleep, workflow
from tests.support.in_process import client_of, report

DAY = "2026-03-01"


@workflow(on=Topic("orders", start="earliest").key_by("data.customer"))
def orders():
    sleep("1ms", name="ship")


@workflow(on=Asset("rates", period="day"))
def convert():
    sleep("1ms", name="load")


def ended(statuses, count):
    successes = (each.run_id for each in statuses if each.state == "success")
    return [next(successes) for _ in range(count)]


def test_runs_of_one_time_for_other_parameters_keys_or_partitions_are_all_taken(
    tmp_path, monkeypatch
):
    with client_of([report], tmp_path, monkeypatch) as client:

        def start(params=None, **labels):
            return client.start("report", params, at=DAY, wait=True, **labels).id

        start({"region": "us"})
        taken = [start(), start(key="acme"), start(partition="eu"), start({"region": "us"})]
        assert client.runs_between("report", DAY, DAY) == taken


def test_records_that_were_read_at_one_time_are_all_taken_in_order(tmp_path, monkeypatch):
    with client_of([orders], tmp_path, monkeypatch) as client:
        statuses = client.watch("orders")
        client.pause("orders")
        for _ in range(20):
            client.produce("orders", {"customer": "alice"})
        client.resume("orders")
        runs = ended(statuses, 20)
        assert len({run.logical_time for run in client.runs("orders")}) < 20
        assert client.runs_between("orders", "2000-01-01", "2999-01-01") == runs


def test_a_correction_of_a_period_takes_the_place_of_its_earlier_run(tmp_path, monkeypatch):
    with client_of([convert], tmp_path, monkeypatch) as client:
        statuses = client.watch("convert")
        for _ in range(2):
            client.emit("rates", partition=DAY)
            latest = ended(statuses, 1)
        assert client.runs_between("convert", DAY, DAY) == latest


def test_runs_for_other_assets_are_taken_after_a_deploy_has_dropped_one(tmp_path, monkeypatch):
    def load():
        sleep("1ms", name="load")

    rates, fees = Asset("rates", period="day"), Asset("fees", period="day")
    with client_of([workflow(load, on=rates | fees)], tmp_path, monkeypatch) as client:
        statuses, runs = client.watch("load"), []
        for asset in ("fees", "rates"):
            client.emit(asset, partition=DAY)
            runs += ended(statuses, 1)
    with client_of([workflow(load, on=rates)], tmp_path, monkeypatch) as client:
        assert client.runs_between("load", DAY, DAY) == runs
        by_hand = client.start("load", partition=DAY, wait=True)
        assert client.runs_between("load", DAY, DAY) == [runs[0], by_hand.id]
