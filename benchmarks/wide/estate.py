"""An installation that has been in use, in which everything is `scale` times the usual size."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import date, timedelta
from itertools import count

import httpx

from benchmarks.stage import stage
from headrace import Client

HOOK_SECRET = "for-the-benchmark"
FIRST_DAY = date(2010, 1, 1)
SOURCE = """
    import random
    from dataclasses import dataclass
    from datetime import date
    from decimal import Decimal

    chance = random.Random(SEED)

    @dataclass
    class Sale:
        day: date
        price: Decimal

    @task
    def sales() -> list[Sale]:
        days = (date.fromordinal(chance.randint(700_000, 800_000)) for _ in range(1000 * SCALE))
        return [Sale(day, Decimal(day.day) / 4) for day in days]

    @task
    def tabulate():
        context().report([{"id": n, "text": os.urandom(20).hex()} for n in range(100 * SCALE)])

    @task
    def step(*parents):
        return chance.random()

    @task
    def numbers():
        return [os.urandom(chance.randint(2, 20)).hex() for n in range(100 * SCALE)]

    @task
    def rows():
        return [{"id": n, "text": os.urandom(40).hex()} for n in range(1000 * SCALE)]

    @task
    def talk():
        for n in range(1000 * SCALE):
            print(n, os.urandom(chance.randint(1, 60)).hex())

    @task(outlets=[Asset("days", period="day")])
    def load():
        pass

    @workflow
    def graph():
        tasks = [step()]
        while len(tasks) < 50 * SCALE:
            tasks.append(step(*chance.sample(tasks[-20:], chance.randint(1, min(3, len(tasks))))))

    @workflow
    def fan():
        step(step.map(numbers()))

    @workflow
    def large():
        step(rows())

    @workflow
    def typed():
        step(sales())

    @workflow
    def cached():
        step(rows.options(cache=True)())

    @workflow
    def reporting():
        tabulate()

    @workflow
    def chatty():
        talk()

    @workflow
    def kinds():
        for n in range(2 * SCALE):
            shell("true") >> sql("select 1", connection="scratch") >> run_workflow(small)

    @workflow(max_concurrent_runs=100)
    def small(region: str = "eu"):
        step()

    @workflow(max_concurrent_runs=100)
    def flaky():
        task(lambda: 1 / 0, name="divide")() >> step()

    @workflow(max_concurrent_runs=1000)
    def asking():
        approval(name="ask")

    @workflow(on=Cron("0 0 * * *", period="day"), tags=["reports"], max_concurrent_runs=50)
    def daily():
        load()

    @workflow(on=Asset("orders").key_by("data.customer"))
    def keyed():
        step()

    @workflow(on=Asset("readings").params(value="data.value"))
    def strict(value: int):
        empty()

    @workflow(on=Topic("clicks"))
    def reader():
        empty()

    @workflow(on=Webhook("hook", secret="hook", signature="token"))
    def hooked():
        empty()

    for name in ("held", "flooded"):
        workflow(lambda: empty(), name=name, on=Asset(f"for_{name}"), max_concurrent_runs=50)

    def other():
        for _ in range(chance.randint(1, 8)):
            step()

    for n in range(100 * SCALE):
        inputs = [Asset(f"table_{it}") for it in chance.sample(range(100 * SCALE), 2)]
        on = chance.choice([inputs[0], inputs[0] & inputs[1], Cron("0 0 29 2 *"), None])
        workflow(other, name=f"other_{n}", on=on, tags=[f"team_{n % 7}"])
