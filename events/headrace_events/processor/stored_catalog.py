"""What is deployed, kept in the state of a core that reads the deployments topic."""

from headrace_events.installation import catalog
from headrace_events.installation.catalog import Deployed, Project
from headrace_events.messages.storage import Deployment
from headrace_events.processor.step import Step, Table

DEPLOYED = Table("workflow", Deployed)
PROJECTS = Table("project", Project)


class StoredCatalog:
    def __init__(self, step: Step) -> None:
        self.deployed = dict(step.scan(DEPLOYED))  # replaced by each deployment, never altered

    def apply(self, step: Step, deployment: Deployment) -> dict[str, Deployed | None]:
        """What it adds, alters or (None) removes. `deployed` is updated with the step."""
        definitions = catalog.decode_definitions(step.unpack(deployment.definitions))
        project = step.get(PROJECTS, deployment.project)
        if catalog.refusal(deployment, definitions, project, self.deployed):
            return {}
        step.put(PROJECTS, deployment.project, Project(deployment.source))
        changes = catalog.changes(deployment, definitions, self.deployed)
        for name, after in changes.items():
            if after:
                step.put(DEPLOYED, name, after)
            else:
                step.delete(DEPLOYED, name)
        step.then(lambda: self._update(changes))
        return changes

    def _update(self, changes: dict[str, Deployed | None]) -> None:
        self.deployed = {name: each for name, each in (self.deployed | changes).items() if each}
