"""Publishes a loaded project, and learns whether the deployment was accepted."""

import asyncio
from collections.abc import Mapping, Sequence, Set
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from msgspec import Struct

from headrace.client.audit import action, new_id
from headrace.client.deploy import earlier_waits
from headrace.client.deploy.first_deploys import notice_of
from headrace.client.deploy.kept_workflows import kept_workflows, refuse_watched_files
from headrace.client.deploy.submissions import Source
from headrace.client.deploy.topic_starts import find_starts, require_user_topics
from headrace.databricks.asset_bundles.targets import require_same_targets
from headrace.history.fold import DEPLOY, FAILED_DEPLOY
from headrace.history.local_copy import History
from headrace.loaders.project import LoadedProject
from headrace_events import topics
from headrace_events.config.secret_store import SecretStore
from headrace_events.installation import catalog
from headrace_events.installation.catalog import Definition, Deployed, Project
from headrace_events.installation.installation import Installation
from headrace_events.messages.payloads import NULL, Blob, digest_of
from headrace_events.messages.runs import Release
from headrace_events.messages.storage import Deployment
from headrace_model.address import ROOT
from headrace_model.errors import UsageError, listed
from headrace_model.limits import KIB
from headrace_model.project_rules import relations_of
from headrace_model.spec import Workflow
from headrace_model.triggers import SQL_BASELINE_WITHIN, Table, Trigger

# Every run request carries its release, so all but small specs go by reference.
_INLINE_SPEC_BYTES = 8 * KIB
_NO_BUNDLE_YET = Blob("", "", 0, 0, 0)


class DeployResult(Struct):
    project: str
    added: list[str]
    changed: list[str]
    unchanged: list[str]
    removed: list[str]
    warnings: list[str]
    commit: str | None
    kept: list[str] = []  # as they were deployed, as their files are broken
    errors: list[str] = []  # of those files


class Draft:
    """A deployment as it would be, judged against what is deployed now."""

    def __init__(
        self,
        loaded: LoadedProject,
        source: Source,
        history: History | None,
        *,
        arm_triggers: bool = True,
        is_same_project: bool = False,
        kept: Sequence[Workflow] = (),
    ) -> None:
        """`is_same_project` says that what is deployed under this name came from this code."""
        loaded.require_valid()
        self._loaded, self._source = loaded, source
        self._kept = sorted(each.name for each in kept)
        self._deployment = Deployment(
            id=new_id(),
            time=datetime.now(UTC),
            project=(name := source.name),
            project_is_named=bool(source.project),
            source=source.location,
            definitions=NULL,
            asset_offsets=(),
            commit=source.commit,
        )
        self._deployed: Mapping[str, Deployed] = history.deployed() if history else {}
        self._owner: Project | None = history.project(name) if history else None
        self._specs = {each.name: msgspec.json.encode(each) for each in loaded.workflows}
        self._code = digest_of(loaded.bundle)
        self._definitions = [
            _define(each, self._release_of(each), arm_triggers) for each in loaded.workflows
        ]
        for each in kept:
            release = self._deployed[each.name].definition.release
            commit = history.commit_of(release.version) if history else None
            self._definitions.append(msgspec.structs.replace(_define(each, release), commit=commit))
        if why := catalog.refusal(self._deployment, self._definitions, self._owner, self._deployed):
            raise UsageError(why)
        own = [each.definition for each in self._deployed.values() if each.project == name]
        require_same_targets(name, own, self._definitions)
        if self._owner and self._definitions:  # an empty deploy was allowed explicitly
            deployed = {each.name for each in own}
            names = {each.name for each in self._definitions}
            _refuse_a_part(source, self._owner, deployed - names)
            if not (source.project or is_same_project):
                _refuse_another_project(source, deployed, names)

    @classmethod
    async def replacing(
        cls, loaded: LoadedProject, source: Source, history: History, is_same_project: bool = False
    ) -> "Draft":
        """With what must stay of the project as it is deployed now."""
        kept = []
        if loaded.broken:
            names = {each.name for each in loaded.workflows}
            missing = [
                await history.spec(each.definition.release.version)
                for name, each in history.deployed().items()
                if each.project == source.name and name not in names
            ]
            kept = kept_workflows(missing, loaded)
            refuse_watched_files(kept, loaded, Path(source.location))
        draft = cls(loaded, source, history, is_same_project=is_same_project, kept=kept)
        await draft._keep_earlier_waits(history)
        return draft

    def _release_of(self, workflow: Workflow) -> Release:
        version = digest_of(self._specs[workflow.name] + self._code.encode())[:16]
        before = self._deployed.get(workflow.name)
        if before and before.definition.release.version == version:
            return before.definition.release
        return Release(version, NULL, _NO_BUNDLE_YET)

    async def _keep_earlier_waits(self, history: History) -> None:
        for place, each in enumerate(self._definitions):
            if before := self._deployed.get(each.name):
                old, new = before.definition.trigger, each.trigger
                trigger = await earlier_waits.with_earlier_waits(history, each.name, old, new)
                self._definitions[place] = msgspec.structs.replace(each, trigger=trigger)
                if kept := earlier_waits.dropped_leaves(trigger, new):
                    self._loaded.warnings.append(earlier_waits.notice_of(each.name, kept))

    def result(self) -> DeployResult:
        project = self._deployment.project
        changes = catalog.changes(self._deployment, self._definitions, self._deployed)
        altered = sorted(name for name, after in changes.items() if after and name in self._specs)
        armed = {name for name, each in self._deployed.items() if each.definition.trigger.on}
        new = (each for each in self._definitions if each.name not in armed)
        notices = (notice_of(each.name, each.trigger, self._deployment.time) for each in new)
        return DeployResult(
            project,
            added=[name for name in altered if name not in self._deployed],
            changed=[name for name in altered if name in self._deployed],
            unchanged=sorted(self._specs.keys() - changes.keys()),
            removed=sorted(name for name, after in changes.items() if after is None),
            warnings=[*self._loaded.warnings, *filter(None, notices)],
            commit=self._deployment.commit,
            kept=self._kept,
            errors=self._loaded.errors_of_broken_files,
        )

    async def publish(self, installation: Installation, history: History) -> DeployResult:
        result = await self._publish(installation, history)
        if result.errors:
            await record_failure(installation, history, self._source, "\n".join(result.errors))
        return result

    async def _publish(self, installation: Installation, history: History) -> DeployResult:
        require_user_topics(self._definitions, installation.settings.namespace)
        result = self.result()
        is_same_source = self._owner == Project(self._deployment.source)
        loaded = (each for each in self._definitions if each.name in self._specs)
        commits = {history.commit_of(each.release.version) for each in loaded}
        is_same_source &= commits <= {self._deployment.commit}
        origin = " at ".join(filter(None, (self._deployment.source, self._deployment.commit)))
        record = action(DEPLOY, result.project, None, f"from {origin}")
        if is_same_source and not (result.added or result.changed or result.removed):
            await history.catch_up(topics.ACTIONS)
            if history.load_error(result.project) and not result.errors:
                await installation.publish(record)
            return result
        bundles = (each.definition.release.bundle for each in self._deployed.values())
        bundle = next((each for each in bundles if each.digest == self._code), None)
        bundle = bundle or await installation.blobs.put(self._loaded.bundle)
        definitions = await asyncio.gather(
            *(self._stored(each, bundle, installation) for each in self._definitions)
        )
        starts, warnings = await find_starts(installation, definitions, self._deployed)
        result.warnings += warnings
        definitions = [
            msgspec.structs.replace(each, topic_starts=starts.get(each.name, {}))
            for each in definitions
        ]
        packed = await installation.blobs.pack(msgspec.json.encode(definitions))
        await installation.refresh_layout()
        updates = installation.partitions(topics.ASSET_UPDATES)
        ends = await installation.bus.ends(updates)
        deployment = msgspec.structs.replace(
            self._deployment,
            time=datetime.now(UTC),
            definitions=packed,
            asset_offsets=tuple(ends[partition] for partition in updates),
        )
        await installation.publish(deployment)
        # Another deploy may have got in first.
        await history.catch_up(topics.DEPLOYMENTS)
        if why := history.refusal_of(deployment.id):
            raise UsageError(why)
        await installation.publish(msgspec.structs.replace(record, time=deployment.time))
        return result

    async def wait_until_armed(self) -> None:
        """Until each newly watched SQL table has its baseline, so that no change is missed."""
        if any(
            isinstance(source, Table) and source.query and str(source) not in since
            for each in self._definitions
            for since in [self._deployed[each.name].since if each.name in self._deployed else {}]
            for source in each.trigger.sources
        ):
            await asyncio.sleep(SQL_BASELINE_WITHIN.total_seconds())

    async def _stored(
        self, draft: Definition, bundle: Blob, installation: Installation
    ) -> Definition:
        if draft.release.bundle is not _NO_BUNDLE_YET:
            return draft
        spec = await installation.blobs.pack(self._specs[draft.name], _INLINE_SPEC_BYTES)
        return msgspec.structs.replace(draft, release=Release(draft.release.version, spec, bundle))


