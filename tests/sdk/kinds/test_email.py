import email
import email.policy
import ssl
from contextlib import contextmanager
from pathlib import Path

import pytest
import trustme
from aiosmtpd.smtp import AuthResult

from headrace import send_email
from headrace.execution.context import Context
from headrace.kinds import email as kind
from tests.support.one_task import error, mistake, outcome, result
from tests.support.receivers import SmtpServer


class Mailbox(list):
    async def handle_RCPT(self, server, session, envelope, address, options):
        if address.startswith("nobody"):
            return "550 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        self.append((envelope.rcpt_tos, message))
        return "250 OK"


@contextmanager
def serving(**options):
    mailbox = Mailbox()
    controller = SmtpServer(mailbox, "127.0.0.1", 0, ready_timeout=30, **options)
    controller.start()
    mailbox.port = controller.port
    mailbox.place = f"127.0.0.1:{mailbox.port}?from=Headrace <flows+eu@example.com>"
    mailbox.secrets = {"smtp": f"smtp://{mailbox.place}"}
    try:
        yield mailbox
    finally:
        controller.stop()


@pytest.fixture
def mailbox():
    with serving() as mailbox:
        yield mailbox


def test_values_stay_text_in_every_part(mailbox):
    Path("2026-03-01.csv").write_bytes(b"a\r\n\xff")
    using = {"v": "é <b>\r\nBcc: x@example.com", "team": ["b@example.com", "C <c@example.com>"]}
    result(
        lambda: send_email(
            ["a@example.com", "{{ team }}"],
            "On {{ ds }}: {{ v }}",
            "{{ ds }}\n.\né",
            html="{{ '<hr>' | safe }}<p>{{ v }}</p>",
            bcc="d@example.com",
            attachments=["{{ ds }}.csv"],
            using=using,
        ),
        secrets=mailbox.secrets,
    )
    ((recipients, message),) = mailbox
    assert recipients == [f"{name}@example.com" for name in "abcd"]
    assert (message["From"], message["Bcc"]) == ("Headrace <flows+eu@example.com>", None)
    assert message["Subject"] == "On 2026-03-01: é <b> Bcc: x@example.com"
    assert message.get_body("plain").get_content().splitlines() == ["2026-03-01", ".", "é"]
    assert "<hr><p>é &lt;b&gt;" in message.get_body("html").get_content()
    (file,) = message.iter_attachments()
    assert (file.get_filename(), file.get_payload(decode=True)) == ("2026-03-01.csv", b"a\r\n\xff")


def test_a_corrected_mail_has_another_id_and_a_repeat_has_the_same(mailbox, monkeypatch):
    def id_of(file="1", **changes):
        Path("a.csv").write_text(file)
        fields = {"to": "a@example.com", "subject": "Hi", "body": "1", "html": "1"} | changes
        result(lambda: send_email(**fields, attachments="a.csv"), secrets=mailbox.secrets)
        return mailbox[-1][1]["Message-ID"]

    monkeypatch.setattr(Context, "idempotency_key", "as-in-a-rerun")
    first = id_of()
    assert id_of() == first
    corrected = [id_of(**{field: "b@example.com"}) for field in ("to", "subject", "body", "html")]
    assert len({first, *corrected, id_of(file="2")}) == 6
    monkeypatch.setattr(Context, "idempotency_key", "another-run")
    assert id_of() != first


def test_one_value_is_one_address(mailbox):
    using = {"who": "a@example.com, b@example.com"}
    said = error(lambda: send_email("{{ who }}", "Hi", using=using), secrets=mailbox.secrets)
    assert "not one e-mail address" in said
    assert mailbox == []


def test_a_mail_that_reached_some_is_not_sent_again(mailbox):
    to = ["a@example.com", "nobody@example.com"]
    done = outcome(lambda: send_email(to, "Hi", retries=2), secrets=mailbox.secrets)
    assert (done.state, done.attempts, len(mailbox)) == ("failed", 1, 1)
    assert "nobody@example.com" in done.error


def test_a_password_goes_only_to_a_trusted_server(mailbox, monkeypatch):
    def send(server):
        url = f"smtp://me:p%40ss-word@{server.place}&tls=starttls"
        return outcome(lambda: send_email("a@example.com", "Hi"), secrets={"smtp": url})

    def note(server, session, envelope, mechanism, login):
        passwords.append(login.password)
        return AuthResult(success=True)

    assert "offers no encryption" in send(mailbox).error
    authority, tls, passwords = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    with serving(tls_context=tls, authenticator=note) as secure:
        assert "CERTIFICATE_VERIFY_FAILED" in send(secure).error
        assert passwords == []
        authority.cert_pem.write_to_path("authority.pem")
        monkeypatch.setenv("SSL_CERT_FILE", "authority.pem")
        assert (send(secure).state, passwords, len(secure)) == ("success", [b"p@ss-word"], 1)


def test_smtps_and_its_port_are_encrypted_from_the_start(monkeypatch):
    def send(scheme):
        secrets = {"smtp": f"{scheme}://{secure.place}"}
        return outcome(lambda: send_email("a@example.com", "Hi"), secrets=secrets)

    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    with serving(ssl_context=tls) as secure:
        assert "CERTIFICATE_VERIFY_FAILED" in send("smtps").error
        authority.cert_pem.write_to_path("authority.pem")
        monkeypatch.setenv("SSL_CERT_FILE", "authority.pem")
        assert send("smtps").state == "success"
        monkeypatch.setitem(kind._PORTS, "smtps", secure.port)
        assert (send("smtp").state, len(secure)) == ("success", 2)


def test_mistakes_are_found_at_load_time():
    for address in ("ops", "a@", "a@example.com; b@example.com", "a@example.com\nBcc: b@c.d", 3):
        assert "not one e-mail address" in mistake(lambda: send_email(address, "Hi"))  # noqa: B023
    assert "someone to go to" in mistake(lambda: send_email([], "Hi"))
    assert "name of a secret" in mistake(lambda: send_email("a@b.c", "Hi", connection="smtp://x"))
