"""The service, as a bundle ships it: its state, its addresses, and the programs that it tells."""

import csv
import io
import json
import random
import signal
import socket
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import cv2
import numpy as np
import psutil
import pytest
from camera import PASSWORD, camera
from helpers import COLOURS, ODD_NAMES, passing_frames, python, results, write_video
from servers import Broker, MediaServer, Service, free_port, needs_mediamtx, needs_mosquitto, wait_for

from pipeline.deploy.infer import Model, read_image

RED = ODD_NAMES[2]
GATE = "gate=50,60,50,0"
PASSING = passing_frames()
THERE_AND_BACK = PASSING + PASSING[::-1]


@pytest.fixture
def serve(bundle_of, tmp_path):
    def start(*words, kind="detector", **options):
        return Service(bundle_of(kind) / "serve.py", *words, "--threads", 1, state=tmp_path / "state", **options)

    return start


def total(counts, name="gate"):
    return sum(count["in"] + count["out"] for count in counts.get(name, {}).values())


def events_of(service):
    return list(csv.DictReader(io.StringIO(service.request("api/events.csv")[1].decode())))


def png(rgb):
    return cv2.imencode(".png", rgb[..., ::-1])[1].tobytes()


def test_counts_ids_and_lines_outlast_a_kill_and_another_resolution(serve, tmp_path):
    clip, start = write_video(tmp_path / "clip.avi", PASSING), time.time()
    with serve(clip, "--line", GATE, "--zone", "=far=0,50,9,50,9,59") as service:
        began = time.monotonic()
        wait_for(lambda: service.get("healthz").get("frames") == 20)
        assert time.monotonic() - began > 1.5 and service.is_healthy()  # at its own rate, and it stays up
        assert service.get("api/counts") == {"gate": {RED: {"in": 1, "out": 0}}, "=far": {}}
        assert "another service is using" in python(*service.process.args[1:], check=2, fresh=True).stderr
    larger = write_video(tmp_path / "large.avi", [cv2.resize(frame, (400, 240)) for frame in PASSING[::-1]])
    with serve(larger, "--line", GATE) as service:
        wait_for(lambda: total(service.get("api/counts")) == 2)
        assert service.get("api/counts") == {"gate": {RED: {"in": 1, "out": 1}}, "=far": {}}
        events = events_of(service)
        assert service.stop() == 0
    assert [(row["number"], row["id"], row["direction"]) for row in events] == [("1", "1", "in"), ("2", "2", "out")]
    assert all(start < datetime.fromisoformat(row["time"]).timestamp() < time.time() for row in events)


def test_the_command_serves_a_run_s_bundle_or_a_checkpoint(detector, tmp_path):
    clip, (best,) = write_video(tmp_path / "clip.avi", PASSING), results(detector).glob("snapshots/*_best.pth")
    models = [("--output", results(detector)), ("--weights", best, "--classes", f"{RED}=red")]
    for count, model in enumerate(models, 1):
        with Service("-m", "pipeline", "serve", clip, "--line", GATE, *model, state=tmp_path / "state") as service:
            wait_for(lambda: total(service.get("api/counts")) == count)  # noqa: B023
            assert ("deploy" in service.output) == (count == 1) and b"<main>" in service.request("")[1]
            labels = service.get("api/counts")["gate"].keys()
    assert labels == {RED, "red"}


def test_an_image_gets_the_bundle_s_answer_within_limits(serve, bundle_of):
    wanted, image = Model(bundle_of("detector"), 1)(PASSING[5]), png(PASSING[5])
    form = b'--b\r\nContent-Disposition: form-data; name="a"; filename="a.png"\r\n\r\n' + image + b"\r\n--b--\r\n"
    with serve() as service:
        assert service.is_healthy() and json.loads(service.request("api/answer", image)[1]) == wanted
        reply = service.request("api/answer", form, **{"Content-Type": "multipart/form-data; boundary=b"})
        assert json.loads(reply[1]) == wanted and wanted["labels"]
        huge = cv2.imencode(".png", np.zeros((8000, 8000), np.uint8))[1].tobytes()
        statuses = [service.request("api/answer", data)[0] for data in (b"", b"text", image[:200], huge)]
        assert statuses == [400, 400, 400, 413]
        assert service.request("api/answer", b"", **{"Content-Length": "30000000"})[0] == 413
        large = png(np.zeros((3000, 3000, 3), np.uint8))
        with ThreadPoolExecutor(12) as pool:
            assert set(pool.map(lambda _: service.request("api/answer", large)[0], range(12))) == {200, 503}


