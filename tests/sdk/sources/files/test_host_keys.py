"""A password goes only to a server whose host key is known."""

import json
from contextlib import closing
from datetime import UTC, datetime

import paramiko
import pytest

from headrace.connections.file_systems import Connection
from headrace.sources.tables.polling import open_reader
from headrace_model.errors import HeadraceError
from headrace_model.triggers import Table
from tests.support.file_watching import drop

OTHER_KEY = paramiko.ECDSAKey.generate()


def public(key):
    return f"{key.get_name()} {key.get_base64()}"


@pytest.fixture
def know(sftp, tmp_path):
    """Writes the user's known_hosts."""

    def know(text):
        hashed = paramiko.HostKeys.hash_host(sftp.name)
        keys = {"key": public(sftp.keys[-1]), "other": public(OTHER_KEY)}
        lines = text.format(host=sftp.name, hashed=hashed, **keys)
        drop(tmp_path, "home/.ssh/known_hosts", text=lines)

    return know


def refusal(sftp, **options):
    with pytest.raises(HeadraceError) as refused:
        Connection(sftp.url, sftp.login | options)
    assert sftp.logins == []
    return str(refused.value)


def logs_in(sftp, **options):
    Connection(sftp.url, sftp.login | options).close()
    return sftp.logins == [sftp.PASSWORD]


async def test_an_unknown_key_is_an_error_whose_advice_works(watch, sftp, inbox, monkeypatch):
    monkeypatch.setenv("HEADRACE_SECRET_STORE", json.dumps(sftp.login))
    drop(inbox, "a")
    watching = watch(f"{sftp.url}/inbox", poll="100ms", secret="store")
    advice = f'"host_key": "{sftp.keys[0].fingerprint}"'
    error = await watching.next_error()
    assert "is unknown" in error
    assert advice in error
    assert sftp.logins == []

    mended = sftp.login | json.loads(f"{{{advice}}}")
    monkeypatch.setenv("HEADRACE_SECRET_STORE", json.dumps(mended))
    assert await watching.next_run() == ["a"]


async def test_a_key_that_changes_between_connections_is_refused(watch, sftp, inbox):
    watching = watch(f"{sftp.url}/inbox", poll="100ms", secret="store")
    assert await watching.next_error() is None
    sftp.keys = [OTHER_KEY]
    sftp.drop_connections()
    error = await watching.next_error()
    assert f"{OTHER_KEY.fingerprint}, which is not the one in the secret" in error
    assert sftp.logins == [sftp.PASSWORD]


@pytest.mark.parametrize(
    "text",
    [
        "{host} {key}",
        "{hashed} {key} a comment",
        "alias,[127.0.0.?]:* {key}",
        "{host} {other}\n{host} {key}",
        "# note\n\n@cert-authority * {other}\n{host} ssh-rsa !\n|1|x {key}\n{host} {key}",
    ],
)
def test_known_hosts_vouches_for_a_server(sftp, know, text):
    know(text)
    assert logs_in(sftp)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("{host} {other}", "is not the one in ~/.ssh/known_hosts"),
        ("127.0.0.1 {key}", "is unknown"),
        ("*,!{host} {key}", "is unknown"),
        ("#old,{host} {key}", "is unknown"),
        ("{host} {key}\n@revoked * {key}", "revokes"),
    ],
)
def test_known_hosts_does_not_vouch_for_a_server(sftp, know, text, complaint):
    know(text)
    error = refusal(sftp)
    assert complaint in error
    assert sftp.keys[0].fingerprint in error


def test_a_server_with_several_keys_is_asked_for_the_known_one(sftp, know):
    sftp.keys.append(paramiko.RSAKey.generate(2048))
    know("{host} {key}")
    assert logs_in(sftp)


def test_a_key_in_the_secret_overrules_known_hosts(sftp, know):
    know("{host} {key}")
    assert "is not the one in the secret" in refusal(sftp, host_key=public(OTHER_KEY))
    know("{host} {other}")
    assert logs_in(sftp, host_key=public(sftp.keys[0]))


@pytest.mark.parametrize("host_key", ["", "yes", "ssh-rsa !", False])
def test_a_malformed_host_key_is_refused(sftp, host_key):
    assert "must be a fingerprint" in refusal(sftp, host_key=host_key)


def test_neither_an_option_nor_a_chained_url_skips_the_check(sftp):
    assert "is unknown" in refusal(sftp, host_key_policy="auto_add")
    with pytest.raises(HeadraceError, match="unchecked"):
        Connection(f"simplecache::{sftp.url}/inbox", {"sftp": sftp.login})
    assert sftp.logins == []


def test_a_table_on_sftp_is_checked_too(sftp, know):
    secret = json.dumps(sftp.login)
    table = Table(f"{sftp.url}/orders", secret="store")
    with pytest.raises(HeadraceError, match="is unknown"):
        open_reader(table, secret)
    assert sftp.logins == []

    know("{host} {key}")
    reader = open_reader(table, secret)
    with closing(reader), pytest.raises(HeadraceError, match="no Delta or Iceberg table"):
        reader.position_at(datetime.now(UTC))
