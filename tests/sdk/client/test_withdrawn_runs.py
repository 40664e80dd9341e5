"""No action on many runs starts one again that an event has cancelled."""

from headrace import Asset, approval, sleep, workflow
from tests.support.in_process import client_of


@workflow(on=Asset("orders").key_by("data.id"), cancel_on=Asset("withdrawn").key_by("data.id"))
def fulfil():
    sleep("1ms", name="price") >> approval(name="paid")


def test_only_the_run_that_a_person_cancelled_is_taken(tmp_path, monkeypatch):
    with client_of([fulfil], tmp_path, monkeypatch) as client:
        statuses, runs = client.watch("fulfil", tasks=True), []
        for id in "ab":
            client.emit("orders", data={"id": id})
            runs.append(
                next(it for it in statuses if (it.task, it.state) == ("paid", "waiting")).run_id
            )
        withdrawn, stopped = runs
        client.emit("withdrawn", data={"id": "a"})
        client.cancel(stopped)
        ended = [client.wait(run) for run in runs]
        assert [run.state for run in ended] == ["cancelled", "cancelled"]

        version = ended[0].version
        assert client.succeeded_with("fulfil", "price", version) == [stopped]
        assert client.succeeded_with("fulfil", "paid", version, or_failed=True) == [stopped]
        assert client.runs_between("fulfil", "2000-01-01", "2999-01-01") == [stopped]
        assert client.repair_runs("fulfil", states=["cancelled"]).count == 1
        assert client.show(withdrawn).state == "cancelled"
        assert client.repair(withdrawn) == withdrawn
