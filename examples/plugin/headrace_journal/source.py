import json
import os

from headrace.extending import Found


def poll(asked):
    """The cursor is how many bytes have been read."""
    if not os.path.exists(asked.config["path"]):
        return
    with open(asked.config["path"], "rb") as journal:
        journal.seek(asked.cursor or 0)
        while (line := journal.readline()).endswith(b"\n"):  # else it is still being written
            yield Found(cursor=journal.tell(), data=json.loads(line))
