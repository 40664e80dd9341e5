"""Finds the spec that a run began with, which a deploy may have replaced since."""

from datetime import datetime

from msgspec import Struct

from headrace_events.messages.payloads import Payload
from headrace_events.processor.step import Step, Table
from headrace_events.processor.stored_catalog import StoredCatalog
from headrace_model.bounded_cache import BoundedCache
from headrace_model.spec import decode_spec
from headrace_notifier.core.lineage.declared import Declared, Options

_MOST_REPLACED = 20  # of each workflow


class Replaced(Struct, frozen=True):
    at: datetime
    spec: Payload  # pruning keeps its blob for as long as it keeps a run of this version


_REPLACED = Table("lineage-replaced", Replaced)


class Versions:
    def __init__(self, catalog: StoredCatalog, options: Options) -> None:
        self._catalog = catalog
        self._options = options
        self._cache = BoundedCache[tuple[str, str], Declared](250_000)  # weighed in nodes

    def keep_current(self, step: Step, workflow: str, replaced_at: datetime) -> None:
        """Call it in the step of a deployment that alters the workflow."""
        if deployed := self._catalog.deployed.get(workflow):
            release = deployed.definition.release
            step.put(
                _REPLACED, f"{workflow}/{release.version}", Replaced(replaced_at, release.spec)
            )
            kept = sorted((row.at, key) for key, row in step.scan(_REPLACED, f"{workflow}/"))
            for _, key in kept[:-_MOST_REPLACED]:
                step.delete(_REPLACED, key)

    def declared(self, step: Step, workflow: str, version: str) -> Declared:
        """For a version that is not known, what the deployed one declares."""
        return self._cache.get_or_make(
            (workflow, version),
            lambda: self._read(step, workflow, version),
            weigh=lambda declared: len(declared.nodes) + 20,
        )

    def _read(self, step: Step, workflow: str, version: str) -> Declared:
        deployed = self._catalog.deployed.get(workflow)
        release = deployed.definition.release if deployed else None
        spec = release.spec if release else None
        if not release or release.version != version:
            replaced = step.get(_REPLACED, f"{workflow}/{version}")
            spec = replaced.spec if replaced else spec
        return Declared(decode_spec(step.unpack(spec)) if spec else None, self._options)
