"""Starting the service's parts, and stopping them on a signal."""

import argparse
import os
import re
import secrets
import signal
import sqlite3
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ..draft_rules import KEPT_FOLDER
from ..manifest import BundleError
from ..tracking.counter import Counter
from ..tracking.shapes import parse_shapes
from ..video.reader import VideoReader
from .editing import apply_shape_flags
from .flags import DEFAULT_HOST, DEFAULT_PORT
from .http_server import FAREWELL_SECONDS, listen, serving
from .kept_frames import FrameKeeper
from .mqtt import MQTT_PORTS, MqttPublisher
from .outbox import Outbox
from .secret_addresses import read_address, split_address
from .served_model import ServedModel
from .store import Store
from .watcher import Watcher
from .web import MAX_IMAGE_BYTES, MAX_WAITING_ANSWERS, Site
from .webhook import WEBHOOK_SCHEMES, Webhook

STATE_FILE = "state.sqlite"


def run_service(model: ServedModel, args: argparse.Namespace, page: Mapping[str, str]) -> None:
    """Serve until SIGINT or SIGTERM. `args` has SERVICE_FLAGS, and a `source`, `line`, `zone` and `threshold`."""
    source, broker, webhook = map(read_address, (args.source, args.mqtt, args.webhook))
    broker_url = split_address("--mqtt", broker, MQTT_PORTS) if broker else None
    webhook_url = split_address("--webhook", webhook, WEBHOOK_SCHEMES) if webhook else None
    _check_flags(model, args, has_source=bool(source), topic=broker_url.path if broker_url else "")
    stop, port = threading.Event(), DEFAULT_PORT if args.port is None else args.port
    with ExitStack() as cleanup:
        video = cleanup.enter_context(closing(VideoReader(source, is_patient=True))) if source else None
        listener = cleanup.enter_context(listen(args.host or DEFAULT_HOST, port))
        folder = Path(args.state).expanduser() if args.state else _default_state(video)
        store = cleanup.enter_context(_open_state(folder))
        try:
            apply_shape_flags(store, parse_shapes(args.line), parse_shapes(args.zone))
        except ValueError as error:
            raise BundleError(str(error)) from None
        keeper = (
            FrameKeeper(folder / KEPT_FOLDER, args.keep_frames, model, args.threshold) if args.keep_frames else None
        )
        watcher = Watcher(model, args.threshold, video, store, keeper)
        print(f"Counts, lines and zones are kept in {folder}")
        outboxes: list[Outbox] = [Webhook(webhook_url, store, stop)] if webhook_url else []
        if broker_url:
            outboxes.append(publisher := MqttPublisher(broker_url, watcher, store, stop))
            print(f"MQTT's topics start with {publisher.topic}/")
        for outbox in outboxes:
            outbox.start()
            cleanup.callback(outbox.join, FAREWELL_SECONDS)
        cleanup.callback(stop.set)

        def on_signal(_number: int, _frame: object) -> None:
            threading.Thread(target=stop.set).start()  # the interrupted code may hold the event's lock
            if video:
                video.stop()

        for number in (signal.SIGINT, signal.SIGTERM):
            cleanup.callback(signal.signal, number, signal.signal(number, on_signal))
        app, cookie = Site(watcher, store, outboxes, page).app, f"edgepipe_{store.settings['device']}"
        limits = {"threads": MAX_WAITING_ANSWERS + 4, "max_request_body_size": MAX_IMAGE_BYTES}
        address = cleanup.enter_context(serving(app, listener, store.settings["token"], cookie, **limits))
        print(f"The page is at {address} (Ctrl-C stops the service)", flush=True)
        watcher.run(stop)
        while not stop.wait(1):  # Windows lets no signal interrupt an endless wait
            pass


def _check_flags(model: ServedModel, args: argparse.Namespace, has_source: bool, topic: str) -> None:
    try:
        Counter(parse_shapes(args.line), parse_shapes(args.zone))
    except ValueError as error:
        raise BundleError(str(error)) from None
    if (args.line or args.zone) and model.has_boxes is False:
        raise BundleError("lines and zones count boxes, and this model gives none")
    if (args.line or args.zone or args.keep_frames) and not has_source:
        raise BundleError("--line, --zone and --keep-frames need a video, a camera or a stream")
    if args.threshold is not None and not (model.thresholds and 0 <= args.threshold <= 1):
        raise BundleError("--threshold is a score from 0 to 1, for a model that gives boxes or tags")
    if (args.keep_frames or 0) < 0:
        raise BundleError("--keep-frames takes a number of frames")
    if re.search(r"\+|%2[3Bb]|%00", topic):
        raise BundleError("--mqtt: a topic to publish to can't hold + or #")


def _default_state(video: VideoReader | None) -> Path:
    """Return a folder of the source's own, away from the bundle, so that a new one finds it."""
    home = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser()
    return home / "edgepipe" / (re.sub(r"\W+", "_", Path(video.name).name)[:100] if video else "answers")


@contextmanager
def _open_state(folder: Path) -> Iterator[Store]:
    with ExitStack() as cleanup:
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            cleanup.enter_context(FileLock(folder / ".lock").acquire(timeout=1))
            (folder / STATE_FILE).touch(0o600)  # it holds the token
            store = cleanup.enter_context(closing(Store(folder / STATE_FILE)))
            if "token" not in store.settings:
                store.save(token=secrets.token_urlsafe(24), device=secrets.token_hex(4))
        except Timeout:
            raise BundleError(f"another service is using {folder}; give each its own --state") from None
        except (OSError, sqlite3.Error) as error:
            raise BundleError(f"the state in {folder} can't be used: {error}") from None
        yield store