def _define(workflow: Workflow, release: Release, arm_triggers: bool = True) -> Definition:
    trigger = workflow.trigger
    if not arm_triggers:  # it starts no run, but runs still listen
        trigger = Trigger(
            awaits=trigger.listens_to, lookback=trigger.lookback, assets=trigger.assets
        )
    notify = {ROOT: workflow.notify} | {n.id: n.notify for n in workflow.root.all_nodes()}
    notify = {node: events for node, events in notify.items() if events}
    return Definition(
        workflow.name, release, trigger, relations_of(workflow), notify, workflow.tags
    )


# These two are not part of `catalog.refusal`, which must judge stored deployments as it always has.
def _refuse_another_project(source: Source, deployed: Set[str], new: Set[str]) -> None:
    """Repositories that CI checks out at one path have the same source and the same usual name."""
    if deployed and deployed.isdisjoint(new):
        raise UsageError(
            f"This deploy would remove every workflow of the project {source.name!r} "
            f"({listed(sorted(deployed))}), which is named only after its folder, and so may "
            'be another repository\'s. Give this one a name of its own, with project = "NAME" in '
            f"headrace.toml or --project NAME. To replace them, pass --project {source.name}."
        )


def _refuse_a_part(source: Source, owner: Project, removed: Set[str]) -> None:
    if removed and source.location.startswith((f"{owner.source}/", f"{owner.source}#")):
        raise UsageError(
            f"{source.location} is only a part of the project {source.name!r}, and deploying it "
            f"would remove {listed(sorted(removed))}. Deploy all of {owner.source}. To keep only "
            "this part, first deploy the whole without those workflows."
        )


async def record_failure(
    installation: Installation, history: History, source: Source, error: str
) -> None:
    """For the console to show, if this deploy would have replaced one."""
    await history.catch_up(topics.DEPLOYMENTS, topics.ACTIONS)
    # A console may know secrets that whoever loaded the project does not.
    error = SecretStore(installation.settings).mask_message(error)
    owner, failure = history.project(source.name), action(FAILED_DEPLOY, source.name, None, error)
    is_ours = owner and (source.project or owner.source == source.location)
    if is_ours and failure.detail != history.load_error(source.name):
        await installation.publish(failure)
