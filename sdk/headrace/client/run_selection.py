"""The filters that `runs` and the bulk verbs share, and how they are sent to a console."""

from collections.abc import Collection, Mapping
from datetime import date
from typing import Annotated, Any

import msgspec
from msgspec import Struct

from headrace.client.http.routes import Sent, as_list
from headrace.history.documents import RunSummary
from headrace.history.local_copy import History
from headrace.history.runs import RunFilter, Runs
from headrace_model.errors import NotFound, UsageError, suggest
from headrace_model.event_rules import given_key
from headrace_model.states import RunState
from headrace_model.times import parse_span


def _as_texts(params: Mapping[str, Any] | None) -> dict[str, str]:
    """Each value as a person would type it."""
    values = msgspec.to_builtins(dict(params or {}))
    return {
        name: value if isinstance(value, str) else msgspec.json.encode(value).decode()
        for name, value in values.items()
    }


def params_from_pairs(pairs: list[str] | None) -> dict[str, str]:
    params: dict[str, str] = {}
    for pair in pairs or ():
        name, equals, value = pair.partition("=")
        if not equals or name in params:
            raise UsageError(f"`param` takes NAME=VALUE, once for each name, not {pair!r}.")
        params[name] = value
    return params


Moment = Annotated[date | str | None, Sent(str | None, default=None)]
States = Annotated[
    Collection[str],
    Sent(list[str] | None, as_list, lambda states: states or (), default=None, query="state"),
]
Versions = Annotated[
    Collection[str],
    Sent(list[str] | None, as_list, lambda given: given or (), default=None, query="version"),
]
TaskInQuery = Annotated[str, Sent(str, default="")]
ParamsInQuery = Annotated[
    Mapping[str, Any] | None,
    Sent(
        list[str] | None,
        encode=lambda params: [f"{name}={text}" for name, text in _as_texts(params).items()],
        decode=params_from_pairs,
        query="param",
    ),
]
KeyInQuery = Annotated[str | int | None, Sent(str | None, given_key, default=None)]
KeyInBody = Annotated[str | int | None, Sent(str | int | None, given_key, default=None)]
StatesInBody = Annotated[Collection[str], Sent(list[str], as_list, default=[])]
ParamsInBody = Annotated[Mapping[str, Any] | None, Sent(dict[str, Any], _as_texts, default={})]


class RunSelection(Struct, frozen=True, omit_defaults=True):
    workflow: str | None = None
    states: Collection[str] = ()
    tag: str | None = None
    since: date | str | None = None
    until: date | str | None = None
    logical_date: date | str | None = msgspec.field(default=None, name="date")
    backfill: str | None = None
    partition: str | None = None
    params: Mapping[str, Any] | None = None
    project: str | None = None
    key: str | int | None = None

    @property
    def state_list(self) -> list[RunState]:
        states = as_list(self.states)
        if unknown := [each for each in states if each not in list(RunState)]:
            raise UsageError(f"A run has no state {unknown[0]!r}. {suggest(unknown[0], RunState)}")
        return list(map(RunState, states))

    def given(self) -> dict[str, Any]:
        """The filters other than the workflow and the states, by the names that users know."""
        rest = msgspec.structs.replace(self, params=_as_texts(self.params) or None, states=())
        return {k: v for k, v in msgspec.to_builtins(rest).items() if k != "workflow"}

    def as_plain_list(self) -> list[Any]:
        """Its fields, as JSON can carry them."""
        times = {name: getattr(self, name) for name in ("since", "until", "logical_date")}
        plain = msgspec.structs.replace(
            self,
            states=self.state_list,
            params=_as_texts(self.params),
            key=given_key(self.key),
            **{name: str(time) for name, time in times.items() if time is not None},
        )
        return list(msgspec.structs.astuple(plain))

    async def summaries(self, history: History, limit: int, before: str | None) -> list[RunSummary]:
        last = history.runs.find(before) if before else None
        if before and last is None:
            raise UsageError(f"There is no run {before!r} to list from. Start from the first page.")
        runs, wanted = self.resolve(history)
        wanted = msgspec.structs.replace(wanted, before=last.run_id if last else None)
        return await runs.summaries(wanted, limit)

    def timezone(self, history: History) -> str:
        """In which its times are read. A workflow that has been removed has none of its own."""
        deployed = None if self.workflow is None else history.find_workflow(self.workflow)
        return deployed.definition.trigger.timezone if deployed else "UTC"

    def resolve(self, history: History) -> tuple[Runs, RunFilter]:
        """Where to look for the runs, and what to ask for."""
        states, timezone = self.state_list, self.timezone(history)
        names = None if self.workflow is None else {self.workflow}
        if self.workflow is not None:
            history.require_known_workflow(self.workflow)
        if self.tag is not None:
            deployed = history.deployed(mentioning=self.tag)
            tagged = {name for name, it in deployed.items() if self.tag in it.definition.tags}
            names = tagged if names is None else names & tagged
        wanted = RunFilter(
            workflows=names,
            states=states or None,
            requested=parse_span(self.since, self.until, timezone),
            logical=parse_span(self.logical_date, self.logical_date, timezone),
            backfill=self.backfill,
            partition=self.partition,
            key=given_key(self.key),
            params=_as_texts(self.params),
        )
        return (history if self.project is None else _view_of(history, self.project)).runs, wanted


def _view_of(history: History, project: str) -> History:
    """To a caller who is limited to one project, the others do not exist."""
    known = {each.project for each in history.deployed().values()}
    if history.only_project in (None, project):
        view = history.limited_to(project)
        if project in known or view.runs.ids(RunFilter(), 1):
            return view
    raise NotFound(f"There is no project {project!r}. {suggest(project, known)}")
