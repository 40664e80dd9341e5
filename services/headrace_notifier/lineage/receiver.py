"""Posts one event, and says what the answer means. No text of an exception gets out."""

from enum import Enum, auto
from typing import NamedTuple

import requests
from openlineage.client.serde import Serde
from openlineage.client.transport.http import HttpConfig, HttpTransport

from headrace_events.config.secret_store import SecretStore, key_of
from headrace_events.config.settings import OPENLINEAGE_KEY, Settings
from headrace_model.errors import UsageError
from headrace_notifier.core.lineage.backlog import LineageEvent
from headrace_notifier.lineage.run_events import masked, run_event

_TIMEOUT_SECONDS = 30
_ANSWER_LENGTH = 300
_ENDPOINT = "api/v1/lineage"


class Verdict(Enum):
    ACCEPTED = auto()
    INVALID = auto()  # it says that this event is at fault
    CRASHED = auto()  # this event may be at fault, or the receiver
    UNAVAILABLE = auto()  # no other event would fare better


class Answer(NamedTuple):
    verdict: Verdict
    error: str = ""
    json: bytes = b""  # the event, if it may be at fault


_VERDICTS = {
    400: Verdict.INVALID,
    409: Verdict.INVALID,
    413: Verdict.INVALID,
    422: Verdict.INVALID,
    500: Verdict.CRASHED,
}


class Receiver:
    def __init__(self, settings: Settings, trusted: str | bool) -> None:
        """`trusted` is the file of certificate authorities, or True for the usual ones."""
        url = (settings.openlineage_url or "").rstrip("/")
        self.url = url if url.endswith("/lineage") else f"{url}/{_ENDPOINT}"
        self._secrets = SecretStore(settings)
        session = requests.Session()
        session.max_redirects = 0  # most would turn the post into a GET, which would succeed
        # The sender retries, with no thread held meanwhile.
        retry = {"total": 0, "read": False}
        self._config = HttpConfig(self.url, "", _TIMEOUT_SECONDS, session=session, retry=retry)
        self._transport = HttpTransport(self._config)
        self._transport.verify = trusted

    def close(self) -> None:
        self._transport.close()

    def post(self, stored: LineageEvent) -> Answer:
        """It blocks. Secrets are read each time, so that a new key needs no restart."""
        try:
            key = self._secrets.all().get(key_of(OPENLINEAGE_KEY), "").strip()
            masker = self._secrets.masker()
        except UsageError as error:
            return Answer(Verdict.UNAVAILABLE, str(error))
        if not (key.isascii() and key.isprintable()):
            problem = f"The secret {OPENLINEAGE_KEY!r} must be one line of ASCII text."
            return Answer(Verdict.UNAVAILABLE, problem)
        self._config.custom_headers = {"Authorization": f"Bearer {key}"} if key else {}
        event = run_event(stored, self._secrets, masker)
        try:
            response = self._transport.emit(event)
        except requests.RequestException as error:
            if error.response is None:
                return Answer(Verdict.UNAVAILABLE, f"{self.url} {_describe_failure(error)}")
            response = error.response
        if 200 <= (status := response.status_code) < 300:
            return Answer(Verdict.ACCEPTED)
        problem = f"{self.url} answered with HTTP status {status}."
        if status not in _VERDICTS:
            return Answer(Verdict.UNAVAILABLE, problem + _advice(status))
        said = " ".join(masked(response.text, masker).split())[:_ANSWER_LENGTH]
        problem += f" It said: {said!r}." if said else ""
        return Answer(_VERDICTS[status], problem, Serde.to_json(event).encode())


def _describe_failure(error: requests.RequestException) -> str:
    if isinstance(error, requests.exceptions.SSLError):
        return "failed the TLS handshake. If its authority is private, set SSL_CERT_FILE."
    if isinstance(error, requests.Timeout):
        return f"did not answer in {_TIMEOUT_SECONDS} s."
    return f"cannot be reached ({type(error).__name__}). Check openlineage_url."


def _advice(status: int) -> str:
    if status in (401, 403):
        return f" Check the secret {OPENLINEAGE_KEY!r}."
    if status < 400:
        return " Set openlineage_url to the URL that it redirects to."
    return " Check openlineage_url." if status in (404, 405) else ""
