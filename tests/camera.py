"""A network camera of our own, on this machine: MJPEG over HTTP, behind a password."""

import base64
import itertools
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import cv2

PASSWORD = "s3cret"


@contextmanager
def camera(frames, breaks_after=None):
    """Its address. It sends the frames over and over, 50 a second, and drops each connection after that many."""
    pictures = itertools.cycle(cv2.imencode(".jpg", frame[..., ::-1])[1].tobytes() for frame in frames)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.headers["Authorization"] != f"Basic {base64.b64encode(f'admin:{PASSWORD}'.encode()).decode()}":
                self.send_response(401), self.send_header("WWW-Authenticate", 'Basic realm="camera"')
                return self.end_headers()
            self.send_response(200), self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=next")
            self.end_headers()
            with suppress(OSError):
                for picture in itertools.islice(pictures, breaks_after):
                    head = f"--next\r\nContent-Type: image/jpeg\r\nContent-Length: {len(picture)}\r\n\r\n"
                    self.wfile.write(head.encode() + picture + b"\r\n")
                    time.sleep(0.02)

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield f"http://admin:{PASSWORD}@127.0.0.1:{server.server_port}/live?token={PASSWORD}"
    finally:
        server.shutdown(), server.server_close()
