"""Opens a port, for the console or for a service's health and metrics."""

import socket

from headrace_model.errors import UsageError


def listen(host: str, port: int) -> socket.socket:
    if not host:  # an unset variable in a script must not mean every address
        raise UsageError("--host is empty. Give an address, such as 127.0.0.1 or 0.0.0.0.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError, TypeError) as error:
        raise UsageError(
            f"Cannot listen on port {port} of {host} ({error}). Pass another --port or --host."
        ) from None
    # Connections inherit it. Without it, each answer on a kept connection is 40 ms late.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
