"""Publishing events and retained counts over MQTT, with Home Assistant's discovery."""

import json
import threading
import time
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import SplitResult, unquote

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from ..video.addresses import redact_source
from .outbox import Outbox, event_fields
from .store import Store, StoredEvent
from .watcher import Watcher

MQTT_PORTS = {"mqtt": 1883, "mqtts": 8883}
BROKER_SECONDS = 10  # for any reply; also the keep-alive, so the broker publishes the last will within 15
STATE_SECONDS = 0.5  # between looks at what has changed
MAX_STATE_LENGTH = 255  # Home Assistant's limit


class Sensor(NamedTuple):
    key: str  # in its topics, so never a user's text
    name: str
    state: object
    settings: "dict[str, str]"  # for Home Assistant
    component: str = "sensor"


class MqttPublisher(Outbox):
    def __init__(self, url: SplitResult, watcher: Watcher, store: Store, stop: threading.Event) -> None:
        super().__init__("mqtt", f"the broker at {redact_source(url.geturl())}", store, stop)
        self._url, self._watcher, self._device = url, watcher, f"edgepipe_{store.settings['device']}"
        self.topic = unquote(url.path).strip("/") or f"edgepipe/{store.settings['device']}"
        self._client: Client | None = None
        self._retained: dict[str, str] = {}  # what this connection has published
        self._looked_at = 0.0

    def connect(self) -> None:
        # The store is the queue, so each connection gets a client that has nothing left to send again.
        self._client = client = Client(CallbackAPIVersion.VERSION2, self._device, reconnect_on_failure=False)
        if self._url.username:
            client.username_pw_set(unquote(self._url.username), unquote(self._url.password or ""))
        if self._url.scheme == "mqtts":
            client.tls_set()
        client.will_set(f"{self.topic}/status", "offline", qos=1, retain=True)
        replies, has_replied = [], threading.Event()

        def on_connect(_client: Client, _data: Any, _flags: Any, reason: Any, _properties: Any) -> None:
            replies.append(reason)
            has_replied.set()

        client.on_connect = on_connect
        client.connect(str(self._url.hostname), self._url.port or MQTT_PORTS[self._url.scheme], BROKER_SECONDS)
        client.loop_start()
        if not has_replied.wait(BROKER_SECONDS) or replies[0].is_failure:
            raise OSError(str(replies[0]).lower() if replies else "it doesn't reply")
        self._retained, self._looked_at = {}, 0.0

    def disconnect(self) -> None:
        if self._client:
            self._client.publish(f"{self.topic}/status", "offline", qos=1, retain=True)  # leaving sends no will
            self._client.disconnect()
            self._client.loop_stop()
        self._client = None

    def send(self, event: StoredEvent) -> None:
        self._publish(f"{self.topic}/events", json.dumps(event_fields(event)), retain=False)
        self._looked_at = 0.0

    def keep_up(self) -> None:
        if not (self._client and self._client.is_connected()):
            raise OSError("the connection was lost")
        if time.monotonic() - self._looked_at < STATE_SECONDS:
            return
        self._looked_at, wanted = time.monotonic(), self._retained_messages()
        # An empty message removes a retained one, such as a removed line's, and with it Home Assistant's sensor.
        messages = dict.fromkeys(self.store.settings.get("retained", ()), "") | wanted
        for topic, payload in messages.items():
            if self._retained.get(topic) != payload:
                self._publish(topic, payload, retain=True)
        self._retained = wanted
        if sorted(wanted) != self.store.settings.get("retained"):
            self.store.save(retained=sorted(wanted))

    def _publish(self, topic: str, payload: str, retain: bool) -> None:
        assert self._client
        message = self._client.publish(topic, payload, qos=1, retain=retain)
        try:
            message.wait_for_publish(BROKER_SECONDS)
            is_taken = message.is_published()
        except (RuntimeError, ValueError) as error:
            raise OSError(str(error)) from None
        if not is_taken:
            raise OSError("it doesn't reply")

    def _retained_messages(self) -> dict[str, str]:
        device = {"identifiers": [self._device], "name": self.topic.replace("/", " "), "manufacturer": "edgepipe"}
        status = f"{self.topic}/status"
        messages = {status: "online", f"{self.topic}/counts": json.dumps(self.store.counts())}
        for sensor in self._sensors():
            topic = f"{self.topic}/{sensor.key}"
            config = {"name": sensor.name, "unique_id": f"{self._device}_{sensor.key}", "device": device}
            config |= {"state_topic": topic, "availability_topic": status, **sensor.settings}
            messages[f"homeassistant/{sensor.component}/{self._device}/{sensor.key}/config"] = json.dumps(config)
            messages[topic] = str(sensor.state)
        return messages

    def _sensors(self) -> Iterator[Sensor]:
        watcher, counts = self._watcher, self.store.counts()
        yield Sensor(
            "problem", "problem", "ON" if watcher.trouble else "OFF", {"device_class": "problem"}, "binary_sensor"
        )
        if watcher.verdict and not watcher.model.has_boxes:
            yield Sensor("answer", "answer", watcher.verdict[:MAX_STATE_LENGTH], {})
        growing = {"state_class": "total_increasing"}
        for shape in self.store.shapes.values():
            if shape.is_removed or shape.name not in counts:
                continue
            labels, prefix = counts[shape.name], f"{shape.kind}{shape.key}"
            for way in ("in", "out"):
                yield Sensor(f"{prefix}_{way}", f"{shape.name} {way}", sum(n[way] for n in labels.values()), growing)
                for label in labels if len(watcher.model.classes) > 1 else ():
                    key = f"{prefix}_{way}_{zlib.crc32(label.encode()):08x}"
                    yield Sensor(key, f"{shape.name} {label} {way}", labels[label][way], growing)
            if shape.kind == "zone":
                inside = watcher.latest.inside.get(shape.key, 0) if watcher.latest else "None"  # which means unknown
                yield Sensor(f"{prefix}_inside", f"{shape.name} inside", inside, {"state_class": "measurement"})
