"""Sends one e-mail through the SMTP server whose URL a secret holds."""

import hashlib
import html
import mimetypes
import smtplib
import ssl
from collections.abc import Iterator
from contextlib import closing, suppress
from email.headerregistry import Address
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import formatdate
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

from headrace.extending import Call, Completion, Task, add_task, checks, without_none
from headrace.templating.locations import to_location
from headrace.templating.pieces import Value, as_text
from headrace_events.config.loopback import LOOPBACK
from headrace_model import limits
from headrace_model.bindings import Literal
from headrace_model.errors import BadValue, DefinitionError, HeadraceError

_RECIPIENTS = ("to", "cc", "bcc")
_PORTS = {"smtp": 587, "smtps": 465}
_TIMEOUT_SECONDS = 120
_ATTACHMENT_BYTES = 25 * limits.MIB


def send_email(
    to: Any,
    subject: Any,
    body: Any = None,
    *,
    connection: str = "smtp",
    html: Any = None,
    sender: Any = None,
    cc: Any = None,
    bcc: Any = None,
    reply_to: Any = None,
    attachments: Any = None,
    **options: Any,
) -> Any:
    """Send an e-mail through the server whose `smtp://` URL is in the secret `connection`."""
    inputs = without_none(to=to, cc=cc, bcc=bcc, sender=sender, reply_to=reply_to)
    inputs |= without_none(subject=subject, body=body, html=html, attachments=attachments)
    return add_task("email", inputs, {"connection": connection}, called="send_email", **options)


def validate(task: Task, root: Path) -> None:
    checks.require_secret_name(task, "connection")
    checks.static_pieces(task, "subject")
    if not any(any(checks.items_of(task, name)) for name in _RECIPIENTS):
        raise DefinitionError("An e-mail needs someone to go to.")
    for name in (*_RECIPIENTS, "sender", "reply_to"):
        for each in checks.items_of(task, name):
            if isinstance(each, Literal):
                _address(each.value)


def execute(call: Call) -> Completion:
    name = call.task.config["connection"]
    server = _Server.parse(name, call.context.secret(name))
    if not (sender := call.input("sender") or server.sender):
        raise BadValue(f"Give sender=, or end the URL in the secret {name!r} with ?from=ADDRESS.")
    addresses = {field: _addresses(call.input(field)) for field in (*_RECIPIENTS, "reply_to")}
    recipients = list(dict.fromkeys(a.addr_spec for field in _RECIPIENTS for a in addresses[field]))
    if not recipients:
        raise BadValue("The e-mail has nobody to go to.")
    message = _compose(call, _address(sender), addresses)
    try:
        refused = server.send(message, recipients)
    except OSError as error:  # as all of smtplib's are
        raise HeadraceError(f"{server.host} did not take the e-mail: {error}") from None
    if refused:  # not to be retried, or the others would get it again
        raise BadValue(f"The e-mail went to the others, but {server.host} refused: {refused}")
    print(f"Sent {message['Subject']!r} to {', '.join(recipients)}.")
    return Completion()


def _compose(call: Call, sender: Address, addresses: dict[str, list[Address]]) -> EmailMessage:
    message = EmailMessage(SMTP.clone(cte_type="7bit"))
    message["From"], message["Date"] = sender, formatdate(localtime=True)
    # Without its "=?", a value cannot pass for an encoded word, which might hide a line break.
    message["Subject"] = " ".join(call.text("subject").split()).replace("=?", "=\u200b?")
    for header, field in (("To", "to"), ("Cc", "cc"), ("Reply-To", "reply_to")):
        if addresses[field]:
            message[header] = addresses[field]
    body = call.text("body")
    if "html" in call.task.inputs:
        page = "".join(map(_as_html, call.pieces_of("html")))
        if body:
            message.set_content(body)
        (message.add_alternative if body else message.set_content)(page, subtype="html")
    else:
        message.set_content(body)
    for file, content in _attachments(call):
        type, encoding = mimetypes.guess_type(file.name)
        main, sub = (type if type and not encoding else "application/octet-stream").split("/")
        message.add_attachment(content, maintype=main, subtype=sub, filename=file.name)
    # Mail systems drop a message whose id they have seen: right for a retry, not for a correction.
    message["Message-ID"] = f"<{call.context.idempotency_key}.{_digest(message)}@headrace.invalid>"
    return message


