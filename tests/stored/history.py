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
