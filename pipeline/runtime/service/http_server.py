"""Serving a page on threads of its own."""

import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import waitress
from flask import Flask
from waitress.wasyncore import close_all

from ..manifest import BundleError
from .access import guard, is_loopback

FAREWELL_SECONDS = 3  # for the last requests, and for a service's receivers to get the last events


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (while")[0].rstrip(".")
        raise BundleError(f"can't listen on {host}, port {port}: {reason}; choose another --host or --port") from None


@contextmanager
def serving(app: Flask, listener: socket.socket, token: str, cookie: str, **limits: int) -> Iterator[str]:
    """Answer requests, and yield the address to open. The token is needed unless only this machine can ask."""
    host, port = listener.getsockname()[:2]
    is_local = is_loopback(host)
    guard(app, None if is_local else token, cookie)
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # it would report each request that has to wait
    channels: dict[int, Any] = {}
    server = waitress.create_server(app, channels, sockets=[listener], **limits)
    (thread := threading.Thread(target=server.run, daemon=True)).start()
    name = socket.gethostname() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    try:
        yield f"http://{name}:{port}/" + ("" if is_local else f"?token={token}")
    finally:
        server.task_dispatcher.shutdown(timeout=FAREWELL_SECONDS)
        server.trigger.pull_trigger(lambda: close_all(channels))  # on the server's own thread, which then ends
        thread.join(FAREWELL_SECONDS)
