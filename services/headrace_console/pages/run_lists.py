"""Lists of runs: of everything, of one workflow, key or backfill, or of all that match a search."""

import shlex
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Annotated, Any, NamedTuple

from fastapi import APIRouter, Depends, Response
from msgspec.structs import replace

from headrace.client.run_selection import params_from_pairs
from headrace.history.runs import MatchingRuns, RunFilter
from headrace_console.pages.page_request import CurrentRequest, PageRequest, PageRoute
from headrace_console.pages.planned_work import DeployedCode, deployed_code
from headrace_console.pages.views.attention import NEEDS_APPROVAL
from headrace_console.pages.views.paging import page_of
from headrace_model.approvals import FOR_APPROVAL
from headrace_model.errors import NotFound, Unreachable, UsageError
from headrace_model.states import RunState

router = APIRouter(route_class=PageRoute)

_PAGE = 50


class BulkOffer(NamedTuple):
    """What a cancel or a repair of all of one workflow's matching runs would act on."""

    runs: MatchingRuns
    filters: dict[str, Any]  # as the API takes them
    code: DeployedCode | None


@dataclass
class RunList:
    state: str = ""
    q: str = ""
    key: str = ""
    partition: str = ""
    param: str = ""
    backfill: str = ""
    before: str = ""
    offers: int = 1

    async def context(
        self, request: PageRequest, workflows: list[str] | None = None
    ) -> dict[str, Any]:
        context = asdict(self) | {"states": list(RunState), "needs_approval": NEEDS_APPROVAL}
        try:
            wanted = self._filter(workflows)
        except (UsageError, ValueError):  # it may be half typed
            return context | {"is_param_invalid": True}
        if workflows:
            await request.catch_up_on_tasks(workflows[0], briefly=True)
        else:
            await request.catch_up_on_all_tasks()
        queries = request.history.runs
        runs = await queries.summaries(replace(wanted, before=self.before), _PAGE + 1)
        has_running = any(run.state is RunState.RUNNING for run in runs)
        asking = RunFilter(waiting_for=FOR_APPROVAL, states=[RunState.RUNNING])
        return context | {
            "runs": runs[:_PAGE],
            "has_older": len(runs) > _PAGE,
            "asking": set(queries.ids(asking)) if has_running else (),
            "offers": page_of(self._offers(request, wanted), self.offers, 5),
            "progress": queries.count_of_backfill(self.backfill),
            "waiting": await self._waiting(request),
        }

    def _filter(self, workflows: list[str] | None) -> RunFilter:
        is_asking = self.state == NEEDS_APPROVAL
        state = RunState.RUNNING if is_asking else self.state
        return RunFilter(
            workflows=workflows,
            states=[state] if state else None,
            waiting_for=FOR_APPROVAL if is_asking else None,
            text=self.q.strip(),
            key=self.key or None,
            partition=self.partition or None,
            params=params_from_pairs(shlex.split(self.param)),
            backfill=self.backfill,
        )

    def _offers(self, request: PageRequest, wanted: RunFilter) -> list[BulkOffer]:
        """None for a search that the API's filters cannot repeat exactly."""
        exact = {"key": self.key, "partition": self.partition, "backfill": self.backfill}
        given = exact | {"params": wanted.params, "states": wanted.states}
        filters = {name: value for name, value in given.items() if value}
        if not (filters and request.can_operate) or wanted.text or wanted.waiting_for:
            return []
        return [
            # So that a run which is requested after the page was shown is left alone.
            BulkOffer(
                each,
                filters | {"until": datetime.fromtimestamp(each.last_requested_at, UTC)},
                deployed_code(request, each.workflow) if each.failed else None,
            )
            for each in request.history.runs.active_or_failed(wanted)
        ]

    async def _waiting(self, request: PageRequest) -> list[str]:
        """The backfill's dependants whose runs are yet to be requested."""
        with suppress(NotFound, Unreachable):
            if self.backfill:
                return (await request.client.backfill_progress(self.backfill)).waiting
        return []


CurrentRunList = Annotated[RunList, Depends()]


@router.get("/runs")
async def runs(request: CurrentRequest, run_list: CurrentRunList) -> Response:
    return request.render("runs.html", **await run_list.context(request))
