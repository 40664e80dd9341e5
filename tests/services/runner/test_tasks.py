"""What task code gets, and what becomes of what it does, through `headrace run`."""

import json

from tests.support.site import results, states


def errors(document):
    return {name: task["error"] for name, task in document["tasks"].items()}


def test_the_context_and_typed_parameters(site):
    (site.folder / "a b.csv").touch()
    site.write("rates.csv", "1.5")
    site.write("headrace.toml", 'include = ["*.csv"]\n[variables]\nregion = "eu"')
    document = site.run(
        """
        from datetime import date

        @task
        def look(day, code):
            c = context()
            return {
                "day": [type(day).__name__, c.params["day"].day], "code": code,
                "names": [c.workflow, c.task, c.attempt, len(c.run_id)],
                "time": [c.ds, c.logical_time.isoformat(), c.data_interval.start.isoformat()],
                "files": [str(path) for path in c.files], "cwd": os.getcwd(),
                "shipped": (c.code_dir / "rates.csv").read_text(),
                "work_dir": [str(c.work_dir), os.listdir(c.work_dir)],
                "variable": c.variable("region"),
                "inherited": [name for name in os.environ if "SECRET_DB" in name],
            }

        @workflow(on=Cron("0 0 * * *", timezone="Asia/Tokyo"))
        def flow(day: date = date(2026, 1, 1), code: str = "", days: list[date] = ()):
            look(day, code=code)
            task(lambda day: day.month, name="month").map(days)
        """,
        *("-p", "day=2026-03-05", "-p", "code=007", "--at", "2026-03-02", "--file", "a b.csv"),
        *("-p", 'days=["2026-07-01"]'),
        env={"HEADRACE_SECRET_DB": "hunter22"},
    )
    seen = results(document)["look"]
    work_dir, its_files = seen.pop("work_dir")
    assert its_files == []
    assert not (site.folder / work_dir).exists()
    assert seen == {
        "day": ["date", 5],
        "code": "007",
        "names": ["flow", "look", 1, 16],
        "time": ["2026-03-02", "2026-03-02T00:00:00+09:00", "2026-03-01T00:00:00+09:00"],
        "files": [str(site.folder / "a b.csv")],
        "cwd": str(site.folder),
        "shipped": "1.5",
        "variable": "eu",
        "inherited": [],
    }
    assert results(document)["month"] == [7]
    assert document["logical_time"] == "2026-03-01T15:00:00Z"
    assert not (site.folder / ".bus").exists()


def test_data_of_every_size_flows_between_tasks_of_every_shape(site):
    document = site.run(
        """
        @task
        async def large():
            context().set("rows", "007")
            context().set("blob", "y" * 100_000)
            return ["x" * 15_000_000, "small"]

        @task
        def between(): pass

        @task
        def read(rows):
            return [rows, len(context().get("large", "blob"))]

        @task
        def skips():
            raise Skip("nothing to do")

        @task
        def page():
            return (context().previous or 0) + 2

        @workflow
        def flow():
            def adder(amount):
                @task
                def add(number):
                    return number + amount
                return add

            @task
            def size(text):
                return len(text)

            source = large()
            source >> between() >> read(source.value("rows"))
            adder(100).map(adder(10).map(size.map(source)))
            task(lambda x: [x], name="after_skip", run_if="none_failed")(skips()["any"])
            task(lambda: context().idempotency_key, name="key").repeat(until=bool, max=1)
            page.repeat(until=lambda total: total > 5, max=9)
        """
    )
    found = results(document)
    assert len(found.pop("large")[0]) == 15_000_000
    assert len(found.pop("key")) == 16
    assert found == {
        "between": None,
        "read": ["007", 100_000],
        "size": [15_000_000, 5],
        "add": [15_000_010, 15],
        "add_2": [15_000_110, 115],
        "skips": None,
        "after_skip": [None],
        "page": 6,
    }


def test_a_failure_shows_its_traceback_from_the_users_own_frame(site):
    site.define(
        """
        def parse(text):
            return int(text)

        @task
        def load():
            print("about to parse")
            parse("twelve")

        @workflow
        def flow():
            load() >> empty("after")
        """
    )
    output = site.cli("run", site.project, status=1).stdout
    lines = [
        line.removeprefix("load | ") for line in output.splitlines() if line.startswith("load |")
    ]
    assert lines[:3] == [
        "about to parse",
        "Traceback (most recent call last):",
        '  File "flows.py", line 8, in load',
    ]
    assert "headrace" not in output
    assert "ValueError: invalid literal for int() with base 10: 'twelve' (at flows.py:3)" in output
    assert "upstream_failed after" in output


