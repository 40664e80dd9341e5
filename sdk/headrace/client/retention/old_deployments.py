"""Which deployments and releases are still needed. No I/O.

Readers apply the deployments one after another, so those that stay must lead them to the same
catalog as all of them did.
"""

from collections.abc import Sequence, Set
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

from headrace_events.installation import catalog
from headrace_events.installation.catalog import Definition, Deployed, Project
from headrace_events.messages.runs import Release
from headrace_events.messages.storage import Deployment


class Stored(NamedTuple):
    offset: int
    deployment: Deployment
    definitions: Sequence[Definition]


class Needed(NamedTuple):
    offsets: set[int]
    releases: list[Release]


class _Outcome(NamedTuple):
    deployed: dict[str, Deployed]
    projects: dict[str, Project]
    accepted: list[Stored]


def needed(stored: Sequence[Stored], versions_of_runs: Set[str], before: datetime) -> Needed:
    whole = _applied(stored)
    # A run may have been requested on one of these a moment ago.
    in_force: list[Stored] = []
    for_sources: set[int] = set()
    for_names: set[int] = set()
    began = {it.time for each in whole.deployed.values() for it in each.since.values()}
    for project in whole.projects:
        own = [each for each in whole.accepted if each.deployment.project == project]
        in_force += [it for it, after in pairwise(own) if after.deployment.time >= before]
        in_force.append(own[-1])
        for earlier, each in pairwise([own[0], *own]):
            if each.deployment.time in began:  # the earlier one shows that a source was new
                for_sources |= {earlier.offset, each.offset}
            if earlier is each or _names(earlier) != _names(each):
                for_names.add(each.offset)
    of_runs = {
        it.release.version: (each.offset, it.release)
        for each in whole.accepted
        for it in each.definitions
        if it.release.version in versions_of_runs
    }
    least = for_sources | {offset for offset, _ in of_runs.values()}
    least |= {each.offset for each in in_force}
    least |= {each.offset for each in stored if each.deployment.time >= before}

    def is_enough(offsets: set[int]) -> bool:
        accepted = [each for each in whole.accepted if each.offset in offsets]
        part = _applied([each for each in stored if each.offset in offsets])
        return part == whole._replace(accepted=accepted)

    # The second is for a name that has passed from one project to another.
    choices = (least, least | for_names)
    releases = [it.release for each in in_force for it in each.definitions]
    return Needed(
        next(filter(is_enough, choices), {each.offset for each in stored}),
        releases + [release for _, release in of_runs.values()],
    )


def _names(stored: Stored) -> set[str]:
    return {each.name for each in stored.definitions}


def _applied(stored: Sequence[Stored]) -> _Outcome:
    deployed: dict[str, Deployed] = {}
    projects: dict[str, Project] = {}
    accepted = []
    for each in stored:
        _, deployment, definitions = each
        if not catalog.refusal(deployment, definitions, projects.get(deployment.project), deployed):
            changes = catalog.changes(deployment, definitions, deployed)
            deployed = {name: it for name, it in (deployed | changes).items() if it}
            projects[deployment.project] = Project(deployment.source)
            accepted.append(each)
    return _Outcome(deployed, projects, accepted)
