"""10,000 deployed workflows, each with a trigger armed, hardly slow a hop."""

from benchmarks.race import hop_beside, track

WORKFLOWS = 10_000
SOURCE = f"""
    def nothing():
        empty("nothing")

    for number in range({WORKFLOWS}):
        trigger = Asset(f"asset_{{number}}") if number % 2 else Cron("0 0 29 2 *")
        workflow(nothing, name=f"other_{{number}}", on=trigger)
"""


def measure():
    with track(beside=SOURCE) as loaded:
        yield hop_beside(loaded, f"{WORKFLOWS:,} workflows deployed")
