"""Queries about what is deployed: projects, workflows and their versions."""

from typing import NamedTuple

import msgspec

from headrace.history import fold
from headrace.history.sql import Rows
from headrace_events.installation.blobs import Blobs
from headrace_events.installation.catalog import Deployed, Project
from headrace_events.messages.runs import Release
from headrace_model.errors import NotFound, suggest
from headrace_model.spec import Workflow, decode_spec


class Version(NamedTuple):
    version: str
    commit: str | None
    deployed_at: float


class LoadError(NamedTuple):
    project: str
    time: float
    error: str


class Deployments:
    """With `only_project`, the caller sees no other project."""

    def __init__(self, rows: Rows, blobs: Blobs, only_project: str | None) -> None:
        self.only_project = only_project
        self._rows = rows
        self._blobs = blobs

    def deployed(self, *, mentioning: str = "") -> dict[str, Deployed]:
        """`mentioning` passes over, undecoded, the workflows in which that text is nowhere."""
        query = "SELECT deployed FROM workflows WHERE instr(deployed, ?) ORDER BY name"
        text = msgspec.json.encode(mentioning.encode(errors="replace").decode())[1:-1]
        every = fold.deployed_in(self._rows(query, text))
        return {
            name: each for name, each in every.items() if self.only_project in (None, each.project)
        }

    def find_workflow(self, name: str) -> Deployed | None:
        rows = self._rows("SELECT deployed FROM workflows WHERE name = ?", name)
        return fold.decode_deployed(rows[0][0]) if rows and self.may_see(name) else None

    def workflow(self, name: str) -> Deployed:
        if found := self.find_workflow(name):
            return found
        raise NotFound(f"No workflow {name!r} is deployed. {suggest(name, self.deployed())}")

    def may_see(self, workflow: str) -> bool:
        """A removed workflow belongs to the project that had its name last."""
        query = "SELECT 1 FROM owners WHERE workflow = ? AND project = ?"
        return self.only_project is None or bool(self._rows(query, workflow, self.only_project))

    def taken_over_at(self, workflow: str) -> float | None:
        """When this view's project took the name from another, if it did."""
        query = "SELECT taken_at FROM owners WHERE workflow = ? AND project = ?"
        return next((time for (time,) in self._rows(query, workflow, self.only_project)), None)

    def project(self, name: str) -> Project | None:
        return fold.project_in(self._rows("SELECT project FROM projects WHERE name = ?", name))

    def load_errors(self) -> list[LoadError]:
        """Of the projects whose last deploy failed."""
        rows = self._rows("SELECT project, time, error FROM load_errors")
        return [LoadError(*row) for row in rows]

    def load_error(self, project: str) -> str | None:
        return next((each.error for each in self.load_errors() if each.project == project), None)

    def refusal_of(self, deployment: str) -> str | None:
        rows = self._rows("SELECT refusal FROM deployments WHERE id = ?", deployment)
        return rows[0][0]  # type: ignore[no-any-return]

    def versions(self, workflow: str) -> list[Version]:
        """Newest first."""
        rows = self._rows(
            "SELECT version, git_commit, deployed_at FROM releases WHERE workflow = ? "
            "ORDER BY deployed_at DESC",
            workflow,
        )
        return [Version(*row) for row in rows]

    def release(self, version: str) -> Release:
        """Of any project: `main.` names the whole table."""
        ((row,),) = self._rows("SELECT release FROM main.releases WHERE version = ?", version)
        return msgspec.json.decode(row, type=Release)

    async def spec(self, version: str) -> Workflow:
        return decode_spec(await self._blobs.unpack(self.release(version).spec))

    def commit_of(self, version: str, *, of_any_project: bool = True) -> str | None:
        table = "main.releases" if of_any_project else "releases"
        rows = self._rows(f"SELECT git_commit FROM {table} WHERE version = ?", version)
        return rows[0][0] if rows else None
