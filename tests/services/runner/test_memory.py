"""A task's `memory`, and what the runner reads of its container's limit."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from headrace import DefinitionError, task
from headrace_events.system.memory import descendants, limited_cgroup
from headrace_model.errors import BadValue
from headrace_model.limits import MIB
from headrace_model.sizes import parse_memory
from tests.support.site import is_gone, states

HOLDING = """
    import mmap

    def hold(mebibytes):
        return b"x" * (mebibytes << 20)
"""


def test_a_task_past_its_memory_is_killed_with_its_children_and_may_be_retried(site):
    document = site.run(
        HOLDING
        + """
    @task(memory="100MiB", retries=1, retry_delay=0)
    def greedy():
        if context().attempt == 2:
            return len(hold(20))
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        for _ in range(2):  # three processes, each under the limit
            if not os.fork():
                os.setsid()
                break
        mark(os.getpid())
        kept = hold(60)
        time.sleep(600)

    @workflow
    def flow():
        greedy()
        shell("python -c 'import time; x = b\\"x\\" * 10**8; time.sleep(600)'", memory="64Mi")
    """,
        status=1,
    )
    assert states(document) == {"greedy": "success", "shell": "failed"}
    assert document["tasks"]["greedy"]["attempts"] == 2
    assert all(map(is_gone, map(int, site.marks())))
    assert document["tasks"]["shell"]["error"].startswith("The task's process was killed, as it")
    assert document["tasks"]["shell"]["error"].endswith("past the task's `memory` of 64 MiB.")


def test_a_small_process_of_a_killed_task_can_clean_up(site):
    source = """
    @task(memory="64MiB")
    def greedy():
        script = "trap '' TERM; echo; read -r never; touch cleaned"
        helper = subprocess.Popen(["sh", "-c", script], stdin=-1, stdout=-1)
        helper.stdout.readline()
        kept = hold(100)
        time.sleep(600)

    @workflow
    def flow(): greedy()
    """
    site.run(HOLDING + source, status=1)
    assert (site.folder / "cleaned").exists()


def test_shared_pages_count_once_and_mapped_files_and_earlier_tasks_not_at_all(site):
    document = site.run(
        HOLDING
        + """
    left_behind = []

    @task
    def untidy():
        left_behind.append(hold(200))
        with open("large", "wb") as file:
            file.write(left_behind[0])

    @task(memory="150MiB")
    def modest():
        kept = hold(80)
        with open("large") as file:
            mapped = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        mapped.find(b"y")
        children = [child for _ in range(3) if (child := os.fork() or time.sleep(600))]
        open("holding", "w").close()
        while not os.path.exists("seen"):
            time.sleep(0.01)

    # Its death shows that the runner has measured both.
    @task(memory="32MiB", allow_failure=True)
    def witness():
        while not os.path.exists("holding"):
            time.sleep(0.01)
        kept = hold(64)
        time.sleep(600)

    @task(run_if="all_done")
    def release():
        open("seen", "w").close()

    @workflow
    def flow():
        first = untidy()
        first >> modest()
        first >> witness() >> release()
    """
    )
    assert (states(document)["modest"], states(document)["witness"]) == ("success", "failed")


@pytest.mark.parametrize(
    ("written", "size"),
    [
        *((each, 2048 * MIB) for each in ("2GiB", "2Gi", "2g", " 2 gib ", "2048MiB", 2**31)),
        ("1.5GiB", 1536 * MIB),
        ("500MB", 500_000_000),
    ],
)
def test_memory_is_written_as_for_kubernetes_or_docker(written, size):
    assert parse_memory(written) == size


@pytest.mark.parametrize("written", [512, "512", "1MiB", "lots", True, "-1g", "1,5GiB", 2.5])
def test_an_amount_with_no_unit_is_not_guessed_at(written):
    with pytest.raises(BadValue, match="Write it with a unit"):
        parse_memory(written)


def test_a_shared_task_cannot_have_a_limit_of_its_own():
    async def fetch(): ...

    with pytest.raises(DefinitionError, match="both shared=True and a `memory` limit"):
        task(shared=True, memory="1GiB")(fetch)


V1 = {
    "memory.limit_in_bytes": "1000",
    "memory.usage_in_bytes": "900",
    "memory.stat": "total_rss 600\ntotal_active_file 100\ntotal_inactive_file 200\n",
}
V2 = {
    "memory.max": "1000\n",
    "memory.current": "900\n",
    "memory.stat": "anon 590\nactive_file 100\ninactive_file 150\nslab_reclaimable 50\n",
}


def cgroup_of(root, membership, folder, files):
    written = {f"sys/fs/cgroup/{folder}/{name}": text for name, text in files.items()}
    for name, text in {**written, "proc/self/cgroup": membership}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return limited_cgroup(root)


@pytest.mark.parametrize(
    ("membership", "folder", "files"),
    [
        ("0::/\n", "", V2),
        ("0::/system.slice/headrace.service\n", "system.slice/headrace.service", V2),
        ("5:cpu:/docker/abc\n4:memory:/docker/abc\n0::/\n", "memory", V1),
    ],
)
def test_what_a_cgroup_uses_leaves_out_cached_files(tmp_path, membership, folder, files):
    cgroup = cgroup_of(tmp_path, membership, folder, files)
    assert (cgroup.limit(), cgroup.used()) == (1000, 600)


def test_a_cgroup_with_no_limit_is_not_watched(tmp_path):
    assert cgroup_of(tmp_path / "2", "0::/\n", "", V2 | {"memory.max": "max\n"}) is None
    unlimited = V1 | {"memory.limit_in_bytes": "9223372036854771712"}
    assert cgroup_of(tmp_path / "1", "4:memory:/\n", "memory", unlimited) is None


@pytest.mark.skipif(not os.path.exists("/proc/thread-self/children"), reason="Linux lists them")
def test_a_tree_is_found_without_a_look_at_every_process_of_the_machine(monkeypatch):
    monkeypatch.delattr(psutil, "process_iter")
    command, pipe = ["sh", "-c", "sh -c 'echo $$; exec cat'; true"], subprocess.PIPE
    # Linux lists a child under the thread that started it.
    with (
        ThreadPoolExecutor(1) as thread,
        thread.submit(subprocess.Popen, command, stdin=pipe, stdout=pipe).result() as child,
    ):
        grandchild = int(child.stdout.readline())
        found = [each.pid for each in descendants([os.getpid()])[os.getpid()]]
    assert found.index(child.pid) < found.index(grandchild)
    assert descendants([child.pid]) == {child.pid: []}
