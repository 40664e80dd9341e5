"""A client trusts a console whose certificate the system trusts."""

import asyncio
import ssl

import pytest

from headrace import Unreachable
from headrace.client.http.connection import HttpConnection
from tests.support.web_server import WebServer


async def ask(url):
    link = HttpConnection(url, "token")
    try:
        return await link.call("GET", "/runs", dict)
    finally:
        await link.close()


def test_the_systems_certificate_authorities_are_trusted(monkeypatch):
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.delenv(name, raising=False)
    server = WebServer()
    authority, url = server.use_tls(), server.url
    with server.will(body=b'{"items": []}'):
        with pytest.raises(Unreachable, match="CERTIFICATE_VERIFY_FAILED"):
            asyncio.run(ask(url))
        # In place of adding the authority to this machine's store.
        monkeypatch.setattr(
            ssl.SSLContext, "set_default_verify_paths", lambda self: authority.configure_trust(self)
        )
        assert asyncio.run(ask(url)) == {"items": []}
