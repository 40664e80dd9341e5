"""All that a client can read with no service running, as plain data."""

import msgspec


def read_history(client):
    runs = [run.id for run in client.runs(limit=1000)]
    history = {
        "runs": [client.show(run) for run in runs],
        "logs": {run: list(client.logs(run)) for run in runs},
        "assets": client.assets(),
        "audit": client.audit(limit=1000),
        "variables": client.variables(),
    }
    return msgspec.json.decode(msgspec.json.encode(history))


def as_far_as(then, now):
    """`now`, without the fields that have been added since `then`."""
    if isinstance(then, dict) and isinstance(now, dict):
        return {key: as_far_as(then[key], now[key]) for key in then if key in now}
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        return list(map(as_far_as, then, now))
    return now
