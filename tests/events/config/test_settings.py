from datetime import timedelta

import pytest

from headrace import AsyncClient
from headrace_events.config.loading import load_settings
from headrace_events.config.secret_store import SecretStore
from headrace_model.errors import UsageError


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_flags_beat_variables_which_beat_the_file(tmp_path, monkeypatch):
    (tmp_path / "headrace.toml").write_text('slots = 1\nnamespace = "file"\nlease = "1m"\n')
    monkeypatch.setenv("HEADRACE_SLOTS", "2")
    monkeypatch.setenv("HEADRACE_NAMESPACE", "variable")
    settings = load_settings(slots=3, namespace=None)
    assert (settings.slots, settings.namespace) == (3, "variable")
    assert settings.lease == timedelta(minutes=1)


def test_a_file_beside_the_code_is_read_with_paths_relative_to_it(tmp_path):
    (tmp_path / "code").mkdir()
    text = 'bus = "state"\r\nproject = "sales"\r\n[variables]\r\nRegion = "é"\r\n'
    (tmp_path / "code" / "headrace.toml").write_bytes(text.encode("utf-8-sig"))
    settings = load_settings(tmp_path / "code")
    assert (settings.bus, settings.project) == (str(tmp_path / "code" / "state"), "sales")
    assert settings.variables == {"region": "é"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"slot = 4", "slot is not a setting. Did you mean 'slots'"),
        (b"slots = 0", "slots cannot be 0"),
        (b'status_format = "jsn"', "Did you mean 'json'"),
        (b'lease = "soon"', "not a duration"),
        (b'namespace = "a b"', "Use only letters"),
        (b'kafka_sasl_mechanism = "SCRAM-SHA512"', "Did you mean 'SCRAM-SHA-512'"),
        (b"kafka_password = 1234", r"^headrace.toml: kafka_password must be text\. [^1]*$"),
        (b"bus = kafka://x", "line 1"),
        (b'bus = ""', "bus is empty"),
        (b'project = ""', "project is empty"),
        (b'secrets_dir = ""', "secrets_dir is empty"),
        (b'[targets.prod]\nvalue_store = ""', "targets.prod.value_store is empty"),
        (b"variables = { Region = 1, region = 2 }", "'region' twice"),
        (b'[targets.staging]\ntarget = "prod"', "databricks.target"),
        ("slots = 4".encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, text, message):
    (tmp_path / "headrace.toml").write_bytes(text)
    with pytest.raises(UsageError, match=message):
        load_settings()


def test_a_target_overrides_the_file_and_if_named_by_a_flag_the_environment(tmp_path, monkeypatch):
    (tmp_path / "headrace.toml").write_text(
        'target = "dev"\n[variables]\na = 1\nb = 1\n[targets.dev]\nslots = 2\n'
        '[targets.prod]\nbus = "kafka://prod:9092"\nvariables = {b = 2}\n'
    )
    monkeypatch.setenv("HEADRACE_BUS", "mine")
    assert (load_settings().bus, load_settings().slots) == ("mine", 2)
    prod = load_settings(target="prod")
    assert (prod.bus, prod.variables) == ("kafka://prod:9092", {"a": 1, "b": 2})
    with pytest.raises(UsageError, match="Did you mean 'prod'"):
        load_settings(target="prd")


def test_a_password_is_kept_whole_and_never_shown(monkeypatch):
    monkeypatch.setenv("HEADRACE_KAFKA_PASSWORD", " hunter2 \n")
    monkeypatch.setenv("HEADRACE_KAFKA_TLS", "false")
    settings = load_settings().with_default_queues("default")
    assert (settings.kafka_password, settings.kafka_tls) == (" hunter2 ", False)
    assert "hunter2" not in f"{settings} {settings.__rich_repr__()}"


def test_the_buss_password_is_no_secret_for_tasks_even_in_their_folder(tmp_path):
    (tmp_path / "mounted").mkdir()
    for name in ("db", "kafka"):
        (tmp_path / "mounted" / name).write_text("hunter2")
    (tmp_path / "headrace.toml").write_text(
        'secrets_dir = "mounted"\nkafka_password_file = "mounted/kafka"\n'
    )
    assert SecretStore(load_settings()).all() == {"db": "hunter2"}


def test_nothing_that_is_deployed_can_ask_for_the_consoles_client_secret(monkeypatch):
    monkeypatch.setenv("HEADRACE_SECRET_OIDC_CLIENT_SECRET", "hunter2")
    store = SecretStore(load_settings())
    with pytest.raises(UsageError, match="only for the console"):
        store.get("OIDC-client-secret")
    assert "hunter2" not in store.mask_message("it is hunter2")


def test_both_files_count_entry_by_entry(tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "headrace.toml").write_text(
        'url = "http://127.0.0.1:1"\ninclude = ["own"]\nvariables = {a = 1, B = 1}\n'
        '[targets.prod]\nproject = "sales"\nvariables = {c = 1}\n[targets.test]\nslots = 7\n'
    )
    (tmp_path / "headrace.toml").write_text(
        'bus = "kafka://near:9092"\nvariables = {b = 2}\n'
        '[targets.prod]\nproject = "other"\ninclude = ["other"]\nvariables = {d = 2}\n'
    )
    prod = load_settings(tmp_path / "code", target="prod")
    assert (prod.bus, prod.url) == ("kafka://near:9092", None)
    assert (prod.project, prod.variables) == ("sales", {"a": 1, "b": 2, "c": 1, "d": 2})
    assert prod.include == ("other",)
    assert load_settings(tmp_path / "code", target="test").slots == 7


@pytest.mark.parametrize(
    ("file", "given", "message"),
    [
        ("", {"url": "http://127.0.0.1:1", "namespace": "staging"}, "namespace 'staging'"),
        (
            'url = "http://127.0.0.1:1"\n[targets.staging]\nnamespace = "staging"',
            {"target": "staging"},
            "namespace 'staging'",
        ),
        ("", {"token": "hr_abc"}, "no `url`"),
        ("", {"bus": ""}, "--bus is empty"),
    ],
)
async def test_a_client_refuses_what_it_would_ignore(tmp_path, file, given, message):
    (tmp_path / "headrace.toml").write_text(file)
    async with AsyncClient(**given) as client:
        with pytest.raises(UsageError, match=message):
            await client.runs()


def test_a_service_refuses_a_target_that_names_only_a_console(tmp_path, site):
    (tmp_path / "headrace.toml").write_text('[targets.prod]\nurl = "http://127.0.0.1:1"')
    done = site.cli("up", "absent", "--target", "prod", status=2, env={"HEADRACE_BUS": ""})
    assert "[targets.prod] has a `url` and no `bus`" in done.stderr
