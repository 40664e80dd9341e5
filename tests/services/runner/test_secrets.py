"""Secrets reach the tasks that ask for them, and nothing that Headrace stores."""

import base64
from functools import partial
from types import SimpleNamespace

from headrace_events.config.secret_store import SecretStore
from headrace_events.config.settings import Settings
from headrace_events.messages.attempts import Attempt
from headrace_runner.supervisor.attempt_log import AttemptLog
from headrace_runner.supervisor.task_secrets import MaskedLog, Secrets

# Each has runs of plain characters, which no quoting or escaping would change.
DB = "Zq7xKp29vLm4'\"\\é /" + "Wd83hRt5Yc1n" * 8
PASSWORD = "Bf6uJs04eGa9"
KEY_LINE = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC"
UNASKED = "Hn52oXw8iVb3"

LEAKS = """
    import base64, json, logging, urllib.parse

    def db():
        return context().secret("db")

    @task
    def prints():
        print("plain", db(), repr(db()), json.dumps(db()), db().encode(), file=sys.stderr)
        print(urllib.parse.quote(db()), base64.b64encode(db().encode()))
        logging.warning("logged %s", db())
        subprocess.run(["echo", db()])
        for character in db():
            os.write(1, character.encode())
        print("", urllib.parse.urlsplit(context().secret("url")).password)
        print(context().secret("key").splitlines()[1], os.environ["COPY"])
        return [len(db()), [name for name in os.environ if "HEADRACE_SECRET" in name]]

    @task
    def raises(kind):
        raise {"error": KeyError, "skip": Skip, "retry": Retry}[kind](db())

    @task
    def long_error():
        raise ValueError("x" * 3950 + db())

    @branch
    def chooses():
        return db()

    @task(retries=2)
    def passes_on(how):
        if how == "value":
            context().set("k", db())
        if how == "update":
            context().emit("orders", {"k": db()})
        return ["x" * 100_000, db()] if how == "result" else None

    @task
    def misspells():
        context().secret("dbb")

    @workflow
    def leaks():
        prints(), long_error(), misspells(), chooses() >> empty()
        raises.map(["error", "skip", "retry"])
        for how in ("result", "value", "update"):
            passes_on.options(name=how)(how)
        shell("set -x; echo {{ secret('db') }} | base64; echo is {{ secret('db') }}", name="traces")
        condition("{{ secret('db') }}", "<", 1, name="mismatch")
        condition("{{ secret('db') * 3 }}", "==", "", name="compares")
"""


def test_no_way_of_printing_a_secret_gets_it_stored(site):
    folder = site.folder / "vault"
    folder.mkdir()
    (folder / "key").write_text(f"-----BEGIN KEY-----\n{KEY_LINE}\n-----END KEY-----\n")
    env = {
        "HEADRACE_SECRETS_DIR": str(folder),
        "HEADRACE_SECRET_DB": DB,
        "HEADRACE_SECRET_URL": f"postgresql://app:{PASSWORD}@db/orders",
        "HEADRACE_SECRET_UNASKED": UNASKED,
        "COPY": UNASKED,
        "HEADRACE_LOG_LEVEL": "debug",
    }
    service = site.up(LEAKS, env=env)
    run = site.client.start("leaks", wait=True)
    tasks, log = run.tasks, site.cli("logs", run.id).stdout

    assert tasks["prints"].result == [len(DB), []]
    assert tasks["traces"].result == "is ***"
    assert "logged ***" in log
    assert "+ echo is '***'" in log
    assert "KeyError: '***'" in tasks["raises"].items["raises[0]"].error
    assert "Did you mean 'db'?" in tasks["misspells"].error
    for name in ("result", "value", "update"):
        assert (tasks[name].state, tasks[name].attempts) == ("failed", 1)
        assert "holds a secret" in tasks[name].error

    stored = [*(site.folder / ".bus").rglob("*"), *(site.folder / ".cache").rglob("*"), service.log]
    everything = b"".join(file.read_bytes() for file in stored if file.is_file())
    assert b"logged ***" in everything
    encoded = base64.b64encode(DB.encode()).decode()
    for piece in (DB[:12], DB[-12:], encoded[:12], encoded[80:92], PASSWORD, KEY_LINE, UNASKED):
        assert piece.encode() not in everything, piece


def test_headrace_run_reads_the_secrets_folder(site):
    (site.folder / "vault").mkdir()
    (site.folder / "vault" / "db").write_text(f"{PASSWORD}\n")
    (site.folder / "headrace.toml").write_text('secrets_dir = "vault"')
    document = site.run(
        """
        @workflow
        def flow():
            shell('echo "${#TOKEN} $TOKEN"', env={"TOKEN": "{{ secret('db') }}"})
        """
    )
    assert document["tasks"]["shell"]["result"] == "12 ***"


async def test_a_secret_is_masked_wherever_the_middle_of_a_log_is_cut(monkeypatch):
    monkeypatch.setenv("HEADRACE_SECRET_DB", PASSWORD)
    secrets = Secrets(SecretStore(Settings()).values)
    secrets.refresh()
    ready = SimpleNamespace(attempt=Attempt("w", "r", "t", (), 1), task="t", number=1)
    for limit in range(40, 70):
        pieces = []
        log = MaskedLog(partial(AttemptLog, ready, pieces.append, limit), secrets)
        for byte in f"{PASSWORD}.".encode() * 50:
            log.write(bytes([byte]))
        log.close()
        head, _, tail = "".join(piece.text for piece in pieces).splitlines()
        assert set(head + tail) == set("*.")


def test_a_rotated_secret_stays_masked(tmp_path):
    store = SecretStore(Settings(secrets_dir=str(tmp_path)))
    secrets = Secrets(store.values)
    for value in (PASSWORD, UNASKED):
        (tmp_path / "db").write_text(value)
        assert store.get("db") == value
        secrets.refresh()
    assert secrets.masker.mask(f"{PASSWORD} {UNASKED}") == "*** ***"
