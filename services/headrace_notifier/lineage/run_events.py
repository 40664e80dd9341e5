"""From a stored event to the RunEvent of `openlineage-python`, with secrets masked."""

import json
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.metadata import version

import attr
from openlineage.client import event_v2
from openlineage.client.facet_v2 import (
    RunFacet,
    error_message_run,
    job_type_job,
    nominal_time_run,
    parent_run,
    processing_engine_run,
)

from headrace_events.config.masking import MASK, URL_LOGIN, Masker
from headrace_events.config.secret_store import SecretStore
from headrace_model.errors import UsageError
from headrace_notifier.core.lineage import datasets
from headrace_notifier.core.lineage.backlog import AttemptName, LineageEvent, RunName
from headrace_notifier.core.lineage.datasets import Dataset

_VERSION = version("headrace")
_PRODUCER = f"urn:headrace:{_VERSION}"
_IDS = uuid.uuid5(uuid.NAMESPACE_URL, "urn:headrace")


@attr.define
class HeadraceRunFacet(RunFacet):
    """Leads from an event back to the run in Headrace."""

    runId: str
    repairs: int
    version: str
    partition: str | None
    state: str | None
    task: str | None
    indexes: list[int] | None
    attempt: int | None


def run_uuid(run: RunName, attempt: AttemptName | None = None) -> str:
    """Receivers store these, so the way that they are made must stay as it is."""
    parts: list[object] = [run.namespace, run.workflow, run.run_id, run.repairs]
    parts += [attempt.task, attempt.indexes, attempt.number] if attempt else []
    return str(uuid.uuid5(_IDS, json.dumps(parts)))


def masked(text: str, masker: Masker) -> str:
    return URL_LOGIN.sub(f"{MASK}@", masker.mask(text))


def run_event(event: LineageEvent, secrets: SecretStore, masker: Masker) -> event_v2.RunEvent:
    job_type = job_type_job.JobTypeJobFacet(
        "BATCH", "HEADRACE", "TASK" if event.attempt else "DAG", producer=_PRODUCER
    )
    inputs, outputs = (_names(each, secrets, masker) for each in (event.inputs, event.outputs))
    return event_v2.RunEvent(
        eventType=event_v2.RunState(event.type),
        eventTime=event.time.isoformat(),
        producer=_PRODUCER,
        run=event_v2.Run(run_uuid(event.run, event.attempt), _run_facets(event, masker)),
        job=event_v2.Job(event.run.namespace, event.job, {"jobType": job_type}),
        inputs=[event_v2.InputDataset(*each) for each in dict.fromkeys(inputs)],
        outputs=[event_v2.OutputDataset(*each) for each in dict.fromkeys(outputs)],
    )


def _run_facets(event: LineageEvent, masker: Masker) -> dict[str, RunFacet]:
    attempt, end = event.attempt, event.nominal_end
    facets: dict[str, RunFacet] = {
        "nominalTime": nominal_time_run.NominalTimeRunFacet(
            event.nominal_start.isoformat(), end.isoformat() if end else None, producer=_PRODUCER
        ),
        "processing_engine": processing_engine_run.ProcessingEngineRunFacet(
            _VERSION, "Headrace", producer=_PRODUCER
        ),
        "headrace_run": HeadraceRunFacet(
            runId=event.run.run_id,
            repairs=event.run.repairs,
            version=event.version,
            partition=event.partition and masked(event.partition, masker),
            state=event.state,
            task=attempt.task if attempt else None,
            indexes=list(attempt.indexes) if attempt and attempt.indexes else None,
            attempt=attempt.number if attempt else None,
            producer=_PRODUCER,
        ),
    }
    if parent := event.run if attempt else event.parent:
        facets["parent"] = parent_run.ParentRunFacet(
            parent_run.Run(run_uuid(parent), None),
            parent_run.Job(parent.namespace, parent.workflow, None),
            producer=_PRODUCER,
        )
    if event.error:
        facets["errorMessage"] = error_message_run.ErrorMessageRunFacet(
            masked(event.error, masker), "python", producer=_PRODUCER
        )
    return facets


def _names(
    all: Iterable[Dataset], secrets: SecretStore, masker: Masker
) -> Iterator[tuple[str, str]]:
    for each in all:
        if each.connection:
            table = None
            with suppress(UsageError):  # the secret may be only on the runners
                table = datasets.in_database(secrets.get(each.connection), each.name)
            table = table or Dataset(each.namespace, datasets.unquoted(each.name))
            # Not masked, as a password such as "postgres" would show by what it hides.
            yield table.namespace, table.name
        else:
            scheme, separator, server = each.namespace.partition("://")
            yield scheme + separator + masker.mask(server), masker.mask(each.name)
