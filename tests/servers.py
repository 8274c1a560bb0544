"""Real servers on 127.0.0.1, which a test can stall, kill and start again: mosquitto, MediaMTX and the service."""

import itertools
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from contextlib import contextmanager, suppress
from fractions import Fraction

import av
import pytest
from helpers import REPOSITORY, write
from paho.mqtt.client import CallbackAPIVersion, Client

PATH = os.pathsep.join([os.environ["PATH"], "/usr/sbin", str(REPOSITORY / "build/mediamtx/bin")])
needs_mosquitto = pytest.mark.skipif(not shutil.which("mosquitto", path=PATH), reason="mosquitto is not installed")
needs_mediamtx = pytest.mark.skipif(not shutil.which("mediamtx", path=PATH), reason="mediamtx is not installed")
LOGIN = "admin:s3cret"


def wait_for(condition, seconds=30):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.02)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


class Server:
    def __init__(self, program, *words, port, folder):
        self.command, self.port, self.folder = [shutil.which(program, path=PATH), *map(str, words)], port, folder

    def start(self):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(self.command, cwd=self.folder, **quiet)
        wait_for(lambda: is_listening(self.port))
        return self

    def kill(self, *_):
        self.process.kill(), self.process.wait()

    __enter__, __exit__ = start, kill

    @contextmanager
    def stalled(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)


class Broker(Server):
    """It asks for LOGIN."""

    def __init__(self, folder):
        port, passwords = free_port(), write(folder / "passwords", "")
        subprocess.run(["mosquitto_passwd", "-b", passwords, *LOGIN.split(":")], check=True)
        settings = f"listener {port} 127.0.0.1\npassword_file {passwords}\nuser root\nset_tcp_nodelay true\n"
        super().__init__("mosquitto", "-c", write(folder / "mosquitto.conf", settings), port=port, folder=folder)
        self.url = f"mqtt://{LOGIN}@127.0.0.1:{port}/shop"

    @contextmanager
    def listening(self):
        """Yields a list that grows by the topic and the text of every message."""
        messages, is_subscribed, client = [], threading.Event(), Client(CallbackAPIVersion.VERSION2)
        client.username_pw_set(*LOGIN.split(":"))
        client.on_message = lambda _, __, message: messages.append((message.topic, message.payload.decode()))
        client.on_subscribe = lambda *_: is_subscribed.set()
        client.connect("127.0.0.1", self.port), client.subscribe("#", 1), client.loop_start()
        try:
            assert is_subscribed.wait(30)
            yield messages
        finally:
            client.disconnect(), client.loop_stop()


class MediaServer(Server):
    """It serves what `filming` sends it as RTSP and as HLS, and asks for LOGIN."""

    def __init__(self, folder):
        port, hls_port, (user, password) = free_port(), free_port(), LOGIN.split(":")
        settings = {"rtspAddress": f"127.0.0.1:{port}", "rtspTransports": ["tcp"], "paths": {"camera": None}}
        settings |= {"hlsAddress": f"127.0.0.1:{hls_port}", "hlsVariant": "mpegts", "hlsAlwaysRemux": True}
        settings |= dict.fromkeys(["rtmp", "webrtc", "srt"], False)
        permissions = [{"action": "publish"}, {"action": "read"}]
        settings["authInternalUsers"] = [{"user": user, "pass": password, "permissions": permissions}]
        super().__init__("mediamtx", write(folder / "mediamtx.yml", json.dumps(settings)), port=port, folder=folder)
        self.rtsp = f"rtsp://{LOGIN}@127.0.0.1:{port}/camera"
        self.hls = f"http://{LOGIN}@127.0.0.1:{hls_port}/camera/index.m3u8"

    @contextmanager
    def filming(self, frame_at, rate=10):
        """Sends `frame_at(number)` in real time, as a camera that comes back whenever the server does."""
        start, has_ended = time.monotonic(), threading.Event()

        def send():
            with av.open(self.rtsp, "w", "rtsp", options={"rtsp_transport": "tcp"}) as output:
                stream = output.add_stream("h264", rate, {"tune": "zerolatency", "g": str(rate), "sc_threshold": "0"})
                stream.height, stream.width = frame_at(0).shape[:2]
                first = int((time.monotonic() - start) * rate)
                for number in itertools.count(first):
                    if has_ended.wait(start + number / rate - time.monotonic()):
                        return
                    frame = av.VideoFrame.from_ndarray(frame_at(number), "rgb24")
                    frame.pts, frame.time_base = number - first, Fraction(1, rate)
                    output.mux(stream.encode(frame))

        def keep_sending():
            while not has_ended.wait(0.1):
                with suppress(av.FFmpegError):
                    send()

        thread = threading.Thread(target=keep_sending, daemon=True)
        thread.start()
        try:
            yield
        finally:
            has_ended.set(), thread.join(10)


class Service:
    """A bundle's serve.py, or any other command that serves, in a process of its own."""

    def __init__(self, *words, state=None, log=None, **options):
        self.log, self.state = log or state.with_suffix(".log"), state
        command = [sys.executable, *map(str, words), *(["--state", str(state)] if state else []), "--port", "0"]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, **options)
        wait_for(lambda: "The page is at" in self.output or self.process.poll() is not None, 120)
        assert self.process.poll() is None, self.output
        self.url = re.search(r"The page is at (\S+/)", self.output)[1]

    @property
    def output(self):
        return self.log.read_text()

    def request(self, path, data=None, method=None, **headers):
        """Returns the status and the body. A dict is sent as JSON."""
        if isinstance(data, dict):
            data, headers["Content-Type"] = json.dumps(data).encode(), "application/json"
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(
                urllib.request.Request(self.url + path, data, headers, method=method), timeout=30
            ) as reply:
                return reply.status, reply.read()
        except urllib.error.HTTPError as error:
            with error:
                return error.code, error.read()

    def get(self, path):
        return json.loads(self.request(path)[1])

    def is_healthy(self):
        return self.request("healthz")[0] == 200

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.process.wait(30)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop(signal.SIGKILL)
        assert "Traceback" not in self.output, self.output
