"""Chromium, cut off from every host but a folder that is served here."""

import shutil
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

needs_chromium = pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
FLAGS = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextmanager
def chromium(*flags):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[*FLAGS, *flags])


@contextmanager
def opened_in(browser, folder, path="", routes=None, **options):
    """A page of the folder. No script on it may fail, or ask another host for anything."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=folder))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    address, faults = f"http://127.0.0.1:{server.server_port}/", []
    try:
        with browser.new_page(**options) as page:
            page.set_default_timeout(120_000)
            page.on("pageerror", faults.append), page.on("dialog", faults.append)
            page.on("request", lambda request: address in request.url or faults.append(request.url))
            for pattern, handler in (routes or {}).items():
                page.route(pattern, handler)
            page.goto(address + path)
            yield page
            assert not faults
    finally:
        server.shutdown(), server.server_close()


@contextmanager
def opened(folder, *flags):
    with chromium(*flags) as browser, opened_in(browser, folder) as page:
        yield page
