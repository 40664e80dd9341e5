"""Lists of runs: of everything, of one workflow, or of one backfill."""

from dataclasses import asdict, dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Response

from headrace.history.runs import RunFilter
from headrace_console.pages.page_request import PageRoute, Visit, Visiting
from headrace_model.states import RunState

router = APIRouter(route_class=PageRoute)

_PAGE = 50


@dataclass
class RunList:
    state: str = ""
    q: str = ""
    backfill: str = ""
    before: str = ""

    async def of(self, visit: Visit, workflows: list[str] | None = None) -> dict[str, Any]:
        wanted = RunFilter(
            workflows=workflows,
            states=[self.state] if self.state else None,
            text=self.q.strip(),
            backfill=self.backfill,
            before=self.before,
        )
        runs = await visit.history.runs.summaries(wanted, _PAGE + 1)
        return asdict(self) | {
            "runs": runs[:_PAGE],
            "has_older": len(runs) > _PAGE,
            "states": list(RunState),
            "progress": visit.history.runs.count_of_backfill(self.backfill),
        }


Listing = Annotated[RunList, Depends()]


@router.get("/runs")
async def runs(visit: Visiting, listing: Listing) -> Response:
    return visit.page("runs.html", **await listing.of(visit))
