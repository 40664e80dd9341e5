"""Sends ten clicks for each hour of March 2026 in Paris, but for one hour that is late."""

from datetime import datetime, timedelta

from headrace import Client

FIRST, END = map(datetime.fromisoformat, ("2026-03-01T00:00+01:00", "2026-04-01T00:00+02:00"))
LATE = datetime.fromisoformat("2026-03-30T07:00+02:00")


def main() -> None:
    with Client() as client:
        hour = FIRST
        while hour < END:
            if hour != LATE:
                client.emit("clicks", partition=hour.isoformat(), data={"clicks": 10})
            hour += timedelta(hours=1)


if __name__ == "__main__":
    main()