"""


class Estate:
    """Its attributes are what the cases' commands and paths can name."""

    def __init__(self, site, up, scale, seed):
        self.site, self.scale, self.client = site, scale, site.client
        self.project, self.url, self.token = site.project, up.url, up.token
        self.first, self.last = FIRST_DAY, FIRST_DAY + timedelta(300 * scale - 1)
        self._chance, self._numbers, self._next_day = random.Random(seed), count(), date(1900, 1, 1)

    def fill(self):
        client, scale = self.client, self.scale
        self.backfill = client.backfill("daily", self.first, self.last, concurrency=50).id
        self.settle("daily", "success", 300 * scale)
        for name in ("graph", "fan", "large", "chatty", "reporting", "small"):
            run = client.start(name, wait=True)
            assert run.state == "success", run.reason
            setattr(self, name, run.id)
        client.pause("held")
        self.emit("for_held", 200 * scale)
        self.emit("readings", 30 * scale)  # each becomes a dead letter
        self.emit("orders", 200 * scale)
        for _ in range(10 * scale):
            client.set_variable(self.new_name(), self._data())
            client.create_token(self.new_name())
        self.settle("keyed", "success", 200 * scale)

    def new_name(self):
        return f"name_{next(self._numbers)}"

    def new_file(self):
        return self.site.folder / self.new_name()

    def new_days(self):
        """A range that no backfill has had."""
        first, self._next_day = self._next_day, self._next_day + timedelta(20 * self.scale)
        return first, self._next_day - timedelta(1)

    def _data(self):
        customer = f"customer-{int(self._chance.paretovariate(0.3)) % 10_000}"
        return {
            "customer": customer,
            "value": self._chance.randbytes(self._chance.randint(9, 200)).hex(),
        }

    def emit(self, asset, updates):
        with ThreadPoolExecutor(32) as pool:
            list(
                pool.map(
                    self.client.emit, [asset] * updates, (self._data() for _ in range(updates))
                )
            )

    def start(self, workflow, state, runs=1):
        """Gives the last of these runs, once they are all in that state."""
        before = len(self.client.runs(workflow, states=[state], limit=10**6))
        started = [self.client.start(workflow) for _ in range(runs)]
        self.settle(workflow, state, before + runs)
        return started[-1]

    def asked(self):
        run = self.client.start("asking")
        _until(lambda: any(it.state == "waiting" for it in self.client.show(run).tasks.values()))
        return run

    def flood(self):
        self.client.pause("flooded")
        before = len(self.client.pending("flooded"))
        self.emit("for_flooded", 50 * self.scale)
        _until(lambda: len(self.client.pending("flooded")) == before + 50 * self.scale)

    def spoil(self):
        """Adds dead letters, and gives the id of one."""
        before = len(self.client.dead_letters())
        self.emit("readings", 3 * self.scale)
        _until(lambda: len(self.client.dead_letters()) == before + 3 * self.scale)
        return self.client.dead_letters()[0].id

    def settle(self, workflow, state, runs):
        _until(lambda: len(self.client.runs(workflow, states=[state], limit=runs)) == runs)

    def quieten(self):
        """Waits for the runs that the last case started, so that the next has the machine."""
        active = ["queued", "running"]
        _until(lambda: all(it.workflow == "asking" for it in self.client.runs(states=active)))

    def hook(self):
        headers = {"authorization": f"Bearer {HOOK_SECRET}"}
        self.browser.post("/hooks/hook", json=self._data(), headers=headers).raise_for_status()


def _until(condition):
    deadline, pause = time.monotonic() + 120, 0.005
    while not condition():
        assert time.monotonic() < deadline, "The installation did not get there."
        time.sleep(pause := min(0.2, pause * 2))


@contextmanager
def estate(scale, seed, kafka=None):
    with stage(kafka) as site, ExitStack() as stack:
        site.env["HEADRACE_SECRET_HOOK"] = HOOK_SECRET
        site.env["HEADRACE_SECRET_SCRATCH"] = f"sqlite:///{site.folder}/scratch.db"
        source = SOURCE.replace("SCALE", str(scale)).replace("SEED", str(seed))
        made = Estate(site, site.up(source, "--slots", 8), scale, seed)
        made.remote = stack.enter_context(Client(url=made.url, token=made.token))
        headers = {"authorization": f"Bearer {made.token}"}
        made.browser = stack.enter_context(
            httpx.Client(base_url=made.url, headers=headers, timeout=120, trust_env=False)
        )
        made.fill()
        yield made
