"""The `container` kind on a real runner and a real Podman."""

import json
from contextlib import ExitStack

import psutil
import pytest

from tests.platform.podman import BASE, Podman
from tests.support.probes import eventually
from tests.support.site import is_gone

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]  # the first test builds the base image

# As process 1 it ignores SIGTERM, as many programs do.
ENDLESS = f"""
    @workflow
    def endless():
        container({BASE!r}, ["sh", "-c", "echo begun; exec sleep 3600"], engine="podman", OPTIONS)
"""


@pytest.fixture(params=["local", "service"])
def podman(request, site):
    """A local Podman's containers are below the worker. A service's are not, nor are Docker's."""
    podman = Podman()
    site.env |= podman.env
    with ExitStack() as stack:
        stack.callback(podman.remove_containers)
        if request.param == "service":
            site.env["CONTAINER_HOST"] = stack.enter_context(podman.service())
        yield podman


def start_endless(site, podman, options=""):
    """Gives the process of `up`, the run, and the container's own process."""
    up = site.up(ENDLESS.replace("OPTIONS", options))
    run_id = site.client.start("endless")
    next(line for line in site.client.logs(run_id, follow=True) if "begun" in str(line))
    (container,) = podman.containers()
    return up, run_id, podman.inspect(container)["State"]["Pid"]


def is_removed(podman, pid):
    return is_gone(pid) and not podman.containers()


def test_results_failures_volumes_and_limits(site, podman):
    (site.folder / "out").mkdir()
    site.up(f"""
        def run(name, *command, image={BASE!r}, **options):
            container(image, list(command), name=name, engine="podman", pull="never", **options)

        @workflow
        def several():
            run("says", "sh", "-c", "echo first; echo $HEADRACE_TASK $(id -u) $PWD",
                user="1234", workdir="/usr")
            run("writes", "sh", "-c", "echo hi > /out/file", volumes=["{site.folder}/out:/out"])
            run("fails", "sh", "-c", "echo why >&2; exit 3")
            run("grows", "python", "-c", "b'x' * 2**29", memory="64m")
            run("absent", "true", image="localhost/absent")
    """)
    run = site.client.start("several")
    tasks = site.ended("several")[0].tasks
    assert tasks["says"].result == "says 1234 /usr"
    assert (site.folder / "out/file").read_text() == "hi\n"
    assert "status 3" in tasks["fails"].error
    assert "status 137" in tasks["grows"].error
    assert "could not create" in tasks["absent"].error
    logs = site.cli("logs", run).stdout
    assert "why" in logs
    assert "localhost/absent" in logs
    eventually(lambda: not podman.containers())


def test_secrets_arrive_whole_and_are_in_no_log_or_command_line(site, podman):
    secrets = {"API": ' open "sesame" #1 $é= ', "KEY": "line one\nline two"}
    site.write(
        "show.py",
        """
        import json, os
        print(os.environ["API"], os.environ["KEY"], flush=True)
        json.dump(dict(os.environ), open("/site/seen", "w"))
        print("waiting", flush=True)
        open("/site/gates/end").read()
        """,
    )
    gate = site.gate("end")
    up = site.up(
        f"""
        @workflow
        def secretive():
            container({BASE!r}, "python /site/project/show.py", volumes=["{site.folder}:/site"],
                      env={{"API": "{{{{ secret('api') }}}}", "KEY": "{{{{ secret('key') }}}}"}},
                      engine="podman")
        """,
        env={f"HEADRACE_SECRET_{name}": value for name, value in secrets.items()},
    )
    run = site.client.start("secretive")
    gate.wait_for_task()
    commands = [each.cmdline() for each in below(up)]
    gate.open()
    assert site.client.wait(run).state == "success"
    seen = json.loads((site.folder / "seen").read_text())
    assert secrets.items() <= seen.items()
    assert not [name for name in seen if name.startswith(("HEADRACE_SECRET", "HEADRACE_BUS"))]
    shown = site.cli("logs", run).stdout + str(commands)
    assert "waiting" in shown
    assert "--attach" in shown
    assert "sesame" not in shown
    assert "line two" not in shown


def below(process):
    return psutil.Process(process.pid).children(recursive=True)


def test_a_timeout_removes_the_container(site, podman):
    _, run_id, pid = start_endless(site, podman, "timeout='10s'")
    assert site.client.wait(run_id).tasks["container"].state == "timed_out"
    eventually(lambda: is_removed(podman, pid))


def test_a_cancel_removes_the_container(site, podman):
    _, run_id, pid = start_endless(site, podman)
    site.client.cancel(run_id)
    assert site.client.wait(run_id).state == "cancelled"
    eventually(lambda: is_removed(podman, pid))


@pytest.mark.parametrize("victims", ["worker", "runner", "runner and worker"])
def test_a_kill_removes_the_container(site, podman, victims):
    up, _, pid = start_endless(site, podman)
    (client,) = [each for each in below(up) if "--attach" in each.cmdline()]
    worker = client.parent()
    if "worker" in victims:
        worker.kill()
    if "runner" in victims:
        up.kill()
    eventually(lambda: is_removed(podman, pid))
