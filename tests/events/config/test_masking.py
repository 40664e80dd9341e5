"""The forms in which a secret is recognised, whole, cut short or arriving in pieces."""

import base64
import html
import json
import shlex
from urllib.parse import quote, quote_plus

import pytest

from headrace_events.config.masking import Masker
from headrace_events.config.secret_store import SecretStore
from headrace_events.config.settings import Settings
from headrace_model.errors import UsageError

SECRET = "Zq7'x\\é /Kp\"29vLm"
KEY = "-----BEGIN KEY-----\nMIIEvQIBADANBgkqhkiG9w0BAQEFAASC\nq8Zr71xT\n-----END KEY-----"


@pytest.mark.parametrize(
    "form", [str, repr, json.dumps, shlex.quote, quote, quote_plus, lambda s: s.encode().hex()]
)
def test_each_form_is_found_and_masked_at_any_offset(form):
    masker = Masker([SECRET])
    for offset in (*range(5), *range(65525, 65540)):
        text = f"{'é' * offset}{form(SECRET)}."
        assert masker.finds(text)
        assert masker.mask(text).strip("é'\"") in ("***.", "***'.", '***".')


@pytest.mark.parametrize("user", ["a", "ab", "abc"])
def test_basic_credentials_are_found(user):
    assert Masker([SECRET]).finds(base64.b64encode(f"{user}:{SECRET}".encode()).decode())


def test_parts_that_are_used_alone_are_masked():
    masker = Masker([KEY, "postgres://app:p%40ssw0rd@db/x", '{"user": "anna", "token": "t0k3n"}'])
    text = "q8Zr71xT p@ssw0rd t0k3n anna postgres://db/y -----END KEY-----"
    assert masker.mask(text) == "*** *** *** anna postgres://db/y -----END KEY-----"


def test_a_secret_cut_short_is_masked_but_not_refused():
    masker = Masker([SECRET])
    assert masker.mask(f"not {SECRET!r:.14}.") == "not '***."
    assert not masker.finds(SECRET[:-1])


def test_overlapping_secrets_leave_nothing_of_either():
    assert Masker(["abcdef", "defghi"]).mask("<abcdefghi>") == "<***>"


def test_a_very_short_value_is_left_alone():
    assert Masker(["abc", ""]).mask("abc") == "abc"


def test_a_stream_is_masked_wherever_it_is_split():
    masker, text = Masker([SECRET, KEY]), f"a {SECRET} b {KEY} c\n"
    for split in range(len(text)):
        first, held = masker.release(text[:split])
        second, held = masker.release(held + text[split:])
        assert (first + second, held) == ("a *** b *** c\n", "")


def test_only_what_may_start_a_secret_is_held_back():
    assert Masker([SECRET]).release("50%... Zq7") == ("50%... ", "Zq7")


def test_the_environment_beats_the_folder(tmp_path, monkeypatch):
    (tmp_path / "db").write_text("from the file\n")
    (tmp_path / "api-key").write_text("only here\n")
    monkeypatch.setenv("HEADRACE_SECRET_DB", "from the environment")
    store = SecretStore(Settings(secrets_dir=str(tmp_path)))
    assert (store.get("db"), store.get("API_KEY")) == ("from the environment", "only here")
    with pytest.raises(UsageError, match="Did you mean 'api_key'"):
        store.get("apikey")


def test_a_message_is_masked_where_the_secrets_folder_is_missing(tmp_path, monkeypatch):
    monkeypatch.setenv("HEADRACE_SECRET_DB", SECRET)
    store = SecretStore(Settings(secrets_dir=str(tmp_path / "only-on-runners")))
    assert store.mask_message(f"No such host: {SECRET}") == "No such host: ***"


@pytest.mark.parametrize(
    ("secret", "part"),
    [
        ("host=db user=anna password=hunter2 sslmode=require", "hunter2"),
        ("host=db user=anna password='two words'", "two words"),
        ("Server=db;UID=anna;PWD={semi;colon};Encrypt=require", "semi;colon"),
        ("AccountName=anna;AccountKey=c2VjcmV0+a2V5==;Protocol=require", "c2VjcmV0+a2V5=="),
        ("https://db/x?authSource=anna&sig=ab%2Bcd99&ssl=require", "ab+cd99"),
        ("jdbc:postgresql://db/x?user=anna&password=hunter2", "hunter2"),
        ("Bearer abc.def.ghi", "abc.def.ghi"),
        ('{"users": [{"name": "anna", "password": "hunter2"}]}', "hunter2"),
        ('{"name": "anna", "api_keys": ["first-key", "second-key"]}', "second-key"),
        ('{"name": "anna", "url": "postgres://anna:hunter2@db/x"}', "hunter2"),
    ],
)
def test_the_password_in_a_connection_string_is_masked_alone(secret, part):
    assert Masker([secret]).mask(f"anna require <{part}>") == "anna require <***>"


def wrapped_at_64(text):
    encoded = base64.b64encode(text.encode()).decode()
    return "\n".join(encoded[at : at + 64] for at in range(0, len(encoded), 64))


@pytest.mark.parametrize(
    "form", [str.upper, str.lower, html.escape, lambda s: s.encode().hex().upper(), wrapped_at_64]
)
def test_forms_that_messages_and_tools_give_are_masked(form):
    secret = "".join(f"Zq{n}&" for n in range(24))
    assert set(Masker([secret]).mask(form(secret))) <= set("*\n=")


def test_files_that_share_a_name_are_refused_and_every_value_is_masked(tmp_path, monkeypatch):
    for name, value in {"db-url": "first value", "db_url": "second value", "api": "unused"}.items():
        (tmp_path / name).write_text(value)
    monkeypatch.setenv("HEADRACE_SECRET_API", "in use")
    store = SecretStore(Settings(secrets_dir=str(tmp_path)))
    assert store.masker().mask("first value, second value, unused") == "***, ***, ***"
    with pytest.raises(UsageError, match="db-url and db_url"):
        store.get("db-url")
