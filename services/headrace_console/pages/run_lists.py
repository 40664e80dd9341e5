"""Lists of runs: of everything, of one workflow, or of one backfill."""

from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Response

from headrace.history.runs import RunFilter
from headrace_console.pages.page_request import CurrentRequest, PageRequest, PageRoute
from headrace_model.errors import NotFound, Unreachable
from headrace_model.states import RunState

router = APIRouter(route_class=PageRoute)

_PAGE = 50


@dataclass
class RunList:
    state: str = ""
    q: str = ""
    key: str = ""
    backfill: str = ""
    before: str = ""

    async def context(
        self, request: PageRequest, workflows: list[str] | None = None
    ) -> dict[str, Any]:
        wanted = RunFilter(
            workflows=workflows,
            states=[self.state] if self.state else None,
            text=self.q.strip(),
            key=self.key or None,
            backfill=self.backfill,
            before=self.before,
        )
        runs = await request.history.runs.summaries(wanted, _PAGE + 1)
        return asdict(self) | {
            "runs": runs[:_PAGE],
            "has_older": len(runs) > _PAGE,
            "states": list(RunState),
            "progress": request.history.runs.count_of_backfill(self.backfill),
            "waiting": await self._waiting(request),
        }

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
