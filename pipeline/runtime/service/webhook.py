"""Posting each event to an address, as JSON."""

import base64
import json
import threading
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from urllib.parse import SplitResult, quote, unquote

from ..video.addresses import redact_source
from .outbox import Outbox, event_fields
from .store import Store, StoredEvent

WEBHOOK_SCHEMES = {"http": HTTPConnection, "https": HTTPSConnection}
WEBHOOK_SECONDS = 10


class Webhook(Outbox):
    """It follows no redirection, which would lose the event's body or give it to another host."""

    def __init__(self, url: SplitResult, store: Store, stop: threading.Event) -> None:
        super().__init__("webhook", f"the webhook at {redact_source(url.geturl())}", store, stop)
        self._url, self._headers = url, {"Content-Type": "application/json"}
        self._target = quote((url.path or "/") + (f"?{url.query}" if url.query else ""), safe="%/?&=+:;,@!$'()*[]")
        if url.username:
            login = unquote(f"{url.username}:{url.password or ''}")
            self._headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"

    def send(self, event: StoredEvent) -> None:
        kind = WEBHOOK_SCHEMES[self._url.scheme]
        try:
            with closing(kind(self._url.hostname, self._url.port, timeout=WEBHOOK_SECONDS)) as connection:
                connection.request("POST", self._target, json.dumps(event_fields(event)), self._headers)
                status = connection.getresponse().status
        except HTTPException as error:
            raise OSError(type(error).__name__) from None
        if not 200 <= status < 300:
            raise OSError(f"it answers with status {status}")
