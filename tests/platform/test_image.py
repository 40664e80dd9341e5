"""The image, run by Podman as the manifests say, against a broker with TLS, SASL and ACLs."""

import asyncio
import json
import re
import subprocess
from contextlib import ExitStack

import pytest

from headrace import Client
from headrace_events.bus import open_bus
from headrace_events.records import Partition, Record
from headrace_model.errors import Unreachable
from tests.events.bus.kafka.secured_broker import (
    PASSWORD,
    SecuredBroker,
    documented_acls,
    signed_in,
)
from tests.integration.deploy.manifests import build, container_of, settings_of
from tests.platform.podman import BASE, Podman
from tests.support.kafka import free_ports
from tests.support.paths import CHECKOUT
from tests.support.probes import eventually
from tests.support.site import Site, ready

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]  # the first test builds the image

IMAGE = "localhost/headrace"
SERVICES = ("trigger", "planner", "dispatcher", "notifier", "console")
# By Secret: the user, and the rows of the table of ACLs that the manual gives it.
USERS = {
    "kafka": ("headrace", (*SERVICES, "deploy")),
    "runner-kafka": ("headrace-runner", ("runner",)),
}
FLOWS = """
    orders = Asset("orders")

    @task
    def extract():
        print("extracting with", context().secret("db"))
        return [context().variable("region") * 200] * 200  # too large for one message

    @task(outlets=[orders], retries=1, retry_delay=0)
    def count(rows):
        assert context().attempt == 2
        return len(rows)

    @workflow
    def producer():
        count(extract())

    @workflow(on=orders)
    def consumer():
        shell("echo $(id -u) $(grep -E 'CapEff|NoNewPrivs' /proc/self/status)", name="who")
        shell("touch /var/tmp/file", name="outside")
        shell("touch ~/file /tmp/file", name="inside")

    @workflow
    def greedy():
        shell("python -c 'bytes([1]) * 3 * 2**30'")

    @task
    def grow():
        kept = []
        while True:
            kept.append(b"x" * 2**22)
            time.sleep(0.02)

    @workflow
    def growing():
        grow()

    @workflow
    def slow():
        shell("echo begun; until [ -e /tmp/go ]; do sleep 0.1; done")

    @workflow
    def make_token():
        shell('''
            export HEADRACE_BUS=BUS HEADRACE_KAFKA_USERNAME=$(cat /etc/headrace/kafka/username)
            export HEADRACE_KAFKA_CA_FILE=/etc/headrace/kafka/ca.crt
            export HEADRACE_KAFKA_SASL_MECHANISM=SCRAM-SHA-512
            export HEADRACE_KAFKA_PASSWORD_FILE=/etc/headrace/kafka/password
            headrace token create from-a-task --role admin
        ''')
"""


class Pods:
    """On the machine's own network, so each listens on a loopback port of its own."""

    def __init__(self, podman, broker, folder, stack):
        self.podman, self.broker, self.processes, self.ports = podman, broker, {}, {}
        self.bus = broker.settings("SASL", "headrace").bus
        self._folder, self._stack, self._manifests = folder, stack, build()
        self._secrets = {"task-secrets": {"db": "hunter2"}}
        for secret, (user, rows) in USERS.items():
            broker.add_users(user)
            broker.grant({(user, *acl) for row, *acl in documented_acls("headrace") if row in rows})
            authority = (broker.files / "ca.pem").read_text()
            self._secrets[secret] = {"username": user, "password": PASSWORD, "ca.crt": authority}

    def start(self, name):
        if name == "runner":
            spec = self._manifests["ScaledJob"]["runner-default"]["spec"]["jobTargetRef"]
        else:
            spec = self._manifests["StatefulSet"][name]["spec"]
        container = container_of(spec["template"])
        self.ports[name] = free_ports(1)
        swaps = {"0.0.0.0": "127.0.0.1", "8080": self.ports[name], "30s": "1h"}
        log = self._folder / f"{name}.log"
        process = self.podman.popen(
            *("run", "--rm", f"--name={name}", "--network=host"),
            *self._limits(container),
            *self._variables(container),
            *self._mounts(name, spec, container),
            IMAGE,
            *(swaps.get(each, each) for each in container["args"]),
            stdout=subprocess.PIPE,
            stderr=self._stack.enter_context(log.open("w")),
        )
        self.processes[name], process.log = self._stack.enter_context(process), log
        self._stack.callback(self.podman, "rm", "--force", "--ignore", "--time=0", name)
        return process

    def stop(self, name):
        self.podman("kill", "--signal=TERM", name)
        return self.processes[name].wait()

    def log(self, name):
        lines = self.processes[name].log.read_text().splitlines()
        return [json.loads(line) for line in lines if line.startswith("{")]

    def _limits(self, container):
        security = container["securityContext"]
        memory = container["resources"]["limits"]["memory"].replace("Gi", "g")
        yield from (f"--memory={memory}", f"--memory-swap={memory}")
        yield from (f"--read-only={security['readOnlyRootFilesystem']}", "--read-only-tmpfs=false")
        yield from (f"--cap-drop={each}" for each in security["capabilities"]["drop"])
        if not security["allowPrivilegeEscalation"]:
            yield "--security-opt=no-new-privileges"

    def _variables(self, container):
        variables = settings_of(container, self._manifests)
        variables |= {"HEADRACE_BUS": self.bus, "HEADRACE_PARTITIONS": "1"}
        for each in container["env"]:
            source = each["valueFrom"]["secretKeyRef"]
            variables[each["name"]] = self._secrets[source["name"]][source["key"]]
        return (f"--env={name}={value}" for name, value in variables.items())

    def _mounts(self, name, spec, container):
        volumes = {each["name"]: each for each in spec["template"]["spec"]["volumes"]}
        claims = [each["metadata"]["name"] for each in spec.get("volumeClaimTemplates", ())]
        for mount in container["volumeMounts"]:
            path, volume = mount["mountPath"], mount["name"]
            if volume in claims:
                yield f"--volume={volume}-{name}:{path}"
            elif "emptyDir" in volumes[volume]:
                yield f"--volume={path}"
            else:
                secret = volumes[volume]["secret"]["secretName"]
                (folder := self._folder / secret).mkdir(exist_ok=True)
                for key, value in self._secrets.get(secret, {}).items():
                    (folder / key).write_text(value)
                yield f"--volume={folder}:{path}:ro"