def test_other_sites_are_refused_and_other_addresses_need_the_token(serve):
    with serve() as service:
        assert service.request("api/counts", Host="evil.example")[0] == 403
        assert service.request("api/answer", b"x", Origin="http://evil.example")[0] == 403
        assert service.request("api/counts", Host="localhost:9", Origin="http://localhost:9")[0] == 200
    with serve("--host", "0.0.0.0") as service:
        service.url, token = f"http://127.0.0.1:{service.url.rpartition(':')[2]}", service.output.split("token=")[1]
        for path in ("", "healthz", "api/counts", "api/events.csv", "api/live", "api/counts?token=wr%C3%B6ng"):
            assert service.request(path)[0] == 401
        assert service.request("api/counts", Authorization=f"Bearer {token.split()[0]}")[0] == 200
        assert (service.state / "state.sqlite").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("kind", "words", "message"),
    [
        ("detector", ["gone.mp4"], "there is no gone.mp4"),
        ("detector", ["env:UNSET"], "UNSET is not set"),
        ("detector", ["0", "--line", "a=1,1,1,1"], "two different ends"),
        ("detector", ["--mqtt", f"mqtt://me:{PASSWORD}/x@127.0.0.1"], "write / as %2F"),
        ("classifier", ["0", "--line", GATE], "this model gives none"),
    ],
)
def test_bad_flags_are_refused_before_any_state_is_made(bundle_of, tmp_path, kind, words, message):
    error = python(bundle_of(kind) / "serve.py", *words, "--state", tmp_path / "state", check=2, fresh=True).stderr
    assert message in error and PASSWORD not in error and not (tmp_path / "state").exists()


@needs_mediamtx
def test_health_follows_a_real_camera_whose_password_shows_nowhere(serve, tmp_path):
    server = MediaServer(tmp_path)
    with serve(server.rtsp, "--line", GATE) as service:
        assert not service.is_healthy()  # it waits for a camera that starts later
        with server, server.filming(lambda number: THERE_AND_BACK[number % 40], rate=20):
            wait_for(lambda: total(service.get("api/counts")))
            with server.stalled():
                wait_for(lambda: not service.is_healthy(), 7)
                counted, shown = total(service.get("api/counts")), service.request("api/live")[1]
            wait_for(lambda: service.is_healthy() and total(service.get("api/counts")) > counted)
        files = b"".join(path.read_bytes() for path in [service.log, *service.state.iterdir()])
        command = " ".join(psutil.Process(service.process.pid).cmdline())
    assert b"gives no frames" in shown and PASSWORD.encode() not in shown + files + command.encode()


def stored_events(state):
    with closing(sqlite3.connect(state / "state.sqlite")) as database:
        query = "SELECT number, name, id, direction FROM events JOIN shapes ON shape = key"
        return database.execute(query).fetchall()


def published(messages):
    events = (json.loads(text) for topic, text in list(messages) if topic == "shop/events")
    return [(event["number"], event["name"], event["id"], event["direction"]) for event in events]


@needs_mosquitto
def test_a_broker_gets_retained_counts_discovery_a_will_and_what_it_missed(serve, tmp_path):
    with Broker(tmp_path) as broker, camera(THERE_AND_BACK) as address:
        with serve(address, "--line", GATE, "--zone", "bay=0,0,9,0,9,9", "--mqtt", broker.url) as service:

            def wait_for_events():
                wanted = total(service.get("api/counts")) + 2
                return wait_for(lambda: total(service.get("api/counts")) >= wanted) and wanted

            wait_for_events()
            with broker.stalled():
                missed = wait_for_events()  # the counting goes on
            broker.kill()
            wait_for_events()
            wait_for(lambda: service.get("healthz")["troubles"])
            service.process.send_signal(signal.SIGSTOP)  # until someone listens
            with broker.start().listening() as messages:
                service.process.send_signal(signal.SIGCONT)
                wait_for(lambda: any(number > missed + 2 for number, *_ in published(messages)))
                assert published(messages)[0][0] <= missed + 1
                service.request("api/shapes/2", method="DELETE")
                wait_for(lambda: ("shop/zone2_in", "") in messages)
                service.stop(signal.SIGKILL)
                wait_for(lambda: ("shop/status", "offline") in messages)
        with broker.listening() as messages:
            wait_for(lambda: len(messages) >= 12)
    retained = dict(messages)
    configs = {
        config["name"]: config for config in (json.loads(retained[t]) for t in retained if t.endswith("/config"))
    }
    assert configs.keys() == {"problem", "gate in", "gate out", f"gate {RED} in", f"gate {RED} out"}
    assert (
        int(retained[configs["gate in"]["state_topic"]]) == json.loads(retained["shop/counts"])["gate"][RED]["in"] > 1
    )
    assert retained[configs["gate in"]["availability_topic"]] == "offline"


