from datetime import timedelta

import pytest

from headrace_events.settings import load_settings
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
        (b"bus = kafka://x", "line 1"),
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