@pytest.fixture(scope="module")
def pods(needs_kafka, tmp_path_factory):
    podman, folder = Podman(), tmp_path_factory.mktemp("image")
    podman(
        *("build", "--layers", "--network=host", "--pull-never", f"--build-arg=BASE={BASE}"),
        *("--file", CHECKOUT / "deploy/Dockerfile", "--tag", IMAGE, CHECKOUT),
    )
    podman.remove_containers()
    podman("volume", "prune", "--force")
    with SecuredBroker(folder) as broker, ExitStack() as stack:
        pods = Pods(podman, broker, folder, stack)
        for process in [pods.start(name) for name in SERVICES]:
            ready(process)
        ready(pods.start("runner"))  # KEDA starts none until a dispatcher answers
        # As a user gets in: a token from the console's container, and then HTTP alone.
        made = podman(
            "exec", "console", "headrace", "token", "create", "me", "--role=admin", "--json"
        )
        url = f"http://127.0.0.1:{pods.ports['console']}"
        pods.client = stack.enter_context(Client(url=url, token=json.loads(made)["token"]))
        site = stack.enter_context(Site(folder, pods.bus, "headrace"))
        site.define(FLOWS.replace("=BUS", f"={pods.bus}"))
        pods.client.deploy(site.project)
        yield pods


def text_of(pods, run):
    return str(list(pods.client.logs(run.id)))


def test_workflows_run_with_no_privileges_and_a_read_only_root(pods):
    pods.client.set_variable("region", "north")
    statuses = pods.client.watch("consumer", from_start=True)
    run = pods.client.start("producer", wait=True)
    assert (run.state, run.tasks["count"].result) == ("success", 200)
    assert "extracting with" in text_of(pods, run)
    assert "hunter2" not in text_of(pods, run)

    run = pods.client.wait(next(statuses).run_id)
    assert run.tasks["who"].result == f"10001 CapEff: {'0' * 16} NoNewPrivs: 1"
    assert (run.tasks["inside"].state, run.tasks["outside"].state) == ("success", "failed")
    assert "Read-only file system" in text_of(pods, run)
    for name in pods.processes:
        assert [each for each in pods.log(name) if "does not allow" in str(each)] == []


def test_a_task_cannot_make_a_token_with_its_runners_password(pods):
    run = pods.client.start("make_token", wait=True)
    assert run.state == "failed"
    assert "does not allow User:headrace-runner" in text_of(pods, run)
    assert [each.name for each in pods.client.tokens()] == ["me"]

    # Whatever the command asks first, the broker refuses the write itself.
    async def write_as(user):
        settings = pods.broker.settings("SASL", "headrace", **signed_in(user))
        async with open_bus(settings.bus, "headrace", create=False, settings=settings) as bus:
            await bus.publish([Record(Partition("tokens", 0), b"unused", None)])

    with pytest.raises(Unreachable, match=r"headrace-runner Write on the topic headrace\.tokens"):
        asyncio.run(write_as("headrace-runner"))
    asyncio.run(write_as("headrace"))


def test_a_task_cannot_take_more_than_the_containers_memory(pods):
    error = pods.client.start("greedy", wait=True).tasks["shell"].error
    # The runner usually acts first. On a busy machine, the kernel may.
    assert re.search("nearly used up its 2|SIGKILL|status 137", error), error
    assert pods.processes["runner"].poll() is None


def test_the_runner_kills_its_largest_task_before_the_kernel_has_to(pods):
    error = pods.client.start("growing", wait=True).tasks["grow"].error
    assert "nearly used up its 2.0 GiB of memory, and it was the largest" in error


def test_a_service_keeps_its_state_on_its_disk(pods):
    def copies_of_state():
        """With their times of birth, which a new file would not share."""
        listing = "find ~ -name 'planner-state*.sqlite' -exec stat --format='%n %w' {} +"
        return pods.podman("exec", "planner", "sh", "-c", listing)

    pods.client.start("consumer", wait=True)
    assert (before := copies_of_state())
    assert pods.stop("planner") == 0
    ready(pods.start("planner"))
    assert pods.client.start("consumer", wait=True).tasks["inside"].state == "success"
    assert copies_of_state() == before


def test_sigterm_drains_the_runner_and_stops_every_service(pods):
    run_id = pods.client.start("slow")
    next(line for line in pods.client.logs(run_id, follow=True) if "begun" in str(line))
    pods.podman("kill", "--signal=TERM", "runner")
    eventually(lambda: "draining" in str(pods.log("runner")))
    pods.podman("exec", "--detach", "runner", "touch", "/tmp/go")
    assert pods.client.wait(run_id).state == "success"
    assert pods.processes["runner"].wait() == 0
    assert [pods.stop(name) for name in SERVICES] == [0] * len(SERVICES)
