import pytest

from tests.faults.chaos.fleet import STATEFUL, Fleet
from tests.faults.chaos.workload import WORKFLOWS, Audit, Feeder, require_no_process_left
from tests.support.kafka import consumer_of


@pytest.mark.long
@pytest.mark.timeout(600)
def test_a_rolling_restart_of_every_service_fails_no_task(kafka_site, kafka):
    site = kafka_site
    site.write("flows.py", WORKFLOWS.replace("retries=2", "retries=0"))
    site.cli("deploy", site.project)
    fleet = Fleet(site, {}, dict.fromkeys((*STATEFUL, "runner"), 2))
    feeder = Feeder(site.client, 3)
    feeder.start()
    site.ended("follow")
    for name in fleet.copies:
        fleet.roll(name)
    accepted = feeder.finish()

    audit = Audit()
    with consumer_of(
        kafka, *(f"{site.namespace}.{of}-status" for of in ("run", "task"))
    ) as statuses:
        while audit.outstanding(accepted):
            audit.take_from(statuses)
    audit.verify(accepted, site.marks(), is_excused=lambda error: False)
    assert {run["state"] for run in audit.runs.values()} == {"success"}
    fleet.shut_down()
    require_no_process_left(site)