@needs_mosquitto
def test_over_fifty_kills_no_published_event_is_missing_or_doubled(serve, tmp_path):
    clip = write_video(tmp_path / "clip.avi", THERE_AND_BACK * 3, rate=40)
    lines, pauses = [f"--line=at {x}={x},60,{x},0" for x in range(20, 66, 2)], random.Random(0)
    with Broker(tmp_path) as broker, broker.listening() as messages:
        for _ in range(50):
            with serve(clip, *lines, "--mqtt", broker.url):
                time.sleep(pauses.uniform(0, 0.6))
        with serve("--mqtt", broker.url):
            stored = stored_events(tmp_path / "state")
            wait_for(lambda: stored[-1] in published(messages))
    assert set(published(messages)) == set(stored) and len(stored) > 100
    assert len({event[1:] for event in stored}) == len(stored)  # no crossing is there under two numbers


@contextmanager
def webhook(port, statuses):
    """Yields the events that it has taken. It answers with those statuses first."""
    taken = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            event, status = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), next(statuses, 204)
            taken.extend([event | {"login": self.headers["Authorization"], "path": self.path}] * (status == 204))
            self.send_response(status), self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield taken
        server.shutdown()


def surest_photo(classifier, name):
    """The classifier has hardly trained, and may get others wrong."""
    model = Model(results(classifier) / "deploy")
    photos = map(read_image, sorted(Path(classifier.pipe_cfg.DATA.ROOT, "train", name).iterdir()))
    return max(photos, key=lambda photo: (answer := model(photo))["scores"][answer["labels"].index(name)])


def test_a_webhook_gets_each_verdict_in_order_though_it_was_down_over_a_restart(serve, classifier, tmp_path):
    photo = {name: surest_photo(classifier, name) for name in COLOURS}
    shown = ["red"] * 5 + ["blue"] + ["red"] * 5 + ["green"] * 5  # the one blue frame is a flicker
    clip, port = write_video(tmp_path / "clip.avi", [photo[name] for name in shown], rate=20), free_port()
    flags = ["--webhook", f"http://me:{PASSWORD}@127.0.0.1:{port}/hook?a=b"]
    with serve(clip, *flags, kind="classifier") as service:
        wait_for(lambda: service.get("api/live")["verdict"] == "green")
    with webhook(port, iter([500, 302])) as taken, serve(*flags, kind="classifier") as service:
        wait_for(lambda: len(taken) == 2)
    assert [(event["name"], event["label"]) for event in taken] == [("answer", "red"), ("answer", "green")]
    assert (taken[0]["login"], taken[0]["path"]) == ("Basic bWU6czNjcmV0", "/hook?a=b")
    assert PASSWORD not in service.output


def test_a_viewer_that_reads_nothing_holds_up_no_one(serve):
    frames = [cv2.resize(frame, (400, 240)) for frame in THERE_AND_BACK]
    with camera(frames) as address, serve(address, "--line", "gate=200,240,200,0") as service, ExitStack() as viewers:
        wait_for(service.is_healthy)
        for _ in range(20):
            viewer = viewers.enter_context(socket.create_connection(("127.0.0.1", urlsplit(service.url).port)))
            viewer.sendall(b"GET /api/live HTTP/1.1\r\nHost: localhost\r\n\r\n" * 20)
        wait_for(lambda: total(service.get("api/counts")) >= 2)
