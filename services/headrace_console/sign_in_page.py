"""The page that asks for a token, or offers single sign-on."""

from html import escape
from importlib import resources
from urllib.parse import quote, urlencode

from fastapi import Request, Response
from starlette.responses import HTMLResponse

START, CALLBACK = "/sign-in/start", "/sign-in/callback"
CHALLENGE = {"www-authenticate": "Bearer"}
_CARD = resources.files("headrace_console").joinpath("sign_in.html").read_text("utf-8")
_ALERT = '<p class="refusal" role="alert">{error}</p>'
_TOKEN_HELP = """<p class="muted">Open the link that <code>headrace up</code> printed, or paste a
  token from <code>headrace token create NAME</code>.</p>"""
_TOKEN_FORM = """<form class="fields" method="post" action="/sign-in">
  <input type="hidden" name="next" value="{next}">
  <label class="field">Token <input type="password" name="token" autocomplete="current-password"
    required autofocus></label>
  <button class="button primary">Sign in</button>
</form>"""
# A link, since the Content-Security-Policy lets no form lead to another host.
_SIGN_ON = """<a class="button primary" href="{start}">Sign in with single sign-on</a>
<details><summary class="muted">Use a token</summary>{form}</details>"""


def sign_in_page(
    request: Request, after: str, error: str, status: int = 401, *, asks_again: bool = False
) -> Response:
    alert, form = _ALERT.format(error=escape(error)), _TOKEN_FORM.format(next=escape(after))
    if request.app.state.provider is None:
        return card("Sign in to Headrace", _TOKEN_HELP + alert + form, status)
    query = urlencode({"next": after} | ({"again": "1"} if asks_again else {}))
    choices = _SIGN_ON.format(start=escape(f"{START}?{query}"), form=form)
    return card("Sign in to Headrace", alert + choices, status)


def card(title: str, html: str, status: int = 200) -> Response:
    return HTMLResponse(_CARD.format(title=title, body=html), status, CHALLENGE)


def local_address(address: str) -> str:
    """A page of this console, whatever was asked for. To a browser, //name is another host."""
    path, _, query = address.partition("?")
    return f"/{quote(path, safe='/%').lstrip('/')}{'?' if query else ''}{query}"
