"""What a job is read against: the settings, its bundle's presets, and the other workflows."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from headrace.databricks.job.paths import Paths
from headrace.databricks.parsing.fields import Field
from headrace_events.config.databricks import DatabricksSettings
from headrace_model.params import Kind


@dataclass
class JobContext:
    settings: DatabricksSettings
    paths: Paths
    has_requirements: bool
    parameters: Mapping[str, Mapping[str, Kind]]  # of each workflow of the project
    jobs: Collection[str]  # those of the workflows that are jobs
    aliases: Mapping[str, str]  # the workflow that goes by each job id or display name
    pause_status: str
    max_concurrent_runs: int
    name_prefix: str
    tags: dict[str, str]

    def workflow_of_job(self, job_id: Field) -> str:
        """Empty after an error."""
        id = job_id.id()
        if name := self.settings.jobs.get(id) or (id in self.parameters and id):
            return name
        if id.isdecimal() and id not in self.aliases:
            job_id.error(_unmapped("job", id, "jobs", "the workflow to run in its place"))
            return ""
        return self.aliases.get(id, id)

    def workflow_of_pipeline(self, pipeline_id: Field) -> str:
        id = pipeline_id.id()
        if id and id not in self.settings.pipelines:
            what = "a workflow that does its work"
            pipeline_id.error(_unmapped("managed pipeline", id, "pipelines", what))
        return self.settings.pipelines.get(id, "")

    def connection(self, warehouse_id: Field) -> str:
        id = warehouse_id.id()
        if id and id not in self.settings.warehouses:
            what = "the secret that holds a database's URL"
            warehouse_id.error(_unmapped("warehouse", id, "warehouses", what))
        return self.settings.warehouses.get(id, "")


def _unmapped(thing: str, id: str, table: str, what: str) -> str:
    return (
        f"The {thing} {id!r} exists only in a workspace. Name {what}, in headrace.toml: "
        f'[databricks.{table}] "{id}" = "..."'
    )
