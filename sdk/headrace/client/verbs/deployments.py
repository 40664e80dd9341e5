"""Deploying a project. Its steps are in `deploy/`."""

import asyncio
import os
from collections.abc import Mapping

from headrace.bundles.selection import root_of
from headrace.client.bus.backend import BusBackend
from headrace.client.deploy import submissions
from headrace.client.deploy.draft import DeployResult, Draft, record_failure
from headrace.client.deploy.git import origin_of
from headrace.client.deploy.shipped_settings import not_deployed, with_settings
from headrace.client.deploy.submissions import Source, Submission, source_of
from headrace.client.verb_decorator import VerbGroup, composite, verb
from headrace.loaders.project import LoadedProject, load_project
from headrace_events import topics
from headrace_model.errors import Forbidden, HeadraceError, NoInstallation, UsageError


class DeploymentVerbs(VerbGroup):
    @composite
    async def deploy(
        self,
        path: str | os.PathLike[str],
        *,
        ref: str | None = None,
        subdir: str | None = None,
        project: str | None = None,
        dry_run: bool = False,
        allow_empty: bool = False,
        keep_going: bool = False,
        var: Mapping[str, str] | None = None,
    ) -> DeployResult:
        """Replace the project's workflows with those at a path or git URL, all or nothing.

        With `keep_going`, the files that load are deployed, and a broken file's workflows stay as
        they were. `var` sets variables of a Databricks bundle.
        """
        async with origin_of(os.fspath(path), ref, subdir) as origin:
            settings = self._settings.read(root := root_of(origin.path), var, project)
            if origin.commit and settings.bus.startswith(str(root)):
                raise UsageError("That repository keeps its bus inside itself. Pass --bus.")
            is_connected = self._bus.is_connected or self._http.is_connected
            self._settings.adopt(settings, is_connected=is_connected)
            loaded = await load_project(origin.path, settings, keep_going=keep_going)
            loaded = with_settings(loaded, settings)
            loaded.warnings.extend(not_deployed(root, settings))
        if not loaded.errors and not allow_empty:
            loaded.require_workflows()
        try:
            source = source_of(loaded.path, settings.project, origin)
            if self._uses_console:
                return await self.submit(submissions.submission_of(loaded, source, dry_run))
            return await _publish(self._bus, loaded, source, dry_run)
        except HeadraceError:
            loaded.require_valid()  # whatever became of the report, its errors come first
            raise

    @verb("POST", "/deployments", role="admin", operation="deploy")
    async def submit(self, submission: Submission) -> DeployResult:
        """Replace a project's workflows with those that `headrace deploy --url` has loaded."""
        if self._bus.is_connected:  # or else it has no limit, and may create the installation
            limit = (await self._bus.connect()).history.only_project
            if limit not in (None, submission.source.name):
                raise Forbidden(
                    f"The token {self._bus.caller!r} can deploy only the project {limit!r}. "
                    f"Pass --project {limit} if this is it."
                )
        loaded = await asyncio.to_thread(submissions.checked_project, submission)
        return await _publish(self._bus, loaded, submission.source, submission.dry_run)


async def _publish(
    bus: BusBackend, loaded: LoadedProject, source: Source, dry_run: bool
) -> DeployResult:
    if loaded.errors and not dry_run:
        await record_failure(*await bus.connect(), source, "\n".join(loaded.errors))
    loaded.require_valid()
    try:
        installation, history = await bus.connect(create=not dry_run)
    except NoInstallation:
        return Draft(loaded, source, None).result()
    await history.catch_up(topics.DEPLOYMENTS)
    history = history.limited_to(None)  # no name may clash with any project's
    loaded.warnings.extend(installation.ignored_settings())
    draft = await Draft.replacing(loaded, source, history)
    if dry_run:
        return draft.result()
    result = await draft.publish(installation, history)
    await draft.wait_until_armed()
    return result
