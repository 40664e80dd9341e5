"""What makes an asset update acceptable, whoever sends it."""

import json

from headrace_events.messages.public import AssetUpdate
from headrace_model import limits
from headrace_model.errors import BadValue
from headrace_model.names import require_label
from headrace_model.values import to_json


def new_update(asset: object, id: object, partition: object, data: object) -> AssetUpdate:
    what = "The data of an asset update"
    return AssetUpdate(
        asset=require_label("An asset's name", asset),
        id=None if id is None else require_label("An update's id", id),
        partition=None if partition is None else require_label("A partition", partition),
        data=None if data is None else to_json(data, what, limits.EVENT_DATA_BYTES).decode(),
    )


def checked(update: AssetUpdate) -> AssetUpdate:
    try:
        data = json.loads(update.data or "null")
    except (ValueError, RecursionError) as error:
        raise BadValue(f"The data of an asset update must be JSON text: {error}.") from None
    clean = new_update(update.asset, update.id, update.partition, data)
    run_id = update.run_id and require_label("An update's run_id", update.run_id)
    return AssetUpdate(clean.asset, clean.id, clean.partition, clean.data, run_id)
