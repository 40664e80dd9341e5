"""Ships each order once it is paid, as fast as the carrier allows, and releases unpaid ones."""

from datetime import UTC, datetime
from typing import Any

from headrace import Pool, Topic, failed, succeeded, task, wait_for_event, workflow

orders = Topic("shop.orders").key_by("data.id")
placed = orders.where("data.status == 'placed'").params(order="data.id")
withdrawn = orders.where("data.status == 'withdrawn'")
payments = Topic("shop.payments").key_by("data.order")

carrier = Pool("carrier", rate="2/s")


@task(pool=carrier, retries=3)
def ship(order: str, payment: dict[str, Any]) -> dict[str, Any]:
    """A real one would call the carrier's API here."""
    return {"order": order, "insured_cents": payment["cents"], "at": datetime.now(UTC).isoformat()}


@task
def release_stock(order: str) -> str:
    return f"{order} was not paid"


@workflow(on=placed, cancel_on=withdrawn)
def fulfil(order: str) -> None:
    # A shop would wait for an hour or a day. This is short enough to watch.
    payment = wait_for_event(payments, timeout="10s", name="payment", allow_failure=True)
    ship.options(run_if=succeeded(payment))(order, payment)
    release_stock.options(run_if=failed(payment))(order)
