"""File triggers in a running installation."""

from pathlib import Path

from tests.support.file_watching import drop

ARCHIVING = """
    @task
    def archive():
        for file in context().files:
            mark(file.read_text())
            file.rename(file.parents[1] / file.name)

    @workflow(on=FileArrival("inbox", settle="100ms"))
    def ingest():
        archive()
"""


def test_a_task_may_move_its_file_away_and_a_stop_loses_nothing(site):
    inbox = site.folder / "inbox"
    up = site.up(ARCHIVING)
    assert "inbox does not exist" in site.reaches("trigger_error").reason
    drop(inbox, "it's é.csv", text="first")
    site.ended("ingest")
    assert site.reaches("trigger_ok").workflow == "ingest"
    up.terminate()
    assert up.wait(30) == 0

    drop(inbox, "it's é.csv", text="second")
    site.up()
    runs = site.ended("ingest", 2)
    assert [run.state for run in runs] == ["success", "success"]
    assert site.marks() == ["first", "second"]


def test_a_run_takes_files_from_several_messages_and_none_fires_again_after_a_kill(site):
    inbox = site.folder / "inbox"
    names = sorted("/".join([*["x" * 200] * 3, str(number)]) for number in range(1500))
    drop(inbox, *names)
    up = site.up("""
        @workflow(on=FileArrival("inbox", "**", settle="100ms", max_files=2000))
        def ingest():
            empty("nothing")
    """)
    site.ended("ingest")
    up.kill()
    up.wait()
    drop(inbox, "last")
    site.up()
    runs = site.ended("ingest", 2)
    fired = [[str(Path(event.name).relative_to(inbox)) for event in run.events] for run in runs]
    assert fired == [names, ["last"]]
