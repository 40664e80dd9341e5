"""A nightly model, with most of what a graph can do in one workflow.

headrace run examples/churn churn --with partner_export --at 2026-03-01
"""

import json
import math
import random
from pathlib import Path
from typing import Any

from headrace import (
    Cron,
    Fail,
    branch,
    context,
    group,
    run_workflow,
    shell,
    task,
    wait_for_run,
    workflow,
)

NIGHTLY = Cron("0 2 * * *")
CUSTOMERS = 300
PARTNER_FILE = Path("partner_churn.json")
Columns = list[list[float]]


def made_up(column: str) -> list[float]:
    chance = random.Random(column)
    return [round(chance.gauss(0, 1), 3) for _ in range(CUSTOMERS)]


@task
def export_churn() -> None:
    """Customers with many tickets and little use tend to leave."""
    signals = zip(made_up("tickets"), made_up("usage"), made_up("noise"), strict=True)
    left = [int(tickets - usage + noise / 3 > 0) for tickets, usage, noise in signals]
    PARTNER_FILE.write_text(json.dumps(left))


@workflow(on=NIGHTLY)
def partner_export() -> None:
    export_churn()


@task(retries=3, retry_delay="5s", backoff=2, timeout="5m")
def fetch(column: str) -> list[float]:
    return made_up(column)


@group
def ingest() -> list[Any]:
    return [fetch.options(name=column)(column) for column in ("usage", "tickets", "billing")]


@task
def labels() -> list[int]:
    return list(json.loads(PARTNER_FILE.read_text()))


@branch
def by_balance(left: list[int]) -> str:
    return "balanced" if 0.3 < sum(left) / len(left) < 0.7 else "reweigh"


@task
def reweigh(left: list[int]) -> float:
    return (len(left) - sum(left)) / sum(left)


@task(run_if="none_failed")
def leavers_weight(weight: float | None) -> float:
    """The result of the arm that was skipped arrives as None."""
    return weight or 1.0


def chances(weights: list[float], columns: Columns) -> list[float]:
    rows = zip(*columns, strict=True)
    sums = (sum(w * x for w, x in zip(weights, row, strict=True)) for row in rows)
    return [1 / (1 + math.exp(-each)) for each in sums]


@task
def train(columns: Columns, left: list[int], weight: float) -> dict[str, Any]:
    """Twenty steps of logistic regression, going on from where the last pass stopped."""
    weights = (context().previous or {"weights": [0.0] * len(columns)})["weights"]
    for _ in range(20):
        pairs = zip(chances(weights, columns), left, strict=True)
        errors = [(chance - y) * (weight if y else 1) for chance, y in pairs]
        slopes = [sum(map(float.__mul__, errors, column)) / len(left) for column in columns]
        weights = [w - slope for w, slope in zip(weights, slopes, strict=True)]
    return {"weights": weights, "slope": max(map(abs, slopes))}


@task
def score(weights: list[float], columns: Columns) -> list[int]:
    return [round(chance) for chance in chances(weights, columns)]


@task
def validate(predicted: list[int], left: list[int], least: float) -> float:
    accuracy = sum(map(int.__eq__, predicted, left)) / len(left)
    if accuracy < least:
        raise Fail(f"The accuracy is {accuracy:.0%}, below {least:.0%}.")
    return round(accuracy, 3)


@group
def model(columns: Any, left: Any, weight: Any, least: Any) -> Any:
    fitted = train.repeat(columns, left, weight, until=lambda fit: fit["slope"] < 0.02, max=20)
    return validate(score(fitted["weights"], columns), left, least)


@workflow(on=NIGHTLY, timeout="1h")
def churn(least_accuracy: float = 0.8) -> None:
    columns = ingest()
    left = labels()
    wait_for_run("partner_export", timeout="30m") >> left
    balanced = shell("echo 'The classes are balanced on {{ ds }}.'", name="balanced")
    weight = leavers_weight(reweighed := reweigh(left))
    by_balance(left) >> [balanced, reweighed] >> weight
    accuracy = model(columns, left, weight, least_accuracy)
    run_workflow("churn_report", params={"accuracy": accuracy})


@workflow
def churn_report(accuracy: float) -> None:
    shell("echo '{{ ds }}: accuracy {{ params.accuracy }}' | tee -a churn.log", name="write")