def test_each_way_to_fail_says_why_and_is_retried_only_if_that_could_help(site):
    document = site.run(
        """
        def raising(name, error, **options):
            @task(name=name, **options)
            def fail():
                raise error
            fail()

        @task
        def not_json():
            return {"when": object()}

        @workflow(defaults={"retries": 1, "retry_delay": 0})
        def flow():
            raising("plain", KeyError("k"))
            raising("fail", Fail("no use"))
            raising("retry", Retry(after="1ms"), retry_delay="1h", retry_on=OSError)
            raising("listed", TimeoutError(), retry_on=[OSError])
            raising("unlisted", KeyError(), retry_on=[OSError])
            raising("exits", SystemExit(3))
            not_json()
            task(lambda: "x" * 2**24, name="too_large")()
            task(lambda: open(context().code_dir / "data.csv"), name="not_shipped", retries=0)()
            task(lambda: context().get("plain", "k"), name="unordered")()
            branch(lambda: "lft", name="pick")() >> empty("left")
        """,
        status=1,
    )
    attempts = {name: task["attempts"] for name, task in document["tasks"].items()}
    assert {name for name, count in attempts.items() if count == 2} == {
        "plain",
        "retry",
        "listed",
        "exits",
    }
    found = errors(document)
    assert found["fail"].startswith("Fail: no use")
    assert found["not_json"].startswith("The result of 'not_json' (flows.py:8) cannot be passed")
    assert "past the limit of 16 MiB" in found["too_large"]
    assert "`include` setting" in found["not_shipped"]
    assert "depend on timing" in found["unordered"]
    assert "Did you mean 'left'?" in found["pick"]


def test_shell_conditions_sensors_and_callbacks(site):
    site.write("count.sh", 'echo "rows=$1" >> "$HEADRACE_VALUES"\r\necho last line\r\n')
    document = site.run(
        """
        @sensor(every="10ms", timeout="1m")
        def third_time():
            mark("poll")
            return open("marks").read().count("poll") == 3 and "there"

        @group
        def greet(person):
            named = shell("echo hi {{ who }} {{ item.age }}", "hi", using={"who": person["name"]})
            return named >> shell("echo {{ tasks.hi.result | upper }}", name="loud")

        @workflow(on_failure=lambda c: mark(f"run: {c.error}"))
        def flow(text: str = "a 'b' $(c)"):
            count = shell("count.sh 007", name="count")
            typed = shell('''echo '{"n": 7}' > $HEADRACE_VALUES''', name="typed")
            [count, typed] >> empty("between") >> shell(
                "echo {{ params.text }} {{ tasks.count.values.rows }} "
                "{{ tasks.typed.state }} $X $PWD",
                name="echo", env={"X": "{{ var.where }} {{ ds }}"}, cwd="/",
            )
            as_text = condition(count.value("rows"), "==", 7, name="as_text")
            as_number = typed >> condition("{{ tasks.typed.values.n }}", ">", 5, name="as_number")
            as_text.true >> empty("not_taken")
            as_number.true >> third_time()
            greet.map([{"name": "x y", "age": 3}])
            shell("false | true", name="pipe", on_failure=lambda: 1 / 0)
            shell("sleep 600 & echo started", name="background")
        """,
        *("--at", "2026-03-01"),
        env={"HEADRACE_VAR_WHERE": "here"},
        status=1,
    )
    found = results(document)
    assert found["count"] == "last line"
    assert [document["tasks"][name]["values"] for name in ("count", "typed")] == [
        {"rows": "007"},
        {"n": 7},
    ]
    assert found["echo"] == "a 'b' $(c) 007 success here 2026-03-01 /"
    assert (found["as_text"], states(document)["not_taken"]) == (False, "skipped")
    assert (found["third_time"], document["tasks"]["third_time"]["attempts"]) == ("there", 1)
    assert (found["greet"], found["background"]) == (["HI X Y 3"], "started")
    assert errors(document)["pipe"] == "The command exited with status 1."
    assert errors(document)["pipe:on_failure"].startswith("ZeroDivisionError")
    assert site.marks()[-1] == "run: pipe failed: The command exited with status 1."


def test_a_warm_worker_starts_each_task_clean(site):
    document = site.run(
        """
        os.environ["SET_ON_IMPORT"] = "yes"

        def look():
            return [os.getpid(), os.getcwd(), os.environ.get("LEFT"), os.environ["SET_ON_IMPORT"]]

        @task
        def litter():
            seen = look()
            os.chdir("/")
            os.environ["LEFT"] = "over"
            del os.environ["SET_ON_IMPORT"]
            sys.stdout = None
            return seen

        @workflow
        def flow():
            alone = task(look, name="alone", isolated=True)()
            litter() >> task(look)() >> task(print)("stdout is back") >> alone
        """,
        *("--slots", "1"),
    )
    first, second, alone = (results(document)[name] for name in ("litter", "look", "alone"))
    assert first == second
    assert (alone[0] != first[0], alone[1:]) == (True, first[1:])


def test_json_output_holds_only_json_whatever_user_code_prints(site):
    site.define("print('importing')\n@workflow\ndef flow():\n    task(print)('running')")
    done = site.cli("run", site.project / "flows.py", "--json")
    assert json.loads(done.stdout)["state"] == "success"
    assert "print | running" in done.stderr
