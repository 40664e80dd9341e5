"""Runs as bars: how long each took. Positions are in percent."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from headrace.history.runs import RunTimes
from headrace_console.pages.views.formatting import duration
from headrace_model.states import RunState

_STEPS = (
    *(0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30),
    *(60 * minutes for minutes in (1, 2, 5, 10, 15, 30, 60, 120, 360, 720)),
    *(86400 * days for days in (1, 2, 7, 30, 365)),
)
_FEWEST_SLOTS = 24


class Tick(NamedTuple):
    at: float
    label: str


class Column(NamedTuple):
    run: RunTimes
    seconds: float | None
    left: float
    height: float


class Trend(NamedTuple):
    columns: list[Column]
    width: float
    ticks: list[Tick]
    median: Tick | None  # of the runs that succeeded


def ticks_up_to(seconds: float, most: int = 7) -> list[Tick]:
    step = next((each for each in _STEPS if seconds / each <= most), seconds)
    times = (step * number for number in range(int(seconds / step) + 1))
    return [Tick(round(100 * at / seconds, 2), duration(at) if at else "0") for at in times]


def trend_of(newest_first: Sequence[RunTimes], now: float) -> Trend:
    lengths = [(run, run.seconds(now)) for run in reversed(newest_first)]
    longest = max([0.001, *(seconds or 0 for _, seconds in lengths)])
    slot = 100 / max(_FEWEST_SLOTS, len(lengths))
    columns = [
        Column(run, seconds, round(at * slot, 2), max(1, round(100 * (seconds or 0) / longest, 2)))
        for at, (run, seconds) in enumerate(lengths)
    ]
    median = None
    if good := [seconds or 0 for run, seconds in lengths if run.state is RunState.SUCCESS]:
        usual = statistics.median(good)
        median = Tick(round(100 * usual / longest, 2), duration(usual))
    return Trend(columns, round(0.72 * slot, 2), ticks_up_to(longest, most=4), median)
