"""Projects with requirements, from the command line to a runner with a disk of its own."""

import shutil

FLOW = """
    import greeter

    @task
    def version(_):
        return greeter.VERSION

    @workflow
    def flow():
        version.map([1, 2, 3])
        shell("greeter-version", "program")
"""


def results(run):
    return run.tasks["version"].result, run.tasks["program"].result


def test_validate_and_run_share_one_environment(site, wheels):
    wheels.add("greeter", "1")
    where = "        shell('echo $VIRTUAL_ENV', 'where')"
    site.write("flows.py", "    from headrace import shell, task, workflow" + FLOW + where)
    assert "add it to `requirements`" in site.cli("validate", site.project, status=2).stderr
    site.write("headrace.toml", 'requirements = ["greeter>1"]')
    assert "greeter>1" in site.cli("validate", site.project, status=2).stderr

    wheels.add("pathspec", "0.1")  # dbt wants an older one than Headrace does
    site.write("headrace.toml", 'requirements = ["greeter", "pathspec==0.1"]')
    assert "Installing" in site.cli("validate", site.project).stderr
    run = site.json("run", site.project)
    (environment,) = site.folder.glob(".cache/environments/*/venv")
    assert run["tasks"]["version"]["result"] == ["1"] * 3
    assert run["tasks"]["where"]["result"] == str(environment)


def test_a_run_keeps_the_versions_and_local_packages_of_its_deploy(site, wheels):
    wheels.add("greeter", "1")
    local = wheels.add("local", "1", needs=["linked"], folder=site.project / "dist")
    wheels.add("linked", "1", folder=site.project / "vendor")
    site.write("headrace.toml", 'requirements = "needs.txt"')
    site.write("needs.txt", f"greeter\n-f vendor\ndist/{local.name}; python_version > '3'")
    site.define(FLOW.replace("import greeter", "import greeter, linked, local"))
    site.cli("deploy", site.project)
    assert site.json("deploy", site.project)["unchanged"] == ["flow"]
    site.serve("planner", "dispatcher")
    old = site.client.start("flow")
    wheels.add("greeter", "2")
    site.cli("deploy", site.project)
    new = site.client.start("flow")
    shutil.rmtree(site.project)

    (runner,) = site.serve("runner")
    runs = {run.id: results(run) for run in site.ended("flow", 2)}
    assert runs == {old: (["1"] * 3, "greeter 1"), new: (["2"] * 3, "greeter 2")}
    assert runner.log.read_text().count("building an environment") == 2

    shutil.rmtree(runner.home / "cache/environments")
    assert results(site.client.start("flow", wait=True)) == runs[new]


def test_a_failed_build_is_in_the_error_and_the_log_and_is_tried_again(site, wheels):
    wheels.add("greeter", "1")
    site.write("headrace.toml", 'requirements = ["greeter"]')
    site.define(FLOW)
    site.cli("deploy", site.project)
    next(wheels.folder.iterdir()).unlink()
    site.serve("planner", "dispatcher", "runner")

    run = site.client.start("flow", wait=True)
    log = "\n".join(line.text for line in site.client.logs(run.id, "program"))
    for text in (run.tasks["program"].error, log):
        assert "uv says" in text
        assert "greeter was not found" in text
    wheels.add("greeter", "1")
    assert site.client.start("flow", wait=True).state == "success"


def test_a_build_outlasts_a_killed_runner_and_is_not_on_the_tasks_clock(site, wheels):
    gate = site.gate("build")
    wait = f"import os; 'SLOW' in os.environ and open({str(site.folder / 'gates/build')!r}).read()"
    wheels.add_source("slow", "1", wait)
    site.write("headrace.toml", 'requirements = ["slow"]')
    site.define("""
        import slow

        @workflow
        def flow():
            task(lambda: slow.VERSION, name="use", timeout=1, retries=1, retry_delay=0)()
    """)
    site.cli("deploy", site.project)
    shared = {"HEADRACE_CACHE_DIR": str(site.folder / "machine"), "HEADRACE_LEASE": "3s"}
    *_, first = site.serve("planner", "dispatcher", "runner", env=shared | {"SLOW": "1"})
    run_id = site.client.start("flow")
    gate.wait_for_task()
    first.kill()
    site.serve("runner", env=shared)

    # An attempt says so after a second, which is the whole of its timeout.
    lines = site.client.logs(run_id, "use", follow=True)
    assert any(line.attempt == 2 and "Waiting for" in line.text for line in lines)
    gate.open()
    (run,) = site.ended("flow")
    assert (run.state, run.tasks["use"].result, run.tasks["use"].attempts) == ("success", "1", 2)


def test_up_deploys_again_when_an_included_file_changes(site, wheels):
    for version in "12":
        wheels.add("greeter", version)
    site.write("headrace.toml", 'requirements = ["-r pins.txt"]')
    site.write("pins.txt", "greeter==1")
    site.up(FLOW)
    assert results(site.client.start("flow", wait=True))[1] == "greeter 1"
    site.write("pins.txt", "greeter==2")
    while (program := results(site.client.start("flow", wait=True))[1]) != "greeter 2":
        assert program == "greeter 1"
