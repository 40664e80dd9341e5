"""Whose certificates an HTTPS client accepts."""

import os
import ssl

import httpx


def trusted_authorities() -> ssl.SSLContext:
    """Those that the environment names, or else the public ones of httpx and the system's."""
    trust = httpx.create_ssl_context()
    if not (os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR")):
        trust.load_default_certs()
    return trust
