"""What is deployed: the rule by which every reader of the deployments topic applies it.

There is no service to ask, so `deploy` works while all of them are down. The topic has one
partition, and its order settles races.
"""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

import msgspec
from msgspec import UNSET, Struct, UnsetType, field
from msgspec.structs import replace

from headrace_events.messages.runs import Release
from headrace_events.messages.storage import Deployment
from headrace_model import assets
from headrace_model.assets import Declaration
from headrace_model.errors import DefinitionError
from headrace_model.period_validation import join_problems
from headrace_model.project_rules import Relations, endless_cycle, with_declarations
from headrace_model.spec import Notify
from headrace_model.triggers import Trigger


class TopicStart(Struct, frozen=True):
    """Where a workflow starts to read a topic. A partition that is not listed starts at 0."""

    topic_id: str | None
    offsets: dict[int, int]


class Definition(Struct, frozen=True, omit_defaults=True):
    """One workflow of a deployment."""

    name: str
    release: Release
    trigger: Trigger
    relations: Relations = field(default=Relations(), name="ties")
    notify: dict[str, Notify] = {}  # by node id, with ROOT for the workflow itself
    tags: tuple[str, ...] = ()
    topic_starts: dict[str, TopicStart] = {}  # of its new sources. `changes` moves them to `Since`
    # Only for one that is kept from an earlier deployment, as its file is broken in this one.
    commit: str | UnsetType | None = UNSET


class Since(Struct, frozen=True, omit_defaults=True):
    """When a workflow began to listen to one source. Earlier events do not trigger it."""

    time: datetime
    asset_offsets: tuple[int, ...]
    topic_start: TopicStart | None = None  # unless the deploy could not reach the topic

    def admits(self, partition: int, offset: int, rewound_at: datetime | None) -> bool:
        """Whether the asset update that was read there came after this moment."""
        if partition >= len(self.asset_offsets):  # it was added later
            return True
        is_outdated = rewound_at is not None and self.time < rewound_at
        return is_outdated or offset >= self.asset_offsets[partition]


class Deployed(Struct, frozen=True, omit_defaults=True):
    definition: Definition
    project: str
    since: dict[str, Since]
    # What its own project declared. Its trigger has what holds, which another project may declare.
    declares: tuple[Declaration, ...] = ()


class Project(Struct, frozen=True):
    source: str


def decode_definitions(json: bytes) -> list[Definition]:
    return msgspec.json.decode(json, type=list[Definition])


def declarations(deployed: Iterable[Deployed]) -> dict[str, Declaration]:
    """By asset, what holds in the whole installation."""
    return assets.merge(
        (declared, f"the project {each.project!r}")
        for each in deployed
        for declared in each.declares
    )


def refusal(
    deployment: Deployment,
    definitions: Sequence[Definition],
    project: Project | None,
    deployed: Mapping[str, Deployed],
) -> str | None:
    """Why the deployment changes nothing, or None if it is accepted."""
    if project and project.source != deployment.source and not deployment.project_is_named:
        return (
            f"The project {deployment.project!r} was deployed from {project.source}, and this "
            f"deploy from {deployment.source} would replace its workflows. Pass "
            f"--project {deployment.project} if that is meant, or --project with another name."
        )
    others = {name: each for name, each in deployed.items() if each.project != deployment.project}
    for definition in definitions:
        if owner := others.get(definition.name):
            return (
                f"The workflow name {definition.name!r} belongs to the project {owner.project!r}. "
                "Rename this one with @workflow(name=...), or remove that one first."
            )
    try:
        new = (
            Deployed(each, deployment.project, {}, each.trigger.declarations)
            for each in definitions
        )
        declared = declarations((*others.values(), *new))
    except DefinitionError as conflict:
        return str(conflict)
    after = (*(each.definition for each in others.values()), *definitions)
    for each in after if declared else ():
        # Its own project has checked it, unless another declares one of its assets.
        trigger = with_declarations(each.trigger, each.relations, declared)
        if trigger != each.trigger and (
            problem := next(join_problems(trigger, deployment.time), "")
        ):
            return f"In the workflow {each.name!r}: {problem}"
    return endless_cycle({each.name: each.relations for each in after})


def changes(
    deployment: Deployment, definitions: Sequence[Definition], deployed: Mapping[str, Deployed]
) -> dict[str, Deployed | None]:
    """What an accepted deployment adds, alters or (None) removes.

    That includes other projects' workflows, if it changes the declaration of an asset they name.
    """
    after: dict[str, Deployed | None] = {
        name: None for name, each in deployed.items() if each.project == deployment.project
    }
    for definition in definitions:
        before = deployed[definition.name].since if definition.name in deployed else {}
        since = {
            source: before.get(source)
            or Since(deployment.time, deployment.asset_offsets, definition.topic_starts.get(source))
            for source in map(str, definition.trigger.sources)
        }
        kept = replace(definition, topic_starts={}, commit=UNSET)
        after[definition.name] = Deployed(
            kept, deployment.project, since, definition.trigger.declarations
        )
    remaining = {name: each for name, each in (dict(deployed) | after).items() if each}
    declared = declarations(remaining.values())
    for name, each in remaining.items():
        if declared or each.definition.trigger.assets:
            trigger = with_declarations(
                each.definition.trigger, each.definition.relations, declared
            )
            after[name] = replace(each, definition=replace(each.definition, trigger=trigger))
    return {name: each for name, each in after.items() if each != deployed.get(name)}
