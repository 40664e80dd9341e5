"""An asset's periods as a calendar, on which a range is chosen for a backfill."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import islice, product
from typing import NamedTuple

from fastapi import APIRouter, Response

from headrace.client import partition_history
from headrace.client.verbs.assets import require_known_asset
from headrace.history.documents import PartitionDocument, PartitionState
from headrace.history.partition_states import PartitionStates
from headrace_console.pages.page_request import CurrentRequest, PageRoute
from headrace_console.pages.views.calendar_blocks import MARKS, blocks_of, cells_of, window_around
from headrace_console.pages.views.paging import Page, page_of
from headrace_events import topics
from headrace_model.errors import UsageError
from headrace_model.partitions import span_of
from headrace_model.periods import Calendar, Period

router = APIRouter(route_class=PageRoute)

_MOST_CHOSEN = 10_000
_YEARS = range(1900, 2200)


class Chosen(NamedTuple):
    first: Period
    last: Period
    counts: Counter[PartitionState]
    partitions: Page[PartitionDocument]


@router.get("/assets/periods")
async def periods(
    request: CurrentRequest,
    asset: str,
    until: str = "",
    start: str = "",
    end: str = "",
    segment: str | None = None,
    segments: int = 1,
    page: int = 1,
) -> Response:
    history, now = request.history, datetime.now(UTC)
    await history.catch_up(topics.ASSET_UPDATES)
    require_known_asset(history, asset)
    if (calendar := history.assets.calendar_of(asset)) is None:
        raise UsageError(
            f"The asset {asset!r} has no period, and so no calendar. "
            f"Declare one, as in Asset({asset!r}, period='day')."
        )
    states = await partition_history.states_of(request.installation, history, asset, calendar)
    shown = [segment] if segment else states.segments
    latest = max(now, states.last_start() or now)
    window = window_around(calendar, _span(until, calendar)[0] if until else latest)
    in_window = list(calendar.touching(window.start, window.end))
    cells = await asyncio.to_thread(list, cells_of(states, in_window, shown, now))
    chosen = None
    if start:
        chosen = await asyncio.to_thread(
            _chosen, states, calendar, shown, start, end or start, page
        )
    deployed = history.deployed(mentioning=asset).values()
    definitions = (each.definition for each in deployed)
    return request.render(
        "periods.html",
        asset=asset,
        calendar=calendar,
        marks=MARKS,
        window=window,
        has_later=window.end <= latest,
        blocks=list(blocks_of(cells)),
        totals=sum((cell.counts for cell in cells), Counter[PartitionState]()),
        segment=segment,
        segments=page_of(list(filter(None, states.segments)), segments, 30),
        chosen=chosen,
        anchor=None if end else start,
        producers=[each.name for each in definitions if asset in each.relations.updated_assets],
    )


def _span(text: str, calendar: Calendar) -> tuple[datetime, datetime]:
    span = span_of(text, calendar)
    if span[0].year not in _YEARS:
        raise UsageError(f"{text!r:.80} is too far from the present.")
    return span


def _chosen(
    states: PartitionStates,
    calendar: Calendar,
    segments: Sequence[str | None],
    one_end: str,
    other_end: str,
    number: int,
) -> Chosen:
    """The ends may be clicked in either order."""
    bounds = (*_span(one_end, calendar), *_span(other_end, calendar))
    periods = list(islice(calendar.touching(min(bounds), max(bounds)), _MOST_CHOSEN + 1))
    if len(periods) > _MOST_CHOSEN:
        raise UsageError(f"That is over {_MOST_CHOSEN:,} periods. Choose a shorter range.")
    counts = sum((states.count(each, segments) for each in periods), Counter[PartitionState]())
    page = Page[PartitionDocument](number, 15, counts.total())
    listed = islice(product(periods, segments), page.offset, page.last)
    page.items = [states.document(period.with_segment(segment)) for period, segment in listed]
    return Chosen(periods[0], periods[-1], counts, page)
