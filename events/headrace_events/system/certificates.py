"""Which servers' certificates are trusted."""

import os
import ssl


def trusted_authorities() -> ssl.SSLContext:
    """The certificate authorities that the environment names, or else httpx's and the system's."""
    import httpx  # slow to import

    trust = httpx.create_ssl_context()
    if not (os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR")):
        trust.load_default_certs()
    return trust