def _digest(message: EmailMessage) -> str:
    """Covers all but the date and the boundaries between parts, which are not chosen yet."""
    digest = hashlib.sha256()
    for part in message.walk():
        headers = [(name, str(value)) for name, value in part.items() if name != "Date"]
        digest.update(ascii((headers, part.is_multipart() or part.get_payload())).encode())
    return digest.hexdigest()[:16]


def _as_html(piece: str | Value) -> str:
    """A value is text, unless it went through the `safe` filter."""
    if isinstance(piece, str):
        return piece
    return piece.text if hasattr(piece.data, "__html__") else html.escape(piece.text)


def _attachments(call: Call) -> Iterator[tuple[Path, bytes]]:
    bytes_left = _ATTACHMENT_BYTES
    for file in (Path(to_location(each)) for each in call.pieces_of_each("attachments")):
        try:
            with file.open("rb") as opened:
                content = opened.read(bytes_left + 1)
        except OSError as error:
            raise HeadraceError(f"Cannot attach {file}: {error.strerror}.") from None
        if (bytes_left := bytes_left - len(content)) < 0:
            limit = limits.describe_size(_ATTACHMENT_BYTES)
            raise BadValue(f"With {file}, the attachments are past the limit of {limit}.")
        yield file, content


def _addresses(given: Any) -> list[Address]:
    if isinstance(given, list):
        return [address for each in given for address in _addresses(each)]
    return [] if given is None else [_address(given)]


def _address(given: Any) -> Address:
    text = as_text(given).strip()
    with suppress(Exception):  # on bad text, the parser raises errors of many types
        header: Any = SMTP.header_factory("to", text)
        (address,) = header.addresses
        if text.isprintable() and address.username and address.domain and not header.defects:
            return address  # type: ignore[no-any-return]
    raise BadValue(f"{text!r:.80} is not one e-mail address. Give several as a list.")


class _Server(NamedTuple):
    host: str
    port: int
    tls: str  # "implicit", "starttls" or "off"
    login: tuple[str, str] | None
    sender: str | None

    @classmethod
    def parse(cls, name: str, secret: str) -> "_Server":
        with suppress(ValueError, KeyError):
            url = urlsplit(secret.strip())
            options, port = dict(parse_qsl(url.query.replace("+", "%2B"))), _PORTS[url.scheme]
            default = "off" if url.hostname in LOOPBACK else "starttls"
            if url.port == _PORTS["smtps"]:  # where a server says nothing until TLS has begun
                default = "implicit"
            tls = "implicit" if url.scheme == "smtps" else options.get("tls", default)
            login = (unquote(url.username), unquote(url.password or "")) if url.username else None
            if url.hostname and tls in ("implicit", "starttls", "off"):
                return cls(url.hostname, url.port or port, tls, login, options.get("from"))
        raise BadValue(
            f"The secret {name!r} must look like smtp://user:password@host:587?from=ADDRESS, "
            "with any special character of the password percent-encoded."
        )

    def send(self, message: EmailMessage, recipients: list[str]) -> dict[str, Any]:
        """Returns the recipients that were refused. It raises if all of them were."""
        trust, place = ssl.create_default_context(), (self.host, self.port)
        with closing(
            smtplib.SMTP_SSL(*place, timeout=_TIMEOUT_SECONDS, context=trust)
            if self.tls == "implicit"
            else smtplib.SMTP(*place, timeout=_TIMEOUT_SECONDS)
        ) as smtp:
            if self.tls == "starttls":
                smtp.ehlo()
                if not smtp.has_extn("starttls"):
                    raise HeadraceError(
                        f"{self.host} offers no encryption. To do without, add tls=off to its URL."
                    )
                smtp.starttls(context=trust)
            if self.login:
                smtp.login(*self.login)
            refused = smtp.send_message(message, to_addrs=recipients)
            with suppress(OSError):  # it is sent, however the server says goodbye
                smtp.quit()
        return refused
